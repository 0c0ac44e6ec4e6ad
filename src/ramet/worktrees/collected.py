"""The work that a map has collected on a private ref, and that its worktree does not hold yet.

The worktree catches up when the map ends or is interrupted. After `kill -9` that takes a resume.
"""

import shlex

from ramet.errors import WorktreeConflict
from ramet.git.merging import merge_commits, stand_in
from ramet.project import Project
from ramet.worktrees.model import Worktree


def run_refs(run_id: str) -> str:
    """The prefix of the run's private refs."""
    return f"refs/ramet/runs/{run_id}/"


def collected_ref(run_id: str) -> str:
    return f"{run_refs(run_id)}landed"


def with_collected(
    project: Project, worktree: Worktree, head: str, content: str
) -> tuple[str, str]:
    """Its HEAD and a commit of its files, as they will be once it has caught up."""
    if not (tip := missing_work(project, worktree, head)):
        return head, content
    merged = merge_commits(project.repo, tip, content)
    # The items' commits replace uncommitted files that they collide with.
    return tip, stand_in(project.repo, merged.tree, tip, content) if merged.clean else tip


def require_caught_up(project: Project, worktree: Worktree, head: str) -> None:
    if missing_work(project, worktree, head):
        take = ["git", "-C", str(worktree.path), "merge", collected_ref(str(worktree.run))]
        raise WorktreeConflict(
            f"{worktree.name} does not yet hold the work that its run has collected.",
            f"If the run has stopped, finish it: ramet resume {worktree.run}\n"
            f"To take only what it has so far: {shlex.join(take)}",
        )


def missing_work(project: Project, worktree: Worktree, head: str) -> str | None:
    """The tip of the collected work, unless `head` holds it."""
    if worktree.kind != "run" or not worktree.run:
        return None
    tip = project.repo.resolve(collected_ref(worktree.run))
    return tip if tip and not project.repo.is_ancestor(tip, head) else None
