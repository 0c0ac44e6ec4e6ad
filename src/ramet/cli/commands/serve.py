"""`ramet serve` and `ramet token`."""

import os
import signal
import sys
import time
from typing import TYPE_CHECKING

import click

from ramet.cli.invocation import Invocation, command, examples_epilog, path_option, say
from ramet.cli.table import table
from ramet.errors import missing_extra
from ramet.service import tokens
from ramet.text import format_duration, parse_duration

if TYPE_CHECKING:
    from ramet.server.listen import Address


@command("serve", "ramet serve --port 8000")
@click.option("--host", metavar="H", help="The address to listen on.  [default: 127.0.0.1]")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="P",
    help="0 takes a free one.  [default: 8000]",
)
@click.option("--allow-host", multiple=True, metavar="NAME", help="Also answer to this name.")
@click.option("--allow-origin", multiple=True, metavar="URL", help="Let this site call the API.")
def serve(
    call: Invocation,
    host: str | None,
    port: int | None,
    allow_host: tuple[str, ...],
    allow_origin: tuple[str, ...],
) -> None:
    """Serve the dashboard and the HTTP API.

    RAMET_API_KEY sets a key with every scope but agents:write. Without it, the server makes one
    that has them all and lasts until it stops, and prints a link that signs you in.
    """
    from ramet.server.options import read_options

    options = read_options(os.environ, host, port, allow_host, allow_origin)
    try:
        from ramet.server import listen
    except ModuleNotFoundError as error:
        if str(error.name).startswith("ramet"):
            raise
        raise missing_extra("server", "ramet serve") from None

    def announce(address: "Address") -> None:
        say(f"Serving {call.project.repo.root} at {address.url}. Ctrl-C stops it.")
        if address.sign_in_url:
            say("Open this link to sign in. Its key has every scope, so keep it to yourself:")
        call.result(address._asdict(), address.sign_in_url or address.url)

    # Uvicorn raises the signal again once it has stopped. Dying of it would drop telemetry.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    listen.serve(call.project, options, announce)


@click.group(
    "token",
    invoke_without_command=True,
    epilog=examples_epilog("ramet token create ci --scope worktrees:read,worktrees:write"),
)
@path_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.pass_context
def token(context: click.Context, as_json: bool) -> None:
    """Create, list and revoke tokens for the HTTP API."""
    if context.invoked_subcommand is None:
        context.invoke(list_command, as_json=as_json)
    elif as_json:
        context.default_map = {context.invoked_subcommand: {"as_json": True}}


_SCOPE_HELP = "\n".join(f"  {scope:20}{meaning}" for scope, meaning in tokens.SCOPES.items())


@command(
    "create",
    "ramet token create ci --scope worktrees:read,worktrees:write --expires 30d",
    group=token,
    help=f"Create a token and print it, this once.\n\n\b\nScopes:\n{_SCOPE_HELP}",
)
@click.argument("name")
@click.option(
    "--scope",
    "scopes",
    multiple=True,
    default=["worktrees:read,runs:read"],
    show_default=True,
    help="Scopes, `worktrees:*`, `runs:*` or `all`. Repeat it, or use commas.",
)
@click.option("--expires", metavar="AGE", help="A lifetime, such as 30d.  [default: none]")
def create(call: Invocation, name: str, scopes: tuple[str, ...], expires: str | None) -> None:
    lifetime = None if expires is None else parse_duration(expires)
    made, secret = tokens.create_token(call.project.store, name, scopes, lifetime)
    say(f"Created '{made.name}' with {', '.join(made.scopes)}. It is shown only this once.")
    call.result({**made.to_dict(), "token": secret}, secret)


@command("ls", "ramet token ls", group=token)
def list_command(call: Invocation) -> None:
    """List the tokens, without their secrets."""
    found = tokens.list_tokens(call.project.store)
    if not found and not call.as_json:
        say("No tokens. Make one with: ramet token create NAME")
        return
    rows = [[it.id, it.name, _expiry(it), ",".join(it.scopes)] for it in found]
    call.result([it.to_dict() for it in found], table(["ID", "NAME", "EXPIRES", "SCOPES"], rows))


token.add_command(list_command, "list")


@command("revoke", "ramet token revoke ci", group=token)
@click.argument("name")
def revoke(call: Invocation, name: str) -> None:
    """Revoke a token, by name or id. Running servers refuse it at once."""
    revoked = tokens.revoke_token(call.project.store, name)
    say(f"Revoked '{revoked.name}'.")
    call.result(revoked.to_dict())


def _expiry(found: tokens.Token) -> str:
    if found.expires_at is None:
        return "never"
    return "expired" if found.expired else f"in {format_duration(found.expires_at - time.time())}"
