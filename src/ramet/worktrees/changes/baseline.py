"""What a tree was when Ramet last knew it to be fresh, and what has been touched since.

Ramet finds changed paths by comparing each one's ctime with the time of the checkout, its *stamp*.
No program can change a file, its mode or a directory's entries without advancing the ctime. The one
exception is a directory that is moved into place: the files in it keep their old ctimes.
"""

import json
import os
import stat
import threading
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ramet import files, platform
from ramet.git.runner import Git
from ramet.worktrees.changes.index import PLAIN_INDEX, Index

RECORD = "ramet-baseline"
INDEX = "ramet-baseline-index"

_CLOCK_TOLERANCE_NS = 5_000_000
scanning = threading.Lock()


class Baseline(NamedTuple):
    commit: str
    stamp: int
    clock: int
    """Wall clock minus monotonic clock, to notice the former being set back."""
    directory_mode: int
    fingerprint: str
    """The settings that shape checked-out files."""
    caches: list[str]
    provided: list[str]
    """Untracked files that were there already."""
    inodes: dict[str, int]
    """Of the top directories."""

    def maybe_moved_in(
        self, tree: Path, changed: Collection[str], directories: Iterable[str]
    ) -> set[str]:
        """The directories at or below a changed one that may have been swapped for another.

        A swap changes both the directory and its parent. `stamp` always changes the tree's top, so
        directories there are compared by inode instead.
        """
        now = top_directories(tree)
        swapped = tuple(
            f"{it}/"
            for it in changed
            if (
                it.rpartition("/")[0] in changed
                if "/" in it
                else now.get(it) != self.inodes.get(it)
            )
        )
        return {it for it in directories if f"{it}/".startswith(swapped)} if swapped else set()

    def save(self, folder: Path, index: Path) -> None:
        files.share(index, folder / INDEX)
        files.write_atomically(folder / RECORD, json.dumps(self))


class Tree(NamedTuple):
    """Where some files and their baseline are at one moment."""

    root: Path
    folder: Path
    """Holds the baseline."""
    common_dir: Path
    identity: tuple[int, int]
    """The root's device and inode, which stay when a spare becomes a worktree."""

    @classmethod
    def at(cls, root: Path, folder: Path, common_dir: Path) -> "Tree":
        found = root.lstat()
        return cls(root, folder, common_dir, (found.st_dev, found.st_ino))

    @classmethod
    def from_json(cls, fields: list[Any]) -> "Tree":
        root, folder, common_dir, (device, inode) = fields
        return cls(Path(root), Path(folder), Path(common_dir), (device, inode))

    def is_in_place(self) -> bool:
        found = files.lstat(self.root)
        return found is not None and (found.st_dev, found.st_ino) == self.identity

    def tracked(self) -> Index:
        """The baseline's index. Git runs outside the tree, so that it is no occupant."""
        return Index(self._git(self.common_dir))

    def not_as_checked_out(self) -> list[str]:
        """The files that git no longer recognises by the baseline's index. This is a full scan."""
        changed = ("diff-files", "-z", "--name-only", "--ignore-submodules")
        return self._git(self.root).run(*changed, config=PLAIN_INDEX).fields

    def _git(self, work_tree: Path) -> Git:
        places = {
            "GIT_DIR": self.common_dir,
            "GIT_WORK_TREE": work_tree,
            "GIT_INDEX_FILE": self.folder / INDEX,
        }
        return Git(work_tree, {name: str(path) for name, path in places.items()})


def load(folder: Path) -> Baseline | None:
    """None where there is none that can be trusted."""
    with suppress(ValueError, TypeError):
        baseline = Baseline(*json.loads(files.read(folder / RECORD) or ""))
        if clock() > baseline.clock - _CLOCK_TOLERANCE_NS:
            return baseline
    return None


def forget(folder: Path) -> None:
    (folder / RECORD).unlink(missing_ok=True)


def clock() -> int:
    return platform.clock_offset()


def stamp(tree: Path) -> int:
    """A ctime that divides earlier changes from later ones. Waits for the clock's next tick."""
    os.utime(tree)
    first = tree.stat().st_ctime_ns
    for _ in range(40):
        os.utime(tree)
        if tree.stat().st_ctime_ns > first:
            return first
        time.sleep(0.0005)
    return first - 1  # A file system with coarse times: count this whole tick as later.


def touched(tree: Path, paths: Iterable[str | bytes], since: int) -> list[str]:
    """Those of the paths that changed after the stamp, or are gone."""
    found, lstat = [], os.lstat
    # Threads that make thousands of short calls side by side spend their time passing the GIL.
    with scanning:
        root = os.open(tree, os.O_RDONLY)
        try:
            for path in paths:
                try:
                    if lstat(path or ".", dir_fd=root).st_ctime_ns > since:
                        found.append(path)
                except OSError:
                    found.append(path)
        finally:
            os.close(root)
    return list(map(os.fsdecode, found))


def top_directories(tree: Path) -> dict[str, int]:
    with os.scandir(tree) as entries:
        return {it.name: it.inode() for it in entries if it.is_dir(follow_symlinks=False)}


def edits(tree: Path, paths: Iterable[str], since: int) -> list[str]:
    """The files among the paths, or in a directory moved there, that came after the stamp."""
    found: list[str] = []
    for path in paths:
        if (status := files.lstat(f"{tree}/{path}")) and status.st_ctime_ns > since:
            if not stat.S_ISDIR(status.st_mode):
                found.append(path)
            elif status.st_mtime_ns <= since:
                inner = files.walk(tree, path)
                found += (it for it in inner if not files.is_real_directory(f"{tree}/{it}"))
    return list(dict.fromkeys(found))
