"""Collecting jobs' commits on the run's branch, through the landing queue.

1. `open` points a private ref at the HEAD of the run's worktree.
2. `pin` keeps an attempt's commits from `git gc` once its worker moves on.
3. `land` merges them into the private ref. Moving a ref costs no checkout, and cannot collide
   with files that are uncommitted in the run's worktree. `set_aside` saves those that cannot land.
4. `catch_up` brings the worktree to the ref: at the end, or on resuming after a kill.
"""

import os
import threading
from collections import deque
from collections.abc import Iterable

from ramet.agents.results import Conversation
from ramet.config.settings import OnConflict
from ramet.errors import GitError, RametError
from ramet.files import parents
from ramet.git.changes import changes_between
from ramet.git.commit import NO_HOOKS
from ramet.git.runner import nul_joined
from ramet.jobs.model import UNFINISHED, Attempt, Job, Owner, job_id
from ramet.landing.gate import Gate
from ramet.landing.model import Candidate, Outcome
from ramet.landing.queue import land
from ramet.landing.resolve import Resolver
from ramet.landing.trial import Trial, try_landing
from ramet.setup.submodules import init_submodules
from ramet.text import some
from ramet.worktrees.changes.inventory import Inventory, uncommitted
from ramet.worktrees.collected import collected_ref, run_refs
from ramet.worktrees.model import Worktree
from ramet.worktrees.own_work import Work, origin_of
from ramet.worktrees.pool.switch import Files
from ramet.worktrees.remove import snapshot_worktree
from ramet.worktrees.snapshots.catalogue import import_snapshot
from ramet.worktrees.snapshots.save import write_snapshot

_UNPIN_AT_ONCE = 50


def pin_of(refs: str, number: int, attempt: int) -> str:
    """The ref that keeps the commits of a job's attempt."""
    return f"{refs}{job_id(number)}-{attempt}"


class Collector:
    def __init__(
        self, owner: Owner, gate: Gate | None, on_conflict: OnConflict, resolver: Resolver | None,
        *, protect: tuple[str, ...] = (), at_end: bool = False, follow: bool = False,
        prover: Gate | None = None,
    ) -> None:  # fmt: skip
        """With `at_end`, jobs land together once none runs. With `follow`, what the run's target
        gains meanwhile is taken in first, so that jobs are judged and repaired against it.
        `prover` is the run's final gate. Where jobs have no gate, it proves what `auto` settles.
        """
        self._prover = prover
        self._protect, self.at_end, self._follows = protect, at_end, follow
        self._followed: str | None = None
        self._moving = threading.Lock()
        self._owner, self._project, self._worktree = owner, owner.project, owner.worktree
        self._gate, self.on_conflict, self._resolver = gate, on_conflict, resolver
        self._refs, self._ref = run_refs(owner.id), collected_ref(owner.id)
        self._spent_pins: deque[str] = deque()
        self.tip = ""
        """The commit that holds all that has landed."""

    @property
    def is_slow(self) -> bool:
        """Whether a landing may wait for a gate or an agent."""
        return self._gate is not None or self.on_conflict not in ("keep", "retry") or self.at_end

    @property
    def has_gate(self) -> bool:
        return self._gate is not None

    def open(self) -> None:
        self.tip = self._worktree.git.head()
        self._project.repo.set_ref(self._ref, self.tip, expected="", why="start the map")

    def pin(self, attempt: Attempt, commit: str) -> None:
        self._project.repo.set_ref(f"{self._refs}{attempt.key}", commit)

    def unpin_later(self, job: Job) -> None:
        self._spent_pins.append(self._pin(job.number, job.attempts))

    def follow_target(self) -> None:
        """If the target does not fit with what was collected, the run's own merge reports that."""
        repo, target = self._project.repo, self._owner.target
        if not (self._follows and target):
            return
        with self._moving:
            tip, seen = repo.branch_tip(target), self._followed
            self._followed = tip
            if tip and tip != seen and not repo.is_ancestor(tip, self.tip):
                origin = origin_of(self._project, self._worktree)
                if Work(self._project, origin, self.tip, tip).was_reverted:
                    return  # As after `ramet undo`. The run's own merge lands that work again.
                gate = None if repo.is_ancestor(self.tip, tip) else self._gate
                candidate = Candidate(target, tip, target)
                land(self._project, [candidate], self._ref, gate=gate, cancel=self._owner.cancel)
                self.tip = repo.resolve(self._ref) or self.tip

    def try_out(self, name: str, job: Job) -> Trial:
        """What `land` would make of the job's commits."""
        return try_landing(self._project, self._candidate(job, name), self._ref, self._gate)

    def land(self, jobs: list[Job]) -> list[Outcome]:
        self.follow_target()
        with self._moving:
            return self._land(jobs)

    def _candidate(self, job: Job, name: str) -> Candidate:
        stored = job.author and job.author.conversation
        return Candidate(
            name, str(job.head), base=job.base, protect=self._protect,
            conversation=Conversation.from_dict(stored) if stored else None,
        )  # fmt: skip

    def _queue(self, jobs: list[Job], gate: Gate | None, on_conflict: OnConflict) -> list[Outcome]:
        return land(
            self._project,
            [self._candidate(job, job.label) for job in jobs],
            self._ref,
            gate=gate,
            on_conflict=on_conflict,
            resolver=self._resolver,
            cancel=self._owner.cancel,
        )

    def _settled(self, job: Job, conflict: Outcome) -> Outcome:
        if self._prover:
            [outcome] = self._queue([job], self._prover, self.on_conflict)
            if outcome.status != "blocked" or not outcome.log:
                return outcome
        if self.on_conflict == "auto,agent":
            return self._queue([job], None, "agent")[0]
        why = "No merge by rule can be proved, since the gate fails without it too."
        return conflict._replace(message=f"{conflict.message} {why}")

    def _land(self, jobs: list[Job]) -> list[Outcome]:
        if self._gate or not self.on_conflict.startswith("auto"):
            outcomes = self._queue(jobs, self._gate, self.on_conflict)
        else:  # With "retry", the queue only reports conflicts.
            plain = zip(jobs, self._queue(jobs, None, "retry"), strict=True)
            outcomes = [
                self._settled(job, it) if it.status == "conflict" else it for job, it in plain
            ]
        for outcome in outcomes:
            if outcome.settled:
                self._owner.say(outcome.message)
        if self.at_end and self._gate and any(it.status == "blocked" and it.log for it in outcomes):
            # The gate fails without any job too, so it cannot tell the good from the bad. All are
            # collected, and the run's own merge reports the failure.
            self._gate = None
            return self._land(jobs)
        if self.is_slow:  # Resolved conflicts land last, so the last outcome may not be the tip.
            self.tip = self._project.repo.resolve(self._ref) or self.tip
        elif landed := [it.commit for it in outcomes if it.status == "landed" and it.commit]:
            self.tip = landed[-1]
        if len(self._spent_pins) >= _UNPIN_AT_ONCE:
            self._delete([self._spent_pins.popleft() for _ in range(_UNPIN_AT_ONCE)])
        return outcomes

    def set_aside(self, job: Job, reason: str, name: str | None = None) -> str:
        """Keep the commits of a job that cannot land. Returns the snapshot's id."""
        if job.snapshot:  # The snapshot of its leftover files holds its commits too.
            return job.snapshot
        like_a_worker = self._worktree._replace(kind="worker", base_sha=str(job.base))
        name = name or self._owner.snapshot_name(job.number)
        commit, header = write_snapshot(
            self._project, like_a_worker, Inventory(job.head), reason, name=name, files_only=True
        )
        return import_snapshot(self._project, commit, header=header).id

    def catch_up(self, jobs: Iterable[Job]) -> bool:
        """Bring the worktree to what has landed, and drop the spent refs. Says if it moved."""
        repo, moved = self._project.repo, False
        refs = repo.refs(self._refs)
        if tip := refs.get(self._ref):
            head = self._worktree.git.head()
            if not repo.is_ancestor(head, tip):
                tip = self._take_in(head)
            if moved := tip != head:
                self._fast_forward(head, tip)
            init_submodules(self._project, self._worktree.path)
        needed = {
            self._pin(job.number, job.attempts)
            for job in jobs
            if job.status in UNFINISHED and job.base
        }
        # The pin of a rival is its job's pin with a number added.
        self._delete(it for it in refs if needed.isdisjoint((it, it.rpartition("-")[0])))
        return moved

    def _pin(self, number: int, attempt: int) -> str:
        return pin_of(self._refs, number, attempt)

    def _delete(self, refs: Iterable[str]) -> None:
        self._project.repo.git.update_refs(f"delete {ref}" for ref in refs)

    def _take_in(self, head: str) -> str:
        """Somebody has committed in the worktree since the map began."""
        [outcome] = land(self._project, [Candidate(self._worktree.name, head)], self._ref)
        if not outcome.ok:
            raise RametError(
                f"The commits in the run's worktree do not fit with its items: {outcome.message}",
                f"In {self._worktree.path}, run `git merge {self._ref}` and resolve that.",
            )
        return self._project.repo.resolve(self._ref) or head

    def _fast_forward(self, head: str, tip: str) -> None:
        git, git_dir = self._worktree.git, self._worktree.git_dir
        Files(self._project, self._worktree.path, git_dir, git_dir).vouch_for_checkout()
        # A post-merge hook could call a script that a sandboxed job wrote.
        config = NO_HOOKS if self._owner.sandbox else None
        move = ("merge", "--quiet", "--ff-only", "--no-autostash", "--no-overwrite-ignore")
        try:
            git.run(*move, "--no-verify-signatures", tip, config=config, finish=True)
        except GitError:
            self._clear_the_way(head, tip)
            git.run(*move, "--no-verify-signatures", tip, config=config, finish=True)

    def _clear_the_way(self, head: str, tip: str) -> None:
        """Jobs changed files that setup left uncommitted, or a killed checkout wrote some."""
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
        git.run("update-index", "--no-skip-worktree", "-z", "--stdin", stdin=nul_joined(edited))
        git.run("checkout-index", "--force", "-z", "--stdin", stdin=nul_joined(edited))
        self._owner.say(
            f"The items' commits replace the uncommitted {some(sorted([*edited, *in_the_way]))}. "
            f"To see the earlier state: ramet restore {snapshot.id}"
        )


def _is_file_or_link(worktree: Worktree, path: str) -> bool:
    return os.path.islink(worktree.path / path) or os.path.isfile(worktree.path / path)
