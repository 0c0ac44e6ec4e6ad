"""Removing a worktree without losing anything, and pruning entries whose folders are gone.

1. Take the lease, and refuse a worktree that is locked or is no longer the folder that Ramet made.
2. Run the `pre_remove` hook and stop the tree's processes. Both can still write files, so they
   come before the safety check.
3. The safety check: take an inventory, refuse uncommitted changes unless told otherwise, and save
   a verified snapshot. A plain removal looks only at what the journal names, if there is one.
4. Record the intent, and rename the tree into a spare's slot. This is the point of no return:
   recovery undoes a removal that was killed before it, and finishes one that was killed after it.
   If HEAD has moved since the check, the tree is renamed back.
5. Unregister it from git, delete its branch if that is merged, and free its ports.
6. Leave the files to the pool. Before it reuses or deletes them, it scans them all, and saves any
   later edit and any that the journal missed.
"""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ramet import files, telemetry
from ramet.errors import GitError, RametError, WorktreeConflict, WorktreeDirty, WorktreeForbidden
from ramet.events import WorktreeChanged
from ramet.git.links import tree_of
from ramet.git.runner import Git
from ramet.process.tracking import stop_tagged, tagged
from ramet.project import Project
from ramet.setup.ports import release_ports
from ramet.text import format_duration, parse_duration, some
from ramet.worktrees import policy, registry
from ramet.worktrees.changes import baseline
from ramet.worktrees.changes.inventory import (
    Inventory,
    copies_of_local_files,
    stripped_by_filters,
    take_inventory,
    uncommitted,
    with_odd_modes,
)
from ramet.worktrees.changes.touched import Changes
from ramet.worktrees.in_use import lease, require_no_agent
from ramet.worktrees.merged import is_merged
from ramet.worktrees.model import Creating, Removing, SpareState, Worktree
from ramet.worktrees.names import configured_root, own_folder
from ramet.worktrees.own_work import Origin, mark, origin_of
from ramet.worktrees.ownership import take_back_command
from ramet.worktrees.pool import spares
from ramet.worktrees.pool.spares import Spare, Watch
from ramet.worktrees.registry import checked_out_at, registry_lock, unregister, verify_identity
from ramet.worktrees.snapshots.catalogue import Snapshot
from ramet.worktrees.snapshots.save import save_snapshot
from ramet.worktrees.stacks import hand_over_children
from ramet.worktrees.submodules import keep_submodule_commits


class Removal(NamedTuple):
    worktree: Worktree
    snapshot: Snapshot | None
    """None only where a forced removal could not save the tree."""
    branch_deleted: bool

    def to_dict(self) -> dict[str, Any]:
        return {
            **self.worktree.to_dict(),
            "removed": True,
            "branch_deleted": self.branch_deleted,
            "snapshot": self.snapshot and self.snapshot.to_dict(),
        }


def remove_worktree(
    project: Project,
    worktree: Worktree,
    *,
    force: bool = False,
    discard: bool = False,
    keep_branch: bool = False,
    recycle: bool = True,
) -> Removal:
    """Remove a worktree, and its own branch if that is merged.

    `discard` also accepts uncommitted changes and drops an unmerged branch; both are saved.
    `force` accepts uncommitted changes, and goes on even if they cannot be saved.
    """
    _require_made_by_ramet(worktree)
    if force:
        policy.require_force_allowed(project)
    started = time.monotonic()
    attributes = {**worktree.span_attributes(), "worktree.force": force}
    with telemetry.span("git.worktree.remove", attributes), lease(project, worktree):
        worktree = _removable(project, worktree)
        _stop_work(project, worktree, accept_changes=force or discard, force=force)
        inspected_at = baseline.stamp(worktree.path) if worktree.path.is_dir() else 0
        found, snapshot = _check_and_save(project, worktree, force, discard)
        tip = snapshot.header["tip"] if snapshot and not keep_branch else None
        if snapshot:
            origin = origin_of(project, worktree)
            mark(project, worktree.uid, "own", origin.own)  # For `restore`: the reflog goes now.
            mark(project, worktree.uid, "picked", origin.picked)
        if tip and not discard and _has_unmerged_work(project, worktree, tip, origin):
            tip = None
        if tip and not discard and worktree.target:
            hand_over_children(project, worktree, worktree.target)
        pool = project if recycle else project.variant(spares=0)
        dropped = remove_saved_worktree(pool, worktree, found, inspected_at, tip)
    project.emit(WorktreeChanged("remove", {**worktree.to_dict(), "force": force}))
    labels = {
        key: attributes[key] for key in ("worktree.branch", "worktree.locked", "worktree.force")
    }
    milliseconds = (time.monotonic() - started) * 1000
    telemetry.record("worktree_remove_duration_ms", milliseconds, labels)
    telemetry.add("worktrees_active", -1)
    spares.tidy_soon(project)
    return Removal(worktree, snapshot, dropped)


def rehearse_removal(project: Project, worktree: Worktree, *, discard: bool = False) -> None:
    """Raise what `remove_worktree` would, as far as that shows without its hook and snapshot."""
    _require_made_by_ramet(worktree)
    with lease(project, worktree):
        worktree = _removable(project, worktree)
        if not discard:
            _require_clean(worktree, take_inventory(worktree, project.settings.caches))


def _require_made_by_ramet(worktree: Worktree) -> None:
    if worktree.kind == "foreign":
        raise WorktreeForbidden(f"Ramet did not make {worktree.path}.", "Use `ramet adopt` first.")


def _removable(project: Project, worktree: Worktree) -> Worktree:
    """The worktree as it is now, unless something keeps it. The caller holds its lease."""
    worktree = registry.refreshed(project, worktree)
    policy.require_unlocked(worktree)
    require_no_agent(project, worktree)
    _require_own_folder(project, worktree)
    return worktree


def remove_despite_leftovers(project: Project, worktree: Worktree) -> tuple[Removal, list[str]]:
    """For a run's worktree. Uncommitted files do not stop this; they are saved and returned."""
    try:
        return remove_worktree(project, worktree), []
    except WorktreeDirty:
        leftovers = uncommitted(worktree)
        return remove_worktree(project, worktree, discard=True), leftovers


def _require_own_folder(project: Project, worktree: Worktree) -> None:
    if not worktree.path.exists():
        return
    verify_identity(worktree)
    if not registry.is_registered(worktree):
        raise WorktreeConflict(
            f"Git no longer knows {worktree.path}, so Ramet cannot tell what is unsaved in it.",
            f"Run: ramet repair {registry.shell_word(worktree.path)}",
        )
    policy.require_no_checkout_inside(project, worktree)
    if not os.access(worktree.path, os.W_OK):  # Moving a folder writes to it.
        raise WorktreeConflict(
            f"You may not write to {worktree.path}, so it cannot be removed.",
            f"Run: {take_back_command(worktree.path)}",
        )


def _stop_work(project: Project, worktree: Worktree, *, accept_changes: bool, force: bool) -> None:
    """Run the hook and stop the tree's processes, unless the removal is going to be refused."""
    settings = project.settings
    has_hook = settings.pre_remove or "pre_remove" in settings.untrusted
    if not has_hook and not tagged(worktree.process_tag):
        return
    if not accept_changes:
        _require_clean(worktree, take_inventory(worktree, settings.caches))
    if has_hook and worktree.path.is_dir():
        run_pre_remove(project, worktree, may_fail=force)
    stop_tagged(worktree.process_tag)


def run_pre_remove(project: Project, worktree: Worktree, *, may_fail: bool) -> None:
    from ramet.setup.hooks import run_hook
    from ramet.worktrees.environment import worktree_environment

    try:
        run_hook(project, "pre_remove", worktree.path, worktree_environment(project, worktree))
    except RametError as error:
        if not may_fail and not isinstance(error, WorktreeForbidden):
            raise
        project.notify(f"Going on without the pre_remove hook: {error.message} {error.hint}")


def _check_and_save(
    project: Project, worktree: Worktree, force: bool, discard: bool
) -> tuple[Inventory | None, Snapshot | None]:
    try:
        noted = None if force or discard else Changes.of(project, worktree).noted()
        found = take_inventory(worktree, project.settings.caches, noted)
        found.looked_only_at = noted
        if not (force or discard):
            _require_clean(worktree, found)
        if worktree.path.is_dir():
            found.copies = copies_of_local_files(project, worktree, found)
            found.precious += stripped_by_filters(project, worktree, found)
            found.precious += with_odd_modes(worktree, found) if force or discard else []
        if found.submodules or (worktree.git_dir / "modules").exists():
            keep_submodule_commits(project, worktree)
        worktree = worktree._replace(head=found.head)
        return found, save_snapshot(project, worktree, found, "discarded" if discard else "removed")
    except (RametError, OSError) as error:
        if not force:
            raise
        project.notify(f"Removing '{worktree.name}' without a snapshot: {error}")
        return None, None


def _require_clean(worktree: Worktree, found: Inventory) -> None:
    # Where the folder is gone, there is nothing left to commit from.
    if found.uncommitted and worktree.path.is_dir():
        name = registry.shell_word(worktree.name)
        raise WorktreeDirty(
            f"'{worktree.name}' has uncommitted changes: {some(found.uncommitted)}.",
            f"Commit them, or run `ramet discard {name}`, which `ramet restore` can undo.",
            files=found.uncommitted[:100],
        )


def _has_unmerged_work(project: Project, worktree: Worktree, tip: str, origin: Origin) -> bool:
    """False if the branch is merged, or has no commit of its own."""
    if worktree.target and is_merged(project, tip, worktree.target, origin):
        return False
    own = project.repo.git.commits(
        "-n1", tip, "--not", f"--exclude={worktree.own_branch}", "--branches",
        *(["--remotes", "--tags"] if tip == worktree.base_sha else []),
    )  # fmt: skip
    return bool(own or (tip != worktree.base_sha and worktree.target))


def remove_saved_worktree(
    project: Project,
    worktree: Worktree,
    found: Inventory | None,
    inspected_at: int,
    doomed_tip: str | None,
    creation: Creating | None = None,
) -> bool:
    """Steps 4 to 6. Returns whether its own branch was deleted, as it is if still at `doomed_tip`.

    Without an inventory, the files are deleted without a look for later edits.
    """
    slot = _choose_slot(project, worktree)
    fresh = baseline.load(worktree.git_dir) if found and project.settings.spares else None
    reusable = fresh is not None and slot.name == worktree.uid
    head = (found and found.head) or worktree.base_sha
    becomes = SpareState.USED if reusable else SpareState.UNWANTED if found else SpareState.TRASH
    intent = Removing(slot, head, becomes, doomed_tip, creation)
    registry.begin(project, worktree, intent)
    if worktree.path.is_dir():
        slot.mkdir(exist_ok=True)
        for name in (baseline.RECORD, baseline.INDEX) if reusable else ("index", baseline.INDEX):
            if (worktree.git_dir / name).exists():
                files.share(worktree.git_dir / name, slot / name)
        caches, seen = (found.caches, found.looked_only_at) if found else ([], None)
        Watch(str(project.repo.common_dir), inspected_at, caches, [], [], seen).save(slot)
        worktree.path.rename(slot / "tree")
        if found and _head_has_moved(project, worktree, found):
            (slot / "tree").rename(worktree.path)
            resume_removal(project, worktree, intent)
            raise WorktreeConflict(
                f"Something committed in '{worktree.name}' while it was being removed.",
                "It stays as it is. Try again when that has ended.",
            )
    return _finish_removal(project, worktree, intent)


def _choose_slot(project: Project, worktree: Worktree) -> Path:
    """With the other spares if they are on the tree's file system, or else beside the tree."""
    place = files.lstat(worktree.path)
    for root in (worktree.path.parent, configured_root(project)):
        folder = files.lstat(own_folder(root))
        if folder and place and folder.st_dev == place.st_dev:
            return own_folder(root) / worktree.uid
    return worktree.path.with_name(f".ramet-{worktree.uid}")


def _head_has_moved(project: Project, worktree: Worktree, found: Inventory) -> bool:
    if not worktree.git_dir.is_dir():
        return False
    return project.repo.resolve("HEAD", Git.in_git_dir(worktree.git_dir)) != found.head


def resume_removal(project: Project, worktree: Worktree, intent: Removing) -> None:
    slot = intent.slot
    if (slot / "tree").exists() or not worktree.git_dir.exists():
        _finish_removal(project, worktree, intent)
        return
    files.delete(slot)
    if intent.creation:
        registry.begin(project, worktree, intent.creation)
    else:
        registry.mark_ready(project, worktree)


def _finish_removal(project: Project, worktree: Worktree, intent: Removing) -> bool:
    # An adopted worktree's registration has no unique name, and may be another tree's by now.
    if registry.is_registered(worktree) or worktree.git_dir.name.endswith(worktree.uid):
        unregister(project, worktree.git_dir)
    dropped = drop_branch(project, worktree.own_branch, intent.doomed_tip)
    release_ports(project, worktree.uid)
    slot = intent.slot
    with project.store.transaction():
        if slot.exists():
            spare = Spare(
                worktree.uid, slot, worktree.name, intent.head, intent.becomes, time.time()
            )
            spares.add(project, spare)
        registry.forget(project, worktree)
    return dropped


def drop_branch(project: Project, branch: str | None, tip: str | None) -> bool:
    """Delete a branch that is still at `tip`, unless it is checked out or protected."""
    if not branch or not tip or policy.is_protected(project, branch):
        return False
    with registry_lock(project), suppress(GitError):
        if not checked_out_at(project, branch):
            project.repo.delete_ref(f"refs/heads/{branch}", expected=tip)
            return True
    return False


def prune(
    project: Project, expire: float | None = None, *, dry_run: bool = False
) -> list[Worktree]:
    """Drop Ramet's own entries whose folders are gone and that have been idle for `expire`."""
    expire = project.settings.ttl if expire is None else expire
    details = {"root": str(configured_root(project)), "expire": _as_text(expire)}
    with telemetry.span(
        "git.worktree.prune", {f"worktree.{k}": v for k, v in details.items()}
    ) as span:
        before = [it for it in registry.recorded(project) if it.kind != "worker"]
        stale = [it for it in before if _is_stale(it, expire)]
        pruned = [it for it in stale if dry_run or _prune_entry(project, it)]
        counts = {"before": len(before), "after": len(before) - len(pruned), "removed": len(pruned)}
        span |= {f"worktree.{key}_count": number for key, number in counts.items()}
    if not dry_run:
        project.emit(WorktreeChanged("prune", details | counts))
    return pruned


def _as_text(seconds: float) -> str:
    text = format_duration(seconds)
    return text if parse_duration(text) == seconds else f"{seconds:g}s"


def _is_stale(worktree: Worktree, expire: float) -> bool:
    if not registry.is_registered(worktree):
        # Git has dropped it. If its folder is there and registered anew, that is another worktree.
        return not worktree.path.exists() or tree_of(worktree.git_dir) == worktree.path
    path = tree_of(worktree.git_dir) or worktree.path
    locked = (worktree.git_dir / "locked").exists()
    return not (path.exists() or locked) and _idle_for(worktree) >= expire


def _idle_for(worktree: Worktree) -> float:
    traces = (
        files.lstat(worktree.git_dir / name) for name in ("HEAD", "gitdir", "index", "logs/HEAD")
    )
    return time.time() - max((trace.st_mtime for trace in traces if trace), default=0)


def _prune_entry(project: Project, worktree: Worktree) -> bool:
    try:
        if registry.is_registered(worktree):
            remove_worktree(project, worktree)
            return True
        with lease(project, worktree):
            release_ports(project, worktree.uid)
            registry.forget(project, worktree)
        return True
    except RametError as error:
        project.notify(f"Keeping the entry of '{worktree.name}': {error.message}")
        return False


def snapshot_worktree(
    project: Project, worktree: Worktree, reason: str, name: str | None = None
) -> Snapshot:
    """Save a worktree and leave it as it is."""
    found = take_inventory(worktree, project.settings.caches)
    return save_snapshot(project, worktree._replace(head=found.head), found, reason, name=name)
