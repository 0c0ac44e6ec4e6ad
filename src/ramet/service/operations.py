"""Merges, checks, syncs and undos that go on in the background, for a caller that cannot wait.

A gate can outlast a request, a proxy's patience and the browser's tab. So the work runs in a
thread, and its progress and result are stored as the worktree's latest operation. The thread
holds a lock, so an unfinished operation whose lock is free was killed.
"""

import json
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ramet.errors import NotFound, RametError, WorktreeConflict, from_os_error
from ramet.events import Event, GateEnded, GateStarted, OperationChanged
from ramet.project import Project
from ramet.store.locks import FileLock
from ramet.workflow.logs import read_part
from ramet.worktrees.model import Worktree

Kind = Literal["merge", "check", "sync", "undo"]
Work = Callable[[Project], Any]
"""Gives an outcome that has `ok` and `to_dict`."""

_OUTPUT_BYTES = 64 << 10
_MOST_LINES = 100
_STOPPED = {
    "ok": False,
    "status": "interrupted",
    "message": "It was cut off before it finished. No work is lost.",
    "hint": "Start it again.",
}


class Operation(NamedTuple):
    worktree: str
    """Its id."""
    name: str
    kind: Kind
    started_at: float
    finished_at: float | None
    lines: list[str]
    """Its progress and warnings."""
    outcome: dict[str, Any] | None
    """None while it runs."""

    def concerns(self, worktree: Worktree) -> bool:
        """False for that of an earlier worktree with the same id."""
        return self.worktree == worktree.id and (
            self.finished_at is None or self.finished_at >= worktree.created_at
        )


def start_operation(
    project: Project, worktree: str, name: str, kind: Kind, work: Work
) -> threading.Thread:
    """Returns once it is recorded. A worktree has one operation at a time."""
    lock = _lock(project, worktree)
    if not lock.acquire(timeout=0.5):
        raise WorktreeConflict(f"'{name}' is being merged, checked or synced.", "Wait for that.")
    try:
        project.store.execute(
            "INSERT OR REPLACE INTO operations (worktree, name, kind, started_at)"
            " VALUES (?, ?, ?, ?)",
            (worktree, name, kind, time.time()),
        )
        project.emit(OperationChanged(worktree, name, kind, "running"))
        recorder = _Recorder(project, worktree, name, kind)
        thread = threading.Thread(target=recorder.run, args=(work, lock), name=kind)
        thread.start()
    except BaseException:
        lock.release()
        raise
    return thread


class _Recorder:
    def __init__(self, project: Project, worktree: str, name: str, kind: Kind) -> None:
        self._project, self._worktree, self._name, self._kind = project, worktree, name, kind
        self._lines: list[str] = []
        self._log: str | None = None

    def run(self, work: Work, lock: FileLock) -> None:
        outcome = dict(_STOPPED)
        try:
            result = work(self._project.heard_by(self._hear))
            outcome = {**result.to_dict(), "ok": result.ok}
        except (RametError, OSError) as caught:
            error = from_os_error(caught) if isinstance(caught, OSError) else caught
            outcome = {**error.to_dict(), "ok": False, "status": "blocked"}
        except KeyboardInterrupt:  # How a run's own merge steps report a cancel.
            pass
        finally:
            try:
                self._finish(outcome)
            finally:
                lock.release()

    def _finish(self, outcome: dict[str, Any]) -> None:
        # After a failure the gate also runs on the target alone, which is not the run to show.
        if log := outcome.pop("log", None):
            self._save(output=_end_of(str(log)))
        self._save(finished_at=time.time(), log=None, outcome=json.dumps(outcome, default=str))
        status = str(outcome["status"])
        self._project.emit(OperationChanged(self._worktree, self._name, self._kind, status))

    def _hear(self, event: Event) -> None:
        line = event.line
        if isinstance(event, GateStarted):
            self._log = event.log
            self._save(log=event.log)
        elif isinstance(event, GateEnded):
            line = f"The gate failed: {event.reason}." if event.reason else "The gate passed."
            self._save(log=None, output=_end_of(self._log))  # The log of a pass is deleted.
        if line:
            self._lines.append(line)
            self._save(lines=json.dumps(self._lines[-_MOST_LINES:]))

    def _save(self, **columns: Any) -> None:
        settings = ", ".join(f"{name} = :{name}" for name in columns)
        self._project.store.execute(
            f"UPDATE operations SET {settings} WHERE worktree = :id",
            columns | {"id": self._worktree},
        )


_SELECT = f"SELECT {', '.join(Operation._fields)} FROM operations"


def list_operations(project: Project) -> list[Operation]:
    """Newest first, also those of worktrees that are gone."""
    rows = project.store.query(f"{_SELECT} ORDER BY started_at DESC")
    return [_operation(project, row) for row in rows]


def operation_of(project: Project, worktree: str) -> tuple[Operation, str]:
    """By a worktree's id or name, with the end of its gate's output."""
    for operation in list_operations(project):
        if worktree in (operation.worktree, operation.name):
            query = "SELECT log, output FROM operations WHERE worktree = ?"
            log, output = project.store.query(query, (operation.worktree,))[0]
            return operation, _end_of(log) if log else output
    raise NotFound(f"No merge, check, sync or undo of {worktree!r} is recorded.")


def expire_operations(project: Project, before: float) -> None:
    project.store.execute("DELETE FROM operations WHERE started_at < ?", (before,))


def _operation(project: Project, row: sqlite3.Row) -> Operation:
    fields = dict(row)
    if row["finished_at"] is None and not _lock(project, row["worktree"]).is_held():
        # It may have ended in the ordinary way since the row was read.
        fields = dict(project.store.query(f"{_SELECT} WHERE worktree = ?", (row["worktree"],))[0])
        if fields["finished_at"] is None:
            fields |= {"finished_at": fields["started_at"], "outcome": json.dumps(_STOPPED)}
    return Operation(**fields | {name: json.loads(fields[name]) for name in ("lines", "outcome")})


def _lock(project: Project, worktree: str) -> FileLock:
    import hashlib

    return project.store.lock(f"operation-{hashlib.sha256(worktree.encode()).hexdigest()[:20]}")


def _end_of(log: str | None) -> str:
    with suppress(FileNotFoundError):
        return read_part(Path(log), -_OUTPUT_BYTES).text if log else ""
    return ""
