"""Inventories for lists of worktrees, which are asked for again and again. Nothing acts on these.

With the journal's answer, git need look only at the touched files. But it still reads the whole
index, so the result is kept in the worktree's git directory. It is used again while HEAD, the
index, the settings and every path that it rests on are as they were.
"""

import json
import os
import time
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ramet import files
from ramet.git.runner import Git
from ramet.git.status import unfinished_operation
from ramet.project import Project
from ramet.worktrees.changes import baseline
from ramet.worktrees.changes.index import Entry, Index, RememberedIndex
from ramet.worktrees.changes.inventory import Inventory, take_inventory
from ramet.worktrees.model import Worktree, anchored_git

_MEMORY = "ramet-glance"
_KEPT_SECONDS = 600
# A file written within the clock's current tick can change again and keep its ctime.
_TICK_NS = 20_000_000


def glance(project: Project, worktree: Worktree, noted: list[str] | None) -> Inventory:
    """`noted` is the journal's answer. Without one, this scans."""

    def read_index(git: Git) -> Index:
        return Index(git) if worktree.kind == "foreign" else RememberedIndex(git, worktree.git_dir)

    caches, memory = project.settings.caches, worktree.git_dir / _MEMORY
    if noted is None or (worktree.path / ".gitmodules").exists():
        return take_inventory(worktree, caches, noted, read_index)
    head = anchored_git(worktree.path, worktree.git_dir).head_and_ref()
    key = zlib.crc32(ascii([noted, head, caches, project.repo.config]).encode())
    with suppress(ValueError, TypeError, OSError):
        stored_key, saved_at, times, fields = json.loads(files.read(memory) or "")
        recent = 0 <= time.time() - saved_at < _KEPT_SECONDS
        if stored_key == key and recent and _change_times(times) == times:
            found = Inventory()
            vars(found).update(fields, staged=[Entry(*it) for it in fields["staged"]], copies=set())
            found.operation = unfinished_operation(worktree.git_dir)
            return found
    started = time.time_ns()
    found = take_inventory(worktree, caches, noted, read_index)
    with suppress(OSError):
        times = _change_times(_witnesses(project, worktree, noted, found))
        settled = max(times.values()) < started - _TICK_NS
        if settled and head and found.head == head[0] and not found.submodules:
            stored = [key, time.time(), times, {**vars(found), "copies": []}]
            files.replace_file(memory, json.dumps(stored).encode())
    return found


def _witnesses(
    project: Project, worktree: Worktree, noted: list[str], found: Inventory
) -> list[str]:
    """The paths of which one changes whenever the inventory would."""
    home = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    ignores = project.repo.config.get("core.excludesfile", f"{home}/git/ignore")
    rules = (Path(os.path.expanduser(ignores)), project.repo.common_dir / "info/exclude")
    own = (worktree.git_dir / it for it in ("index", baseline.RECORD, "config.worktree"))
    inner = ("", *noted, *found.leftovers, *found.directories, *found.caches)
    return [*map(os.path.realpath, (*rules, *own)), *(f"{worktree.path}/{it}" for it in inner)]


def _change_times(paths: Iterable[str]) -> dict[str, int]:
    return {path: it.st_ctime_ns if (it := files.lstat(path)) else 0 for path in paths}
