"""All that differs between Linux and macOS: processes, clocks, file systems and limits.

Callers use the functions here. `linux.py` and `macos.py` each answer the questions of `Side`, and
no other package reads /proc or imports psutil. A question about a process never raises: one that is
gone, or that the system will not describe, gives an empty answer.
"""

import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from ramet.platform import linux, macos
from ramet.platform.model import Process

__all__ = ["Process"]

# SQLite's write-ahead log needs memory that all its users share, which these cannot give.
_NETWORK_FILE_SYSTEMS = frozenset(
    {
        *("9p", "afpfs", "afs", "beegfs", "ceph", "cifs", "davfs", "drvfs", "gcsfuse", "glusterfs"),
        *("gpfs", "lustre", "nfs", "nfs4", "rclone", "s3fs", "smb3", "smbfs", "sshfs", "vboxsf"),
        *("vmhgfs-fuse", "webdav"),
    }
)


class Side(Protocol):
    SHOWS_ENVIRONMENTS: bool
    """Whether a user may read the environment of all their ordinary programs."""

    def boot_id(self) -> str: ...
    def pids(self) -> list[int]: ...
    def process(self, pid: int) -> Process | None: ...
    def age(self, pid: int) -> float | None: ...
    def name(self, pid: int) -> str: ...
    def arguments(self, pid: int) -> list[str]: ...
    def variable(self, pid: int, name: str) -> str: ...
    def places(self, pid: int, open_files: bool) -> Iterator[str]: ...
    def marker(self, mark: int) -> list[str]: ...
    def mark_of(self, pid: int) -> int | None: ...
    def drop_mark(self) -> None: ...


side: Side = linux if sys.platform == "linux" else macos


def boot_id() -> str:
    """Changes at every reboot. Process ids from under another boot id mean nothing here."""
    return side.boot_id()


def pids() -> list[int]:
    """Without pid 0, which macOS lists: system calls read 0 as "the caller" or "its group"."""
    return [pid for pid in side.pids() if pid > 0]


def process(pid: int) -> Process | None:
    """None unless it is alive. A zombie is not."""
    return side.process(pid) if 0 < pid < 1 << 31 else None


def identify(pid: int) -> str | None:
    """Text to store for `is_alive`, which no other process will ever have. None if it is gone."""
    found = process(pid)
    return identity_of(found) if found else None


def identity_of(found: Process) -> str:
    return f"{found.pid}:{found.start}:{boot_id()}"


def find(identity: str) -> Process | None:
    """The process that `identify` described, and never a later one with the same pid."""
    pid = identity.partition(":")[0]
    found = process(int(pid)) if pid.isdecimal() else None
    return found if found and identity_of(found) == identity else None


def is_alive(identity: str) -> bool:
    return find(identity) is not None


def started_at(pid: int) -> float | None:
    """By the wall clock, so it moves when that is set. Prefer `identify`."""
    age = side.age(pid) if process(pid) else None
    return None if age is None else time.time() - age


def program_name(pid: int) -> str:
    return side.name(pid)


def arguments(pid: int) -> list[str]:
    return side.arguments(pid)


def variable(pid: int, name: str) -> str:
    """From the environment that the process started with, if it is still there and readable."""
    return side.variable(pid, name)


def shows_environments() -> bool:
    return side.SHOWS_ENVIRONMENTS


def places(pid: int, *, open_files: bool = False) -> Iterator[str]:
    """Its working directory and, on request, the files that it holds open."""
    return side.places(pid, open_files)


def marker(mark: int) -> Sequence[str]:
    """Words to put before a command, so that `mark_of` gives this number for all its descendants.

    Empty where the system has no way to do that.
    """
    return side.marker(mark)


def mark_of(pid: int) -> int | None:
    return side.mark_of(pid)


def drop_mark() -> None:
    """Keep this process from passing on a mark that it inherited."""
    side.drop_mark()


def has_inotify() -> bool:
    """Whether `inotify.py` can be used. On macOS, Ramet finds changed files by scanning."""
    return side is linux


def mount_namespace(pid: int) -> int | None:
    """Differs for a process in a sandbox or a container. None where that cannot be told."""
    return linux.mount_namespace(pid) if side is linux else None


def clock_offset() -> int:
    """Nanoseconds that change only when the wall clock is set, and not while it is slewed.

    Both systems slew CLOCK_MONOTONIC along with the wall clock. `time.monotonic` would not do: on
    macOS it is the raw hardware counter, which drifts from the wall clock by milliseconds a minute.
    """
    # A pause between the two readings can only make the difference smaller.
    return max(time.time_ns() - time.clock_gettime_ns(time.CLOCK_MONOTONIC) for _ in range(3))


def allow_open_files(wanted: int) -> int:
    """Raise the soft limit on open files towards `wanted`, and return how many of those it allows.

    macOS starts at 256, and refuses large values even where its hard limit reads "unlimited".
    """
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return wanted
    limit = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    while limit > soft:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
            return limit
        limit //= 2
    return min(soft, wanted)


def file_system(path: Path) -> str | None:
    """The kind of file system that holds the path, such as `ext4`, `apfs` or `nfs`."""
    import psutil

    place = Path(os.path.realpath(path))
    kinds = {it.mountpoint: it.fstype for it in psutil.disk_partitions(all=True)}
    return next((kinds[str(it)] for it in (place, *place.parents) if str(it) in kinds), None)


def unfit_file_system(path: Path) -> str | None:
    """The kind of the path's file system, if Ramet's database is not safe on it."""
    kind = file_system(path)
    return kind if kind and kind.removeprefix("fuse.") in _NETWORK_FILE_SYSTEMS else None
