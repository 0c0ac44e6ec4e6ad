"""`ramet undo`: taking back a landing or a sync.

A landing is reverted, and never reset away, so later commits and pushed history are safe:

1. Make a commit that takes its change back, and names the commits that it reverts. That is how
   `worktrees/own_work.py` later knows that the work has to land again.
2. Hand it to the queue, which gates it like any other work.
3. Restore the worktree, and only then mark the landing as undone. After a kill, the same command
   finds nothing left to revert, and goes on from here.

A sync is taken back by moving the worktree to its earlier head, with the commits and the
uncommitted work that it has gained since.
"""

import re
import threading
import time
from typing import Any, Literal, NamedTuple

from ramet.errors import NotFound, RametError, WorktreeConflict
from ramet.events import WorktreeChanged
from ramet.git.merging import apply_change
from ramet.landing import history
from ramet.landing.gate import Gate
from ramet.landing.history import Move
from ramet.landing.model import Candidate, Outcome, RunTerms
from ramet.landing.queue import land
from ramet.landing.shift import InTheWay, shift
from ramet.landing.strategies import Replay, Tip, read_listed_commits, replay
from ramet.landing.terms import decide_terms
from ramet.project import Project
from ramet.text import count, format_duration, nearest, printable, some
from ramet.worktrees.in_use import lease, require_no_operation, require_turn_over
from ramet.worktrees.model import Worktree
from ramet.worktrees.own_work import Origin, Work, mark, origin_of, record_copies
from ramet.worktrees.refresh import refresh
from ramet.worktrees.registry import (
    list_worktrees,
    recorded,
    refreshed,
    require_present,
    shell_word,
)
from ramet.worktrees.restore import restore_worktree
from ramet.worktrees.snapshots.catalogue import last_snapshot_of

_FILES_SHOWN = 15


class UndoRequest(NamedTuple):
    """The flags of `ramet undo`. The first two are a person's word, as they are for a merge."""

    gate: str | None = None
    allow_protected: bool = False


class Undone(NamedTuple):
    """What became of one landing or sync. The statuses other than `undone` are those of a merge."""

    name: str
    kind: history.Kind
    status: Literal["undone", "conflict", "rejected", "blocked"]
    message: str
    hint: str | None = None
    branch: str | None = None
    """The target of the landing, or the worktree's own branch after a sync."""
    commit: str | None = None
    """Where that branch is now."""
    path: str | None = None
    """Of the worktree."""
    files: tuple[str, ...] = ()
    log: str | None = None

    @property
    def ok(self) -> bool:
        return self.status == "undone"

    def to_dict(self) -> dict[str, Any]:
        return {**self._asdict(), "files": list(self.files)}


def record_landing_by_steps(project: Project, worktree: Worktree, branch: str, old: str) -> None:
    """Note that a workflow's `merge:` steps landed the worktree on a branch that was at `old`."""
    repo, head = project.repo, worktree.git.head()
    if (new := repo.branch_tip(branch)) in (None, old):
        return
    work = Work(project, origin_of(project, worktree), head, old)
    is_just_the_work = repo.is_ancestor(old, new) and work.merge().tree == repo.git.tree_of(new)
    work.remember()
    mark(project, worktree.uid, "landed", [head, new])
    if is_just_the_work and not repo.is_ancestor(head, new):
        record_copies(project, branch, dict.fromkeys(work.commits, new))
    span = (old if is_just_the_work else "", new)
    move = history.plan_move(project, "landing", (worktree.uid, worktree.name), branch, span)
    history.set_state(project, [move], "done")


def find_moves(project: Project, name: str | None = None) -> list[Move]:
    """The latest landing or sync, of that worktree if one is named.

    Without a name, a sync means that of all the worktrees in its command.
    """
    live = recorded(project)
    names = {it.name for it in live if name in (it.id, it.own_branch)} if name else set()
    uids, seen, found = {it.uid for it in live}, set(), list[Move]()
    for move in history.moves(project):
        if found and (name or not move.batch or move.batch != found[0].batch):
            break
        seen.add(move.name)
        is_wanted = name in (None, move.name) or move.name in names
        if is_wanted and (move.kind == "landing" or move.uid in uids):
            found.append(move)
    if found:
        return found
    if name is None:
        raise NotFound("There is no landing or sync to undo.", "To undo a removal: ramet restore")
    guess = nearest(name, seen - {name})
    raise NotFound(
        f"There is no landing or sync of '{printable(name)}' to undo.",
        f"Did you mean '{guess}'?" if guess else "To undo a removal: ramet restore NAME",
    )


def describe(project: Project, move: Move) -> str:
    """What undoing it will do."""
    name, age = printable(move.name), format_duration(time.time() - move.at)
    if move.kind == "sync":
        return f"Take back the sync of {name}, {age} ago. Its later and uncommitted work stays."
    _require_undoable(project, move)
    stat = project.repo.git.run(
        "diff-tree", "-r", "-M", "--stat=88", f"--stat-count={_FILES_SHOWN}", move.new, move.old,
        "--", config={"core.quotePath": "false"},
    )  # fmt: skip
    lines = [f"Add a commit to {move.branch} that reverts the landing of {name}, {age} ago:"]
    lines += map(printable, stat.lines)
    if not _live_worktree(project, move):
        lines.append(f"Then bring the worktree {name} back.")
    return "\n".join(lines)


def undo_moves(
    project: Project,
    moves: list[Move],
    request: UndoRequest,
    *,
    cancel: threading.Event | None = None,
) -> list[Undone]:
    """A conflict or a failed gate is a result, not an error, and changes nothing."""
    cancel, results = cancel or threading.Event(), []
    for move in moves:
        try:
            if move.kind == "landing":
                result = _undo_landing(project, move, request, cancel)
            else:
                result = _undo_sync(project, move, cancel)
        except RametError as error:
            result = Undone(move.name, move.kind, "blocked", error.message, error.hint)
        if result.ok:
            history.set_state(project, [move.id], "undone")
            project.emit(WorktreeChanged("undo", result.to_dict()))
        results.append(result._replace(branch=move.branch))
    return results


def _require_undoable(project: Project, move: Move) -> None:
    if not move.old:
        raise RametError(
            f"{move.name} landed by its workflow's merge steps, which did more to {move.branch} "
            "than add its work.",
            "Take it back with `git revert`. To undo something earlier, name its worktree.",
        )
    if not all(project.repo.git.object_ids([move.old, move.new])):
        raise RametError(
            f"Git no longer has the commits of that {move.kind} of {move.name}.",
            f"{move.branch} was rewritten since. Use `git revert` there.",
        )


def _undo_landing(
    project: Project, move: Move, request: UndoRequest, cancel: threading.Event
) -> Undone:
    _require_undoable(project, move)
    outcome = _revert(project, move, request, cancel)
    name, word = move.name, shell_word(move.name)
    if outcome.status in ("conflict", "rejected", "blocked"):
        hint = outcome.hint
        if outcome.status == "conflict":
            hint = (
                "Later commits have changed the same lines. Undo those first, or use `git revert`."
            )
        elif outcome.status == "rejected":
            flag = "--allow-protected" if outcome.files else "--gate true"
            hint = f"Nothing has changed. A person can undo it anyway: ramet undo {word} {flag}"
        message, log = outcome.message[0].upper() + outcome.message[1:], outcome.log
        return Undone(
            name, "landing", outcome.status, message, hint,
            files=outcome.files, log=str(log) if log else None,
        )  # fmt: skip
    message = f"Reverted {name} on {move.branch}."
    if outcome.status == "empty":
        message = f"{move.branch} no longer has the work of {name}."
    try:
        worktree, remark = _bring_back(project, move)
    except RametError as error:
        message += f" Its worktree did not come back: {error.message}"
        hint = f"Fix that, then finish with: ramet undo {word}"
        return Undone(name, "landing", "blocked", message, hint, commit=outcome.commit)
    return Undone(
        name, "landing", "undone", f"{message} {remark}",
        commit=outcome.commit, path=str(worktree.path) if worktree else None,
    )  # fmt: skip


def _revert(project: Project, move: Move, request: UndoRequest, cancel: threading.Event) -> Outcome:
    repo = project.repo
    terms = decide_terms(
        project, RunTerms(), target=move.branch, gate=request.gate,
        allow_protected=request.allow_protected,
    )  # fmt: skip
    revert = repo.commit_tree(f"{move.old}^{{tree}}", [move.new], _revert_message(project, move))
    origin = Origin(bases=(move.new,), own=frozenset({revert}))
    candidate = Candidate(f"the undo of {move.name}", revert, protect=terms.protect, origin=origin)
    ref = f"refs/heads/{move.branch}"
    if terms.gate is None:
        return land(project, [candidate], ref, strategy="rebase", cancel=cancel)[0]
    with Gate(project, terms.gate, cancel=cancel, sandbox=terms.sandbox) as gate:
        return land(project, [candidate], ref, strategy="rebase", gate=gate, cancel=cancel)[0]


def _revert_message(project: Project, move: Move) -> str:
    git = project.repo.git
    [top] = read_listed_commits(git, [move.new])
    reverted, subject = [move.new], top.message.strip().partition("\n")[0]
    if top.parents[:1] != [move.old]:
        reverted = git.commits("--no-merges", move.new, f"^{move.old}") or reverted
    title = f'Revert "{subject}"'
    if reverted != [move.new]:
        title = f"Revert {count(len(reverted), 'commit')} of {move.name}"
    return f"{title}\n\n" + "".join(f"This reverts commit {commit}.\n" for commit in reverted)


def _live_worktree(project: Project, move: Move) -> Worktree | None:
    """A restored one has a new uid, and perhaps a number added to its name."""
    for worktree in list_worktrees(project):
        is_alike = re.fullmatch(rf"{re.escape(move.name)}(-\d+)?", worktree.name)
        if worktree.uid == move.uid or (
            is_alike and move.new in origin_of(project, worktree).landed
        ):
            return worktree
    return None


def _bring_back(project: Project, move: Move) -> tuple[Worktree | None, str]:
    if worktree := _live_worktree(project, move):
        return worktree, f"Its worktree is at {worktree.path}."
    snapshot = last_snapshot_of(project, move.uid)
    if snapshot is None:
        return None, "Its worktree's snapshot has expired. To get the work back, revert the revert."
    worktree = restore_worktree(project, snapshot.id)
    return worktree, f"Its worktree is back at {worktree.path}."


def _undo_sync(project: Project, move: Move, cancel: threading.Event) -> Undone:
    [worktree] = [it for it in recorded(project) if it.uid == move.uid]
    name, branch = worktree.name, move.branch
    with lease(project, worktree):
        worktree = refreshed(project, worktree)
        require_present(worktree)
        require_turn_over(project, worktree)
        _require_undoable(project, move)
        require_no_operation(worktree)
        if worktree.branch != branch or not (head := worktree.head):
            raise WorktreeConflict(f"{name} has left {branch}.", "Switch it back first.")
        try:
            back = _head_without(project, move, head)
            changes = shift(project, worktree, head, back, "undo a sync") if back != head else []
        except InTheWay as obstacle:
            message = f"The later work of {name} builds on that sync in {some(obstacle.paths)}."
            hint = "Nothing has changed. Take that work back first."
            return Undone(name, "sync", "conflict", message, hint, files=tuple(obstacle.paths))
        refresh(project, worktree, changes, cancel)
    message = f"Took back the sync of {name}."
    return Undone(name, "sync", "undone", message, commit=back, path=str(worktree.path))


def _head_without(project: Project, move: Move, head: str) -> str:
    repo = project.repo
    if head in (move.old, move.new):
        return move.old
    later = read_listed_commits(repo.git, repo.git.commits("--reverse", head, f"^{move.new}"))
    if not repo.is_ancestor(move.new, head) or any(commit.is_merge for commit in later):
        raise WorktreeConflict(
            f"{move.name} has been rewritten or merged into since that sync.",
            f"Its head before the sync was {move.old[:12]}. Use git to go back there.",
        )
    whole = apply_change(repo, move.old, move.new, head)
    start = Tip(move.old, repo.git.tree_of(move.old))
    made = replay(repo, start, later, whole.tree, move.branch) if whole.clean else whole
    if not isinstance(made, Replay):
        raise InTheWay(made.conflicts)
    mark(project, move.uid, "own", set(made.copies.values()) - {move.old})
    return made.top.commit
