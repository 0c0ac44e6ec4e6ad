"""Landing work, dropping it, and getting it back."""

from pathlib import Path

from fastapi import APIRouter

from ramet.server.errors import Refusal
from ramet.server.guard import GuardedRoute, needs
from ramet.server.requests import Handle, MergeRequest
from ramet.server.responses import (
    Checked,
    Conflict,
    Discarded,
    Merged,
    SnapshotResponse,
    WorktreeResponse,
    failures,
)
from ramet.server.state import CurrentServer, MayRunAgents, ProjectToChange, ProjectToRead
from ramet.service import manage, merge, remove
from ramet.service.merge import Outcome, forecast
from ramet.service.project import find_worktree
from ramet.service.runs import read_part

router = APIRouter(tags=["landing"], route_class=GuardedRoute)

_LOG_TAIL = 8000


@router.get("/conflicts", openapi_extra=needs("worktrees:read"))
def list_conflicts(project: ProjectToRead) -> list[Conflict]:
    """Which worktrees collide with each other or their target, uncommitted work included."""
    return [Conflict(**collision) for collision in forecast(project).to_list()]


@router.post(
    "/worktrees/{id}/merge", responses=failures(404), openapi_extra=needs("worktrees:merge")
)
def merge_worktree(
    id: Handle,
    project: ProjectToChange,
    server: CurrentServer,
    may_run_agents: MayRunAgents,
    body: MergeRequest | None = None,
) -> Merged:
    """Land it through the repository's gate. Work that does not land is a 409, and is kept."""
    body = body or MergeRequest()
    [outcome] = merge.merge_worktrees(
        project,
        merge.MergeRequest(
            [find_worktree(project, id)],
            strategy=body.strategy,
            into=body.into,
            commit=body.commit,
            keep=body.keep,
            message=body.message,
        ),
        cancel=server.stopping,
        agent_steps=may_run_agents,
    )
    if not outcome.ok:
        raise _not_landed(outcome)
    return Merged(**outcome.to_dict())


@router.post(
    "/worktrees/{id}/check", responses=failures(404), openapi_extra=needs("worktrees:merge")
)
def check_worktree(id: Handle, project: ProjectToChange, server: CurrentServer) -> Checked:
    """Run the repository's gate on what it would land. A pass spares its landing the gate."""
    request = merge.CheckRequest([find_worktree(project, id)])
    [check] = merge.check_worktrees(project, request, cancel=server.stopping)
    return Checked.model_validate(check.to_dict() | {"log": _end_of(check.log)})


@router.post(
    "/worktrees/{id}/discard", responses=failures(404), openapi_extra=needs("worktrees:write")
)
def discard_worktree(id: Handle, project: ProjectToChange) -> Discarded:
    """Snapshot everything, then remove the worktree, and its branch if Ramet made that."""
    done = remove.remove(project, find_worktree(project, id), discard=True)
    snapshot = SnapshotResponse(**done.snapshot.to_dict()) if done.snapshot else None
    return Discarded(snapshot=snapshot, branch_deleted=done.branch_deleted)


@router.post(
    "/worktrees/{id}/restore",
    status_code=201,
    responses=failures(404),
    openapi_extra=needs("worktrees:write"),
)
def restore_worktree(id: Handle, project: ProjectToChange) -> WorktreeResponse:
    """Bring a worktree back, by its name for the newest snapshot, or by a snapshot's id."""
    return WorktreeResponse.of(manage.restore_worktree(project, id))


@router.get("/snapshots", openapi_extra=needs("worktrees:read"))
def list_snapshots(project: ProjectToRead) -> list[SnapshotResponse]:
    """What can be restored, newest first."""
    found = remove.list_snapshots(project)
    return [SnapshotResponse(**snapshot.to_dict()) for snapshot in found]


def _not_landed(outcome: Outcome) -> Refusal:
    return Refusal(
        409,
        f"merge_{outcome.status}",
        outcome.message,
        outcome.hint,
        files=list(outcome.files),
        log=_end_of(outcome.log),
    )


def _end_of(log: Path | None) -> str | None:
    return read_part(log, -_LOG_TAIL).text if log and log.is_file() else None
