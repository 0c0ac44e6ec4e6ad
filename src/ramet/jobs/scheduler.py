"""Which item may start next, and when failures end a map. It starts nothing itself.

The map phase: items run in parallel, and their commits land one batch at a time.

An item's row is the truth about it. It becomes `landing` only once its commits are pinned, and
`landed` only after the queue has said so; the queue never merges a commit twice. So a resumed map
runs what is `pending` or `running`, and hands what is `landing` to the queue again.
"""

import time
from collections import Counter, deque
from collections.abc import Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

from ramet import telemetry
from ramet.errors import RametError
from ramet.jobs.collect import Integration
from ramet.jobs.model import ItemExecutor, ItemResult, ItemTask
from ramet.landing.model import Outcome
from ramet.text import count, some
from ramet.workflow.engine.context import Recorder, RunStopped, Session
from ramet.workflow.engine.sequence import calls_agent
from ramet.workflow.format.models import ErrorPolicy
from ramet.workflow.format.options import Retry
from ramet.workflow.runs import DEAD_LETTERS, UNFINISHED, Item, ItemCounts, ItemStatus
from ramet.workflow.steps.executor import retry_delay

MOST_CONFLICTS = 3
"""An item that conflicts this often is set aside."""


class Schedule:
    """Items are known by number. One is `active` from `take` until it is settled or put back.

    An item that runs again after a conflict would only conflict anew with whatever else is
    changing the same files. So it waits for all first attempts, and for other such items that
    share a file with it. Its last attempt runs alone, and therefore cannot conflict.
    """

    def __init__(self, pending: Iterable[int], total: int, policy: ErrorPolicy) -> None:
        self._total, self._policy = total, policy
        self._fresh = deque(pending)
        self._delayed: dict[int, float] = {}
        self._conflicted: dict[int, None] = {}
        self._files: dict[int, frozenset[str]] = {}
        self._conflicts: Counter[int] = Counter()
        self._failures: Counter[int] = Counter()
        self._given_up = 0
        self.active: set[int] = set()

    @property
    def waiting(self) -> int:
        return len(self._fresh) + len(self._delayed) + len(self._conflicted)

    def take(self) -> int | None:
        """The next item that may start now, if there is one."""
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

    def retry_conflict(self, number: int, files: Iterable[str]) -> bool:
        """Put the item back after a conflict, unless it is out of attempts."""
        self._conflicts[number] += 1
        if self._conflicts[number] >= MOST_CONFLICTS:
            return False
        self._files[number] = self._files.get(number, frozenset()).union(files)
        self._conflicted[number] = None
        return True

    def retry_failure(self, number: int) -> bool:
        """Put the item back after a failed step, if the policy says so."""
        retry = self._policy.retry_config or Retry()
        self._failures[number] += 1
        if self._policy.on_item_failure != "retry" or self._failures[number] >= retry.attempts:
            return False
        self._delayed[number] = time.monotonic() + retry_delay(retry, self._failures[number])
        return True

    def give_up(self) -> str | None:
        """Count an item as failed. Returns the rule that now ends the map, if one does."""
        policy = self._policy
        self._given_up += 1
        if policy.on_item_failure == "stop":
            return "on_item_failure: stop"
        if not policy.continue_on_failure:
            return "continue_on_failure: false"
        if policy.max_failures is not None and self._given_up >= policy.max_failures:
            return f"max_failures: {policy.max_failures}"
        threshold = policy.failure_threshold
        if threshold is not None and self._given_up / self._total >= threshold:
            return f"failure_threshold: {threshold:g}"
        return None

    def _must_be_alone(self, number: int) -> bool:
        return self._conflicts[number] == MOST_CONFLICTS - 1

    def _is_unopposed(self, number: int) -> bool:
        if self._must_be_alone(number):
            return not self.active
        files = self._files[number]
        return all(
            other in self._files and files.isdisjoint(self._files[other]) for other in self.active
        )


_POLL_SECONDS = 0.2


class MapPhase:
    """Only the thread that calls `run` changes its state."""

    def __init__(
        self, session: Session, items: list[Item], executor: ItemExecutor, integration: Integration
    ) -> None:
        assert session.workflow.map
        self._session, self._executor, self._integration = session, executor, integration
        self._items = {item.number: item for item in items}
        self._tally = Counter[str](item.status for item in items)
        self._needs_money = calls_agent(session.workflow.map.steps)
        pending = [item.number for item in items if item.status in ("pending", "running")]
        self._schedule = Schedule(pending, len(items), session.workflow.error_policy)
        self._ready = [item.number for item in items if item.status == "landing"]
        self._schedule.active.update(self._ready)
        self._running: dict[Future[ItemResult], int] = {}
        self._landing: Future[list[Outcome]] | None = None
        self._batch: list[int] = []
        self._blocked = False
        self._stop: RametError | None = None
        self._trace = telemetry.current_trace()

    def run(self) -> None:
        """Returns once every item is settled, and raises RametError if some cannot be."""
        with (
            ThreadPoolExecutor(self._executor.slots, "item") as items,
            ThreadPoolExecutor(1, "landing") as queue,
        ):
            try:
                while self._advance(items, queue):
                    self._collect()
            except BaseException:
                self._session.cancel.set()
                raise
        if self._stop:
            raise self._stop
        if any(self._tally[status] for status in UNFINISHED):
            raise self._session.stopped()

    def _advance(self, items: ThreadPoolExecutor, queue: ThreadPoolExecutor) -> bool:
        """Start what can start, and say whether there is anything to wait for."""
        cancelled = self._session.cancel.is_set()
        if self._ready and not (self._landing or self._blocked or cancelled):
            self._batch, self._ready = self._ready, []
            self._landing = queue.submit(self._land, [self._items[it] for it in self._batch])
        left = self._session.remaining_cost() if self._needs_money else None
        may_start = not (self._stop or cancelled or (left is not None and left <= 0))
        while may_start and self._has_room() and (number := self._schedule.take()) is not None:
            task = self._begin(self._items[number])
            self._running[items.submit(self._work, self._items[number], task)] = number
        self._session.observer.counted(ItemCounts.of(self._tally))
        return bool(self._running or self._landing or (may_start and self._schedule.waiting))

    def _has_room(self) -> bool:
        # A quick landing is worth waiting for: the next item then starts from it.
        busy = self._running if self._integration.is_slow else self._schedule.active
        return len(busy) < self._executor.slots

    def _collect(self) -> None:
        watched: list[Future[Any]] = [*self._running, *filter(None, [self._landing])]
        if not watched:
            self._session.cancel.wait(_POLL_SECONDS)  # Items wait out their retry delay.
        wait(watched, _POLL_SECONDS, FIRST_COMPLETED)
        if self._landing and self._landing.done():
            outcomes, self._landing = self._landing.result(), None
            for number, outcome in zip(self._batch, outcomes, strict=True):
                self._after_landing(number, outcome)
        for future in [future for future in self._running if future.done()]:
            self._after_work(self._running.pop(future), future.result())

    def _begin(self, item: Item) -> ItemTask:
        # An item keeps its base until its attempt has a verdict, so that it can be continued.
        base = item.base or self._integration.tip
        attempts = item.attempts + (item.base is None)
        self._set(
            item.number, "running", base=base, attempts=attempts, started_at=time.time(),
            head=None, error=None, finished_at=None,
        )  # fmt: skip
        return ItemTask(item.number, self._session.journal.item_value(item.number), attempts, base)

    def _work(self, item: Item, task: ItemTask) -> ItemResult:
        """In a slot's thread. It records a success itself, in case Ctrl-C has ended the loop."""
        session = self._session
        about = {"ramet.item.id": item.id, "ramet.item.index": item.number}
        with telemetry.continue_trace(self._trace), telemetry.span("ramet.item", about) as span:
            try:
                result = self._executor.run(task, Recorder(session, "map", item.number, item.label))
            except RametError as error:
                result = ItemResult("stopped", task.base, fatal=error)
            finally:
                session.observer.activity(item.id, None)
            span["ramet.item.status"] = result.status
            span["error.type"] = "failed" if result.status == "failed" else None
        if result.status == "ok":
            if result.head != task.base:
                self._integration.pin(item.number, task.attempt, result.head)
            session.journal.update_item(item.number, _success(task.base, result), **_kept(result))
        return result

    def _after_work(self, number: int, result: ItemResult) -> None:
        item = self._items[number]
        if result.fatal and not self._stop:
            self._stop = result.fatal
            self._session.cancel.set()
        if result.status == "ok":
            self._note(number, _success(item.base, result), **_kept(result))
            if self._items[number].status == "landing":
                self._ready.append(number)
            else:
                self._settle(number)
        elif result.status == "stopped":
            self._set(number, "pending")
            self._schedule.active.discard(number)
        elif self._schedule.retry_failure(number):
            self._again(number, result.error, **_kept(result))
        else:
            skip = self._session.workflow.error_policy.on_item_failure == "skip"
            self._set(number, "skipped" if skip else "failed", **_kept(result))
            self._settle(number)

    def _land(self, items: list[Item]) -> list[Outcome]:
        with telemetry.continue_trace(self._trace):
            return self._integration.land(items)

    def _after_landing(self, number: int, outcome: Outcome) -> None:
        item = self._items[number]
        if outcome.status == "blocked":
            self._blocked = True
            if not self._stop and not self._session.cancel.is_set():
                self._stop = RunStopped("failed", outcome.message, outcome.hint)
            return
        if outcome.ok:
            self._set(number, "landed" if outcome.status == "landed" else "empty")
            self._settle(number)
        else:
            self._set_aside(item, outcome)
        self._integration.unpin_later(item)

    def _set_aside(self, item: Item, outcome: Outcome) -> None:
        status: ItemStatus = "conflict" if outcome.status == "conflict" else "rejected"
        snapshot = self._integration.set_aside(item, status)
        wanted_again = status == "conflict" and self._integration.on_conflict == "retry"
        if wanted_again and self._schedule.retry_conflict(item.number, outcome.files):
            self._again(item.number, f"It conflicts in {some(outcome.files)}.", snapshot=snapshot)
        else:
            error = outcome.message + (f" Output: {outcome.log}" if outcome.log else "")
            self._set(item.number, status, error=error, snapshot=snapshot)
            self._settle(item.number)

    def _again(self, number: int, cause: str | None, **columns: Any) -> None:
        self._set(number, "pending", **columns | {"base": None})
        self._schedule.active.discard(number)
        self._session.say(f"{self._items[number].label}: {cause} It will run again.")

    def _settle(self, number: int) -> None:
        item, counts = self._items[number], ItemCounts.of(self._tally)
        self._schedule.active.discard(number)
        self._session.say(f"[map {counts.done}/{counts.total}] {item.label}: {_describe(item)}")
        if item.status not in (*DEAD_LETTERS, "skipped"):
            return
        rule = self._schedule.give_up() or ("--fail-fast" * self._session.options.fail_fast)
        if rule and not self._stop:
            cause = f"The map stopped after {count(counts.failed, 'failed item')} ({rule})."
            self._stop = RunStopped("failed", cause)

    def _set(self, number: int, status: ItemStatus, **columns: Any) -> None:
        self._session.journal.update_item(number, status, **columns)
        self._note(number, status, **columns)

    def _note(self, number: int, status: ItemStatus, **columns: Any) -> None:
        self._tally[self._items[number].status] -= 1
        self._tally[status] += 1
        columns.pop("output", None)  # The store has it, and thousands would add up.
        self._items[number] = self._items[number]._replace(status=status, **columns)


def _success(base: str | None, result: ItemResult) -> ItemStatus:
    if result.head != base:
        return "landing"
    return "uncommitted" if result.leftovers else "empty"


def _kept(result: ItemResult) -> dict[str, Any]:
    columns = ("head", "snapshot", "leftovers", "output", "error")
    return {name: getattr(result, name) for name in columns} | {"finished_at": time.time()}


def _describe(item: Item) -> str:
    if item.status == "uncommitted":
        return f"not landed, since it made no commit of {some(item.leftovers)}"
    if item.status == "empty":
        return "done, nothing to land"
    return f"{item.status}. {item.error}" if item.error else item.status
