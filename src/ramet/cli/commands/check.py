"""`ramet check`."""

import click

from ramet.cli.arguments import names_or_all
from ramet.cli.commands.merge import explain
from ramet.cli.invocation import Invocation, command, say
from ramet.config.settings import SetupMode
from ramet.errors import InvalidInput


@command("check", "ramet check fix-login", "ramet check --all --gate 'make test'")
@names_or_all
@click.option("--all", "everything", is_flag=True, help="Check every worktree.")
@click.option("--gate", metavar="CMD", help="Run this in place of the configured gate.")
@click.option("--into", metavar="BRANCH", help="Check it against this branch, not its target.")
@click.option(
    "--setup", type=click.Choice(["auto", "all", "none"]), help="What to install for the gate."
)
@click.option("--again", is_flag=True, help="Run the gate even if this tree has passed before.")
def check(
    call: Invocation,
    names: tuple[str, ...],
    everything: bool,
    gate: str | None,
    into: str | None,
    setup: SetupMode | None,
    again: bool,
) -> int:
    """Run the gate on what worktrees would land, without landing them.

    Uncommitted work counts. A pass is recorded, so that landing the same tree need not run the gate
    again. Exits with 1 unless all would land.
    """
    from ramet.cli.gate_display import showing_gates
    from ramet.service.merge import CheckRequest, check_worktrees
    from ramet.service.project import find_worktree, list_worktrees

    if bool(names) == everything:
        raise InvalidInput("Name the worktrees to check, or pass --all.", "See them with: ramet ls")
    project = call.project
    worktrees = [find_worktree(project, name) for name in names]
    worktrees = worktrees or [it for it in list_worktrees(project) if it.target or into]
    with showing_gates() as listener:
        request = CheckRequest(worktrees, gate, into, setup, again)
        checks = check_worktrees(project.heard_by(listener), request)
    if not checks:
        say("There are no worktrees to check.")
    call.result([it.to_dict() for it in checks], "\n".join(it.message for it in checks if it.ok))
    explain(call, failed := [it for it in checks if not it.ok])
    return 1 if failed else 0
