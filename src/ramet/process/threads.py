"""Doing several things at once. `concurrent.futures` would add 10 ms to every start."""

import os
import threading
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from ramet import platform

_FILES_FOR_RAMET = 64
# A lease, logs, a command's pipes, and those of the git calls that run beside each other.
_FILES_FOR_EACH = 16

T = TypeVar("T")
R = TypeVar("R")


class Pending(Generic[R]):
    """A call that runs in its own thread: at once, or if it is `held`, from `start` on."""

    def __init__(self, call: Callable[[], R], *, held: bool = False) -> None:
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._run, args=(call,), daemon=True)
        if not held:
            self.start()

    def start(self) -> None:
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


def affordable(wanted: int, say: Callable[[str], object]) -> int:
    """How many of `wanted` jobs can run at once, after raising the limit on open files for them."""
    needed = _FILES_FOR_RAMET + _FILES_FOR_EACH * wanted
    limit = platform.allow_open_files(needed)
    possible = min(wanted, max(1, (limit - _FILES_FOR_RAMET) // _FILES_FOR_EACH))
    if possible < wanted:
        say(
            f"Warning: running {possible} at a time instead of {wanted}, because only {limit} "
            f"files may be open. {wanted} need: ulimit -n {needed}"
        )
    return possible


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
