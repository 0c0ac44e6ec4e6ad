"""An agent's turns, each with a checkpoint of the worktree.

A turn that changed files leaves two things. A ref pins commits of the files before and after it,
for `diff --turn`. A snapshot named `NAME@NUMBER` lets `restore` bring that moment back. Ignored
files are left out, since checkpoints are frequent and nothing is deleted.
"""

import time
from typing import Any, NamedTuple

from ramet import files
from ramet.errors import NotFound, RametError
from ramet.project import Project
from ramet.worktrees import conversations, registry
from ramet.worktrees.changes.inventory import take_inventory
from ramet.worktrees.conversations import State, storable
from ramet.worktrees.model import Worktree, timestamp
from ramet.worktrees.snapshots import catalogue
from ramet.worktrees.snapshots.catalogue import CHECKPOINT
from ramet.worktrees.snapshots.save import save_snapshot
from ramet.worktrees.status import working_commit

KEPT = 20
"""Turns of one worktree."""
_REF_PREFIX = "refs/ramet/turns/"
_LONGEST_PROMPT = 20_000


class Turn(NamedTuple):
    number: int
    prompt: str
    started_at: float
    ended_at: float | None
    state: State | None
    """How it ended. None while it runs, and if it was cut off."""
    answer: str | None
    before: str | None
    after: str | None
    checkpoint: str | None
    """The id of its snapshot, unless it changed nothing."""

    def to_dict(self) -> dict[str, Any]:
        ended = self.ended_at and timestamp(self.ended_at)
        return {**self._asdict(), "started_at": timestamp(self.started_at), "ended_at": ended}


def latest_turns(project: Project, worktree: Worktree, count: int = KEPT) -> list[Turn]:
    """Oldest first. Prompts and answers are raw text."""
    rows = project.store.query(
        f"SELECT {', '.join(Turn._fields)} FROM turns WHERE worktree = ?"
        " ORDER BY number DESC LIMIT ?",
        (worktree.uid, count),
    )
    return [Turn(*row) for row in reversed(rows)]


def files_now(project: Project, worktree: Worktree) -> str | None:
    """A commit of the worktree's files. The agent goes on even if there can be none."""
    try:
        return working_commit(project, worktree)
    except (RametError, OSError) as error:
        project.notify(f"No checkpoint: {error}")
        return None


def begin(project: Project, worktree: Worktree, prompt: str, before: str | None) -> None:
    project.store.execute(
        "INSERT INTO turns (worktree, number, prompt, started_at, before) SELECT :uid,"
        " coalesce(max(number), 0) + 1, :prompt, :now, :before FROM turns WHERE worktree = :uid",
        {
            "uid": worktree.uid,
            "prompt": storable(prompt[:_LONGEST_PROMPT]),
            "now": time.time(),
            "before": before,
        },
    )


def end(project: Project, worktree: Worktree, state: State, answer: str | None) -> None:
    for turn in latest_turns(project, worktree, 1):
        after, checkpoint = files_now(project, worktree), None
        if after and after != turn.before:
            try:
                checkpoint = _save(project, worktree, turn, after)
            except (RametError, OSError) as error:
                project.notify(f"No checkpoint: {error}")
        project.store.execute(
            "UPDATE turns SET ended_at = ?, state = ?, answer = ?, after = ?, checkpoint = ?"
            " WHERE worktree = ? AND number = ?",
            (
                time.time(), state, answer and storable(answer), after, checkpoint,
                worktree.uid, turn.number,
            ),
        )  # fmt: skip
        _drop(project, "worktree = ? AND number <= ?", worktree.uid, turn.number - KEPT)
    _drop(project, "ended_at < ?", time.time() - project.settings.ttl)


def _save(project: Project, worktree: Worktree, turn: Turn, after: str) -> str:
    found = take_inventory(worktree, project.settings.caches)
    found.precious = []
    name = f"{worktree.name}@{turn.number}"
    snapshot = save_snapshot(
        project, worktree._replace(head=found.head), found, CHECKPOINT, name=name
    )
    parents = [after, *filter(None, [turn.before])]
    pin = project.repo.commit_tree(f"{after}^{{tree}}", parents, f"Turn {name}", private=True)
    project.repo.set_ref(_REF_PREFIX + snapshot.id, pin)
    return snapshot.id


def last_change(project: Project, worktree: Worktree) -> tuple[str, str]:
    """Commits of the files before and after the last turn, or as they are now if it goes on."""
    for turn in latest_turns(project, worktree, 1):
        if change := _change_of(project, worktree, turn):
            return change
    raise NotFound(
        f"'{worktree.name}' has no checkpoint of an agent's turn.",
        f"To see all its changes: ramet diff {registry.shell_word(worktree.name)}",
    )


def paths_changed(project: Project, worktree: Worktree) -> set[str]:
    """By any of the turns that are still known."""
    changes = (_change_of(project, worktree, it) for it in latest_turns(project, worktree))
    return {path for it in changes if it for path in project.repo.git.changed_paths(*it)}


def _change_of(project: Project, worktree: Worktree, turn: Turn) -> tuple[str, str] | None:
    if not turn.before:
        return None
    after = turn.after or working_commit(project, worktree)
    if after == turn.before:  # Such a turn pins no commit, so git may have collected it.
        return (worktree.head or after,) * 2
    return (turn.before, after) if all(project.repo.git.object_ids([turn.before, after])) else None


def expire(project: Project, oldest: float) -> None:
    """Drop old checkpoints, and conversations that no worktree or snapshot can go on with."""
    _drop(project, "coalesce(ended_at, started_at) <= ?", oldest)
    pins = {ref.removeprefix(_REF_PREFIX) for ref in project.repo.refs(_REF_PREFIX)}
    snapshots = catalogue.list_snapshots(project, restored=True)
    project.repo.git.update_refs(
        f"delete {_REF_PREFIX}{it}" for it in pins - {snapshot.id for snapshot in snapshots}
    )
    restorable = {it.header["worktree"]["uid"] for it in snapshots if it.reason != CHECKPOINT}
    for uid in conversations.without_worktree(project) - restorable:
        _drop(project, "worktree = ?", uid)
        conversations.forget(project, uid)
    for folder in files.entries(project.state_dir / conversations.FOLDER):
        if not conversations.exists(project, folder.name):
            files.delete(conversations.folder(project, folder.name))


def _drop(project: Project, condition: str, *values: object) -> None:
    rows = project.store.query(f"SELECT checkpoint FROM turns WHERE {condition}", values)
    if doomed := {row[0] for row in rows if row[0]}:
        for snapshot in catalogue.list_snapshots(project, restored=True):
            if snapshot.id in doomed:
                _delete_checkpoint(project, snapshot)
    if rows:
        project.store.execute(f"DELETE FROM turns WHERE {condition}", values)


def _delete_checkpoint(project: Project, snapshot: catalogue.Snapshot) -> None:
    project.repo.delete_ref(_REF_PREFIX + snapshot.id)
    catalogue.delete_snapshot(project, snapshot)
