"""Showing a gate while it runs: what it tests, for how long, and its latest lines."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from ramet import events
from ramet.cli.invocation import say
from ramet.text import for_terminal, plain_line, printable

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.live import Live
    from rich.text import Text

_LINES = 5
_KEPT_CHARACTERS = 4000


class GateRows:
    """The rows of a live display. One thread feeds it, and another may draw it."""

    def __init__(self) -> None:
        self._running: tuple[str, float] | None = None
        self._output = ""

    def hear(self, event: events.Event) -> str | None:
        """Returns a line that should stay on the screen, when a gate has ended."""
        match event:
            case events.GateWaiting():
                self._begin(f"Waiting to run the gate on {event.subject}")
            case events.GateStarted():
                self._begin(f"Gate on {event.subject}")
            case events.GateOutput():
                self._output = (self._output + event.text)[-_KEPT_CHARACTERS:]
            case events.Install() if not event.item:
                self._output += f"{event.text}\n"
            case events.GateEnded() if self._running:
                seconds, self._running = time.monotonic() - self._running[1], None
                took = f"{seconds:.1f} s" if seconds < 60 else clock(seconds)
                if event.reason:
                    return f"The gate failed after {took}: {event.reason}."
                return f"The gate passed in {took}."
        return None

    def render(self) -> "list[Text]":
        from rich.text import Text

        if not (running := self._running):
            return []
        now, (title, since) = time.monotonic(), running
        # A progress bar redraws its line after a carriage return.
        drawn = (it.rstrip("\r").rpartition("\r")[2] for it in self._output.split("\n"))
        lines = [line for line in drawn if line.strip()][-_LINES:]
        rows = [
            Text.assemble((f"{spinner(now)} ", "cyan"), (f"{clock(now - since)} ", "dim"), title),
            *(Text(f"  | {plain_line(line)}", "dim") for line in lines),
        ]
        for row in rows:
            row.no_wrap, row.overflow = True, "ellipsis"
        return rows

    def _begin(self, title: str) -> None:
        self._running, self._output = (printable(title), time.monotonic()), ""


@contextmanager
def showing_gates() -> Iterator[events.Listener]:
    """A listener for `merge` and `check`. It loads the live display only once a gate starts."""
    rows = GateRows()
    live: Live | None = None

    def listen(event: events.Event) -> None:
        nonlocal live
        line = rows.hear(event) or event.line
        if not live and isinstance(event, events.GateWaiting | events.GateStarted) and can_draw():
            from rich.console import Group

            live = start_live(lambda: Group(*rows.render()))
        if line is not None and live:
            from rich.text import Text

            live.console.print(Text.from_ansi(for_terminal(line)), soft_wrap=True)
        elif line is not None:
            say(line)

    try:
        yield listen
    finally:
        if live:
            with suppress(OSError):
                live.stop()


def can_draw() -> bool:
    return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


def start_live(render: "Callable[[], RenderableType]") -> "Live":
    from rich.console import Console
    from rich.live import Live

    live = Live(
        console=Console(stderr=True), get_renderable=render, transient=True,
        refresh_per_second=8, redirect_stdout=False, redirect_stderr=False,
    )  # fmt: skip
    live.start()
    return live


def spinner(now: float) -> str:
    return "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"[int(now * 8) % 10]


def clock(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return (
        f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"
    )
