"""`rm` and `discard`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ramet.errors import RametError, WorktreeNotFound
from ramet.project import Project
from ramet.worktrees import policy
from ramet.worktrees.in_use import lease, who_else_is_working
from ramet.worktrees.model import Worktree
from ramet.worktrees.registry import refreshed
from ramet.worktrees.remove import Removal, prune, rehearse_removal, remove_worktree
from ramet.worktrees.snapshots.catalogue import Snapshot, list_snapshots

__all__ = ["Removal", "Snapshot", "list_snapshots", "rehearse_removal"]


def remove(
    project: Project,
    worktree: Worktree,
    *,
    force: bool = False,
    discard: bool = False,
    keep_branch: bool = False,
) -> Removal:
    """Remove the worktree if it passes the safety check, and then drop stale entries."""
    occupant = who_else_is_working(project, worktree)
    done = remove_worktree(project, worktree, force=force, discard=discard, keep_branch=keep_branch)
    if occupant and occupant.pid:
        project.notify(
            f"Warning: {occupant.name} was still working in '{worktree.name}', and has lost its "
            "folder. It was not stopped."
        )
    prune(project)
    return done


def remove_each(
    project: Project, worktrees: Sequence[Worktree], *, force: bool = False, discard: bool = False
) -> Iterator[tuple[Worktree, Removal | RametError]]:
    """Remove them one by one. One that is refused stays, and the others still go."""
    # The one that the caller stands in goes last, since git cannot run in a deleted folder.
    distinct = {it.uid: it for it in worktrees}.values()
    for worktree in sorted(distinct, key=lambda it: it.path == project.repo.checkout):
        try:
            yield worktree, remove(project, worktree, force=force, discard=discard)
        except RametError as error:
            yield worktree, error


def require_removable(project: Project, worktree: Worktree, *, force: bool) -> None:
    """Raise now if policy would refuse the removal, for callers with work to do before it."""
    policy.require_unlocked(worktree)
    if force:
        policy.require_force_allowed(project)


@contextmanager
def removed_afterwards(project: Project, worktree: Worktree) -> Iterator[None]:
    """Lease it for the block. It stays if the block raises, locks it or leaves unmerged work."""
    from ramet.worktrees.status import worktree_status

    with lease(project, worktree):
        yield
        try:
            worktree = refreshed(project, worktree)
        except WorktreeNotFound:
            return  # The block merged or removed it.
        found = worktree_status(project, worktree)
        if worktree.locked or found.dirty or (found.ahead and not found.merged):
            project.notify(f"Keeping '{worktree.name}' at {worktree.path}.")
        else:
            remove(project, worktree)
