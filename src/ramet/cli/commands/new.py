"""`ramet new`."""

import shlex
from typing import Any

import click

from ramet.cli.commands.setup import asker, setup_option, showing_installs
from ramet.cli.invocation import Invocation, command
from ramet.config.settings import SetupMode


class _NamedAfterRequest(click.Argument):
    """With `--pr 123`, the name may be left out."""

    def consume_value(self, ctx: click.Context, opts: Any) -> Any:
        if isinstance(opts.get("pr"), str) and not isinstance(opts.get("name"), str):
            opts = {**opts, "name": f"pr-{opts['pr']}"}
        return super().consume_value(ctx, opts)


@command(
    "new",
    'cd "$(ramet new fix-login)"',
    "ramet new spike --base v2.1 --setup all",
    "ramet new review --branch alice/fix",
    "ramet new --pr 123",
)
@click.argument("name", cls=_NamedAfterRequest)
@click.option("--task", default="work", metavar="SLUG", help="Second part of the branch's name.")
@click.option("--base", metavar="REF", help="Start here instead of at HEAD.")
@click.option("--branch", metavar="B", help="Check out this local or remote branch, or create it.")
@click.option("--pr", type=click.IntRange(1), metavar="N", help="Check out this pull request.")
@click.option("--detach", is_flag=True, help="Create no branch.")
@click.option("--no-checkout", is_flag=True, help="Write no files.")
@click.option("--sparse", multiple=True, metavar="DIR", help="Check out only DIR; repeatable.")
@click.option("--lock", is_flag=True, help="Lock it against removal.")
@click.option("--lock-reason", metavar="R", help="Lock it, and say why.")
@click.option("--carry", is_flag=True, help="Copy your uncommitted changes into it.")
@setup_option
def new(call: Invocation, name: str, setup: SetupMode | None, **options: Any) -> None:
    """Create a worktree and print its path."""
    from ramet.service import create

    ask = asker(call, f"ramet setup {shlex.quote(name)}")
    with showing_installs(call) as project:
        made = create.new(project, create.NewRequest(name, **options), setup, ask=ask)
    installed = made.setup.to_dict() if made.setup else None
    call.result({**made.worktree.to_dict(), "setup": installed}, str(made.worktree.path))
