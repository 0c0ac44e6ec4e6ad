"""Going on with an interrupted item at its next step, in a tree that is as it was left.

Beside the item's bookmark lies a note of where its files are: in a certain worker, or, once that
was saved, in a commit and a snapshot. A killed run's workers are saved by the next command, so
the first kind of note leads to a snapshot too, unless the worker held nothing new.
"""

import time
from typing import Any

from ramet.errors import NotFound
from ramet.workflow.engine.bookmarks import append_entry, last_entry
from ramet.workflow.engine.executor import ItemResult, ItemTask
from ramet.workflow.engine.session import Session
from ramet.workflow.runs import item_id
from ramet.worktrees import registry
from ramet.worktrees.applying import apply_manifest, read_manifest
from ramet.worktrees.snapshots import Snapshot, find_snapshot, list_snapshots, mark_restored
from ramet.worktrees.workers import Worker


class Continuation:
    """Where the earlier state cannot be rebuilt exactly, the item starts again at its base."""

    def __init__(self, session: Session, task: ItemTask) -> None:
        name = f"{item_id(task.number)}-{task.attempt}"
        self._project = session.project
        self._notes = session.bookmark_path(f"{name}.tree")
        self._snapshot: Snapshot | None = None
        self._manifest: dict[str, Any] | None = None
        self.bookmark = session.bookmark(name)
        self.commit = task.base
        """At which the worker must stand."""
        if not (self.bookmark.read().begun and self._locate()):
            self.bookmark.forget()

    def enter(self, worker: Worker) -> None:
        if self._manifest:
            apply_manifest(worker.worktree, self._manifest)
        self._note(head=self.commit, worker=worker.worktree.uid, since=time.time())

    def leave(self, result: ItemResult) -> ItemResult:
        self._note(head=result.head, snapshot=result.snapshot)
        if self._snapshot and (result.status == "ok" or result.snapshot):
            mark_restored(self._project, self._snapshot)
        elif self._snapshot:
            return result._replace(snapshot=self._snapshot.id)  # It alone holds the commits.
        return result

    def _locate(self) -> bool:
        project, note = self._project, last_entry(self._notes)
        if note is None:
            return False
        try:
            snapshot = self._snapshot_of(note)
        except NotFound:
            return False
        head, manifest = note["head"], None
        if snapshot:
            header, head = snapshot.header, snapshot.head
            manifest = read_manifest(project, snapshot.commit) if header["manifest"] else None
            if header["branch"] != header["worktree"]["own_branch"] or header["submodules"]:
                return False
        if not head or not project.repo.resolve(head) or (manifest and manifest["admin"]):
            return False
        self.commit, self._snapshot, self._manifest = head, snapshot, manifest
        return True

    def _snapshot_of(self, note: dict[str, Any]) -> Snapshot | None:
        project = self._project
        if "worker" not in note:
            return find_snapshot(project, note["snapshot"]) if note["snapshot"] else None
        if any(it.uid == note["worker"] for it in registry.recorded(project, ready_only=False)):
            raise NotFound("The worker has not been saved.")
        saved = [
            snapshot
            for snapshot in list_snapshots(project, restored=True)
            if snapshot.header["worktree"]["uid"] == note["worker"]
            and snapshot.created_at >= note["since"]
        ]
        return saved[-1] if saved else None

    def _note(self, **note: Any) -> None:
        append_entry(self._notes, note)
