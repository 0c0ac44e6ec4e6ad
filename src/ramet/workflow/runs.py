"""Recorded runs, as any process sees them. Nothing here loads or executes a workflow."""

import json
import sqlite3
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ramet.agents.results import Conversation, Usage
from ramet.errors import NotFound, RametError
from ramet.jobs.model import COLLECTED, DEAD_LETTERS, SUCCESSFUL, Author, JobStatus, Rival, job_id
from ramet.project import Project
from ramet.store.locks import FileLock
from ramet.text import nearest, printable

RunStatus = Literal[
    "running",
    "completed",
    "partial",  # It reached its end, but some items failed.
    "failed",
    "paused",  # It reached its cost limit, or its agent's plan is used up.
    "interrupted",
    "cancelled",
]
Ending = Literal["merged", "empty", "kept", "discarded"]

WORKTREE_PREFIX = "session-"
RUN_LOG = "run.log"
OWN_STEPS = -1
"""In place of an item's number: the steps in the run's own worktree."""


class NotRunning(RametError):
    """The run has ended, so there is nothing to cancel."""


class ItemCounts(NamedTuple):
    total: int = 0
    successful: int = 0
    failed: int = 0
    running: int = 0
    not_landed: int = 0
    """How many of the successful items left edits but made no commit."""

    @classmethod
    def of(cls, by_status: Mapping[str, int]) -> "ItemCounts":
        def number(*statuses: str) -> int:
            return sum(by_status.get(status, 0) for status in statuses)

        return cls(
            sum(by_status.values()),
            number(*SUCCESSFUL),
            number(*DEAD_LETTERS, "skipped"),
            number("running", "landing"),
            number("uncommitted"),
        )

    @property
    def done(self) -> int:
        return self.successful + self.failed


class Run(NamedTuple):
    """One run of a workflow. Times are seconds since the epoch."""

    id: str
    name: str
    mode: str
    source: str | None
    status: RunStatus
    phase: str | None
    error: str | None
    hint: str | None
    worktree: Path | None
    branch: str | None
    target: str | None
    base: str
    tip: str | None
    """The commit that it offered to land."""
    ending: Ending | None
    items: ItemCounts
    usage: Usage
    created_at: float
    finished_at: float | None
    resets_at: float | None = None
    """When the used-up plan resets that it is paused by or waits for, if the agent said so."""
    attempts: tuple[Rival, ...] = ()
    """Those of `--attempts`, for all of its jobs."""

    @property
    def worktree_name(self) -> str:
        return WORKTREE_PREFIX + self.id

    @property
    def merged(self) -> bool:
        return self.ending == "merged"

    @property
    def exit_code(self) -> int:
        return {"completed": 0, "partial": 3, "interrupted": 130, "cancelled": 130}.get(
            self.status, 1
        )

    def to_dict(self) -> dict[str, Any]:
        fields = self._asdict()
        if attempts := fields.pop("attempts"):
            fields["attempts"] = [attempt.to_dict() for attempt in attempts]
        return _as_json(
            fields,
            worktree=self.worktree and str(self.worktree),
            worktree_name=self.worktree_name,
            merged=self.merged,
            items=self.items._asdict(),
        )


class Item(NamedTuple):
    """One item of a map. `head` is its last commit; `snapshot` holds the `leftovers`."""

    number: int
    label: str
    value: Any
    status: JobStatus
    attempts: int
    base: str | None
    head: str | None
    snapshot: str | None
    leftovers: list[str]
    output: str | None
    error: str | None
    usage: Usage
    started_at: float | None
    finished_at: float | None
    task: str | None
    """Its id in the plan, or in a map with ids."""
    needs: list[int]
    after: list[int]
    """The numbers of the items that it only waits for. It also waits for its `needs`."""
    repairs: int

    @property
    def id(self) -> str:
        return job_id(self.number)

    def to_dict(self) -> dict[str, Any]:
        needs, after = ([job_id(number) for number in it] for it in (self.needs, self.after))
        return _as_json({"id": self.id, **self._asdict()}, needs=needs, after=after)


class StepRecord(NamedTuple):
    """One execution of a step; `number` counts from 1 within its phase or item."""

    phase: str
    item: int | None
    number: int
    label: str
    status: str
    error: str | None
    usage: Usage
    started_at: float
    finished_at: float

    def to_dict(self) -> dict[str, Any]:
        return _as_json(self._asdict(), item=None if self.item is None else job_id(self.item))


def list_runs(project: Project, limit: int | None = None) -> list[Run]:
    """Newest first."""
    rows = project.store.query(f"{_SELECT_RUNS} ORDER BY created_at DESC LIMIT ?", (limit or -1,))
    return [_run(project, row) for row in rows]


def find_run(project: Project, reference: str) -> Run:
    """By exact id, worktree name or branch, or else the latest run with that name."""
    rows = project.store.query(
        f"{_SELECT_RUNS} WHERE id = ? OR branch = ?",
        (printable(reference).removeprefix(WORKTREE_PREFIX), printable(reference)),
    )
    by_name = f"{_SELECT_RUNS} WHERE name = ? ORDER BY created_at DESC LIMIT 1"
    if not (rows := rows or project.store.query(by_name, (printable(reference),))):
        guess = nearest(reference, (row[0] for row in project.store.query("SELECT id FROM runs")))
        hint = f"Did you mean '{guess}'?" if guess else "List them with: ramet runs"
        raise NotFound(f"There is no run '{printable(reference)}'.", hint)
    return _run(project, rows[0])


def run_items(project: Project, run: Run) -> list[Item]:
    rows = project.store.query(
        f"SELECT {', '.join(Item._fields)} FROM run_items WHERE run = ? ORDER BY number", (run.id,)
    )
    items = [Item(**_decoded(row, "value", "leftovers", "needs", "after")) for row in rows]
    if run.status == "running":
        return items
    return [item._replace(status="pending") if item.status == "running" else item for item in items]


def run_attempts(project: Project, run_id: str) -> list[Rival]:
    """Those of `--attempts`, item by item."""
    rows = project.store.query(
        "SELECT record FROM run_rivals WHERE run = ? ORDER BY item, number, rival", (run_id,)
    )
    return [Rival.from_record(json.loads(row[0])) for row in rows]


def is_plan(project: Project, run_id: str) -> bool:
    rows = project.store.query("SELECT notes FROM runs WHERE id = ?", (run_id,))
    return any(json.loads(row[0]).get("plan") for row in rows)


def dead_letters(project: Project, run: Run) -> list[Item]:
    """The items that `resume --retry-failed` runs again."""
    return [item for item in run_items(project, run) if item.status in DEAD_LETTERS]


def run_steps(project: Project, run: Run) -> list[StepRecord]:
    """Every step that ended, in that order."""
    rows = project.store.query(
        f"SELECT {', '.join(StepRecord._fields)} FROM run_steps WHERE run = ? ORDER BY id",
        (run.id,),
    )
    return [StepRecord(**_decoded(row)) for row in rows]


def run_conversation(project: Project, run_id: str, item: int = OWN_STEPS) -> Conversation | None:
    """That of the last agent that worked on an item, or in the run's own worktree."""
    rows = project.store.query(
        "SELECT conversation FROM run_conversations WHERE run = ? AND item = ?", (run_id, item)
    )
    return Conversation.from_dict(json.loads(rows[0][0])) if rows else None


def conversation_to_keep(project: Project, run_id: str) -> Conversation | None:
    """That of the run's own steps, or else the one that wrote the work of its only job."""
    if own := run_conversation(project, run_id):
        return own
    jobs = project.store.query(
        "SELECT number, status, author FROM run_items WHERE run = ? LIMIT 2", (run_id,)
    )
    if len(jobs) != 1 or jobs[0]["status"] not in COLLECTED:
        return None
    # Several attempts share the item, so only its author says which was chosen.
    if author := json.loads(jobs[0]["author"] or "null"):
        chosen = Author(*author).conversation
        return Conversation.from_dict(chosen) if chosen else None
    return run_conversation(project, run_id, jobs[0]["number"])


def cancel_run(project: Project, run: Run, wait: float = 0) -> Run:
    """Ask the run's process to stop it, and wait up to `wait` seconds. It can be resumed."""
    lock = run_lock(project, run.id)
    if not lock.is_held():
        if run.status == "interrupted":
            return _cancel_interrupted(project, run)
        raise NotRunning(
            f"Run {run.id} is not running: it is {run.status}.", f"See: ramet runs show {run.id}"
        )
    run_directory(project, run.id).mkdir(parents=True, exist_ok=True)
    cancel_marker(project, run.id).touch()
    if wait and lock.acquire(wait):
        lock.release()
    return find_run(project, run.id)


def run_directory(project: Project, run_id: str) -> Path:
    return project.state_dir / "runs" / run_id


def log_directory(project: Project, run_id: str) -> Path:
    return run_directory(project, run_id) / "logs"


def cancel_marker(project: Project, run_id: str) -> Path:
    return run_directory(project, run_id) / "cancel"


def run_lock(project: Project, run_id: str) -> FileLock:
    """Held by the process that drives the run."""
    return project.store.lock(f"run-{run_id}")


_COLUMNS = [name for name in Run._fields if name not in ("items", "attempts")]
_SELECT_RUNS = f"SELECT {', '.join(_COLUMNS)} FROM runs"


def _run(project: Project, row: sqlite3.Row) -> Run:
    killed = row["status"] == "running" and not run_lock(project, row["id"]).is_held()
    if killed:
        # It may have ended in the ordinary way since the row was read.
        row = (project.store.query(f"{_SELECT_RUNS} WHERE id = ?", (row["id"],)) or [row])[0]
    fields = _decoded(row)
    if killed and row["status"] == "running":
        fields["status"] = "interrupted"
    counts = project.store.query(
        "SELECT status, count(*) FROM run_items WHERE run = ? GROUP BY status", (row["id"],)
    )
    items = ItemCounts.of({status: number for status, number in counts})  # noqa: C416
    fields["items"] = items if fields["status"] == "running" else items._replace(running=0)
    fields["attempts"] = tuple(run_attempts(project, row["id"]))
    fields["worktree"] = row["worktree"] and Path(row["worktree"])
    return _with_later_ending(project, Run(**fields))


def _cancel_interrupted(project: Project, run: Run) -> Run:
    """Stop the steps that outlived the run's process, and record the run as cancelled."""
    from ramet.worktrees.environment import stop_processes
    from ramet.worktrees.registry import list_worktrees

    with run_lock(project, run.id).held(timeout=0) as idle:
        if idle:
            for worktree in list_worktrees(project, all=True):
                if worktree.run == run.id:
                    stop_processes(worktree)
            project.store.execute("UPDATE runs SET status = 'cancelled' WHERE id = ?", (run.id,))
    return find_run(project, run.id)


def _with_later_ending(project: Project, run: Run) -> Run:
    """A worktree that the run left behind may have been merged, discarded or restored since."""
    from ramet.worktrees.registry import list_worktrees, recorded

    if run.ending == "discarded" and any(it.name == run.worktree_name for it in recorded(project)):
        project.store.execute("UPDATE runs SET ending = 'kept' WHERE id = ?", (run.id,))
        run = run._replace(ending="kept")
    left_behind = run.status != "running" and run.ending in (None, "kept")
    if not (left_behind and run.worktree) or run.worktree.exists():
        return run
    from ramet.worktrees.merged import is_merged

    if moved := [tree for tree in list_worktrees(project) if tree.name == run.worktree_name]:
        return run._replace(worktree=moved[0].path)
    ending: Ending = "discarded"
    if run.tip == run.base:
        ending = "empty" if run.phase == "merge" else ending
    elif run.tip and run.target and is_merged(project, run.tip, run.target):
        ending = "merged"
    project.store.execute(
        "UPDATE runs SET ending = ? WHERE id = ? AND tip IS ?", (ending, run.id, run.tip)
    )
    return run._replace(ending=ending)


def _decoded(row: sqlite3.Row, *json_columns: str) -> dict[str, Any]:
    fields = dict(row) | {column: json.loads(row[column]) for column in json_columns}
    return fields | {"usage": Usage.from_dict(json.loads(row["usage"]))}


def _as_json(fields: dict[str, Any], **overrides: Any) -> dict[str, Any]:
    times = {
        name: datetime.fromtimestamp(value, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        for name, value in fields.items()
        if name.endswith("_at") and value is not None
    }
    return fields | times | {"usage": fields["usage"].to_dict()} | overrides
