"""What a step runs in, and what it gives back.

The record of one step and all that is nested in it. Only masked text gets in.
"""

import codecs
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from ramet.agents.results import Conversation, Usage
from ramet.events import Activity, Conversing, Output, Spent
from ramet.git.runner import Git
from ramet.masking import Masker
from ramet.process.command import Stream
from ramet.project import Project


@dataclass(frozen=True)
class RunEnvironment:
    """What a workflow gives all its steps. It holds secrets: pickle it, but never store it."""

    values: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Exported to steps and substituted in their text."""
    secret_names: frozenset[str] = frozenset()
    literal_names: frozenset[str] = frozenset()
    """The values that the author wrote out in the file."""
    declared: frozenset[str] = frozenset()
    """The names that captures, outputs and parameters may set."""
    tracks_steps: bool = False
    """Whether any step reads `${step.*}`, which costs git calls around every step."""

    @cached_property
    def mask(self) -> Masker:
        return Masker({name: self.values[name] for name in self.secret_names})


@dataclass
class Turns:
    """One step's conversation, which a retry of the step continues."""

    conversation: Conversation | None = None
    cause: str = "it was interrupted"
    """Why the step needs another turn."""
    on_change: Callable[[Conversation], None] | None = None
    follow_up: str | None = None
    """Said to the conversation once, in place of asking it to go on."""


@dataclass
class StepContext:
    """One sequence of steps in one worktree. Use it from one thread at a time."""

    project: Project
    tree: Path
    git_dir: Path
    branch: str | None
    env: Mapping[str, str]
    """The worktree's whole environment."""
    log_dir: Path
    variables: dict[str, Any] = field(default_factory=dict)
    """JSON values, which steps add to. A dotted name may be a key or a path into a value."""
    environment: RunEnvironment = field(default_factory=RunEnvironment)
    base: str | None = None
    """The commit from which `${workflow.*}` counts."""
    agent: str | None = None
    """Stands in for the agent of every `claude:` and `agent:` step."""
    sandbox: bool = False
    cancel: threading.Event = field(default_factory=threading.Event)
    deadline: float | None = None
    """By `time.monotonic()`: when the phase or item runs out of time."""
    remaining_cost: Callable[[], float | None] | None = None
    """Asked before each agent call."""
    on_command_done: Callable[[dict[str, Any]], None] | None = None
    """Gets a record as soon as a step's command has succeeded. `run_step` can go on from it."""
    target: str | None = None
    """The branch that the run began on, which is `${branch}` in conditions."""
    changed_paths: Callable[[], list[str] | None] | None = None
    """Tells all that a commit may have to add, where that is known."""

    @property
    def mask(self) -> Masker:
        return self.environment.mask

    @property
    def git(self) -> Git:
        """Git as steps see it: their settings keep provided files out of commits."""
        seen = {**self.env, **self.environment.values}
        prefixes = ("GIT_CONFIG_", "GIT_AUTHOR_", "GIT_COMMITTER_")
        settings = {name: value for name, value in seen.items() if name.startswith(prefixes)}
        return Git.at_root(self.tree).with_env(**settings)

    @property
    def out_of_time(self) -> bool:
        return self.deadline is not None and time.monotonic() >= self.deadline

    @property
    def stopped(self) -> bool:
        return self.cancel.is_set() or self.out_of_time

    def seconds_left(self, limit: float | None = None) -> float | None:
        """The shorter of `limit` and the time until the deadline."""
        if self.deadline is None:
            return limit
        left = max(0.0, self.deadline - time.monotonic())
        return left if limit is None else min(left, limit)

    def within(self, seconds: float | None) -> "StepContext":
        """The same context and variables, with a deadline at most this far away."""
        left = self.seconds_left(seconds)
        return self if left is None else replace(self, deadline=time.monotonic() + left)


@dataclass(frozen=True)
class StepResult:
    """All its text is masked."""

    ok: bool
    error: str | None = None
    """One line on why the step failed."""
    output: str = ""
    """The end of what the command printed, or the agent's answer."""
    exit_code: int | None = None
    usage: Usage = field(default_factory=Usage)
    skipped: bool = False
    timed_out: bool = False
    cancelled: bool = False
    over_budget: bool = False
    """An agent was stopped, or not started, for lack of money: the step is unfinished."""
    seconds: float = 0.0
    log: Path | None = None
    warnings: tuple[str, ...] = ()
    """What was also sent to `project.notify`."""
    conversation: Conversation | None = None
    """Of the last agent that it ran, in a handler or otherwise."""


TAIL_BYTES = 1 << 16


class StepLog:
    """Without a path it neither writes nor emits output. The threads of a `foreach` share it."""

    def __init__(self, context: StepContext, path: Path | None) -> None:
        self.path = path
        self.usage = Usage()
        self.warnings: list[str] = []
        self.conversation: Conversation | None = None
        self._context = context
        self._lock = threading.RLock()
        self._file: IO[bytes] | None = None
        self._mid_line = False
        # A character may straddle two chunks of one stream.
        decoder = codecs.getincrementaldecoder("utf-8")
        self._decoders = {"stdout": decoder("replace"), "stderr": decoder("replace")}
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("ab", buffering=0)

    def close(self) -> None:
        if self._file:
            self._file.close()

    def output(self, stream: Stream, masked: bytes) -> None:
        with self._lock:
            self._write(masked)
            if self.path:
                self._context.project.emit(Output(self._decoders[stream].decode(masked)))

    def note(self, text: str) -> None:
        """Text for the file alone."""
        line = self._context.mask(text).rstrip("\n").encode(errors="replace")
        with self._lock:
            self._write(b"\n" * self._mid_line + line + b"\n")

    def activity(self, line: str) -> None:
        self.note(f"[ramet] {line}")
        self._context.project.emit(Activity(self._context.mask(line)))

    def warn(self, message: str) -> None:
        message = self._context.mask(message)
        if message not in self.warnings:
            self.warnings.append(message)
            self.note(f"[ramet] Warning: {message}")
            self._context.project.notify(f"Warning: {message}")

    def spend(self, usage: Usage) -> None:
        with self._lock:
            self.usage += usage
            if usage:
                self._context.project.emit(Spent(usage.to_dict()))

    def converse(self, conversation: Conversation) -> None:
        self.conversation = conversation
        self._context.project.emit(Conversing(conversation.to_dict()))

    def _write(self, data: bytes) -> None:
        self._mid_line = not data.endswith(b"\n")
        if self._file:
            self._file.write(data)


class Tail:
    """The last bytes of a stream."""

    def __init__(self, size: int = TAIL_BYTES) -> None:
        self._size = size
        self._data = bytearray()
        self.cut = False

    def add(self, chunk: bytes) -> None:
        self._data += chunk
        if len(self._data) > self._size:
            del self._data[: -self._size]
            self.cut = True

    @property
    def text(self) -> str:
        return self._data.decode(errors="replace").replace("\0", "")
