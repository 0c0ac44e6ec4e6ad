"""Finishing or rolling back what a killed Ramet left half done.

An operation holds its worktree's lease: an unfinished one with a free lease has lost its owner.
"""

import json
from pathlib import Path

from ramet.errors import RametError
from ramet.process.environment import PROCESS_TAG
from ramet.project import Project
from ramet.worktrees import registry


def recover(project: Project) -> None:
    # Creations first: a half-made registration breaks git for the others.
    rows = project.store.query(
        "SELECT * FROM worktrees WHERE state != 'ready' OR kind = 'worker' ORDER BY state"
    )
    for row in rows:
        worktree = registry.from_record(project, row)
        lock = registry.lease_lock(project, worktree)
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
    from ramet.worktrees.create import uproot
    from ramet.worktrees.manage import finish_move
    from ramet.worktrees.pool.spares import tidy_soon
    from ramet.worktrees.remove import release, resume

    # One step can uncover the next: a removal undone may leave a creation to take back.
    while rows := project.store.query("SELECT * FROM worktrees WHERE uid = ?", (uid,)):
        worktree, intent = registry.from_record(project, rows[0]), json.loads(rows[0]["intent"])
        if intent["process"] != PROCESS_TAG:
            wait_for_tagged(intent["process"])
        match rows[0]["state"]:
            case "creating":
                uproot(project, worktree, intent, unseen=own_failure)
            case "removing":
                resume(project, worktree, intent)
            case "moving":
                finish_move(project, worktree, Path(intent["destination"]))
            case _ if worktree.kind == "worker":
                release(project, worktree)
            case _:
                break
    tidy_soon(project)
