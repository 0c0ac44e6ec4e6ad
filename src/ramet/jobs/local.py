"""Going on with an interrupted item at its next step, in a tree that is as it was left.

Beside the item's bookmark lies a note of where its files are: in a certain worker, or, once that
was saved, in a commit and a snapshot. A killed run's workers are saved by the next command, so
the first kind of note leads to a snapshot too, unless the worker held nothing new.

Running items on this machine: one worker a slot, each serving item after item.
"""

import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from ramet.errors import NotFound, RametError
from ramet.files import lstat
from ramet.jobs.model import ItemResult, ItemTask, MapJob, run_item
from ramet.workflow.engine.context import Session
from ramet.workflow.engine.readiness import ready_environment
from ramet.workflow.engine.sequence import Position, Reporter, append_entry, last_entry
from ramet.workflow.runs import item_id
from ramet.worktrees import registry
from ramet.worktrees.changes.index import Entry
from ramet.worktrees.environment import worktree_environment
from ramet.worktrees.model import Worktree
from ramet.worktrees.snapshots.apply import apply_manifest, read_manifest
from ramet.worktrees.snapshots.catalogue import (
    Snapshot,
    find_snapshot,
    list_snapshots,
    mark_restored,
)
from ramet.worktrees.workers import Worker


class Continuation:
    """The item starts again at its base where the earlier state cannot be rebuilt.

    So it does where the interrupted step had changed the tree and the steps before it were cheap:
    that step may even have finished after a kill, and twice in one tree is not the same as once.
    """

    def __init__(self, session: Session, task: ItemTask) -> None:
        name = f"{item_id(task.number)}-{task.attempt}"
        assert session.workflow.map
        self._project, self._steps = session.project, len(session.workflow.map.steps)
        self._since = 0.0
        self._notes = session.bookmark_path(f"{name}.tree")
        self._snapshot: Snapshot | None = None
        self._manifest: dict[str, Any] | None = None
        self.bookmark = session.bookmark(name)
        self.commit = task.base
        """At which the worker must stand."""
        position = self.bookmark.read()
        if not (position.begun and self._locate(position)):
            self.bookmark.forget()

    def enter(self, worker: Worker) -> None:
        if self._manifest:
            apply_manifest(worker.worktree, _without_provided(worker.worktree, self._manifest))
        self._since = time.time()
        self._note(head=self.commit, worker=worker.worktree.uid)

    def leave(self, result: ItemResult) -> ItemResult:
        self._note(head=result.head, snapshot=result.snapshot)
        if self._snapshot and (result.status == "ok" or result.snapshot):
            mark_restored(self._project, self._snapshot)
        elif self._snapshot:
            return result._replace(snapshot=self._snapshot.id)  # It alone holds the commits.
        return result

    def _locate(self, position: Position) -> bool:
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
            traces = header.get("changed_at", math.inf) > max(position.reached_at, note["since"])
            if traces and not (
                position.costly or position.command or position.finished == self._steps
            ):
                return False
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
        append_entry(self._notes, note | {"since": self._since})


def _without_provided(worktree: Worktree, manifest: dict[str, Any]) -> dict[str, Any]:
    """A killed worker is saved with the files that it was given. Rewritten, they would count as
    the item's leftovers."""
    staged = {Entry(*entry).path for entry in manifest["staged"]}

    def is_there(record: dict[str, Any]) -> bool:
        file = worktree.path / record["path"]
        if "oid" not in record or record["path"] in staged or not (found := lstat(file)):
            return False
        if (found.st_mode, found.st_size) != (record["mode"], record["size"]):
            return False
        return bool(worktree.git.text("hash-object", "--no-filters", file) == record["oid"])

    return manifest | {"files": [record for record in manifest["files"] if not is_there(record)]}


_CLOSED_AT_ONCE = 4


class LocalExecutor:
    def __init__(self, session: Session, parent: Worktree, job: MapJob, slots: int) -> None:
        self._session, self._parent, self._job = session, parent, job
        self._idle: list[Worker] = []
        self._made = 0
        self._lock = threading.Lock()
        self.slots = slots

    def run(self, task: ItemTask, reporter: Reporter) -> ItemResult:
        session = self._session
        continuation = Continuation(session, task)
        worker = self._worker_at(continuation.commit)
        try:
            continuation.enter(worker)
            result = run_item(
                session.project, worker, self._job, task, reporter, cancel=session.cancel,
                log_dir=session.log_dir / item_id(task.number), bookmark=continuation.bookmark,
            )  # fmt: skip
        except RametError as error:
            # The item has wrecked its tree, or left too much to save. Others get a new one.
            with suppress(RametError):
                worker.close()
            return ItemResult("failed", task.base, error=f"{error.message} {error.hint or ''}")
        except BaseException:
            worker.close()
            raise
        result = continuation.leave(result)
        self._idle.append(worker)
        return result

    def close(self) -> None:
        with ThreadPoolExecutor(_CLOSED_AT_ONCE) as pool:
            list(pool.map(self._close, self._idle))

    def _close(self, worker: Worker) -> None:
        try:
            worker.close(tidy=False)
        except RametError as error:
            self._session.say(f"Warning: {worker.worktree.path} stays. {error.message}")

    def _install(self, tree: Worktree) -> None:
        """Ahead of the `post_create` hook, which may need it. An item reports any failure."""
        project, cancel = self._session.project, self._session.cancel
        with suppress(RametError):
            env = worktree_environment(project, tree)
            ready_environment(project, tree.path, env, self._job.ecosystems, cancel)

    def _worker_at(self, commit: str) -> Worker:
        with self._lock:
            worker = self._idle.pop() if self._idle else None
            self._made += worker is None
            name = f"{self._parent.name}-{self._made}"
        try:
            if worker:
                worker.switch(commit)
            else:
                project = self._session.project
                install = self._install if project.settings.post_create else None
                worker = Worker(project, name, commit, run=self._session.id, install=install)
                worker.provide(self._parent.path, self._job.provided)
        except BaseException:
            if worker:
                self._close(worker)
            raise
        return worker
