"""Watching, answering and cancelling runs. Starting one is left to the command line."""

from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Query

from ramet.server.colours import terminal_lines
from ramet.server.errors import Refusal
from ramet.server.guard import GuardedRoute, needs
from ramet.server.requests import Body, Handle, Name
from ramet.server.responses import (
    ItemResponse,
    LogFile,
    LogPart,
    RunResponse,
    Screen,
    StepResponse,
    failures,
)
from ramet.server.state import ProjectToRead
from ramet.service import changes, runs
from ramet.service.project import Project
from ramet.service.runs import Run

router = APIRouter(prefix="/runs", tags=["runs"], route_class=GuardedRoute)

_READ = needs("runs:read")


class AnswerRequest(Body):
    question: Name
    choice: Name


@router.get("", openapi_extra=_READ)
def list_runs(
    project: ProjectToRead, limit: Annotated[int, Query(ge=1, le=10_000)] = 100
) -> list[RunResponse]:
    """Newest first."""
    return [_described(project, run) for run in runs.list_runs(project, limit)]


@router.get("/{id}", responses=failures(404), openapi_extra=_READ)
def get_run(id: Handle, project: ProjectToRead) -> RunResponse:
    """One run, with its item counts, tokens and cost."""
    run = runs.get_run(project, id)
    landing = changes.landing_of(project, run)
    return _described(project, run, landing.new if landing else None)


@router.get("/{id}/items", responses=failures(404), openapi_extra=_READ)
def list_items(id: Handle, project: ProjectToRead) -> list[ItemResponse]:
    """The items of its map, in order."""
    run = runs.get_run(project, id)
    items = runs.run_items(project, run)
    return [ItemResponse(**it.to_dict() | _explained(project, run, it.error)) for it in items]


@router.get("/{id}/steps", responses=failures(404), openapi_extra=_READ)
def list_steps(
    id: Handle,
    project: ProjectToRead,
    item: Annotated[str | None, Query(description="An item's id, or `none` for no item.")] = None,
) -> list[StepResponse]:
    """The steps that have ended, in that order."""
    steps = [step.to_dict() for step in runs.run_steps(project, runs.get_run(project, id))]
    return [StepResponse(**it) for it in steps if item in (None, it["item"] or "none")]


@router.get("/{id}/logs", responses=failures(404), openapi_extra=_READ)
def list_logs(id: Handle, project: ProjectToRead) -> list[LogFile]:
    """Its log files, least recently written first."""
    found = []
    for name, path in runs.run_logs(project, runs.get_run(project, id)).items():
        with suppress(FileNotFoundError):
            found.append(LogFile(name=name, size=path.stat().st_size))
    return found


@router.get("/{id}/logs/{name:path}", responses=failures(404), openapi_extra=_READ)
def read_log(
    id: Handle,
    name: Handle,
    project: ProjectToRead,
    offset: Annotated[int, Query(description="In bytes; from the end if negative.")] = 0,
) -> LogPart:
    """Up to 1 MiB of one log."""
    return LogPart(**runs.read_log(project, runs.get_run(project, id), name, offset)._asdict())


@router.get("/{id}/screen/{name:path}", responses=failures(404), openapi_extra=_READ)
def read_screen(
    id: Handle,
    name: Handle,
    project: ProjectToRead,
    last: Annotated[int, Query(ge=1, le=1 << 20, description="How many bytes.")] = 64 << 10,
) -> Screen:
    """The end of one log, as a terminal would show it."""
    part = runs.read_log(project, runs.get_run(project, id), name, -last)
    # A part that begins inside the log begins inside a line, and perhaps inside a code.
    text = part.text.split("\n", 1)[-1] if part.offset else part.text
    return Screen(lines=terminal_lines(text), cut=part.offset > 0)


# An answer speaks for the person: it can accept protected files and run a workflow's merge steps.
@router.post(
    "/{id}/answer", status_code=202, responses=failures(404), openapi_extra=needs("agents:write")
)
def answer_run(id: Handle, body: AnswerRequest, project: ProjectToRead) -> RunResponse:
    """Answer the `question` that it asks at its terminal: give its id and one of its choices."""
    run = runs.get_run(project, id)
    runs.answer_question(project, run, body.question, body.choice)
    return _described(project, run)


@router.post(
    "/{id}/cancel", status_code=202, responses=failures(404), openapi_extra=needs("runs:cancel")
)
def cancel_run(id: Handle, project: ProjectToRead) -> RunResponse:
    """Ask a run to stop, without waiting. Its work is kept, and it can be resumed."""
    try:
        return _described(project, runs.cancel_run(project, runs.get_run(project, id)))
    except runs.NotRunning as error:
        raise Refusal(409, "conflict", error.message) from None


def _described(project: Project, run: Run, commit: str | None = None) -> RunResponse:
    question = runs.open_question(project, run)
    more = {
        "question": question and question._asdict(),
        "active_seconds": runs.active_seconds(project, run, waiting=bool(question)),
        "commit": commit,
        "attempts": [it.to_dict() | _explained(project, run, it.reason) for it in run.attempts],
    }
    return RunResponse.model_validate(run.to_dict() | more)


def _explained(project: Project, run: Run, error: str | None) -> dict[str, Any]:
    reason, log = runs.split_off_log(project, run, error)
    return {"reason": reason, "gate_log": log}
