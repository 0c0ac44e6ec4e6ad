"""Opening a repository, and finding its worktrees. Every command loads this, so it stays light."""

from pathlib import Path

from ramet.landing.recovery import recover_landings
from ramet.project import Notify, Project
from ramet.store.database import Store
from ramet.worktrees.model import Worktree
from ramet.worktrees.recovery import recover
from ramet.worktrees.registry import (
    find_worktree,
    list_worktrees,
    recorded,
    refreshed,
    require_present,
)

__all__ = [
    "Notify",
    "Project",
    "Store",
    "Worktree",
    "find_worktree",
    "list_worktrees",
    "recorded",
    "refreshed",
    "require_present",
]


def open_project(path: Path | str = ".", notify: Notify | None = None) -> Project:
    """The repository at `path`, ready for a use case."""
    return recovered(Project(path, notify))


def recovered(project: Project) -> Project:
    """Finish or undo whatever a killed Ramet left half done."""
    if project.state_dir.exists():
        recover(project)
        recover_landings(project)
    return project


def locate(project: Project, name: str) -> Worktree:
    """Any checkout of the repository, as long as its folder is there."""
    worktree = find_worktree(project, name, foreign=True)
    require_present(worktree)
    return worktree
