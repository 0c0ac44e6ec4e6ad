"""The watcher processes that tests cause, by setting RAMET_JOURNAL=always."""

import os

from ramet import platform
from ramet.project import Project
from ramet.worktrees import registry
from ramet.worktrees.changes import baseline
from ramet.worktrees.changes.touched import Changes, noted_in, stop_watcher
from ramet.worktrees.pool.spares import all_spares
from support.repos import wait_until


def _is_on():
    return os.environ.get("RAMET_JOURNAL") == "always" and platform.has_inotify()


def wait_for_journal(repo):
    """Until it answers for every tree, so that the next command does not simply scan."""
    if not _is_on():
        return
    project = Project(repo.path)
    places = [(it.path, it.git_dir) for it in registry.recorded(project)]
    places += [(it.tree, it.slot) for it in all_spares(project) if it.state == "ready"]
    project.store.close()
    trees = [Changes(project, *it) for it in places if it[0].is_dir() and baseline.load(it[1])]
    wait_until(lambda: None not in noted_in(project, trees))


def stop_watchers(folder):
    """For the repositories directly in the folder."""
    for state in folder.glob("*/.git/ramet") if _is_on() else ():
        stop_watcher(Project(state.parent.parent))
