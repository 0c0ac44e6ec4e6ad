"""Reading and writing a tree's index, and finding the paths on disk that it lacks.

An index may have 100,000 entries, so `Index` keeps git's sorted listing as bytes and searches it.
`RememberedIndex` also keeps a large listing in a file between commands. That is for `ls` and
`status` only: nothing that deletes may rely on it.
"""

import json
import os
import stat
from bisect import bisect_left, bisect_right, insort
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ramet import files
from ramet.files import replace_file
from ramet.git.changes import Change
from ramet.git.runner import Git, nul_joined

GITLINK = "160000"

# An index of this size has some 10,000 files.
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
        listing = git.run("ls-files", "-z", "-v", "--stage", config=PLAIN_INDEX).stdout
        self._lines = listing.split(b"\0")[:-1]
        if listing.startswith(_USUAL) + listing.count(b"\0" + _USUAL) == len(self._lines):
            self._unusual = []

    def __contains__(self, path: str) -> bool:
        return bool(self._lines[self._span(path)])

    def __iter__(self) -> Iterator[str]:
        return map(os.fsdecode, self.raw_paths())

    def __len__(self) -> int:
        return len(self._lines)

    def raw_paths(self) -> list[bytes]:
        start = self._lines[0].index(b"\t") + 1 if self._lines else 0
        return [line[start:] for line in self._lines]

    def entry(self, path: str) -> Entry:
        return _parse(self._lines[self._span(path)][-1])

    def has_directory(self, path: str) -> bool:
        """Whether it holds tracked files; the top is ""."""
        prefix = os.fsencode(f"{path}/")
        position = bisect_left(self._lines, prefix, key=_path_of)
        following = self._lines[position : position + 1]
        return not path or any(_path_of(line).startswith(prefix) for line in following)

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
        return [_parse(line).path for line in self._unusual if line[2:8] == GITLINK.encode()]

    @property
    def assume_unchanged(self) -> list[str]:
        return [_parse(line).path for line in self._unusual if line[:1].islower()]

    @property
    def skip_worktree(self) -> list[str]:
        return [_parse(line).path for line in self._unusual if line[:1] in b"Ss"]

    def copy(self) -> "Index":
        other = object.__new__(Index)
        other._lines, other.directories = self._lines.copy(), self.directories.copy()
        other._unusual = self._unusual
        return other

    def follow(self, entries: Collection[Entry]) -> None:
        """Apply the same entries as `write_entries` did, to avoid reading the index again."""
        replaced = {os.fsencode(it.path) for it in entries}
        self._unusual = [line for line in self._unusual if _path_of(line) not in replaced]
        for it in entries:
            line = os.fsencode(f"H {it.mode} {it.oid} {it.stage}\t{it.path}")
            self._lines[self._span(it.path)] = [] if it.mode == "0" else [line]
            if it.mode != "0" and not line.startswith(_USUAL):
                insort(self._unusual, line, key=_path_of)
        above = {parent for it in entries for parent in files.parents(it.path)}
        self.directories.difference_update(above)
        self.directories.update(filter(self.has_directory, above))
        vars(self).pop("_by_folded", None)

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
        raw = os.fsencode(path)
        start = bisect_left(self._lines, raw, key=_path_of)
        stop = min(start + 3, len(self._lines))
        return slice(start, bisect_right(self._lines, raw, start, stop, key=_path_of))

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


def _path_of(line: bytes) -> bytes:
    return line.partition(b"\t")[2]


def _parse(line: bytes) -> Entry:
    details, _, path = os.fsdecode(line).partition("\t")
    _, mode, oid, stage = details.split(" ")
    return Entry(mode, oid, stage, path)


def _folded(path: str) -> str:
    import unicodedata

    return unicodedata.normalize("NFC", path).casefold()
