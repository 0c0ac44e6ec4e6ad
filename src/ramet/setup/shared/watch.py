"""Noticing and mending what an install, step, hook, gate or agent does to the shared git state.

Git does not record who made a change, and the user works meanwhile. So how much is put back
depends on how sure Ramet can be:

| Change | After Ramet's own install | After anything else |
|---|---|---|
| A hook or key that leads into a tree which Ramet will remove | Put back | Put back |
| `core.bare` or `core.worktree`, which break the user's checkout | Put back | Put back |
| Any other hook or key | Put back | Reported |
| A stash entry is gone, and the user has not applied it | Put back | Put back |

Installs run side by side, so they share one record of the settings from before the first of them.
While that record exists it also stands for the real settings, or a step would be blamed for a
change that is about to be undone.
"""

import json
import os
import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ramet import files
from ramet.events import SharedStateChanged
from ramet.git.links import MARKER, admin_of, tree_of
from ramet.project import Project
from ramet.setup.shared import stash
from ramet.setup.shared.settings import (
    INVALID,
    Difference,
    GitSettings,
    compare,
    mentions,
    put_back,
    read_settings,
)
from ramet.setup.shared.stash import StashEntry, read_stash
from ramet.store.locks import FileLock
from ramet.text import printable, some

_BEFORE_INSTALLS = "before-installs.json"
_STASH_RECORDS = "stash-watch"
_LAYOUT_KEYS = ("core.bare", "core.worktree", INVALID)


class SharedWatch:
    """Threads may share it. `tree` is the worktree that is watched, if it is not a run's or gate's.

    With a `name`, what it knows of the stash survives a kill, for `doctor` and for its next use.
    """

    def __init__(self, project: Project, tree: Path | None = None, name: str | None = None) -> None:
        self._project, self._tree = project, tree
        self._record = project.store.directory / _STASH_RECORDS / name if name else None
        self._stash: dict[str, StashEntry] = {}
        with _mutex(project).held():
            self._settings = _before_installs(project) or read_settings(project)
            self._remember(read_stash(project) | _recorded_stash(self._record))

    def check(self, during: str) -> list[SharedStateChanged]:
        """Report and mend what has changed since the last look. `during` names what ran."""
        with _mutex(self._project).held():
            found = [*self._check_settings(during), *self._check_stash(during)]
        for event in found:
            self._project.emit(event)
        return found

    def close(self) -> None:
        if self._record:
            self._record.unlink(missing_ok=True)

    def _check_settings(self, during: str) -> Iterator[SharedStateChanged]:
        project, before = self._project, self._settings
        if (now := _before_installs(project) or read_settings(project)) == before:
            return
        changed = compare(before, now)
        harmful = _harmful(project, before, now, changed, self._tree)
        self._settings = now
        if any(harmful):
            # A repository that turned bare shows that the work's git calls went astray.
            harmless = harmful.keys.keys().isdisjoint(_LAYOUT_KEYS)
            yield SharedStateChanged(during, _undo(project, before, now, harmful), harmless)
            self._settings = read_settings(project)
            if _before_installs(project):
                _save_before_installs(project, self._settings)
        keys = {key: values for key, values in changed.keys.items() if key not in harmful.keys}
        if any(rest := Difference(keys, [] if harmful.hooks else changed.hooks)):
            yield SharedStateChanged(during, f"{_describe(rest)}.", False)

    def _check_stash(self, during: str) -> Iterator[SharedStateChanged]:
        project, now = self._project, read_stash(self._project)
        for entry in self._stash.values():
            if entry.commit in now:
                now[entry.commit] = entry
            elif stash.was_taken(project, entry):
                stash.store(project, entry)
                now[entry.commit] = entry
                text = (
                    f"your stash entry '{printable(entry.message)}' was taken. Ramet put it back, "
                    "but its changes may now be part of the work."
                )
                yield SharedStateChanged(during, text, False)
        self._remember(now)

    def _remember(self, entries: dict[str, StashEntry]) -> None:
        if self._record and entries != self._stash:
            self._record.parent.mkdir(exist_ok=True)
            files.replace_file(self._record, json.dumps(list(entries.values())).encode())
        self._stash = entries


@contextmanager
def watched(project: Project, during: str, tree: Path) -> Iterator[None]:
    watch = SharedWatch(project, tree)
    try:
        yield
    finally:
        watch.check(during)


@contextmanager
def undoing_changes(project: Project, tree: Path) -> Iterator[None]:
    """For an install. In a checkout of the user's own, hooks are what it is meant to install."""
    git_dir = admin_of(tree)
    if not git_dir or not (git_dir / MARKER).exists():
        yield
        return
    running = project.store.lock(f"installing-{os.urandom(4).hex()}")
    with _mutex(project).held():
        if not _before_installs(project):
            _mend_after_kill(project)
            _save_before_installs(project, read_settings(project))
        running.acquire()
    try:
        with watched(project, "the install", tree):
            yield
    finally:
        with _mutex(project).held():
            before, now = _before_installs(project), read_settings(project)
            running.release()
            if before and any(changed := compare(before, now)):
                text = _undo(project, before, now, changed)
                project.notify(f"During the install, {text}")
            if not _before_installs(project):
                (project.store.directory / _BEFORE_INSTALLS).unlink(missing_ok=True)


class Damage(NamedTuple):
    message: str
    hint: str


def find_damage(project: Project, root: Path) -> Iterator[Damage]:
    """Hooks and settings that lead into a worktree, and lost stash entries.

    `root` is the folder of Ramet's worktrees.
    """
    repo, common = project.repo, project.repo.common_dir
    mend = f"Run: git --git-dir={shlex.quote(str(common))} config"
    for key in ("core.worktree", "core.hooksPath"):
        if mentions([repo.config.get(key.lower(), "")], [root]):
            yield Damage(f"{key} leads into one of Ramet's worktrees.", f"{mend} --unset {key}")
    hooks = read_settings(project).hooks
    if stray := [path for path in sorted(hooks) if mentions([hooks[path][1]], [root])]:
        names, aside = some([Path(it).name for it in stray]), project.store.directory / "replaced"
        yield Damage(
            f"Git hooks lead into a worktree, and fail once that is removed: {names}.",
            "Set them aside, and then install them again from your main checkout. "
            f"Run: mkdir -p {shlex.quote(str(aside))} && {shlex.join(['mv', *stray, str(aside)])}",
        )
    present = read_stash(project)
    for record in files.entries(project.store.directory / _STASH_RECORDS):
        if record.stat().st_mtime < time.time() - project.settings.ttl:
            continue
        for entry in _recorded_stash(Path(record.path)).values():
            if entry.commit not in present and stash.was_taken(project, entry):
                yield Damage(
                    f"The stash entry '{printable(entry.message)}' went during {record.name}.",
                    f"Unless you dropped it, run: git stash store -m Recovered {entry.commit}",
                )


def forget_watch(project: Project, name: str) -> None:
    (project.store.directory / _STASH_RECORDS / name).unlink(missing_ok=True)


def _harmful(
    project: Project, before: GitSettings, now: GitSettings, changed: Difference, tree: Path | None
) -> Difference:
    """The changes that cannot be the user's, and that would break their checkout."""
    doomed = _temporary_trees(project, tree)
    keys = {
        key: (old, new)
        for key, (old, new) in changed.keys.items()
        if (key in _LAYOUT_KEYS and new != ["false"])
        or (mentions(new, doomed) and not mentions(old, doomed))
    }

    def lead_there(settings: GitSettings) -> bool:
        texts = (settings.hooks[path][1] for path in changed.hooks if path in settings.hooks)
        return mentions(texts, doomed)

    # All hooks go back together, since installers also move the old ones aside.
    return Difference(keys, changed.hooks if lead_there(now) and not lead_there(before) else [])


def _temporary_trees(project: Project, also: Path | None) -> list[Path]:
    found = []
    for git_dir in project.repo.common_dir.glob("worktrees/*"):
        with suppress(ValueError):
            kind = json.loads(files.read(git_dir / MARKER) or "").get("kind")
            if (tree := tree_of(git_dir)) and (tree == also or kind in ("run", "worker")):
                found.append(tree)
    return found


def _undo(project: Project, before: GitSettings, now: GitSettings, what: Difference) -> str:
    copies = put_back(project, before, now, what)
    return f"{_describe(what)}. Ramet put that back, and kept the changed files in {copies}"


def _describe(what: Difference) -> str:
    """Values are left out: they may hold tokens."""
    parts = {
        "the shared git config": list(what.keys),
        "the git hooks": [os.path.basename(path) for path in what.hooks],
    }
    return ", and ".join(
        f"{part} changed ({some(names)})" for part, names in parts.items() if names
    )


def _mutex(project: Project) -> FileLock:
    return project.store.lock("shared-state")


def _before_installs(project: Project) -> GitSettings | None:
    """None unless an install is running."""
    if not (saved := _saved_before_installs(project)):
        return None
    locks = _mutex(project).path.parent.glob("installing-*")
    return saved if any(FileLock(path).is_held() for path in locks) else None


def _saved_before_installs(project: Project) -> GitSettings | None:
    if not (text := files.read(project.store.directory / _BEFORE_INSTALLS)):
        return None
    config, hooks = json.loads(text)
    return GitSettings(config, {path: (mode, content) for path, (mode, content) in hooks.items()})


def _save_before_installs(project: Project, settings: GitSettings) -> None:
    file = project.store.directory / _BEFORE_INSTALLS
    files.replace_file(file, json.dumps(settings).encode(), 0o600)


def _mend_after_kill(project: Project) -> None:
    """The user may have changed anything since, so only what is provably harmful goes back."""
    for stale in _mutex(project).path.parent.glob("installing-*"):
        stale.unlink(missing_ok=True)
    if before := _saved_before_installs(project):
        now = read_settings(project)
        if any(harmful := _harmful(project, before, now, compare(before, now), None)):
            project.notify(f"During a killed install, {_undo(project, before, now, harmful)}")


def _recorded_stash(record: Path | None) -> dict[str, StashEntry]:
    entries = json.loads((record and files.read(record)) or "[]")
    return {entry[0]: StashEntry(*entry) for entry in entries}
