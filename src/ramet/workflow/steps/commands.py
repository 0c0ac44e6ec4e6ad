"""A step's command: running a script, a program or a prompt, and capturing what it printed.

Output streams through to the log, so memory stays flat however much a command prints.
"""

import os
import re
import signal
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import IO, Any

from ramet import telemetry
from ramet.agents.catalogue import find_agent
from ramet.agents.hooks import hook_options
from ramet.agents.results import AgentUnavailable, Conversation
from ramet.agents.run import going_on, run_agent
from ramet.agents.sandbox import sandboxed
from ramet.agents.warnings import warning_hooks, warning_of_collisions
from ramet.agents.watch import watching_outside
from ramet.errors import InvalidInput, RametError
from ramet.process.command import CommandResult, MissingProgram, Stream, run_command
from ramet.telemetry.agent_usage import usage_attributes
from ramet.text import format_size, printable
from ramet.workflow.format.options import Streams
from ramet.workflow.format.step import Step
from ramet.workflow.language.shell import render_script
from ramet.workflow.language.values import as_number, parse_json
from ramet.workflow.steps.context import TAIL_BYTES, Tail, Turns
from ramet.workflow.steps.frame import MAX_ARGUMENT_BYTES, Frame, Outcome

SHELL = "/bin/sh"
MAX_CAPTURE_BYTES = 16 << 20
PROMPTS = "ramet.prompts"
"""A variable that collects the first prompts, if a caller has set it to a list."""
_KEPT_PROMPTS = 5
_SCRIPT_FROM_STDIN = 'eval "$(command -p cat)"'
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def run_script(
    script: str,
    frame: Frame,
    timeout: float | None = None,
    keep: int = 0,
    copy: IO[bytes] | None = None,
    all_or_nothing: bool = False,
) -> Outcome:
    """`keep` is how many bytes of each stream the outcome holds; `copy` gets masked stdout."""
    code = render_script(script, frame.scope)
    data = os.fsencode(code)
    # A command line has a size limit, and other users can read the secrets in it.
    if len(data) > MAX_ARGUMENT_BYTES or (frame.context.mask and code != script):
        argv, stdin = [SHELL, "-c", _SCRIPT_FROM_STDIN, "sh"], data
    else:
        argv, stdin = [SHELL, "-c", "--", code, "sh"], None
    return run_program(argv, frame, timeout, keep, copy, stdin, all_or_nothing)


def run_program(
    argv: Sequence[str],
    frame: Frame,
    timeout: float | None = None,
    keep: int = 0,
    copy: IO[bytes] | None = None,
    stdin: bytes | None = None,
    all_or_nothing: bool = False,
) -> Outcome:
    context, env = frame.context, frame.process_env
    sink = _Sink(frame, copy)
    with ExitStack() as stack:
        if context.sandbox:
            argv, env = stack.enter_context(
                sandboxed(
                    context.project, argv, tree=context.tree, git_dir=context.git_dir,
                    branch=context.branch, env=env,
                )
            )  # fmt: skip
        stack.callback(sink.flush)
        try:
            done = run_command(
                argv, cwd=frame.cwd, env=env, stdin=stdin, timeout=context.seconds_left(timeout),
                cancel=context.cancel, on_output=sink.feed, keep=keep,
                all_or_nothing=all_or_nothing,
            )  # fmt: skip
        except MissingProgram as missing:
            return Outcome(missing.message, exit_code=127)
    output = sink.both.text
    if sink.both.cut and frame.log.path:
        output = f"[The beginning is left out. All of it is in {frame.log.path}]\n{output}"
    return Outcome(
        _cause(done, timeout, sink.errors.text),
        done.exit_code if done.exit_code >= 0 else 128 - done.exit_code,
        # Undecodable bytes survive the way back into a script, as they do in a file name.
        os.fsdecode(done.stdout),
        os.fsdecode(done.stderr),
        output,
        sink.errors.text,
        done.truncated,
        done.seconds,
        done.timed_out,
        done.cancelled,
    )


def output_of(script: str, frame: Frame, purpose: str, timeout: float, limit: int) -> bytes:
    """What a command prints for Ramet itself to read. It is neither shown nor logged."""
    outcome = run_script(script, frame.unheard(), timeout, limit, all_or_nothing=True)
    named = frame.context.mask(f"The command for {purpose} ({printable(script.strip()[:80])})")
    if outcome.cut:
        raise RametError(f"{named} printed more than {format_size(limit)}.", "Make it print less.")
    if outcome.timed_out:
        hint = "It must end by itself. If it is only slow, let a setup step write it to a file."
        raise RametError(f"{named} failed: {outcome.error}", hint)
    if not outcome.ok:
        raise RametError(f"{named} failed: {outcome.error}", "Try it in the run's worktree.")
    return os.fsencode(outcome.stdout)


def _cause(done: CommandResult, timeout: float | None, errors: str) -> str | None:
    if done.ok:
        return None
    if done.cancelled:
        return "cancelled"
    if done.timed_out:
        own_limit = timeout is not None and done.seconds >= timeout
        return f"timed out after {timeout:g} s" if own_limit else "timed out"
    how = f"exit code {done.exit_code}"
    if done.exit_code < 0:
        with suppress(ValueError):
            how = f"killed by {signal.Signals(-done.exit_code).name}"
    last_line = errors.strip().rpartition("\n")[2].strip()
    return f"{how}: {printable(last_line[:300])}" if last_line else how


class _Sink:
    def __init__(self, frame: Frame, copy: IO[bytes] | None) -> None:
        self.both, self.errors = Tail(), Tail()
        self._log = frame.log
        self._copy = copy
        mask = frame.context.mask
        self._masks = {"stdout": mask.stream(), "stderr": mask.stream()}

    def feed(self, stream: Stream, chunk: bytes) -> None:
        self._deliver(stream, self._masks[stream].feed(chunk))

    def flush(self) -> None:
        self._deliver("stdout", self._masks["stdout"].flush())
        self._deliver("stderr", self._masks["stderr"].flush())

    def _deliver(self, stream: Stream, masked: bytes) -> None:
        if not masked:
            return
        self.both.add(masked)
        if stream == "stderr":
            self.errors.add(masked)
        elif self._copy:
            self._copy.write(masked)
        self._log.output(stream, masked)


def run_prompt(step: Step, frame: Frame, turns: Turns) -> Outcome:
    """Also warns of what changed outside the worktree while the agent ran."""
    context, log, project = frame.context, frame.log, frame.context.project
    name = context.agent or ("claude" if step.claude else project.settings.agent)
    prompt = frame.prose(step.claude or step.agent or "")
    budget = context.remaining_cost() if context.remaining_cost else None
    if budget is not None and budget <= 0:
        return Outcome("the cost limit was reached", over_budget=True)
    log.note(f"[ramet] Prompt for {name}: {context.mask(prompt)[:TAIL_BYTES]}")
    if (asked := context.variables.get(PROMPTS)) is not None and context.mask(prompt) not in asked:
        context.variables[PROMPTS] = [*asked, context.mask(prompt)][:_KEPT_PROMPTS]

    def note(conversation: Conversation) -> None:
        turns.conversation = conversation
        if turns.on_change:
            turns.on_change(conversation)
        log.converse(conversation)

    def warn(change: str) -> None:
        log.warn(f"Outside the worktree, while an agent ran: {change}")

    started = time.monotonic()
    try:
        agent = find_agent(project.settings, name)
        with (
            watching_outside(project, warn),
            telemetry.span("ramet.agent") as attributes,
            warning_of_collisions(project, agent, context.git_dir, mask=context.mask),
        ):
            result = run_agent(
                project, name, prompt, cwd=frame.cwd, git_dir=context.git_dir,
                branch=context.branch, env=frame.process_env,
                timeout=context.seconds_left(step.timeout), cancel=context.cancel,
                on_activity=log.activity, transcript=log.path and log.path.with_suffix(".jsonl"),
                mask=context.mask, sandbox=context.sandbox, max_cost=budget,
                conversation=turns.conversation, on_conversation=note,
                follow_up=turns.follow_up or going_on(prompt, turns.cause),
                options=hook_options(agent, warning_hooks(project, context.git_dir), frame.cwd),
            )  # fmt: skip
            attributes.update(usage_attributes(name, result.usage))
    except AgentUnavailable as error:
        log.spend(error.usage)
        error.usage = log.usage
        raise
    log.spend(result.usage)
    log.note(result.text)
    turns.follow_up = None
    turns.cause = result.error or "its work did not pass the step's checks"
    return Outcome(
        None if result.ok else result.error or "the agent failed",
        result.exit_code or int(not result.ok),
        stdout=result.text,
        output=(result.text or result.error or "")[-TAIL_BYTES:],
        errors=result.error or "",
        seconds=time.monotonic() - started,
        timed_out=result.timed_out,
        cancelled=result.cancelled,
        over_budget=result.over_budget,
    )


def capture_names(step: Step) -> list[str]:
    names = [*step.also_capture, *filter(None, [step.capture])]
    if isinstance(step.capture_output, str):
        names.append(step.capture_output)
    elif step.capture_output:
        names += _usual_names(step)
    return names


def _usual_names(step: Step) -> list[str]:
    return ["claude.output", "agent.output"] if step.claude or step.agent else ["shell.output"]


def capture(step: Step, outcome: Outcome, frame: Frame) -> None:
    """A failed command's output is captured too, for its handlers; it need not fit the format."""
    if not (names := capture_names(step)):
        return
    streams = step.capture_streams or Streams()
    text = outcome.stdout * streams.stdout + outcome.stderr * streams.stderr
    if not outcome.ok and not step.capture_streams and not text.strip():
        text = outcome.stderr  # Compilers and linters say it all there.
    value: Any = (text := text.replace("\0", "").rstrip("\r\n"))
    if outcome.cut:
        limit = format_size(MAX_CAPTURE_BYTES)
        if step.capture_format != "string" and outcome.ok:
            raise InvalidInput(f"The output is larger than {limit}.", "Use output_file.")
        frame.log.warn(f"{names[0]} holds only the last {limit} of the output.")
    try:
        value = _formatted(text, step.capture_format, outcome)
    except ValueError as error:
        if outcome.ok:
            start = printable(frame.context.mask(text)[:60])
            raise InvalidInput(
                f"Cannot capture '{start}' as {step.capture_format}: {error}.",
                "Print nothing else, or change capture_format.",
            ) from None
    variables = frame.context.variables
    for name in names:
        variables[name] = value
        about = {
            "stderr": outcome.errors.rstrip("\r\n"),
            "exit_code": outcome.exit_code,
            "success": outcome.ok,
            "duration": round(outcome.seconds, 3),
        }
        for field, detail in about.items():
            variables[f"{name}.{field}"] = detail
            if isinstance(value, dict) and field in value:  # The value's own field wins.
                del variables[f"{name}.{field}"]
    if step.capture_output:
        variables["CAPTURED_OUTPUT"] = text


def _formatted(text: str, wanted: str, outcome: Outcome) -> Any:
    match wanted:
        case "json":
            fenced = re.fullmatch(r"\s*```(?:json)?\n(.*)```\s*", text, re.DOTALL)  # Agents do it.
            return parse_json(fenced[1] if fenced else text.removeprefix("\ufeff"))
        case "lines":
            return [line.removesuffix("\r") for line in text.split("\n")] if text else []
        case "number":
            if (number := as_number(text)) is None:
                raise ValueError("it is not one")
            return number
        case "boolean":
            return _BOOLEANS.get(text.strip().lower(), outcome.ok)
    return text


def handler_variables(step: Step, outcome: Outcome, attempt: int) -> dict[str, Any]:
    """What `on_failure`, `on_success` and `on_exit_code` steps know of the command."""
    output, errors = outcome.output.rstrip("\r\n"), outcome.errors.rstrip("\r\n")
    if outcome.timed_out:
        output = f"{output}\n[The command {outcome.error}]".lstrip("\n")
    return {
        **dict.fromkeys(("shell.output", "test.output", *_usual_names(step)), output),
        **dict.fromkeys(
            ("shell.exit_code", "test.exit_code", "error.exit_code"), outcome.exit_code
        ),
        **dict.fromkeys(("shell.attempt", "test.attempt"), attempt),
        "shell.stderr": errors,
        "error.message": outcome.error,
    }
