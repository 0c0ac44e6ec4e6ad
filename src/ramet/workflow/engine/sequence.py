"""Running a list of steps from where it last stopped. Every phase and every item comes here.

A bookmark is written as soon as a step's command has succeeded, and again when the whole step
has, so that resuming repeats no finished command. It is a line appended to a file, not a row of
the store: waiting for the store's lock would leave time for a kill between the command's end and
its record.
"""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ramet.agents.results import AgentUnavailable, Conversation
from ramet.events import StepEnded, StepStarted
from ramet.jobs.model import Verdict
from ramet.jobs.resume import append_entry, last_entry
from ramet.masking import Masker
from ramet.workflow.format.step import Step
from ramet.workflow.steps.context import StepContext, StepResult, Turns
from ramet.workflow.steps.executor import run_step
from ramet.workflow.steps.frame import Frame

_KEPT_OUTPUT = 4000
_COSTLY_SECONDS = 5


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
    conversation: dict[str, Any] | None = None
    """The latest conversation of any step."""
    unfinished: dict[str, Any] | None = None
    """The conversation that the next step has begun, and continues when it runs again."""
    failure: str | None = None
    """Why that step failed, if it did."""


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
            # A captured number may be a secret. The position's own numbers must stay readable.
            entry = [self._mask.seal(it, numbers=isinstance(it, dict)) for it in position]
            append_entry(self._path, entry)

    def forget(self) -> None:
        if self._path:
            self._path.unlink(missing_ok=True)


def run_sequence(
    steps: Sequence[Step], context: StepContext, bookmark: Bookmark, log_name: str = "step",
    continuing: Turns | None = None,
) -> Verdict:  # fmt: skip
    """Run the steps that the bookmark does not show as done. Raises AgentUnavailable.

    An agent step that has no conversation of its own yet goes on with `continuing`.
    """
    emit = context.project.emit
    given = dict(context.variables)
    position = bookmark.read()
    context.variables.update(position.variables)

    def command_done(record: dict[str, Any]) -> None:
        bookmark.write(position._replace(command=record))

    def conversing(conversation: Conversation) -> None:
        nonlocal position
        noted = conversation.to_dict()
        position = position._replace(conversation=noted, unfinished=noted, failure=None)
        bookmark.write(position)

    def ended(verdict: Verdict) -> Verdict:
        return verdict._replace(conversation=_conversation(position.conversation))

    context = replace(context, on_command_done=command_done)
    for number, step in enumerate(steps[position.finished :], position.finished + 1):
        if context.cancel.is_set() or (not position.command and _unaffordable(step, context)):
            return ended(Verdict("stopped"))
        label, started = _label(step, context), time.time()
        log = context.log_dir / f"{log_name}-{number}.log"
        emit(
            StepStarted(
                number, len(steps), label, log.name, log.stat().st_size if log.exists() else 0
            )
        )
        turns = Turns(_conversation(position.unfinished), on_change=conversing)
        turns.cause = position.failure or turns.cause
        if continuing:
            turns.conversation = turns.conversation or continuing.conversation
            turns.follow_up = continuing.follow_up
        try:
            result = run_step(step, context, log.stem, position.command, turns)
        except AgentUnavailable as error:
            cause, usage = context.mask(error.message), error.usage.to_dict()
            emit(StepEnded(number, label, "stopped", cause, usage, started, time.time()))
            raise
        status, output = _status(result), result.output[-_KEPT_OUTPUT:]
        if result.conversation:
            position = position._replace(conversation=result.conversation.to_dict())
        if result.ok:
            changed = {
                name: value
                for name, value in context.variables.items()
                if name not in given or given[name] is not value
            }
            costly = position.costly or calls_agent([step]) or result.seconds > _COSTLY_SECONDS
            position = Position(
                number, changed, None, output or position.output, time.time(), costly,
                position.conversation,
            )  # fmt: skip
            bookmark.write(position)
        elif status == "failed":
            # The command may have succeeded before a check failed; the whole step must run again.
            bookmark.write(position._replace(command=None, failure=result.error))
        emit(
            StepEnded(
                number, label, status, result.error, result.usage.to_dict(), started, time.time()
            )
        )
        if status == "stopped":
            return ended(Verdict("stopped"))
        if status == "failed":
            cause = f"Step {number} ({label}) failed: {result.error}"
            return ended(Verdict("failed", cause, output, result.log.name if result.log else None))
    return ended(Verdict("ok", output=position.output))


def _conversation(noted: dict[str, Any] | None) -> Conversation | None:
    return Conversation.from_dict(noted) if noted else None


def calls_agent(steps: Sequence[Step]) -> bool:
    """Whether the steps are sure to call an agent; a handler only may."""
    return any(step.kind in ("claude", "agent") for step in steps)


def _label(step: Step, context: StepContext) -> str:
    """A name shows its values; a command stays as it was written."""
    if step.name and "$" in step.name:
        name = context.mask(Frame.at_top(context).prose_quietly(step.name))
        return step.model_copy(update={"name": name}).label
    return context.mask(step.label)


def _unaffordable(step: Step, context: StepContext) -> bool:
    left = context.remaining_cost() if context.remaining_cost and calls_agent([step]) else None
    return left is not None and left <= 0


def _status(result: StepResult) -> Literal["ok", "skipped", "failed", "stopped"]:
    if result.ok:
        return "skipped" if result.skipped else "ok"
    return "stopped" if result.cancelled or result.over_budget else "failed"
