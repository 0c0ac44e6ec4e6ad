"""The record of one step and all that is nested in it. Only masked text gets in."""

import threading
from pathlib import Path
from typing import IO

from ramet.agents.results import Usage
from ramet.process.command import Stream
from ramet.workflow.steps.context import StepContext

TAIL_BYTES = 1 << 16


class StepLog:
    """Without a path it writes nothing. The threads of a `foreach` share it."""

    def __init__(self, context: StepContext, path: Path | None) -> None:
        self.path = path
        self.usage = Usage()
        self.warnings: list[str] = []
        self._context = context
        self._lock = threading.RLock()
        self._file: IO[bytes] | None = None
        self._mid_line = False
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("ab", buffering=0)

    def close(self) -> None:
        if self._file:
            self._file.close()

    def output(self, stream: Stream, masked: bytes) -> None:
        with self._lock:
            self._write(masked)
            if self._context.on_output:
                self._context.on_output(stream, masked)

    def note(self, text: str) -> None:
        """Text for the file alone."""
        line = self._context.mask(text).rstrip("\n").encode(errors="replace")
        with self._lock:
            self._write(b"\n" * self._mid_line + line + b"\n")

    def activity(self, line: str) -> None:
        self.note(f"[ramet] {line}")
        if self._context.on_activity:
            self._context.on_activity(self._context.mask(line))

    def warn(self, message: str) -> None:
        message = self._context.mask(message)
        if message not in self.warnings:
            self.warnings.append(message)
            self.note(f"[ramet] Warning: {message}")
            self._context.project.notify(f"Warning: {message}")

    def spend(self, usage: Usage) -> None:
        with self._lock:
            self.usage += usage
            if usage and self._context.on_usage:
                self._context.on_usage(usage)

    def _write(self, data: bytes) -> None:
        self._mid_line = not data.endswith(b"\n")
        if self._file:
            self._file.write(data)


class Tail:
    """The last bytes of a stream."""

    def __init__(self, size: int = TAIL_BYTES) -> None:
        self._size = size
        self._data = bytearray()
        self.cut = False

    def add(self, chunk: bytes) -> None:
        self._data += chunk
        if len(self._data) > self._size:
            del self._data[: -self._size]
            self.cut = True

    @property
    def text(self) -> str:
        return self._data.decode(errors="replace").replace("\0", "")
