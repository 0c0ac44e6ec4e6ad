"""`new`: a worktree with the dependencies that the set-up mode chooses."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from ramet.config.settings import SetupMode
from ramet.project import Project
from ramet.setup.detect.choose import Ask, choose, mode_in_force
from ramet.setup.detect.scan import Ecosystem, detect, markers_at
from ramet.worktrees.create import NewRequest, create_worktree
from ramet.worktrees.model import Worktree

if TYPE_CHECKING:
    from ramet.setup.install.run import SetupResult

__all__ = ["NewRequest"]


class Created(NamedTuple):
    worktree: Worktree
    mode: SetupMode
    setup: "SetupResult | None"
    """None when nothing was chosen."""
    left_out: list[Ecosystem]
    """Detected, but not chosen."""


def new(
    project: Project,
    request: NewRequest,
    setup: SetupMode | None = None,
    *,
    ask: Ask | None = None,
    cancel: threading.Event | None = None,
    before_setup: Callable[[Worktree], None] | None = None,
) -> Created:
    """`setup` defaults to the setting. A failed install keeps the worktree."""
    mode = mode_in_force(project, setup)
    detects = mode != "none" and (mode != "prompt" or ask is not None)
    result = markers = None
    left_out: list[Ecosystem] = []

    def find_markers(planned: Worktree) -> None:
        """A fresh checkout holds only its commit's files, and those are quicker to list."""
        nonlocal markers
        if detects and planned.head and not request.carry:
            markers = markers_at(project, planned.head)

    def install(worktree: Worktree) -> None:
        nonlocal result
        if before_setup:
            before_setup(worktree)
        if not detects:
            return
        found = detect(worktree.path, markers)
        chosen = choose(found, mode, ask)
        left_out.extend(it for it in found if it not in chosen)
        if chosen:
            from ramet.service.setup import install_chosen

            result = install_chosen(project, worktree, chosen, cancel)

    worktree = create_worktree(project, request, install=install, look_ahead=find_markers)
    return Created(worktree, mode, result, left_out)
