"""The record of landings and syncs, which `undo` takes back. Only this module touches `history`."""

import re
import time
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Literal, NamedTuple

from ramet.project import Project
from ramet.worktrees.own_work import reflog

Kind = Literal["landing", "sync"]
BY_HAND = "by hand"
"""The batch of a sync that a person finishes with git. Its `new` is only the target's tip."""
_FINISHED = re.compile(r"commit \(merge\)|rebase[^:]*\(finish\)")


class Move(NamedTuple):
    """One move of a branch for a worktree: of its target by a landing, or of its own by a sync."""

    id: int
    kind: Kind
    batch: str
    uid: str
    name: str
    branch: str
    old: str
    """Empty for a landing that cannot be told apart from other changes to the branch."""
    new: str
    at: float
    state: str


def plan_move(
    project: Project,
    kind: Kind,
    who: tuple[str, str],
    branch: str,
    span: tuple[str, str],
    batch: str = "",
) -> int:
    """Record a move before it is made. `who` is a uid and a name, and `span` is (old, new)."""
    values = (kind, batch, *who, branch, *span, time.time())
    added = project.store.execute(
        "INSERT INTO history VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, 'planned')", values
    )
    return added.lastrowid or 0


def set_state(project: Project, ids: Iterable[int], state: Literal["done", "undone"]) -> None:
    if rows := [(state, it) for it in ids]:
        with project.store.transaction() as db:
            db.executemany("UPDATE history SET state = ? WHERE id = ?", rows)


def moves(project: Project) -> Iterator[Move]:
    """Those that were made and not undone, newest first."""
    repo, seen = project.repo, set()
    for row in project.store.query("SELECT * FROM history ORDER BY id DESC"):
        move = Move(*row)
        # An attempt that failed has a row too, and the next attempt may end at the same commit.
        is_retried = move.state == "planned" and (move.uid, move.new) in seen
        seen.add((move.uid, move.new))
        if move.batch == BY_HAND:
            if move.state == "planned" and not is_retried and (head := _finished_at(project, move)):
                yield move._replace(batch="", new=head)
        elif move.state == "planned" and not is_retried:  # A kill can come just after the move.
            asked = ("merge-base", "--is-ancestor", move.new, f"refs/heads/{move.branch}")
            if repo.git.run(*asked, ok=(0, 1, 128)).ok:
                yield move
        elif move.state == "done":
            yield move


def _finished_at(project: Project, move: Move) -> str | None:
    """The head with which a person ended the merge or rebase. None if they gave it up."""
    repo = project.repo
    for (old, _), (new, why) in pairwise(reflog(repo, None, f"refs/heads/{move.branch}")):
        if old == move.old and _FINISHED.match(why) and repo.is_ancestor(move.new, new):
            return new
    return None


def heads_before_syncs(project: Project, uid: str) -> list[str]:
    rows = project.store.query("SELECT old FROM history WHERE uid = ? AND kind = 'sync'", (uid,))
    return [old for (old,) in rows]


def forget_moves(project: Project, before: float) -> None:
    project.store.execute("DELETE FROM history WHERE at < ?", (before,))
