"""Installing a worktree's dependencies, the same way for every front end."""

import threading
from collections.abc import Sequence

from ramet.project import Project
from ramet.setup.detect.scan import Ecosystem, detect
from ramet.setup.install.run import OnProgress, SetupResult, install
from ramet.worktrees.environment import worktree_environment
from ramet.worktrees.model import Worktree
from ramet.worktrees.registry import lease, require_present


def ecosystems_of(worktree: Worktree) -> list[Ecosystem]:
    require_present(worktree)
    return detect(worktree.path)


def set_up(
    project: Project,
    worktree: Worktree,
    chosen: Sequence[Ecosystem],
    cancel: threading.Event | None = None,
    on_progress: OnProgress | None = None,
) -> SetupResult:
    """Install with the worktree's own variables, while nobody can remove or move it."""
    with lease(project, worktree):
        env = worktree_environment(project, worktree)
        return install(project, worktree.path, chosen, env, cancel, on_progress)
