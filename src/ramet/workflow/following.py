"""Reading a run's logs from another process, also while they grow."""

import time
from collections.abc import Iterator
from pathlib import Path

from ramet.project import Project
from ramet.workflow.runs import Run, run_lock, run_logs

_CHUNK = 1 << 16
_POLL_SECONDS = 0.2


class LogReader:
    """`part` is a log's name, with or without its suffix, or an item's id."""

    def __init__(self, project: Project, run: Run, part: str | None = None) -> None:
        self._project, self._run, self._part = project, run, part
        self._read: dict[str, int] = {}

    def files(self) -> dict[str, Path]:
        """An agent's raw transcript is among them only when asked for by name."""
        part = self._part
        return {
            name: path
            for name, path in run_logs(self._project, self._run).items()
            if name == part
            or (name.endswith(".log") and part in (None, name[:-4], name.partition("/")[0]))
        }

    def chunks(self, follow: bool) -> Iterator[tuple[str, bytes]]:
        """Each log's name with its next bytes. With `follow`, until the run has ended."""
        while True:
            more = follow and run_lock(self._project, self._run.id).is_held()
            for name, path in self.files().items():
                yield from self._unread(name, path)
            if not more:
                return
            time.sleep(_POLL_SECONDS)

    def _unread(self, name: str, path: Path) -> Iterator[tuple[str, bytes]]:
        position, size = self._read.get(name, 0), path.stat().st_size
        if position < size:
            with path.open("rb") as file:
                file.seek(position)
                while position < size and (chunk := file.read(_CHUNK)):
                    self._read[name] = position = position + len(chunk)
                    yield name, chunk
