"""Copying ignored files, such as `.env`, that a worktree needs and git does not bring.

1. Read the user's patterns, from the `include` setting or `.worktreeinclude`.
2. Search the main checkout. Each directory's listing is cached with its change time, so only the
   directories that changed are read.
3. Keep the matches that git ignores. That is never cached, because an ignore rule can change while
   no directory does.
4. Copy those that the worktree ignores too, so that no secret can be committed from there.
5. Relocate copied environments, which would otherwise run the main checkout's code.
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
from ramet.files import (
    entries,
    is_beyond_link,
    is_real_directory,
    lstat,
    parents,
    replace_file,
    walk,
)
from ramet.git.paths import tracked
from ramet.git.runner import Git
from ramet.project import Project
from ramet.text import printable, read_text, some

INCLUDE_FILE = ".worktreeinclude"
_SIZE_LIMIT = 1 << 16
Expression = tuple[str, bool]
"""A regular expression for paths, and whether a match is wanted."""
# Files only, since `.env` is also a common name for a virtual environment.
_ENV_FILES: list[Expression] = [(r"(?:^|/)\.env(?:\.[^/]*)?$", True)]
MOST_FILES = 200_000
# A directory may change again within one tick of the clock, which is 2 s on the coarsest disks.
_SETTLED_NS = 2_000_000_000
_NEVER_LOCAL = frozenset({"node_modules", "__pycache__", ".venv", "site-packages"})
Listing = tuple[int, list[str], list[str]]
"""A directory's change time (0 if too recent to rely on), subdirectories and wanted files."""


def find_local_files(project: Project) -> list[str]:
    """The main checkout's ignored files that the user's patterns name; by default `.env` files."""
    patterns = _read_patterns(project)
    if patterns == [] or project.home == project.repo.common_dir:
        return []
    return LocalSearch(project.home, patterns, project.store.directory / "local-files.json").run()


def _read_patterns(project: Project) -> list[str] | None:
    """The user's gitignore-style patterns; None when they gave none."""
    if project.settings.include is not None:
        return list(project.settings.include)
    file = project.home / INCLUDE_FILE
    if not file.is_file():
        return None
    lines = read_text(file, _SIZE_LIMIT).split("\n")
    return [line.lstrip() for line in lines if line.strip() and not line.lstrip().startswith("#")]


def _to_expressions(patterns: Sequence[str] | None) -> list[Expression]:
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


class Patterns:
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


class LocalSearch:
    def __init__(self, home: Path, patterns: list[str] | None, cache: Path) -> None:
        self._home = home
        self._cache = cache
        self._key = [str(home), patterns]
        cached = self._read_cache()
        self._expressions = cached.get("expressions") or _to_expressions(patterns)
        self._patterns = Patterns(patterns, self._expressions)
        self._old_listings: dict[str, Listing] = cached.get("listings", {})
        self._old_skipped = set(cached.get("closed", ()))
        self._listings: dict[str, Listing] = {}
        self._skipped: set[str] = set()
        self._files: list[str] = []
        self._changed = False

    def run(self) -> list[str]:
        pending = [""]
        while pending:
            pending = self._searchable(self._walk(pending))
        if self._changed or self._skipped != self._old_skipped:
            self._write_cache()
        above = {parent for file in self._files for parent in parents(file)}
        ignored = Git.at_root(self._home).matching_ignore_rules([*self._files, *above])
        ignored -= tracked(self._home, ignored)
        return sorted(it for it in self._files if it in ignored and self._is_searched(it, ignored))

    def _walk(self, pending: list[str]) -> list[str]:
        """List the directories that the last search entered too. Returns the new ones it met."""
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
                if entry.name not in _NEVER_LOCAL or self._patterns.names(path):
                    children.append(path)
            elif self._patterns.wants(path):
                files.append(path)
        return (changed_at if settled else 0, children, files)

    def _searchable(self, directories: list[str]) -> list[str]:
        """Leave out ignored directories, such as build output, unless a pattern names them."""
        above = {parent for directory in directories for parent in parents(directory)}
        ignored = Git.at_root(self._home).matching_ignore_rules({*directories, *above})
        skipped = {it for it in directories if not self._is_searched(f"{it}/", ignored)}
        skipped -= tracked(self._home, skipped - self._old_skipped)
        self._skipped |= skipped
        return [directory for directory in directories if directory not in skipped]

    def _is_searched(self, path: str, ignored: set[str]) -> bool:
        """False inside an ignored directory that no pattern names."""
        outermost = min(ignored.intersection(parents(path)), key=len, default=None)
        return outermost is None or self._patterns.names(outermost)

    def _read_cache(self) -> dict[str, Any]:
        with suppress(OSError, ValueError):
            cached = json.loads(self._cache.read_bytes())
            if isinstance(cached, dict) and cached.get("key") == self._key:
                return cached
        return {}

    def _write_cache(self) -> None:
        record = {
            "key": self._key,
            "expressions": self._expressions,
            "listings": self._listings,
            "closed": list(self._skipped),
        }
        with suppress(OSError):
            replace_file(self._cache, json.dumps(record).encode())


def drop_stale_copies(
    project: Project, tree: Path, paths: Collection[str], caches: Collection[str], since: int
) -> None:
    """Make way in the caches that a recycled tree kept, so that old and new files do not mix.

    What was written after the stamp `since`, as by a restore, stays.
    """
    shared = [cache for cache in caches if any(path.startswith(f"{cache}/") for path in paths)]
    if not shared:
        return
    chosen = _read_patterns(project)
    patterns = Patterns(chosen, _to_expressions(chosen))
    for cache in shared:
        for path in reversed(list(walk(tree, cache))):
            if not is_real_directory(tree / path):
                status = lstat(tree / path)
                if status and status.st_ctime_ns <= since and patterns.wants(path):
                    (tree / path).unlink()
            elif patterns.wants(f"{path}/") and not entries(tree / path):
                (tree / path).rmdir()


def copy_local_files(project: Project, tree: Path, paths: Collection[str]) -> list[str]:
    """Copy files from the main checkout, and return those that were copied.

    Nothing is overwritten, and a file that this tree does not ignore is not copied.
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
    _relocate_copies(project, tree, copied)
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


def _relocate_copies(project: Project, tree: Path, copied: list[str]) -> None:
    directories = set()
    for path in copied:
        parent, _, name = path.rpartition("/")
        before, modules, _ = f"/{path}".partition("/node_modules/")
        if modules:
            directories.add(f"{before}/node_modules"[1:])
        elif parent and name in ("pyvenv.cfg", "CMakeCache.txt"):
            directories.add(parent)
    if directories:
        from ramet.setup.install.relocate import relocate

        relocate(project, tree, sorted(directories))
