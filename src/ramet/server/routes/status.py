"""What worktrees hold."""

from collections.abc import Sequence

from fastapi import APIRouter

from ramet.errors import GitError, WorktreeConflict
from ramet.server.guard import GuardedRoute, needs
from ramet.server.requests import Handle
from ramet.server.responses import Diff, Overview, WorktreeDetails, failures
from ramet.server.state import ProjectToRead
from ramet.service.project import (
    Project,
    Worktree,
    find_worktree,
    list_worktrees,
    refreshed,
    require_present,
)
from ramet.service.status import statuses, worktree_diff

router = APIRouter(tags=["worktrees"], route_class=GuardedRoute)

LARGEST_DIFF = 5 << 20
_READ = needs("worktrees:read")


@router.get("/overview", openapi_extra=_READ)
def get_overview(project: ProjectToRead) -> Overview:
    """Every worktree with its status. Unlike the plain list, this looks at their files."""
    return Overview(
        repository=project.repo.root.name,
        limit=project.settings.limit,
        worktrees=_details(project, list_worktrees(project)),
    )


@router.get("/worktrees/{id}/status", responses=failures(404, 409), openapi_extra=_READ)
def get_status(id: Handle, project: ProjectToRead) -> WorktreeDetails:
    """One worktree, compared with its target."""
    return _details(project, [find_worktree(project, id)])[0]


@router.get("/worktrees/{id}/diff", responses=failures(404, 409), openapi_extra=_READ)
def get_diff(id: Handle, project: ProjectToRead) -> Diff:
    """All that merging it would bring, uncommitted work included, up to 5 MiB."""
    worktree = find_worktree(project, id)
    try:
        patch = worktree_diff(project, worktree)
    except (GitError, OSError) as error:
        # Looking takes no lease, so the worktree may have gone, or a file in it, meanwhile.
        require_present(refreshed(project, worktree))
        raise WorktreeConflict(
            f"Cannot read '{worktree.name}' now: {error}", "Try again."
        ) from error
    truncated = len(patch) > LARGEST_DIFF
    if truncated:
        patch = patch[: patch.rfind(b"\n", 0, LARGEST_DIFF) + 1]
    return Diff(diff=patch.decode(errors="replace"), truncated=truncated)


def _details(project: Project, worktrees: Sequence[Worktree]) -> list[WorktreeDetails]:
    return [
        WorktreeDetails.of(worktree, status=None if status.error else status.to_dict())
        for worktree, status in zip(worktrees, statuses(project, worktrees), strict=True)
    ]
