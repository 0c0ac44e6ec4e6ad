"""Inventories for showing worktrees, which are asked for again and again.

With the journal's answer, git need look only at the touched files. But it still reads the whole
index, so the result is kept in the worktree's git directory. It is used again while HEAD, the
index, the settings and every path that it rests on are as they were. A caller that will act on the
result passes no answer, and so gets a scan.
"""

import json
import os
import time
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from ramet import files
from ramet.errors import GitError
from ramet.git.status import unfinished_operation
from ramet.project import Project
from ramet.worktrees.changes import baseline
from ramet.worktrees.changes.index import Entry, RememberedIndex, quickest_index
from ramet.worktrees.changes.inventory import Inventory, take_inventory
from ramet.worktrees.model import Worktree, anchored_git

_MEMORY = "ramet-glance"
_KEPT_SECONDS = 600
# A file written within the clock's current tick can change again and keep its ctime.
_TICK_NS = 20_000_000


T = TypeVar("T")


class Glance:
    def __init__(self, project: Project, worktree: Worktree, noted: list[str] | None) -> None:
        """`noted` is the journal's answer. Without one, this scans."""
        self._file = worktree.git_dir / _MEMORY
        self._kept: dict[str, Any] = {}
        if noted is None or (worktree.path / ".gitmodules").exists():
            self.found = _look(project, worktree, noted)
            return
        head = anchored_git(worktree.path, worktree.git_dir).head_and_ref()
        key = zlib.crc32(
            ascii([noted, head, project.settings.caches, project.repo.config]).encode()
        )
        if found := self._recall(key):
            self.found, found.operation = found, unfinished_operation(worktree.git_dir)
            return
        started = time.time_ns()
        self.found = found = _look(project, worktree, noted)
        with suppress(OSError, GitError):
            times = _change_times(_witnesses(project, worktree, noted, found))
            settled = max(times.values()) < started - _TICK_NS
            if settled and head and found.head == head[0] and not found.submodules:
                fields = {**vars(found), "copies": [], "installed": []}
                self._kept = {"key": key, "at": time.time(), "times": times, "inventory": fields}
                self._save()

    def derive(self, name: str, compute: Callable[[], T], still: Callable[[T], object] = bool) -> T:
        """Something that follows from the worktree's files and the name, and is kept with them."""
        value: T | None = self._kept.get(name)
        if value is None or not still(value):
            value = compute()
            if self._kept:
                self._kept[name] = value
                self._save()
        return value

    def _recall(self, key: int) -> Inventory | None:
        with suppress(ValueError, TypeError, KeyError, OSError):
            kept = json.loads(files.read(self._file) or "")
            recent = 0 <= time.time() - kept["at"] < _KEPT_SECONDS
            if kept["key"] == key and recent and _change_times(kept["times"]) == kept["times"]:
                found = Inventory()
                vars(found).update(kept["inventory"], copies=set(), installed=set())
                found.staged = [Entry(*it) for it in found.staged]
                self._kept = kept
                return found
        return None

    def _save(self) -> None:
        with suppress(OSError):
            files.replace_file(self._file, json.dumps(self._kept).encode())


def _look(project: Project, worktree: Worktree, noted: list[str] | None) -> Inventory:
    read_index = quickest_index if worktree.kind == "foreign" else RememberedIndex
    return take_inventory(worktree, project.settings.caches, noted, read_index)


def _witnesses(
    project: Project, worktree: Worktree, noted: list[str], found: Inventory
) -> list[str]:
    """The paths of which one changes whenever the inventory would."""
    home = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    ignores = project.repo.config.get("core.excludesfile", f"{home}/git/ignore")
    rules = (Path(os.path.expanduser(ignores)), project.repo.common_dir / "info/exclude")
    own = (worktree.git_dir / it for it in ("index", baseline.RECORD, "config.worktree"))
    # The journal hears nothing from inside a new folder, even once its files are committed.
    known, fresh = set(found.leftovers), baseline.load(worktree.git_dir)
    if fresh and found.head and fresh.commit != found.head:
        known.update(project.repo.git.changed_paths(fresh.commit, found.head))
    folders = {parent for path in known for parent in files.parents(path)}
    inner = {"", *noted, *known, *folders, *found.directories, *found.caches}
    return [*map(os.path.realpath, (*rules, *own)), *(f"{worktree.path}/{it}" for it in inner)]


def _change_times(paths: Iterable[str]) -> dict[str, int]:
    return {path: it.st_ctime_ns if (it := files.lstat(path)) else 0 for path in paths}
