"""Reading and writing a tree's index, and finding the paths on disk that it lacks.

An index may have 100,000 entries, so `Index` keeps git's sorted listing as bytes and searches it.
Two variants spare git the writing of that listing:

- `NameIndex` lists only the names, which takes git a third of the time.
- `RememberedIndex` keeps a large listing in a file between commands. That is for `ls` and `status`
  only: nothing that deletes may rely on it.
"""

import json
import os
import stat
from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from ramet import files
from ramet.files import replace_file
from ramet.git.changes import Change
from ramet.git.runner import Git, nul_joined

GITLINK = "160000"

# Some 500 files, which a scan covers in a millisecond or two.
SMALL_INDEX_BYTES = 50_000
# Some 10,000 files.
LARGE_INDEX_BYTES = 1 << 20
# Past this, putting all paths in a set costs less than a search for each name.
_MOST_SEARCHED_DIRECTORIES = 100
_MEMORY = "ramet-listing"
_LONGEST_CHECKSUM = 32
_USUAL = b"H 10"  # How the line of a regular file without flags begins.

# No setting may make git trust a cache instead of the disk, or spread an index over two files.
PLAIN_INDEX = {
    "core.fsmonitor": "false",
    "core.untrackedCache": "false",
    "core.ignoreStat": "false",
    "core.checkStat": "default",
    "core.trustctime": "true",
    "core.splitIndex": "false",
}


class Entry(NamedTuple):
    """An index entry. Mode "0" removes the path."""

    mode: str
    oid: str
    stage: str
    path: str

    @classmethod
    def removal(cls, path: str, like: str) -> "Entry":
        return cls("0", "0" * len(like), "0", path)

    @classmethod
    def of_change(cls, change: Change) -> "Entry":
        return cls(change.mode.lstrip("0") or "0", change.blob, "0", change.path)


def write_entries(git: Git, entries: Iterable[Entry]) -> None:
    lines = (f"{it.mode} {it.oid} {it.stage}\t{it.path}" for it in entries)
    git.run("update-index", "-z", "--index-info", stdin=nul_joined(lines), config=PLAIN_INDEX)


class Index:
    """The tracked paths."""

    def __init__(self, git: Git) -> None:
        self._list(git, "--stage", usual=_USUAL)

    def __contains__(self, path: str) -> bool:
        raw = os.fsencode(path)
        return self._first_from(raw) == raw

    def __iter__(self) -> Iterator[str]:
        return map(os.fsdecode, self.raw_paths())

    def __len__(self) -> int:
        return len(self._lines)

    def raw_paths(self) -> list[bytes]:
        return list(map(self._path_of(), self._lines))

    def entry(self, path: str) -> Entry:
        return _parse(self._lines[self._span(path)][-1])

    def has_directory(self, path: str) -> bool:
        """Whether it holds tracked files; the top is ""."""
        prefix = os.fsencode(f"{path}/")
        return not path or (self._first_from(prefix) or b"").startswith(prefix)

    @cached_property
    def directories(self) -> set[str]:
        found = {""}
        level = set(map(os.fsdecode, {path.rpartition(b"/")[0] for path in self.raw_paths()}))
        while level := level - found:
            found |= level
            level = {path.rpartition("/")[0] for path in level}
        return found

    @property
    def gitlinks(self) -> list[str]:
        return self._paths(line for line in self._unusual if line[2:8] == GITLINK.encode())

    @property
    def assume_unchanged(self) -> list[str]:
        return self._paths(line for line in self._unusual if line[:1].islower())

    @property
    def skip_worktree(self) -> list[str]:
        return self._paths(line for line in self._unusual if line[:1] in b"Ss")

    def copy(self) -> "Index":
        other = object.__new__(Index)
        other._lines, other.directories = self._lines.copy(), self.directories.copy()
        other._unusual = self._unusual
        return other

    def follow(self, entries: Collection[Entry]) -> None:
        """Apply the same entries as `write_entries` did, to avoid reading the index again."""
        replaced = {os.fsencode(it.path) for it in entries}
        self._unusual = [line for line in self._unusual if self._path_of()(line) not in replaced]
        for it in entries:
            line = os.fsencode(f"H {it.mode} {it.oid} {it.stage}\t{it.path}")
            self._lines[self._span(it.path)] = [] if it.mode == "0" else [line]
            if it.mode != "0" and not line.startswith(_USUAL):
                insort(self._unusual, line, key=self._path_of())
        above = {parent for it in entries for parent in files.parents(it.path)}
        self.directories.difference_update(above)
        self.directories.update(filter(self.has_directory, above))
        vars(self).pop("_by_folded", None)

    def topmost_unknown(self, path: str) -> str:
        """The outermost of the path and its folders that holds no tracked file. Empty if none."""
        unknown = (it for it in (path, *files.parents(path)) if it not in self.directories)
        return min(unknown, key=len, default="")

    def unknown_paths(self, root: Path, within: Iterable[str] | None = None) -> Iterator[str]:
        """The topmost paths on disk that the index lacks, in all directories or `within` some.

        Unlike `git status` this heeds no setting, and sees a nested `.git`.
        """
        directories = self.directories if within is None else {*filter(self.has_directory, within)}
        many = len(directories) > _MOST_SEARCHED_DIRECTORIES
        tracked = set(self) if many else self
        gone: set[str] = set()
        for directory in sorted(directories):
            place = f"{root}/{directory}".removesuffix("/")
            if not gone.isdisjoint(files.parents(directory)):
                continue
            found = files.lstat(place)
            if found is None or not stat.S_ISDIR(found.st_mode):
                gone.add(directory)
                yield from [directory] if found else []
                continue
            prefix = f"{directory}/" if directory else ""
            for name in os.listdir(place):
                path = prefix + name
                known = path in tracked or path == ".git" or self.has_directory(path)
                if not known and not self._is_respelled(root, path):
                    yield path

    def _span(self, path: str) -> slice:
        """The lines of a path: none, one, or one for each stage of a conflict."""
        raw, path_of = os.fsencode(path), self._path_of()
        start = bisect_left(self._lines, raw, key=path_of)
        stop = min(start + 3, len(self._lines))
        return slice(start, bisect_right(self._lines, raw, start, stop, key=path_of))

    def _first_from(self, raw: bytes) -> bytes | None:
        """The first path that does not sort before this one."""
        position = bisect_left(self._lines, raw, key=(path_of := self._path_of()))
        return path_of(self._lines[position]) if position < len(self._lines) else None

    def _list(self, git: Git, *options: str, usual: bytes) -> None:
        listing = git.run("ls-files", "-z", "-v", *options, config=PLAIN_INDEX).stdout
        self._lines = listing.split(b"\0")[:-1]
        if listing.startswith(usual) + listing.count(b"\0" + usual) == len(self._lines):
            self._unusual = []

    def _path_of(self) -> Callable[[bytes], bytes]:
        """All lines have their path at the same place."""
        return itemgetter(slice(self._lines[0].index(b"\t") + 1 if self._lines else 0, None))

    def _paths(self, lines: Iterable[bytes]) -> list[str]:
        return list(map(os.fsdecode, map(self._path_of(), lines)))

    @cached_property
    def _unusual(self) -> list[bytes]:
        return [line for line in self._lines if not line.startswith(_USUAL)]

    def _is_respelled(self, root: Path, path: str) -> bool:
        """Whether this is a tracked path in another case or Unicode form, as macOS may list it."""
        if path.isascii() and not os.path.lexists(f"{root}/{path.swapcase()}"):
            return False
        twin = self._by_folded.get(_folded(path))
        other = files.lstat(root / twin) if twin else None
        return bool(other and twin and os.path.samestat(other, os.lstat(root / path))) and (
            os.path.basename(twin or "") not in os.listdir((root / path).parent)
        )

    @cached_property
    def _by_folded(self) -> dict[str, str]:
        return {_folded(path): path for path in (*self, *self.directories)}


class NameIndex(Index):
    """For an index without submodules. It lists the entries only if one is asked for."""

    def __init__(self, git: Git) -> None:
        self._git = git
        self._list(git, usual=b"H")

    def entry(self, path: str) -> Entry:
        return self._whole.entry(path)

    @property
    def gitlinks(self) -> list[str]:
        return []

    @cached_property
    def _whole(self) -> Index:
        return Index(self._git)

    def _path_of(self) -> Callable[[bytes], bytes]:
        return itemgetter(slice(len("H "), None))


def quickest_index(git: Git, git_dir: Path) -> Index:
    """A large index gets a `NameIndex` if the bytes of a submodule's mode are nowhere in it.

    That proves nothing for a split or a sparse index, which keep some entries elsewhere. The latter
    has an empty `sdir` extension; see gitformat-index(5).
    """
    found = files.lstat(git_dir / "index")
    if found and found.st_size > LARGE_INDEX_BYTES and not any(git_dir.glob("sharedindex.*")):
        data = files.contents(git_dir / "index", limit=1 << 28)
        if data and int(GITLINK, 8).to_bytes(4) not in data and b"sdir\0\0\0\0" not in data[-99:]:
            return NameIndex(git)
    return Index(git)


class RememberedIndex(Index):
    """Its file holds a line that identifies the index, a line of JSON, and git's listing."""

    def __init__(self, git: Git, git_dir: Path) -> None:
        memory, identity = git_dir / _MEMORY, _identity(git_dir / "index")
        with suppress(OSError, ValueError, TypeError), memory.open("rb") as file:
            if identity and file.readline() == identity:
                length, directories, unusual = json.loads(file.readline())
                if len(listing := file.read(length)) == length:
                    self._lines = listing.split(b"\0")
                    self._unusual = list(map(os.fsencode, unusual))
                    self.directories = set(directories)
                    return
        super().__init__(git)
        if identity and self._lines and identity == _identity(git_dir / "index"):
            listing = b"\0".join(self._lines)
            header = [len(listing), [*self.directories], [*map(os.fsdecode, self._unusual)]]
            with suppress(OSError):
                replace_file(memory, identity + json.dumps(header).encode() + b"\n" + listing)


def _identity(index: Path) -> bytes | None:
    """Changes whenever git replaces the index. None for a small one, which is quick to list."""
    with suppress(OSError), index.open("rb") as file:
        found = os.fstat(file.fileno())
        if found.st_size > LARGE_INDEX_BYTES:
            file.seek(-_LONGEST_CHECKSUM, os.SEEK_END)
            ending = file.read().hex()
            return f"{found.st_ino} {found.st_size} {found.st_mtime_ns} {ending}\n".encode()
    return None


def _parse(line: bytes) -> Entry:
    details, _, path = os.fsdecode(line).partition("\t")
    _, mode, oid, stage = details.split(" ")
    return Entry(mode, oid, stage, path)


def _folded(path: str) -> str:
    import unicodedata

    return unicodedata.normalize("NFC", path).casefold()
