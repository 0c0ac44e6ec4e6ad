"""`ls`, `status` and `diff`: what worktrees hold. Nothing here changes one."""

from ramet.landing.latest_check import LatestCheck, latest_checks
from ramet.project import Project
from ramet.worktrees.conversations import NEEDS_USER, AgentStatus, agent_of, all_agents
from ramet.worktrees.model import Worktree
from ramet.worktrees.stacks import in_tree_order, parent_of
from ramet.worktrees.status import Status, statuses, worktree_diff, worktree_status

__all__ = [
    "NEEDS_USER",
    "AgentStatus",
    "LatestCheck",
    "Status",
    "agent_of",
    "all_agents",
    "in_tree_order",
    "latest_checks",
    "parent_of",
    "statuses",
    "worktree_diff",
    "worktree_status",
]


def variables(project: Project, worktree: Worktree) -> dict[str, str]:
    """Its `RAMET_*` variables, such as its ports. A tree that Ramet did not make has none."""
    from ramet.worktrees.environment import worktree_variables

    return {} if worktree.kind == "foreign" else worktree_variables(project, worktree)


def turn_diff(
    project: Project, worktree: Worktree, stat: bool = False, *, colour: bool = False
) -> bytes:
    """What the last turn of its agent changed."""
    from ramet.worktrees import turns

    return turns.turn_diff(project, worktree, stat, colour=colour)


def comparable(project: Project, worktree: Worktree) -> Worktree:
    """A checkout without a recorded target is compared with its upstream, or the main checkout."""
    if worktree.kind != "foreign" or worktree.prunable:
        return worktree
    repo = project.repo
    other = repo.resolve("@{upstream}", worktree.git) or repo.resolve("HEAD")
    return worktree._replace(base_sha=other or "")
