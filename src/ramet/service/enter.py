"""`in`, `env` and `cd`: a person's own commands, with a worktree's ports and tools."""

import os
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ramet.errors import RametError
from ramet.process.applied import APPLIED_VARIABLE, noting_changes, taken_back
from ramet.process.environment import inherited_environment
from ramet.project import Project
from ramet.setup.install.activate import activated
from ramet.worktrees.environment import worktree_variables
from ramet.worktrees.model import Worktree
from ramet.worktrees.registry import require_present

__all__ = ["APPLIED_VARIABLE", "taken_back"]

_KEPT_OUTPUT = 1 << 20
_LONGEST_LINE = 1 << 16


class Ran(NamedTuple):
    name: str
    exit_code: int
    output: str
    """The end of what it printed."""


def shell_environment(project: Project, worktree: Worktree) -> dict[str, str]:
    """This process's variables with the worktree's applied, in place of any other worktree's.

    They carry no process tag, so removing the worktree never ends a person's shell or editor.
    """
    before = taken_back(inherited_environment())
    if worktree.kind == "foreign":
        return before
    after = activated(worktree.path, before | worktree_variables(project, worktree))
    return noting_changes(before, after)


def run_in_each(
    project: Project,
    worktrees: Sequence[Worktree],
    argv: Sequence[str],
    on_line: Callable[[Worktree, str, bytes], None],
    parallel: int | None = None,
) -> list[Ran]:
    """By default in all at once, since servers never end. `on_line` is also told the stream."""
    from concurrent.futures import ThreadPoolExecutor

    from ramet.process.command import run_command

    cancel = threading.Event()

    def run(worktree: Worktree) -> Ran:
        unfinished = {"stdout": b"", "stderr": b""}

        def relay(stream: str, chunk: bytes) -> None:
            *lines, rest = (unfinished[stream] + chunk).split(b"\n")
            unfinished[stream] = rest if len(rest) < _LONGEST_LINE else b""
            for line in lines if len(rest) < _LONGEST_LINE else (*lines, rest):
                on_line(worktree, stream, line)

        try:
            require_present(worktree)
            env = shell_environment(project, worktree) | {"PWD": str(worktree.path)}
            done = run_command(
                argv, cwd=worktree.path, env=env, cancel=cancel, on_output=relay, keep=_KEPT_OUTPUT
            )
        except RametError as error:
            on_line(worktree, "stderr", os.fsencode(error.message))
            return Ran(worktree.name, 127, error.message)
        for stream, rest in unfinished.items():
            if rest:
                on_line(worktree, stream, rest)
        code = done.exit_code if done.exit_code >= 0 else 128 - done.exit_code
        return Ran(worktree.name, code, done.output)

    threads = ThreadPoolExecutor(parallel or len(worktrees) or 1)
    try:
        return list(threads.map(run, worktrees))
    finally:
        cancel.set()  # After Ctrl-C, which the commands' own sessions do not get.
        threads.shutdown(cancel_futures=True)
