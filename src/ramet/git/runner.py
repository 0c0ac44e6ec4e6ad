"""The one place that starts git."""

import os
import subprocess
import threading
from collections.abc import Container, Iterable, Mapping
from pathlib import Path
from typing import IO, NamedTuple

from ramet.errors import GitError, RametError
from ramet.process.environment import PROCESS_TAG, inherited_environment, with_tag

ANY_EXIT = range(-128, 256)

_FIXED_VARIABLES = {
    "LANGUAGE": "en",
    # Paths are never patterns, and looking never refreshes somebody else's index.
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_EDITOR": "true",
}


class GitMissing(RametError):
    """There is no git on PATH."""


class GitResult(NamedTuple):
    exit_code: int
    stdout: bytes
    stderr: str

    @property
    def ok(self) -> bool:
        return self.exit_code == 0

    @property
    def text(self) -> str:
        return os.fsdecode(self.stdout).removesuffix("\n")

    @property
    def lines(self) -> list[str]:
        return self.text.split("\n") if self.stdout else []

    @property
    def fields(self) -> list[str]:
        """The output of a `-z` command."""
        return os.fsdecode(self.stdout).split("\0")[:-1]


def nul_joined(fields: Iterable[str]) -> bytes:
    """Input for a `-z --stdin` command."""
    return b"".join(os.fsencode(field) + b"\0" for field in fields)


class Git:
    """Git, run in one directory."""

    def __init__(self, cwd: Path, env: Mapping[str, str] | None = None) -> None:
        self.cwd = cwd
        self._env = dict(env or {})

    @classmethod
    def at_root(cls, tree: Path) -> "Git":
        """Git for a checkout's top directory; it never falls through to a repository above."""
        return cls(tree, {"GIT_CEILING_DIRECTORIES": str(tree.parent)})

    def with_env(self, **variables: str) -> "Git":
        return Git(self.cwd, {**self._env, **variables})

    def without_index(self) -> "Git":
        """For comparing two commits, where git would read the whole index and not use it."""
        return self.with_env(GIT_INDEX_FILE="/nonexistent/index")

    def run(
        self,
        *args: str | Path,
        stdin: bytes | None = None,
        ok: Container[int] = (0,),
        config: Mapping[str, str] | None = None,
        into: IO[bytes] | None = None,
        timeout: float | None = None,
        finish: bool = False,
    ) -> GitResult:
        """Run git and raise GitError unless its exit code is in `ok`.

        `into` receives stdout in place of the result. With `finish`, Ctrl-C lets git end first:
        use it where stopping halfway would damage a checkout.
        """
        options = [part for item in (config or {}).items() for part in ("-c", "=".join(item))]
        env = {**inherited_environment(), **_FIXED_VARIABLES, **self._env}
        if args[0] in _RUNS_USER_SCRIPTS:
            del env["GIT_LITERAL_PATHSPECS"]
        try:
            child = subprocess.Popen(
                ["git", *options, *args],
                cwd=self.cwd,
                env=with_tag(env, PROCESS_TAG),
                stdin=subprocess.DEVNULL if stdin is None else subprocess.PIPE,
                stdout=into or subprocess.PIPE,
                stderr=subprocess.PIPE,
                # Only the main thread sees Ctrl-C, so other threads' git must not get it either.
                start_new_session=finish or threading.current_thread() != threading.main_thread(),
            )
        except (FileNotFoundError, NotADirectoryError):
            if self.cwd.is_dir():
                raise GitMissing("git is not installed.", "Install git 2.38 or newer.") from None
            raise GitError(f"The directory {self.cwd} does not exist.", "Check the path.") from None
        except ValueError:
            raise GitError("Git cannot take text with a NUL character.", "Remove it.") from None
        try:
            stdout, stderr = child.communicate(stdin, timeout)
        except BaseException as error:
            if finish:
                child.communicate()
            else:
                child.terminate()  # Unlike SIGKILL, this lets git remove its lock files.
                child.wait()
            if isinstance(error, subprocess.TimeoutExpired):
                raise GitError(f"git {args[0]} took more than {timeout} s.", "Try again.") from None
            raise
        result = GitResult(child.returncode, stdout or b"", stderr.decode(errors="replace").strip())
        if result.exit_code not in ok:
            cause = result.stderr or result.text[-2000:] or f"exit code {result.exit_code}"
            raise GitError(f"git {args[0]} failed: {cause}", "Fix what git reports and try again.")
        return result

    def text(self, *args: str | Path, stdin: bytes | None = None) -> str:
        return self.run(*args, stdin=stdin).text


# These run hooks, whose own pathspecs must keep their meaning. check-ignore refuses the variable.
_RUNS_USER_SCRIPTS = frozenset(
    {
        "am",
        "check-ignore",
        "checkout",
        "cherry-pick",
        "commit",
        "hook",
        "merge",
        "push",
        "rebase",
        "switch",
    }
)
