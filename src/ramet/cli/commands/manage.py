"""`ramet adopt`, `mv`, `lock`, `unlock` and `repair`."""

from pathlib import Path

import click

from ramet.cli.arguments import WorktreeBeforePath, complete_worktree, name_argument
from ramet.cli.invocation import Invocation, command, say


@command("adopt", "ramet adopt ../my-old-worktree")
@click.argument("folder", metavar="PATH", type=click.Path(exists=True, file_okay=False))
@click.option("--name", help="Call it this instead of by its folder.")
def adopt(call: Invocation, folder: str, name: str | None) -> None:
    """Manage a worktree that git or another tool made."""
    from ramet.service.manage import adopt_worktree

    worktree = adopt_worktree(call.project, folder, name=name)
    say(f"Adopted {worktree.path} as '{worktree.name}'.")
    call.result(worktree.to_dict())


@command("mv", "ramet mv fix-login ~/src/fix-login")
@click.argument("name", cls=WorktreeBeforePath, shell_complete=complete_worktree)
@click.argument("destination", metavar="PATH", type=click.Path())
def mv(call: Invocation, name: str, destination: str) -> None:
    """Move a worktree, and repair what pointed at its old place.

    Without NAME, a terminal offers a choice.
    """
    from ramet.service.manage import move_worktree
    from ramet.service.project import find_worktree

    worktree = move_worktree(call.project, find_worktree(call.project, name), destination)
    call.result(worktree.to_dict(), str(worktree.path))


@command("lock", 'ramet lock fix-login --reason "demo on Friday"')
@name_argument
@click.option("--reason", metavar="R", help="Shown to whoever tries to remove it.")
def lock(call: Invocation, name: str, reason: str | None) -> None:
    """Protect a worktree from being removed or moved."""
    from ramet.service.manage import lock_worktree
    from ramet.service.project import find_worktree

    worktree = lock_worktree(call.project, find_worktree(call.project, name), reason)
    say(f"Locked '{worktree.name}'.")
    call.result(worktree.to_dict())


@command("unlock", "ramet unlock fix-login")
@name_argument
def unlock(call: Invocation, name: str) -> None:
    """Lift a worktree's lock."""
    from ramet.service.manage import unlock_worktree
    from ramet.service.project import find_worktree

    worktree = unlock_worktree(call.project, find_worktree(call.project, name))
    say(f"Unlocked '{worktree.name}'.")
    call.result(worktree.to_dict())


@command("repair", "ramet repair", "ramet repair ~/moved/fix-login")
@click.argument(
    "paths", metavar="[PATH]...", nargs=-1, type=click.Path(exists=True, path_type=Path)
)
def repair(call: Invocation, paths: tuple[Path, ...]) -> None:
    """Reconnect worktrees after a move by hand, or after a crash.

    PATH is the new place of a worktree that was moved.
    """
    from ramet.service import manage

    done = manage.repair(call.project, paths)
    say("\n".join(done) or "Nothing needed repair.")
    call.result({"status": "repaired", "repairs": done})
