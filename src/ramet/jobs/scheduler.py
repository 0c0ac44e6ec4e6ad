"""Running jobs in parallel, each after those that it needs, and collecting their commits.

`Schedule` only says which job may start next. `Scheduler` takes each job through these steps:

1. It stores the job as `running`, with a base: the commit that holds all that was collected.
2. An executor runs one attempt, in a thread of its own.
3. The attempt's commits are pinned with a ref, and only then is the job stored as `landing`.
4. The queue lands all jobs that are ready as one batch, so that a gate runs once for them all.
5. Only after the queue has answered is the job stored as `landed`. Those that need it may start.

The stored status is therefore never ahead of the facts, and the queue never merges a commit
twice. So a resumed run starts what is `pending` or `running`, and queues what is `landing` again.
"""

import time
from collections import Counter, deque
from collections.abc import Collection, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from graphlib import CycleError, TopologicalSorter
from typing import Any

from ramet import telemetry
from ramet.errors import InvalidInput, RametError
from ramet.jobs.collect import Collector
from ramet.jobs.model import (
    COLLECTED,
    SUCCESSFUL,
    UNFINISHED,
    Attempt,
    Executor,
    Job,
    JobStatus,
    Owner,
    Policy,
    Recorder,
    Result,
    job_id,
)
from ramet.landing.model import Outcome
from ramet.text import some

MOST_CONFLICTS = 3
"""A job that conflicts this often is set aside."""
_POLL_SECONDS = 0.2


class Schedule:
    """Jobs are known by number. One is `active` from `take` until it is settled or put back.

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
        if unknown := {need for needs in self._needs.values() for need in needs} - known:
            raise InvalidInput(f"There is no job {min(unknown)}.", "Correct the job that needs it.")
        self.active = {job.number for job in jobs if job.status == "landing"}
        self._graph = TopologicalSorter({**self._needs, **dict.fromkeys(self.active, ())})
        try:
            self._graph.prepare()
        except CycleError as error:
            circle = ", ".join(map(str, error.args[1][1:]))
            raise InvalidInput(f"Jobs {circle} need each other.", "Remove one need.") from None
        self._dead_ends = known - collected - self._needs.keys() - self.active
        self._fresh = deque[int]()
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
            self._fresh.append(number)
        if any(self._must_be_alone(number) for number in self.active):
            return None
        if self._fresh:
            number = self._fresh.popleft()
        elif (unopposed := next(filter(self._is_unopposed, self._conflicted), None)) is not None:
            del self._conflicted[number := unopposed]
        else:
            return None
        self.active.add(number)
        return number

    def settle(self, number: int, *, collected: bool) -> None:
        self.active.remove(number)
        if collected:
            self._graph.done(number)
            self._release()
        else:
            self._dead_ends.add(number)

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
        stuck = set(self._dead_ends)
        for number in TopologicalSorter(self._needs).static_order():
            if not stuck.isdisjoint(self._needs.get(number, ())):
                stuck.add(number)
        return stuck - self._dead_ends

    def _release(self) -> None:
        self._fresh.extend(sorted(it for it in self._graph.get_ready() if it in self._needs))

    def _must_be_alone(self, number: int) -> bool:
        return self._conflicts[number] == MOST_CONFLICTS - 1

    def _is_unopposed(self, number: int) -> bool:
        if self._must_be_alone(number):
            return not self.active
        files = self._files[number]
        return all(
            other in self._files and files.isdisjoint(self._files[other]) for other in self.active
        )


class Scheduler:
    """Only the thread that calls `run` changes its state."""

    def __init__(
        self, owner: Owner, jobs: Collection[Job], executor: Executor, collector: Collector,
        recorder: Recorder, policy: Policy,
    ) -> None:  # fmt: skip
        self._owner, self._executor, self._collector = owner, executor, collector
        self._recorder, self._policy = recorder, policy
        self._jobs = {job.number: job for job in jobs}
        self._tally = Counter[str](job.status for job in jobs)
        self._failures: Counter[int] = Counter()
        self._schedule = Schedule(jobs)
        self._running: dict[Future[Result], Attempt] = {}
        self._ready = [job.number for job in jobs if job.status == "landing"]
        self._landing: Future[list[Outcome]] | None = None
        self._batch: list[int] = []
        self._queue_blocked = False
        self._stop: RametError | None = None
        self._trace = telemetry.current_trace()

    def run(self) -> bool:
        """Says whether it came to the end, and was not cancelled or out of money before that.

        Jobs that a failure holds back stay `pending`. Raises the RametError that stopped the run.
        """
        with (
            ThreadPoolExecutor(self._executor.slots, "item") as attempts,
            ThreadPoolExecutor(1, "landing") as queue,
        ):
            try:
                while self._start_what_can(attempts, queue):
                    self._await_news()
            except BaseException:
                self._owner.cancel.set()
                raise
        if self._stop:
            raise self._stop
        unfinished = sum(self._tally[status] for status in UNFINISHED)
        return not unfinished or unfinished == len(self._schedule.held_back())

    def _start_what_can(self, attempts: ThreadPoolExecutor, queue: ThreadPoolExecutor) -> bool:
        """Says whether there is anything to wait for."""
        cancelled = self._owner.cancel.is_set()
        if self._ready and not (self._landing or self._queue_blocked or cancelled):
            self._batch, self._ready = self._ready, []
            self._landing = queue.submit(self._land, [self._jobs[it] for it in self._batch])
        may_start = not (self._stop or cancelled) and self._policy.may_start()
        while may_start and self._has_room() and (number := self._schedule.take()) is not None:
            attempt = self._begin(self._jobs[number])
            self._running[attempts.submit(self._execute, self._jobs[number], attempt)] = attempt
        self._recorder.counted(self._tally)
        return bool(self._running or self._landing or (may_start and self._schedule.waiting))

    def _has_room(self) -> bool:
        # A quick landing is worth waiting for: the next job then starts from it.
        busy = self._running if self._collector.is_slow else self._schedule.active
        return len(busy) < self._executor.slots

    def _await_news(self) -> None:
        watched: list[Future[Any]] = [*self._running, *filter(None, [self._landing])]
        if not watched:
            self._owner.cancel.wait(_POLL_SECONDS)  # Jobs wait out their retry delay.
        wait(watched, _POLL_SECONDS, FIRST_COMPLETED)
        if self._landing and self._landing.done():
            outcomes, self._landing = self._landing.result(), None
            for number, outcome in zip(self._batch, outcomes, strict=True):
                self._after_landing(self._jobs[number], outcome)
        for future in [future for future in self._running if future.done()]:
            self._after_attempt(self._running.pop(future), future.result())

    def _begin(self, job: Job) -> Attempt:
        # A job keeps its base until its attempt has a verdict, so that it can be continued.
        base = job.base or self._collector.tip
        attempts = job.attempts + (job.base is None)
        self._set(
            job.number, "running", base=base, attempts=attempts, started_at=time.time(),
            head=None, error=None, finished_at=None,
        )  # fmt: skip
        name = self._owner.snapshot_name(job.number)
        return Attempt(job.number, attempts, base, name, self._recorder.value(job.number))

    def _execute(self, job: Job, attempt: Attempt) -> Result:
        """In a slot's thread. It records a success itself, in case Ctrl-C has ended the loop."""
        about = {"ramet.item.id": job_id(job.number), "ramet.item.index": job.number}
        with telemetry.continue_trace(self._trace), telemetry.span("ramet.item", about) as span:
            try:
                with self._recorder.listening(job) as listener:
                    result = self._executor.run(attempt, listener)
            except RametError as error:
                result = Result("stopped", attempt.base, fatal=error)
            span["ramet.item.status"] = result.status
            span["error.type"] = "failed" if result.status == "failed" else None
        if result.status == "ok":
            if result.head != attempt.base:
                self._collector.pin(attempt, result.head)
            self._recorder.update(job.number, _success(attempt, result), **_fields(result))
        return result

    def _after_attempt(self, attempt: Attempt, result: Result) -> None:
        number = attempt.job
        if result.fatal and not self._stop:
            self._stop = result.fatal
            self._owner.cancel.set()
        if result.status == "ok":
            self._note(number, _success(attempt, result), **_fields(result))
            if self._jobs[number].status == "landing":
                self._ready.append(number)
            else:
                self._settle(number)
        elif result.status == "stopped":
            self._set(number, "pending")
            self._schedule.active.discard(number)
        else:
            self._after_failure(number, result)

    def _after_failure(self, number: int, result: Result) -> None:
        self._failures[number] += 1
        if (delay := self._policy.retry_delay(self._failures[number])) is not None:
            self._schedule.retry_after(number, delay)
            self._again(number, result.error, **_fields(result))
        else:
            self._set(number, self._policy.failed_status, **_fields(result))
            self._settle(number)

    def _land(self, jobs: list[Job]) -> list[Outcome]:
        with telemetry.continue_trace(self._trace):
            return self._collector.land(jobs)

    def _after_landing(self, job: Job, outcome: Outcome) -> None:
        if outcome.status == "blocked":
            self._queue_blocked = True
            if not self._stop and not self._owner.cancel.is_set():
                self._stop = RametError(outcome.message, outcome.hint)
            return
        if outcome.ok:
            self._set(job.number, "landed" if outcome.status == "landed" else "empty")
            self._settle(job.number)
        else:
            self._after_refusal(job, outcome)
        self._collector.unpin_later(job)

    def _after_refusal(self, job: Job, outcome: Outcome) -> None:
        """The commits conflict, or the gate has rejected them."""
        status: JobStatus = "conflict" if outcome.status == "conflict" else "rejected"
        snapshot = self._collector.set_aside(job, status)
        wanted_again = status == "conflict" and self._collector.on_conflict == "retry"
        if wanted_again and self._schedule.retry_conflict(job.number, outcome.files):
            self._again(job.number, f"It conflicts in {some(outcome.files)}.", snapshot=snapshot)
        else:
            error = outcome.message + (f" Output: {outcome.log}" if outcome.log else "")
            self._set(job.number, status, error=error, snapshot=snapshot)
            self._settle(job.number)

    def _again(self, number: int, cause: str | None, **fields: Any) -> None:
        self._set(number, "pending", **fields, base=None)
        self._owner.say(f"{self._jobs[number].label}: {cause} It will run again.")

    def _settle(self, number: int) -> None:
        job = self._jobs[number]
        self._schedule.settle(number, collected=job.status in COLLECTED)
        self._recorder.settled(job, self._tally)
        if job.status not in SUCCESSFUL and (cause := self._policy.gave_up(self._tally)):
            self._stop = self._stop or RametError(cause)

    def _set(self, number: int, status: JobStatus, **fields: Any) -> None:
        self._recorder.update(number, status, **fields)
        self._note(number, status, **fields)

    def _note(self, number: int, status: JobStatus, **fields: Any) -> None:
        job = self._jobs[number]
        self._tally[job.status] -= 1
        self._tally[status] += 1
        own = {name: value for name, value in fields.items() if name in Job._fields}
        self._jobs[number] = job._replace(status=status, **own)


def _success(attempt: Attempt, result: Result) -> JobStatus:
    if result.head != attempt.base:
        return "landing"
    return "uncommitted" if result.leftovers else "empty"


def _fields(result: Result) -> dict[str, Any]:
    return {
        "head": result.head, "snapshot": result.snapshot, "leftovers": list(result.leftovers),
        "output": result.output, "error": result.error, "finished_at": time.time(),
    }  # fmt: skip
