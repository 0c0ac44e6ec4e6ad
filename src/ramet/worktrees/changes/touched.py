"""Which tracked paths of a tree were touched since its baseline. Every caller asks here.

| Source | Used for |
|---|---|
| The journal of the repository's watcher process | Large spares and worktrees, workers too |
| A journal in this process | A run's other workers, unless a scan of them costs nothing |
| A scan | All else, macOS, and whenever a journal has no certain answer |

A journal can miss a write (see `journal.py`). So whoever acts on its answer looks at each file
before replacing it, and leaves the tree as a whole to the pool, which scans before it deletes.
"""

import json
import os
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
from ramet.worktrees.changes.index import LARGE_INDEX_BYTES, SMALL_INDEX_BYTES, Index
from ramet.worktrees.model import Worktree

if TYPE_CHECKING:
    from socket import socket

    from ramet.worktrees.changes.journal import Journal

Request = Literal["answer", "follow", "rewrote", "advance", "forget", "pid", "stop"]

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

    def touched(self) -> list[str] | None:
        """The journal's answer, or else a scan's. None without a baseline."""
        noted = self.noted()
        if noted is None and (fresh := baseline.load(self._folder)):
            folders, changed = self.find(fresh, self.tree.tracked())
            return [*folders, *changed]
        return noted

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

    def is_exact(self) -> bool:
        """Whether `find` cannot miss a write."""
        return True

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
                try:
                    with _send(self._project, request, {"tree": self.tree, **details}) as sent:
                        # The watcher checks this process, and needs the tree where it is now.
                        sent.recv(1)
                except ConnectionRefusedError:
                    if request == "follow":
                        _start_watcher(self._project, [self.tree])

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
            if not self._gave_up and self._is_worth(SMALL_INDEX_BYTES):
                noted = self._ask(fresh, index)
        if noted is None:
            return super().find(fresh, index)
        self.unscanned_since = self.unscanned_since or fresh.stamp
        return {"", *index.directories.intersection(noted)}, [it for it in noted if it in index]

    def is_exact(self) -> bool:
        """Whether the tree is so small that a journal would watch each of its files."""
        from ramet.worktrees.changes.journal import MOST_WATCHED_FILES

        with suppress(OSError), (self._folder / baseline.INDEX).open("rb") as index:
            # The header ends with the number of entries; see gitformat-index(5).
            return int.from_bytes(index.read(12)[8:]) <= MOST_WATCHED_FILES
        return False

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
        else:
            super().rewrote(fresh, paths)

    def advance(self, fresh: Baseline, top: list[str]) -> None:
        self._written_by |= dict.fromkeys(self._written, fresh.stamp)
        if self._journal is not None and self._followed:
            self._journal.advance(self._followed, fresh.stamp, top)
        else:
            super().advance(fresh, top)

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
        # A spare that the watcher has followed needs no second journal, nor the scan to begin one.
        if not self._followed and (noted := self.noted()) is not None:
            return noted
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
            try:
                with _send(project, "answer", details) as connection:
                    answers = dict(zip(asked, receive(connection), strict=True))
            except ConnectionRefusedError:
                if follow:
                    _start_watcher(project, [tree for tree, _ in asked.values()])
    return [answers.get(it) for it in trees]


def watcher_pid(project: Project) -> int | None:
    """None if no watcher is running."""
    with suppress(OSError, ValueError), _send(project, "pid", {}) as connection:
        return int(receive(connection))
    return None


def stop_watcher(project: Project) -> None:
    with suppress(OSError), _send(project, "stop", {}) as connection:
        connection.recv(1)


def receive(connection: "socket") -> Any:
    return json.loads(b"".join(iter(lambda: connection.recv(1 << 16), b"")))


def caller(connection: "socket") -> int | None:
    """The pid at the other end, if that is the same user's. Anybody can use the socket's name."""
    import socket
    import struct

    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    pid, user, _ = struct.unpack("iII", credentials)
    return int(pid) if user == os.geteuid() else None


def _marker_folder(project: Project) -> Path:
    return project.state_dir / "journal"


def _address(project: Project) -> str:
    """An abstract name, which is no file: it goes with the process, and is never too long."""
    home, mounts = project.state_dir.stat(), platform.mount_namespace(os.getpid())
    return f"\0ramet-{__version__}-{os.geteuid()}-{mounts}-{home.st_dev}-{home.st_ino}"


def _send(project: Project, request: Request, details: dict[str, Any]) -> "socket":
    import socket

    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.settimeout(PATIENCE_SECONDS)
        connection.connect(_address(project))
        if caller(connection) is None:
            raise PermissionError("Another user has taken the watcher's address.")
        connection.sendall(_encoded({"request": request, **details}).encode(), socket.MSG_NOSIGNAL)
        connection.shutdown(socket.SHUT_WR)
    except BaseException:
        connection.close()
        raise
    return connection


def _encoded(value: object) -> str:
    return json.dumps(value, default=os.fspath)


def _start_watcher(project: Project, trees: list[Tree]) -> None:
    """Only one process can bind the name, and requests wait in the socket while Python starts."""
    import socket

    from ramet.process.detached import start_module

    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(_address(project))
        listener.listen()
        arguments = str(_marker_folder(project)), *map(_encoded, trees)
        start_module("ramet.worktrees.changes.watcher", *arguments, pipe=listener.fileno())
