"""`detect` and `setup`, and the environment that finds what was installed."""

import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from ramet.config.settings import SetupMode
from ramet.events import Event, Install
from ramet.git.runner import ANY_EXIT, Git
from ramet.project import Project
from ramet.setup.detect.choose import Ask, choose, select
from ramet.setup.detect.scan import Ecosystem, detect
from ramet.setup.hooks import warn_if_git_hooks_missing
from ramet.setup.install.activate import activated
from ramet.setup.install.run import SetupResult
from ramet.worktrees import install
from ramet.worktrees.environment import worktree_environment
from ramet.worktrees.in_use import lease
from ramet.worktrees.install import ecosystems_of
from ramet.worktrees.model import Worktree

__all__ = ["Ask", "Ecosystem", "SetupResult", "choose", "detect", "ecosystems_of", "select"]


class SetupRequest(NamedTuple):
    worktree: Worktree
    mode: SetupMode = "all"
    only: Sequence[str] | None = None
    """Names, package managers or directories. They stand in for the mode."""


def set_up(
    project: Project,
    request: SetupRequest,
    *,
    ask: Ask | None = None,
    cancel: threading.Event | None = None,
) -> SetupResult:
    """Install a worktree's dependencies. A failed install is a result, not an error."""
    worktree, mode, only = request
    found = ecosystems_of(worktree)
    chosen = choose(found, mode, ask) if only is None else select(found, only)
    if not found:
        project.notify("No project was detected, so there is nothing to install.")
    result = install_chosen(project, worktree, chosen, cancel)
    if chosen:
        warn_if_git_hooks_missing(project, worktree.path)
    return result


def install_chosen(
    project: Project, worktree: Worktree, chosen: list[Ecosystem], cancel: threading.Event | None
) -> SetupResult:
    with lease(project, worktree):
        return install.set_up(project, worktree, chosen, cancel)


def reporting_installs(project: Project, report: Callable[[str], object]) -> Project:
    """The same project, which also gives `report` a line as each install starts and ends."""

    def listen(event: Event) -> None:
        if isinstance(event, Install):
            report(event.text)
        elif event.line is not None:
            project.notify(event.line)

    return project.heard_by(listen)


def detect_checkout(path: Path) -> list[Ecosystem]:
    """The projects of the whole checkout that holds `path`, or of `path` outside a repository."""
    top = Git(path).run("rev-parse", "--show-toplevel", ok=ANY_EXIT)
    return detect(Path(top.text) if top.ok else path)


def environment(project: Project, worktree: Worktree) -> dict[str, str]:
    """Variables for a process in the worktree. Removal stops what was started with them."""
    return activated(worktree.path, worktree_environment(project, worktree))
