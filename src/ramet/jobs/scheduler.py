"""Running jobs in parallel, each after those that it needs, and collecting their commits.

`Schedule` only says which job may start next. `Scheduler` takes each job through these steps:

1. It stores the job as `running`, with a base: the commit that holds all that was collected.
2. An executor runs one attempt, in a thread of its own.
3. The attempt's commits are pinned with a ref, and only then is the job stored as `landing`.
4. The queue lands all jobs that are ready as one batch, so that a gate runs once for them all.
5. Only after the queue has answered is the job stored as `landed`. Those that need it may start.

With a `Contest`, step 2 runs several rivals, and the one that it chooses goes on to step 3. With
repairs, a job that the queue refuses returns to step 1, and its attempt starts from its own work.

The stored status is therefore never ahead of the facts, and the queue never merges a commit
twice. So a resumed run starts what is `pending` or `running`, and queues what is `landing` again.
"""

import time
from collections import Counter, deque
from collections.abc import Callable, Collection
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Any

from ramet import telemetry
from ramet.agents.results import Usage
from ramet.errors import RametError
from ramet.events import Event, Listener, Spent
from ramet.jobs.choose import Contest
from ramet.jobs.collect import Collector
from ramet.jobs.model import (
    COLLECTED,
    SUCCESSFUL,
    UNFINISHED,
    Attempt,
    Author,
    Executor,
    Job,
    JobStatus,
    Owner,
    Policy,
    Recorder,
    Result,
    Rival,
    job_id,
)
from ramet.jobs.repair import begin_repair, end_repair, repair_of
from ramet.jobs.schedule import Schedule
from ramet.landing.model import Outcome
from ramet.text import some

_POLL_SECONDS = 0.2

Sequel = Callable[[], None]
"""What a thread has done is taken in by the scheduler's own thread, which calls this."""


class Scheduler:
    """Only the thread that calls `run` changes its state."""

    def __init__(
        self, owner: Owner, jobs: Collection[Job], executor: Executor, collector: Collector,
        recorder: Recorder, policy: Policy, *, repairs: int = 0, contest: Contest | None = None,
    ) -> None:  # fmt: skip
        self._owner, self._executor, self._collector = owner, executor, collector
        self._recorder, self._policy = recorder, policy
        self._repairs, self._contest = repairs, contest
        self._jobs = {job.number: job for job in jobs}
        self._tally = Counter[str](job.status for job in jobs)
        self._failures: Counter[int] = Counter()
        self._schedule = Schedule(jobs)
        self._running: set[Future[Sequel]] = set()
        self._unstarted = deque[Callable[[], Sequel]]()
        """Work for a slot, of jobs that have begun."""
        self._rivals: dict[int, dict[int, Rival]] = {}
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
        may_start = not (self._stop or cancelled) and self._policy.may_start()
        while may_start and len(self._running) < self._executor.slots:
            if self._unstarted:
                self._running.add(attempts.submit(self._unstarted.popleft()))
            elif self._has_room() and (number := self._schedule.take()) is not None:
                self._begin(self._jobs[number])
            else:
                break
        held = self._collector.at_end and self._running
        if self._ready and not (self._landing or self._queue_blocked or cancelled or held):
            self._batch, self._ready = self._ready, []
            self._landing = queue.submit(self._land, [self._jobs[it] for it in self._batch])
        self._recorder.counted(self._tally)
        return bool(self._running or self._landing or (may_start and self._schedule.waiting))

    def _has_room(self) -> bool:
        # A quick landing is worth waiting for: the next job then starts from it.
        return self._collector.is_slow or len(self._schedule.active) < self._executor.slots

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
            self._running.remove(future)
            future.result()()

    def _begin(self, job: Job) -> None:
        # A job keeps its base until its attempt has a verdict, so that it can be continued.
        base = job.base or self._collector.tip
        self._set(
            job.number, "running", base=base, attempts=job.attempts + (job.base is None),
            started_at=time.time(), head=None, error=None, finished_at=None,
        )  # fmt: skip
        job, name = self._jobs[job.number], self._owner.snapshot_name(job.number)
        attempt = Attempt(job.number, job.attempts, base, name, self._recorder.value(job.number))
        if job.repair or not self._contest:
            self._unstarted.append(partial(self._run_alone, job, attempt))
            return
        if not (rivals := self._recorder.rivals(job)):
            self._recorder.save_rivals(rivals := self._contest.enter(job))
        self._rivals[job.number] = {it.rival: it for it in rivals}
        for rival in (it for it in rivals if it.status == "pending"):
            own = attempt._replace(name=rival.name, rival=rival.rival, author=Author(rival.agent))
            self._unstarted.append(partial(self._run_rival, job, own, rival))
        self._compare_when_complete(job)

    def _execute(self, job: Job, attempt: Attempt, spy: Listener | None = None) -> Result:
        """In a slot's thread, like its callers."""
        about = {"ramet.item.id": job_id(job.number), "ramet.item.index": job.number}
        with telemetry.continue_trace(self._trace), telemetry.span("ramet.item", about) as span:
            try:
                if job.repair:
                    attempt = begin_repair(self._owner.project, job, attempt)
                with self._recorder.listening(job) as listener:
                    result = self._executor.run(attempt, _both(listener, spy))
                if job.repair:
                    result = end_repair(self._owner, self._collector, job, attempt, result)
            except RametError as error:
                result = Result("stopped", attempt.base, fatal=error)
            span["ramet.item.status"] = result.status
            span["error.type"] = "failed" if result.status == "failed" else None
        if result.status == "ok" and result.head != job.base:
            self._collector.pin(attempt, result.head)
        return result

    def _run_alone(self, job: Job, attempt: Attempt) -> Sequel:
        """It records a success itself, in case Ctrl-C has ended the loop."""
        result = self._execute(job, attempt)
        fields = _fields(result)
        if result.status == "ok":
            if self._repairs or self._collector.on_conflict.endswith("agent"):
                fields["author"] = _author(job.author if job.repair else None, result)
            self._recorder.update(job.number, self._success(job, result), **fields, repair=None)
        return partial(self._after_attempt, job, result, fields)

    def _after_attempt(self, job: Job, result: Result, fields: dict[str, Any]) -> None:
        if result.fatal:
            self._halt(result.fatal)
        if result.status == "ok":
            self._note(job.number, self._success(job, result), **fields, repair=None)
            self._hand_in(job.number)
        elif result.status == "stopped":
            self._set(job.number, "pending")
            self._schedule.active.discard(job.number)
        else:
            self._after_failure(job.number, result)

    def _success(self, job: Job, result: Result) -> JobStatus:
        if result.head != job.base:
            return "landing"
        return self._policy.uncommitted_status if result.leftovers else "empty"

    def _hand_in(self, number: int) -> None:
        if self._jobs[number].status == "landing":
            self._ready.append(number)
        else:
            self._settle(number)

    def _halt(self, error: RametError) -> None:
        if not self._stop:
            self._stop = error
            self._owner.cancel.set()

    def _run_rival(self, job: Job, attempt: Attempt, rival: Rival) -> Sequel:
        spent, started = [rival.usage], time.monotonic()

        def count(event: Event) -> None:
            if isinstance(event, Spent):
                spent.append(Usage.from_dict(event.usage))

        result = self._execute(job, attempt, count)
        seconds = round(rival.seconds + time.monotonic() - started, 3)
        rival = rival._replace(usage=sum(spent, Usage()), seconds=seconds)
        if result.status != "stopped":
            rival = rival._replace(
                status="finished" if result.status == "ok" else "failed", reason=result.error,
                head=result.head, snapshot=result.snapshot, leftovers=list(result.leftovers),
                output=result.output, author=_author(attempt.author, result),
            )  # fmt: skip
        self._recorder.save_rivals([rival])
        return partial(self._after_rival, job, rival, result.fatal)

    def _after_rival(self, job: Job, rival: Rival, fatal: RametError | None) -> None:
        """One that was stopped stays pending, and so its job stays unfinished."""
        if fatal:
            self._halt(fatal)
        self._rivals[job.number][rival.rival] = rival
        self._compare_when_complete(job)

    def _compare_when_complete(self, job: Job) -> None:
        if all(it.status != "pending" for it in self._rivals[job.number].values()):
            rivals = list(self._rivals.pop(job.number).values())
            self._unstarted.appendleft(partial(self._compare, job, rivals))

    def _compare(self, job: Job, rivals: list[Rival]) -> Sequel:
        assert self._contest
        try:
            with telemetry.continue_trace(self._trace):
                ranked = self._contest.rank(job, rivals)
        except RametError as error:
            return (lambda: None) if self._owner.cancel.is_set() else partial(self._halt, error)
        self._recorder.save_rivals(ranked)
        return partial(self._after_comparison, job, ranked)

    def _after_comparison(self, job: Job, ranked: list[Rival]) -> None:
        assert self._contest
        if self._owner.cancel.is_set():
            return None
        ranked = self._contest.decide(job, ranked, may_repair=job.repairs < self._repairs)
        self._recorder.save_rivals(ranked)
        best = ranked[0]
        result = Result(
            "ok", best.head or str(job.base), best.snapshot, best.leftovers, best.output
        )
        failure = f"None of its {len(ranked)} attempts passed. {best.reason}"
        if best.chosen:
            self._collector.pin(Attempt(job.number, job.attempts, "", "", None), result.head)
            self._set(job.number, "landing", **_fields(result), author=best.author)
        elif best.status == "blocked":  # A resumed run compares them again.
            return self._halt(RametError(failure, "Fix the target or the gate first."))
        elif best.status == "failed":
            return self._after_failure(job.number, result._replace(error=failure))
        elif best.status == "empty":
            unchanged = self._success(job, result._replace(head=str(job.base)))
            self._set(job.number, unchanged, **_fields(result))
        else:
            status: JobStatus = "conflict" if best.status == "conflict" else "rejected"
            self._set(job.number, status, **_fields(result._replace(error=failure)))
        return self._hand_in(job.number)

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
        if job.repairs < self._repairs:
            repair, number = repair_of(job, outcome), job.repairs + 1
            self._set(
                job.number, "pending", base=None, snapshot=snapshot, repair=repair, repairs=number
            )
            self._schedule.retry_after(job.number, 0)
            self._owner.say(f"{outcome.message} Repair {number} of {self._repairs} follows.")
        elif wanted_again and self._schedule.retry_conflict(job.number, outcome.files):
            self._again(job.number, f"It conflicts in {some(outcome.files)}.", snapshot=snapshot)
        else:
            error = outcome.message + (f" Output: {outcome.log}" if outcome.log else "")
            self._set(job.number, status, error=error, snapshot=snapshot)
            self._settle(job.number)

    def _again(self, number: int, cause: str | None, **fields: Any) -> None:
        self._set(number, "pending", **fields, base=None, repair=None)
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


def _both(listener: Listener, spy: Listener | None) -> Listener:
    def listen(event: Event) -> None:
        listener(event)
        if spy:
            spy(event)

    return listen


def _author(earlier: Author | None, result: Result) -> Author:
    """A repair adds to the conversation, but the task stays what it first was."""
    agent, _, prompt = earlier or Author()
    conversation = result.conversation.to_dict() if result.conversation else None
    return Author(agent, conversation, prompt or result.prompt)


def _fields(result: Result) -> dict[str, Any]:
    return {
        "head": result.head, "snapshot": result.snapshot, "leftovers": list(result.leftovers),
        "output": result.output, "error": result.error, "finished_at": time.time(),
    }  # fmt: skip
