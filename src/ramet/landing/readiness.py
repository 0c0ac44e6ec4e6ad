"""Deciding what a worktree has to land, and refusing where that is unclear or unsafe."""

from ramet.errors import (
    InvalidInput,
    RametError,
    WorktreeConflict,
    WorktreeDirty,
    WorktreeForbidden,
)
from ramet.landing.target import Target, unfinished_operation
from ramet.project import Project
from ramet.text import some
from ramet.worktrees.changes.inventory import take_inventory, uncommitted
from ramet.worktrees.gitdir import verify_identity
from ramet.worktrees.model import Worktree
from ramet.worktrees.registry import require_present


def target_of(project: Project, worktree: Worktree, into: str | None) -> Target:
    if worktree.kind == "foreign":
        raise WorktreeForbidden(f"Ramet did not make {worktree.path}.", "Use `ramet adopt` first.")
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
    require_present(worktree)
    verify_identity(worktree)
    bisecting = (worktree.git_dir / "BISECT_START").exists()
    if operation := unfinished_operation(worktree.git_dir) or ("bisection" if bisecting else None):
        raise WorktreeDirty(f"A {operation} is under way in {name}.", "Finish or abort it first.")
    head = repo.resolve("HEAD", worktree.git)
    if not head:
        raise RametError(f"{name} is on a branch without commits.", "Switch it back first.")
    branch = worktree.own_branch
    tip = repo.branch_tip(branch) if branch else None
    if tip and not repo.is_ancestor(tip, head) and not repo.is_ancestor(tip, target.ref):
        place = repo.current_branch(worktree.git) or f"the detached commit {head[:10]}"
        raise WorktreeConflict(
            f"{name} is on {place}, which lacks commits of its own branch {branch}.",
            f"In {worktree.path}, switch back to {branch}, or merge it.",
        )
    return head


def require_committed(worktree: Worktree, head: str) -> None:
    # What a run lands is its commits. The files that its steps left behind are snapshotted.
    if worktree.kind == "run" and head != worktree.base_sha:
        return
    if paths := uncommitted(worktree):
        raise WorktreeDirty(
            f"{worktree.name} has uncommitted changes: {some(paths)}.",
            "Commit them, or pass --commit.",
            files=paths[:100],
        )


def has_work_to_commit(project: Project, worktree: Worktree) -> bool:
    found = take_inventory(worktree, project.settings.caches)
    if found.unpopulated and found.uncommitted:
        raise WorktreeDirty(
            f"{worktree.name} was never checked out, so a commit would delete every other file.",
            f"In {worktree.path}, run `git checkout HEAD -- .` first.",
        )
    return bool(found.uncommitted)
