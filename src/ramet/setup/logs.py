"""Where the output of installs and hooks goes, and how a failure is worded."""

import os
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ramet.config.settings import DAY
from ramet.project import Project
from ramet.text import format_duration, printable

if TYPE_CHECKING:
    from ramet.process.command import CommandResult

_KEPT_SECONDS = 14 * DAY
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def new_log(project: Project, tree: Path, subject: str) -> Path:
    """A path for one command's output. Old logs make room."""
    directory = project.store.directory / "setup-logs"
    directory.mkdir(exist_ok=True)
    for old in os.scandir(directory):
        with suppress(FileNotFoundError):
            if old.stat().st_mtime < time.time() - _KEPT_SECONDS:
                os.unlink(old)
    words = "-".join(re.findall("[a-z0-9]+", f"{tree.name[:60]} {subject[:60]}".lower()))
    return directory / f"{words}-{os.urandom(3).hex()}.log"


def plain_lines(output: str) -> list[str]:
    """A program's non-empty lines, safe to show."""
    lines = _COLOUR.sub("", output).expandtabs(4).splitlines()
    return [printable(line.rstrip()[:500]) for line in lines if line.strip()]


def describe_failure(result: "CommandResult", timeout: float) -> str:
    if result.cancelled:
        return "was cancelled"
    if result.timed_out:
        return f"took more than {format_duration(timeout)} and was stopped"
    return f"failed with exit code {result.exit_code}"
