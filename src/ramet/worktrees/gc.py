"""`ramet gc`. Age alone never destroys work: whatever goes passes the safety check of `rm`."""

import time
from collections.abc import Iterator
from typing import Any

from ramet import files
from ramet.errors import RametError
from ramet.project import Project
from ramet.text import count, format_duration
from ramet.worktrees import registry, turns
from ramet.worktrees.collected import missing_work
from ramet.worktrees.in_use import live_owner, who_is_working
from ramet.worktrees.model import Worktree
from ramet.worktrees.pool import spares
from ramet.worktrees.remove import prune, remove_worktree
from ramet.worktrees.snapshots import catalogue
from ramet.worktrees.snapshots.catalogue import Snapshot, holds_unique_work

_PATIENCE_SECONDS = 600


class Collection:
    """What `gc` did or, in a dry run, would do."""

    def __init__(self, dry_run: bool) -> None:
        self.dry_run = dry_run
        self.pruned: list[Worktree] = []
        """Entries whose folder was gone."""
        self.removed: list[Worktree] = []
        self.kept: list[tuple[Worktree, str]] = []
        self.spares_deleted = 0
        self.spares_kept = 0
        self.freed_bytes = 0
        self.logs_deleted: list[str] = []
        """The ids of the runs whose logs have expired."""
        self.snapshots_deleted: list[Snapshot] = []
        self.snapshots_kept: list[Snapshot] = []

    def to_dict(self) -> dict[str, Any]:
        return {
            "dry_run": self.dry_run,
            "pruned": [worktree.to_dict() for worktree in self.pruned],
            "removed": [worktree.to_dict() for worktree in self.removed],
            "kept": [{**worktree.to_dict(), "reason": reason} for worktree, reason in self.kept],
            "spares_deleted": self.spares_deleted,
            "freed_bytes": self.freed_bytes,
            "logs_deleted": self.logs_deleted,
            "snapshots_deleted": [snapshot.to_dict() for snapshot in self.snapshots_deleted],
            "snapshots": {
                "count": len(self.snapshots_kept),
                "files": sum(it.header["file_count"] for it in self.snapshots_kept),
                "bytes": sum(it.header["bytes"] for it in self.snapshots_kept),
            },
        }


def collect(
    project: Project,
    *,
    expire: float | None = None,
    merged: bool = False,
    older_than: float | None = None,
    snapshots: bool = False,
    dry_run: bool = False,
) -> Collection:
    """With both `merged` and `older_than`, a worktree must be both to go."""
    expire = project.settings.ttl if expire is None else expire
    result = Collection(dry_run)
    result.pruned = prune(project, expire, dry_run=dry_run)
    gone = {worktree.uid for worktree in result.pruned}
    # Measured first, since each removal also deletes what is due in the pool.
    sizes = {spare.uid: files.disk_usage(spare.slot) for spare in spares.surplus(project)}
    surplus = set(sizes)
    for worktree in registry.list_worktrees(project):
        if worktree.uid in gone:
            continue
        try:
            if reason := next(_reasons_to_keep(project, worktree, merged, older_than), None):
                result.kept.append((worktree, reason))
                continue
            size = files.disk_usage(worktree.path)
            if not dry_run:
                remove_worktree(project, worktree, recycle=False)
            sizes[worktree.uid] = size
            result.removed.append(worktree)
        except (RametError, OSError) as error:
            result.kept.append((worktree, str(error).rstrip(".")))
    if not dry_run:
        spares.tidy(project, patience=_PATIENCE_SECONDS)
        remaining = {spare.uid for spare in spares.all_spares(project)}
        sizes = {uid: size for uid, size in sizes.items() if uid not in remaining}
    result.freed_bytes = sum(sizes.values())
    result.spares_deleted = len(surplus & sizes.keys())
    result.spares_kept = sum(it.uid not in surplus for it in spares.all_spares(project))
    expire_snapshots(project, result, time.time() - expire, unique_too=snapshots)
    return result


def _reasons_to_keep(
    project: Project, worktree: Worktree, merged: bool, older_than: float | None
) -> Iterator[str]:
    from ramet.worktrees.status import worktree_status

    abandoned = worktree.kind == "agent" and not live_owner(worktree)
    if worktree.locked:
        yield "it is locked"
    if worktree.prunable:
        yield f"{worktree.prunable_reason}, but its entry has not expired"
    if not (merged or older_than is not None or abandoned):
        yield "it is live; --merged and --older-than remove worktrees"
    if occupant := who_is_working(project, worktree):
        yield f"it is in use by {occupant.name}"
    status = worktree_status(project, worktree)
    idle = max(0, time.time() - status.active_at)
    if older_than is not None and not abandoned and idle < older_than:
        yield f"it has been idle for only {format_duration(idle)}"
    if status.dirty:
        yield "it has uncommitted changes"
    if worktree.head and missing_work(project, worktree, worktree.head):
        yield "its run has collected work that has not landed"
    if status.operation:
        yield f"a {status.operation} is under way in it"
    if (merged or older_than is None) and not status.merged:
        if status.ahead:
            yield f"it has {count(status.ahead, 'unmerged commit')}"
        if not abandoned:
            yield "it has no commits of its own yet"


def expire_snapshots(
    project: Project, result: Collection, oldest: float, *, unique_too: bool
) -> None:
    for snapshot in catalogue.list_snapshots(project, restored=True):
        if snapshot.created_at <= oldest and (
            unique_too
            or snapshot.reason == catalogue.CHECKPOINT
            or not holds_unique_work(project, snapshot)
        ):
            if not result.dry_run:
                catalogue.delete_snapshot(project, snapshot)
            result.snapshots_deleted.append(snapshot)
        else:
            result.snapshots_kept.append(snapshot)
    if not result.dry_run:
        catalogue.finish_deletions(project)
        turns.expire(project, oldest)
