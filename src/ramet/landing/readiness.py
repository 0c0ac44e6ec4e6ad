"""Deciding what a worktree has to land, and refusing where that is unclear or unsafe."""

from ramet.errors import InvalidInput, RametError, WorktreeConflict, WorktreeDirty
from ramet.landing.target import Target, unfinished_operation
from ramet.project import Project
from ramet.text import some
from ramet.worktrees.inventory import uncommitted
from ramet.worktrees.model import Worktree


def target_of(project: Project, worktree: Worktree, into: str | None) -> Target:
    branch = (into or worktree.target or "").removeprefix("refs/heads/")
    if not branch:
        raise InvalidInput(
            f"{worktree.name} did not start from a branch, so it has no target.",
            "Name one with --into.",
        )
    if branch == worktree.branch:
        raise InvalidInput(
            f"{worktree.name} is on {branch} itself.", "Name another branch with --into."
        )
    target = Target(project, f"refs/heads/{branch}")
    target.tip()
    return target


def head_to_land(project: Project, worktree: Worktree, target: Target) -> str:
    """The real HEAD, wherever it stands, as long as it leaves none of the branch's work behind."""
    repo, name = project.repo, worktree.name
    if not (worktree.path / ".git").exists():
        raise WorktreeConflict(
            f"The folder of {name}, {worktree.path}, is missing or damaged.", "Run: ramet repair"
        )
    bisecting = (worktree.git_dir / "BISECT_START").exists()
    if operation := unfinished_operation(worktree.git_dir) or ("bisection" if bisecting else None):
        raise WorktreeDirty(f"A {operation} is under way in {name}.", "Finish or abort it first.")
    head = repo.resolve("HEAD", worktree.git)
    if not head:
        raise RametError(f"{name} is on a branch without commits.", "Switch it back first.")
    branch = own_branch(project, worktree)
    tip = repo.branch_tip(branch) if branch else None
    if tip and not repo.is_ancestor(tip, head) and not repo.is_ancestor(tip, target.ref):
        place = repo.current_branch(worktree.git) or f"the detached commit {head[:10]}"
        raise WorktreeConflict(
            f"{name} is on {place}, which lacks commits of its own branch {branch}.",
            f"In {worktree.path}, switch back to {branch}, or merge it.",
        )
    return head


def own_branch(project: Project, worktree: Worktree) -> str | None:
    return worktree.branch


def require_committed(project: Project, worktree: Worktree, head: str) -> None:
    # What a run lands is its commits. The files that its steps left behind are snapshotted.
    if worktree.kind == "run" and head != worktree.base_sha:
        return
    if paths := uncommitted(worktree):
        raise WorktreeDirty(
            f"{worktree.name} has uncommitted changes: {some(paths)}.",
            "Commit them, or pass --commit.",
            files=paths,
        )
