"""Moving, locking, repairing and pruning worktrees, and tidying branches."""

from typing import Annotated

from pydantic import Field

from ramet.errors import GitError
from ramet.mcp import results
from ramet.mcp.calls import Call, Text, WorktreePath
from ramet.service.manage import (
    collect,
    delete_branch,
    lock_worktree,
    move_worktree,
    prune,
    rename_branch,
    repair,
    unlock_worktree,
)
from ramet.text import count


def worktree_move(call: Call, current_path: WorktreePath, new_path: Text) -> results.Moved:
    """Move a worktree to another directory, keeping its files and installed dependencies."""
    worktree = call.worktree(current_path)
    moved = move_worktree(call.project, worktree, call.path(new_path))
    return results.Moved(
        current_path=str(worktree.path),
        new_path=str(moved.path),
        messages=[f"Moved {worktree.name} to {moved.path}."],
    )


def worktree_lock(
    call: Call, worktree_path: WorktreePath, reason: str | None = None
) -> results.Locked:
    """Lock a worktree, so that nothing removes or moves it."""
    worktree = lock_worktree(call.project, call.worktree(worktree_path), reason)
    return results.Locked(
        worktree_path=str(worktree.path),
        locked=worktree.locked,
        reason=worktree.lock_reason,
        messages=[f"Locked {worktree.name}."],
    )


def worktree_unlock(call: Call, worktree_path: WorktreePath) -> results.Unlocked:
    """Unlock a worktree. Someone locked it for a reason, so do this only if the user asks."""
    worktree = unlock_worktree(call.project, call.worktree(worktree_path))
    return results.Unlocked(
        worktree_path=str(worktree.path),
        unlocked=not worktree.locked,
        messages=[f"Unlocked {worktree.name}."],
    )


def worktree_repair(
    call: Call, worktree_path: Annotated[Text, Field(description="Where the worktree is now.")]
) -> results.Repaired:
    """Reconnect a worktree of this repository that was moved by hand."""
    path = call.path(worktree_path)
    if not path.is_dir():
        path = call.worktree(worktree_path).path
    done = repair(call.project, [path])
    return results.Repaired(
        worktree_path=str(path),
        repaired=not call.worktree(str(path), foreign=True).prunable,
        messages=done or ["Nothing needed repair."],
    )


def worktree_prune(call: Call) -> results.Pruned:
    """Forget worktrees whose directories are gone, keeping their commits, and drop expired spares.
    If a directory was only moved, call worktree_repair instead.
    """
    pruned = prune(call.project, expire=0)
    collection = collect(call.project)
    released = collection.removed
    return results.Pruned(
        pruned=[f"worktrees/{worktree.git_dir.name}" for worktree in pruned],
        errors=[f"Kept {it.name}: {reason}." for it, reason in collection.kept if it.prunable],
        messages=[
            f"Pruned {count(len(pruned), 'worktree')}.",
            *(f"Forgot {it.name}, which was at {it.path}." for it in pruned),
            *(f"Released {it.name}: its agent has ended and it held no work." for it in released),
        ],
    )


def worktree_rename_branch(
    call: Call, worktree_path: WorktreePath, old_name: Text, new_name: Text
) -> results.Renamed:
    """Rename the branch that a worktree has checked out."""
    worktree = rename_branch(call.project, call.worktree(worktree_path), old_name, new_name)
    return results.Renamed(
        worktree_path=str(worktree.path),
        old_name=old_name,
        new_name=new_name,
        messages=[f"Renamed {old_name} to {new_name}."],
    )


def worktree_delete_branch(
    call: Call,
    branch_name: Text,
    force: Annotated[
        bool, Field(description="Even if it is unmerged, if the user's settings allow it.")
    ] = False,
    delete_remote: bool = False,
    remote_name: Text = "origin",
) -> results.BranchDeleted:
    """Delete a merged branch that is neither protected nor checked out."""
    project, warnings = call.project, []
    try:
        delete_branch(
            project, branch_name, force=force, remote=remote_name if delete_remote else None
        )
    except GitError as error:
        if not delete_remote or project.repo.branch_tip(branch_name):
            raise
        warnings.append(f"It was not deleted on {remote_name}: {error.message}")
    return results.BranchDeleted(
        branch_name=branch_name,
        deleted_local=True,
        deleted_remote=delete_remote and not warnings,
        warnings=warnings,
        messages=[f"Deleted {branch_name}. worktree_restore brings it back."],
    )
