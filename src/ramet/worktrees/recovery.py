"""Finishing or rolling back what a killed Ramet left half done.

An operation holds its worktree's lease: an unfinished one with a free lease has lost its owner.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from ramet import files
from ramet.errors import RametError
from ramet.git.links import admin_of
from ramet.process.environment import PROCESS_TAG
from ramet.project import Project
from ramet.worktrees import registry
from ramet.worktrees.in_use import lease_lock
from ramet.worktrees.model import Worktree, anchored_git
from ramet.worktrees.registry import point_at_admin, point_at_tree, unregister


def recover(project: Project) -> None:
    # Creations first: a half-made registration breaks git for the others.
    rows = project.store.query(
        "SELECT * FROM worktrees WHERE state != 'ready' OR kind = 'worker' ORDER BY state"
    )
    for row in rows:
        worktree = registry.from_record(project, row)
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
    """The caller holds the lease."""
    from ramet.process.tracking import wait_for_tagged
    from ramet.worktrees.leftovers import remove_worker
    from ramet.worktrees.pool.spares import tidy_soon
    from ramet.worktrees.remove import resume_removal

    # One step can uncover the next: a removal undone may leave a creation to take back.
    while rows := project.store.query("SELECT * FROM worktrees WHERE uid = ?", (uid,)):
        worktree, intent = registry.from_record(project, rows[0]), json.loads(rows[0]["intent"])
        if intent["process"] != PROCESS_TAG:
            wait_for_tagged(intent["process"])
        match rows[0]["state"]:
            case "creating":
                _undo_creation(project, worktree, intent, unseen=own_failure)
            case "removing":
                resume_removal(project, worktree, intent)
            case "moving":
                finish_move(project, worktree, Path(intent["destination"]))
            case _ if worktree.kind == "worker":
                remove_worker(project, worktree)
            case _:
                break
    tidy_soon(project)


def _undo_creation(
    project: Project, worktree: Worktree, intent: dict[str, Any], *, unseen: bool
) -> None:
    """Take back an unfinished creation. `unseen` means that nobody can have worked in it."""
    from ramet.worktrees.changes import baseline
    from ramet.worktrees.changes.inventory import Inventory, take_inventory
    from ramet.worktrees.remove import drop_branch, remove_saved_worktree
    from ramet.worktrees.snapshots.save import save_snapshot

    files.delete(Path(intent["staging"]))
    if admin_of(worktree.path) != worktree.git_dir:
        unregister(project, worktree.git_dir)
        drop_branch(project, worktree.own_branch, intent["new_tip"])
        with suppress(OSError):
            (worktree.path / ".git.draft").unlink(missing_ok=True)
            worktree.path.rmdir()
        registry.forget(project, worktree)
        return
    found: Inventory | None = None
    inspected_at = baseline.stamp(worktree.path)
    if not unseen:
        if not (worktree.git_dir / "index").exists():
            (worktree.git_dir / "index.lock").unlink(missing_ok=True)
            anchored_git(worktree.path, worktree.git_dir).run("read-tree", "HEAD")
        found = take_inventory(worktree, project.settings.caches)
        found.deleted = []
        if found.leftovers or found.head != intent["head"]:
            # Under another name, so that it cannot hide the snapshot that was being restored.
            name = f"{worktree.name}-interrupted"
            save_snapshot(project, worktree, found, "its creation was interrupted", name=name)
    remove_saved_worktree(project, worktree, found, inspected_at, intent["new_tip"], intent)


def finish_move(project: Project, worktree: Worktree, destination: Path) -> None:
    """Reconnect a tree that is at the destination now; one that never left stays as it is."""
    if admin_of(destination) == worktree.git_dir or not worktree.path.exists():
        reconnect(project, worktree._replace(path=destination))
    else:
        registry.mark_ready(project, worktree)


def reconnect(project: Project, worktree: Worktree) -> None:
    """Make git, submodules and installed dependencies agree on where the tree is."""
    from ramet.setup.install.relocate import rehome
    from ramet.worktrees import submodules
    from ramet.worktrees.changes.inventory import take_inventory

    point_at_admin(worktree.path, worktree.git_dir)
    point_at_tree(worktree.git_dir, worktree.path)
    try:
        submodules.relink(worktree.path, worktree.git_dir)
        rehome(project, worktree.path, take_inventory(worktree, project.settings.caches).caches)
    except (RametError, OSError) as error:
        project.notify(f"Dependencies in {worktree.path} may point to its old place: {error}")
    registry.mark_ready(project, worktree)
