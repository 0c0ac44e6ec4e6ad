"""The record of a finished install, and the check that nobody changed what it installed.

The mark lies inside the dependency directory, so it travels with a recycled tree and vanishes
with the directory. It is removed before anything changes there and written last.
"""

import json
import os
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

from ramet.setup.paths import contents, replace_file

MARK_FILE = ".ramet-installed"

# Tools write to these in ordinary use.
_SCRATCH = frozenset(
    f"{MARK_FILE} .lock .cache .vite .vite-temp .vitest .tmp .astro .DS_Store".encode().split()
)


class Mark(NamedTuple):
    root: str
    """The checkout that paths inside the directory refer to."""
    inputs: str
    """A digest of manifests, lockfiles and tools."""
    checksum: int
    """The sum of `file_checksum` over the directory; a sum, so one file's part can be swapped."""
    directories: list[str]
    """All that the install filled: members of a workspace may have their own, each with a mark."""
    sources: list[str]
    """Paths in the checkout that were installed as copies."""
    outputs: list[str]
    """Ignored paths that the install made outside its directories."""


def read_mark(directory: Path) -> Mark | None:
    try:
        mark = Mark(**json.loads(contents(directory / MARK_FILE)))
    except (ValueError, TypeError):
        return None
    return mark if list(map(type, mark)) == [str, str, int, list, list, list] else None


def write_mark(directory: Path, mark: Mark) -> None:
    replace_file(directory / MARK_FILE, json.dumps(mark._asdict()).encode())


def remove_mark(directory: Path) -> None:
    if directory.is_dir() and not directory.is_symlink():
        (directory / MARK_FILE).unlink(missing_ok=True)


def file_version(status: os.stat_result) -> tuple[int, int, int]:
    """Changes with every write. No program can set the change time, but a new hard link does."""
    changed_at = status.st_ctime_ns if status.st_nlink == 1 else status.st_mtime_ns
    return changed_at, status.st_size, status.st_mode


def file_checksum(directory: Path, file: Path) -> int:
    return _checksum(os.fsencode(file.relative_to(directory)), file.lstat())


def directory_checksum(directory: Path) -> int:
    """Changes when any file is added, removed, renamed or written. Reads no file's content."""
    top = os.fsencode(directory) + b"/"
    start, total, pending = len(top), 0, [top]
    try:
        while pending:
            current = pending.pop()
            for entry in os.scandir(current):
                if current is top and entry.name in _SCRATCH:
                    continue
                if not entry.is_dir(follow_symlinks=False):
                    total += _checksum(entry.path[start:], entry.stat(follow_symlinks=False))
                elif entry.name != b"__pycache__":
                    pending.append(entry.path)
    except OSError:
        return 0 if current is top else total + 1
    return total


def _checksum(path: bytes, status: os.stat_result) -> int:
    # Unlike that of a string, the hash of numbers is the same in every process.
    return hash((crc32(path), file_version(status)))
