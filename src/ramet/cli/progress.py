"""Showing a run: a live display on a terminal, plain lines otherwise, and the final question."""

import os
import select
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

from ramet import events
from ramet.cli.attempts import attempt_table
from ramet.cli.gate_display import GateRows, can_draw, clock, spinner, start_live
from ramet.cli.invocation import Invocation, say
from ramet.service.runs import ItemCounts, Rival, Usage, get_run
from ramet.service.workflows import Choice, Proposal, Questions
from ramet.text import for_terminal, printable, with_colours_reset

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.live import Live

    from ramet.service.setup import Ecosystem

_ECHO_LIMIT = 256 << 10
"""How much of one step's output is shown without --verbose."""
_LONGEST_LINE = 8 << 10
_ROWS = 10
_WAIT_SECONDS = 0.2


class RunDisplay(Questions):
    """Writes to stderr only. The output of items is shown only when verbose."""

    def __init__(self, call: Invocation, verbose: bool) -> None:
        self._call, self._verbose = call, verbose
        self._lock = threading.RLock()
        self._started = time.monotonic()
        self._doing: dict[str | None, tuple[str, float]] = {}
        self._open: Counter[str | None] = Counter()
        """How many attempts of each item are at work. They share its row."""
        self._titles: dict[str | None, str] = {}
        self._unfinished_lines: dict[str | None, str] = {}
        self._echoed = 0
        self._run: str | None = None
        self._items = ItemCounts()
        self._map_began: tuple[float, int] | None = None
        self._usage = Usage()
        self._gate = GateRows()
        self._live: Live | None = None

    @contextmanager
    def showing(self) -> Iterator[None]:
        self._start_live()
        try:
            yield
        finally:
            self._stop_live()

    def show(self, event: events.Event) -> None:
        item, self._run = event.item, event.run or self._run
        if ended := self._gate.hear(event):
            with self._lock:
                self._flush("gate")
                self._print(ended)
        match event:
            case events.GateOutput() if self._verbose:
                self._output("gate", event.text)
            case events.Output():
                self._output(item, event.text)
            case events.WorkStarted() if item:
                with self._lock:
                    self._open[item] += 1
                    self._titles[item] = f"{event.title}: "
            case events.StepStarted():
                self._now_doing(item, event.label)
            case events.Activity():
                self._now_doing(item, event.text)
                self._output(item, f"· {printable(event.text)}\n")
            case events.WorkEnded():
                with self._lock:
                    self._open[item] -= 1
                    if self._open[item] <= 0:
                        del self._open[item]
                        self._doing.pop(item, None)
                        self._titles.pop(item, None)
                    self._flush(item)
            case events.ItemsCounted():
                self._items = ItemCounts.of(event.by_status)
                self._map_began = self._map_began or (time.monotonic(), self._items.done)
            case events.RunUsage():
                self._usage = Usage.from_dict(event.usage)
            case _ if (line := event.line) is not None:
                with self._lock:
                    self._flush(None)
                    self._echoed = 0
                    self._print(line)

    def _now_doing(self, item: str | None, what: str) -> None:
        _, since = self._doing.get(item, ("", time.monotonic()))
        self._doing[item] = (self._titles.get(item, "") + printable(what), since)

    def _output(self, item: str | None, text: str) -> None:
        if not self._verbose and (item or self._echoed > _ECHO_LIMIT):
            return
        with self._lock:
            *lines, rest = (self._unfinished_lines.pop(item, "") + text).split("\n")
            if len(rest) > _LONGEST_LINE:
                lines.append(rest)
            else:
                self._unfinished_lines[item] = rest
            self._echo(item, lines)
            self._echoed += len(text)
            if not self._verbose and self._echoed > _ECHO_LIMIT:
                self._unfinished_lines.pop(item, None)
                self._print("  (The rest is in the step's log. --verbose shows it all.)")

    def choose_ecosystems(self, tree: Path) -> "list[Ecosystem] | None":
        from ramet.cli.commands.setup import ask_what_to_install

        with self._paused():
            chosen = ask_what_to_install(self._call, tree)
        return chosen if self._call.interactive else None

    def pick(self, label: str, attempts: Sequence[Rival]) -> str | None:
        if not self._call.interactive:
            return None
        names = {str(it.rival): it.name for it in attempts if it.status == "passed"}
        offered, best = ", ".join(sorted(names, key=int)), attempts[0].rival
        with self._paused():
            sys.stderr.write(f"{attempt_table(attempts)}\n")
            while True:
                keys = f"v{best} views its diff, Enter takes {best}"
                sys.stderr.write(f"Which one for {label}? {offered} ({keys}): ")
                sys.stderr.flush()
                if (answer := self._read_line().strip()) in ("", *names):
                    return names.get(answer)
                if answer[0] == "v" and (name := names.get(answer[1:].strip())):
                    self._view_attempt(name)

    def _view_attempt(self, name: str) -> None:
        from ramet.service import changes

        project = self._call.project
        span = changes.of_attempt(project, get_run(project, self._run), name)
        _page(changes.patch_of(project, span, colour=not os.environ.get("NO_COLOR")))

    def decide(self, proposal: Proposal) -> Choice:
        if not self._call.interactive:
            return "keep"
        self._stop_live()
        choices = proposal.choices
        if proposal.custom_merge:
            self._print("To merge is to run the workflow's own `merge:` steps.")
        for warning in proposal.warnings:
            self._print(f"Warning: {warning}")
        answers = {word: choice for choice in choices for word in (choice, choice[0])}
        answers |= dict.fromkeys(("", "n", "no"), "keep")
        answers |= dict.fromkeys(("y", "yes"), choices[0])
        answers |= dict.fromkeys(("m", "merge") if proposal.target else (), choices[0])
        offered = ", ".join(f"[{choice[0]}]{choice[1:]}" for choice in (*choices, "view"))
        while True:
            sys.stderr.write(f"What now? {offered} (Enter keeps it): ")
            sys.stderr.flush()
            line = ""
            try:
                line = self._read_line()
            finally:
                if not line.endswith("\n"):  # Ctrl-C or Ctrl-D left the cursor behind the question.
                    self._print("")
            if (answer := line.strip().lower()) in answers:
                self._start_live()  # The gate comes next.
                return answers[answer]
            if answer in ("v", "view", "diff"):
                _page(proposal.diff(not os.environ.get("NO_COLOR")))

    def _read_line(self) -> str:
        while not select.select([sys.stdin], [], [], _WAIT_SECONDS)[0]:
            self.while_waiting()
        return sys.stdin.readline()

    def _flush(self, item: str | None) -> None:
        if rest := self._unfinished_lines.pop(item, ""):
            self._echo(item, [rest])

    def _echo(self, item: str | None, lines: list[str]) -> None:
        prefix = f"  {item} | " if item else "  "
        if self._live:  # A step's cursor movements would tear the display.
            lines = [_last_drawn(line) for line in lines]
        if lines:
            self._print("\n".join(prefix + line for line in lines))

    def _print(self, text: str) -> None:
        try:
            if self._live:
                from rich.text import Text

                self._live.console.print(Text.from_ansi(for_terminal(text)), soft_wrap=True)
            else:
                say(text)
        except OSError:  # The terminal or the reader has gone; the run's log has it all.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)

    @contextmanager
    def _paused(self) -> Iterator[None]:
        if self._live:
            self._live.stop()
        try:
            yield
        finally:
            if self._live:
                self._live.start()

    def _start_live(self) -> None:
        if can_draw():
            self._live = start_live(self._render)

    def _stop_live(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    def _render(self) -> "RenderableType":
        from rich.console import Group
        from rich.text import Text

        now, doing = time.monotonic(), list(self._doing.copy().values())
        rows = [
            Text.assemble((f"{spinner(now)} ", "cyan"), (f"{clock(now - since)} ", "dim"), what)
            for what, since in doing[:_ROWS]
        ]
        if len(doing) > _ROWS:
            rows.append(Text(f"  and {len(doing) - _ROWS} more", "dim"))
        rows += self._gate.render()
        status, items = Text(), self._items
        facts = [f"{clock(now - self._started)} elapsed"]
        if items.total:
            filled = 20 * items.done // items.total
            status.append("━" * filled, "green").append("─" * (20 - filled), "dim")
            working = min(len(doing), items.running)
            status.append(f" {items.done}/{items.total} done, {working} running, ")
            if items.running > working:
                status.append(f"{items.running - working} waiting, ")
            status.append(f"{items.failed} failed", "red" if items.failed else "").append("  ")
            if left := self._seconds_left(now):
                facts.append(f"about {clock(left)} left")
        if self._usage:
            facts.append(self._usage.describe())
        rows.append(status.append(", ".join(facts), "dim"))
        for row in rows:
            row.no_wrap, row.overflow = True, "ellipsis"
        return Group(*rows)

    def _seconds_left(self, now: float) -> float | None:
        began, done_before = self._map_began or (now, 0)
        finished = self._items.done - done_before
        pace = (now - began) / finished if finished > 0 else 0
        return pace * (self._items.total - self._items.done) or None


def _last_drawn(line: str) -> str:
    """What a terminal would show of a line, with colours kept and other controls made visible."""
    shown = line.rstrip("\r").rpartition("\r")[2].expandtabs()
    return "\x1b".join(map(printable, shown.split("\x1b")))


def _page(patch: bytes) -> None:
    import click

    text = with_colours_reset(for_terminal(patch.decode(errors="replace")))
    with redirect_stdout(sys.stderr):
        click.echo_via_pager(text, color=True)
