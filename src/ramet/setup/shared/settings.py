"""Reading, comparing and putting back the shared git config and hooks.

Reading starts no process, because it happens after every step.
"""

import os
import stat
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from ramet import files
from ramet.git.runner import ANY_EXIT, Git
from ramet.project import Project

INVALID = "(it is no longer valid)"
_LARGEST_HOOK = 1 << 25
# Everyday commands write these: `git push -u`, `git switch`, `gh`, editors, and Ramet itself.
_ROUTINE = ("branch.*", "gui.*", "lfs.*", "maintenance.*", "remote.*.gh-resolved", "rerere.*")
_ROUTINE_WHEN_NEW = ("remote.*", "submodule.*.url", "submodule.*.active", "extensions.*")


class GitSettings(NamedTuple):
    config: str
    hooks: dict[str, tuple[int, str]]
    """By path: the file's mode, and its content or a link's target."""


class Difference(NamedTuple):
    keys: dict[str, tuple[list[str], list[str]]]
    """Each changed key of the config, with its old and new values."""
    hooks: list[str]


def read_settings(project: Project) -> GitSettings:
    common = project.repo.common_dir
    configured = os.path.expanduser(project.repo.config.get("core.hookspath", ""))
    hooks = {}
    # A relative path leads into each worktree's own files, so those hooks are not shared.
    for directory in {str(common / "hooks"), *filter(os.path.isabs, [configured])}:
        for entry in files.entries(directory):
            if entry.name.endswith(".sample") or not (found := files.lstat(entry.path)):
                continue
            if stat.S_ISLNK(found.st_mode):
                hooks[entry.path] = found.st_mode, os.readlink(entry.path)
            elif stat.S_ISREG(found.st_mode) and found.st_size <= _LARGEST_HOOK:
                content = files.contents(entry.path, _LARGEST_HOOK)
                hooks[entry.path] = found.st_mode, os.fsdecode(content)
    return GitSettings(os.fsdecode(files.contents(common / "config", _LARGEST_HOOK)), hooks)


def compare(before: GitSettings, now: GitSettings) -> Difference:
    hooks = sorted(
        path
        for path in before.hooks.keys() | now.hooks.keys()
        if before.hooks.get(path) != now.hooks.get(path)
        # Git LFS adds its hooks whenever it runs.
        and (path in before.hooks or "git lfs " not in now.hooks[path][1])
    )
    if before.config == now.config:
        return Difference({}, hooks)
    old, new = _parse(before.config), _parse(now.config)
    if old is None or new is None:
        return Difference({INVALID: ([], [])} if new is None else {}, hooks)
    keys = {
        key: (old.get(key, []), new.get(key, []))
        for key in sorted(old.keys() | new.keys())
        if old.get(key) != new.get(key) and not _is_routine(key, is_new=key not in old)
    }
    return Difference(keys, hooks)


def put_back(project: Project, before: GitSettings, now: GitSettings, what: Difference) -> Path:
    """Returns the folder with copies of what was replaced, which may have been the user's edit."""
    config, copies = project.repo.common_dir / "config", project.store.directory / "replaced"
    copies.mkdir(exist_ok=True)
    if what.keys:
        files.replace_file(copies / "config", os.fsencode(now.config), 0o600)
    if INVALID in what.keys:
        mode = stat.S_IMODE(config.stat().st_mode)
        files.replace_file(config, os.fsencode(before.config), mode)
    for key in what.keys.keys() - {INVALID}:
        # Git exits with 5 if the key is not set.
        _outside().run("config", "--file", config, "--unset-all", "--", key, ok=(0, 5))
        for value in what.keys[key][0]:
            _outside().run("config", "--file", config, "--add", "--", key, value)
    for path in map(Path, what.hooks):
        if current := now.hooks.get(str(path)):
            files.replace_file(copies / path.name, os.fsencode(current[1]), 0o600)
        mode, content = before.hooks.get(str(path), (0, ""))
        if stat.S_ISREG(mode):
            path.parent.mkdir(exist_ok=True)
            files.replace_file(path, os.fsencode(content), stat.S_IMODE(mode))
            continue
        path.unlink(missing_ok=True)
        if stat.S_ISLNK(mode):
            path.parent.mkdir(exist_ok=True)
            path.symlink_to(content)
    return copies


def mentions(texts: Iterable[str], places: Iterable[Path]) -> bool:
    joined = "\n".join(texts)
    return any(str(place) in joined for place in places)


def _is_routine(key: str, *, is_new: bool) -> bool:
    patterns = (*_ROUTINE, *(_ROUTINE_WHEN_NEW if is_new else ()))
    return any(fnmatchcase(key, pattern) for pattern in patterns)


def _parse(config: str) -> dict[str, list[str]] | None:
    listing = ("--file", "-", "-z", "--list")
    listed = _outside().run("config", *listing, stdin=os.fsencode(config), ok=ANY_EXIT)
    values: dict[str, list[str]] = {}
    for key, separator, value in (entry.partition("\n") for entry in listed.fields):
        values.setdefault(key, []).append(value if separator else "true")
    return values if listed.ok else None


def _outside() -> Git:
    """Inside the repository, git would refuse to start with a damaged config."""
    return Git(Path("/"))
