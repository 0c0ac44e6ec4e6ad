"""What all phases of one run share, and the path that the run's events take.

1. Steps emit through the listener of `RunContext.working`, which names their item, and writes
   their results and costs to the journal.
2. These and all other events pass `_relay`, which drops repeated warnings and keeps floods out of
   the store.
3. `_tell` names the run, masks secrets, writes `run.log`, and emits on the caller's project.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ramet import events, telemetry
from ramet.agents.results import Usage
from ramet.errors import RametError
from ramet.jobs.model import job_id
from ramet.project import Project
from ramet.setup.shared.watch import SharedWatch
from ramet.workflow.engine.journal import Journal, Notes
from ramet.workflow.engine.options import RunOptions
from ramet.workflow.engine.sequence import Bookmark
from ramet.workflow.format.models import Workflow
from ramet.workflow.questions import Questions
from ramet.workflow.runs import RUN_LOG, RunStatus, log_directory, run_directory

_STORED_LINES_PER_SECOND = 50
_MOST_HOLDS = 20


class RunStopped(RametError):
    """The run cannot go on now. It is kept, and can be resumed."""

    def __init__(self, status: RunStatus, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint)
        self.status = status


class RunContext:
    def __init__(
        self,
        project: Project,
        run_id: str,
        workflow: Workflow,
        options: RunOptions,
        journal: Journal,
        questions: Questions,
    ) -> None:
        self.id = run_id
        self.workflow = workflow
        self.options = options
        self.journal = journal
        self.questions = questions
        self.accept = False
        """Whether to go on without asking, as with `-y`."""
        self.cancel = threading.Event()
        self.notes = Notes(**journal.read("notes"))
        self.directory = run_directory(project, run_id)
        self.log_dir = log_directory(project, run_id)
        self.project = project.relayed(self._relay)
        self._emit = project.emit
        self._second = self._lines_this_second = 0
        self._warned: set[str] = set()
        self._usage = Usage.from_dict(journal.read("usage"))
        self._lock = threading.Lock()
        self.shared = SharedWatch(self.project, name=f"run {run_id}")
        self.log_dir.mkdir(parents=True, exist_ok=True)
        (self.directory / "bookmarks").mkdir(exist_ok=True)

    @property
    def sandbox(self) -> bool:
        return self.options.sandbox or self.project.settings.sandbox

    def say(self, message: str) -> None:
        """Unlike `project.notify`, it gives a message again that was given before."""
        self._tell(events.Message(message).but(stored=True))

    def check_shared_state(self, during: str) -> None:
        """What a step did holds the run even if it could be put back."""
        for change in self.shared.check(during):
            self._hold(change)

    def bookmark(self, name: str) -> Bookmark:
        return Bookmark(self.directory / "bookmarks" / name, self.journal.mask)

    @contextmanager
    def phase(self, name: str) -> Iterator[dict[str, Any]]:
        self.journal.update(events.PhaseStarted(name), phase=name)
        with telemetry.span("ramet.phase", {"ramet.phase": name}) as attributes:
            yield attributes

    @contextmanager
    def working(self, phase: str, title: str, item: int | None = None) -> Iterator[events.Listener]:
        """The listener for the steps of one item or, without one, of the run's own worktree."""
        name = None if item is None else job_id(item)

        def listen(event: events.Event) -> None:
            match event:
                case events.StepStarted() if item is None:
                    self.say(f"[{title} {event.number}/{event.total}] {event.label}")
                case events.Conversing():
                    self.journal.save_conversation(item, event.conversation)
                case events.StepEnded():
                    self.journal.add_step(phase, item, event)
                    if item is None and event.status == "skipped":
                        self.say("  skipped")
                    elif item is None and (usage := Usage.from_dict(event.usage)):
                        self.say(f"  {usage.describe()}")
            self._relay(event.but(item=name), item)
            if isinstance(event, events.StepEnded):
                self.check_shared_state(f"step {event.number}" + (f" of {title}" if name else ""))

        listen(events.WorkStarted(title))
        try:
            yield listen
        finally:
            listen(events.WorkEnded())

    def remaining_cost(self) -> float | None:
        limit = self.options.max_cost
        return None if limit is None else limit - (self._usage.cost_usd or 0)

    def stopped(self) -> RunStopped:
        """Why work stopped although nothing failed."""
        if self.cancel.is_set() or self.options.max_cost is None:
            return RunStopped("cancelled", "It was cancelled.")
        return RunStopped(
            "paused",
            f"It has spent ${self._usage.cost_usd or 0:.2f} of its ${self.options.max_cost:g}.",
            "Give `resume` a higher --max-cost, or none to go on without a limit.",
        )

    def _relay(self, event: events.Event, item: int | None = None) -> None:
        match event:
            case events.Spent():
                self._spend(Usage.from_dict(event.usage), item)
            case events.SharedStateChanged():
                if not event.harmless:
                    self._hold(event)
                with self._lock:  # A gate or a hook has a watch of its own, which sees the same.
                    if event.text in self._warned:
                        return
                    self._warned.add(event.text)
            case events.Message():
                with self._lock:  # Parallel items notice the same things.
                    if event.text in self._warned:
                        return
                    self._warned.add(event.text)
                event = event.but(stored=self._may_store_line())
            case events.Activity():
                event = event.but(stored=self._may_store_line())
        self._tell(event)

    def _hold(self, change: events.SharedStateChanged) -> None:
        text = self.journal.mask(change.text)
        with self._lock:
            holds = self.notes.holds
            if len(holds) < _MOST_HOLDS and not any(hold.endswith(text) for hold in holds):
                holds.append(f"during {self.journal.mask(change.during)}, {text}")
                self.journal.save_notes(self.notes)

    def _may_store_line(self) -> bool:
        """Each line that a hook or a plain agent prints is an event. The logs keep them all."""
        with self._lock:
            if (second := int(time.monotonic())) != self._second:
                self._second, self._lines_this_second = second, 0
            self._lines_this_second += 1
            return self._lines_this_second <= _STORED_LINES_PER_SECOND

    def _tell(self, event: events.Event) -> None:
        if not isinstance(event, events.Output | events.GateOutput):  # Masked at their source.
            event = event.masked(self.journal.mask)
        if (line := event.line) is not None:
            with (self.log_dir / RUN_LOG).open("a", encoding="utf-8", errors="replace") as log:
                log.write(f"{time.strftime('%H:%M:%S')} {line}\n")
        self._emit(event.but(run=self.id))

    def _spend(self, usage: Usage, item: int | None) -> None:
        with self._lock:
            self._usage = self.journal.add_usage(item, usage)
        if usage.cost_usd is None and self.options.max_cost is not None:
            warning = "Warning: this agent reports no cost, so --max-cost cannot limit it."
            self.project.notify(warning)
