"""`undo`. A front end that asks first calls `find_moves` and `describe`, and then `undo_moves`."""

import threading

from ramet.landing.undo import Undone, UndoRequest, describe, find_moves, undo_moves
from ramet.project import Project

__all__ = ["UndoRequest", "Undone", "describe", "find_moves", "undo_moves"]


def undo(
    project: Project,
    name: str | None = None,
    request: UndoRequest | None = None,
    *,
    cancel: threading.Event | None = None,
) -> list[Undone]:
    """Take back the latest landing or sync, of that worktree if one is named."""
    return undo_moves(project, find_moves(project, name), request or UndoRequest(), cancel=cancel)
