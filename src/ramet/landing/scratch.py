"""What the gate and the resolving agent share: a throwaway worktree's variables, and their logs."""

import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ramet.landing.model import Outcome
from ramet.project import Project
from ramet.text import printable

_COLOUR = re.compile(r"\x1b\[[;?0-9]*[a-zA-Z]")


def with_variables(base: Mapping[str, str], extra: Mapping[str, str] | None) -> dict[str, str]:
    """`extra` overrides what was inherited, but not the tree's own name, ports and process tag."""
    own = {name: value for name, value in base.items() if os.environ.get(name) != value}
    return {**base, **(extra or {}), **own}


def new_log(project: Project, kind: str, commit: str) -> Path:
    """A path for a log. Logs that are older than the `ttl` setting make room."""
    directory = project.store.directory / "landing-logs"
    directory.mkdir(exist_ok=True)
    for old in directory.iterdir():
        with suppress(FileNotFoundError):
            if old.stat().st_mtime < time.time() - project.settings.ttl:
                old.unlink()
    return directory / f"{kind}-{commit[:10]}-{os.urandom(3).hex()}.log"


def gate_excerpt(outcome: Outcome) -> list[str]:
    """The end of the gate's output, for a terminal. An agent's transcript is not for people."""
    if not outcome.log or outcome.status == "conflict":
        return []
    lines = _COLOUR.sub("", _tail(outcome.log)).splitlines()
    return [f"  | {printable(line.expandtabs())}" for line in lines]


def _tail(log: Path, lines: int = 15) -> str:
    try:
        with log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - 4096))
            return "\n".join(file.read().decode(errors="replace").splitlines()[-lines:])
    except FileNotFoundError:
        return ""
