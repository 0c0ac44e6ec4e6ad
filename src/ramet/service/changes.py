"""Work to review, file by file: a worktree's, a turn's, a run's or an attempt's."""

from typing import NamedTuple

from ramet.errors import NotFound
from ramet.git.patches import ChangedFile, Line, changed_files, changed_lines, patch_between
from ramet.landing.history import Move, moves
from ramet.project import Project
from ramet.workflow.runs import Run, run_items
from ramet.worktrees.collected import collected_ref
from ramet.worktrees.model import Worktree
from ramet.worktrees.registry import list_worktrees
from ramet.worktrees.status import change_of
from ramet.worktrees.turns import last_change

__all__ = ["ChangedFile", "Line"]

MOST_LINES = 5000
"""Of one file's patch."""


class Span(NamedTuple):
    """Two commits or trees."""

    old: str
    new: str


def of_worktree(project: Project, worktree: Worktree) -> Span:
    """What `ramet diff` shows."""
    return Span(*change_of(project, worktree))


def of_last_turn(project: Project, worktree: Worktree) -> Span:
    return Span(*last_change(project, worktree))


def of_run(project: Project, run: Run) -> Span:
    """What it has landed, or else all that it has collected so far."""
    if landing := landing_of(project, run):
        return _kept(project, landing.old, landing.new)
    worktree = next((it for it in list_worktrees(project) if it.name == run.worktree_name), None)
    if not worktree or worktree.prunable:
        collected = project.repo.resolve(collected_ref(run.id))
        if run.ending == "discarded" and not (collected or run.tip):
            raise NotFound("Its worktree was removed, and what it held is in a snapshot.")
        return _kept(project, run.base, collected or run.tip or run.base)
    return of_worktree(project, worktree)


def of_attempt(project: Project, run: Run, name: str) -> Span:
    for attempt in run.attempts:
        if attempt.name == name:
            base = run_items(project, run)[attempt.job].base or run.base
            return _kept(project, base, attempt.head or base)
    raise NotFound(f"Run {run.id} has no attempt {name!r}.")


def landing_of(project: Project, run: Run) -> Move | None:
    """The move of its target that merged the run."""
    wanted = ("landing", run.worktree_name)
    found = (it for it in moves(project) if (it.kind, it.name) == wanted)
    return next(found, None) if run.merged else None


def _kept(project: Project, old: str, new: str) -> Span:
    if not all(project.repo.git.object_ids([old, new])):
        raise NotFound("Git no longer has the commits of these changes.")
    return Span(old, new)


def files_of(project: Project, span: Span) -> list[ChangedFile]:
    return changed_files(project.repo.git, *span)


def patch_of(project: Project, span: Span, *, colour: bool) -> bytes:
    return patch_between(project.repo.git, *span, colour=colour)


def lines_of(project: Project, span: Span, file: ChangedFile) -> list[Line]:
    return [] if file.binary else changed_lines(project.repo.git, *span, file, MOST_LINES)


def content_of(project: Project, blob: str) -> str:
    return project.repo.git.run("cat-file", "blob", blob).stdout.decode(errors="replace")
