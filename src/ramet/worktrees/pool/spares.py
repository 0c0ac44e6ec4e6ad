"""Removed trees, kept to become the next worktree. Only this module touches the `spares` table.

A spare is a folder, its *slot*, with the files, their index and their baseline. Git knows nothing
of it: every worktree gets a new git directory, so no flag, ref, setting or operation carries over.

1. A removal leaves a `USED` spare, and a `Watch` with the time of its safety check.
2. `clean` scans it and makes it `READY`: at once if that is quick, or else in the background.
3. `reserve` and `take` switch it to a new worktree's commit. They scan it for edits, unless the
   journal says that nothing in it has been touched.
4. A spare that has expired, is over the limit, or has been edited or entered since the safety check
   becomes `UNWANTED`. Its edits are saved as a snapshot, it becomes `TRASH`, and it is deleted.
5. One that cannot be deleted is *stuck*. Only `tidy` tries again, and `doctor` names it.
"""

import json
import os
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from ramet import files
from ramet.config.settings import DAY
from ramet.errors import RametError
from ramet.git.litter import is_litter
from ramet.process.threads import Pending
from ramet.project import Project
from ramet.text import printable, some
from ramet.worktrees.changes import baseline
from ramet.worktrees.changes.index import PLAIN_INDEX, Index
from ramet.worktrees.changes.inventory import Inventory
from ramet.worktrees.in_use import process_in
from ramet.worktrees.model import SpareState, Worktree
from ramet.worktrees.names import own_folder, prepare_root
from ramet.worktrees.ownership import foreign_folder, take_back_command
from ramet.worktrees.pool.switch import Files, UnfitTree, fingerprint
from ramet.worktrees.registry import from_record
from ramet.worktrees.snapshots.catalogue import (
    Snapshot,
    delete_snapshot,
    is_whole,
    last_snapshot_of,
)

_PATIENCE_SECONDS = 60
_MOST_CACHED_FILES_AT_ONCE = 300
# Some 1,000 files. More are cleaned in the background, so that no command waits for that.
_QUICK_INDEX_BYTES = 100_000
_STUCK = "stuck"

Checks = dict[str, Pending[list[str]] | None]
"""The searches for edited files that are under way, by spare. None where none is needed."""


class Spare(NamedTuple):
    uid: str
    slot: Path
    name: str
    head: str
    state: SpareState
    created_at: float

    @property
    def tree(self) -> Path:
        return self.slot / "tree"

    @property
    def reusable(self) -> bool:
        return self.state in (SpareState.USED, SpareState.READY)

    @property
    def stuck(self) -> bool:
        return (self.slot / _STUCK).exists()

    def describe_stuck(self) -> tuple[str, str]:
        """What is stuck and why, and the command that frees it."""
        cause = files.read(self.slot / _STUCK)
        command = f"{take_back_command(self.slot)} && ramet gc"
        return f"Could not delete the removed tree {self.tree}: {cause}.", command

    def to_dict(self) -> dict[str, Any]:
        going = "stuck" if self.stuck else "deleting"
        state = {SpareState.READY: "ready", SpareState.USED: "cleaning"}.get(self.state, going)
        return {
            "path": str(self.tree),
            "head": self.head,
            "state": state,
            "created_at": self.created_at,
        }

    def files(self, project: Project) -> Files:
        return Files(project, self.tree, self.slot, project.repo.common_dir)


class Watch(NamedTuple):
    """What a spare's slot records to tell edits: any change after `since`, outside the caches."""

    owner: str
    """The repository's common git directory."""
    since: int
    caches: list[str]
    directories: list[str]
    top: list[str]
    seen: list[str] | None = None
    """If the safety check went by the journal, the only tracked files that it looked at."""

    def save(self, slot: Path) -> None:
        files.write_atomically(slot / "watch", json.dumps(self))

    @classmethod
    def load(cls, slot: Path) -> "Watch | None":
        try:
            return cls(*json.loads(files.read(slot / "watch") or ""))
        except (ValueError, TypeError):
            return None


def all_spares(project: Project) -> list[Spare]:
    """Newest first."""
    rows = project.store.query("SELECT * FROM spares ORDER BY created_at DESC")
    return [Spare(row[0], Path(row[1]), row[2], row[3], SpareState(row[4]), row[5]) for row in rows]


def add(project: Project, spare: Spare) -> None:
    project.store.execute(
        "INSERT OR REPLACE INTO spares VALUES (?, ?, ?, ?, ?, ?)",
        (spare.uid, str(spare.slot), *spare[2:]),
    )


def set_state(project: Project, spare: Spare, state: SpareState) -> Spare:
    project.store.execute("UPDATE spares SET state = ? WHERE uid = ?", (state, spare.uid))
    return spare._replace(state=state)


def forget(project: Project, spare: Spare) -> None:
    project.store.execute("DELETE FROM spares WHERE uid = ?", (spare.uid,))


@contextmanager
def claimed(project: Project, spare: Spare, patience: float = 0) -> Iterator[Spare | None]:
    """The spare's current state under its lock; None if it is busy, gone or not ours."""
    with project.store.lock(f"spare-{spare.uid}").held(patience) as held:
        current = next((it for it in all_spares(project) if held and it.uid == spare.uid), None)
        watch = Watch.load(spare.slot) if current else None
        if watch and watch.owner != str(project.repo.common_dir) and Path(watch.owner).exists():
            forget(project, spare)  # This repository is a copy; the spare is the original's.
            current = None
        yield current


@contextmanager
def reserve(project: Project, commit: str, *, wanted: bool) -> Iterator[Checks]:
    """Hold a spare for `take`, and start its slowest part early: the search for edits."""
    for choice in _best_first(project, commit) if wanted else ():
        with claimed(project, choice) as spare:
            if (
                spare
                and spare.state == SpareState.READY
                and not _give_up_if_entered(project, spare)
            ):
                check = _search_for_edits(project, spare)
                try:
                    yield {spare.uid: check}
                finally:
                    if check:
                        check.wait()  # Or the next taker would see this git process in the tree.
                return
    yield {}


def _search_for_edits(project: Project, spare: Spare) -> Pending[list[str]] | None:
    tree = spare.files(project)
    return None if tree.changes.noted() == [] else Pending(tree.changes.scan_with_git)


@contextmanager
def take(
    project: Project, commit: str, destination: Path, checks: Checks
) -> Iterator[tuple[Spare, list[str]] | None]:
    """A spare switched to the commit, with its caches. The block moves its tree away."""
    device = destination.parent.stat().st_dev
    choices = [
        spare
        for spare in _best_first(project, commit)
        if (files.lstat(spare.slot) or destination.parent.stat()).st_dev == device
    ]
    choices.sort(key=lambda spare: spare.uid not in checks)
    # A busy one is probably being cleaned, which is far quicker than a checkout.
    for patience in (0, _PATIENCE_SECONDS):
        for choice in choices:
            if patience and not any(
                it.uid == choice.uid and it.reusable for it in all_spares(project)
            ):
                continue
            with claimed(project, choice, patience) as spare:
                if spare and spare.state == SpareState.USED:
                    spare = clean(project, spare)
                if not spare or spare.state != SpareState.READY:
                    continue
                if spare.uid not in checks and _give_up_if_entered(project, spare):
                    continue
                if (caches := _switch(project, spare, commit, checks)) is not None:
                    yield spare, caches
                    files.delete(spare.slot)
                    forget(project, spare)
                    return
    yield None


def _give_up_if_entered(project: Project, spare: Spare) -> bool:
    """Ask before any file is switched, so that none changes under a process in the tree."""
    if entered := bool(process_in(spare.tree)):
        set_state(project, spare, SpareState.UNWANTED)
    return entered


def _best_first(project: Project, commit: str) -> list[Spare]:
    reusable = (spare for spare in all_spares(project) if spare.reusable)
    return sorted(
        reusable, key=lambda spare: (spare.state != SpareState.READY, spare.head != commit)
    )


def _switch(project: Project, spare: Spare, commit: str, checks: Checks) -> list[str] | None:
    tree, fresh, watch = spare.files(project), baseline.load(spare.slot), Watch.load(spare.slot)
    changes: Collection[str] = ()
    try:
        if not (fresh and watch and fresh.fingerprint == fingerprint(project)):
            raise UnfitTree("other settings shaped it")
        check = checks[spare.uid] if spare.uid in checks else _search_for_edits(project, spare)
        planned = tree.differences(fresh.commit, commit)
        edited = baseline.edits(spare.tree, planned, watch.since)
        # The journal vouches for the other folders, apart from those of submodules.
        if not check and not (spare.tree / ".gitmodules").exists():
            near = {it for path in planned for it in (path, *files.parents(path))}
            watch = watch._replace(directories=list(near.intersection(watch.directories)))
        if edited or _has_new_entries(spare, watch):
            raise UnfitTree("somebody has been in it")
        # Until it is marked fresh again, a kill leaves a spare that nobody will hand out.
        baseline.forget(spare.slot)
        changes = planned
        tree.write(fresh, planned, commit)
        if check and set(check.result()) - planned.keys():
            raise UnfitTree("a file was edited")
        if process_in(spare.tree):  # It came in during the switch.
            raise UnfitTree("a process sits in it")
        return tree.surviving_caches(fresh.caches, commit)
    except (UnfitTree, RametError, OSError):
        set_state(project, spare, SpareState.UNWANTED)
        with suppress(RametError, OSError):  # `tidy` tries again.
            _save_late_edits(project, spare, ours=changes)
            set_state(project, spare, SpareState.TRASH)
        return None


def _has_new_entries(spare: Spare, watch: Watch) -> bool:
    changed = baseline.touched(spare.tree, watch.directories, watch.since)
    return bool(changed) or sorted(os.listdir(spare.tree)) != watch.top


def clean(project: Project, spare: Spare) -> Spare:
    """Make a used spare ready, or give it up."""
    tree, fresh, watch = spare.files(project), baseline.load(spare.slot), Watch.load(spare.slot)
    usable = fresh and fresh.fingerprint == fingerprint(project) and spare.tree.is_dir()
    if not (fresh and watch and usable) or process_in(spare.tree, open_files=True):
        return set_state(project, spare, SpareState.UNWANTED)
    with suppress(UnfitTree, RametError, OSError):
        if foreign_folder(spare.tree, watch.caches, deep=True) or _lost_snapshot(project, spare):
            raise UnfitTree("it cannot be emptied, or must be saved again")
        if _missed_by_journal(project, spare, watch):
            raise UnfitTree("an edit has yet to be saved")
        survey = tree.survey(fresh, watch.caches)
        if not baseline.edits(spare.tree, set(survey.touched) - {"", *watch.caches}, watch.since):
            # From here on the changes are our own, and not worth saving after a kill.
            spare = set_state(project, spare, SpareState.TRASH)
            tree.reset(fresh, survey, fresh.commit, watch.caches)
            return _mark_ready(project, spare, fresh.commit, watch.caches)
    return (
        spare if spare.state == SpareState.TRASH else set_state(project, spare, SpareState.UNWANTED)
    )


def _missed_by_journal(project: Project, spare: Spare, watch: Watch) -> list[str]:
    """The full scan that a safety check left out: the edited files that it did not look at."""
    if watch.seen is None:
        return []
    changed = set(spare.files(project).changes.scan_with_git()).difference(watch.seen)
    return [
        path
        for path in sorted(changed)
        if files.has_real_parents(spare.tree, path) and (spare.tree / path).is_file()
    ]


def _mark_ready(project: Project, spare: Spare, commit: str, caches: list[str]) -> Spare:
    tree = spare.files(project)
    caches = tree.surviving_caches(caches, commit)
    # This fails unless every file matches the index, and spares git rereading recent files later.
    tree.git.run("update-index", "--ignore-submodules", "--refresh", config=PLAIN_INDEX)
    index = Index(tree.git)
    directories = sorted({*index.directories, *index.gitlinks} - {""})
    fresh = tree.mark_fresh(commit, caches)
    top = sorted(os.listdir(spare.tree))
    Watch(str(project.repo.common_dir), fresh.stamp, caches, directories, top).save(spare.slot)
    tree.changes.follow()
    add(project, ready := spare._replace(head=commit, state=SpareState.READY))
    return ready


def create(project: Project, commit: str) -> None:
    """Check out one more spare."""
    uid = os.urandom(6).hex()
    slot = own_folder(prepare_root(project)) / uid
    spare = Spare(uid, slot, "spare", commit, SpareState.TRASH, time.time())
    with project.store.lock(f"spare-{uid}").held():
        add(project, spare)
        spare.tree.mkdir(parents=True)
        tree = spare.files(project)
        tree.check_out(commit)
        tree.vouch_for_new_spare()
        _mark_ready(project, spare, commit, [])


def _lost_snapshot(project: Project, spare: Spare) -> Snapshot | None:
    """The removal's snapshot, if a `git prune` has damaged it since it was verified."""
    snapshot = last_snapshot_of(project, spare.uid)
    damaged = snapshot and snapshot.header["manifest"] and not is_whole(project, snapshot)
    return snapshot if damaged else None


def _save_late_edits(project: Project, spare: Spare, ours: Collection[str] = ()) -> None:
    """Save what was written to the tree after it passed the safety check, or was missed by that.

    If the snapshot of that check is lost, save all that was written since the checkout.
    """
    from ramet.worktrees.snapshots.save import save_snapshot

    watch = Watch.load(spare.slot)
    if not watch or not spare.tree.is_dir():
        return
    tops = (name for name in os.listdir(spare.tree) if name != ".git")
    everything = (
        it for top in tops for it in files.walk(spare.tree, top, watch.caches.__contains__)
    )
    touched = [it for it in everything if it not in watch.caches and not is_litter(spare.tree, it)]
    lost, fresh = _lost_snapshot(project, spare), baseline.load(spare.slot)
    since = watch.since if not lost else fresh.stamp if fresh else 0
    found = Inventory(project.repo.resolve(spare.head) or project.repo.resolve("HEAD"))
    edited = {
        *baseline.edits(spare.tree, touched, since),
        *_missed_by_journal(project, spare, watch),
    }
    found.untracked = sorted(edited.difference(ours))
    if lost:
        _save_again(project, spare, lost, found)
    elif found.untracked:
        name, head = f"{spare.name}-late-edits", found.head or ""
        git_dir = spare.slot / "none"
        former = Worktree(
            spare.uid, name, "work", "worker", spare.tree, git_dir, None, head, head, None
        )
        snapshot = save_snapshot(project, former, found, "edited after its removal")
        project.notify(
            f"A spare tree was edited ({some(found.untracked)})."
            f" To get the edits: ramet restore {snapshot.id}"
        )


def _save_again(project: Project, spare: Spare, lost: Snapshot, found: Inventory) -> None:
    """Replace a lost snapshot from the tree's files. What was staged comes back unstaged."""
    from ramet.worktrees.snapshots.save import save_snapshot

    former = from_record(project, lost.header["worktree"])
    former = former._replace(path=spare.tree, git_dir=spare.slot / "none", own_branch=None)
    if found.head:
        listed = project.repo.git.run("ls-tree", "-rz", "--name-only", found.head).fields
        found.deleted = [path for path in listed if not os.path.lexists(spare.tree / path)]
    found.branch = lost.header["branch"]
    save_snapshot(project, former, found, lost.reason)
    delete_snapshot(project, lost)
    project.notify(f"Git pruned the snapshot of '{lost.name}', so its files were saved again.")


def tidy_soon(project: Project) -> None:
    due = [spare for spare in _due(project) if not spare.stuck]
    reusable = sum(spare.reusable for spare in all_spares(project))
    quick = [spare for spare in due if not _is_heavy(spare)]
    if sum(map(_index_bytes, quick)) > _QUICK_INDEX_BYTES:  # As after a map with several workers.
        quick = []
    for spare in quick:
        _clean_or_delete(project, spare)
    if len(quick) < len(due) or reusable < min(project.settings.prefill, project.settings.spares):
        _start_in_background(project, "ramet.worktrees.pool.fill")
    _expire_once_a_day(project)


def _expire_once_a_day(project: Project) -> None:
    """Whoever makes or removes a tree also sees to it that old logs and snapshots go."""
    mark = project.store.directory / "expired-at"
    last = files.lstat(mark)
    if not last or time.time() - last.st_mtime > DAY:
        with suppress(OSError):
            mark.touch()
            if last:
                _start_in_background(project, "ramet.service.expiry")


def _start_in_background(project: Project, module: str) -> None:
    from ramet.process.detached import start_module

    is_bare = project.home == project.repo.common_dir
    start_module(module, str(project.repo.entrance if is_bare else project.home))


def tidy(
    project: Project, *, drain: bool = False, patience: float = 0, measure: bool = True
) -> int:
    """Clean and delete all that is due, now. Returns the bytes freed, if it is to measure them."""
    return sum(
        _clean_or_delete(project, spare, patience, measure) for spare in _due(project, drain)
    )


def surplus(project: Project) -> list[Spare]:
    """The spares that are to go: given up, expired, deleted by hand or beyond the limit."""
    oldest = time.time() - project.settings.spare_ttl
    everything = all_spares(project)
    wanted = [
        it for it in everything if it.reusable and it.created_at > oldest and it.tree.is_dir()
    ]
    return [spare for spare in everything if spare not in wanted[: project.settings.spares]]


def _due(project: Project, drain: bool = False) -> list[Spare]:
    """The spares to clean, and those to delete, which are returned as unwanted."""
    everything = all_spares(project)
    going = everything if drain else surplus(project)
    used = [spare for spare in everything if spare.state == SpareState.USED and spare not in going]
    return [*used, *(spare._replace(state=SpareState.UNWANTED) for spare in going)]


def _index_bytes(spare: Spare) -> int:
    index = files.lstat(spare.slot / baseline.INDEX) or files.lstat(spare.slot / "index")
    return index.st_size if index else 0


def _is_heavy(spare: Spare) -> bool:
    watch = Watch.load(spare.slot)
    if _index_bytes(spare) > _QUICK_INDEX_BYTES:
        return True
    if not (watch and watch.caches):
        return False
    if not spare.reusable:
        return True
    # Cleaning looks at the owner of every folder in the caches.
    inside = (path for cache in watch.caches for path in files.walk(spare.tree, cache))
    with suppress(OSError):
        return next(islice(inside, _MOST_CACHED_FILES_AT_ONCE, None), None) is not None
    return False


def _clean_or_delete(
    project: Project, planned: Spare, patience: float = 0, measure: bool = False
) -> int:
    with claimed(project, planned, patience) as spare:
        if spare and spare.state == SpareState.USED and planned.reusable:
            spare = clean(project, spare)
        if not spare or (spare.reusable and planned.reusable):
            return 0
        try:
            if spare.state != SpareState.TRASH:
                set_state(project, spare, SpareState.UNWANTED)
                _save_late_edits(project, spare)
                set_state(project, spare, SpareState.TRASH)
            spare.files(project).changes.forget()
            size = files.disk_usage(spare.slot) if measure else 0
            files.delete(spare.slot)
        except (RametError, OSError) as error:
            _report_undeleted(project, spare, error)
            return 0
        forget(project, spare)
        return size


def _report_undeleted(project: Project, spare: Spare, error: RametError | OSError) -> None:
    """Only a lack of permission needs the user. Anything else may pass, and is tried again."""
    with suppress(OSError):
        foreign = spare.tree.is_dir() and foreign_folder(spare.tree, ["."], deep=True)
        if foreign or isinstance(error, PermissionError):
            owned = f"{printable(os.path.normpath(foreign or '.'))} belongs to another user"
            files.write_atomically(spare.slot / _STUCK, owned if foreign else str(error))
            project.notify("{} To free it: {}".format(*spare.describe_stuck()))
            return
    project.notify(f"Could not delete {spare.slot}, so it stays for now: {error}")
