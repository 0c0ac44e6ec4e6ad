"""How a front end follows a run and answers its questions.

What all phases of one run share while a process drives it.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from ramet import telemetry
from ramet.agents.results import Usage
from ramet.errors import RametError
from ramet.events import Activity, Event, Output, Spent, StepEnded, StepStarted
from ramet.project import Project
from ramet.text import printable
from ramet.workflow.engine.journal import Journal, Notes
from ramet.workflow.engine.options import RunOptions
from ramet.workflow.engine.sequence import Bookmark
from ramet.workflow.format.models import Workflow
from ramet.workflow.runs import (
    RUN_LOG,
    ItemCounts,
    RunStatus,
    item_id,
    log_directory,
    run_directory,
)

if TYPE_CHECKING:
    from ramet.setup.detect.scan import Ecosystem

Choice = Literal["merge", "squash", "keep", "discard"]


class Proposal(NamedTuple):
    """What a finished run would land."""

    branch: str
    target: str | None
    commit_count: int
    commits: list[str]
    """The newest few, one line each."""
    diffstat: str
    custom_merge: bool
    """Merging means running the workflow's own `merge:` steps."""
    squash: bool
    """The run was asked to land as one commit."""


class Observer:
    """Shows nothing and asks nobody. Calls come from any thread; questions from the caller's.

    The run's messages go to `project.notify`. `item` is None for the run's own worktree.
    """

    def activity(self, item: str | None, doing: str | None) -> None:
        """What an item or the run does now; None once it does nothing."""

    def output(self, item: str | None, text: str) -> None:
        """Some of a step's output, with secrets masked."""

    def counted(self, items: ItemCounts) -> None:
        """The map's items changed state."""

    def spent(self, total: Usage) -> None:
        """An agent reported what it used."""

    def choose_ecosystems(self, tree: Path) -> "list[Ecosystem] | None":
        """Whose dependencies to install, when no set-up mode decides. None if nobody answers."""
        return None

    def decide(self, proposal: Proposal) -> Choice:
        return "keep"


class RunStopped(RametError):
    """The run cannot go on now. It is kept, and can be resumed."""

    def __init__(self, status: RunStatus, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint)
        self.status = status


class Session:
    def __init__(
        self,
        project: Project,
        run_id: str,
        workflow: Workflow,
        options: RunOptions,
        journal: Journal,
        observer: Observer,
    ) -> None:
        self.id = run_id
        self.workflow = workflow
        self.options = options
        self.journal = journal
        self.observer = observer
        self.cancel = threading.Event()
        self.notes = Notes(**journal.read("notes"))
        self.directory = run_directory(project, run_id)
        self.log_dir = log_directory(project, run_id)
        self.project = project.variant(self._warn)
        """Its messages are masked, logged, and given only once."""
        self._notify = project.notify
        self._warned: set[str] = set()
        self._usage = Usage.from_dict(journal.read("usage"))
        self._lock = threading.Lock()
        self.log_dir.mkdir(parents=True, exist_ok=True)
        (self.directory / "bookmarks").mkdir(exist_ok=True)

    @property
    def sandbox(self) -> bool:
        return self.options.sandbox or self.project.settings.sandbox

    def say(self, message: str) -> None:
        """Tell the user, and the run's log."""
        message = self.journal.mask(message)
        with (self.log_dir / RUN_LOG).open("a", encoding="utf-8", errors="replace") as log:
            log.write(f"{time.strftime('%H:%M:%S')} {message}\n")
        self._notify(message)

    def bookmark(self, name: str) -> Bookmark:
        return Bookmark(self.directory / "bookmarks" / name, self.journal.mask)

    @contextmanager
    def phase(self, name: str) -> Iterator[dict[str, Any]]:
        self.journal.update("run.phase", phase=name)
        try:
            with telemetry.span("ramet.phase", {"ramet.phase": name}) as attributes:
                yield attributes
        finally:
            self.observer.activity(None, None)

    def spend(self, usage: Usage, item: int | None = None) -> None:
        if not usage:
            return
        with self._lock:
            self._usage = self.journal.add_usage(item, usage)
            self.observer.spent(self._usage)
        if usage.cost_usd is None and self.options.max_cost is not None:
            self._warn("Warning: this agent reports no cost, so --max-cost cannot limit it.")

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

    def _warn(self, message: str) -> None:
        # Parallel items notice the same things.
        with self._lock:
            if message in self._warned:
                return
            self._warned.add(message)
        self.say(message)


class Recorder:
    """Hears the events of a phase or of one item, and feeds the store and the observer."""

    def __init__(
        self, session: Session, phase: str, item: int | None = None, title: str = ""
    ) -> None:
        self._session, self._phase, self._item, self._title = session, phase, item, title
        self._id = None if item is None else item_id(item)

    def hear(self, event: Event) -> None:
        session, is_phase = self._session, self._item is None
        match event:
            case StepStarted(number=number, total=total, label=label):
                if is_phase:
                    session.say(f"[{self._title or self._phase} {number}/{total}] {label}")
                self._show(label)
            case StepEnded():
                session.journal.add_step(self._phase, self._item, event)
                if is_phase and event.status == "skipped":
                    session.say("  skipped")
                elif is_phase and (usage := Usage.from_dict(event.usage)):
                    session.say(f"  {usage.describe()}")
            case Activity(text=text):
                self._show(text)
                session.observer.output(self._id, f"· {printable(text)}\n")
            case Output(text=text):
                session.observer.output(self._id, text)
            case Spent():
                session.spend(Usage.from_dict(event.usage), self._item)
            case _:
                session.project.emit(event)

    def _show(self, doing: str) -> None:
        title = f"{self._title}: " if self._id else ""
        self._session.observer.activity(self._id, title + printable(doing))
