"""The `ramet` command: finds the subcommand, and turns errors into messages and exit codes."""

import os
import sys
from importlib import import_module

import click

from ramet.cli.invocation import examples_epilog, path_option, print_json, say
from ramet.errors import InvalidInput, RametError, from_os_error
from ramet.version import __version__

# What `ramet --help` leads with, in the order of a day's work.
EVERY_DAY = {
    'start NAME "PROMPT"': "Start an agent in a worktree of its own.",
    "ls": "See all the work, and which agent needs you.",
    "attach [NAME]": "Enter an agent's terminal, to watch or answer it.",
    "diff NAME": "Read its work.",
    'send NAME "TEXT"': "Give it the next prompt.",
    "sync --all": "Bring the worktrees up to date with their targets.",
    "merge NAME": "Land the work if it passes the gate (your tests).",
    "undo": "Take back the latest landing or sync.",
}
# Section of the help, then command and its module in `commands`. A module loads only when used.
SECTIONS = {
    "Work with agents": {
        "start": "agents",
        "attach": "agents",
        "send": "agents",
        "peek": "agents",
        "wait": "agents",
        "stop": "agents",
    },
    "Run workflows": {
        "run": "run",
        "exec": "run",
        "batch": "run",
        "plan": "plan",
        "resume": "run",
        "runs": "runs",
        "schema": "schema",
    },
    "Work in worktrees": {
        "new": "new",
        "ls": "ls",
        "status": "ls",
        "diff": "ls",
        "path": "path",
        "cd": "enter",
        "in": "enter",
        "env": "enter",
        "detect": "setup",
        "setup": "setup",
    },
    "Land or drop work": {
        "check": "check",
        "sync": "sync",
        "undo": "sync",
        "merge": "merge",
        "conflicts": "merge",
        "rm": "rm",
        "discard": "rm",
        "restore": "rm",
    },
    "Maintain": {
        "adopt": "manage",
        "mv": "manage",
        "lock": "manage",
        "unlock": "manage",
        "repair": "manage",
        "gc": "gc",
        "pool": "gc",
        "init": "init",
        "trust": "init",
        "doctor": "init",
        "shell-init": "shell_init",
    },
    "Integrate": {"serve": "serve", "token": "serve", "mcp": "mcp", "prompt": "prompt"},
}
# Spellings of the tools that Ramet replaces, and commands that only programs call.
HIDDEN = {"clean": "gc", "sessions": "runs", "dlq": "runs", "hook": "mcp"}
# What a newcomer may type, and what to suggest for it.
_SYNONYMS = {
    "list": "ls", "remove": "rm", "add": "new", "create": "new", "land": "merge", "help": "--help",
    "kill": "stop", "switch": "cd", "logs": "peek", "revert": "undo", "update": "sync",
}  # fmt: skip
_MODULES = HIDDEN | {name: module for part in SECTIONS.values() for name, module in part.items()}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for name in _MODULES if name not in HIDDEN]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in ("wt", "worktree"):
            return self
        if cmd_name not in _MODULES:
            return None
        members = vars(import_module(f"ramet.cli.commands.{_MODULES[cmd_name]}"))
        # A command named like a keyword or builtin carries the suffix.
        name = cmd_name.replace("-", "_")
        found: click.Command = members.get(f"{name}_command") or members[name]
        return found

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in (*_MODULES, "wt", "worktree") and not ctx.resilient_parsing:
            from ramet.text import nearest

            guess = _SYNONYMS.get(args[0]) or nearest(args[0], self.list_commands(ctx))
            ctx.fail(f"No such command '{args[0]}'." + f" Did you mean '{guess}'?" * bool(guess))
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Every day"):
            formatter.write_dl(list(EVERY_DAY.items()))
        with formatter.section("All commands (see `ramet COMMAND --help`)"):
            formatter.write_dl([(title, ", ".join(names)) for title, names in SECTIONS.items()])

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        self.format_commands(ctx, formatter)
        click.Command.format_options(self, ctx, formatter)


@click.group(
    "ramet",
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="New to this repository? Begin with `ramet init`.\n\n"
    + examples_epilog("ramet init && ramet trust", 'ramet start fix-login "Fix the login form"'),
)
@click.version_option(__version__, message="ramet %(version)s")
@path_option
def cli() -> None:
    """Run coding agents in parallel, each in its own git worktree, and land their work."""


def main() -> int:
    arguments = sys.argv[1:]
    try:
        code = cli.main(arguments, prog_name="ramet", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        print(error.format_message())
        code = 0
    except click.ClickException as error:
        context = getattr(error, "ctx", None)
        hint = f"See: {context.command_path if context else 'ramet'} --help"
        code = _report(InvalidInput(error.format_message(), hint), arguments)
    except (click.Abort, KeyboardInterrupt):
        say("Interrupted.")
        code = 130
    except RametError as error:
        code = _report(error, arguments)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        code = 1
    except OSError as error:
        code = _report(from_os_error(error), arguments)
    except MemoryError:
        hint = "Close other programs, raise `ulimit -v`, or give it less input at once."
        code = _report(RametError("Ramet ran out of memory.", hint), arguments)
    return int(code or 0)


def _report(error: RametError, arguments: list[str]) -> int:
    own = arguments[: arguments.index("--")] if "--" in arguments else arguments
    if "--json" in own:
        print_json(error.to_dict())
    else:
        say(f"Error: {error.message}")
        if error.hint:
            say(f"Hint: {error.hint}")
    return error.exit_code
