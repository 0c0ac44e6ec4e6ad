"""`ramet mcp`, and the hidden `ramet hook` that the Claude Code plugin calls."""

import os
import sys
from pathlib import Path

import click

from ramet.cli.invocation import Invocation, command, examples_epilog, say
from ramet.errors import missing_extra


@command("mcp", "claude mcp add worktree -- ramet mcp", has_result=False)
@click.option("--plugin-path", is_flag=True, help="Print the path of the Claude Code plugin.")
def mcp(call: Invocation, plugin_path: bool) -> None:
    """Serve the worktree tools to an agent, by MCP over stdio."""
    from importlib.util import find_spec

    if plugin_path:
        call.result(None, str(Path(__file__).parents[2] / "mcp/plugin"))
        return
    if not find_spec("mcp"):
        raise missing_extra("mcp", "The MCP server")
    from ramet.mcp.server import serve

    serve(call.path)


@click.group(epilog=examples_epilog("""echo '{"name": "fix"}' | ramet hook worktree-create"""))
def hook() -> None:
    """Answer Claude Code's hooks, which send their event as JSON on standard input."""


@command(
    "worktree-create",
    """echo '{"name": "fix"}' | ramet hook worktree-create""",
    group=hook,
    has_result=False,
)
@click.option(
    "--owner-pid",
    type=click.IntRange(0, 2**31 - 1),
    default=os.getppid,
    help="The agent's process. Default: this command's parent.",
)
def worktree_create(call: Invocation, owner_pid: int) -> None:
    """Make or reuse the worktree that the event names, and print its path."""
    from ramet.mcp import hooks

    event = hooks.read_event(sys.stdin.buffer)
    call.result(None, str(hooks.on_create(event, call.path, owner_pid, say)))


@command(
    "worktree-remove",
    """echo '{"worktree_path": "/trees/fix"}' | ramet hook worktree-remove""",
    group=hook,
    has_result=False,
)
def worktree_remove(call: Invocation) -> None:
    """Snapshot and remove the worktree that the event names."""
    from ramet.mcp import hooks

    hooks.on_remove(hooks.read_event(sys.stdin.buffer), say)
