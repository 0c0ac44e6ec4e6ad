"""`ramet detect`, `ramet setup`, and the `--setup` option of other commands."""

import os
import shlex
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ramet.cli.invocation import Invocation, command, say
from ramet.config.settings import SetupMode, parse_setup_mode
from ramet.errors import InvalidInput
from ramet.events import Event, Install
from ramet.text import printable, some

if TYPE_CHECKING:
    from rich.progress import Progress

    from ramet.service.project import Project
    from ramet.service.setup import Ask, Ecosystem


def _parse_mode(_: click.Context, __: click.Parameter, value: str | None) -> SetupMode | None:
    return None if value is None else parse_setup_mode(value)


setup_option = click.option(
    "--setup",
    metavar="MODE",
    callback=_parse_mode,
    help="Dependencies to install: prompt (ask), auto (the first ecosystem), all or none.",
)


@command("detect", "ramet detect", "ramet detect services/api --json")
@click.argument("directory", metavar="[PATH]", required=False, type=click.Path(path_type=Path))
def detect_command(call: Invocation, directory: Path | None) -> None:
    """List the projects in a checkout, and how each is installed."""
    from ramet.cli.table import table
    from ramet.service.setup import detect, detect_checkout

    found = detect_checkout(call.path) if directory is None else detect(call.path / directory)
    rows = [
        (it.name, it.directory, it.package_manager, it.command or it.description) for it in found
    ]
    if not found and not call.as_json:
        say("No project was detected.")
    call.result(
        {"count": len(found), "ecosystems": [ecosystem.to_dict() for ecosystem in found]},
        table(("ECOSYSTEM", "DIRECTORY", "MANAGER", "COMMAND"), rows) if rows else None,
    )


@command("setup", "ramet setup fix-login", "ramet setup --only python --only frontend")
@click.argument("name", required=False)
@click.option(
    "--only",
    metavar="ECOSYSTEM",
    multiple=True,
    help="Install just this: a name, package manager or directory from `ramet detect`.",
)
@setup_option
def setup_command(
    call: Invocation, name: str | None, only: tuple[str, ...], setup: SetupMode | None
) -> int:
    """Install a worktree's dependencies.

    Without NAME, sets up the checkout that you are in. Asks which ecosystems to install; without
    a terminal, installs all. What is already installed and unchanged is skipped.
    """

    from ramet.service.project import find_worktree
    from ramet.service.setup import SetupRequest, set_up

    project = call.project
    if only and setup:
        raise InvalidInput("--only and --setup both choose what to install.", "Give one of them.")
    if name is None and project.repo.checkout is None:
        raise InvalidInput("This is not a checkout.", "Name a worktree: ramet setup NAME")
    worktree = find_worktree(project, name or str(project.repo.checkout), foreign=True)
    # Whoever types this command wants something installed, whatever `new` is set to do.
    configured = project.settings.setup if project.settings.setup in ("auto", "all") else None
    mode = setup or configured or ("prompt" if call.interactive else "all")
    ask = asker(call, shlex.join(["ramet", "setup", *filter(None, [name]), "--setup", "all"]))
    with showing_installs(call) as project:
        result = set_up(project, SetupRequest(worktree, mode, only or None), ask=ask)
    groups = {"Installed": result.ran, "Skipped": result.skipped, "Failed": result.failed}
    summary = (f"{word}: {some(labels, 100)}" for word, labels in groups.items() if labels)
    call.result(result.to_dict(), "\n".join(summary))
    return 0 if result.ok else 1


def ask_what_to_install(call: Invocation, tree: Path) -> "list[Ecosystem]":
    from ramet.service.setup import choose, detect

    return choose(detect(tree), "prompt", asker(call, "add --setup all"))


def asker(call: Invocation, later: str) -> "Ask":
    """Asks what to install. With nobody to ask, it names `later` as the way to install."""

    def hint(ecosystems: "list[Ecosystem]") -> "list[Ecosystem]":
        say(f"Not installed: {some([it.label for it in ecosystems])}. To install: {later}")
        return []

    return _ask if call.interactive else hint


def _ask(ecosystems: "list[Ecosystem]") -> "list[Ecosystem]":
    """On stderr, since stdout may be on its way into `cd`."""
    titles = [printable(f"{it.label}: {it.command or it.description}") for it in ecosystems]
    import questionary
    from prompt_toolkit.output import create_output

    output = create_output(always_prefer_tty=True)
    try:
        if len(ecosystems) == 1:
            wanted = questionary.confirm(f"Set up {titles[0]}?", output=output).unsafe_ask()
            return ecosystems if wanted else []
        choices = [questionary.Choice(title, n, checked=True) for n, title in enumerate(titles)]
        picked = questionary.checkbox("Set up which?", choices, output=output).unsafe_ask()
    except EOFError:
        return []
    return [ecosystems[number] for number in picked]


@contextmanager
def showing_installs(call: Invocation) -> "Iterator[Project]":
    """The project, with a line for each event and, on a terminal, a spinner for each install."""
    mutex = threading.Lock()
    spinners: Progress | None = None

    def show(event: Event) -> None:
        nonlocal spinners
        with mutex:
            if not isinstance(event, Install):
                if event.line is not None:
                    say(event.line)
            elif event.state == "started" and os.isatty(2):
                spinners = spinners or _start_display()
                spinners.add_task(event.text, total=None, ecosystem=event.ecosystem)
            elif spinners:
                for task in spinners.tasks:
                    if task.fields["ecosystem"] == event.ecosystem:
                        spinners.remove_task(task.id)
                spinners.console.out(event.text, highlight=False)
                if not spinners.tasks:  # A hook may follow, and needs the terminal.
                    spinners.stop()
                    spinners = None
            else:
                say(event.text)

    try:
        yield call.project.heard_by(show)
    finally:
        if spinners:
            spinners.stop()


def _start_display() -> "Progress":
    from rich import console, progress

    display = progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.TimeElapsedColumn(),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    display.start()
    return display
