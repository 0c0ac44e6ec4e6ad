"""`ramet new`."""

from typing import TYPE_CHECKING, Any

import click

from ramet.cli.commands.setup import set_up, setup_option
from ramet.cli.invocation import Invocation, command

if TYPE_CHECKING:
    from ramet.config.settings import SetupMode
    from ramet.setup.install.run import SetupResult


@command("new", 'cd "$(ramet new fix-login)"', "ramet new spike --base v2.1 --setup all")
@click.argument("name")
@click.option("--task", default="work", metavar="SLUG", help="Second part of the branch's name.")
@click.option("--base", metavar="REF", help="Start here instead of at HEAD.")
@click.option("--branch", metavar="B", help="Create this branch, or check it out if it exists.")
@click.option("--detach", is_flag=True, help="Create no branch.")
@click.option("--no-checkout", is_flag=True, help="Write no files.")
@click.option("--sparse", multiple=True, metavar="DIR", help="Check out only DIR; repeatable.")
@click.option("--lock", is_flag=True, help="Lock it against removal.")
@click.option("--lock-reason", metavar="R", help="Lock it, and say why.")
@click.option("--carry", is_flag=True, help="Copy your uncommitted changes into it.")
@setup_option
def new(call: Invocation, name: str, setup: "SetupMode | None", **options: Any) -> None:
    """Create a worktree and print its path."""
    from ramet.worktrees.create import NewRequest, create_worktree

    results: list[SetupResult | None] = []
    worktree = create_worktree(
        call.project,
        NewRequest(name, **options),
        install=lambda created: results.append(
            set_up(call, created, setup, carried=options["carry"])
        ),
    )
    installed = next((result.to_dict() for result in results if result), None)
    call.result({**worktree.to_dict(), "setup": installed}, str(worktree.path))
