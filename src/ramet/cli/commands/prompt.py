"""`ramet prompt`."""

import os
import sys
from pathlib import Path
from typing import IO

import click

from ramet.cli.invocation import Invocation, command, say


@command(
    "prompt",
    "ramet prompt --on-complete squash",
    "ramet prompt debug.prompt | claude -p",
)
@click.argument("file", type=click.File("rb"), required=False)
@click.option(
    "--mode",
    type=click.Choice(["auto", "always", "never", "prompt"]),
    help="When to give instructions. Default: auto.",
)
@click.option(
    "--on-complete",
    type=click.Choice(["ask", "merge", "squash", "keep", "pr"]),
    help="What the agent does with finished work. Default: ask.",
)
@click.option("--worktree-dir", metavar="DIR", help="Default: ../.pupt-worktrees.")
@click.option("--branch-prefix", metavar="PREFIX", help="Default: pupt.")
@click.option(
    "--commands",
    type=click.Choice(["git", "ramet"]),
    help="Whose commands the agent is given. Default: git.",
)
@click.option("--prompt-name", metavar="NAME", help="A name to put in the branch name.")
@click.option(
    "--older-than", metavar="AGE", help="Offer only worktrees idle this long for cleanup."
)
@click.option(
    "--component",
    type=click.Choice(["GitWorktree", "GitWorktreeCleanup", "GitWorktreeDiff"]),
    default="GitWorktree",
    help="What to print when there is no FILE.",
)
@click.option("--module-path", is_flag=True, help="Print the path of the ES module for pupt.")
def prompt(
    call: Invocation, file: IO[bytes] | None, component: str, module_path: bool, **flags: str | None
) -> None:
    """Print worktree instructions for an agent's prompt.

    With FILE (- for standard input), print it with its <GitWorktree> tags expanded. Options win
    over the tags' props. Nothing in the repository changes.
    """
    from ramet.prompt import expansion
    from ramet.text import decode

    props = {name: value for name, value in flags.items() if value is not None}
    if module_path:
        module = str(Path(expansion.__file__).with_name("pupt") / "index.js")
        call.result({"path": module}, module)
        return
    if file:
        data = expansion.read_prompt(file, file.name)
        output = expansion.expand_prompt(data, file.name, call.path, overrides=props, notify=say)
    else:
        output = os.fsencode(expansion.build_component(component, props).render_sync(call.path))
    if call.as_json:
        call.result({"text": decode(output)})
    else:
        sys.stdout.buffer.write(output)
        sys.stdout.flush()
