"""Doing several things at once. `concurrent.futures` would add 10 ms to every start."""

import os
import threading
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class Pending(Generic[R]):
    """A call that runs in its own thread."""

    def __init__(self, call: Callable[[], R]) -> None:
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._run, args=(call,), daemon=True)
        self._thread.start()

    def _run(self, call: Callable[[], R]) -> None:
        try:
            self._value = call()
        except BaseException as error:
            self._error = error

    def wait(self) -> None:
        self._thread.join()

    def result(self) -> R:
        self.wait()
        if self._error:
            raise self._error
        return self._value


def map_in_parallel(call: Callable[[T], R], items: Sequence[T]) -> list[R]:
    slots = threading.Semaphore((os.cpu_count() or 1) + 1)

    def start(item: T) -> Pending[R]:
        def run() -> R:
            try:
                return call(item)
            finally:
                slots.release()

        slots.acquire()
        return Pending(run)

    return [pending.result() for pending in [start(item) for item in items]]
