"""The record of a finished install, and the check that nobody changed what it installed.

The mark lies inside the dependency directory, so it travels with a recycled tree and vanishes
with the directory. It is removed before anything changes there and written last. Beside it lies
a list of all that was installed, so that the check costs one `lstat` a file and reads none.
"""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ramet.setup.paths import contents, replace_file

MARK_FILE = ".ramet-installed"
_LIST_FILE = ".ramet-contents"
_LIST_LIMIT = 1 << 30

# Tools write to these, at the top of the directory, in ordinary use.
_SCRATCH = frozenset(
    {MARK_FILE, _LIST_FILE, ".lock", ".cache", ".vite", ".vite-temp", ".vitest", ".tmp", ".astro"}
)
_SCRATCH_ANYWHERE = frozenset({"__pycache__", ".DS_Store"})


class Mark(NamedTuple):
    root: str
    """The checkout that paths inside the directory refer to."""
    inputs: str
    """A digest of manifests, lockfiles and tools."""
    checksum: int
    """Over the listed files; a sum, so that the part of a relocated file can be swapped."""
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


def checksum(statuses: Iterable[os.stat_result]) -> int:
    """Grows with every write. No program can set the change time, but a new hard link does."""
    return sum(
        (status.st_ctime_ns if status.st_nlink == 1 else status.st_mtime_ns) + status.st_size
        for status in statuses
    )


def list_contents(directory: Path) -> int:
    """Record what the directory holds now, and return the checksum for its mark."""
    files, folders, total, pending = [], {}, 0, [""]
    for folder in pending:
        folders[folder] = os.lstat(f"{directory}/{folder}").st_ctime_ns
        for path, entry in _children(directory, folder):
            if entry.is_dir(follow_symlinks=False):
                pending.append(path)
            else:
                files.append(path)
                total += checksum([entry.stat(follow_symlinks=False)])
    replace_file(directory / _LIST_FILE, json.dumps([files, folders]).encode())
    return total


def is_intact(directory: Path) -> bool:
    """Whether the directory has a mark, and no file was added, removed or written since."""
    if (mark := read_mark(directory)) is None:
        return False
    top = os.open(directory, os.O_RDONLY)
    try:
        files, folders = json.loads(contents(directory / _LIST_FILE, _LIST_LIMIT))
        if checksum(os.lstat(file, dir_fd=top) for file in files) != mark.checksum:
            return False
        known = {*files, *folders}
        return all(
            path in known
            for folder, changed_at in folders.items()
            if os.lstat(folder or ".", dir_fd=top).st_ctime_ns != changed_at
            for path, _ in _children(directory, folder)
        )
    except (OSError, ValueError, TypeError, AttributeError):
        return False
    finally:
        os.close(top)


def is_empty(directory: Path) -> bool:
    """Whether it is missing, or holds only tools' caches."""
    return not directory.is_dir() or not any(_children(directory, ""))


def _children(directory: Path, folder: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
    for entry in list(os.scandir(f"{directory}/{folder}")):
        if entry.name not in _SCRATCH_ANYWHERE and (folder or entry.name not in _SCRATCH):
            yield f"{folder}/{entry.name}" if folder else entry.name, entry
