"""Ignored files, such as `.env`, that a worktree needs and git does not bring.

Which local files the user wants in every worktree: `.worktreeinclude` or `include`.

Searching the main checkout for local files, reading only the directories that changed.

Each directory's listing is remembered with its change time. Whether a path is ignored is asked
of git every time, because ignore rules can change while no directory does.
"""

import json
import os
import re
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from ramet.errors import InvalidInput
from ramet.files import entries, is_beyond_link, parents, replace_file
from ramet.git.paths import tracked
from ramet.git.runner import Git
from ramet.project import Project
from ramet.text import printable, read_text, some


def find_local_files(project: Project) -> list[str]:
    """The main checkout's ignored files that the user's patterns name; by default `.env` files."""
    patterns = read_patterns(project)
    if patterns == [] or project.home == project.repo.common_dir:
        return []
    return LocalSearch(project.home, patterns, project.store.directory / "local-files.json").run()


def copy_local_files(project: Project, tree: Path, paths: Collection[str]) -> list[str]:
    """Copy files from the main checkout, and return those that were copied.

    Nothing is overwritten, and a file that this tree would let somebody commit stays behind.
    """
    absent = [it for it in paths if not os.path.lexists(tree / it) and not is_beyond_link(tree, it)]
    # A copied directory may bring the `.gitignore` that covers it, as `.husky/_` does.
    own_rules = [path for path in absent if path.endswith("/.gitignore")]
    copied = [path for path in own_rules if _copy(project, tree, path, set())]
    ignored = Git.at_root(tree).matching_ignore_rules(absent)
    for path in set(copied) - ignored:
        (tree / path).unlink()
        copied.remove(path)
    arriving = ignored | {parent for path in ignored for parent in parents(path)}
    copied += [it for it in ignored.difference(own_rules) if _copy(project, tree, it, arriving)]
    if exposed := [path for path in absent if path not in ignored]:
        project.notify(f"Not copied, since this worktree does not ignore it: {some(exposed)}")
    _rehome_copies(project, tree, copied)
    return sorted(copied)


def _copy(project: Project, tree: Path, path: str, arriving: set[str]) -> bool:
    import shutil

    source, destination = project.home / path, tree / path
    try:
        target = _link_target(project.home, tree, path, arriving) if source.is_symlink() else None
        if target is None and not source.is_file():
            return False
        destination.parent.mkdir(parents=True, exist_ok=True)
        if target is not None:
            destination.symlink_to(target)
            return True
        # Private until it has the source's own mode.
        os.close(os.open(destination, os.O_CREAT | os.O_EXCL, 0o600))
        try:
            shutil.copy2(source, destination)
        except OSError:
            destination.unlink()
            raise
    except OSError as error:
        project.notify(f"Cannot copy {printable(path)}: {error.strerror}.")
        return False
    return True


def _link_target(home: Path, tree: Path, path: str, arriving: set[str]) -> str | None:
    """Where a link's copy points. None if it could only point back into the main checkout."""
    link = home / path
    target = Path(os.path.normpath(link.parent / os.readlink(link)))
    if not target.is_relative_to(home):
        return str(target)
    inner = target.relative_to(home)
    if str(inner) in arriving or os.path.lexists(tree / inner):
        return os.path.relpath(target, link.parent)
    return None


def _rehome_copies(project: Project, tree: Path, copied: list[str]) -> None:
    """A copied environment still runs the main checkout's code."""
    directories = set()
    for path in copied:
        parent, _, name = path.rpartition("/")
        before, modules, _ = f"/{path}".partition("/node_modules/")
        if modules:
            directories.add(f"{before}/node_modules"[1:])
        elif parent and name in ("pyvenv.cfg", "CMakeCache.txt"):
            directories.add(parent)
    if directories:
        from ramet.setup.install.relocate import rehome

        rehome(project, tree, sorted(directories))


INCLUDE_FILE = ".worktreeinclude"
_SIZE_LIMIT = 1 << 16

Expression = tuple[str, bool]
"""A regular expression for paths, and whether a match is wanted."""

# Files only, since `.env` is also a common name for a virtual environment.
_ENV_FILES: list[Expression] = [(r"(?:^|/)\.env(?:\.[^/]*)?$", True)]


def read_patterns(project: Project) -> list[str] | None:
    """The user's gitignore-style patterns; None when they gave none."""
    if project.settings.include is not None:
        return list(project.settings.include)
    file = project.home / INCLUDE_FILE
    if not file.is_file():
        return None
    lines = read_text(file, _SIZE_LIMIT).split("\n")
    return [line.lstrip() for line in lines if line.strip() and not line.lstrip().startswith("#")]


def translate(patterns: Sequence[str] | None) -> list[Expression]:
    if patterns is None:
        return _ENV_FILES
    from pathspec import GitIgnoreSpec

    expressions = []
    for pattern in patterns:
        try:
            spec = GitIgnoreSpec.from_lines([re.sub(r"^(!?)\./", r"\1/", pattern)])
        except (ValueError, re.error):
            raise InvalidInput(
                f"{pattern!r} is not a pattern for local files.",
                f"Correct it in {INCLUDE_FILE} or in the `include` setting.",
            ) from None
        expressions += [(it.regex.pattern, bool(it.include)) for it in spec.patterns if it.regex]
    return expressions


class Inclusion:
    """As in `.gitignore`, the last pattern that matches decides."""

    def __init__(self, patterns: Sequence[str] | None, expressions: Sequence[Expression]) -> None:
        self._rules = [(re.compile(text).search, wanted) for text, wanted in reversed(expressions)]
        self._directory_names = {
            name
            for pattern in patterns or ()
            if not pattern.startswith("!")
            for name in pattern.strip().split("/")[:-1]
            if name.strip("*")
        }

    def wants(self, path: str) -> bool:
        for search, wanted in self._rules:
            if search(path):
                return wanted
        return False

    def names(self, directory: str) -> bool:
        """Whether a pattern asks for this very directory, or for something in it."""
        name = directory.rpartition("/")[2]
        return self.wants(f"{directory}/") or any(
            fnmatchcase(name, pattern) for pattern in self._directory_names
        )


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
        ignored = Git.at_root(self._home).matching_ignore_rules([*self._files, *above])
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
        ignored = Git.at_root(self._home).matching_ignore_rules({*directories, *above})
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
