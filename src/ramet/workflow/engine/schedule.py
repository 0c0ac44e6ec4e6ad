"""Which item may start next, and when failures end a map. It starts nothing itself."""

import time
from collections import Counter, deque
from collections.abc import Iterable

from ramet.workflow.format.models import ErrorPolicy
from ramet.workflow.format.options import Retry
from ramet.workflow.steps.retry import retry_delay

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
