"""`init`, `trust` and `doctor`: the repository as a whole."""

from typing import Any

from ramet.config.loading import REPOSITORY_FILE, read_settings_file
from ramet.config.starter import WORKFLOW_FILE, write_starter_files
from ramet.config.trust import commands_in, grant
from ramet.project import Project
from ramet.worktrees.doctor import examine

__all__ = ["WORKFLOW_FILE", "examine", "write_starter_files"]


def trust(project: Project, *, revoke: bool = False) -> dict[str, Any]:
    """Pin, or unpin, the commands that `.ramet.toml` holds now, and return them."""
    commands = commands_in(read_settings_file(project.home / REPOSITORY_FILE, project.notify))
    grant(project.store.directory, {} if revoke else commands)
    return commands
