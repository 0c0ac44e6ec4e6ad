"""macOS, read through psutil.

Since macOS 11 the environment of a restricted program, such as /bin/sh, reads as empty. For a
process that is ending or protected, psutil raises OSError or SystemError besides its own errors.
No resource limit is free to hold a mark, as one is on Linux.
"""

import os
import time
from collections.abc import Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING, TypeVar

from ramet.platform.model import Process

if TYPE_CHECKING:
    import psutil

T = TypeVar("T")

SHOWS_ENVIRONMENTS = False


@cache
def boot_id() -> str:
    """Not the boot time, which moves when the clock is set."""
    import ctypes

    value = ctypes.create_string_buffer(64)
    size = ctypes.c_size_t(len(value))
    ctypes.CDLL(None).sysctlbyname(
        b"kern.bootsessionuuid", value, ctypes.byref(size), None, ctypes.c_size_t(0)
    )
    return value.value.decode()


def pids() -> list[int]:
    import psutil

    return psutil.pids()


def process(pid: int) -> Process | None:
    def describe(it: "psutil.Process") -> Process | None:
        with it.oneshot():
            if it.status() == "zombie":
                return None
            # psutil hashes the kernel's own start time, whereas `create_time` follows the clock.
            return Process(pid, it.ppid(), os.getsid(pid), hash(it))

    return _ask(pid, describe)


def age(pid: int) -> float | None:
    return _ask(pid, lambda it: time.time() - it.create_time())


def name(pid: int) -> str:
    return _ask(pid, lambda it: it.name()) or ""


def arguments(pid: int) -> list[str]:
    return _ask(pid, lambda it: it.cmdline()) or []


def variable(pid: int, name: str) -> str:
    return _ask(pid, lambda it: it.environ().get(name)) or ""


def places(pid: int, open_files: bool) -> Iterator[str]:
    if directory := _ask(pid, lambda it: it.cwd()):
        yield directory
    if open_files:
        yield from _ask(pid, lambda it: [file.path for file in it.open_files()]) or ()


def marker(mark: int) -> list[str]:
    return []


def mark_of(pid: int) -> int | None:
    return None


def drop_mark() -> None:
    """There is none to drop."""


def _ask(pid: int, question: Callable[["psutil.Process"], T]) -> T | None:
    import psutil

    try:
        return question(psutil.Process(pid))
    except (psutil.Error, OSError, SystemError, RuntimeError):
        return None
