"""Git processes that stay running and answer one request after another.

Starting git costs more than most of what a map asks of it for each item. Three commands take any
number of requests, flush each answer, and see refs and packs that appeared after they started:

| Command | Serves |
|---|---|
| `cat-file --batch-check` | The id and type of a name |
| `diff-tree --stdin` | The paths that differ between two trees |
| `update-ref --stdin` | Moves of refs, each as a transaction of its own |

`merge-tree --stdin` is not among them: git 2.38 lacks it, and 2.39 holds its answers back.

Each process starts at its first request. It holds no lock between requests, and ends when its input
closes, so a killed Ramet leaves none behind. After a failure, the next request starts another.
"""

import os
import selectors
import subprocess
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

from ramet.errors import GitError
from ramet.git.changes import RAW, Change, parse_changes
from ramet.git.runner import Git, GitResult, findable, line_joined


class Batch:
    """One such process. Threads take turns."""

    def __init__(self, git: Git, *args: str) -> None:
        self._git, self._args = git, args
        self._turn = threading.Lock()
        self._child: subprocess.Popen[bytes] | None = None
        self._cleanup = ExitStack()

    def ask(self, request: bytes, ending: bytes) -> GitResult:
        """Read until the answer has that ending. If git exits first, the result is not `ok`."""
        with self._turn:
            if self._child and self._child.poll() is not None:
                self._stop()
            child = self._child or self._start()
            assert child.stdin and child.stdout and child.stderr
            answer, errors = bytearray(), bytearray()
            try:
                with suppress(BrokenPipeError):
                    os.write(child.stdin.fileno(), request)
                with selectors.PollSelector() as pipes:
                    pipes.register(child.stdout, selectors.EVENT_READ, answer)
                    pipes.register(child.stderr, selectors.EVENT_READ, errors)
                    while pipes.get_map() and not answer.endswith(ending):
                        for pipe, _ in pipes.select():
                            pipe.data.extend(chunk := os.read(pipe.fd, 1 << 16))
                            if not chunk:
                                pipes.unregister(pipe.fd)
            finally:
                # Also after Ctrl-C: the rest of this answer must not be taken for the next one.
                code = 0 if answer.endswith(ending) else self._stop() or 1
            return GitResult(code, bytes(answer), errors.decode(errors="replace").strip())

    def close(self) -> None:
        with self._turn:
            self._stop()

    def _start(self) -> subprocess.Popen[bytes]:
        self._child = self._git.start(*self._args, stdin=subprocess.PIPE, own_session=True)
        self._cleanup.enter_context(findable(self._child.pid, self._args[0]))
        return self._child

    def _stop(self) -> int:
        child, self._child = self._child, None
        if not child:
            return 0
        with self._cleanup:
            child.communicate()
        return child.returncode


class Batches:
    """The three processes of one repository."""

    def __init__(self, common_dir: Path) -> None:
        # A git that sits in a checkout would look like somebody at work there.
        git = Git(Path(os.sep), {"GIT_DIR": str(common_dir)}).without_index()
        self._names = Batch(git, "cat-file", "--batch-check=%(objectname) %(objecttype)")
        self._diffs = Batch(git, "diff-tree", "--stdin", *RAW)
        self._refs = Batch(git, "update-ref", "-m", "ramet: update", "--stdin")

    def close(self) -> None:
        for batch in (self._names, self._diffs, self._refs):
            batch.close()

    def look_up(self, name: str) -> tuple[str, str]:
        """The id and type of an object; both are empty if there is none."""
        if "\n" in name or "\0" in name:
            return "", ""
        found = self._names.ask(line_joined([name]), b"\n")
        if not found.ok:
            raise _failure("cat-file", found)
        oid, _, kind = found.text.rpartition(" ")
        return (oid, kind) if kind in ("commit", "tree", "blob", "tag") else ("", "")

    def changes(self, old: str, new: str) -> list[Change]:
        trees = " ".join(self.look_up(f"{it}^{{tree}}")[0] or it for it in (old, new))
        # Git repeats a line that names no object, and that marks the end of the answer.
        end = f"end-{os.urandom(8).hex()}"
        found = self._diffs.ask(line_joined([trees, end]), line_joined([end]))
        # It names the trees first, unless it could not read them.
        if not found.ok or not found.stdout.startswith(line_joined([trees])):
            raise _failure("diff-tree", found)
        return parse_changes(found._replace(stdout=found.stdout.partition(b"\n")[2]).fields)

    def move_ref(self, ref: str, new: str, expected: str | None) -> GitResult:
        old = "" if expected is None else f" {expected or '0' * len(new)}"
        request = line_joined(["start", f"update {ref} {new}{old}", "commit"])
        return self._refs.ask(request, b"commit: ok\n")


def _failure(command: str, result: GitResult) -> GitError:
    cause = result.stderr or "an object is missing"
    return GitError(f"git {command} failed: {cause}", "Fix what git reports and try again.")
