"""A record of the paths that were touched in some trees since their baselines, kept by inotify.

1. `follow` watches the baseline's tracked folders, and only then scans, so nothing falls between.
   A new folder is never watched: its parent is noted, and the caller lists all that is in it.
2. Each event notes its path. If an entry came or went, it notes the folder too.
3. `answer` makes a marker file and reads events up to the marker's, so none is still on its way.
4. After Ramet has switched a tree, `rewrote` and `advance` carry its record to the new baseline.

An overflow, a moved folder or any other doubt drops the record, and the caller scans.

Two kinds of write send no event to the file's folder:

- One through a memory map. An event comes when the map is closed. Until then, the caller names the
  mapped files, and they are compared by ctime.
- One through a hard link. Files that have several names are compared by ctime. To hear of a new
  link, each file of a small tree gets a watch of its own. A large tree would need too many, so
  there a link from outside the tracked folders goes unseen until the next scan. That is why no
  file is destroyed on the journal's word alone.
"""

import os
import stat
import threading
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from ramet import files
from ramet.errors import RametError
from ramet.platform import inotify
from ramet.worktrees.changes import baseline
from ramet.worktrees.changes.baseline import Baseline, Tree
from ramet.worktrees.changes.index import Index

MOST_WATCHED_FILES = 10_000
# Past this, a scan is quicker than the record.
_MOST_NOTES = 20_000
# Editors and build tools draw on the same limit, and fail when it is used up.
_SHARE_OF_WATCHES = 1 / 4

_MOVES = inotify.MOVED_FROM | inotify.MOVED_TO
_ENTRIES = inotify.CREATE | inotify.DELETE | _MOVES
_CONTENT = inotify.MODIFY | inotify.ATTRIB | inotify.CLOSE_WRITE
_FOLDER = _ENTRIES | _CONTENT | inotify.MOVE_SELF | inotify.ONLY_DIRECTORY


class _Record:
    def __init__(self, tree: Tree, stamp: int, folders: Iterable[str], each_file: bool) -> None:
        self.identity = tree.identity
        self.stamp = stamp
        self.folders = set(folders)
        self.each_file = each_file
        self.touched: set[str] = set()
        self.linked: set[str] = set()
        self.scanned_at: float | None = None
        """None until its first scan has ended."""
        self.switching = False
        """Between `rewrote` and `advance`."""


class Journal:
    """For any number of threads. All trees share one queue, as a user may have only 128."""

    def __init__(self, marker_folder: Path) -> None:
        self.events = inotify.Inotify()
        self._lock = threading.Lock()
        self._records: dict[tuple[int, int], _Record] = {}
        self._watches: dict[int, tuple[_Record, str]] = {}
        self._most_watches = inotify.watch_limit() * _SHARE_OF_WATCHES
        self._has_stale_watches = False
        marker_folder.mkdir(exist_ok=True)
        self._marker = marker_folder / f"marker-{os.urandom(6).hex()}"
        self._marker_watch = self.events.add(str(marker_folder), inotify.CREATE)

    def __len__(self) -> int:
        return len(self._records)

    def follow(self, tree: Tree, fresh: Baseline, index: Index) -> bool:
        """Start a tree's record, and say whether that worked. `index` is the baseline's."""
        each_file = len(index) <= MOST_WATCHED_FILES
        record = _Record(tree, fresh.stamp, index.directories, each_file)
        with suppress(OSError, RametError):
            with self._lock:
                self._drop(self._records.get(tree.identity))
                self._read()
                needed = len(record.folders) + len(index) * each_file
                if len(self._watches) + needed > self._most_watches:
                    return False
                if not inotify.is_local(tree.root):
                    return False
                self._records[tree.identity] = record
                self._watch(record, tree, record.folders, index if each_file else ())
            if self._scan(record, tree, fresh, index):
                return True
        with self._lock:
            self._drop(record)
            self._read()
        return False

    def scan_again(self, tree: Tree, fresh: Baseline, index: Index) -> None:
        """Add what no event told of."""
        if record := self._records.get(tree.identity):
            with suppress(OSError, RametError):
                self._scan(record, tree, fresh, index)

    def age(self, tree: Tree, stamp: int) -> float | None:
        """Seconds since the tree's last scan. None if it has no record from that stamp."""
        record = self._records.get(tree.identity)
        if record and record.scanned_at and record.stamp == stamp and not record.switching:
            return time.monotonic() - record.scanned_at
        return None

    def answer(self, tree: Tree, stamp: int, mapped: Iterable[str] = ()) -> list[str] | None:
        """All tracked files and folders touched after the stamp, among other paths; or None.

        `mapped` are absolute paths, listed before this call, so that a map cannot close unseen.
        """
        with suppress(OSError), self._lock:
            self._sync()
            if self.age(tree, stamp) is None:
                return None
            record, prefix = self._records[tree.identity], f"{tree.root}/"
            quiet = record.linked.union(it[len(prefix) :] for it in mapped if it.startswith(prefix))
            found = record.touched | {it for it in quiet if _changed(prefix + it, stamp)}
            # A new name in a tracked folder may be a link to any file.
            new = () if record.each_file else record.touched - record.linked
            if not any(_is_linked(files.lstat(prefix + it)) for it in new):
                return sorted(found) if tree.is_in_place() else None
            self._drop(record)
        return None

    def rewrote(self, tree: Tree, stamp: int, paths: Collection[str]) -> None:
        """Ramet has written these files, perhaps in new folders. `advance` must follow."""
        with self._lock:
            self._read()
            record = self._records.get(tree.identity)
            if record and self.age(tree, stamp) is not None:
                folders = {parent for path in paths for parent in files.parents(path)}
                with suppress(OSError):
                    self._watch(record, tree, folders, paths if record.each_file else ())
                    record.folders |= folders
                    record.touched.update(folders, paths)
                    record.switching = tree.is_in_place()
            if record and not record.switching:
                self._drop(record)

    def advance(self, tree: Tree, stamp: int, top: Collection[str]) -> None:
        """The tree has a new baseline. `top` are the names that it held just before the stamp."""

        def is_later(path: str) -> bool:
            if found := files.lstat(f"{tree.root}/{path}"):
                return found.st_ctime_ns > stamp
            return is_later(path.rpartition("/")[0]) if "/" in path else path in top

        with self._lock:
            record = self._records.get(tree.identity)
            with suppress(OSError):
                self._sync()
                if record and record.switching:
                    seen = record.touched | record.linked
                    record.linked = {
                        it for it in seen if _is_linked(files.lstat(f"{tree.root}/{it}"))
                    }
                    record.touched = set(filter(is_later, seen))
                    record.stamp, record.switching = stamp, False
                    if tree.is_in_place() and len(self._watches) <= self._most_watches:
                        return
            self._drop(record)

    def forget(self, tree: Tree) -> None:
        """Its watches go at the next read, or all at once when the queue is closed."""
        with self._lock:
            self._drop(self._records.get(tree.identity))

    def catch_up(self) -> None:
        """Empty the queue, so that it does not overflow."""
        with self._lock:
            self._read()

    def _watch(
        self, record: _Record, tree: Tree, folders: Iterable[str], paths: Iterable[str]
    ) -> None:
        missing: set[str] = set()  # Below these, a path could lead through a symbolic link.
        wanted = [*((it, _FOLDER) for it in sorted(folders)), *((it, _CONTENT) for it in paths)]
        for path, mask in wanted:
            if missing and not missing.isdisjoint(files.parents(path)):
                continue
            place = f"{tree.root}/{path}"
            if mask == _CONTENT and path in record.folders and files.is_real_directory(place):
                mask = _FOLDER  # A submodule in a folder's place. A second mask would replace this.
            try:
                watch = self.events.add(place, mask)
            except (FileNotFoundError, NotADirectoryError):
                missing.add(path)
                continue
            former = self._watches.get(watch)
            self._watches[watch] = record, path
            if mask == _FOLDER and former and former != (record, path):
                self._drop(former[0])  # One folder under two names.

    def _scan(self, record: _Record, tree: Tree, fresh: Baseline, index: Index) -> bool:
        touched, linked = set(), set()
        root = f"{tree.root}/"
        # The tree is not held open, since that would count as working in it.
        with baseline.scanning:
            for path in (*index.directories, *index):
                found = files.lstat(root + path)
                if not found or found.st_ctime_ns > fresh.stamp:
                    touched.add(path)
                if found and found.st_nlink > 1:
                    if not stat.S_ISDIR(found.st_mode):
                        linked.add(path)
                    elif found.st_dev != tree.identity[0]:
                        return False  # Another file system is mounted here.
        folders = {"", *touched & index.directories}
        if moved := fresh.maybe_moved_in(tree.root, folders, index.directories):
            touched.update(moved, tree.not_as_checked_out())
        with self._lock:
            self._read()
            current = self._records.get(tree.identity) is record and record.stamp == fresh.stamp
            if not (current and tree.is_in_place() and baseline.load(tree.folder) == fresh):
                return False
            record.touched |= touched - {""}
            record.linked |= linked
            record.scanned_at = time.monotonic()
            return True

    def _sync(self) -> None:
        self._read()  # So that an earlier marker's event cannot pass for this one's.
        os.close(os.open(self._marker, os.O_CREAT | os.O_WRONLY, 0o600))
        self._marker.unlink()
        if not self._read():
            self._drop(*self._records.values())
            self._marker_watch = self.events.add(str(self._marker.parent), inotify.CREATE)

    def _read(self) -> bool:
        """Take in all queued events, and say whether the marker's was among them."""
        marked = self._note_events()
        while self._has_stale_watches:
            self._has_stale_watches = False
            live = set(self._records.values())
            stale = [watch for watch, (record, _) in self._watches.items() if record not in live]
            for number, watch in enumerate(stale, 1):
                self._watches.pop(watch, None)
                self.events.remove(watch)
                if number % 1000 == 0:  # Each removal queues an event.
                    marked |= self._note_events()
        return marked

    def _note_events(self) -> bool:
        marked = False
        for watch, mask, name in self.events.read():
            if mask & inotify.OVERFLOW:
                self._drop(*self._records.values())
            elif watch == self._marker_watch:
                marked |= name == self._marker.name
            elif watch in self._watches:
                self._note(watch, mask, name)
        return marked

    def _note(self, watch: int, mask: int, name: str) -> None:
        record, watched = self._watches[watch]
        path = f"{watched}/{name}" if watched and name else watched or name
        if mask & inotify.IGNORED:  # What it watched is gone.
            del self._watches[watch]
        if not path:
            if mask & inotify.IGNORED or (mask & inotify.MOVE_SELF and not record.scanned_at):
                self._drop(record)
        elif (mask & _MOVES and path in record.folders) or len(record.touched) > _MOST_NOTES:
            self._drop(record)
        elif path != ".git" and not mask & inotify.IGNORED:
            record.touched.add(path)
            if mask & _ENTRIES and watched:
                record.touched.add(watched)

    def _drop(self, *records: _Record | None) -> None:
        """Their watches go at the next read."""
        for record in records:
            if record and self._records.get(record.identity) is record:
                del self._records[record.identity]
                self._has_stale_watches = True


def _changed(place: str, stamp: int) -> bool:
    found = files.lstat(place)
    return not found or found.st_ctime_ns > stamp


def _is_linked(found: os.stat_result | None) -> bool:
    return found is not None and found.st_nlink > 1 and not stat.S_ISDIR(found.st_mode)
