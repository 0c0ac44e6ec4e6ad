"""Following what every Ramet process does in a repository.

A follower is only a position in the store's table of events, so a slow one holds up nobody. The
output of steps and gates can be huge and never enters the store: the event that starts one names
its log, and the follower reads that file until the work has ended.
"""

import codecs
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from ramet import events
from ramet.project import Project
from ramet.store.database import Store
from ramet.store.events import (
    PAGE,
    WorktreeEvent,
    events_after,
    get_event_bus,
    last_event_id,
    was_trimmed,
)
from ramet.workflow.logs import read_from
from ramet.workflow.runs import log_directory

__all__ = [
    "PAGE",
    "POLL_SECONDS",
    "Store",
    "WorktreeEvent",
    "events_after",
    "get_event_bus",
    "last_event_id",
    "was_trimmed",
]

POLL_SECONDS = 0.05


def follow(
    project: Project, after: int, *, run: str | None = None, until: Callable[[], bool]
) -> Iterator[events.Event]:
    """The events after the one with that id, of one run or of everything, as they happen.

    Once `until` is true, it gives what has happened by then and ends.
    """
    tails = _Tails(project)
    while True:
        last_round = until()
        page = events_after(project.store, None, after)
        for stored in page:
            event, after = events.decode(stored.name, stored.payload), stored.id
            if event and run in (None, event.run):
                yield from tails.output_before(event)
                yield event
        if len(page) < PAGE:
            yield from tails.output()
            if last_round:
                return
            time.sleep(POLL_SECONDS)


class _Tail:
    def __init__(self, path: Path, offset: int, empty: events.Event) -> None:
        self._path, self._offset, self._empty = path, offset, empty
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def read(self) -> Iterator[events.Event]:
        for chunk in read_from(self._path, self._offset):
            self._offset += len(chunk)
            yield self._empty.but(text=self._decoder.decode(chunk))


class _Tails:
    """The logs that may still grow, grouped by the work or the gate that writes them."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._open: dict[tuple[str | None, ...], list[_Tail]] = {}

    def output(self) -> Iterator[events.Event]:
        for tails in self._open.values():
            for tail in tails:
                yield from tail.read()

    def output_before(self, event: events.Event) -> Iterator[events.Event]:
        """Open a log when something starts, and give the rest of it before its end."""
        work, ended = (event.run, event.item), []
        match event:
            case events.StepStarted(run=str(run)):
                path = log_directory(self._project, run) / (event.item or "") / event.log
                empty = events.Output("").but(run=run, item=event.item)
                self._open.setdefault(work, []).append(_Tail(path, event.offset, empty))
            case events.StepEnded():
                # It stays open: the log of a step on a cluster may arrive after its end.
                ended = self._open.get(work, [])
            case events.WorkEnded():
                ended = self._open.pop(work, [])
            case events.GateStarted():
                tail = _Tail(Path(event.log), 0, events.GateOutput("").but(run=event.run))
                self._open[*work, event.commit] = [tail]
            case events.GateEnded():
                ended = self._open.pop((*work, event.commit), [])
        for tail in ended:
            yield from tail.read()
