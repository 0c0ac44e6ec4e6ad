"""Making, removing, locking and maintaining worktrees."""

from fastapi import APIRouter

from ramet.server.guard import GuardedRoute, needs
from ramet.server.requests import CreateRequest, Handle, LockRequest, PruneRequest
from ramet.server.responses import Pruned, Repaired, WorktreeResponse, failures
from ramet.server.state import ToChange, ToRead
from ramet.text import parse_duration
from ramet.worktrees import create, manage, registry
from ramet.worktrees.gc import collect
from ramet.worktrees.remove import remove_and_prune
from ramet.worktrees.repair import repair

router = APIRouter(prefix="/worktrees", tags=["worktrees"], route_class=GuardedRoute)


@router.get("", openapi_extra=needs("worktrees:read"))
def list_worktrees(project: ToRead) -> list[WorktreeResponse]:
    """The managed worktrees."""
    return [WorktreeResponse.of(worktree) for worktree in registry.list_worktrees(project)]


@router.post("", status_code=201, openapi_extra=needs("worktrees:write"))
def create_worktree(body: CreateRequest, project: ToChange) -> WorktreeResponse:
    """Answers when the checkout is complete. It installs no dependencies."""
    worktree = create.create_worktree(
        project,
        create.NewRequest(
            body.run_id,
            task=body.task,
            base=body.base,
            detach=body.detach,
            no_checkout=body.no_checkout,
            lock=body.lock or body.lock_reason is not None,
            lock_reason=body.lock_reason,
        ),
    )
    return WorktreeResponse.of(worktree)


@router.post("/gc", status_code=202, openapi_extra=needs("worktrees:maintain"))
def prune_worktrees(project: ToChange, body: PruneRequest | None = None) -> Pruned:
    """Drop stale entries, expired spares, and the empty worktrees of agents that have ended."""
    expire = parse_duration(body.expire) if body and body.expire else None
    collect(project, expire=expire)
    return Pruned(status="pruned")


@router.post("/repair", status_code=202, openapi_extra=needs("worktrees:maintain"))
def repair_worktrees(project: ToChange) -> Repaired:
    """Mend the links between the repository and worktrees that were moved."""
    repair(project)
    return Repaired(status="repaired")


@router.get("/{id}", responses=failures(404, 409), openapi_extra=needs("worktrees:read"))
def get_worktree(id: Handle, project: ToRead) -> WorktreeResponse:
    """One worktree, by run id, directory name or branch."""
    return WorktreeResponse.of(registry.find_worktree(project, id))


@router.delete(
    "/{id}", status_code=204, responses=failures(404, 409), openapi_extra=needs("worktrees:write")
)
def remove_worktree(id: Handle, project: ToChange, force: bool = False) -> None:
    """Refuses a lock, and uncommitted changes unless the server's settings allow `force`."""
    remove_and_prune(project, registry.find_worktree(project, id), force=force)


@router.post("/{id}/lock", responses=failures(404), openapi_extra=needs("worktrees:lock"))
def lock_worktree(id: Handle, body: LockRequest, project: ToChange) -> WorktreeResponse:
    """A locked worktree cannot be removed."""
    worktree = registry.find_worktree(project, id)
    return WorktreeResponse.of(manage.lock_worktree(project, worktree, body.reason))


@router.post("/{id}/unlock", responses=failures(404), openapi_extra=needs("worktrees:unlock"))
def unlock_worktree(id: Handle, project: ToChange) -> WorktreeResponse:
    """Refuses a worktree that is not locked."""
    return WorktreeResponse.of(manage.unlock_worktree(project, registry.find_worktree(project, id)))
