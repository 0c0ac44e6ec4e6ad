"""How far a sequence of steps has come.

A bookmark is a line appended to a file, not a row of the store: nothing that can wait for a lock
may stand between the end of a command and the record that it ended.

Running a list of steps from where it last stopped. Every phase and every item comes here.
"""

import codecs
import json
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from ramet.agents.results import AgentUnavailable, Usage
from ramet.process.command import OutputHandler
from ramet.workflow.format.step import Step
from ramet.workflow.steps.context import StepContext, StepResult
from ramet.workflow.steps.executor import run_step
from ramet.workflow.steps.frame import Frame
from ramet.workflow.steps.masking import Masker


class Position(NamedTuple):
    finished: int
    """How many steps are done."""
    variables: dict[str, Any]
    """Those that the steps have set."""
    command: dict[str, Any] | None = None
    """Set when the next step's command has succeeded, and only what follows it is left."""
    output: str = ""
    """Of the last finished step."""
    reached_at: float = 0
    costly: bool = False
    """Whether a finished step called an agent or took long."""

    @property
    def begun(self) -> bool:
        return self.finished > 0 or self.command is not None


class Bookmark:
    """Without a path it remembers nothing."""

    def __init__(self, path: Path | None = None, mask: Masker | None = None) -> None:
        self._path = path
        self._mask = mask or Masker()

    def read(self) -> Position:
        entry = last_entry(self._path) if self._path else None
        return Position(*self._mask.unseal(entry)) if entry else Position(0, {})

    def write(self, position: Position) -> None:
        if self._path:
            append_entry(self._path, self._mask.seal(list(position)))

    def forget(self) -> None:
        if self._path:
            self._path.unlink(missing_ok=True)


def append_entry(path: Path, entry: Any) -> None:
    with path.open("a", encoding="ascii") as file:
        file.write("\n" + json.dumps(entry))


def last_entry(path: Path) -> Any:
    """The last that is whole, since a kill may have cut one short. None if there is none."""
    entry = None
    with suppress(FileNotFoundError), path.open("rb") as file:
        for line in file:
            with suppress(ValueError):
                entry = json.loads(line)
    return entry


_KEPT_OUTPUT = 4000
_COSTLY_SECONDS = 5


class StepReport(NamedTuple):
    number: int
    label: str
    status: Literal["ok", "skipped", "failed", "stopped"]
    error: str | None
    usage: Usage
    started_at: float
    finished_at: float


class Reporter(Protocol):
    """Hears what a sequence does. All arguments are masked and can be pickled."""

    def step_started(self, number: int, total: int, label: str) -> None: ...

    def step_ended(self, report: StepReport) -> None: ...

    def activity(self, line: str) -> None: ...

    def output(self, text: str) -> None: ...

    def spent(self, usage: Usage) -> None: ...

    def remaining_cost(self) -> float | None:
        """What agents may still spend, or None without a limit."""


class Verdict(NamedTuple):
    """`stopped` means cancelled or out of money: unfinished, but not wrong."""

    status: Literal["ok", "failed", "stopped"]
    error: str | None = None
    output: str = ""
    log: str | None = None
    """The name of the failed step's log file."""


def run_sequence(
    steps: Sequence[Step],
    context: StepContext,
    reporter: Reporter,
    bookmark: Bookmark,
    log_name: str = "step",
) -> Verdict:
    """Run the steps that the bookmark does not show as done. Raises AgentUnavailable."""
    context = replace(
        context,
        on_output=_decoding(reporter.output),
        on_activity=reporter.activity,
        on_usage=reporter.spent,
        remaining_cost=reporter.remaining_cost,
    )
    given = dict(context.variables)
    position = bookmark.read()
    context.variables.update(position.variables)

    def command_done(record: dict[str, Any]) -> None:
        bookmark.write(position._replace(command=record))

    context.on_command_done = command_done
    for number, step in enumerate(steps[position.finished :], position.finished + 1):
        if context.cancel.is_set() or (not position.command and _unaffordable(step, reporter)):
            return Verdict("stopped")
        label, started = _label(step, context), time.time()
        reporter.step_started(number, len(steps), label)
        try:
            result = run_step(step, context, f"{log_name}-{number}", done=position.command)
        except AgentUnavailable as error:
            cause, usage = context.mask(error.message), error.usage
            reporter.step_ended(
                StepReport(number, label, "stopped", cause, usage, started, time.time())
            )
            raise
        status, output = _status(result), result.output[-_KEPT_OUTPUT:]
        if result.ok:
            changed = {
                name: value
                for name, value in context.variables.items()
                if name not in given or given[name] is not value
            }
            costly = position.costly or calls_agent([step]) or result.seconds > _COSTLY_SECONDS
            position = Position(
                number, changed, None, output or position.output, time.time(), costly
            )
            bookmark.write(position)
        elif status == "failed":
            # The command may have succeeded before a check failed; the whole step must run again.
            bookmark.write(position._replace(command=None))
        reporter.step_ended(
            StepReport(number, label, status, result.error, result.usage, started, time.time())
        )
        if status == "stopped":
            return Verdict("stopped")
        if status == "failed":
            cause = f"Step {number} ({label}) failed: {result.error}"
            return Verdict("failed", cause, output, result.log.name if result.log else None)
    return Verdict("ok", output=position.output)


def calls_agent(steps: Sequence[Step]) -> bool:
    """Whether the steps are sure to call an agent; a handler only may."""
    return any(step.kind in ("claude", "agent") for step in steps)


def _label(step: Step, context: StepContext) -> str:
    """A name shows its values; a command stays as it was written."""
    if step.name and "$" in step.name:
        name = context.mask(Frame.at_top(context).prose_quietly(step.name))
        return step.model_copy(update={"name": name}).label
    return context.mask(step.label)


def _unaffordable(step: Step, reporter: Reporter) -> bool:
    left = reporter.remaining_cost() if calls_agent([step]) else None
    return left is not None and left <= 0


def _status(result: StepResult) -> Literal["ok", "skipped", "failed", "stopped"]:
    if result.ok:
        return "skipped" if result.skipped else "ok"
    return "stopped" if result.cancelled or result.over_budget else "failed"


def _decoding(deliver: Callable[[str], None]) -> OutputHandler:
    """A character may straddle two chunks of one stream."""
    decoders = {
        stream: codecs.getincrementaldecoder("utf-8")("replace") for stream in ("stdout", "stderr")
    }
    return lambda stream, chunk: deliver(decoders[stream].decode(chunk))
