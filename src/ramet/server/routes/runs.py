"""Watching and cancelling runs. Starting one is left to the command line: it runs commands."""

from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Query

from ramet.server.errors import Refusal
from ramet.server.guard import GuardedRoute, needs
from ramet.server.requests import Handle
from ramet.server.responses import (
    ItemResponse,
    LogFile,
    LogPart,
    RunResponse,
    StepResponse,
    failures,
)
from ramet.server.state import ProjectToRead
from ramet.service import runs

router = APIRouter(prefix="/runs", tags=["runs"], route_class=GuardedRoute)

_READ = needs("runs:read")


@router.get("", openapi_extra=_READ)
def list_runs(
    project: ProjectToRead, limit: Annotated[int, Query(ge=1, le=10_000)] = 100
) -> list[RunResponse]:
    """Newest first."""
    return [RunResponse(**run.to_dict()) for run in runs.list_runs(project, limit)]


@router.get("/{id}", responses=failures(404), openapi_extra=_READ)
def get_run(id: Handle, project: ProjectToRead) -> RunResponse:
    """One run, with its item counts, tokens and cost."""
    return RunResponse(**runs.get_run(project, id).to_dict())


@router.get("/{id}/items", responses=failures(404), openapi_extra=_READ)
def list_items(id: Handle, project: ProjectToRead) -> list[ItemResponse]:
    """The items of its map, in order."""
    items = runs.run_items(project, runs.get_run(project, id))
    return [ItemResponse(**item.to_dict()) for item in items]


@router.get("/{id}/steps", responses=failures(404), openapi_extra=_READ)
def list_steps(id: Handle, project: ProjectToRead) -> list[StepResponse]:
    """The steps that have ended, in that order."""
    steps = runs.run_steps(project, runs.get_run(project, id))
    return [StepResponse(**step.to_dict()) for step in steps]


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


@router.post(
    "/{id}/cancel", status_code=202, responses=failures(404), openapi_extra=needs("runs:cancel")
)
def cancel_run(id: Handle, project: ProjectToRead) -> RunResponse:
    """Ask a run to stop, without waiting. Its work is kept, and it can be resumed."""
    try:
        return RunResponse(**runs.cancel_run(project, runs.get_run(project, id)).to_dict())
    except runs.NotRunning as error:
        raise Refusal(409, "conflict", error.message) from None
