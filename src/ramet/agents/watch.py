"""Noticing changes outside a worktree. Who made them cannot be told: it may have been the user."""

import hashlib
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ramet.errors import GitError
from ramet.git.litter import is_litter
from ramet.git.repository import Repository
from ramet.git.runner import ANY_EXIT, Git
from ramet.git.status import FileStatus, read_status
from ramet.project import Project
from ramet.text import printable, some
from ramet.worktrees.policy import is_protected

# Ramet itself adds these, for submodules and sparse checkouts.
_OWN_SETTINGS = ("submodule.*.url", "submodule.*.active", "extensions.worktreeconfig")
_SHARED_FILES = ("info/attributes", "info/exclude", "objects/info/alternates", "ramet/trusted.json")
_UNREADABLE = "(unreadable)"
_RECENT_SECONDS = 2.0


class Fingerprint(NamedTuple):
    """Each part maps a name to a value that changes when it does."""

    config: dict[str, str]
    hooks: dict[str, str]
    branches: dict[str, str]
    checkout: dict[str, str]
    head: str
    """The checkout's branch, or its commit when detached."""
    head_commit: str


class _Lookout:
    """A look costs a `git status` of the checkout, so agents that run side by side share them."""

    def __init__(self) -> None:
        self.watchers: set[object] = set()
        self._looking = threading.Lock()
        self._latest: tuple[float, Fingerprint] | None = None

    def look(self, project: Project, not_before: float) -> Fingerprint:
        with self._looking:
            if not self._latest or self._latest[0] <= not_before:
                self._latest = time.monotonic(), fingerprint(project)
            return self._latest[1]


_lookouts: WeakKeyDictionary[Repository, _Lookout] = WeakKeyDictionary()


@contextmanager
def watching_outside(project: Project, report: Callable[[str], object]) -> Iterator[None]:
    """Report what changed while the block ran."""
    lookout, watcher = _lookouts.setdefault(project.repo, _Lookout()), object()
    # An earlier look misses nothing. What it adds, a watch that is under way reports anyway.
    slack = _RECENT_SECONDS if lookout.watchers else 0
    lookout.watchers.add(watcher)
    try:
        before = lookout.look(project, time.monotonic() - slack)
        try:
            yield
        finally:
            for change in changes_between(before, lookout.look(project, time.monotonic())):
                report(change)
    finally:
        lookout.watchers.discard(watcher)


def fingerprint(project: Project) -> Fingerprint:
    """Only reads, and works in a repository that a step has broken."""
    common = project.repo.common_dir
    git = Git.in_git_dir(common)
    return Fingerprint(_config(git), _hooks(project), _protected(project, git), *_checkout(project))


def changes_between(before: Fingerprint, now: Fingerprint) -> list[str]:
    """One sentence for each kind of change. Config values are left out: they may hold tokens."""
    changes = []
    keys = [
        key
        for key in _differing(before.config, now.config)
        if key in before.config or not any(fnmatchcase(key, own) for own in _OWN_SETTINGS)
    ]
    if keys:
        changes.append(f"The shared git config changed: {some(keys)}.")
    if hooks := _differing(before.hooks, now.hooks):
        changes.append(f"The git hooks changed: {some(hooks)}.")
    if now.head == _UNREADABLE != before.head:
        return [*changes, "Git can no longer read your checkout."]
    moved = _differing(before.branches, now.branches)
    for branch in moved:
        how = _movement(before.branches.get(branch), now.branches.get(branch))
        changes.append(f"The protected branch {printable(branch)} {how}.")
    if before.head != now.head:
        changes.append(printable(f"Your checkout switched from {before.head} to {now.head}."))
    elif before.head_commit != now.head_commit and now.head not in moved:
        how = _movement(before.head_commit, now.head_commit)
        changes.append(f"Your checkout's branch {printable(now.head)} {how}.")
    if paths := _differing(before.checkout, now.checkout):
        changes.append(f"Files in your checkout changed: {some(paths)}.")
    return changes


def _differing(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    return sorted(name for name in before.keys() | now.keys() if before.get(name) != now.get(name))


def _movement(old: str | None, new: str | None) -> str:
    if old and new:
        return f"moved from {old[:10]} to {new[:10]}"
    return f"was deleted; it was at {old[:10]}" if old else "was created"


def _config(git: Git) -> dict[str, str]:
    settings = {name: _digest(git.cwd / name) for name in _SHARED_FILES}
    listed = git.run("config", "-z", "--list", ok=ANY_EXIT)
    if not listed.ok:
        return {**settings, "config (now invalid)": _digest(git.cwd / "config")}
    for entry in listed.fields:
        key, _, value = entry.partition("\n")
        settings[key] = hashlib.sha256(os.fsencode(settings.get(key, "") + value)).hexdigest()
    return settings


def _hooks(project: Project) -> dict[str, str]:
    directories = [project.repo.common_dir / "hooks"]
    if configured := project.repo.config.get("core.hookspath"):
        directories.append(project.repo.root / os.path.expanduser(configured))
    hooks: dict[str, str] = {}
    for directory in directories:
        with suppress(OSError):
            for name in os.listdir(directory):
                if not name.endswith(".sample"):
                    hooks[name] = hooks.get(name, "") + _digest(directory / name)
    return hooks


def _digest(path: Path) -> str:
    """Of content and mode, since tools such as git-lfs rewrite their hooks unchanged."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return f"{path.stat().st_mode}{hashlib.file_digest(file, 'sha256').hexdigest()}"
    return ""


def _protected(project: Project, git: Git) -> dict[str, str]:
    listed = git.run(
        "for-each-ref", "--format=%(refname:lstrip=2) %(objectname)", "refs/heads", ok=ANY_EXIT
    )
    return {
        branch: commit
        for branch, _, commit in (line.rpartition(" ") for line in listed.lines)
        if is_protected(project, branch)
    }


def _checkout(project: Project) -> tuple[dict[str, str], str, str]:
    """Files that differ from HEAD, and ignored ones such as `.env`, with their size and time."""
    home = project.home
    if home == project.repo.common_dir:
        return {}, "", ""
    try:
        # A step may just have set fsmonitor to a program of its own.
        config = {"core.fsmonitor": "false"}
        status = read_status(Git.at_root(home), untracked="all", ignored=True, config=config)
    except GitError:
        return {}, _UNREADABLE, ""
    commit = status.head or "(initial)"
    return dict(_files(home, status.files)), status.branch or commit[:10], commit


def _files(home: Path, files: list[FileStatus]) -> Iterator[tuple[str, str]]:
    for path, kind, details in files:
        state = [kind, *details]
        # Whole directories are ignored build output, or worktrees that lie inside the checkout.
        if path.endswith("/") or is_litter(home, path):
            continue
        with suppress(OSError):
            found = os.lstat(home / path)
            state += map(str, (found.st_size, found.st_mtime_ns, found.st_ino))
        yield path, " ".join(state)
