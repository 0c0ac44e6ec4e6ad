"""`init`, `trust` and `doctor`: the repository as a whole."""

from collections.abc import Callable, Iterator
from typing import Any

from ramet.config.loading import REPOSITORY_FILE, read_settings_file
from ramet.config.starter import WORKFLOW_FILE, write_starter_files
from ramet.config.trust import commands_in, grant
from ramet.errors import RametError
from ramet.project import Project
from ramet.worktrees import doctor
from ramet.worktrees.doctor import Finding

__all__ = ["WORKFLOW_FILE", "write_starter_files"]

CHECKS: tuple[Callable[[Project], Iterator[Finding]], ...] = (
    doctor.check_git,
    doctor.check_not_turned_bare,
    doctor.check_settings,
    doctor.check_database,
    doctor.check_refs,
    doctor.check_spares,
    doctor.check_worktrees,
)


def examine(project: Project) -> Iterator[Finding]:
    """Run every check. One that fails is itself a problem, and does not stop the rest."""
    for check in CHECKS:
        try:
            yield from check(project)
        except RametError as error:
            yield Finding("problem", error.message, error.hint)


def trust(project: Project, *, revoke: bool = False) -> dict[str, Any]:
    """Pin, or unpin, the commands that `.ramet.toml` holds now, and return them."""
    commands = commands_in(read_settings_file(project.home / REPOSITORY_FILE, project.notify))
    grant(project.store.directory, {} if revoke else commands)
    return commands
