"""Work in a worktree: jobs, their attempts, and what a caller hands in to have them run.

A job is one piece of work, and may need other jobs. An attempt is one try at it, from one commit.
This package does not know what the work is. The caller supplies it as a `Work`, which may travel
to another machine, and stores what happens through a `Recorder`, which stays here.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from ramet.agents.results import Conversation, Usage
from ramet.errors import RametError
from ramet.events import Listener
from ramet.project import Project

if TYPE_CHECKING:
    from ramet.worktrees.model import Worktree

JobStatus = Literal[
    "pending",
    "running",
    "landing",  # Its work is done, and its commits wait in the queue.
    "landed",
    "empty",
    "uncommitted",  # It edited files but made no commit, so nothing of it lands.
    "failed",
    "conflict",
    "rejected",  # By the gate.
    "skipped",  # It failed, and the error policy keeps it off the dead-letter list.
]
UNFINISHED: tuple[JobStatus, ...] = ("pending", "running", "landing")
COLLECTED: tuple[JobStatus, ...] = ("landed", "empty")
"""All of the job's work is on the run's branch, so the jobs that need it may start."""
SUCCESSFUL: tuple[JobStatus, ...] = (*COLLECTED, "uncommitted")
DEAD_LETTERS: tuple[JobStatus, ...] = ("failed", "conflict", "rejected")

Tally = Mapping[str, int]
"""How many jobs have each status."""


def job_id(number: int) -> str:
    """The job's name in refs, log folders and JSON."""
    return f"item_{number}"


class Author(NamedTuple):
    """Who wrote a job's commits, and so is asked to repair them."""

    agent: str | None = None
    conversation: dict[str, Any] | None = None
    prompt: str = ""


class Repair(NamedTuple):
    """Commits that the queue has refused, and why."""

    head: str
    cause: str
    output: str = ""
    """The part of the gate's output that matters."""
    conflicts: Sequence[str] = ()
    """The files that conflict in the commit from which the repair starts."""


class Job(NamedTuple):
    """The fields from `base` on describe its latest attempt."""

    number: int
    label: str = ""
    status: JobStatus = "pending"
    needs: tuple[int, ...] = ()
    after: tuple[int, ...] = ()
    """It waits for these too, but runs whatever becomes of them."""
    attempts: int = 0
    repairs: int = 0
    base: str | None = None
    head: str | None = None
    snapshot: str | None = None
    leftovers: Sequence[str] = ()
    error: str | None = None
    author: Author | None = None
    repair: Repair | None = None


class Attempt(NamedTuple):
    job: int
    number: int
    """From 1. An interrupted attempt comes again with the same number and base."""
    base: str
    name: str
    """The name under which `ramet restore` knows what it leaves."""
    value: Any
    """The input of the work, such as a map's item."""
    rival: int = 0
    """From 1, if it is one of several that run under the same number, of which the best lands."""
    author: Author = Author()
    """The agent whose turn it is; for a repair, also its conversation and prompt."""
    repair: Repair | None = None
    """If set, `base` is the refused work merged with the new tip."""

    @property
    def key(self) -> str:
        """Its name in refs and files."""
        return f"{job_id(self.job)}-{self.number}" + (f"-{self.rival}" if self.rival else "")


RivalStatus = Literal[
    "pending",
    "finished",  # It has yet to be compared with the others.
    "passed",
    "failed",  # Its steps did.
    "empty",
    "duplicate",
    "protected",
    "conflict",
    "rejected",  # By the gate.
    "blocked",  # It fails the gate, and so does the tip without it.
]


class Rival(NamedTuple):
    """The record of one of a job's attempts under `--attempts`."""

    job: int
    number: int
    rival: int
    name: str
    agent: str | None = None
    status: RivalStatus = "pending"
    chosen: bool = False
    reason: str | None = None
    """Why it was chosen, or why not."""
    gate: Literal["passed", "failed"] | None = None
    score: float | None = None
    files: int = 0
    added: int = 0
    removed: int = 0
    seconds: float = 0
    usage: Usage = Usage()
    head: str | None = None
    snapshot: str | None = None
    leftovers: Sequence[str] = ()
    output: str = ""
    author: Author | None = None

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Rival":
        author = Author(*record["author"]) if record["author"] else None
        return cls(**record)._replace(usage=Usage.from_dict(record["usage"]), author=author)

    def to_record(self) -> dict[str, Any]:
        return self._asdict() | {"usage": self.usage.to_dict(), "author": list(self.author or ())}

    def to_dict(self) -> dict[str, Any]:
        shown = {k: v for k, v in self._asdict().items() if k not in ("job", "output", "author")}
        return shown | {"item": job_id(self.job), "usage": self.usage.to_dict()}


class Verdict(NamedTuple):
    """How work ended. `stopped` means cancelled or out of money: unfinished, but not wrong."""

    status: Literal["ok", "failed", "stopped"]
    error: str | None = None
    output: str = ""
    log: str | None = None
    """The name of the failed step's log file."""
    conversation: Conversation | None = None
    """Of the last agent that worked on it."""
    prompt: str = ""
    """What that agent was asked."""


class Result(NamedTuple):
    """How an attempt ended. Its commit and snapshot are in the run's repository."""

    status: Literal["ok", "failed", "stopped"]
    head: str
    snapshot: str | None = None
    """The id of the one that holds the leftovers and, unless the status is `ok`, the commits."""
    leftovers: Sequence[str] = ()
    output: str = ""
    error: str | None = None
    fatal: RametError | None = None
    """No other job can succeed either, so the run must stop."""
    conversation: Conversation | None = None
    """Of the last agent that worked on it. It is on the machine where the attempt ran."""
    prompt: str = ""


class Owner(NamedTuple):
    """The run that a set of jobs belongs to."""

    project: Project
    id: str
    worktree: "Worktree"
    """Its branch collects the jobs' commits."""
    target: str | None
    sandbox: bool
    directory: Path
    log_dir: Path
    cancel: threading.Event
    say: Callable[[str], None]
    remaining_cost: Callable[[], float | None]
    """What agents may still spend, or None without a limit."""

    def snapshot_name(self, job: int) -> str:
        return f"{self.worktree.name}-{job_id(job)}"


class Control(NamedTuple):
    """How an executor follows and stops one attempt."""

    listener: Listener
    cancel: threading.Event
    remaining_cost: Callable[[], float | None]
    log_dir: Path


class Place(NamedTuple):
    """Where an attempt runs, on whichever machine."""

    project: Project
    """Its events go to the attempt's listener."""
    worktree: "Worktree"
    env: dict[str, str]
    bookmark: Path | None
    """A file in which the work may note its progress, to go on from there after a kill."""
    changed_paths: Callable[[], list[str] | None]
    """All that a commit may have to add, where that is known. See `Worker.changed_paths`."""


class Progress(NamedTuple):
    """How far interrupted work had come."""

    reached_at: float
    worth_keeping: bool
    """Starting again would repeat something slow or paid for."""


class Work(Protocol):
    """What each job does. It can be pickled, and may hold secrets, so it is never stored."""

    @property
    def ecosystems(self) -> Sequence[str]:
        """The labels of those that it needs installed."""

    @property
    def provided(self) -> Sequence[str]:
        """The untracked files of the owner's worktree that it may read."""

    def perform(self, attempt: Attempt, place: Place, control: Control) -> Verdict:
        """Raises AgentUnavailable, which stops the run."""

    def progress(self, bookmark: Path) -> Progress | None:
        """What `perform` has noted there, if anything."""

    def mask(self, text: str) -> str: ...

    def on_worker(self, sandbox: bool) -> "Work":
        """The work as a cluster's worker runs it, with that machine's own secrets and sandbox."""


class Executor(Protocol):
    slots: int
    """How many threads may be in `run` at once."""

    def run(self, attempt: Attempt, listener: Listener) -> Result:
        """Run an attempt to its end, or until the run is cancelled. A RametError stops the run."""

    def close(self) -> None: ...


class Recorder(Protocol):
    """Stores and shows what becomes of jobs. Attempts' threads call it too."""

    def value(self, job: int) -> Any: ...

    def update(self, job: int, status: JobStatus, **fields: Any) -> None:
        """Store the status, with fields of `Job`, `output`, `started_at` and `finished_at`."""

    def rivals(self, job: Job) -> list[Rival]:
        """Those that are stored for the job's current attempt number."""

    def save_rivals(self, rivals: Sequence[Rival]) -> None: ...

    def listening(self, job: Job) -> AbstractContextManager[Listener]: ...

    def counted(self, tally: Tally) -> None: ...

    def settled(self, job: Job, tally: Tally) -> None:
        """The job has reached its last status."""


class Policy(Protocol):
    """What failures and costs mean for a run."""

    failed_status: JobStatus
    uncommitted_status: JobStatus
    """Of a job that leaves files but makes no commit."""

    def may_start(self) -> bool: ...

    def retry_delay(self, failures: int) -> float | None:
        """The seconds until a job that has failed this often runs again. None gives it up."""

    def gave_up(self, tally: Tally) -> str | None:
        """One more job has failed for good. Returns why the run must now stop, if it must."""
