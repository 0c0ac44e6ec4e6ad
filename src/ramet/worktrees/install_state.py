"""Which installs of a worktree failed or were killed. The list lies in its git directory."""

import json
from collections.abc import Iterable

from ramet import files
from ramet.project import Project
from ramet.store.locks import FileLock
from ramet.worktrees.model import Worktree

_FILE = "ramet-failed-installs"


def failed_installs(project: Project, worktree: Worktree) -> list[str]:
    """The labels of their ecosystems. There are none while an install is running."""
    labels = unfinished_installs(worktree)
    return [] if labels and install_lock(project, worktree).is_held() else labels


def unfinished_installs(worktree: Worktree) -> list[str]:
    return list(json.loads(files.contents(worktree.git_dir / _FILE) or "[]"))


def record_unfinished(worktree: Worktree, labels: Iterable[str]) -> None:
    files.write_atomically(worktree.git_dir / _FILE, json.dumps(sorted(set(labels))))


def install_lock(project: Project, worktree: Worktree) -> FileLock:
    return project.store.lock(f"installing-{worktree.uid or 'foreign'}")
