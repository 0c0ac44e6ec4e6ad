"""Upkeep: `restore`, `lock`, `mv`, `adopt`, `repair`, `gc`, `pool` and branches."""

from ramet.project import Project
from ramet.worktrees import gc
from ramet.worktrees.gc import Collection
from ramet.worktrees.manage import (
    adopt_worktree,
    delete_branch,
    lock_worktree,
    move_worktree,
    rename_branch,
    unlock_worktree,
)
from ramet.worktrees.pool import spares
from ramet.worktrees.pool.fill import fill as fill_pool
from ramet.worktrees.pool.spares import all_spares
from ramet.worktrees.remove import prune
from ramet.worktrees.repair import repair
from ramet.worktrees.restore import restore_worktree

__all__ = [
    "Collection",
    "adopt_worktree",
    "all_spares",
    "collect",
    "delete_branch",
    "fill_pool",
    "lock_worktree",
    "move_worktree",
    "prune",
    "rename_branch",
    "repair",
    "restore_worktree",
    "unlock_worktree",
]


def collect(
    project: Project,
    *,
    expire: float | None = None,
    merged: bool = False,
    older_than: float | None = None,
    snapshots: bool = False,
    dry_run: bool = False,
) -> Collection:
    """`gc`: the worktrees, spares and snapshots, and then the logs of runs."""
    from ramet.service.expiry import expire_gate_output, expire_landing_records, expire_runs

    result = gc.collect(
        project,
        expire=expire,
        merged=merged,
        older_than=older_than,
        snapshots=snapshots,
        dry_run=dry_run,
    )
    expire_runs(project, result, project.settings.ttl if expire is None else expire)
    expire_gate_output(project, result)
    if not dry_run:
        expire_landing_records(project)
    return result


def drain_pool(project: Project) -> int:
    """Delete every spare and the output kept for gates. Returns the bytes freed."""
    from ramet.landing.gate_tree import drop_output

    return spares.tidy(project, drain=True, patience=600) + drop_output(project)
