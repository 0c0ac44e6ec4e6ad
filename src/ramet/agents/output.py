"""An agent's output on its way to its reader, the live display and the transcript."""

import json
import re
from collections import deque
from collections.abc import Callable, Iterable
from typing import IO, Any

from ramet.agents.clis.base import AgentCli, Event
from ramet.process.command import Stream
from ramet.text import printable

Mask = Callable[[str], str]

LINE_LIMIT = 64 << 20
TEXT_LIMIT = 16 << 20
_ACTIVITY_WIDTH = 200
_ERROR_LINES = 20
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class AgentOutput:
    """Works on whole lines, so that a secret cannot slip through between two chunks."""

    def __init__(
        self,
        cli: AgentCli,
        transcript: IO[str] | None,
        mask: Mask | None,
        on_activity: Callable[[str], None] | None,
    ) -> None:
        self.saw_events = False
        self._cli = cli
        self._transcript = transcript
        self._mask = mask
        self._on_activity = on_activity
        self._pending: dict[Stream, bytearray] = {"stdout": bytearray(), "stderr": bytearray()}
        self._plain: deque[str] = deque()
        self._plain_size = 0
        self._errors: deque[str] = deque(maxlen=_ERROR_LINES)

    @property
    def plain_text(self) -> str:
        """The end of what stdout held apart from events."""
        return "\n".join(self._plain)

    @property
    def last_words(self) -> str:
        """Where a program that gave no verdict most likely says why."""
        lines = list(self._errors) or [line for line in self._plain if line.strip()]
        # Without events, earlier lines are about its task, which may well mention a key or a limit.
        return "\n".join(lines[-_ERROR_LINES if self._cli.prints_events else -3 :]).strip()

    def feed(self, stream: Stream, chunk: bytes) -> None:
        pending = self._pending[stream]
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            pending += end
            self._take(stream)
        pending += rest
        if len(pending) > LINE_LIMIT:
            self._take(stream)

    def close(self) -> None:
        for stream, pending in self._pending.items():
            if pending:
                self._take(stream)

    def _take(self, stream: Stream) -> None:
        line = self._pending[stream].decode(errors="replace").removesuffix("\r")
        self._pending[stream].clear()
        event = _parse(line) if stream == "stdout" and self._cli.prints_events else None
        if self._transcript:
            self._transcript.write(self._for_transcript(line, event) + "\n")
            self._transcript.flush()
        if event is not None:
            self.saw_events = True
            self._show(self._cli.read_event(event))
        elif stream == "stdout":
            self._keep(line)
            self._show(self._cli.read_line(line))
        elif line.strip():
            self._errors.append(line)
            self._show(() if self._cli.prints_events else (line,))

    def _keep(self, line: str) -> None:
        self._plain.append(line)
        self._plain_size += len(line) + 1
        while self._plain_size > TEXT_LIMIT and len(self._plain) > 1:
            self._plain_size -= len(self._plain.popleft()) + 1

    def _for_transcript(self, line: str, event: Event | None) -> str:
        if not self._mask:
            return line
        if event is None:
            return self._mask(line)
        try:
            # In the raw line, JSON's escapes would hide a secret from the mask.
            return json.dumps(_masked(event, self._mask), ensure_ascii=False)
        except RecursionError:
            return self._mask(line)

    def _show(self, activities: Iterable[str]) -> None:
        for activity in activities:
            if self._on_activity and activity.strip():
                self._on_activity(shorten(self._mask(activity) if self._mask else activity))


def shorten(text: str, width: int = _ACTIVITY_WIDTH) -> str:
    """One line that is safe for a terminal. Mask first: half a secret is not recognised."""
    line = " ".join(_COLOUR.sub("", text.strip()[: width * 4]).split())
    return printable(line if len(line) <= width else line[: width - 1] + "…")


def _parse(line: str) -> Event | None:
    try:
        value = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) and isinstance(value.get("type"), str) else None


def _masked(value: Any, mask: Mask) -> Any:
    if isinstance(value, dict):
        return {mask(key): _masked(item, mask) for key, item in value.items()}
    if isinstance(value, list):
        return [_masked(item, mask) for item in value]
    return mask(value) if isinstance(value, str) else value
