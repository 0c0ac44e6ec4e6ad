"""`ramet in`, `env` and `cd`."""

import os
import shlex
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING

import click

from ramet.cli.arguments import complete_worktree, name_or_current, pick_worktrees
from ramet.cli.invocation import Invocation, command, say
from ramet.errors import InvalidInput, RametError
from ramet.text import printable, some

if TYPE_CHECKING:
    from ramet.service.project import Worktree

_SHELLS = click.Choice(["bash", "zsh", "fish"])


@command(
    "in", "ramet in fix-login", "ramet in fix-login -- npm test", "ramet in --all -- npm start"
)
@click.argument("words", metavar="NAME [-- ARGV...]", nargs=-1, shell_complete=complete_worktree)
@click.option("--all", "everything", is_flag=True, help="Run it in every worktree, all at once.")
@click.option("--parallel", type=click.IntRange(1), metavar="N", help="With --all, N at a time.")
def in_command(
    call: Invocation, words: tuple[str, ...], everything: bool, parallel: int | None
) -> int:
    """Open a shell or run a command in a worktree, with its ports and tools.

    It exits with the command's code. With --all, it exits with 1 if the command failed anywhere.
    """
    from ramet.service.project import list_worktrees, locate

    argv = list(words if everything else words[1:])
    if (everything or call.as_json) and not argv:
        raise InvalidInput("Give the command to run.", "For example: ramet in --all -- git status")
    if everything:
        return _run_in_each(call, list_worktrees(call.project), argv, parallel)
    if not (names := words[:1] or pick_worktrees(click.get_current_context())):
        raise InvalidInput("Name a worktree, or pass --all.", "See them with: ramet ls")
    worktree = locate(call.project, names[0])
    if call.as_json:
        return _run_in_each(call, [worktree], argv, None)
    if not argv and call.interactive:
        say(f"You are in '{printable(worktree.name)}'. To leave: exit")
    return _become(call, worktree, argv or [os.environ.get("SHELL") or "/bin/sh"])


def _become(call: Invocation, worktree: "Worktree", argv: list[str]) -> int:
    """Replace this process, so that the terminal, signals and the exit code are the command's."""
    import signal

    from ramet.service.enter import shell_environment

    variables = shell_environment(call.project, worktree) | {"PWD": str(worktree.path)}
    os.chdir(worktree.path)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and that is inherited.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(argv[0], argv, variables)
    except (FileNotFoundError, ValueError):
        raise RametError(
            f"There is no program '{printable(argv[0])}' in '{printable(worktree.name)}'.",
            "Give the program and its arguments as separate words, or use: -- sh -c 'SCRIPT'",
        ) from None


def _run_in_each(
    call: Invocation, worktrees: "list[Worktree]", argv: list[str], parallel: int | None
) -> int:
    from ramet.service.enter import run_in_each
    from ramet.service.workflows import interrupt_once

    width = max((len(it.name) for it in worktrees), default=0)

    def show(worktree: "Worktree", stream: str, line: bytes) -> None:
        out = sys.stdout if stream == "stdout" and not call.as_json else sys.stderr
        out.buffer.write(os.fsencode(f"{printable(worktree.name):<{width}} | ") + line + b"\n")
        out.buffer.flush()

    if not worktrees:
        say("There are no worktrees to run it in.")
    interrupt_once()
    results = run_in_each(call.project, worktrees, argv, show, parallel)
    if failed := [f"{it.name} (exit code {it.exit_code})" for it in results if it.exit_code]:
        say(f"It failed in {some(failed, 20)}.")
    call.result([it._asdict() for it in results])
    return int(bool(failed))


@command("env", 'eval "$(ramet env fix-login)"', "ramet env fix-login --shell fish | source")
@name_or_current
@click.option("--shell", type=_SHELLS, default="bash", help="The shell that will read it.")
@click.option("--leave", is_flag=True, help="Take the variables back instead.")
def env(call: Invocation, name: str, shell: str, leave: bool) -> None:
    """Print a worktree's ports, PATH and other variables; without NAME, of the one you are in."""
    from ramet.service.enter import APPLIED_VARIABLE, shell_environment, taken_back
    from ramet.service.project import locate

    plain = taken_back(os.environ)
    wanted = plain if leave else shell_environment(call.project, locate(call.project, name))
    own = {key: value for key, value in wanted.items() if plain.get(key) != value}
    script = _script(shell, wanted, also=own)
    own.pop(APPLIED_VARIABLE, None)
    call.result(own, script)


@command("cd", "ramet cd fix-login")
@click.argument("name", required=False, shell_complete=complete_worktree)
@click.option("--shell", type=_SHELLS, hidden=True)
def cd(call: Invocation, name: str | None, shell: str | None) -> None:
    """Go to a worktree and apply its variables, or without NAME go to the main checkout.

    This needs the shell function from `ramet shell-init`; without it the path is only printed.
    """
    from ramet.service.enter import shell_environment, taken_back
    from ramet.service.project import locate

    worktree = locate(call.project, name) if name else None
    text = place = str(worktree.path if worktree else call.project.repo.root)
    if shell:
        wanted = shell_environment(call.project, worktree) if worktree else taken_back(os.environ)
        # fish's own `cd` is a function, which keeps the history for `cd -`.
        go = f"cd {_fish_word(place)}" if shell == "fish" else f"builtin cd -- {shlex.quote(place)}"
        text = f"{_script(shell, wanted)}\n{go}"
    elif sys.stdout.isatty():
        say("To let this change your directory, see: ramet shell-init --help")
    call.result({"path": place}, text)


def _script(shell: str, wanted: Mapping[str, str], also: Mapping[str, str] = {}) -> str:
    """Shell code that turns this process's variables into those wanted, and sets `also` anyway."""
    lines = []
    for name in sorted({*os.environ, *wanted}):
        value = wanted.get(name)
        if value == os.environ.get(name) and name not in also:
            continue
        if value is None:
            lines.append(f"set -e {name}" if shell == "fish" else f"unset {name}")
        elif shell == "fish":  # It splits a variable such as PATH at the colons by itself.
            lines.append(f"set -gx {name} {_fish_word(value)}")
        else:
            lines.append(f"export {name}={shlex.quote(value)}")
    return "\n".join(lines)


def _fish_word(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"
