"""Diffs for reviewing: every file with its true counts, and lines with syntax colours."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from ramet.errors import NotFound
from ramet.server.colours import Spans, code_lines
from ramet.server.guard import GuardedRoute, needs
from ramet.server.requests import Handle
from ramet.server.responses import Answer, failures
from ramet.server.routes.status import while_reading
from ramet.server.state import ProjectToRead
from ramet.service import changes, runs
from ramet.service.changes import ChangedFile, Span
from ramet.service.project import Project, find_worktree

router = APIRouter(tags=["review"], route_class=GuardedRoute)

_READ = needs("worktrees:read")
# What a listing holds without being asked for one file.
_LISTED_BODIES, _LISTED_LINES, _LISTED_SIZE = 30, 2000, 1 << 20
_LARGEST_COLOURED = 256 << 10
_LONGEST_LINE = 2000
_CACHED_BODIES = 200

OnePath = Annotated[str | None, Query(description="Only this file, with its lines.")]


class DiffLine(Answer):
    kind: str = Field(description="`hunk`, `same`, `added`, `removed` or `note`.")
    old: int | None
    new: int | None
    spans: Spans = Field(description="Its text in pieces, each with the name of its style.")


class FileBody(Answer):
    lines: list[DiffLine]
    truncated: bool = Field(description="Whether lines, or the ends of long ones, are left out.")


class FileChange(Answer):
    path: str
    old_path: str
    status: str
    insertions: int
    deletions: int
    binary: bool
    old_mode: str
    mode: str
    old_blob: str | None
    blob: str | None
    size: int
    body: FileBody | None = Field(description="Null if it is large: ask for it with `path`.")


class Changes(Answer):
    files: list[FileChange]


@router.get("/worktrees/{id}/changes", responses=failures(404, 409), openapi_extra=_READ)
def get_changes(
    id: Handle,
    project: ProjectToRead,
    turn: Annotated[bool, Query(description="Only those of its agent's last turn.")] = False,
    path: OnePath = None,
) -> Changes:
    """All that merging it would bring, file by file."""
    worktree = find_worktree(project, id)
    with while_reading(project, worktree):
        span = (changes.of_last_turn if turn else changes.of_worktree)(project, worktree)
    return _changes(project, span, path)


@router.get("/runs/{id}/changes", responses=failures(404, 409), openapi_extra=_READ)
def get_run_changes(
    id: Handle,
    project: ProjectToRead,
    attempt: Annotated[str | None, Query(description="The name of one attempt.")] = None,
    path: OnePath = None,
) -> Changes:
    """What the run has landed, or else all that it has collected so far."""
    run = runs.get_run(project, id)
    span = changes.of_attempt(project, run, attempt) if attempt else changes.of_run(project, run)
    return _changes(project, span, path)


def _changes(project: Project, span: Span, path: str | None) -> Changes:
    files = changes.files_of(project, span)
    if path is not None:
        files = [it for it in files if it.path.encode(errors="backslashreplace") == path.encode()]
        if not files:
            raise NotFound(f"{path!r} is not among the changed files.")
    listed, bodies, lines = [], 0, 0
    for file in files:
        length = file.insertions + file.deletions
        fits = bodies < _LISTED_BODIES and lines + length <= _LISTED_LINES
        body = None
        if not length:
            body = FileBody(lines=[], truncated=False)
        elif path is not None or (fits and file.size <= _LISTED_SIZE):
            body, bodies, lines = _body(project, span, file), bodies + 1, lines + length
        listed.append(FileChange(**file._asdict(), body=body))
    return Changes(files=listed)


_bodies: dict[ChangedFile, FileBody] = {}


def _body(project: Project, span: Span, file: ChangedFile) -> FileBody:
    """Colouring is the slow part, and most files are the same from one look to the next."""
    if body := _bodies.get(file):
        return body
    body = _coloured(project, span, file)
    if len(_bodies) >= _CACHED_BODIES:
        _bodies.clear()
    if file.size <= _LARGEST_COLOURED and (file.blob or file.old_blob):
        _bodies[file] = body
    return body


def _coloured(project: Project, span: Span, file: ChangedFile) -> FileBody:
    lines = changes.lines_of(project, span, file)

    def version(blob: str | None, last_line: int) -> list[Spans]:
        if not (blob and last_line) or file.size > _LARGEST_COLOURED:
            return []
        return code_lines(file.path, changes.content_of(project, blob), last_line)

    old = version(file.old_blob, max((it.old or 0 for it in lines if not it.new), default=0))
    new = version(file.blob, max((it.new or 0 for it in lines), default=0))
    shown = []
    for line in lines:
        source, number = (new, line.new) if line.new else (old, line.old or 0)
        spans = source[number - 1] if 0 < number <= len(source) else []
        # Colours never change what a reviewer reads.
        if "".join(text for text, _ in spans) != line.text or len(line.text) > _LONGEST_LINE:
            spans = [[line.text[:_LONGEST_LINE], ""]]
        shown.append(DiffLine(kind=line.kind, old=line.old, new=line.new, spans=spans))
    changed = sum(it.kind in ("added", "removed") for it in lines)
    too_long = any(len(it.text) > _LONGEST_LINE for it in lines)
    return FileBody(lines=shown, truncated=too_long or changed < file.insertions + file.deletions)
