"""The `auto_check` setting: checking a worktree in the background when its agent's turn ends."""

import sys
from contextlib import suppress

from ramet.errors import RametError
from ramet.landing.latest_check import check_lock
from ramet.process.detached import interrupt_once, start_module
from ramet.project import Project
from ramet.worktrees.model import Worktree
from ramet.worktrees.registry import list_worktrees


def check_soon(project: Project, worktree: Worktree) -> None:
    # The caller may have run for hours, so the settings are read anew.
    with suppress(RametError):
        if Project(project.repo.root).settings.auto_check:
            start_module(__name__, str(project.repo.root), worktree.uid)


def _check(project: Project, uid: str) -> None:
    from ramet.service.merge import CheckRequest, check_worktrees

    for worktree in (it for it in list_worktrees(project) if it.uid == uid):
        # However many turns end during a check, one more check covers them all.
        with project.store.lock(f"next-check-{uid}").held(timeout=0) as is_next:
            if not is_next:
                return
            with check_lock(project, worktree).held():
                pass
        check_worktrees(project, CheckRequest([worktree]))


if __name__ == "__main__":
    interrupt_once()
    with suppress(RametError, OSError, KeyboardInterrupt):
        _check(Project(sys.argv[1]), sys.argv[2])
