"""What a tree was when Ramet last knew it to be fresh, and what has been touched since.

No program can change a file, its mode or a directory's entries without moving that ctime. So a
path whose ctime is not after the baseline's stamp is as git wrote it, unless a directory above it
was moved into place.
"""

import json
import os
import re
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ramet import files
from ramet.errors import RametError

RECORD = "ramet-baseline"
INDEX = "ramet-baseline-index"

_CLOCK_TOLERANCE_NS = 5_000_000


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

    def save(self, folder: Path, index: Path) -> None:
        files.share(index, folder / INDEX)
        files.write_atomically(folder / RECORD, json.dumps(self))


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
    return time.time_ns() - time.monotonic_ns()


def stamp(tree: Path) -> int:
    """A ctime that no earlier change exceeds and every later change does; waits out one tick."""
    os.utime(tree)
    first = tree.stat().st_ctime_ns
    for _ in range(40):
        os.utime(tree)
        if tree.stat().st_ctime_ns > first:
            return first
        time.sleep(0.0005)
    return first - 1  # A file system with coarse times: count this whole tick as later.


def is_touched(path: Path | str, since: int) -> bool:
    found = files.lstat(path)
    return found is None or found.st_ctime_ns > since


def touched(tree: Path, since: int, scratch: Path, skip: Iterable[str] = ()) -> list[str]:
    """The paths changed after the stamp, parents first. `find` is twice as fast as Python here."""
    from ramet.process.command import run_command

    reference = scratch / f"ramet-stamp-{os.urandom(4).hex()}"
    reference.touch()
    os.utime(reference, ns=(since, since))
    literal = [re.sub(r"([][*?\\])", r"\\\1", f"./{path}") for path in (".git", *skip)]
    pruned = [part for path in literal for part in ("-path", path, "-prune", "-o")]
    try:
        found = run_command(
            ["find", ".", *pruned, "-cnewer", str(reference), "-print0"],
            cwd=tree,
            env={"PATH": f"{os.environ.get('PATH', '')}:{os.defpath}", "LC_ALL": "C"},
            keep=1 << 40,
        )
    finally:
        reference.unlink(missing_ok=True)
    if not found.ok:
        cause = found.stderr.decode(errors="replace").strip()
        raise RametError(f"Cannot read all of {tree}: {cause}", "Check its permissions.")
    return [path[2:] for path in os.fsdecode(found.stdout).split("\0") if path[2:]]


def maybe_moved_in(touched_directories: Iterable[str], directories: Iterable[str]) -> set[str]:
    """The directories at or below one that may have been swapped: a move touches its parent too."""
    changed = {"", *touched_directories}
    tops = tuple(f"{it}/" for it in changed if it and it.rpartition("/")[0] in changed)
    return {it for it in directories if f"{it}/".startswith(tops)} if tops else set()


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
