"""`ramet detect`, `ramet setup`, and the `--setup` option of other commands."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ramet.cli.invocation import Invocation, command, say
from ramet.config.settings import SetupMode, parse_setup_mode
from ramet.errors import InvalidInput
from ramet.text import printable, some

if TYPE_CHECKING:
    from rich.progress import Progress as Display

    from ramet.setup.detect.scan import Ecosystem
    from ramet.setup.install.run import OnProgress, Progress, SetupResult
    from ramet.worktrees.model import Worktree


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
def detect(call: Invocation, directory: Path | None) -> None:
    """List the projects in a checkout, and how each is installed."""
    from ramet.cli.table import table
    from ramet.git.runner import ANY_EXIT, Git
    from ramet.setup.detect import scan

    if directory is None:
        top = Git(call.path).run("rev-parse", "--show-toplevel", ok=ANY_EXIT)
        directory = Path(top.text) if top.ok else Path()
    found = scan.detect(call.path / directory)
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
def setup(
    call: Invocation, name: str | None, only: tuple[str, ...], setup: SetupMode | None
) -> int:
    """Install a worktree's dependencies.

    Without NAME, sets up the checkout that you are in. Asks which ecosystems to install; without
    a terminal, installs all. What is already installed and unchanged is skipped.
    """
    from ramet.setup.detect.choose import select
    from ramet.setup.hooks import warn_if_git_hooks_missing
    from ramet.worktrees.install import ecosystems_of
    from ramet.worktrees.registry import find_worktree

    project = call.project
    if only and setup:
        raise InvalidInput("--only and --setup both choose what to install.", "Give one of them.")
    if name is None and project.repo.checkout is None:
        raise InvalidInput("This is not a checkout.", "Name a worktree: ramet setup NAME")
    worktree = find_worktree(project, name or str(project.repo.checkout), foreign=True)
    found = ecosystems_of(worktree)
    if only:
        chosen = select(found, only)
    else:
        # Whoever types this command wants something installed, whatever `new` is set to do.
        configured = project.settings.setup if project.settings.setup in ("auto", "all") else None
        mode = setup or configured or ("prompt" if call.interactive else "all")
        later = shlex.join(["ramet", "setup", *filter(None, [name]), "--setup", "all"])
        chosen = _choose(call, found, mode, later)
    if not found:
        say("No project was detected, so there is nothing to install.")
    result = _install(call, worktree, chosen)
    if chosen:
        warn_if_git_hooks_missing(project, worktree.path)
    groups = {"Installed": result.ran, "Skipped": result.skipped, "Failed": result.failed}
    summary = (f"{word}: {some(labels, 100)}" for word, labels in groups.items() if labels)
    call.result(result.to_dict(), "\n".join(summary))
    return 0 if result.ok else 1


def choose_for(
    call: Invocation,
    tree: Path,
    mode: SetupMode | None,
    later: str = "add --setup all",
    commit: str | None = None,
) -> "list[Ecosystem]":
    """Apply the flag or else the setting. `later` says how to install when nobody can be asked.

    `commit` says that the tree is a fresh checkout of it.
    """
    from ramet.setup.detect import scan
    from ramet.setup.detect.choose import mode_in_force
    from ramet.setup.detect.scan import markers_at

    mode = mode_in_force(call.project, mode)
    if mode == "none":
        return []
    known = markers_at(call.project, commit) if commit else None
    return _choose(call, scan.detect(tree, known), mode, later)


def set_up(
    call: Invocation, worktree: "Worktree", mode: SetupMode | None, *, carried: bool
) -> "SetupResult | None":
    """Choose and install for a new worktree. None when nothing was chosen."""
    later = f"ramet setup {shlex.quote(worktree.name)}"
    chosen = choose_for(call, worktree.path, mode, later, None if carried else worktree.head)
    return _install(call, worktree, chosen) if chosen else None


def _choose(
    call: Invocation, found: "list[Ecosystem]", mode: SetupMode | None, later: str
) -> "list[Ecosystem]":
    from ramet.setup.detect.choose import choose, how_to_install

    def hint(ecosystems: "list[Ecosystem]") -> "list[Ecosystem]":
        say(how_to_install(ecosystems, later))
        return []

    return choose(found, mode, _ask if call.interactive else hint)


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


def _install(call: Invocation, worktree: "Worktree", chosen: "list[Ecosystem]") -> "SetupResult":
    from ramet.worktrees import install

    with _progress() as show:
        return install.set_up(call.project, worktree, chosen, on_progress=show)


@contextmanager
def _progress() -> "Iterator[OnProgress]":
    """A line for each event and, on a terminal, a spinner for each running install."""
    import threading

    mutex = threading.Lock()
    display: Display | None = None

    def show(progress: "Progress") -> None:
        nonlocal display
        with mutex:
            if progress.state == "started" and os.isatty(2):
                display = display or _start_display()
                display.add_task(progress.message, total=None, ecosystem=progress.ecosystem)
            elif display:
                for task in display.tasks:
                    if task.fields["ecosystem"] is progress.ecosystem:
                        display.remove_task(task.id)
                display.console.out(progress.message, highlight=False)
            else:
                say(progress.message)

    try:
        yield show
    finally:
        if display:
            display.stop()


def _start_display() -> "Display":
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
