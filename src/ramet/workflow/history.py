"""Forgetting old runs, and the private refs that runs keep."""

import shutil
import time

from ramet.project import Project
from ramet.setup.shared.watch import forget_watch
from ramet.workflow.runs import Run, list_runs, run_directory, run_lock
from ramet.worktrees.collected import run_refs


def forget_runs(project: Project, *, older_than: float = 0, dry_run: bool = False) -> list[Run]:
    """Delete the records and logs of runs whose worktree is gone, and return those runs.

    Commits that never landed become branches `ramet-kept/<run>/<item>`.
    """
    forgotten = []
    for run in list_runs(project):
        gone = not (run.worktree and run.worktree.exists())
        if not gone or (run.finished_at or run.created_at) > time.time() - older_than:
            continue
        with run_lock(project, run.id).held(timeout=0) as idle:
            if idle and not dry_run:
                _forget(project, run)
            if idle:
                forgotten.append(run)
    return forgotten


def erase_run(project: Project, run_id: str) -> None:
    forget_watch(project, f"run {run_id}")
    shutil.rmtree(run_directory(project, run_id), ignore_errors=True)
    project.store.execute("DELETE FROM runs WHERE id = ?", (run_id,))


def _forget(project: Project, run: Run) -> None:
    repo, prefix = project.repo, run_refs(run.id)
    refs = repo.refs(prefix)
    for ref, commit in refs.items():
        if not repo.refs("--count=1", "--contains", commit, "refs/heads"):
            branch = f"ramet-kept/{run.id}/{ref.removeprefix(prefix)}"
            repo.set_ref(f"refs/heads/{branch}", commit, expected="", why="keep unlanded work")
            project.notify(f"Kept commits that never landed as the branch {branch}.")
    repo.git.update_refs(f"delete {ref}" for ref in refs)
    erase_run(project, run.id)
