"""Finishing or undoing what a killed Ramet left half done. Every command starts here.

An operation holds its worktree's lease and records its intent first. So an intent with a free
lease has lost its process. Recovery waits for that process's git calls to end, and then acts:

| Found | What happens |
|---|---|
| `Creating` | It is undone. Anything that somebody has written in the tree is saved first. |
| `Removing` | It is finished if the tree has been renamed away, and otherwise undone. |
| `Moving` | The tree is reconnected in the place where it is. |
| A worker | What its job left is saved, and it is removed. |

The imports are late because there is usually nothing to recover.
"""

from contextlib import suppress
from pathlib import Path

from ramet import files
from ramet.errors import RametError
from ramet.git.links import admin_of
from ramet.process.environment import PROCESS_TAG
from ramet.project import Project
from ramet.worktrees import registry
from ramet.worktrees.model import Creating, Moving, Removing, Worktree, anchored_git
from ramet.worktrees.registry import point_at_admin, point_at_tree, unregister


def recover(project: Project) -> None:
    # Creations come first, since a half-made registration breaks git for the others.
    for worktree in registry.unfinished(project, workers_too=True):
        from ramet.worktrees.in_use import lease_lock  # Usually there is nothing to recover.

        lock = lease_lock(project, worktree)
        if lock.is_held():
            continue
        with lock.held(timeout=0) as abandoned:
            try:
                if abandoned:
                    recover_worktree(project, worktree.uid)
            except (RametError, OSError) as error:
                project.notify(f"Could not tidy up the interrupted '{worktree.name}': {error}")


def recover_worktree(project: Project, uid: str, *, own_failure: bool = False) -> None:
    """The caller holds the lease. After its `own_failure`, nobody can have worked in the tree."""
    from ramet.process.tracking import wait_for_tagged
    from ramet.worktrees.leftovers import remove_worker
    from ramet.worktrees.pool import spares
    from ramet.worktrees.remove import resume_removal

    # One step can lead to another: undoing a removal may leave a creation to undo.
    while found := registry.read_intent(project, uid):
        worktree, intent, process = found
        if process != PROCESS_TAG:
            wait_for_tagged(process)
        match intent:
            case Creating():
                _undo_creation(project, worktree, intent, save=not own_failure)
            case Removing():
                resume_removal(project, worktree, intent)
            case Moving(destination):
                finish_move(project, worktree, destination)
            case None if worktree.kind == "worker":
                remove_worker(project, worktree)
            case None:
                break
    spares.tidy_soon(project)


def _undo_creation(project: Project, worktree: Worktree, intent: Creating, *, save: bool) -> None:
    from ramet.worktrees.changes import baseline
    from ramet.worktrees.changes.inventory import Inventory, take_inventory
    from ramet.worktrees.remove import drop_branch, remove_saved_worktree
    from ramet.worktrees.snapshots.save import save_snapshot

    files.delete(intent.staging)
    if admin_of(worktree.path) != worktree.git_dir:
        unregister(project, worktree.git_dir)
        drop_branch(project, worktree.own_branch, intent.new_tip)
        with suppress(OSError):
            (worktree.path / ".git.draft").unlink(missing_ok=True)
            worktree.path.rmdir()
        registry.forget(project, worktree)
        return
    found: Inventory | None = None
    inspected_at = baseline.stamp(worktree.path)
    if save:
        if not (worktree.git_dir / "index").exists():
            (worktree.git_dir / "index.lock").unlink(missing_ok=True)
            anchored_git(worktree.path, worktree.git_dir).run("read-tree", "HEAD")
        found = take_inventory(worktree, project.settings.caches)
        found.deleted = []
        if found.leftovers or found.head != intent.head:
            # Under another name, so that it cannot hide the snapshot that was being restored.
            name = f"{worktree.name}-interrupted"
            save_snapshot(project, worktree, found, "its creation was interrupted", name=name)
    remove_saved_worktree(project, worktree, found, inspected_at, intent.new_tip, intent)


def finish_move(project: Project, worktree: Worktree, destination: Path) -> None:
    """Reconnect a tree that is at the destination now; one that never left stays as it is."""
    if admin_of(destination) == worktree.git_dir or not worktree.path.exists():
        reconnect(project, worktree._replace(path=destination))
    else:
        registry.mark_ready(project, worktree)


def reconnect(project: Project, worktree: Worktree) -> None:
    """Make git, submodules and installed dependencies agree on where the tree is."""
    from ramet.setup.install.relocate import relocate
    from ramet.worktrees import conversations, submodules
    from ramet.worktrees.changes.inventory import take_inventory

    for former in registry.recorded(project, ready_only=False):
        if former.uid == worktree.uid:
            conversations.note_move(project, former.uid, former.path)
    point_at_admin(worktree.path, worktree.git_dir)
    point_at_tree(worktree.git_dir, worktree.path)
    try:
        submodules.relink(worktree.path, worktree.git_dir)
        relocate(project, worktree.path, take_inventory(worktree, project.settings.caches).caches)
    except (RametError, OSError) as error:
        project.notify(f"Dependencies in {worktree.path} may point to its old place: {error}")
    registry.mark_ready(project, worktree)
