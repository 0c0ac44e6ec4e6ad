"""Searching the main checkout for local files, reading only the directories that changed.

Each directory's listing is remembered with its change time. Whether a path is ignored is asked
of git every time, because ignore rules can change while no directory does.
"""

import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from ramet.errors import InvalidInput
from ramet.files import parents
from ramet.setup.git_view import matching_ignore_rules, tracked
from ramet.setup.inclusion import INCLUDE_FILE, Inclusion, translate
from ramet.setup.paths import entries, replace_file

MOST_FILES = 200_000
# A directory may change again within one tick of the clock, which is 2 s on the coarsest disks.
_SETTLED_NS = 2_000_000_000
_NEVER_LOCAL = frozenset({"node_modules", "__pycache__", ".venv", "site-packages"})

Listing = tuple[int, list[str], list[str]]
"""A directory's change time (0 if too recent to rely on), subdirectories and wanted files."""


class LocalSearch:
    def __init__(self, home: Path, patterns: list[str] | None, memory: Path) -> None:
        self._home = home
        self._memory = memory
        self._key = [str(home), patterns]
        remembered = self._recall()
        self._expressions = remembered.get("expressions") or translate(patterns)
        self._inclusion = Inclusion(patterns, self._expressions)
        self._old_listings: dict[str, Listing] = remembered.get("listings", {})
        self._old_closed = set(remembered.get("closed", ()))
        self._listings: dict[str, Listing] = {}
        self._closed: set[str] = set()
        self._files: list[str] = []
        self._changed = False

    def run(self) -> list[str]:
        pending = [""]
        while pending:
            pending = self._admit(self._walk(pending))
        if self._changed or self._closed != self._old_closed:
            self._remember()
        above = {parent for file in self._files for parent in parents(file)}
        ignored = matching_ignore_rules(self._home, [*self._files, *above])
        ignored -= tracked(self._home, ignored)
        return sorted(it for it in self._files if it in ignored and self._is_open(it, ignored))

    def _walk(self, pending: list[str]) -> list[str]:
        """Go through directories that were entered last time too, and return the others."""
        unknown: list[str] = []
        prefix = f"{self._home}/"
        old_listings, listings = self._old_listings, self._listings
        while pending:
            directory = pending.pop()
            try:
                changed_at = os.lstat(prefix + directory).st_ctime_ns
            except OSError:
                continue
            listing = old_listings.get(directory)
            if listing is None or listing[0] != changed_at:
                listing = self._read(directory, changed_at)
            listings[directory] = listing
            for child in listing[1]:
                (pending if child in old_listings else unknown).append(child)
            if listing[2]:
                self._files += listing[2]
                if len(self._files) > MOST_FILES:
                    raise InvalidInput(
                        f"More than {MOST_FILES:,} files count as local files.",
                        f"Narrow the patterns in {INCLUDE_FILE}.",
                    )
        return unknown

    def _read(self, directory: str, changed_at: int) -> Listing:
        self._changed = True
        settled = time.time_ns() - changed_at > _SETTLED_NS
        prefix = f"{directory}/" if directory else ""
        children: list[str] = []
        files: list[str] = []
        for entry in entries(self._home / directory):
            path = prefix + entry.name
            if entry.name == ".git":
                if directory:  # Another repository, or a worktree kept inside this one.
                    children, files = [], []
                    break
            elif entry.is_dir(follow_symlinks=False):
                if entry.name not in _NEVER_LOCAL or self._inclusion.names(path):
                    children.append(path)
            elif self._inclusion.wants(path):
                files.append(path)
        return (changed_at if settled else 0, children, files)

    def _admit(self, directories: list[str]) -> list[str]:
        """Leave out ignored directories, such as build output, unless a pattern names them."""
        above = {parent for directory in directories for parent in parents(directory)}
        ignored = matching_ignore_rules(self._home, {*directories, *above})
        closed = {it for it in directories if not self._is_open(f"{it}/", ignored)}
        closed -= tracked(self._home, closed - self._old_closed)
        self._closed |= closed
        return [directory for directory in directories if directory not in closed]

    def _is_open(self, path: str, ignored: set[str]) -> bool:
        outermost = min(ignored.intersection(parents(path)), key=len, default=None)
        return outermost is None or self._inclusion.names(outermost)

    def _recall(self) -> dict[str, Any]:
        with suppress(OSError, ValueError):
            remembered = json.loads(self._memory.read_bytes())
            if isinstance(remembered, dict) and remembered.get("key") == self._key:
                return remembered
        return {}

    def _remember(self) -> None:
        record = {
            "key": self._key,
            "expressions": self._expressions,
            "listings": self._listings,
            "closed": list(self._closed),
        }
        with suppress(OSError):
            replace_file(self._memory, json.dumps(record).encode())
