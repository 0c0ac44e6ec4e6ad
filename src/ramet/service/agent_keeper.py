"""The process that looks after a started agent: `python -m ... REPOSITORY UID MODE`."""

import os
import sys
from typing import TYPE_CHECKING, cast

from ramet import platform
from ramet.project import Project
from ramet.service.auto_check import check_soon
from ramet.worktrees import registry
from ramet.worktrees.conversations import State
from ramet.worktrees.model import Worktree

if TYPE_CHECKING:
    from ramet.agents.live.keeper import Mode


def after_turn(project: Project, worktree: Worktree, state: State) -> None:
    """Runs in the keeper after each turn's checkpoint. Slow work must go to another process."""
    if state == "done":
        check_soon(project, worktree)


def main(repository: str, uid: str, mode: str) -> None:
    from ramet.agents.live.keeper import Keeper

    project = Project(repository)
    worktree = next(it for it in registry.list_worktrees(project) if it.uid == uid)
    keeper = Keeper(project, worktree, cast("Mode", mode), after_turn)
    if keeper.take_over():
        keeper.run()


if __name__ == "__main__":
    # With its starter's mark or as its child, it would be stopped with an agent that starts it.
    platform.drop_mark()
    if sys.argv[-1] != "headless" or os.fork() == 0:
        main(*sys.argv[1:])
