"""Where a map's items land: a private ref, which the run's worktree then catches up with.

Moving a ref costs no checkout, and cannot collide with the files that setup left uncommitted.
"""

import os
from collections import deque
from collections.abc import Iterable

from ramet.config.settings import OnConflict
from ramet.errors import GitError
from ramet.files import parents
from ramet.git.changes import changes_between
from ramet.git.commit import NO_HOOKS
from ramet.git.runner import nul_joined
from ramet.landing.gate import Gate
from ramet.landing.model import Candidate, Outcome
from ramet.landing.queue import land
from ramet.landing.resolve import Resolver
from ramet.setup.submodules import init_submodules
from ramet.text import some
from ramet.workflow.engine.context import RunStopped, Session
from ramet.workflow.history import delete_refs
from ramet.workflow.runs import UNFINISHED, Item, item_id, item_name, run_refs
from ramet.worktrees.changes.inventory import Inventory, uncommitted
from ramet.worktrees.model import Worktree
from ramet.worktrees.remove import snapshot_worktree
from ramet.worktrees.snapshots.catalogue import import_snapshot
from ramet.worktrees.snapshots.save import write_snapshot

_UNPIN_AT_ONCE = 50


class Integration:
    def __init__(
        self, session: Session, worktree: Worktree, gate: Gate | None, resolver: Resolver
    ) -> None:
        assert session.workflow.map
        self._session, self._project, self._worktree = session, session.project, worktree
        self._gate, self._resolver = gate, resolver
        self._ref = f"{run_refs(session.id)}landed"
        self._spent_pins: deque[str] = deque()
        self.on_conflict: OnConflict = (
            session.options.on_conflict
            or session.workflow.map.on_conflict
            or session.project.settings.on_conflict
        )
        self.tip = ""
        """The commit that holds all that has landed."""

    @property
    def is_slow(self) -> bool:
        return self._gate is not None or self.on_conflict == "agent"

    def open(self) -> None:
        self.tip = self._head()
        self._project.repo.set_ref(self._ref, self.tip, expected="", why="start the map")

    def pin(self, number: int, attempt: int, commit: str) -> None:
        """Keep an item's commits reachable until they have landed or are in a snapshot."""
        self._project.repo.set_ref(self._pin(number, attempt), commit)

    def unpin_later(self, item: Item) -> None:
        self._spent_pins.append(self._pin(item.number, item.attempts))

    def land(self, items: list[Item]) -> list[Outcome]:
        outcomes = land(
            self._project,
            [Candidate(item.label, str(item.head), base=item.base) for item in items],
            self._ref,
            gate=self._gate,
            on_conflict=self.on_conflict,
            resolver=self._resolver,
            cancel=self._session.cancel,
        )
        if self.is_slow:  # An agent's resolutions land out of turn.
            self.tip = self._project.repo.resolve(self._ref) or self.tip
        elif landed := [it.commit for it in outcomes if it.status == "landed" and it.commit]:
            self.tip = landed[-1]
        if len(self._spent_pins) >= _UNPIN_AT_ONCE:
            delete_refs(self._project, [self._spent_pins.popleft() for _ in range(_UNPIN_AT_ONCE)])
        return outcomes

    def set_aside(self, item: Item, reason: str) -> str:
        """Keep the commits of an item that cannot land. Returns the snapshot's id."""
        if item.snapshot:  # That of its leftover files holds them already.
            return item.snapshot
        like_a_worker = self._worktree._replace(kind="worker", base_sha=str(item.base))
        name = item_name(self._session.id, item.number)
        commit, header = write_snapshot(
            self._project, like_a_worker, Inventory(item.head), reason, name=name, files_only=True
        )
        return import_snapshot(self._project, commit, header=header).id

    def catch_up(self, items: Iterable[Item]) -> bool:
        """Bring the worktree to what has landed, and drop the spent refs. Says if it moved."""
        repo, moved = self._project.repo, False
        refs = repo.refs(run_refs(self._session.id))
        if tip := refs.get(self._ref):
            head = self._head()
            if not repo.is_ancestor(head, tip):
                tip = self._take_in(head)
            if moved := tip != head:
                self._fast_forward(head, tip)
            init_submodules(self._project, self._worktree.path)
        needed = {
            self._pin(item.number, item.attempts)
            for item in items
            if item.status in UNFINISHED and item.base
        }
        delete_refs(self._project, refs.keys() - needed)
        return moved

    def _pin(self, number: int, attempt: int) -> str:
        return f"{run_refs(self._session.id)}{item_id(number)}-{attempt}"

    def _head(self) -> str:
        return self._worktree.git.text("rev-parse", "HEAD")

    def _take_in(self, head: str) -> str:
        """Somebody has committed in the worktree since the map began."""
        [outcome] = land(self._project, [Candidate(self._worktree.name, head)], self._ref)
        if not outcome.ok:
            raise RunStopped(
                "failed",
                f"The commits in the run's worktree do not fit with its items: {outcome.message}",
                f"In {self._worktree.path}, run `git merge {self._ref}` and resolve that.",
            )
        return self._project.repo.resolve(self._ref) or head

    def _fast_forward(self, head: str, tip: str) -> None:
        git = self._worktree.git
        # A post-merge hook could call a script that a sandboxed item wrote.
        config = NO_HOOKS if self._session.sandbox else None
        move = ("merge", "--quiet", "--ff-only", "--no-autostash", "--no-overwrite-ignore")
        try:
            git.run(*move, "--no-verify-signatures", tip, config=config, finish=True)
        except GitError:
            self._clear_the_way(head, tip)
            git.run(*move, "--no-verify-signatures", tip, config=config, finish=True)

    def _clear_the_way(self, head: str, tip: str) -> None:
        """Items changed files that setup left uncommitted, or a killed checkout wrote some."""
        worktree, git = self._worktree, self._worktree.git
        changes = changes_between(git, head, tip)
        dirty = set(uncommitted(worktree))
        edited = [it.path for it in changes if it.status != "A" and it.path in dirty]
        tracked = set(git.run("ls-tree", "-r", "-z", "--name-only", head).fields)
        in_the_way = {
            path
            for change in changes
            if change.status == "A"
            for path in (change.path, *parents(change.path))
            if path not in tracked and _is_file_or_link(worktree, path)
        }
        if not edited and not in_the_way:
            return
        snapshot = snapshot_worktree(self._project, worktree, "overwritten by items")
        for path in in_the_way:
            (worktree.path / path).unlink()
        from_stdin = ("--pathspec-from-file=-", "--pathspec-file-nul")
        git.run("reset", "--quiet", *from_stdin, stdin=nul_joined([*edited, *in_the_way]))
        git.run("checkout-index", "--force", "-z", "--stdin", stdin=nul_joined(edited))
        self._session.say(
            f"The items' commits replace the uncommitted {some(sorted([*edited, *in_the_way]))}. "
            f"To see the earlier state: ramet restore {snapshot.id}"
        )


def _is_file_or_link(worktree: Worktree, path: str) -> bool:
    return os.path.islink(worktree.path / path) or os.path.isfile(worktree.path / path)
