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
    result = None
    left_out: list[Ecosystem] = []

    def install(worktree: Worktree) -> None:
        nonlocal result
        if before_setup:
            before_setup(worktree)
        if mode == "none" or (mode == "prompt" and not ask):
            return
        # A fresh checkout holds only its commit's files, and those are quicker to list.
        markers = (
            markers_at(project, worktree.head) if worktree.head and not request.carry else None
        )
        found = detect(worktree.path, markers)
        chosen = choose(found, mode, ask)
        left_out.extend(it for it in found if it not in chosen)
        if chosen:
            from ramet.service.setup import install_chosen

            result = install_chosen(project, worktree, chosen, cancel)

    worktree = create_worktree(project, request, install=install)
    return Created(worktree, mode, result, left_out)
