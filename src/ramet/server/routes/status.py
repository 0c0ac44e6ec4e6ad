"""What worktrees hold."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from fastapi import APIRouter

from ramet.errors import GitError, WorktreeConflict
from ramet.server.guard import GuardedRoute, needs
from ramet.server.requests import Handle
from ramet.server.responses import (
    AgentResponse,
    Comparison,
    Diff,
    NotSaved,
    OperationResponse,
    Overview,
    WorktreeDetails,
    failures,
)
from ramet.server.state import ProjectToRead
from ramet.service import overview
from ramet.service.operations import list_operations
from ramet.service.project import (
    Project,
    Worktree,
    find_worktree,
    list_worktrees,
    refreshed,
    require_present,
)
from ramet.service.status import all_agents, diff, latest_checks, statuses

router = APIRouter(tags=["worktrees"], route_class=GuardedRoute)

LARGEST_DIFF = 5 << 20
_MOST_LANDED = 10
_READ = needs("worktrees:read")


@router.get("/overview", openapi_extra=_READ)
def get_overview(project: ProjectToRead) -> Overview:
    """Every worktree with its status. Unlike the plain list, this looks at their files."""
    worktrees = list_worktrees(project)
    ids = {it.id for it in worktrees}
    gone = [it for it in list_operations(project) if it.worktree not in ids]
    return Overview(
        repository=project.repo.root.name,
        limit=project.settings.limit,
        worktrees=details(project, worktrees),
        agents=overview.agent_names(project),
        landed=[OperationResponse(**it._asdict()) for it in gone[:_MOST_LANDED]],
    )


@router.get("/comparisons", openapi_extra=_READ)
def list_comparisons(project: ProjectToRead) -> list[Comparison]:
    """Unlike `/conflicts`, this tells pairs that merge cleanly from those never compared."""
    return [Comparison(**it._asdict()) for it in overview.comparisons(project)]


@router.get("/worktrees/{id}/not-saved", responses=failures(404, 409), openapi_extra=_READ)
def get_not_saved(id: Handle, project: ProjectToRead) -> NotSaved:
    """The folders that a removal leaves out of its snapshot, such as dependencies."""
    worktree = find_worktree(project, id)
    with while_reading(project, worktree):
        return NotSaved(folders=overview.not_saved(project, worktree))


@router.get("/worktrees/{id}/status", responses=failures(404, 409), openapi_extra=_READ)
def get_status(id: Handle, project: ProjectToRead) -> WorktreeDetails:
    """One worktree, compared with its target."""
    return details(project, [find_worktree(project, id)])[0]


@router.get("/worktrees/{id}/diff", responses=failures(404, 409), openapi_extra=_READ)
def get_diff(id: Handle, project: ProjectToRead) -> Diff:
    """All that merging it would bring, uncommitted work included, up to 5 MiB."""
    worktree = find_worktree(project, id)
    with while_reading(project, worktree):
        patch = diff(project, worktree)
    truncated = len(patch) > LARGEST_DIFF
    if truncated:
        patch = patch[: patch.rfind(b"\n", 0, LARGEST_DIFF) + 1]
    return Diff(diff=patch.decode(errors="replace"), truncated=truncated)


@contextmanager
def while_reading(project: Project, worktree: Worktree) -> Iterator[None]:
    """Looking takes no lease, so the worktree may go meanwhile, or a file in it."""
    try:
        yield
    except (GitError, OSError) as error:
        require_present(refreshed(project, worktree))
        raise WorktreeConflict(
            f"Cannot read '{worktree.name}' now: {error}", "Try again."
        ) from error


def details(project: Project, worktrees: Sequence[Worktree]) -> list[WorktreeDetails]:
    agents, operations = all_agents(project), list_operations(project)
    undoable, checks = overview.undoable(project), latest_checks(project, worktrees)
    return [
        WorktreeDetails.of(
            tree,
            status=None if status.error else status.to_dict(),
            agent=AgentResponse.of(agents[tree.uid]) if tree.uid in agents else None,
            check=check and check.to_dict(),
            operation=next((it._asdict() for it in operations if it.concerns(tree)), None),
            undoable=undoable[tree.name].kind if tree.name in undoable else None,
        )
        for tree, status, check in zip(worktrees, statuses(project, worktrees), checks, strict=True)
    ]
