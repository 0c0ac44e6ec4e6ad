"""Where the output of installs and hooks goes, and how a failure is worded."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from ramet.config.settings import DAY
from ramet.files import new_log_file
from ramet.project import Project
from ramet.text import format_duration, plain_line, without_colour

if TYPE_CHECKING:
    from ramet.process.command import CommandResult

_KEPT_SECONDS = 14 * DAY


def new_log(project: Project, tree: Path, subject: str) -> Path:
    words = "-".join(re.findall("[a-z0-9]+", f"{tree.name[:60]} {subject[:60]}".lower()))
    return new_log_file(project.store.directory / "setup-logs", words, _KEPT_SECONDS)


def plain_lines(output: str) -> list[str]:
    """A program's non-empty lines, safe to show."""
    lines = without_colour(output).splitlines()
    return [plain_line(line.rstrip()[:500]) for line in lines if line.strip()]


def describe_failure(result: "CommandResult", timeout: float) -> str:
    if result.cancelled:
        return "was cancelled"
    if result.timed_out:
        return f"took more than {format_duration(timeout)} and was stopped"
    return f"failed with exit code {result.exit_code}"
