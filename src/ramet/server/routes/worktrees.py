"""Making, removing, locking and maintaining worktrees."""

from fastapi import APIRouter

from ramet.server.guard import GuardedRoute, needs
from ramet.server.requests import CreateRequest, Handle, LockRequest, PruneRequest, SetupRequest
from ramet.server.responses import Pruned, Repaired, SetUp, WorktreeResponse, failures
from ramet.server.state import CurrentServer, ProjectToChange, ProjectToRead
from ramet.service import manage, setup
from ramet.service.create import NewRequest, new
from ramet.service.project import find_worktree
from ramet.service.project import list_worktrees as managed_worktrees
from ramet.service.remove import remove
from ramet.text import parse_duration

router = APIRouter(prefix="/worktrees", tags=["worktrees"], route_class=GuardedRoute)


@router.get("", openapi_extra=needs("worktrees:read"))
def list_worktrees(project: ProjectToRead) -> list[WorktreeResponse]:
    """The managed worktrees."""
    return [WorktreeResponse.of(worktree) for worktree in managed_worktrees(project)]


@router.post("", status_code=201, openapi_extra=needs("worktrees:write"))
def create_worktree(body: CreateRequest, project: ProjectToChange) -> WorktreeResponse:
    """Answers when the checkout is complete. To install dependencies, go on to its `/setup`."""
    request = NewRequest(body.run_id, **body.model_dump(exclude={"run_id"}))
    return WorktreeResponse.of(new(project, request, setup="none").worktree)


@router.post("/{id}/setup", responses=failures(404), openapi_extra=needs("worktrees:setup"))
def set_up_worktree(
    id: Handle, project: ProjectToChange, server: CurrentServer, body: SetupRequest | None = None
) -> SetUp:
    """Install its dependencies, which runs their install scripts. See `success` for the result."""
    request = setup.SetupRequest(find_worktree(project, id), only=body.only if body else None)
    return SetUp(**setup.set_up(project, request, cancel=server.stopping).to_dict())


@router.post("/gc", status_code=202, openapi_extra=needs("worktrees:maintain"))
def prune_worktrees(project: ProjectToChange, body: PruneRequest | None = None) -> Pruned:
    """Drop stale entries, expired spares, and the empty worktrees of agents that have ended."""
    expire = parse_duration(body.expire) if body and body.expire else None
    manage.collect(project, expire=expire)
    return Pruned(status="pruned")


@router.post("/repair", status_code=202, openapi_extra=needs("worktrees:maintain"))
def repair_worktrees(project: ProjectToChange) -> Repaired:
    """Mend the links between the repository and worktrees that were moved."""
    manage.repair(project)
    return Repaired(status="repaired")


@router.get("/{id}", responses=failures(404, 409), openapi_extra=needs("worktrees:read"))
def get_worktree(id: Handle, project: ProjectToRead) -> WorktreeResponse:
    """One worktree, by run id, directory name or branch."""
    return WorktreeResponse.of(find_worktree(project, id))


@router.delete(
    "/{id}", status_code=204, responses=failures(404, 409), openapi_extra=needs("worktrees:write")
)
def remove_worktree(id: Handle, project: ProjectToChange, force: bool = False) -> None:
    """Refuses a lock, and uncommitted changes unless the server's settings allow `force`."""
    remove(project, find_worktree(project, id), force=force)


@router.post("/{id}/lock", responses=failures(404), openapi_extra=needs("worktrees:lock"))
def lock_worktree(id: Handle, body: LockRequest, project: ProjectToChange) -> WorktreeResponse:
    """A locked worktree cannot be removed."""
    worktree = find_worktree(project, id)
    return WorktreeResponse.of(manage.lock_worktree(project, worktree, body.reason))


@router.post("/{id}/unlock", responses=failures(404), openapi_extra=needs("worktrees:unlock"))
def unlock_worktree(id: Handle, project: ProjectToChange) -> WorktreeResponse:
    """Refuses a worktree that is not locked."""
    return WorktreeResponse.of(manage.unlock_worktree(project, find_worktree(project, id)))
