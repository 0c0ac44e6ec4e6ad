"""Everything that Ramet reports while it works, as typed events.

The core calls `project.emit(event)`, which stores the event and hands it to the front end's
listener. Other processes read the stored events with `ramet.service.events.follow`.

To add an event, add a class here. Its fields must be JSON values, and the start of its `kind` is
its topic. The topics `worktree` and `run` are public: they are the HTTP API's two streams.

Every command imports this module, so it does without `dataclasses`, which is slow to load.
"""

from collections.abc import Callable
from typing import Any, ClassVar, Literal, Self, dataclass_transform

_TYPES: dict[str, type["Event"]] = {}
_PROSE = ("text", "title", "subject", "reason", "name", "label", "error", "hint")
"""The fields that may hold a secret."""


@dataclass_transform()
class Event:
    """A subclass declares its fields as a dataclass does. Events can be pickled."""

    _fields: ClassVar[tuple[str, ...]]
    kind: str
    stored: bool
    """Whether other processes can see it."""
    run: str | None = None
    item: str | None = None
    """The run and the item that it is about. The run fills them in as the event passes."""

    def __init_subclass__(cls, kind: str, stored: bool = True) -> None:
        cls.kind, cls.stored, cls._fields = kind, stored, tuple(cls.__annotations__)
        _TYPES[kind] = cls

    def __init__(self, *values: Any, **named: Any) -> None:
        vars(self).update(zip(self._fields, values, strict=False), **named)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({vars(self)})"

    @property
    def line(self) -> str | None:
        """What a front end that shows only text says about it."""
        return None

    def but(self, **changes: Any) -> Self:
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **changes)
        return copy

    def masked(self, mask: Callable[[str], str]) -> Self:
        fields = vars(self)
        return self.but(**{name: mask(fields[name]) for name in _PROSE if fields.get(name)})

    def encode(self) -> tuple[str, dict[str, Any]]:
        """The name and the payload under which it is stored."""
        about = {"id": self.run, "run": self.run, "item": self.item}
        fields = {name: getattr(self, name) for name in self._fields}
        return self.kind, {name: value for name, value in about.items() if value} | fields


Listener = Callable[[Event], None]
"""Called from any thread."""


def decode(name: str, payload: dict[str, Any]) -> Event | None:
    """None for an event that only a newer Ramet knows."""
    topic, _, what = name.partition(".")
    if topic == "worktree":
        return WorktreeChanged(what, payload)
    if not (known := _TYPES.get(name)):
        return None
    return known(**{field: payload.get(field) for field in (*known._fields, "run", "item")})


def lines_to(notify: Callable[[str], None] | None) -> Listener:
    """A listener for a front end that shows only text."""

    def listen(event: Event) -> None:
        if notify and (line := event.line) is not None:
            notify(line)

    return listen


class Message(Event, kind="progress.message", stored=False):
    """A warning or a line of progress. Only runs store theirs: read-only commands warn too."""

    text: str

    @property
    def line(self) -> str:
        return self.text


class WorktreeChanged(Event, kind="worktree"):
    what: str
    """`create`, `remove`, `lock`, `unlock`, `merge`, `prune` or `repair`."""
    details: dict[str, Any]

    def encode(self) -> tuple[str, dict[str, Any]]:
        return f"worktree.{self.what}", self.details


class Install(Event, kind="progress.install"):
    ecosystem: str
    """Its label, with which `text` starts."""
    state: Literal["started", "ran", "skipped", "failed"]
    text: str


class GateStarted(Event, kind="gate.start"):
    commit: str
    subject: str
    log: str
    """The file that its output goes to."""

    @property
    def line(self) -> str:
        return f"Running the gate on {self.subject}."


class GateOutput(Event, kind="gate.output", stored=False):
    """Masked. Other processes read it from the log that `GateStarted` names."""

    text: str


class GateEnded(Event, kind="gate.end"):
    commit: str
    reason: str | None
    """Why it did not pass."""


class GateWaiting(Event, kind="gate.wait"):
    subject: str
    slots: int

    @property
    def line(self) -> str:
        return f"Waiting for a turn at the gate: this machine runs {self.slots} at a time."


class GateReused(Event, kind="gate.reuse"):
    """The gate does not run, because a check has seen the same tree pass."""

    commit: str
    subject: str
    age: str

    @property
    def line(self) -> str:
        return f"The gate passed on {self.subject} in a check {self.age} ago, and is not run again."


class LandingStarted(Event, kind="landing.start"):
    """A worktree was asked to land. Gate events follow, and then its `LandingEnded`."""

    name: str
    target: str | None


class LandingEnded(Event, kind="landing.end"):
    name: str
    outcome: dict[str, Any]
    """As `ramet merge --json` gives it."""

    def masked(self, mask: Callable[[str], str]) -> Self:
        fields = self.outcome.items()
        return self.but(outcome={k: mask(v) if isinstance(v, str) else v for k, v in fields})


class CheckChanged(Event, kind="check.change"):
    name: str
    state: str


class OperationChanged(Event, kind="landing.operation"):
    """A merge, check, sync or undo has started or ended in a server's background."""

    worktree: str
    name: str
    operation: str
    status: str


class SharedStateChanged(Event, kind="progress.shared_state"):
    """Something changed git's shared config, its hooks or the stash."""

    during: str
    text: str
    harmless: bool
    """Whether it was put back, and says nothing against the work."""

    @property
    def line(self) -> str:
        return f"Warning: during {self.during}, {self.text}"


class AgentChanged(Event, kind="agent.state"):
    """A started agent has a new state. A kill of its keeper, or a reboot, sends none."""

    worktree: str
    """Its id."""
    name: str
    """The worktree's."""
    agent: str
    state: str
    text: str
    """The start of its question, answer or error, as one printable line."""


# The work of a phase or of one item, wherever it runs.


class WorkStarted(Event, kind="progress.work_start"):
    title: str


class WorkEnded(Event, kind="progress.work_end"):
    pass


class StepStarted(Event, kind="progress.step_start"):
    number: int
    total: int
    label: str
    log: str
    """The name of its log file, in the folder of its run or item."""
    offset: int
    """Where its output begins in that file, which earlier tries have written to."""


class Output(Event, kind="progress.output", stored=False):
    """Masked. Other processes read it from the log that `StepStarted` names."""

    text: str


class Activity(Event, kind="progress.activity"):
    """One thing that an agent or a handler does."""

    text: str


class Spent(Event, kind="progress.spent"):
    """What one call of an agent used, as `Usage.to_dict` gives it."""

    usage: dict[str, Any]


class Conversing(Event, kind="progress.conversation"):
    """An agent has reported its conversation, as `Conversation.to_dict` gives it."""

    conversation: dict[str, Any]


class StepEnded(Event, kind="progress.step_end"):
    number: int
    label: str
    status: Literal["ok", "skipped", "failed", "stopped"]
    error: str | None
    usage: dict[str, Any]
    started_at: float
    finished_at: float


class ItemsCounted(Event, kind="progress.items", stored=False):
    """Repeated while a map runs. Other processes get each `ItemChanged`."""

    by_status: dict[str, int]


# Changes to a run's record. Each is stored in the same transaction as its change.


class RunStarted(Event, kind="run.start"):
    name: str


class RunWorktreeReady(Event, kind="run.worktree"):
    worktree: str
    branch: str | None
    base: str
    tip: None
    ending: None


class PhaseStarted(Event, kind="run.phase"):
    phase: str


class PhaseStepEnded(Event, kind="run.step"):
    phase: str
    number: int
    label: str
    status: str


class ItemChanged(Event, kind="run.item"):
    status: str
    error: str | None


class RunUsage(Event, kind="run.usage"):
    """The run's total so far."""

    usage: dict[str, Any]


class QuestionChanged(Event, kind="run.question"):
    text: str | None
    """What the run asks at its terminal. None once it waits no more."""


class RunEnded(Event, kind="run.end"):
    status: str
    finished_at: float
    error: str | None = None
    hint: str | None = None
    ending: str | None = None
