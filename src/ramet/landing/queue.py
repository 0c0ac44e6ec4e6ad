"""The landing queue: the one way in which work reaches a target.

Each round stacks the waiting candidates on the target's tip, gates the top of the stack, and moves
the target there. If the gate fails, a binary search finds the first commit that fails; those below
it land, its candidate is rejected, and those above it are stacked anew. So the target only ever
moves to a commit on which the gate ran, and always to a descendant of where it stood.

Conflicts wait until the clean work has landed. The rules of `auto`, and then an agent, may each
offer a resolution, which goes through a round like any other work.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from ramet import telemetry
from ramet.config.settings import OnConflict
from ramet.errors import InvalidInput, RametError
from ramet.git.changes import SUBMODULE
from ramet.landing import history
from ramet.landing.advance import advance
from ramet.landing.gate import Gate, require_proof
from ramet.landing.model import Cancelled, Candidate, Outcome, Strategy
from ramet.landing.protect import protection_refusal
from ramet.landing.recovery import queue_lock, recover_target
from ramet.landing.resolve import Resolver
from ramet.landing.strategies import Builder, Entry, Tip, merge_message
from ramet.landing.target import Obstacles, Target, TargetMoved
from ramet.project import Project
from ramet.text import some

if TYPE_CHECKING:
    from ramet.landing.auto.settler import Settler

MOST_REBUILDS = 20
MOST_RESOLUTIONS = 3


def land(
    project: Project,
    candidates: Sequence[Candidate],
    target_ref: str,
    *,
    strategy: Strategy = "merge",
    gate: Gate | None = None,
    on_conflict: OnConflict = "keep",
    resolver: Resolver | None = None,
    message: str | None = None,
    cancel: threading.Event | None = None,
) -> list[Outcome]:
    """Land the candidates in order on the ref of that full name, and say what became of each.

    Whatever stops the queue, `cancel` included, leaves the remaining candidates blocked. Running
    work again for `on_conflict="retry"` is up to the caller.
    """
    if strategy not in ("merge", "squash", "rebase"):
        raise InvalidInput(f"{strategy!r} is not a strategy.", "Use merge, squash or rebase.")
    require_proof(on_conflict, gate is not None)
    if not candidates:
        return []
    target, message = Target(project, target_ref), (message or "").strip() or None
    resolver = (resolver or Resolver(project)) if on_conflict.endswith("agent") else None
    cancel = cancel or threading.Event()
    queue = _Queue(project, target, strategy, gate, on_conflict, resolver, cancel)
    attributes = {"landing.target": target.ref, "landing.candidates": len(candidates)}
    with telemetry.span("landing", attributes), project.repo.keep_git_running():
        return queue.run([it._replace(message=it.message or message) for it in candidates])


class _Step(NamedTuple):
    entry: Entry
    result: Tip
    """The top of the stack with this entry on it."""
    outcome: Outcome | None
    """Set when the entry adds no commit. It is final only once all steps below have landed."""


class _Queue:
    def __init__(
        self,
        project: Project,
        target: Target,
        strategy: Strategy,
        gate: Gate | None,
        on_conflict: OnConflict,
        resolver: Resolver | None,
        cancel: threading.Event,
    ) -> None:
        self._project, self._target, self._strategy = project, target, strategy
        self._gate, self._resolver, self._cancel = gate, resolver, cancel
        self._builder = Builder(project, target.ref, target.label, strategy)
        self._waiting: dict[int, Entry] = {}
        self._outcomes: dict[int, Outcome] = {}
        self._on_conflict = on_conflict
        self._settlers: dict[int, Settler] = {}

    def run(self, candidates: list[Candidate]) -> list[Outcome]:
        self._enqueue(candidates)
        try:
            with self._locked():
                self._land_all()
        except RametError as error:
            for entry in list(self._waiting.values()):
                self._decide(entry, Outcome.of_error(entry.candidate.name, error))
        return [self._outcomes[position] for position in range(len(candidates))]

    def _enqueue(self, candidates: list[Candidate]) -> None:
        names = [f"{it.commit}^{{{kind}}}" for it in candidates for kind in ("commit", "tree")]
        found = self._project.repo.object_ids(names)
        for position, candidate in enumerate(candidates):
            source = Tip(*found[2 * position : 2 * position + 2])
            if not source.commit:
                raise InvalidInput(f"{candidate.commit!r} is not a commit.", "Pass a commit id.")
            pinned = candidate._replace(commit=source.commit)
            self._waiting[position] = Entry(position, pinned, source)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        lock, told = queue_lock(self._project, self._target.ref), False
        while not self._cancel.is_set():
            with lock.held(timeout=0.5) as ours:
                if ours:
                    recover_target(self._project, self._target.ref)
                    yield
                    return
            if self._target.branch and not told:
                self._project.notify(f"Waiting for another landing on {self._target.label}.")
                told = True
        raise Cancelled

    def _land_all(self) -> None:
        rebuilds = 0
        while self._waiting:
            if self._cancel.is_set():
                raise Cancelled
            try:
                self._round()
            except TargetMoved:
                if (rebuilds := rebuilds + 1) > MOST_REBUILDS:
                    raise RametError(
                        f"{self._target.label} moved {rebuilds} times while the landing was built.",
                        "Land again when it is quieter. The gate itself must not commit to it.",
                    ) from None
                self._project.notify(f"{self._target.label} moved; building on its new tip.")

    def _round(self) -> None:
        """Decide at least one entry, or make one attempt at a conflict."""
        start = self._target.tip()
        steps = self._stack(start)
        fresh = [index for index, step in enumerate(steps) if step.outcome is None]
        passing = self._count_passing(start, [steps[index] for index in fresh])
        if passing is None:
            return self._report_failing_target(start, steps)
        if passing == len(fresh):
            return self._publish(start, steps)
        self._publish(start, steps[: fresh[passing]])
        return self._reject(steps[fresh[passing]])

    def _stack(self, start: Tip) -> list[_Step]:
        obstacles = None
        if self._target.branch or self._gate:
            obstacles = Obstacles(self._project, self._target.checkout(), start)
        steps, top = [], start
        for entry in (self._without_stale_resolution(it, start) for it in self._waiting.values()):
            name = entry.candidate.name
            try:
                built = self._builder.build(top, entry)
            except RametError as error:
                built = Outcome.of_error(name, error)
            if isinstance(built, Tip) and (settler := self._settler_of(entry)):
                built = settler.signed(built)
            if isinstance(built, Tip):
                change = (entry.candidate.protect, top.commit, built.commit)
                built = protection_refusal(self._project, name, *change) or built
            if obstacles and isinstance(built, Tip):
                built = obstacles.against(name, built) or built
            if isinstance(built, Tip):
                top = built
            steps.append(_Step(entry, top, None if isinstance(built, Tip) else built))
        return steps

    def _without_stale_resolution(self, entry: Entry, start: Tip) -> Entry:
        """Drop a resolution if the target was reset since: it would bring those commits back."""
        merge = entry.resolution
        if merge and not self._project.repo.is_ancestor(entry.resolved_on, start.commit):
            return entry._replace(resolution=None)
        return entry

    def _count_passing(self, start: Tip, stack: list[_Step]) -> int | None:
        """How many steps lie below the first that fails. None if the target itself fails."""

        def passes(height: int) -> bool:
            assert self._gate
            names = some([step.entry.candidate.name for step in stack[:height]])
            subject = f"{self._target.label} " + (f"with {names}" if height else "alone")
            top = stack[height - 1].result if height else start
            return self._gate.check(top.commit, subject).passed

        good, bad = 0, len(stack)
        if not self._gate or not stack or passes(bad):
            return len(stack)
        if not passes(good):
            return None
        while bad - good > 1:
            middle = (good + bad) // 2
            good, bad = (middle, bad) if passes(middle) else (good, middle)
        return good

    def _publish(self, start: Tip, steps: list[_Step]) -> None:
        """Move the target to the top of the steps, and decide their entries."""
        project, target = self._project, self._target
        fresh = [step for step in steps if step.outcome is None]
        if fresh:
            moves = [it for step in fresh for it in self._builder.record(step.entry, step.result)]
            names = some([step.entry.candidate.name for step in fresh])
            advance(project, target, start.commit, fresh[-1].result.commit, f"land {names}")
            history.set_state(project, moves, "done")
            self._mention_submodules(start, fresh[-1].result)
        elif self._gate:
            self._require_unmoved(start)
        conflicts = []
        for entry, result, outcome in steps:
            name = entry.candidate.name
            if outcome and outcome.status == "conflict":
                if self._on_conflict in ("keep", "retry"):
                    self._decide(entry, self._with_advice(result, entry, outcome))
                else:
                    conflicts.append((entry, outcome))
            else:
                message = f"Landed {name}" + (f" on {target.branch}." if target.branch else ".")
                message += self._builder.note(entry)
                landed = Outcome(name, "landed", message, commit=result.commit)
                if settler := self._settler_of(entry):
                    landed = settler.credited(landed)
                self._decide(entry, outcome or landed)
        # One at a time, and after the clean work: each resolution builds on all that came before.
        if conflicts and len(conflicts) == len(self._waiting):
            self._resolve(steps[-1].result, *conflicts[0])

    def _mention_submodules(self, old: Tip, new: Tip) -> None:
        """Git leaves them at their old commits, which the user's next `commit -a` would record."""
        project, branch = self._project, self._target.branch
        if branch and (project.home / ".gitmodules").exists():
            changes = project.repo.changes(old.commit, new.commit)
            if moved := [change.path for change in changes if change.mode == SUBMODULE]:
                project.notify(
                    f"The landing moves the submodule {some(moved)}. Where {branch} is checked "
                    "out, run: git submodule update --init"
                )

    def _with_advice(self, tip: Tip, entry: Entry, conflict: Outcome) -> Outcome:
        from ramet.landing.auto.settle import has_answer

        if self._on_conflict != "keep":
            return conflict
        ours, theirs = self._builder.sides_to_resolve(tip, entry.candidate)
        if has_answer(self._project, ours.commit, theirs.commit):
            advice = "`--on-conflict auto` can resolve it, if the result passes the gate."
            return conflict._replace(message=f"{conflict.message} {advice}")
        return conflict

    def _settler_of(self, entry: Entry) -> "Settler | None":
        """Only if the entry's resolution is a guess of the rules."""
        settler, merge = self._settlers.get(entry.position), entry.resolution
        return settler if settler and merge and settler.is_guess(merge.commit) else None

    def _resolve(self, tip: Tip, entry: Entry, conflict: Outcome) -> None:
        ours, theirs = self._builder.sides_to_resolve(tip, entry.candidate)
        entry = entry._replace(resolution=None, resolved_on=tip.commit, by_stand_ins=ours != tip)
        if self._gate and self._on_conflict.startswith("auto"):
            from ramet.landing.auto.settler import Settler

            settler = self._settlers.setdefault(entry.position, Settler(self._project, self._gate))
            message = merge_message(entry.candidate, self._target.ref)
            if guess := settler.next_guess(ours.commit, theirs.commit, message):
                merge = Tip(guess.commit, guess.tree)
                self._waiting[entry.position] = entry._replace(resolution=merge)
                return None
            conflict = settler.explained(conflict)
        if not self._resolver:
            return self._decide(entry, conflict)
        entry = entry._replace(attempts=entry.attempts + 1)
        if entry.attempts > MOST_RESOLUTIONS:
            return self._decide(entry, conflict)
        if entry.attempts > 1:  # Its own conversation may be open elsewhere, or have failed at it.
            theirs = theirs._replace(conversation=None)
        attempt = self._resolver.resolve(theirs, ours, self._target, self._cancel)
        if attempt.merge or (attempt.may_retry and entry.attempts < MOST_RESOLUTIONS):
            self._waiting[entry.position] = entry._replace(resolution=attempt.merge)
            return None
        message = f"{conflict.message} The agent did not resolve that: {attempt.problem}"
        return self._decide(entry, conflict._replace(message=message, log=attempt.log))

    def _reject(self, step: _Step) -> None:
        assert self._gate
        candidate, verdict = step.entry.candidate, self._gate.check(step.result.commit)
        if settler := self._settler_of(step.entry):  # A wrong guess is still only a conflict.
            settler.note_failure(verdict)
            self._waiting[step.entry.position] = step.entry._replace(resolution=None)
            return
        behind = not self._project.repo.is_ancestor(self._target.ref, candidate.commit)
        outcome = verdict.rejecting(candidate, self._target.label, behind)
        if step.entry.resolution:
            outcome = outcome._replace(message=f"{outcome.message} An agent had resolved it.")
        self._decide(step.entry, outcome)

    def _report_failing_target(self, start: Tip, steps: list[_Step]) -> None:
        assert self._gate
        self._require_unmoved(start)
        verdict = self._gate.check(start.commit)
        for entry, result, outcome in steps:
            if outcome and result == start:
                self._decide(entry, outcome)
            else:
                self._decide(entry, verdict.blocking(entry.candidate.name, self._target.label))

    def _require_unmoved(self, start: Tip) -> None:
        """A verdict on an old tip says nothing about the new one."""
        if self._target.tip() != start:
            raise TargetMoved(f"{self._target.label} moved.")

    def _decide(self, entry: Entry, outcome: Outcome) -> None:
        del self._waiting[entry.position]
        self._outcomes[entry.position] = outcome._replace(target=self._target.branch)
