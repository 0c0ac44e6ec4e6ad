"""The one retry policy, for rate limits and for a step's `retry`."""

import random
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

Strategy = Literal["fixed", "linear", "exponential", "fibonacci"]


@dataclass(frozen=True)
class Backoff:
    attempts: int = 3
    """The first try counts as one."""
    strategy: Strategy = "exponential"
    initial_delay: float = 1.0
    max_delay: float = 30.0
    multiplier: float = 2.0
    """For `exponential`."""
    increment: float | None = None
    """For `linear`; by default the initial delay."""
    jitter: float = 0.0
    """Each delay is cut by up to this share, so that parallel items do not retry in step."""

    def delays(self) -> Iterator[float]:
        """The seconds to wait before each further attempt."""
        previous, delay = 0.0, min(self.initial_delay, self.max_delay)
        for _ in range(self.attempts - 1):
            yield delay * (1 - self.jitter * random.random())
            previous, delay = delay, min(self._after(previous, delay), self.max_delay)

    def _after(self, previous: float, delay: float) -> float:
        match self.strategy:
            case "fixed":
                return delay
            case "linear":
                return delay + (self.initial_delay if self.increment is None else self.increment)
            case "exponential":
                return delay * self.multiplier
            case "fibonacci":
                return delay + previous


def wait(seconds: float, cancel: threading.Event | None = None) -> bool:
    """Sleep, and return False at once if cancelled."""
    return not (cancel or threading.Event()).wait(min(seconds, threading.TIMEOUT_MAX))
