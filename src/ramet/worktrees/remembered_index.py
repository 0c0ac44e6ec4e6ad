"""A large index's listing, kept between two looks. Nothing that deletes may rely on it."""

import json
import os
from contextlib import suppress
from pathlib import Path

from ramet.git.runner import Git
from ramet.setup.paths import replace_file
from ramet.worktrees.index import LARGE_INDEX_BYTES, Index

_MEMORY = "ramet-listing"
_LONGEST_CHECKSUM = 32


class RememberedIndex(Index):
    """The file holds a line that names the index, a line of JSON, and git's listing."""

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
    """Git never edits an index, but replaces it. None for one that is quick to list anyway."""
    with suppress(OSError), index.open("rb") as file:
        found = os.fstat(file.fileno())
        if found.st_size > LARGE_INDEX_BYTES:
            file.seek(-_LONGEST_CHECKSUM, os.SEEK_END)
            ending = file.read().hex()
            return f"{found.st_ino} {found.st_size} {found.st_mtime_ns} {ending}\n".encode()
    return None
