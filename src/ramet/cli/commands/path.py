"""`ramet path` and `ramet cd`."""

import sys

import click

from ramet.cli.arguments import complete_worktree, name_argument
from ramet.cli.invocation import Invocation, command, say


@command("path", 'code "$(ramet path fix-login)"')
@name_argument
def path(call: Invocation, name: str) -> None:
    """Print a worktree's path."""
    from ramet.service.project import locate

    worktree = locate(call.project, name)
    call.result(worktree.to_dict(), str(worktree.path))


@command("cd", "ramet cd fix-login")
@click.argument("name", required=False, shell_complete=complete_worktree)
def cd(call: Invocation, name: str | None) -> None:
    """Go to a worktree, or without NAME to the main checkout.

    This needs the shell function from `ramet shell-init`; without it the path is only printed.
    """
    from ramet.service.project import locate

    place = locate(call.project, name).path if name else call.project.repo.root
    if sys.stdout.isatty():
        say("To let this change your directory, see: ramet shell-init --help")
    call.result({"path": str(place)}, str(place))
