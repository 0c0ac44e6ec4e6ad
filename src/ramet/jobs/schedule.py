"""Which job may start next. It runs nothing and stores nothing."""

import heapq
import itertools
import time
from collections import Counter
from collections.abc import Collection, Iterable
from graphlib import CycleError, TopologicalSorter

from ramet.errors import InvalidInput
from ramet.jobs.model import COLLECTED, Job

MOST_CONFLICTS = 3
"""A job that conflicts this often is set aside."""


class Schedule:
    """Jobs are known by number. One is `active` from `take` until it is settled or put back.

    Of the jobs that are ready, the one with the longest chain of others behind it starts first,
    because that chain decides when the run can end.

    A job that runs again after a conflict would only conflict anew with whatever else is
    changing the same files. So it waits for all first attempts, and for other such jobs that
    share a file with it. Its last attempt runs alone, and therefore cannot conflict.
    """

    def __init__(self, jobs: Collection[Job]) -> None:
        known = {job.number for job in jobs}
        collected = {job.number for job in jobs if job.status in COLLECTED}
        self._needs = {
            job.number: set(job.needs) - collected
            for job in jobs
            if job.status in ("pending", "running")
        }
        waits = {it.number: {*it.needs, *it.after} for it in jobs if it.number in self._needs}
        if unknown := {need for needs in waits.values() for need in needs} - known:
            raise InvalidInput(f"There is no job {min(unknown)}.", "Correct the job that needs it.")
        self.active = {job.number for job in jobs if job.status == "landing"}
        self._graph = TopologicalSorter({**waits, **dict.fromkeys(self.active, ())})
        try:
            self._graph.prepare()
        except CycleError as error:
            circle = ", ".join(map(str, error.args[1][1:]))
            raise InvalidInput(f"Jobs {circle} need each other.", "Remove one need.") from None
        self._over = known - self._needs.keys() - self.active
        self._dead_ends = self._over - collected
        self._held_back: set[int] = set()
        self._chain: Counter[int] = Counter()
        for number in reversed([*TopologicalSorter(waits).static_order()]):
            for need in waits.get(number, ()):
                self._chain[need] = max(self._chain[need], self._chain[number] + 1)
        self._fresh: list[tuple[int, int, int]] = []
        self._arrivals = itertools.count()
        self._delayed: dict[int, float] = {}
        self._conflicted: dict[int, None] = {}
        self._files: dict[int, frozenset[str]] = {}
        self._conflicts: Counter[int] = Counter()
        self._release()

    @property
    def waiting(self) -> int:
        """How many jobs have all that they need, and have yet to start."""
        return len(self._fresh) + len(self._delayed) + len(self._conflicted)

    def take(self) -> int | None:
        """The next job that may start now, if there is one."""
        now = time.monotonic()
        for number in [number for number, due in self._delayed.items() if due <= now]:
            del self._delayed[number]
            self._offer(number)
        if any(self._must_be_alone(number) for number in self.active):
            return None
        if self._fresh:
            number = heapq.heappop(self._fresh)[-1]
        elif (unopposed := next(filter(self._is_unopposed, self._conflicted), None)) is not None:
            del self._conflicted[number := unopposed]
        else:
            return None
        self.active.add(number)
        return number

    def settle(self, number: int, *, collected: bool) -> None:
        self.active.remove(number)
        if not collected:
            self._dead_ends.add(number)
        self._graph.done(number)
        self._release()

    def retry_conflict(self, number: int, files: Iterable[str]) -> bool:
        """Put the job back after a conflict, unless it is out of attempts."""
        self._conflicts[number] += 1
        if self._conflicts[number] >= MOST_CONFLICTS:
            return False
        self._files[number] = self._files.get(number, frozenset()).union(files)
        self._conflicted[number] = None
        self.active.discard(number)
        return True

    def retry_after(self, number: int, seconds: float) -> None:
        self._delayed[number] = time.monotonic() + seconds
        self.active.discard(number)

    def held_back(self) -> set[int]:
        """The jobs that need, directly or not, one that has ended without being collected."""
        return self._held_back

    def _release(self) -> None:
        """A job that will never run counts as over, since others may only be waiting for it."""
        while ready := sorted(self._graph.get_ready()):
            for number in ready:
                if number in self._over:
                    self._graph.done(number)
                elif not self._dead_ends.isdisjoint(self._needs.get(number, ())):
                    self._dead_ends.add(number)
                    self._held_back.add(number)
                    self._graph.done(number)
                elif number in self._needs:
                    self._offer(number)

    def _offer(self, number: int) -> None:
        heapq.heappush(self._fresh, (-self._chain[number], next(self._arrivals), number))

    def _must_be_alone(self, number: int) -> bool:
        return self._conflicts[number] == MOST_CONFLICTS - 1

    def _is_unopposed(self, number: int) -> bool:
        if self._must_be_alone(number):
            return not self.active
        files = self._files[number]
        return all(
            other in self._files and files.isdisjoint(self._files[other]) for other in self.active
        )
