"""Each worktree's latest check, and whether it still says anything. `ls` loads this."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ramet.errors import RametError
from ramet.project import Project
from ramet.store.locks import FileLock
from ramet.worktrees.model import Worktree, timestamp
from ramet.worktrees.status import commit_to_show


class CheckRecord(NamedTuple):
    status: str
    message: str
    log: str | None
    checked_at: float
    tree: str
    """Of the worktree's own files, before the merge."""
    target: str
    target_tip: str
    pass_key: str | None


class LatestCheck(NamedTuple):
    state: str
    """A check's status, `running`, or `stale` once the work, the target or the pass has changed."""
    message: str | None = None
    log: str | None = None
    checked_at: float | None = None

    def to_dict(self) -> dict[str, Any]:
        return {**self._asdict(), "checked_at": self.checked_at and timestamp(self.checked_at)}


def check_lock(project: Project, worktree: Worktree) -> FileLock:
    return project.store.lock(f"check-{worktree.uid}")


def save_check(project: Project, worktree: Worktree, record: CheckRecord) -> None:
    with project.store.transaction():
        row = (worktree.uid, json.dumps(record))
        project.store.execute("INSERT OR REPLACE INTO checks VALUES (?, ?)", row)
        project.store.execute(
            "DELETE FROM checks WHERE worktree NOT IN (SELECT uid FROM worktrees)"
        )


def latest_checks(project: Project, worktrees: Sequence[Worktree]) -> list[LatestCheck | None]:
    """None for a worktree that was never checked, which costs no git call."""
    rows = project.store.query("SELECT worktree, details FROM checks")
    records = {uid: CheckRecord(*json.loads(details)) for uid, details in rows}

    def latest(worktree: Worktree) -> LatestCheck | None:
        if check_lock(project, worktree).is_held():
            return LatestCheck("running")
        if not (record := records.get(worktree.uid)):
            return None
        state = record.status if _still_holds(project, worktree, record) else "stale"
        return LatestCheck(state, record.message, record.log, record.checked_at)

    return [latest(worktree) for worktree in worktrees]


def _still_holds(project: Project, worktree: Worktree, record: CheckRecord) -> bool:
    from ramet.landing.passes import find_pass

    repo = project.repo
    with suppress(RametError, OSError):
        return (
            repo.branch_tip(record.target) == record.target_tip
            and (not record.pass_key or find_pass(project, record.pass_key) is not None)
            and repo.git.tree_of(commit_to_show(project, worktree)) == record.tree
        )
    return False
