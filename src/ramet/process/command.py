"""Running one outside command with streamed output, a timeout and cancellation."""

import os
import selectors
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal

from ramet import platform
from ramet.errors import RametError
from ramet.process import records
from ramet.process.environment import TAGS_VARIABLE, with_tag
from ramet.process.tracking import stop_tagged

Stream = Literal["stdout", "stderr"]
OutputHandler = Callable[[Stream, bytes], None]

_CHUNK = 1 << 16
_POLL_SECONDS = 0.05
_RECORD_SECONDS = (0.1, 2.0)
"""How soon a running command's record is first brought up to date, and how rarely at most."""


class MissingProgram(RametError):
    """The command's program is not installed."""


@dataclass(frozen=True)
class CommandResult:
    exit_code: int
    """Negative for a signal."""
    stdout: bytes
    """The last `keep` bytes, like `stderr`."""
    stderr: bytes
    truncated: bool
    timed_out: bool
    cancelled: bool
    seconds: float

    @property
    def ok(self) -> bool:
        return self.exit_code == 0 and not self.timed_out and not self.cancelled

    @property
    def output(self) -> str:
        return (self.stdout + self.stderr).decode(errors="replace")


def run_command(
    argv: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    stdin: bytes | None = None,
    timeout: float | None = None,
    cancel: threading.Event | None = None,
    on_output: OutputHandler | None = None,
    log: Path | None = None,
    keep: int = 1 << 16,
    all_or_nothing: bool = False,
) -> CommandResult:
    """Run a command in its own session. Both streams go to `on_output` and are appended to `log`.

    A timeout, `cancel` or an exception stops it and its descendants. What a command that ends by
    itself leaves in the background lives on, until a tag in `env` is given to `stop_tagged`.
    With `all_or_nothing`, a command that prints more than `keep` bytes is stopped too.
    """
    tag = f"command-{os.urandom(8).hex()}"
    started = time.monotonic()
    tails: dict[Stream, bytearray] = {"stdout": bytearray(), "stderr": bytearray()}
    truncated = timed_out = cancelled = False
    with ExitStack() as stack:
        log_file = None
        if log:
            log.parent.mkdir(parents=True, exist_ok=True)
            log_file = stack.enter_context(log.open("ab", buffering=0))

        def deliver(stream: Stream, chunk: bytes) -> None:
            nonlocal truncated
            tail = tails[stream]
            tail += chunk
            if len(tail) > keep:
                del tail[: len(tail) - keep]
                truncated = True
            if log_file:
                log_file.write(chunk)
            if on_output:
                on_output(stream, chunk)

        child, record = _start_recorded(argv, cwd, with_tag(env, tag), stdin)
        record_at = _RECORD_SECONDS[0]
        pipes = _Pipes(child, deliver)
        stack.callback(pipes.abandon)
        try:
            while child.poll() is None:
                cancelled = cancel is not None and cancel.is_set()
                timed_out = timeout is not None and time.monotonic() - started > timeout
                if cancelled or timed_out or (truncated and all_or_nothing):
                    break
                if (elapsed := time.monotonic() - started) > record_at:
                    record = records.update(record)
                    record_at = elapsed + min(elapsed, _RECORD_SECONDS[1])
                pipes.pump(_POLL_SECONDS)
        finally:
            if child.returncode is None:
                record = records.update(record)
                stop_tagged(tag)
                child.wait()
            records.update(record, ended=True)
        pipes.drain()
    return CommandResult(
        child.returncode,
        bytes(tails["stdout"]),
        bytes(tails["stderr"]),
        truncated,
        timed_out,
        cancelled,
        time.monotonic() - started,
    )


def _start_recorded(
    argv: Sequence[str], cwd: Path, env: Mapping[str, str], stdin: bytes | None
) -> tuple[subprocess.Popen[bytes], records.Record]:
    """Where environments are hidden, the command waits until its record exists, and never runs if
    Ramet is killed before that. Otherwise a later Ramet could not find it, and would run it twice.
    """
    mark, tags = records.new_mark(), env[TAGS_VARIABLE].split()
    # A program that cannot be found is started as it is, which gives the usual error.
    found = _can_be_found(argv[0], cwd, env)
    if not found or platform.shows_environments():
        child = _start([*platform.marker(mark), *argv] if found else argv, cwd, env, stdin)
        return child, records.begin(tags, mark, child.pid)
    waiting, release = os.pipe()
    try:
        hold = ["/bin/sh", "-c", f'(read -r go) </dev/fd/{waiting} && exec "$@"', "sh"]
        child = _start([*hold, *argv], cwd, env, stdin, pass_fds=[waiting])
        record = records.begin(tags, mark, child.pid)
        os.write(release, b"\n")
    finally:
        os.close(waiting)
        os.close(release)
    return child, record


def _can_be_found(program: str, cwd: Path, env: Mapping[str, str]) -> bool:
    folders = [""] if os.sep in program else os.get_exec_path(env)
    files = (os.path.join(cwd, folder, program) for folder in folders)
    return any(os.path.isfile(file) and os.access(file, os.X_OK) for file in files)


def _start(
    argv: Sequence[str],
    cwd: Path,
    env: Mapping[str, str],
    stdin: bytes | None,
    pass_fds: Sequence[int] = (),
) -> subprocess.Popen[bytes]:
    with ExitStack() as stack:
        source: IO[bytes] | int = subprocess.DEVNULL
        if stdin is not None:
            import tempfile

            # A file, so that a child which never reads cannot block us.
            source = file = stack.enter_context(tempfile.TemporaryFile())
            file.write(stdin)
            file.seek(0)
        try:
            return subprocess.Popen(
                argv,
                cwd=cwd,
                env=env,
                stdin=source,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
                pass_fds=pass_fds,
            )
        except (OSError, ValueError) as error:
            if not cwd.is_dir():
                raise RametError(f"The directory {cwd} does not exist.", "Create it.") from None
            if isinstance(error, FileNotFoundError):
                raise MissingProgram(
                    f"'{argv[0]}' is not installed.", "Install it, or put it on PATH."
                ) from None
            raise RametError(f"Cannot start '{argv[0]}': {error}.", "Check the command.") from None


class _Pipes:
    def __init__(self, child: subprocess.Popen[bytes], deliver: OutputHandler) -> None:
        assert child.stdout and child.stderr
        self._child = child
        self._deliver = deliver
        self._files = {file.fileno(): file for file in (child.stdout, child.stderr)}
        self._selector = selectors.PollSelector()
        self._selector.register(child.stdout, selectors.EVENT_READ, "stdout")
        self._selector.register(child.stderr, selectors.EVENT_READ, "stderr")

    def pump(self, seconds: float | None) -> bool:
        """Deliver what arrives within the time, and say whether anything did."""
        if not self._files:
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(seconds)
            return False
        ready = self._selector.select(seconds)
        for key, _ in ready:
            if chunk := os.read(key.fd, _CHUNK):
                self._deliver(key.data, chunk)
            else:
                self._selector.unregister(key.fd)
                self._files.pop(key.fd).close()
        return bool(ready)

    def drain(self) -> None:
        """Take what the ended command wrote; bounded, as a background child may write forever."""
        for _ in range(32):
            if not self.pump(0):
                return

    def abandon(self) -> None:
        """Discard a background child's further output. A closed pipe would kill it."""

        def discard() -> None:
            while self._files:
                self.pump(None)

        self._deliver = lambda stream, chunk: None
        if self._files:
            threading.Thread(target=discard, daemon=True).start()
