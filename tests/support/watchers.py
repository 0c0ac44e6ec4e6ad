"""Ending the watcher processes that a test has caused."""

from ramet.project import Project
from ramet.worktrees.changes.touched import stop_watcher


def stop_watchers(folder):
    """For the repositories directly in the folder."""
    for state in folder.glob("*/.git/ramet"):
        stop_watcher(Project(state.parent.parent))
