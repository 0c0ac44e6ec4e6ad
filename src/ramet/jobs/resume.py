"""Going on with an interrupted attempt where it stopped, in a tree that is as it was left.

1. Before the work starts, a note beside its bookmark names the worker that holds its files.
2. When it ends or is cancelled, a second note names its last commit and its snapshot.
3. After a kill only the first note is there. The next command saves the killed run's workers, so
   that note leads to a snapshot too, unless the worker held nothing new.
4. On resuming, a worker is switched to that commit, and the snapshot's files are put back.
"""

import json
import math
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from ramet.errors import NotFound
from ramet.files import lstat
from ramet.jobs.model import Attempt, Owner, Progress, Result, Work
from ramet.worktrees import registry
from ramet.worktrees.changes.index import Entry
from ramet.worktrees.model import Worktree
from ramet.worktrees.snapshots.apply import apply_manifest, read_manifest
from ramet.worktrees.snapshots.catalogue import (
    Snapshot,
    find_snapshot,
    list_snapshots,
    mark_restored,
)
from ramet.worktrees.workers import Worker


class Resumption:
    """The attempt starts again at its base if the earlier state cannot be rebuilt.

    It also does if the tree changed after the last bookmark, and the progress is not worth
    keeping. The interrupted step may have finished after a kill, and must not apply twice.
    """

    def __init__(self, owner: Owner, work: Work, attempt: Attempt) -> None:
        self.bookmark = owner.directory / f"bookmarks/{attempt.key}"
        self.commit = attempt.base
        """The commit at which the worker must stand."""
        self._project = owner.project
        self._since = 0.0
        self._notes = self.bookmark.with_suffix(".tree")
        self._snapshot: Snapshot | None = None
        self._manifest: dict[str, Any] | None = None
        self.bookmark.parent.mkdir(exist_ok=True)
        progress = work.progress(self.bookmark)
        if not (progress and self._locate(progress)):
            self.bookmark.unlink(missing_ok=True)

    def enter(self, worker: Worker) -> None:
        if self._manifest:
            apply_manifest(worker.worktree, _without_provided(worker.worktree, self._manifest))
        self._since = time.time()
        self._note(head=self.commit, worker=worker.worktree.uid)

    def leave(self, result: Result) -> Result:
        self._note(head=result.head, snapshot=result.snapshot)
        if self._snapshot and (result.status == "ok" or result.snapshot):
            mark_restored(self._project, self._snapshot)
        elif self._snapshot:
            return result._replace(snapshot=self._snapshot.id)  # It alone holds the commits.
        return result

    def _locate(self, progress: Progress) -> bool:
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
            changed = header.get("changed_at", math.inf) > max(progress.reached_at, note["since"])
            if changed and not progress.worth_keeping:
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
    """Leave out the provided files, which a killed worker's snapshot holds too.

    The new worker has them already. Written again, they would count as the attempt's leftovers.
    """
    staged = {Entry(*entry).path for entry in manifest["staged"]}

    def is_there(record: dict[str, Any]) -> bool:
        file = worktree.path / record["path"]
        if "oid" not in record or record["path"] in staged or not (found := lstat(file)):
            return False
        if (found.st_mode, found.st_size) != (record["mode"], record["size"]):
            return False
        return bool(worktree.git.text("hash-object", "--no-filters", file) == record["oid"])

    return manifest | {"files": [record for record in manifest["files"] if not is_there(record)]}


def append_entry(path: Path, entry: Any) -> None:
    with path.open("a", encoding="ascii") as file:
        file.write("\n" + json.dumps(entry))


def last_entry(path: Path) -> Any:
    """The last complete entry, if any. A kill may have cut the very last one short."""
    entry = None
    with suppress(FileNotFoundError), path.open("rb") as file:
        for line in file:
            with suppress(ValueError):
                entry = json.loads(line)
    return entry
