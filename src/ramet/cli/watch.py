"""Showing agents: their table in `ramet ls`, and the live view of `ramet ls --watch`."""

import json
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from ramet.cli.invocation import Invocation
from ramet.cli.table import table
from ramet.errors import RametError
from ramet.text import format_duration, one_line

if TYPE_CHECKING:
    from ramet.service.project import Worktree
    from ramet.service.status import AgentStatus

NO_WORKTREES = 'No worktrees yet. Make one with `ramet start NAME "PROMPT"` or `ramet new NAME`.'

_COLOURS = {"waiting": "yellow", "done": "green", "failed": "red", "working": "cyan"}
_POLL_SECONDS = 0.15


class Listing(NamedTuple):
    """What `ls` says of the worktrees. It takes git, unlike the agents' states."""

    worktrees: "Sequence[Worktree]"
    records: Sequence[dict[str, Any]]
    text: str

    def with_agents(self, agents: "Mapping[str, AgentStatus]") -> list[dict[str, Any]]:
        return [
            {**record, "agent": agents[it.uid].to_dict() if it.uid in agents else None}
            for it, record in zip(self.worktrees, self.records, strict=True)
        ]


def agent_table(worktrees: "Sequence[Worktree]", agents: "Mapping[str, AgentStatus]") -> str:
    pairs = [(it, agents[it.uid]) for it in worktrees if it.uid in agents]
    if not pairs:
        return ""
    header = ["NAME", "AGENT", "STATE", "SINCE"]
    rows = [
        [it.name, agent.name, agent.state, format_duration(time.time() - agent.since)]
        for it, agent in pairs
    ]
    used = sum(max(map(len, column)) + 2 for column in zip(header, *rows, strict=True))
    room = max(20, (os.get_terminal_size().columns or 80) - used) if os.isatty(1) else 200
    for row, (_, agent) in zip(rows, pairs, strict=True):
        queued = f"({agent.queued} queued) " if agent.queued and agent.state != "starting" else ""
        row.append(one_line(queued + (agent.message or ""), room) or "-")
    return table([*header, "MESSAGE"], rows, _COLOURS)


def watch(call: Invocation, list_worktrees: Callable[[], Listing]) -> None:
    """Until Ctrl-C. Without a terminal, it prints each change: with --json, as one line."""
    from ramet.service.status import NEEDS_USER, all_agents

    live = sys.stdout.isatty() and not call.as_json
    refresher = _Refresher(list_worktrees)
    known = {uid: (it.state, it.since) for uid, it in all_agents(call.project).items()}
    shown: object = None
    with _own_screen(live):
        while True:
            agents, listing = all_agents(call.project), refresher.latest()
            states = {uid: (it.state, it.since) for uid, it in agents.items()}
            changed = [it.state for uid, it in agents.items() if states[uid] != known.get(uid)]
            # No file has changed when a turn begins, and asking git would slow the agent down.
            if states != known and changed != ["working"]:
                refresher.wake.set()
            known = states
            text = "\n\n".join(filter(None, [agent_table(listing.worktrees, agents), listing.text]))
            content = (text, os.get_terminal_size()) if live else listing.with_agents(agents)
            if content != shown:
                shown = content
                if live:
                    _draw(text or NO_WORKTREES)
                else:
                    print(json.dumps(content) if call.as_json else f"{text}\n", flush=True)
            if not call.as_json and any(state in NEEDS_USER for state in changed):
                print("\a", end="", file=sys.stderr, flush=True)
            time.sleep(_POLL_SECONDS)


class _Refresher:
    """Asks git in the background, so that a large repository does not delay an agent's state."""

    def __init__(self, list_worktrees: Callable[[], Listing]) -> None:
        self.wake = threading.Event()
        self._list = list_worktrees
        self._latest: Listing | RametError | OSError = list_worktrees()
        threading.Thread(target=self._run, daemon=True).start()

    def latest(self) -> Listing:
        if isinstance(latest := self._latest, Exception):
            raise latest
        return latest

    def _run(self) -> None:
        pause = 3.0
        while True:
            self.wake.wait(pause)
            self.wake.clear()
            started = _cpu_seconds()
            try:
                self._latest = self._list()
            except (RametError, OSError) as error:
                self._latest = error
                return
            # With the watcher's share, this keeps an open view to about a hundredth of a core.
            pause = min(60.0, max(3.0, 150 * (_cpu_seconds() - started)))


def _cpu_seconds() -> float:
    """Of this process and of the git processes that it has waited for."""
    return sum(os.times()[:4])


@contextmanager
def _own_screen(live: bool) -> Iterator[None]:
    """The alternate screen, without a cursor and without wrapping."""
    print("\x1b[?1049h\x1b[?25l\x1b[?7l" * live, end="", flush=True)
    try:
        yield
    finally:
        print("\x1b[?7h\x1b[?25h\x1b[?1049l" * live, end="", flush=True)


def _draw(text: str) -> None:
    lines = text.split("\n")[: os.get_terminal_size().lines or None]
    print("\x1b[H" + "\n".join(f"\x1b[2K{line}" for line in lines) + "\x1b[J", end="", flush=True)
