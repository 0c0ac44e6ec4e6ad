"""`ls`, `status` and `diff`: what worktrees hold. Nothing here changes one."""

from ramet.errors import InvalidInput
from ramet.git.patches import patch_between
from ramet.landing.latest_check import LatestCheck, latest_checks
from ramet.project import Project
from ramet.worktrees.conversations import NEEDS_USER, AgentStatus, agent_of, all_agents
from ramet.worktrees.model import Worktree
from ramet.worktrees.stacks import in_tree_order, parent_of
from ramet.worktrees.status import Status, statuses, working_commit, worktree_diff, worktree_status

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
    "worktree_status",
]


def variables(project: Project, worktree: Worktree) -> dict[str, str]:
    """Its `RAMET_*` variables, such as its ports. A tree that Ramet did not make has none."""
    from ramet.worktrees.environment import worktree_variables

    return {} if worktree.kind == "foreign" else worktree_variables(project, worktree)


def diff(
    project: Project, worktree: Worktree, other: Worktree | None = None, *,
    stat: bool = False, turn: bool = False, colour: bool = False,
) -> bytes:  # fmt: skip
    """All that merging would bring, how `other` differs, or what the last `turn` changed."""
    if other and turn:
        raise InvalidInput("A turn is about one worktree.", "Leave out the second one.")
    if other:
        old, new = (working_commit(project, it) for it in (worktree, other))
    elif turn:
        from ramet.worktrees.turns import last_change

        old, new = last_change(project, worktree)
    else:
        return worktree_diff(project, worktree, stat, colour=colour)
    return patch_between(project.repo.git, old, new, stat=stat, colour=colour)


def comparable(project: Project, worktree: Worktree) -> Worktree:
    """A checkout without a recorded target is compared with its upstream, or the main checkout."""
    if worktree.kind != "foreign" or worktree.prunable:
        return worktree
    repo = project.repo
    other = repo.resolve("@{upstream}", worktree.git) or repo.resolve("HEAD")
    return worktree._replace(base_sha=other or "")
