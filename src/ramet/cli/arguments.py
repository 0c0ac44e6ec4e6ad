"""The NAME argument, with shell completion."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import click

from ramet.cli.invocation import PATH_KEY
from ramet.errors import RametError

if TYPE_CHECKING:
    from ramet.service.project import Project


def complete_worktree(context: click.Context, _: click.Parameter, start: str) -> list[str]:
    from ramet.service.project import recorded

    return _complete(context, start, lambda project: (it.name for it in recorded(project)))


def complete_snapshot(context: click.Context, _: click.Parameter, start: str) -> list[str]:
    from ramet.service.remove import list_snapshots

    return _complete(context, start, lambda project: (it.name for it in list_snapshots(project)))


def _complete(
    context: click.Context, start: str, names: "Callable[[Project], Iterable[str]]"
) -> list[str]:
    from ramet.service.project import Project

    try:
        project = Project(context.meta.get(PATH_KEY, "."))
        known = set(names(project)) if project.state_dir.exists() else set()
    except RametError:
        return []
    return sorted(name for name in known if name.startswith(start))


name_argument = click.argument("name", shell_complete=complete_worktree)
name_or_current = click.argument("name", default=".", shell_complete=complete_worktree)
