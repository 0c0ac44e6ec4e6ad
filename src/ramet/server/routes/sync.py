"""Keeping a worktree up to date, and taking back a landing or a sync."""

from typing import Literal

from fastapi import APIRouter
from pydantic import Field

from ramet.config.settings import OnConflict
from ramet.server.errors import Refusal
from ramet.server.guard import GuardedRoute, needs
from ramet.server.requests import Body, Handle
from ramet.server.responses import Answer, failures
from ramet.server.state import CurrentServer, MayRunAgents, ProjectToChange
from ramet.service import sync, undo
from ramet.service.project import Project, Worktree, find_worktree

router = APIRouter(tags=["landing"], route_class=GuardedRoute)


class SyncRequest(Body):
    rebase: bool = Field(default=False, description="Replay its commits in place of a merge.")
    fetch: bool = Field(default=False, description="Fetch the target's remote first.")

    def of(self, project: Project, worktree: Worktree, may_run_agents: bool) -> sync.SyncRequest:
        """A token that may not run agents gets the conflict, whatever `on_conflict` says."""
        without_agent: dict[str, OnConflict] = {"agent": "keep", "auto,agent": "auto"}
        mode = None if may_run_agents else without_agent.get(project.settings.on_conflict)
        return sync.SyncRequest([worktree], self.rebase, self.fetch, on_conflict=mode)


class Synced(Answer):
    name: str
    status: Literal["synced", "current"]
    message: str
    target: str | None = Field(description="The branch, or its upstream, that it caught up with.")
    commit: str | None
    failed_installs: list[str]


class Undone(Answer):
    name: str
    kind: Literal["landing", "sync"]
    status: Literal["undone"]
    message: str
    branch: str | None
    commit: str | None
    path: str | None = Field(description="Of the worktree, which has been brought back.")


@router.post(
    "/worktrees/{id}/sync", responses=failures(404), openapi_extra=needs("worktrees:write")
)
def sync_worktree(
    id: Handle,
    project: ProjectToChange,
    server: CurrentServer,
    may_run_agents: MayRunAgents,
    body: SyncRequest | None = None,
) -> Synced:
    """Bring it up to date with its target. One that cannot be is a 409, and stays as it is."""
    request = (body or SyncRequest()).of(project, find_worktree(project, id), may_run_agents)
    [done] = sync.sync_worktrees(project, request, cancel=server.stopping)
    if done.status not in ("synced", "current"):
        raise Refusal(409, f"sync_{done.status}", done.message, done.hint, files=list(done.files))
    return Synced(**done.to_dict())


@router.post(
    "/worktrees/{id}/undo", responses=failures(404), openapi_extra=needs("worktrees:merge")
)
def undo_worktree(id: Handle, project: ProjectToChange, server: CurrentServer) -> Undone:
    """Take back the latest landing or sync of the worktree with this name, which may be gone."""
    [done] = undo.undo(project, id, cancel=server.stopping)
    if not done.ok:
        raise Refusal(409, f"undo_{done.status}", done.message, done.hint, files=list(done.files))
    return Undone(**done.to_dict())
