"""`undo`. A front end that asks first calls `find_moves` and `describe`, and then `undo_moves`."""

import threading

from ramet.landing import undo as landing
from ramet.landing.history import Move
from ramet.landing.undo import Undone, UndoRequest, describe, find_moves
from ramet.project import Project
from ramet.workflow.terms import record_undone

__all__ = ["UndoRequest", "Undone", "describe", "find_moves", "undo_moves"]


def undo_moves(
    project: Project,
    moves: list[Move],
    request: UndoRequest,
    *,
    cancel: threading.Event | None = None,
) -> list[Undone]:
    results = landing.undo_moves(project, moves, request, cancel=cancel)
    for result in results:
        if result.ok and result.kind == "landing":
            record_undone(project, result.name)
    return results


def undo(
    project: Project,
    name: str | None = None,
    request: UndoRequest | None = None,
    *,
    cancel: threading.Event | None = None,
) -> list[Undone]:
    """Take back the latest landing or sync, of that worktree if one is named."""
    return undo_moves(project, find_moves(project, name), request or UndoRequest(), cancel=cancel)
