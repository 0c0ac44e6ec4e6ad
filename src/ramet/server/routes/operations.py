"""Merging, checking, syncing and undoing in the background, with stored progress and results."""

from fastapi import APIRouter
from pydantic import Field

from ramet.errors import WorktreeNotFound
from ramet.server.colours import Spans, terminal_lines
from ramet.server.guard import GuardedRoute, needs
from ramet.server.requests import Handle, MergeRequest
from ramet.server.responses import OperationResponse, failures
from ramet.server.routes.sync import SyncRequest
from ramet.server.state import (
    CurrentServer,
    MayRunAgents,
    ProjectToChange,
    ProjectToRead,
    ServerState,
)
from ramet.service import merge, operations, overview, sync, undo
from ramet.service.operations import Kind, Work
from ramet.service.project import Project, Worktree, find_worktree

router = APIRouter(
    prefix="/operations", tags=["landing"], route_class=GuardedRoute, responses=failures(404, 409)
)

_READ, _MERGE = needs("worktrees:read"), needs("worktrees:merge")


class OperationDetails(OperationResponse):
    output: list[Spans] = Field(description="The end of the gate's output, also while it runs.")
    undoable: bool = Field(description="Whether there is a landing or a sync to take back.")


@router.get("/{id}", openapi_extra=_READ)
def get_operation(id: Handle, project: ProjectToRead) -> OperationDetails:
    """The latest operation of the worktree with this name or directory name, which may be gone."""
    operation, output = operations.operation_of(project, id)
    return OperationDetails(
        **operation._asdict(),
        output=terminal_lines(output),
        undoable=operation.name in overview.undoable(project),
    )


@router.post("/{id}/merge", status_code=202, openapi_extra=_MERGE)
def start_merge(
    id: Handle,
    project: ProjectToChange,
    server: CurrentServer,
    may_run_agents: MayRunAgents,
    body: MergeRequest | None = None,
) -> OperationResponse:
    """As `/worktrees/{id}/merge`, without waiting for the gate."""
    worktree = find_worktree(project, id)
    request = merge.MergeRequest([worktree], **(body or MergeRequest()).model_dump())

    def work(project: Project) -> object:
        return merge.merge_worktrees(
            project, request, cancel=server.stopping, agent_steps=may_run_agents
        )[0]

    return _start(project, server, _known_as(worktree), "merge", work)


@router.post("/{id}/check", status_code=202, openapi_extra=_MERGE)
def start_check(id: Handle, project: ProjectToChange, server: CurrentServer) -> OperationResponse:
    """As `/worktrees/{id}/check`, without waiting for the gate."""
    worktree = find_worktree(project, id)

    def work(project: Project) -> object:
        request = merge.CheckRequest([worktree])
        return merge.check_worktrees(project, request, cancel=server.stopping)[0]

    return _start(project, server, _known_as(worktree), "check", work)


@router.post("/{id}/sync", status_code=202, openapi_extra=needs("worktrees:write"))
def start_sync(
    id: Handle,
    project: ProjectToChange,
    server: CurrentServer,
    may_run_agents: MayRunAgents,
    body: SyncRequest | None = None,
) -> OperationResponse:
    """As `/worktrees/{id}/sync`, without waiting."""
    worktree = find_worktree(project, id)
    request = (body or SyncRequest()).of(project, worktree, may_run_agents)

    def work(project: Project) -> object:
        return sync.sync_worktrees(project, request, cancel=server.stopping)[0]

    return _start(project, server, _known_as(worktree), "sync", work)


@router.post("/{id}/undo", status_code=202, openapi_extra=_MERGE)
def start_undo(id: Handle, project: ProjectToChange, server: CurrentServer) -> OperationResponse:
    """As `/worktrees/{id}/undo`, without waiting for the gate."""
    try:
        who = _known_as(find_worktree(project, id))
    except WorktreeNotFound:  # Its landing removed it.
        known = (it for it in operations.list_operations(project) if id in (it.worktree, it.name))
        who = next(((it.worktree, it.name) for it in known), (id, id))
    moves = undo.find_moves(project, who[1])

    def work(project: Project) -> object:
        return undo.undo_moves(project, moves, undo.UndoRequest(), cancel=server.stopping)[0]

    return _start(project, server, who, "undo", work)


def _known_as(worktree: Worktree) -> tuple[str, str]:
    return worktree.id, worktree.name


def _start(
    project: Project, server: ServerState, who: tuple[str, str], kind: Kind, work: Work
) -> OperationResponse:
    server.operations.add(operations.start_operation(project, *who, kind, work))
    return OperationResponse(**operations.operation_of(project, who[0])[0]._asdict())
