"""Server-sent events, from the table that every Ramet process writes to.

A reader is only a position in that table. Nothing is queued for it, so a slow one holds up nobody
and costs one page of events. Readers that keep up share the page that the poller read last.
"""

import asyncio
import json
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress

from anyio import to_thread

from ramet.errors import RametError
from ramet.service import events
from ramet.service.events import PAGE, POLL_SECONDS, Store

_RECHECK_SECONDS = 1.0
# The longer nothing happens, the less often it looks, which keeps an open dashboard nearly free.
_SLOWEST_POLL_SECONDS = 1.0
_HEARTBEAT = b": heartbeat\n\n"

Frame = tuple[int, bytes]


class Feed:
    """The events of one topic, or of several with spaces between them."""

    def __init__(self, store: Store, topic: str, heartbeat_seconds: float) -> None:
        self.readers = 0
        self._store = store
        self._topic = topic
        self._heartbeat_seconds = heartbeat_seconds
        # `_recent` holds every event of the topic with an id above `_floor` and up to `_newest`.
        self._recent: deque[Frame] = deque()
        self._floor = self._newest = events.last_event_id(store)
        self._news = asyncio.Event()
        self._poller: asyncio.Task[None] | None = None
        self._closed = False

    def close(self) -> None:
        """End every stream."""
        self._closed = True
        self._news.set()

    def start(self, last_seen: int | None) -> tuple[int, bytes]:
        """Where a new reader stands, and the first thing that it is told."""
        newest = events.last_event_id(self._store)
        if last_seen is not None and last_seen > newest:
            return newest, _gap(newest)  # The id is from another database.
        return newest if last_seen is None else last_seen, b": connected\n\n"

    async def follow(
        self, position: int, greeting: bytes, allowed: Callable[[], Awaitable[bool]]
    ) -> AsyncIterator[bytes]:
        """The stream after `position`, until the feed closes or the reader's token is revoked."""
        self.readers += 1
        try:
            if self._poller is None or self._poller.done():
                self._poller = asyncio.create_task(self._poll())
            yield greeting
            checked = time.monotonic()
            while frames := await self._next(position):
                if time.monotonic() - checked > _RECHECK_SECONDS:
                    if not await allowed():
                        return
                    checked = time.monotonic()
                position = frames[-1][0]
                yield b"".join(text for _, text in frames)
        finally:
            self.readers -= 1

    async def _next(self, position: int) -> list[Frame]:
        """Some events or a heartbeat; nothing once the feed is closed."""
        while not self._closed:
            if position < self._floor:
                floor = self._floor
                if frames := await to_thread.run_sync(self._replay, position):
                    return frames
                position = floor
            elif position < self._newest:
                return [frame for frame in self._recent if frame[0] > position]
            else:
                try:
                    async with asyncio.timeout(self._heartbeat_seconds):
                        await self._news.wait()
                except TimeoutError:
                    return [(position, _HEARTBEAT)]
        return []

    async def _poll(self) -> None:
        last_news = time.monotonic()
        while self.readers and not self._closed:
            frames = []
            with suppress(RametError):  # A busy database: the next round reads the same events.
                frames = await to_thread.run_sync(self._replay, self._newest)
            if frames and not self._closed:
                last_news = time.monotonic()
                self._recent.extend(frames)
                self._newest = frames[-1][0]
                while len(self._recent) > PAGE:
                    self._floor = self._recent.popleft()[0]
                self._news.set()
                self._news = asyncio.Event()
            if len(frames) < PAGE:
                quiet = time.monotonic() - last_news
                await asyncio.sleep(min(max(POLL_SECONDS, quiet / 20), _SLOWEST_POLL_SECONDS))

    def _replay(self, position: int) -> list[Frame]:
        found = events.events_after(self._store, self._topic, position)
        frames = [(it.id, _frame(it.id, it.name, it.timestamp, it.payload)) for it in found]
        trimmed = (events.was_trimmed(self._store, it, position) for it in self._topic.split())
        if len(found) == PAGE and any(trimmed):
            frames.insert(0, (found[0].id - 1, _gap(found[0].id - 1)))
        return frames


def _frame(number: int, name: str, timestamp: float, payload: object) -> bytes:
    data = json.dumps({"timestamp": timestamp, "payload": payload})
    return f"event: {name}\ndata: {data}\nid: {number}\n\n".encode()


def _gap(number: int) -> bytes:
    """Says that events were missed, so that the reader lists everything again."""
    return _frame(number, "stream.gap", time.time(), {})
