"""The table of events, and the public bus for this process's worktree events.

`Project.emit` writes here. `ramet/events.py` says what the names and payloads mean.
"""

import json
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from ramet.store.database import Store

if TYPE_CHECKING:
    import queue

KEPT_PER_TOPIC = 20_000
PAGE = 500
_TRIM_EVERY = 500
_QUEUE_SIZE = 10_000


class WorktreeEvent(NamedTuple):
    """Something that happened, such as `worktree.create`."""

    id: int
    name: str
    timestamp: float
    payload: dict[str, Any]


class EventBus:
    """Delivers the worktree events of this process."""

    def __init__(self) -> None:
        self._subscribers: list[queue.Queue[WorktreeEvent]] = []

    def register(self) -> "queue.Queue[WorktreeEvent]":
        """A queue of the events from now on. When it is full, its oldest event is dropped."""
        import queue

        subscriber: queue.Queue[WorktreeEvent] = queue.Queue(_QUEUE_SIZE)
        self._subscribers.append(subscriber)
        return subscriber

    def unregister(self, subscriber: "queue.Queue[WorktreeEvent]") -> None:
        with suppress(ValueError):
            self._subscribers.remove(subscriber)

    def _deliver(self, event: WorktreeEvent) -> None:
        for subscriber in list(self._subscribers):
            import queue  # Only here, since most commands have no subscriber.

            with suppress(queue.Empty, queue.Full):
                if subscriber.full():
                    subscriber.get_nowait()
                subscriber.put_nowait(event)


_bus = EventBus()


def get_event_bus() -> EventBus:
    return _bus


def publish(store: Store, name: str, payload: dict[str, Any]) -> WorktreeEvent:
    """Record an event named `<topic>.<what>`."""
    topic, now = name.partition(".")[0], time.time()
    row = {"topic": topic, "name": name, "timestamp": now, "payload": json.dumps(payload)}
    event = WorktreeEvent(store.insert("events", row).lastrowid or 0, name, now, payload)
    if event.id % _TRIM_EVERY == 0:
        _trim(store)
    if topic == "worktree":
        _bus._deliver(event)
    return event


def events_after(store: Store, topic: str | None, last_id: int) -> list[WorktreeEvent]:
    """The next page of one topic, of several with spaces between them, or of all."""
    topics = topic.split() if topic else []
    among = f"topic IN ({', '.join('?' * len(topics))}) AND" if topics else ""
    rows = store.query(
        f"SELECT * FROM events WHERE {among} id > ? ORDER BY id LIMIT ?", (*topics, last_id, PAGE)
    )
    return [
        WorktreeEvent(row["id"], row["name"], row["timestamp"], json.loads(row["payload"]))
        for row in rows
    ]


def last_event_id(store: Store) -> int:
    return int(store.query("SELECT coalesce(max(id), 0) FROM events")[0][0])


def was_trimmed(store: Store, topic: str, last_id: int) -> bool:
    """Whether events that came after this one may have been dropped to make room."""
    oldest, kept = store.query("SELECT min(id), count(*) FROM events WHERE topic = ?", (topic,))[0]
    return bool(kept >= KEPT_PER_TOPIC and last_id < oldest - 1)


def _trim(store: Store) -> None:
    for (topic,) in store.query("SELECT DISTINCT topic FROM events"):
        store.execute(
            "DELETE FROM events WHERE topic = :topic AND id <= (SELECT id FROM events"
            " WHERE topic = :topic ORDER BY id DESC LIMIT 1 OFFSET :kept)",
            {"topic": topic, "kept": KEPT_PER_TOPIC},
        )
