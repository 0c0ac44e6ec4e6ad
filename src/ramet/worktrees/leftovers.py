"""Saving what a job left in a worker's tree, and removing that tree, also after a kill."""

from collections.abc import Callable, Collection

from ramet import files
from ramet.project import Project
from ramet.setup.install.stamp import install_outputs
from ramet.text import printable
from ramet.worktrees.changes import baseline
from ramet.worktrees.changes.committed import all_committed
from ramet.worktrees.changes.inventory import (
    Inventory,
    stripped_by_filters,
    take_inventory,
    untracked_inventory,
)
from ramet.worktrees.environment import stop_processes
from ramet.worktrees.model import Worktree
from ramet.worktrees.pool.switch import Survey
from ramet.worktrees.registry import verify_identity
from ramet.worktrees.remove import remove_saved_worktree, run_pre_remove
from ramet.worktrees.snapshots.catalogue import Snapshot
from ramet.worktrees.snapshots.save import hidden_commits, save_snapshot
from ramet.worktrees.submodules import hold_work, keep_submodule_commits

JOB = "ramet-job"
"""The file in a worker's git directory that names its job, and so the job's snapshot."""


DISPOSABLE = "scratch"
"""The task of a worker whose leftovers are not worth saving."""


def remove_worker(
    project: Project,
    worktree: Worktree,
    provided: Collection[str] = (),
    saved: tuple[Inventory, int] | None = None,
) -> None:
    """Save and remove a worker's tree. The caller holds its lease."""
    if project.settings.pre_remove and worktree.path.is_dir():
        run_pre_remove(project, worktree, may_fail=True)
        saved = None
    if worktree.git_dir.is_dir():
        found, inspected_at = (
            saved or save_leftovers(project, worktree, job_name(worktree), provided, True)[:2]
        )
    else:
        found, inspected_at = Inventory(), 0
    tip = project.repo.branch_tip(worktree.own_branch) if worktree.own_branch else None
    remove_saved_worktree(project, worktree, found, inspected_at, tip)


def job_name(worktree: Worktree) -> str:
    return printable(files.read(worktree.git_dir / JOB) or worktree.name)[:200]


def save_leftovers(
    project: Project,
    worktree: Worktree,
    name: str,
    provided: Collection[str],
    keep_commits: bool,
    survey: Callable[[], Survey | None] = lambda: None,
) -> tuple[Inventory, int, Snapshot | None]:
    stop_processes(worktree)
    present = worktree.path.is_dir()
    if present:
        verify_identity(worktree)
    inspected_at = baseline.stamp(worktree.path) if present else 0
    fresh = baseline.load(worktree.git_dir)
    surveyed = survey() if present else None
    found = _inventory(project, worktree, fresh, surveyed)
    if found.precious:
        found.installed = install_outputs(worktree.path, found.caches).intersection(found.precious)
    found.drop([*provided, *found.installed])
    if present and worktree.task != DISPOSABLE:
        found.precious += stripped_by_filters(
            project, worktree, found, surveyed.touched if surveyed else None
        )
    start = fresh.commit if fresh else worktree.base_sha
    worktree = worktree._replace(head=found.head, base_sha=start)
    if found.submodules:
        keep_submodule_commits(project, worktree)
    if worktree.task != DISPOSABLE and (
        found.leftovers
        or found.operation
        or found.branch != worktree.own_branch
        or (keep_commits and found.head != start)
        or hidden_commits(project, worktree)
        or (found.submodules and hold_work(worktree, found))
    ):
        return found, inspected_at, save_snapshot(project, worktree, found, "left over", name=name)
    return found, inspected_at, None


def _inventory(
    project: Project, worktree: Worktree, fresh: baseline.Baseline | None, survey: Survey | None
) -> Inventory:
    caches = project.settings.caches
    if not (fresh and survey):
        return take_inventory(worktree, caches)
    tracked, touched = survey.tracked, survey.touched
    if committed := all_committed(project.repo, worktree, fresh.commit, tracked, touched):
        return untracked_inventory(worktree, caches, touched, fresh, committed)
    return take_inventory(worktree, caches, touched)
