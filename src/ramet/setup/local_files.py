"""Copying ignored files, such as `.env`, that a worktree needs and git does not bring.

1. Read the user's patterns, from the `include` setting or `.worktreeinclude`, or take the defaults.
   `also_include` and `link` add to either.
2. Search the main checkout. Each directory's listing is cached with its change time, so only the
   directories that changed are read.
3. Keep the matches that git ignores. That is never cached, because an ignore rule can change while
   no directory does.
4. Copy or link those that the worktree ignores too, so that no secret can be committed from there.
   Whatever cannot arrive whole is named, with the reason.
5. Relocate copied environments, which would otherwise run the main checkout's code.
"""

import json
import os
import re
import time
from collections.abc import Collection, Sequence
from contextlib import closing, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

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
from ramet.text import read_text, some

INCLUDE_FILE = ".worktreeinclude"
_SIZE_LIMIT = 1 << 16
Expression = tuple[str, bool]
"""A regular expression for paths, and whether a match is wanted."""
# At any depth. Only a name with a final slash is a directory: `.env` may be a virtual environment.
_DEFAULTS = (
    *(".env", ".env.*", ".envrc", ".envrc.*"),
    # Package managers
    *(".npmrc", ".yarnrc", ".yarnrc.yml", "bunfig.toml", "pip.conf", "uv.toml", "poetry.toml"),
    *("pdm.toml", "auth.json", ".bundle/config", ".cargo/config.toml", "local.properties"),
    *("gradle.properties", ".mvn/maven.config", ".mvn/settings.xml", "[nN]u[gG]et.[cC]onfig"),
    # Version managers
    *(".nvmrc", ".node-version", ".python-version", ".ruby-version", ".java-version", ".sdkmanrc"),
    *(".go-version", ".tool-versions", "rust-toolchain", "rust-toolchain.toml"),
    *("mise.toml", ".mise.toml", "mise*.local.toml", ".mise*.local.toml"),
    # Agents: instructions and settings, but no history, locks or worktrees
    *("CLAUDE.md", "CLAUDE.local.md", "AGENTS.md", "AGENTS.override.md", "GEMINI.md", ".mcp.json"),
    *(".claude/settings.json", ".claude/settings.local.json", ".claude/commands/"),
    *(".claude/agents/", ".claude/skills/", ".claude/rules/", ".claude/hooks/", ".agents/skills/"),
    *(".codex/config.toml", ".gemini/settings.json", ".gemini/commands/", "opencode.json"),
    *("opencode.jsonc", ".cursor/rules/", ".cursor/mcp.json", ".cursorrules", ".aider.conf.yml"),
)
_SQLITE_HEADER = b"SQLite format 3\0"
_SQLITE_COMPANIONS = ("-wal", "-shm", "-journal")
MOST_FILES = 200_000
# A directory may change again within one tick of the clock, which is 2 s on the coarsest disks.
_SETTLED_NS = 2_000_000_000
_NEVER_LOCAL = frozenset({"node_modules", "__pycache__", ".venv", "site-packages"})
Listing = tuple[int, list[str], list[str]]
"""A directory's change time (0 if too recent to rely on), subdirectories and wanted files.

A wanted directory in which there is nothing to list counts as a file, with a slash at its end.
"""


class Rules(NamedTuple):
    """What counts as a local file."""

    defaults: bool
    patterns: list[str]
    """In the syntax of `.gitignore`. They come after the defaults."""


def find_local_files(project: Project) -> list[str]:
    """The main checkout's ignored files that the user's patterns or the defaults name."""
    rules = _read_rules(project)
    if not any(rules) or project.home == project.repo.common_dir:
        return []
    search = LocalSearch(project.home, rules, project.store.directory / "local-files.json")
    found = search.run()
    if search.not_ignored and rules.patterns:
        wants = Patterns(Rules(False, rules.patterns)).wants
        if named := [path for path in search.not_ignored if wants(path)]:
            project.notify(f"Not copied, since git does not ignore it: {some(named)}")
    return found


def read_patterns(project: Project) -> list[str] | None:
    """The gitignore-style patterns that the user gave in place of the defaults, if any."""
    if project.settings.include is not None:
        return list(project.settings.include)
    file = project.home / INCLUDE_FILE
    if not file.is_file():
        return None
    lines = read_text(file, _SIZE_LIMIT).split("\n")
    return [line.lstrip() for line in lines if line.strip() and not line.lstrip().startswith("#")]


def _read_rules(project: Project) -> Rules:
    chosen, settings = read_patterns(project), project.settings
    linked = (pattern for pattern in settings.link if not pattern.startswith("!"))
    return Rules(chosen is None, [*(chosen or ()), *settings.also_include, *linked])


def _to_expressions(rules: Rules) -> list[Expression]:
    expressions = []
    if rules.defaults:
        names = (it.replace(".", r"\.").replace("*", "[^/]*") for it in _DEFAULTS)
        choices = "|".join(it if it.endswith("/") else f"{it}$" for it in names)
        expressions.append((f"(?:^|/)(?:{choices})", True))
    for pattern in rules.patterns:
        from pathspec import GitIgnoreSpec  # Slow to import, and the defaults do without it.

        try:
            spec = GitIgnoreSpec.from_lines([re.sub(r"^(!?)\./", r"\1/", pattern)])
        except (ValueError, re.error):
            raise InvalidInput(
                f"{pattern!r} is not a pattern for local files.",
                f"Correct it in {INCLUDE_FILE} or in the settings.",
            ) from None
        expressions += [(it.regex.pattern, bool(it.include)) for it in spec.patterns if it.regex]
    return expressions


class Patterns:
    """As in `.gitignore`, the last pattern that matches decides."""

    def __init__(self, rules: Rules, expressions: Sequence[Expression] = ()) -> None:
        self.expressions = expressions = expressions or _to_expressions(rules)
        self._rules = [(re.compile(text).search, wanted) for text, wanted in reversed(expressions)]
        self._directory_names = {
            name
            for pattern in rules.patterns
            if not pattern.startswith("!")
            for name in pattern.strip().split("/")[:-1]
            if name.strip("*")
        }
        if rules.defaults:
            self._directory_names |= {it.partition("/")[0] for it in _DEFAULTS if "/" in it}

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
    def __init__(self, home: Path, rules: Rules, cache: Path) -> None:
        self._home = home
        self._cache = cache
        self._key = [str(home), rules.patterns, list(_DEFAULTS) * rules.defaults]
        cached = self._read_cache()
        self._patterns = Patterns(rules, cached.get("expressions", ()))
        self._old_listings: dict[str, Listing] = cached.get("listings", {})
        self._old_skipped = set(cached.get("closed", ()))
        self._listings: dict[str, Listing] = {}
        self._skipped: set[str] = set()
        self._files: list[str] = []
        self._changed = False
        self.not_ignored: list[str] = []
        """The matches that git neither ignores nor tracks."""

    def run(self) -> list[str]:
        pending = [""]
        while pending:
            pending = self._searchable(self._walk(pending))
        if self._changed or self._skipped != self._old_skipped:
            self._write_cache()
        above = {parent for file in self._files for parent in parents(file)}
        ignored = Git.at_root(self._home).matching_ignore_rules([*self._files, *above])
        known = tracked(self._home, {it.rstrip("/") for it in (*ignored, *self._files)})
        ignored -= known
        left = {it for it in self._files if not it.endswith("/")} - ignored - known
        self.not_ignored = sorted(left)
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
        if directory and not (children or files) and self._patterns.wants(prefix):
            files = [prefix] if self._is_whole_or_nothing(directory) else []
        return (changed_at if settled else 0, children, files)

    def _is_whole_or_nothing(self, directory: str) -> bool:
        """Whether it is empty, unreadable or a repository, rather than left out by a `!`."""
        place = self._home / directory
        return not entries(place) or os.path.lexists(place / ".git")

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
            "expressions": self._patterns.expressions,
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
    patterns = Patterns(_read_rules(project))
    for cache in shared:
        for path in reversed(list(walk(tree, cache))):
            if not is_real_directory(tree / path):
                status = lstat(tree / path)
                if status and status.st_ctime_ns <= since and patterns.wants(path):
                    (tree / path).unlink()
            elif patterns.wants(f"{path}/") and not entries(tree / path):
                (tree / path).rmdir()


def copy_local_files(project: Project, tree: Path, paths: Collection[str]) -> list[str]:
    """Copy or link files from the main checkout, and return those that arrived.

    Nothing is overwritten, and a file that this tree does not ignore is not copied.
    """
    missing = [it for it in paths if not os.path.lexists(tree / it)]
    absent = [it for it in missing if not is_beyond_link(tree, it)]
    # A copied directory may bring the `.gitignore` that covers it, as `.husky/_` does.
    own_rules = [path for path in absent if path.endswith("/.gitignore")]
    problems: dict[str, list[str]] = {
        "it lies beyond a link in this worktree": sorted(set(missing) - set(absent))
    }
    links = Patterns(Rules(False, list(project.settings.link)))
    arriving: set[str] = set()

    def bring(path: str, link: bool = False) -> bool:
        try:
            _bring(project.home, tree, path, arriving, link)
        except (_LeftBehind, OSError) as error:
            reason = f"that failed ({error.strerror})" if isinstance(error, OSError) else str(error)
            problems.setdefault(reason, []).append(path)
            return False
        return True

    copied = list(filter(bring, own_rules))
    ignored = Git.at_root(tree).matching_ignore_rules(absent)
    for path in set(copied) - ignored:
        (tree / path).unlink()
        copied.remove(path)
    arriving |= ignored | {parent for path in ignored for parent in parents(path)}
    wanted = sorted(ignored.difference(own_rules) - _database_companions(project.home, paths))
    linked = [path for path in wanted if links.wants(path) and bring(path, link=True)]
    copied += [path for path in wanted if not links.wants(path) and bring(path)]
    problems["this worktree does not ignore it"] = [it for it in absent if it not in ignored]
    for reason, left in problems.items():
        if left:
            project.notify(f"Not copied, since {reason}: {some(left)}")
    _relocate_copies(project, tree, copied)
    return sorted([*copied, *linked])


class _LeftBehind(Exception):
    """A local file cannot arrive whole, for the reason given."""


def _bring(home: Path, tree: Path, path: str, arriving: set[str], link: bool) -> None:
    source, destination = home / path, tree / path
    if path.endswith("/"):
        if os.listdir(source):
            raise _LeftBehind("it is a repository of its own")
        destination.mkdir(parents=True, exist_ok=True)
        return
    target = str(source) if link else None
    if not link and source.is_symlink():
        target = _link_target(home, tree, path, arriving)
        if target is None and not source.is_file():
            raise _LeftBehind("it links to a part of your checkout that no pattern names")
    if target is None and not source.is_file():
        raise _LeftBehind("it is a pipe or a socket")
    destination.parent.mkdir(parents=True, exist_ok=True)
    if target is not None:
        destination.symlink_to(target)
        return
    import shutil

    # Private until it has the source's own mode.
    os.close(os.open(destination, os.O_CREAT | os.O_EXCL, 0o600))
    try:
        if _is_live_database(source):
            _copy_database(source, destination)
            shutil.copymode(source, destination)
        else:
            shutil.copy2(source, destination)
    except BaseException:
        destination.unlink()
        raise


def _is_live_database(file: Path) -> bool:
    """Whether it is an SQLite database with a part of its content in files beside it."""
    real = os.path.realpath(file)
    if not (any(os.path.exists(real + it) for it in _SQLITE_COMPANIONS) and os.path.isfile(real)):
        return False
    with suppress(OSError), open(real, "rb") as opened:
        return opened.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER
    return False


def _database_companions(home: Path, paths: Collection[str]) -> set[str]:
    """The logs of databases. Beside a finished copy they would be stale, and could damage it."""
    companions = (path for path in paths if path.endswith(_SQLITE_COMPANIONS))
    return {
        it
        for it in companions
        if it.rpartition("-")[0] in paths and _is_live_database(home / it.rpartition("-")[0])
    }


def _copy_database(source: Path, destination: Path) -> None:
    """Copy all that is committed, even while another program writes."""
    import sqlite3

    try:
        with (
            closing(sqlite3.connect(f"{source.as_uri()}?mode=ro", uri=True)) as original,
            closing(sqlite3.connect(destination)) as copy,
        ):
            # `backup` would wait for a lock for ever; a query gives up after a few seconds.
            original.execute("BEGIN")
            original.execute("SELECT count(*) FROM sqlite_master").fetchall()
            original.backup(copy)
    except sqlite3.Error as error:
        raise _LeftBehind(f"SQLite cannot read it ({error})") from None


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
