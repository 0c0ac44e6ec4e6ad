"""Letting go of what has expired, so that nothing but unique work is kept for ever.

`gc` does it on request. Without that, a background process does it at most once a day.
"""

import sys
import time
from contextlib import suppress

from ramet import files
from ramet.config.settings import DAY
from ramet.errors import RametError
from ramet.landing.gate_tree import drop_output, output_shelf
from ramet.landing.history import forget_moves
from ramet.project import Project
from ramet.service.operations import expire_operations
from ramet.service.review import expire_comments
from ramet.workflow.history import forget_runs
from ramet.workflow.runs import list_runs, log_directory, run_lock
from ramet.worktrees import gc
from ramet.worktrees.gc import Collection

_RUNS_KEPT_SECONDS = 90 * DAY


def expire_runs(project: Project, result: Collection, age: float) -> None:
    """Delete the logs of runs that ended this long ago, and much later their records."""
    oldest = time.time() - age
    for run in list_runs(project):
        logs = log_directory(project, run.id)
        if (run.finished_at or run.created_at) > oldest or not logs.exists():
            continue
        with run_lock(project, run.id).held(timeout=0) as idle:
            # The logs of a run that still has its worktree explain what is in it.
            if idle and not (run.worktree and run.worktree.exists()):
                result.logs_deleted.append(run.id)
                result.freed_bytes += files.disk_usage(logs)
                if not result.dry_run:
                    files.delete(logs)
    if not result.dry_run:
        forget_runs(project, older_than=max(age, _RUNS_KEPT_SECONDS))


def expire_gate_output(project: Project, result: Collection) -> None:
    """What gates keep for the next gate lasts as long as a spare."""
    shelf = files.lstat(output_shelf(project))
    if shelf and time.time() - shelf.st_mtime > project.settings.spare_ttl:
        size = files.disk_usage(output_shelf(project))
        result.freed_bytes += size if result.dry_run else drop_output(project)


def expire_landing_records(project: Project) -> None:
    """Forget what is known of commits that git has collected, and of worktrees gone for good."""
    store, git = project.store, project.repo.git.with_env(GIT_NO_LAZY_FETCH="1")
    tips = [tip for (tip,) in store.query("SELECT DISTINCT tip FROM landed_tips")]
    present = git.object_ids(tips) if tips else []
    with store.transaction() as db:
        gone = [(tip,) for tip, found in zip(tips, present, strict=True) if not found]
        db.executemany("DELETE FROM landed_tips WHERE tip = ?", gone)
        db.execute(
            "DELETE FROM work_marks WHERE uid NOT IN (SELECT uid FROM worktrees"
            " UNION SELECT json_extract(header, '$.worktree.uid') FROM snapshots)"
        )
    forget_moves(project, before=time.time() - _RUNS_KEPT_SECONDS)
    expire_operations(project, before=time.time() - project.settings.ttl)
    expire_comments(project, before=time.time() - project.settings.ttl)


def expire_all(project: Project) -> None:
    result, ttl = Collection(dry_run=False), project.settings.ttl
    expire_runs(project, result, ttl)
    expire_gate_output(project, result)
    gc.expire_snapshots(project, result, time.time() - ttl, unique_too=False)
    expire_landing_records(project)


if __name__ == "__main__":
    with suppress(RametError, OSError):
        expire_all(Project(sys.argv[1]))
