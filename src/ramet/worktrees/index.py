"""Reading a tree's index, and finding what lies beside the tracked files."""

import os
import stat
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from ramet import files
from ramet.git.runner import Git, nul_joined

GITLINK = "160000"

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


def without_index(git: Git) -> Git:
    """For comparing two commits, where git would read the whole index and not use it."""
    return git.with_env(GIT_INDEX_FILE="/nonexistent/index")


def write_entries(git: Git, entries: Iterable[Entry]) -> None:
    lines = (f"{it.mode} {it.oid} {it.stage}\t{it.path}" for it in entries)
    git.run("update-index", "-z", "--index-info", stdin=nul_joined(lines), config=PLAIN_INDEX)


class Index:
    """The tracked paths. Lines stay unparsed until needed, as there may be 100,000."""

    def __init__(self, git: Git) -> None:
        self._lines = git.run("ls-files", "-z", "-v", "--stage", config=PLAIN_INDEX).fields
        start = self._lines[0].index("\t") + 1 if self._lines else 0
        self._line_of = {line[start:]: line for line in self._lines}
        self.paths = self._line_of.keys()
        self._unusual = [line for line in self._lines if not line.startswith("H 10")]

    def entry(self, path: str) -> Entry:
        return _parse(self._line_of[path])

    @cached_property
    def directories(self) -> frozenset[str]:
        """Those that hold tracked files; the top is ""."""
        return _with_parents(frozenset({path.rpartition("/")[0] for path in self.paths}))

    @property
    def gitlinks(self) -> list[str]:
        return [_parse(line).path for line in self._unusual if line.startswith(GITLINK, 2)]

    @property
    def assume_unchanged(self) -> list[str]:
        return [_parse(line).path for line in self._unusual if line[0].islower()]

    @property
    def skip_worktree(self) -> list[str]:
        return [_parse(line).path for line in self._unusual if line[0] in "Ss"]

    def strangers(self, root: Path, within: Iterable[str] | None = None) -> Iterator[str]:
        """The topmost paths on disk that the index lacks, in all directories or `within` some.

        Unlike `git status` this heeds no setting, and sees a nested `.git`.
        """
        gone: set[str] = set()
        for directory in sorted(self.directories if within is None else within):
            place = f"{root}/{directory}".removesuffix("/")
            if directory not in self.directories or not gone.isdisjoint(files.parents(directory)):
                continue
            found = files.lstat(place)
            if found is None or not stat.S_ISDIR(found.st_mode):
                gone.add(directory)
                yield from [directory] if found else []
                continue
            prefix = f"{directory}/" if directory else ""
            for name in os.listdir(place):
                path = prefix + name
                known = path in self.paths or path in self.directories or path == ".git"
                if not known and not self._is_respelled(root, path):
                    yield path

    def _is_respelled(self, root: Path, path: str) -> bool:
        """Whether a file system that ignores case or accents' form lists a tracked path anew."""
        if path.isascii() and not os.path.lexists(f"{root}/{path.swapcase()}"):
            return False
        twin = self._by_folded.get(_folded(path))
        other = files.lstat(root / twin) if twin else None
        return bool(other and twin and os.path.samestat(other, os.lstat(root / path))) and (
            os.path.basename(twin or "") not in os.listdir((root / path).parent)
        )

    @cached_property
    def _by_folded(self) -> dict[str, str]:
        return {_folded(path): path for path in (*self.paths, *self.directories)}


@lru_cache(maxsize=4)  # A map's items mostly see the same directories.
def _with_parents(directories: frozenset[str]) -> frozenset[str]:
    found, level = {""}, set(directories)
    while level := level - found:
        found |= level
        level = {path.rpartition("/")[0] for path in level}
    return frozenset(found)


def _parse(line: str) -> Entry:
    details, _, path = line.partition("\t")
    _, mode, oid, stage = details.split(" ")
    return Entry(mode, oid, stage, path)


def _folded(path: str) -> str:
    import unicodedata

    return unicodedata.normalize("NFC", path).casefold()
