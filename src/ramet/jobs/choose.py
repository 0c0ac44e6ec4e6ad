"""Choosing the best of a job's attempts, which are called its rivals here.

1. Those that failed, changed nothing or repeat another drop out.
2. Each of the rest is merged with the tip, in the object store. It drops out if it conflicts,
   changes a protected file or fails the gate.
3. The highest score wins, then the judge's choice, then the smaller diff. The judge sees the diffs
   shuffled and without names, because models favour a position and their own work.
4. A person may overrule that. All others are saved as snapshots.

If none passes, the best of those that conflict or fail goes on only if something may still mend it.
"""

import random
from collections.abc import Sequence
from typing import Protocol

from ramet.jobs.collect import Collector
from ramet.jobs.model import Job, Owner, Rival, RivalStatus
from ramet.landing.trial import Trial

_BEST_FIRST: tuple[RivalStatus, ...] = (
    *("passed", "blocked", "rejected", "conflict", "protected", "duplicate", "failed", "empty"),
)


class Referee(Protocol):
    """Each method answers None if it has no opinion."""

    def score(self, job: Job, rival: Rival, merged: str) -> float | None: ...

    def judge(self, job: Job, task: str, diffs: Sequence[str]) -> tuple[int, str] | None:
        """The position of the best diff, and why."""

    def pick(self, job: Job, ranked: Sequence[Rival]) -> str | None:
        """The name of the one that a person prefers. Called in the scheduler's own thread."""


class Contest:
    def __init__(
        self, owner: Owner, collector: Collector, referee: Referee, agents: Sequence[str | None]
    ) -> None:
        """`agents` has an entry for each rival."""
        self._owner, self._collector, self._referee = owner, collector, referee
        self._agents, self._git = agents, owner.project.repo.git.without_index()

    def enter(self, job: Job) -> list[Rival]:
        stem = f"{self._owner.snapshot_name(job.number)}-attempt"
        earlier = (job.attempts - 1) * len(self._agents)
        return [
            Rival(job.number, job.attempts, rival, f"{stem}-{earlier + rival}", agent)
            for rival, agent in enumerate(self._agents, 1)
        ]

    def rank(self, job: Job, rivals: Sequence[Rival]) -> list[Rival]:
        """The best first."""
        self._collector.follow_target()
        seen = {self._git.tree_of(str(job.base)): 0}
        examined = [self._examine(job, rival, seen) for rival in rivals]
        merged = {it.name: trial.merged.commit for it, trial in examined if trial and trial.merged}
        passed = [it for it, _ in examined if it.status == "passed"]
        scored = [it._replace(score=self._referee.score(job, it, merged[it.name])) for it in passed]
        others = [it for it, _ in examined if it.status != "passed"]
        others.sort(key=lambda it: (_BEST_FIRST.index(it.status), not it.leftovers, _size(it)))
        return [*self._order(job, scored), *others]

    def decide(self, job: Job, ranked: list[Rival], *, may_repair: bool) -> list[Rival]:
        """The first is `chosen` if it is to land. All others can be restored."""
        best, passed = ranked[0], [it for it in ranked if it.status == "passed"]
        name = self._referee.pick(job, ranked) if len(passed) > 1 else None
        if picked := next((it for it in passed[1:] if it.name == name), None):
            ranked = [best._replace(reason="A person picked another."), *ranked[1:]]
            best = picked._replace(reason="A person picked it.")
        mendable = best.status in ("rejected", "conflict", "protected") and may_repair
        mendable |= best.status == "conflict" and self._collector.on_conflict != "keep"
        best = best._replace(chosen=bool(passed) or mendable)
        losers = [self._set_aside(job, it) for it in ranked if it.name != best.name]
        return [best if best.chosen else self._set_aside(job, best), *losers]

    def _examine(self, job: Job, rival: Rival, seen: dict[str, int]) -> tuple[Rival, Trial | None]:
        if rival.status == "failed":
            return rival, None
        rival = self._measured(job, rival._replace(chosen=False, gate=None, score=None))
        twin = seen.setdefault(self._git.tree_of(str(rival.head)), rival.rival)
        if not twin:
            reason = "It made no commit." if rival.leftovers else "It changed nothing."
            return rival._replace(status="empty", reason=reason), None
        if twin != rival.rival:
            return rival._replace(status="duplicate", reason=f"It equals attempt {twin}."), None
        trial = self._collector.try_out(f"Attempt {rival.rival}", job._replace(head=rival.head))
        if not (refusal := trial.refusal):
            gate = self._collector.has_gate
            return rival._replace(status="passed", gate="passed" if gate else None), trial
        reason = refusal.message + (f" Output: {refusal.log}" if refusal.log else "")
        if refusal.status in ("empty", "conflict"):
            return rival._replace(status=refusal.status, reason=reason), trial
        if refusal.files:
            return rival._replace(status="protected", reason=reason), trial
        status: RivalStatus = "blocked" if refusal.status == "blocked" else "rejected"
        return rival._replace(status=status, gate="failed", reason=reason), trial

    def _measured(self, job: Job, rival: Rival) -> Rival:
        span = (str(job.base), str(rival.head))
        lines = self._git.run("diff-tree", "-r", "--find-renames", "--numstat", *span).lines
        counts = [[int(it) if it != "-" else 0 for it in line.split("\t")[:2]] for line in lines]
        added, removed = (sum(it[side] for it in counts) for side in (0, 1))
        return rival._replace(files=len(counts), added=added, removed=removed)

    def _order(self, job: Job, passed: list[Rival]) -> list[Rival]:
        if len(passed) < 2:
            return [it._replace(reason="It alone passed.") for it in passed]
        passed.sort(key=lambda it: (it.score is None, -(it.score or 0), _size(it)))
        tied = [it for it in passed if it.score == passed[0].score]
        lower = [it._replace(reason="Another scored higher.") for it in passed[len(tied) :]]
        best, won, lost = tied[0], "It has the smallest diff.", "Its diff is no smaller."
        if len(tied) == 1:
            won = f"It has the highest score, {best.score:g}."
        else:
            shuffled = random.sample(tied, len(tied))
            task = best.author.prompt if best.author else ""
            if answer := self._referee.judge(job, task, [self._diff(job, it) for it in shuffled]):
                best, won = shuffled[answer[0]], f"The judge chose it. {answer[1]}".strip()
                lost = "The judge chose another."
        rest = [it._replace(reason=lost) for it in tied if it is not best]
        return [best._replace(reason=won), *rest, *lower]

    def _diff(self, job: Job, rival: Rival) -> str:
        span = (str(job.base), str(rival.head))
        return self._git.text("diff-tree", "-r", "--find-renames", "--patch", *span)

    def _set_aside(self, job: Job, rival: Rival) -> Rival:
        if rival.status == "failed" or rival.head == job.base:
            return rival
        own = job._replace(head=rival.head, snapshot=rival.snapshot)
        return rival._replace(snapshot=self._collector.set_aside(own, "not chosen", rival.name))


def describe_attempt(rival: Rival) -> str:
    who = f"Attempt {rival.rival}" + f" ({rival.agent})" * bool(rival.agent)
    reason = (rival.reason or "").removeprefix(f"Attempt {rival.rival} ")
    reason = reason if reason == rival.reason else f"It {reason}"
    kept = f"\n    To get it: ramet restore {rival.name}" * bool(
        rival.snapshot and not rival.chosen
    )
    return f"{who}: {'chosen' if rival.chosen else rival.status}. {reason}{kept}"


def _size(rival: Rival) -> tuple[int, int, int]:
    return rival.added + rival.removed, rival.files, rival.rival
