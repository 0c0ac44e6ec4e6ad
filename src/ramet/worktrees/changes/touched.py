"""Which tracked paths of a tree were touched since its baseline. Every caller asks here.

| Source | Used for |
|---|---|
| A journal in this process | A run's workers, unless they are so small that a scan costs nothing |
| The journal of the repository's watcher process | Large spares and live worktrees |
| A scan | All else, macOS, and whenever a journal has no certain answer |

A journal can miss a write (see `journal.py`). So whoever acts on its answer looks at each file
before replacing it, and leaves the tree as a whole to the pool, which scans before it deletes.
"""

import json
import os
import sys
import threading
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from ramet import files, platform
from ramet.project import Project
from ramet.version import __version__
from ramet.worktrees.changes import baseline
from ramet.worktrees.changes.baseline import Baseline, Tree
from ramet.worktrees.changes.index import LARGE_INDEX_BYTES, Index
from ramet.worktrees.model import Worktree

if TYPE_CHECKING:
    from socket import socket

    from ramet.worktrees.changes.journal import Journal

Request = Literal["answer", "follow", "rewrote", "advance", "forget", "pid", "stop"]

# Some 500 files, which a scan covers in a millisecond or two.
_SMALL_INDEX_BYTES = 50_000
PATIENCE_SECONDS = 1.0

_starting = threading.Lock()
_journals: dict[tuple[int, Path], tuple["Journal", set["WorkerChanges"]]] = {}
"""By process id and repository, each with the workers that use it."""


class Changes:
    """The changes of a spare or a live worktree."""

    def __init__(self, project: Project, root: Path, folder: Path) -> None:
        """`folder` holds the baseline."""
        self._project, self._root, self._folder = project, root, folder

    @classmethod
    def of(cls, project: Project, worktree: Worktree) -> Self:
        return cls(project, worktree.path, worktree.git_dir)

    @property
    def tree(self) -> Tree:
        return Tree.at(self._root, self._folder, self._project.repo.common_dir)

    def noted(self) -> list[str] | None:
        """The journal's answer, which may name further paths too. With None, the caller scans."""
        return noted_in(self._project, [self], follow=False)[0]

    def find(self, fresh: Baseline, index: Index) -> tuple[set[str], list[str]]:
        """The tracked folders and files that may differ, by a scan. `index` is the baseline's."""
        folders = {"", *baseline.touched(self._root, index.directories, fresh.stamp)}
        changed = baseline.touched(self._root, index.raw_paths(), fresh.stamp)
        if moved := fresh.maybe_moved_in(self._root, folders, index.directories):
            # Files that were moved in keep their old ctimes, but git notices their inodes.
            changed += self.scan_with_git()
        return folders | moved, changed

    def scan_with_git(self) -> list[str]:
        """Also finds an edit that is older than the baseline, which a journal may have missed."""
        return self.tree.not_as_checked_out()

    def overlooked(self, paths: Iterable[str]) -> list[str]:
        """Those of the paths, none of which `find` named, that have been edited all the same."""
        return []

    def follow(self) -> None:
        """Have the watcher keep a journal of the tree from now on."""
        self._tell("follow")

    def rewrote(self, fresh: Baseline, paths: Collection[str]) -> None:
        """Ramet has switched the tree away from this baseline, and written these files."""
        self._tell("rewrote", stamp=fresh.stamp, paths=list(paths))

    def advance(self, fresh: Baseline, top: list[str]) -> None:
        """The tree has a new baseline. `top` are the names that it held just before."""
        self._tell("advance", stamp=fresh.stamp, top=top)

    def forget(self) -> None:
        self._tell("forget")

    def _tell(self, request: Request, **details: object) -> None:
        with suppress(OSError):
            if self._is_worth(LARGE_INDEX_BYTES):
                details["tree"] = self.tree
                with _send(self._project, request, details, start=request == "follow") as sent:
                    if request == "rewrote":
                        sent.recv(1)  # The watcher needs the tree's path, which may change next.

    def _is_worth(self, index_bytes: int) -> bool:
        """Whether to keep a journal, given the size of index from which that pays."""
        index = files.lstat(self._folder / baseline.INDEX)
        if not index or not platform.has_inotify():
            return False
        mode = self._project.settings.journal
        return mode == "always" or (mode == "auto" and index.st_size > index_bytes)


class WorkerChanges(Changes):
    """The changes of a worker, whose job's processes are stopped before each question."""

    def __init__(self, project: Project, root: Path, folder: Path) -> None:
        super().__init__(project, root, folder)
        self.unscanned_since: int | None = None
        """The stamp of the first baseline for which the journal answered."""
        self._journal: Journal | None = None
        self._followed: Tree | None = None
        self._gave_up = False
        self._written: Collection[str] = ()
        self._written_by: dict[str, int] = {}

    def find(self, fresh: Baseline, index: Index) -> tuple[set[str], list[str]]:
        noted = None
        with suppress(OSError):
            if not self._gave_up and self._is_worth(_SMALL_INDEX_BYTES):
                noted = self._ask(fresh, index)
        if noted is None:
            return super().find(fresh, index)
        self.unscanned_since = self.unscanned_since or fresh.stamp
        return {"", *index.directories.intersection(noted)}, [it for it in noted if it in index]

    def overlooked(self, paths: Iterable[str]) -> list[str]:
        if not (since := self.unscanned_since):
            return []
        found = ((path, files.lstat(self._root / path)) for path in paths)
        return [
            path
            for path, it in found
            if it
            and it.st_ctime_ns > self._written_by.get(path, since)
            and not files.is_real_directory(self._root / path)
        ]

    def rewrote(self, fresh: Baseline, paths: Collection[str]) -> None:
        self._written = paths
        if self._journal is not None and self._followed:
            self._journal.rewrote(self._followed, fresh.stamp, paths)

    def advance(self, fresh: Baseline, top: list[str]) -> None:
        self._written_by |= dict.fromkeys(self._written, fresh.stamp)
        if self._journal is not None and self._followed:
            self._journal.advance(self._followed, fresh.stamp, top)

    def forget(self) -> None:
        if self._journal is not None and self._followed:
            self._journal.forget(self._followed)
        with _starting:
            journal, users = _journals.get(self._key, (None, set()))
            users.discard(self)
            if journal is not None and not users:
                del _journals[self._key]
                journal.events.close()
        self._journal = None

    @property
    def _key(self) -> tuple[int, Path]:
        return os.getpid(), self._project.state_dir

    def _ask(self, fresh: Baseline, index: Index) -> list[str] | None:
        from ramet.worktrees.changes.journal import Journal

        with _starting:
            if self._key not in _journals:
                _journals[self._key] = Journal(_marker_folder(self._project)), set()
            journal, users = _journals[self._key]
            users.add(self)
        self._journal, tree = journal, self.tree
        self._followed = tree
        if (noted := journal.answer(tree, fresh.stamp)) is not None:
            return noted
        self._gave_up = not journal.follow(tree, fresh, index)
        return journal.answer(tree, fresh.stamp)


def noted_in(
    project: Project, trees: Sequence[Changes], *, follow: bool = True
) -> list[list[str] | None]:
    """`Changes.noted` of each, in one request. With `follow`, the watcher takes on the others."""
    asked: dict[Changes, tuple[Tree, int]] = {}
    for it in trees:
        with suppress(OSError):
            if it._is_worth(LARGE_INDEX_BYTES) and (fresh := baseline.load(it._folder)):
                asked[it] = it.tree, fresh.stamp
    answers = {}
    with suppress(OSError, ValueError):
        if asked:
            details = {"trees": list(asked.values()), "follow": follow}
            with _send(project, "answer", details, start=follow) as connection:
                answers = dict(zip(asked, receive(connection), strict=True))
    return [answers.get(it) for it in trees]


def watcher_pid(project: Project) -> int | None:
    """The watcher, if one is running and has begun to listen."""
    with suppress(OSError, ValueError), _send(project, "pid", {}) as connection:
        return int(receive(connection))
    return None


def stop_watcher(project: Project) -> None:
    with suppress(OSError), _send(project, "stop", {}) as connection:
        connection.recv(1)


def receive(connection: "socket") -> Any:
    return json.loads(b"".join(iter(lambda: connection.recv(1 << 16), b"")))


def is_own_user(connection: "socket") -> bool:
    """Anybody can take or call the socket's name, so both ends check the other."""
    import socket

    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return int.from_bytes(credentials[4:8], sys.byteorder) == os.geteuid()


def _marker_folder(project: Project) -> Path:
    return project.state_dir / "journal"


def _send(project: Project, request: Request, details: Any, *, start: bool = False) -> "socket":
    import socket

    # An abstract name, which is no file: it goes with the process, and has no path to be too long.
    home = project.state_dir.stat()
    address = f"\0ramet-{__version__}-{os.geteuid()}-{home.st_dev}-{home.st_ino}"
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.settimeout(PATIENCE_SECONDS)
        if connection.connect_ex(address):
            if start:
                _start_watcher(project, address)
            connection.connect(address)
        if not is_own_user(connection):
            raise PermissionError(address)
        message = json.dumps({"request": request, **details}, default=os.fspath)
        connection.sendall(message.encode(), socket.MSG_NOSIGNAL)
        connection.shutdown(socket.SHUT_WR)
    except BaseException:
        connection.close()
        raise
    return connection


def _start_watcher(project: Project, address: str) -> None:
    """Only one process can bind the name, and requests wait in the socket while Python starts."""
    import socket

    from ramet.process.detached import start_module

    with suppress(OSError), socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen()
        folder = str(_marker_folder(project))
        start_module("ramet.worktrees.changes.watcher", folder, pipe=listener.fileno())
