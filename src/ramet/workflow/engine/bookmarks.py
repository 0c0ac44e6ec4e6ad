"""How far a sequence of steps has come.

A bookmark is a line appended to a file, not a row of the store: nothing that can wait for a lock
may stand between the end of a command and the record that it ended.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ramet.workflow.steps.masking import Masker


class Position(NamedTuple):
    finished: int
    """How many steps are done."""
    variables: dict[str, Any]
    """Those that the steps have set."""
    command: dict[str, Any] | None = None
    """Set when the next step's command has succeeded, and only what follows it is left."""
    output: str = ""
    """Of the last finished step."""
    reached_at: float = 0
    costly: bool = False
    """Whether a finished step called an agent or took long."""

    @property
    def begun(self) -> bool:
        return self.finished > 0 or self.command is not None


class Bookmark:
    """Without a path it remembers nothing."""

    def __init__(self, path: Path | None = None, mask: Masker | None = None) -> None:
        self._path = path
        self._mask = mask or Masker()

    def read(self) -> Position:
        entry = last_entry(self._path) if self._path else None
        return Position(*self._mask.unseal(entry)) if entry else Position(0, {})

    def write(self, position: Position) -> None:
        if self._path:
            append_entry(self._path, self._mask.seal(list(position)))

    def forget(self) -> None:
        if self._path:
            self._path.unlink(missing_ok=True)


def append_entry(path: Path, entry: Any) -> None:
    with path.open("a", encoding="ascii") as file:
        file.write("\n" + json.dumps(entry))


def last_entry(path: Path) -> Any:
    """The last that is whole, since a kill may have cut one short. None if there is none."""
    entry = None
    with suppress(FileNotFoundError), path.open("rb") as file:
        for line in file:
            with suppress(ValueError):
                entry = json.loads(line)
    return entry
