"""Listing, inspecting, cancelling and deleting runs.

Starting and resuming them is in `workflows.py`, because that loads the whole engine.
"""

import time
from contextlib import suppress
from pathlib import Path

from ramet.agents.results import Usage
from ramet.errors import NotFound
from ramet.jobs.model import JobStatus, Rival
from ramet.project import Project
from ramet.workflow.history import forget_runs
from ramet.workflow.logs import LogPart, read_part, run_logs, select_logs, stream_logs
from ramet.workflow.runs import (
    Ending,
    Item,
    ItemCounts,
    NotRunning,
    Run,
    RunStatus,
    StepRecord,
    cancel_run,
    dead_letters,
    find_run,
    list_runs,
    log_directory,
    run_attempts,
    run_items,
    run_steps,
)
from ramet.workflow.summary import describe_remains, summary
from ramet.workflow.waiting import answer_question, open_question

__all__ = [
    "Ending",
    "Item",
    "ItemCounts",
    "JobStatus",
    "NotRunning",
    "Rival",
    "Run",
    "RunStatus",
    "StepRecord",
    "Usage",
    "answer_question",
    "cancel_run",
    "describe_remains",
    "forget_runs",
    "list_runs",
    "log_directory",
    "open_question",
    "read_part",
    "run_attempts",
    "run_items",
    "run_logs",
    "run_steps",
    "select_logs",
    "stream_logs",
    "summary",
]


def get_run(project: Project, reference: str | None) -> Run:
    """By its id, worktree name or branch. Without a reference, the latest."""
    if reference is not None:
        return find_run(project, reference)
    for run in list_runs(project, 1):
        return run
    raise NotFound("There are no runs yet.", "Start one with: ramet run FILE")


def failed_items(project: Project, reference: str | None) -> list[tuple[Run, Item]]:
    """Those of one run or of all, which `resume --retry-failed` would run again."""
    found = [find_run(project, reference)] if reference else list_runs(project)
    return [(run, item) for run in found if run.items.failed for item in dead_letters(project, run)]


def read_log(project: Project, run: Run, name: str, offset: int) -> LogPart:
    # Only a listed name is opened, so no name can lead out of the run's folder.
    if path := run_logs(project, run).get(name):
        with suppress(FileNotFoundError):
            return read_part(path, offset)
    raise NotFound(f"This run has no log {name!r}.", "List its logs at /runs/{id}/logs.")


def active_seconds(project: Project, run: Run, waiting: bool) -> float:
    """How long it has worked: without the gaps before resumes, and the waits for an answer."""
    query = "SELECT seen_at, idle_seconds FROM runs WHERE id = ?"
    for seen_at, idle in project.store.query(query, (run.id,)):
        end = time.time() if run.status == "running" and not waiting else seen_at
        return max(0.0, (end or run.created_at) - run.created_at - float(idle))
    return 0.0


def split_off_log(project: Project, run: Run, error: str | None) -> tuple[str | None, str | None]:
    """An item's or attempt's error without the path of its gate's output, and that log's name."""
    reason, found, path = (error or "").rpartition(" Output: ")
    if found and Path(path).parent == log_directory(project, run.id):
        return reason, Path(path).name
    return error, None
