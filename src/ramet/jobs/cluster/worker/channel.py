"""A running task's channel to the client.

Only a client can call a worker, never the other way round. So the worker leaves its messages
here, and the client keeps a call open that collects them and brings the answers to the last ones.
"""

import asyncio
import itertools
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from ramet.events import Output
from ramet.jobs.cluster.protocol import CHUNK_BYTES, Download, Message

# The logs get everything; the live view of a flood may skip some.
_MOST_WAITING_OUTPUT = 1 << 18


class Disconnected(Exception):
    """Nobody waits for this item any more."""


class Channel:
    def __init__(self, key: str, loop: asyncio.AbstractEventLoop) -> None:
        self.key = key
        self.cancel = threading.Event()
        """Set when the item is to stop."""
        self.heard_at = time.monotonic()
        self.is_cut = False
        self._loop = loop
        self._waiting: list[Message] = []
        self._output = ""
        self._answers: dict[int, Any] = {}
        self._numbers = itertools.count()
        self._changed = threading.Condition()
        self._due = asyncio.Event()

    def tell(self, subject: str, *arguments: Any) -> None:
        """It leaves with the next `flush` or `ask`."""
        self._add(Message(None, subject, arguments))

    def show(self, text: str) -> None:
        with self._changed:
            self._output = (self._output + text)[-_MOST_WAITING_OUTPUT:]

    def ask(self, subject: str, *arguments: Any) -> Any:
        number = next(self._numbers)
        self._add(Message(number, subject, arguments))
        self.flush()
        with self._changed:
            self._changed.wait_for(lambda: number in self._answers or self.is_cut)
            if number not in self._answers:
                raise Disconnected
            return self._answers.pop(number)

    def download(self, download: Download, file: Path) -> None:
        with file.open("wb") as copy:
            copy.write(download.start)
            while copy.tell() < download.size:
                if self.cancel.is_set():
                    raise Disconnected
                copy.write(self.ask("read", download.name, copy.tell()))

    def upload(self, file: Path) -> None:
        with file.open("rb") as source:
            while chunk := source.read(CHUNK_BYTES):
                (self.ask if len(chunk) == CHUNK_BYTES else self.tell)("write", chunk)

    def flush(self) -> None:
        if self._waiting or self._output:
            self._wake()

    def cut(self) -> None:
        self.cancel.set()
        with self._changed:
            self.is_cut = True
            self._changed.notify_all()
        self._wake()

    async def exchange(self, answers: dict[int, Any], seconds: float) -> list[Message] | None:
        """On the worker's event loop. None once the channel is cut."""
        self.heard_at = time.monotonic()
        with self._changed:
            self._answers |= answers
            self._changed.notify_all()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._due.wait(), seconds)
        self._due.clear()
        with self._changed:
            self._queue_output()
            messages, self._waiting = self._waiting, []
        return None if self.is_cut else messages

    def _add(self, message: Message) -> None:
        with self._changed:
            self._queue_output()
            self._waiting.append(message)

    def _queue_output(self) -> None:
        if self._output:
            self._waiting.append(Message(None, "event", (Output(self._output),)))
            self._output = ""

    def _wake(self) -> None:
        with suppress(RuntimeError):  # The worker has shut down.
            self._loop.call_soon_threadsafe(self._due.set)
