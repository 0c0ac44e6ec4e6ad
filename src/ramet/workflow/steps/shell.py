"""Running a script or a program. Its output streams through, so memory stays flat."""

import os
import signal
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import IO

from ramet.agents.sandbox import sandboxed
from ramet.errors import RametError
from ramet.process.command import CommandResult, MissingProgram, Stream, run_command
from ramet.text import format_size, printable
from ramet.workflow.language.shell import render_script
from ramet.workflow.steps.frame import MAX_ARGUMENT_BYTES, Frame, Outcome
from ramet.workflow.steps.log import Tail

SHELL = "/bin/sh"
MAX_CAPTURE_BYTES = 16 << 20
_SCRIPT_FROM_STDIN = 'eval "$(command -p cat)"'


def run_script(
    script: str,
    frame: Frame,
    timeout: float | None = None,
    keep: int = 0,
    copy: IO[bytes] | None = None,
) -> Outcome:
    """`keep` is how many bytes of each stream the outcome holds; `copy` gets masked stdout."""
    code = render_script(script, frame.scope)
    data = os.fsencode(code)
    # A command line has a size limit, and other users can read the secrets in it.
    if len(data) > MAX_ARGUMENT_BYTES or (frame.context.mask and code != script):
        return run_program(
            [SHELL, "-c", _SCRIPT_FROM_STDIN, "sh"], frame, timeout, keep, copy, data
        )
    return run_program([SHELL, "-c", "--", code, "sh"], frame, timeout, keep, copy)


def run_program(
    argv: Sequence[str],
    frame: Frame,
    timeout: float | None = None,
    keep: int = 0,
    copy: IO[bytes] | None = None,
    stdin: bytes | None = None,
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
    outcome = run_script(script, frame.unheard(), timeout, limit)
    named = frame.context.mask(f"The command for {purpose} ({printable(script.strip()[:80])})")
    if not outcome.ok:
        raise RametError(f"{named} failed: {outcome.error}", "Try it in the run's worktree.")
    if outcome.cut:
        raise RametError(f"{named} printed more than {format_size(limit)}.", "Make it print less.")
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
