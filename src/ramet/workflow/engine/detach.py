"""Driving a run in a process of its own, which outlives the terminal.

1. The request goes to the new process on a pipe, so that no secret is in a file or an argument,
   and inputs that were read from stdin need not be read again.
2. That process reports on another pipe until the run has its worktree. A refusal therefore reaches
   the caller just as it does without detaching.
3. From then on it is an ordinary unattended run, which others follow through its record and logs.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

from ramet import events
from ramet.errors import RametError, from_os_error
from ramet.process.detached import interrupt_once, start_module
from ramet.project import Project
from ramet.workflow.runs import RUN_LOG, Run, find_run, log_directory


def detach(project: Project, drive: Callable[..., Run], request: object) -> Run:
    """Have `drive(project, request)` called in the background. Returns once the run is going."""
    child = start_module(__name__, cwd=os.getcwd(), pipe=subprocess.PIPE)
    assert child.stdin and child.stdout
    with child.stdout, suppress(EOFError, BrokenPipeError):
        with child.stdin:
            pickle.dump((project.repo.here.cwd, drive, request), child.stdin)
        try:
            while True:
                match pickle.load(child.stdout):
                    case "line", text:
                        project.notify(text)
                    case "run", run_id:
                        return find_run(project, run_id)
                    case "error", kind, fields:
                        error = kind.__new__(kind, fields["message"])
                        vars(error).update(fields)
                        raise error
        except KeyboardInterrupt:
            child.terminate()  # The user was never told of the run, so it must not go on.
            raise
    raise RametError("The run's process ended as it started.", "Try it without --detach.")


class _Caller:
    """The process that waits for the run to start. It is released once."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe, self._lock = pipe, threading.Lock()

    def tell(self, *message: Any, last: bool = False) -> None:
        with self._lock, suppress(OSError):
            if not self._pipe.closed:
                pickle.dump(message, self._pipe)
                self._pipe.close() if last else self._pipe.flush()


def _main() -> None:
    path, drive, request = pickle.load(sys.stdin.buffer)
    caller = _Caller(os.fdopen(os.dup(1), "wb"))
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    os.dup2(nowhere, 1)

    def listen(event: events.Event) -> None:
        if isinstance(event, events.RunWorktreeReady) and event.run:
            with (log_directory(project, event.run) / RUN_LOG).open("ab") as log:
                os.dup2(log.fileno(), 2)  # Where a bug's traceback can be found.
            caller.tell("run", event.run, last=True)
        elif event.line is not None:
            caller.tell("line", event.line)

    interrupt_once()
    try:
        project = Project(path).heard_by(listen)
        caller.tell("run", drive(project, request).id, last=True)
    except (RametError, OSError) as caught:
        error = from_os_error(caught) if isinstance(caught, OSError) else caught
        caller.tell("error", type(error), vars(error), last=True)


if __name__ == "__main__":
    _main()
