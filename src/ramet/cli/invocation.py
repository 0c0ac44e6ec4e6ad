"""What all commands share: `--path`, `--json`, and the split between stdout and stderr."""

import os
import sys
from collections.abc import Callable
from functools import cached_property, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ramet.text import for_terminal, with_colours_reset

if TYPE_CHECKING:
    from ramet.service.project import Project

PATH_KEY = "ramet.path"


class Invocation:
    """The first argument of every command."""

    def __init__(self, path: Path, as_json: bool) -> None:
        self.path = path
        self.as_json = as_json

    @cached_property
    def project(self) -> "Project":
        """The repository, with whatever a killed Ramet left half done put right."""
        from ramet.service.project import open_project

        return open_project(self.path, say)

    @property
    def interactive(self) -> bool:
        """Whether a person is there to answer a question."""
        return not self.as_json and os.isatty(0) and os.isatty(2)

    def result(self, data: object, text: str | None = None) -> None:
        """Print the result: `data` under `--json`, and otherwise `text`."""
        if self.as_json:
            print_json(data)
        elif text:
            text = text.removesuffix("\n")
            # A program gets paths and patches exactly as they are.
            if sys.stdout.isatty():
                text = with_colours_reset(for_terminal(text))
                from ramet.cli.pager import page

                if self.interactive and page(os.fsencode(text + "\n"), self.path):
                    return
            sys.stdout.buffer.write(os.fsencode(text + "\n"))
            sys.stdout.flush()


def say(message: str) -> None:
    """A message or progress line, on stderr."""
    sys.stderr.write(f"{with_colours_reset(for_terminal(message))}\n")


def print_json(data: object) -> None:
    import json

    print(json.dumps(data, indent=2, default=str), flush=True)


def remember_path(context: click.Context, _: click.Parameter, path: Path | None) -> None:
    if path is not None:
        context.meta[PATH_KEY] = path


path_option = click.option(
    "-p",
    "--path",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    callback=remember_path,
    expose_value=False,
    help="Act on the repository at DIR.",
)


def command(
    name: str,
    *examples: str,
    group: click.Group | None = None,
    has_result: bool = True,
    **settings: Any,
) -> Callable[[Callable[..., int | None]], click.Command]:
    """Declare a command. Its function takes an Invocation and may return an exit code."""

    def declare(function: Callable[..., int | None]) -> click.Command:
        @wraps(function)
        def callback(as_json: bool = False, **arguments: Any) -> None:
            context = click.get_current_context()
            call = Invocation(context.meta.get(PATH_KEY, Path()), as_json)
            context.exit(function(call, **arguments) or 0)

        epilog = examples_epilog(*examples)
        declared: click.Command = click.command(name, epilog=epilog, **settings)(callback)
        path_option(declared)
        if has_result:
            click.option("--json", "as_json", is_flag=True, help="Print JSON.")(declared)
        if group:
            group.add_command(declared)
        return declared

    return declare


def examples_epilog(*examples: str) -> str:
    return "\b\nExample:\n" + "\n".join(f"  {example}" for example in examples)
