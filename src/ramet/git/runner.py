"""The one place that starts git, and names for the calls that recur. Each starts one process."""

import os
import subprocess
import threading
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from ramet import platform
from ramet.errors import GitError, RametError
from ramet.process.environment import PROCESS_TAG, inherited_environment, with_tag

ANY_EXIT = range(-128, 256)
# Every deletion of a ref takes the one packed-refs lock, so parallel ones must wait their turn.
WAIT_FOR_PACKED_REFS = {"core.packedRefsTimeout": "10000"}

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


def is_ramets_git(pid: int) -> bool:
    """Whether some Ramet started this git. One that may run the user's scripts does not count.

    macOS may hide git's environment. There, any git that only reads passes for Ramet's.
    """
    if platform.program_name(pid) != "git":
        return False
    if not platform.shows_environments():
        words = (it for it in platform.arguments(pid)[1:] if it != "-c" and "=" not in it)
        if next(words, "") in _ONLY_READS:
            return True
    return all(platform.variable(pid, name) == it for name, it in _FIXED_VARIABLES.items())


def nul_joined(fields: Iterable[str]) -> bytes:
    """Input for a `-z --stdin` command."""
    return b"".join(os.fsencode(field) + b"\0" for field in fields)


def line_joined(lines: Iterable[str]) -> bytes:
    """Input for a `--stdin` command that reads lines."""
    return os.fsencode("".join(f"{line}\n" for line in lines))


class Git:
    """Git, run in one directory."""

    def __init__(self, cwd: Path, env: Mapping[str, str] | None = None) -> None:
        self.cwd = cwd
        self._env = dict(env or {})

    @classmethod
    def at_root(cls, tree: Path) -> "Git":
        """Git for a checkout's top directory; it never falls through to a repository above."""
        return cls(tree, {"GIT_CEILING_DIRECTORIES": str(tree.parent)})

    @classmethod
    def in_git_dir(cls, git_dir: Path) -> "Git":
        """Git for a git directory alone, whose checkout may be missing."""
        return cls(git_dir, {"GIT_DIR": str(git_dir)})

    def with_env(self, **variables: str) -> "Git":
        return Git(self.cwd, {**self._env, **variables})

    def without_index(self) -> "Git":
        """For comparing two commits, where git would read the whole index and not use it."""
        return self.with_env(GIT_INDEX_FILE="/nonexistent/index")

    @contextmanager
    def temporary_index(self) -> Iterator[tuple["Git", Path]]:
        """The same git with an index of its own, and that index's path. It does not exist yet."""
        import tempfile

        with tempfile.TemporaryDirectory(prefix="ramet-") as folder:
            yield self.with_env(GIT_INDEX_FILE=f"{folder}/index"), Path(folder, "index")

    def start(
        self, *args: str | Path, config: Mapping[str, str] | None = None, stdin: int,
        stdout: int | IO[bytes] = subprocess.PIPE, own_session: bool,
    ) -> subprocess.Popen[bytes]:  # fmt: skip
        """For `run` and `batch.py` alone."""
        options = [part for item in (config or {}).items() for part in ("-c", "=".join(item))]
        env = {**inherited_environment(), **_FIXED_VARIABLES, **self._env}
        if args[0] in _RUNS_USER_SCRIPTS:
            del env["GIT_LITERAL_PATHSPECS"]
        try:
            return subprocess.Popen(
                ["git", *options, *args],
                cwd=self.cwd,
                env=with_tag(env, PROCESS_TAG),
                stdin=stdin,
                stdout=stdout,
                stderr=subprocess.PIPE,
                start_new_session=own_session,
            )
        except (FileNotFoundError, NotADirectoryError):
            if self.cwd.is_dir():
                raise GitMissing("git is not installed.", "Install git 2.38 or newer.") from None
            raise GitError(f"The directory {self.cwd} does not exist.", "Check the path.") from None
        except ValueError:
            raise GitError("Git cannot take text with a NUL character.", "Remove it.") from None

    def run(
        self,
        *args: str | Path,
        stdin: bytes | None = None,
        ok: Container[int] = (0,),
        config: Mapping[str, str] | None = None,
        into: IO[bytes] | None = None,
        timeout: float | None = None,
        finish: bool = False,
        then: Callable[[IO[bytes]], bytes] | None = None,
    ) -> GitResult:
        """Run git and raise GitError unless its exit code is in `ok`.

        `into` receives stdout in place of the result. With `finish`, Ctrl-C lets git end first:
        use it where stopping halfway would damage a checkout. `then` may read git's answers to
        `stdin`, and returns the rest of the input.
        """
        child = self.start(
            *args, config=config, stdin=subprocess.DEVNULL if stdin is None else subprocess.PIPE,
            stdout=into or subprocess.PIPE,
            # Only the main thread sees Ctrl-C, so other threads' git must not get it either.
            own_session=finish or threading.current_thread() != threading.main_thread(),
        )  # fmt: skip
        try:
            with findable(child.pid, str(args[0])):
                if then and stdin and child.stdin and child.stdout:
                    with suppress(BrokenPipeError):
                        os.write(child.stdin.fileno(), stdin)
                    stdin = then(child.stdout)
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
            hint = "Fix what git reports and try again."
            if ".lock': File exists" in cause:
                hint = "Try again. If a crash left that lock behind, see: ramet doctor"
            raise GitError(f"git {args[0]} failed: {cause}", hint)
        return result

    def text(self, *args: str | Path, stdin: bytes | None = None) -> str:
        return self.run(*args, stdin=stdin).text

    def head(self) -> str:
        return self.text("rev-parse", "--verify", "HEAD")

    def head_and_ref(self) -> tuple[str, str] | None:
        """HEAD's commit and its branch's full name ("HEAD" if detached). None without commits."""
        found = self.run("rev-parse", "HEAD", "--symbolic-full-name", "HEAD", "--", ok=ANY_EXIT)
        return (found.lines[0], found.lines[1]) if found.ok else None

    def tree_of(self, commit: str) -> str:
        return self.text("rev-parse", f"{commit}^{{tree}}")

    def git_dir(self) -> Path:
        return Path(self.text("rev-parse", "--absolute-git-dir"))

    def prefix(self) -> str:
        """This directory's path in its checkout, with a final slash; empty at the top."""
        return self.text("rev-parse", "--show-prefix")

    def object_ids(self, names: Iterable[str]) -> list[str]:
        """The id of each name, such as `main^{tree}`; empty where there is no such object."""
        found = self.run("cat-file", "--batch-check=%(objectname)", stdin=line_joined(names))
        return [line if line.isalnum() else "" for line in found.lines]

    def refs(self, *filters: str) -> dict[str, str]:
        """Object ids by full ref name. Takes the prefixes and options of `git for-each-ref`."""
        lines = self.run("for-each-ref", "--format=%(refname) %(objectname)", *filters).lines
        return dict(line.split(" ") for line in lines)

    def update_refs(self, commands: Iterable[str]) -> None:
        """Run commands such as `delete REF` and `update REF ID` as one transaction."""
        if stdin := line_joined(commands):
            self.run("update-ref", "--stdin", stdin=stdin, config=WAIT_FOR_PACKED_REFS)

    def commits(self, *revisions: str) -> list[str]:
        """Newest first. Takes the revisions and options of `git rev-list`, as the next two do."""
        return self.run("rev-list", *revisions, "--").lines

    def count_commits(self, *revisions: str) -> int:
        return int(self.commits("--count", *revisions)[0])

    def commit_parents(self, *revisions: str, heads: Iterable[str] = ()) -> dict[str, list[str]]:
        """Each commit's parents. `heads` are further revisions, which may be many or missing."""
        options = ("--ignore-missing", "--stdin") if (stdin := line_joined(heads)) else ()
        lines = self.run("rev-list", "--parents", *options, *revisions, "--", stdin=stdin).lines
        return {commit: parents for commit, *parents in map(str.split, lines)}

    def changed_paths(self, old: str, new: str, *options: str) -> list[str]:
        """The paths that differ between two commits or trees. A rename counts as both paths."""
        listing = ("-r", "-z", "--name-only", "--no-renames", *options, "--end-of-options")
        return self.without_index().run("diff-tree", *listing, old, new, "--").fields

    def staged_paths(self, commit: str, config: Mapping[str, str] | None = None) -> list[str]:
        """The paths in which the index differs from a commit."""
        listing = ("--cached", "-z", "--name-only", "--no-renames")
        return self.run("diff-index", *listing, commit, "--", config=config).fields

    def tracked_files(self, *paths: str) -> list[str]:
        """The files in the index: all, or those at or below the paths."""
        return self.run("ls-files", "-z", "--", *paths).fields

    def untracked_files(self, *paths: str) -> list[str]:
        """Like `tracked_files`, for those that are neither tracked nor ignored."""
        return self.run("ls-files", "-z", "--others", "--exclude-standard", "--", *paths).fields

    def ignores(self, path: str) -> bool:
        """Whether git ignores the path, which it never does with a tracked one."""
        return self.run("check-ignore", "-q", "--", path, ok=(0, 1)).ok

    def matching_ignore_rules(self, paths: Collection[str]) -> set[str]:
        """The paths that an ignore rule covers, tracked or not."""
        if not paths:
            return set()
        # The prefix keeps a leading colon from being read as pathspec magic.
        asked = nul_joined(f"./{path}" for path in paths)
        found = self.run("check-ignore", "--no-index", "-z", "--stdin", stdin=asked, ok=(0, 1))
        return {path.removeprefix("./") for path in found.fields}


@contextmanager
def findable(pid: int, command: str) -> Iterator[None]:
    """Recovery waits for a killed Ramet's git. Where its tag may be hidden, it needs a record."""
    if platform.shows_environments() or command in _ONLY_READS:
        yield
        return
    from ramet.process import records

    record = records.begin([PROCESS_TAG], records.new_mark(), pid, leads_session=False)
    try:
        yield
    finally:
        records.drop(record)


_ONLY_READS = frozenset(
    {
        *("cat-file", "check-attr", "check-ignore", "diff", "diff-files", "diff-index"),
        *("diff-tree", "for-each-ref", "log", "ls-files", "ls-tree", "merge-base", "rev-list"),
        *("rev-parse", "status", "var", "version"),
    }
)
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
