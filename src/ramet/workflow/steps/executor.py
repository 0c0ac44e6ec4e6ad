"""Running one step with all its options. Every phase and every nested step comes through here.

1. `when` may skip the step.
2. The command runs. `retry` repeats it unchanged, so it comes before `on_failure`, which may
   change files and then run the command again.
3. Its output is captured, even after a failure, because handlers read it.
4. `on_exit_code` and `auto_commit` run. `commit_required` follows, so that it sees their commits.
5. `validate` may have the work fixed. `outputs` and `on_success` then see the final result.
"""

import os
import re
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from typing import Any

from ramet import telemetry
from ramet.agents import backoff
from ramet.agents.results import AgentUnavailable
from ramet.errors import RametError, from_os_error
from ramet.git.commit import commit_all
from ramet.text import count, printable
from ramet.workflow.format.options import Backoff, Retry
from ramet.workflow.format.step import Step
from ramet.workflow.steps import git_variables
from ramet.workflow.steps.commands import (
    MAX_CAPTURE_BYTES,
    capture,
    capture_names,
    handler_variables,
    run_program,
    run_prompt,
    run_script,
)
from ramet.workflow.steps.context import StepContext, StepLog, StepResult, Turns
from ramet.workflow.steps.files import open_for_step, write_file
from ramet.workflow.steps.frame import Frame, Outcome
from ramet.workflow.steps.loop import run_loop
from ramet.workflow.steps.validation import Validator, run_fix

_CAUSES = {
    "network": r"network|connection|unreachable|refused|could not resolve|\bECONN|\bENOTFOUND",
    "rate_limit": r"rate.?limit|too many requests|\b429\b",
    "server_error": r"server error|bad gateway|service unavailable|\b50[0-4]\b",
    "timeout": r"time[d ]*out",
}
_SKIPPED = Outcome()
_RECORDED_OUTPUT = 4000


def run_step(
    step: Step, context: StepContext, name: str = "step", done: dict[str, Any] | None = None,
    turns: Turns | None = None,
) -> StepResult:  # fmt: skip
    """Run a step, with its log in `name`.log. Raises AgentUnavailable; all else is a result.

    `done` is a record that `context.on_command_done` got: the command is then not run again.
    `turns` holds the conversation that an agent step continues.
    """
    started = time.monotonic()
    attributes = {"ramet.step.name": context.mask(step.label), "ramet.step.kind": step.kind}
    with (
        closing(StepLog(context, context.log_dir / f"{name}.log")) as log,
        telemetry.span("ramet.step", attributes) as span,
    ):
        outcome = _run(step, Frame.at_top(context, log), _Execution(step, context, done, turns))
        if not outcome.ok:
            log.note(f"[ramet] Failed: {outcome.error}")
            span["error.type"] = "timeout" if outcome.timed_out else "failed"
    return StepResult(
        ok=outcome.ok,
        error=outcome.error and context.mask(outcome.error),
        output=outcome.output,
        exit_code=outcome.exit_code,
        usage=log.usage,
        skipped=outcome is _SKIPPED,
        timed_out=outcome.timed_out and not outcome.ok,
        cancelled=not outcome.ok and (outcome.cancelled or context.cancel.is_set()),
        over_budget=outcome.over_budget,
        seconds=time.monotonic() - started,
        log=log.path,
        warnings=tuple(log.warnings),
        conversation=log.conversation,
    )


def _run_nested(steps: Sequence[Step], frame: Frame) -> Outcome:
    """The outcome of the first step that fails, or else of the last."""
    outcome = Outcome()
    for step in steps:
        frame.log.activity(step.label)
        if not (outcome := _run(step, frame, _Execution(step))).ok:
            break
    return outcome


def _run(step: Step, frame: Frame, execution: "_Execution") -> Outcome:
    try:
        outcome = execution.run(frame)
    except AgentUnavailable:
        raise
    except (RametError, OSError) as failure:
        error = failure if isinstance(failure, RametError) else from_os_error(failure)
        stop = "." * bool(error.hint and error.message[-1:].isalnum())
        outcome = Outcome(f"{error.message}{stop} {error.hint or ''}".strip())
    if outcome.ok or not step.continue_on_error or frame.halts(outcome):
        return outcome
    frame.log.warn(f"Going on after '{step.label}' failed: {outcome.error}")
    return replace(outcome, error=None)


class _Execution:
    """One pass through one step. Only a top-level step gets `top`, and is bookmarked."""

    def __init__(
        self, step: Step, top: StepContext | None = None, done: dict[str, Any] | None = None,
        turns: Turns | None = None,
    ) -> None:  # fmt: skip
        self._turns = turns or Turns()
        self._step = step
        self._done = done
        self._on_done = top.on_command_done if top else None
        self._tracks = bool(top and top.environment.tracks_steps)
        self._head: str = done["head"] if done else ""
        self._mark: git_variables.Mark | None = done["mark"] if done else None
        self._attempt = 1

    def run(self, outer: Frame) -> Outcome:
        step, context = self._step, outer.context
        if context.stopped:
            return outer.interruption()
        if step.kind == "analyze":
            outer.log.note("[ramet] Skipped: 'analyze' is not supported.")
            return _SKIPPED
        if step.when and not self._done and not outer.holds(step.when):
            outer.log.note(f"[ramet] Skipped, as this does not hold: {step.when}")
            return _SKIPPED
        frame = outer.enter(step)
        validator = Validator(step.validation, frame, _run_nested) if step.validation else None
        if self._done:
            outcome = Outcome(**self._done["outcome"])
            capture(step, outcome, frame)
            self._track(context)
        else:
            if step.commit_required or step.outputs:
                self._head = context.git.head()
            self._mark = git_variables.mark(context) if self._tracks else None
            outcome, gave_up = self._run_until_fixed(frame)
            if not outcome.ok:
                return self._after_failure(outcome, gave_up, frame) if gave_up else outcome
        failure = self._after_success(outcome, validator, frame)
        return outcome if failure.ok else replace(failure, output=failure.output or outcome.output)

    def _command(self, frame: Frame) -> Outcome:
        step = self._step
        if step.on_failure:
            frame = frame.exporting(TEST_ATTEMPT=str(self._attempt))
        outcome = _with_retries(lambda: _act(step, frame, self._turns), step.retry, frame)
        if outcome.ok and self._on_done:
            shorter = replace(outcome, output=outcome.output[-_RECORDED_OUTPUT:])
            record = asdict(outcome if step.on_success or step.on_exit_code else shorter)
            self._on_done({"head": self._head, "mark": self._mark, "outcome": record})
        capture(step, outcome, frame)
        return outcome

    def _run_until_fixed(self, frame: Frame) -> tuple[Outcome, str | None]:
        """The last outcome and, if the command itself failed for good, why it was given up."""
        handler = self._step.on_failure
        while True:
            outcome = self._command(frame)
            if outcome.ok or frame.halts(outcome):
                self._track(frame.context)
                return outcome, None
            if handler is None or self._attempt >= max(2, handler.runs):
                return outcome, self._attempts(outcome)
            if handler.steps:
                frame.log.activity(f"Failed ({outcome.error}); running on_failure")
            with frame.showing(self._shown(outcome, frame)):
                attempt = frame.exporting(TEST_ATTEMPT=str(self._attempt))
                fix, uncommitted = run_fix(handler, attempt, _run_nested)
            if not fix.ok:
                output = fix.output or outcome.output
                cause = f"{outcome.error}; then on_failure failed: {fix.error}"
                return replace(fix, error=cause, output=output), None
            if uncommitted:
                return outcome, f"{outcome.error}, and on_failure made no commit"
            if handler.runs == 1:
                return outcome, outcome.error
            self._attempt += 1
            frame.log.activity(f"Attempt {self._attempt} of {handler.runs}: {self._step.label}")

    def _attempts(self, outcome: Outcome) -> str:
        tries = f" (after {count(self._attempt, 'attempt')})" if self._attempt > 1 else ""
        return f"{outcome.error}{tries}"

    def _after_failure(self, outcome: Outcome, cause: str, frame: Frame) -> Outcome:
        step = self._step
        self._track(frame.context)
        listed = None if outcome.timed_out else step.on_exit_code.get(outcome.exit_code or 0)
        if listed and not (handled := self._handle("on_exit_code", listed, outcome, frame)).ok:
            return handled
        if step.on_failure.fail_workflow if step.on_failure else listed is None:
            return replace(outcome, error=cause)
        if listed is None:
            frame.log.warn(f"Going on after '{step.label}' failed: {cause}")
        self._commit(frame)
        return replace(outcome, error=None)

    def _after_success(
        self, outcome: Outcome, validator: Validator | None, frame: Frame
    ) -> Outcome:
        step, context = self._step, frame.context
        if not (it := self._handle("on_exit_code", step.on_exit_code.get(0), outcome, frame)).ok:
            return it
        self._commit(frame)
        if step.commit_required and context.git.head() == self._head:
            return Outcome("it made no commit, and has commit_required")
        self._on_done = None  # The record is of the first success.
        if validator and not (verdict := validator.enforce(lambda: self._command(frame))).ok:
            return verdict
        for name, output in step.outputs.items():
            glob = frame.prose(output.file_pattern)
            if file := git_variables.committed_file(context, self._head, glob):
                context.variables[f"{step.id}.{name}"] = file
            else:
                context.variables.pop(f"{step.id}.{name}", None)
                frame.log.warn(f"No committed file matches '{glob}' for ${{{step.id}.{name}}}.")
        if not (it := self._handle("on_success", step.on_success, outcome, frame)).ok:
            return it
        if validator or step.on_success:
            self._commit(frame)
        if validator or step.on_success or step.commits_by_itself or step.on_exit_code:
            self._track(context)
        return Outcome()

    def _handle(
        self, option: str, steps: Sequence[Step] | None, outcome: Outcome, frame: Frame
    ) -> Outcome:
        if not steps:
            return Outcome()
        with frame.showing(self._shown(outcome, frame)):
            result = _run_nested(steps, frame)
        return result if result.ok else replace(result, error=f"{option} failed: {result.error}")

    def _shown(self, outcome: Outcome, frame: Frame) -> dict[str, Any]:
        shown = handler_variables(self._step, outcome, self._attempt)
        return shown | (git_variables.since(frame.context, self._mark) if self._mark else {})

    def _track(self, context: StepContext) -> None:
        if self._mark:
            context.variables.update(git_variables.since(context, self._mark))

    def _commit(self, frame: Frame) -> None:
        step, context = self._step, frame.context
        if not step.commits_by_itself:
            return
        action = step.name or step.shell or step.claude or step.agent
        action = action or step.label.removeprefix("argv: ")
        subject = printable(context.mask(frame.prose_quietly(action)).strip().split("\n")[0][:72])

        def in_sandbox(argv: list[str], stdin: bytes) -> str | None:
            done = run_program(argv, replace(frame, cwd=context.tree), stdin=stdin)
            return None if done.ok else done.output.strip() or done.error

        confined = in_sandbox if context.sandbox else None
        with frame.committing:
            changed = context.changed_paths() if context.changed_paths else None
            commit_all(
                context.git, subject, env=frame.process_env, confined=confined, changed=changed
            )


def _policy(retry: Retry, attempts: int) -> backoff.Backoff:
    growth = retry.backoff or Backoff()
    return backoff.Backoff(
        attempts, growth.type, retry.initial_delay, retry.max_delay, growth.base,
        growth.increment, jitter=0.25 if retry.jitter else 0,
    )  # fmt: skip


def retry_delay(retry: Retry, failures: int) -> float:
    """The seconds to wait after this many failures."""
    return [0.0, *_policy(retry, failures + 1).delays()][-1]


def _with_retries(attempt: Callable[[], Outcome], retry: Retry | None, frame: Frame) -> Outcome:
    started, outcome = time.monotonic(), attempt()
    if retry is None:
        return outcome
    for number, delay in enumerate(_policy(retry, retry.attempts).delays(), 2):
        if outcome.ok or frame.halts(outcome) or not _is_covered(outcome, retry.retry_on):
            break
        if retry.retry_budget and time.monotonic() + delay - started > retry.retry_budget:
            break
        frame.log.activity(
            f"Failed ({outcome.error}); attempt {number} of {retry.attempts} in {delay:.3g} s"
        )
        backoff.wait(frame.context.seconds_left(delay) or 0, frame.context.cancel)
        if frame.context.stopped:
            return frame.interruption()
        outcome = attempt()
    return outcome


def _is_covered(outcome: Outcome, causes: list[str]) -> bool:
    text = f"{outcome.error}\n{outcome.output}"
    return not causes or any(
        int(cause) == outcome.exit_code
        if re.fullmatch("[0-9]{1,3}", cause) and int(cause) < 256
        else re.search(_CAUSES.get(cause, re.escape(cause)), text, re.IGNORECASE)
        for cause in causes
    )


def _act(step: Step, frame: Frame, turns: Turns) -> Outcome:
    """Run the step's action once, whatever its kind."""
    if step.write_file:
        return write_file(step.write_file, frame)
    if step.foreach:
        return run_loop(step.foreach, frame.within(step.timeout), _run_nested)
    if step.claude or step.agent:
        outcome = run_prompt(step, frame, turns)
        if step.output_file:
            with open_for_step(step.output_file, frame) as file:
                file.write(os.fsencode(outcome.stdout))
        return outcome
    keep = MAX_CAPTURE_BYTES if step.keeps_output or capture_names(step) else 0
    with ExitStack() as stack:
        copy = None
        if step.output_file:
            copy = stack.enter_context(open_for_step(step.output_file, frame))
        if step.argv:
            return run_program(step.argv, frame, step.timeout, keep, copy)
        return run_script(step.shell or "", frame, step.timeout, keep, copy)
