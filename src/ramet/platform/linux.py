"""Linux, read through /proc, because importing psutil costs more than a whole scan.

A daemon leaves its session and its parent, and many overwrite their environment with a process
title. What they keep is their resource limits. Linux has not enforced the limit on file locks since
2.4, so Ramet stores a number there, the *mark*. Unlike adoption by a subreaper, a mark tells
parallel commands apart, and still does after Ramet has been killed.
"""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from ramet.platform.model import Process

SHOWS_ENVIRONMENTS = True

_RLIMIT_LOCKS = 10
_PF_KTHREAD = 0x200000


@cache
def boot_id() -> str:
    """With the PID namespace, since containers share a boot and each numbers its own processes."""
    boot = _read("sys/kernel/random/boot_id").decode().strip()
    with suppress(OSError):
        return f"{boot}-{os.stat('/proc/self/ns/pid').st_ino}"
    return boot


def pids() -> list[int]:
    """Without the kernel's own threads, which are often most of them."""
    names = set(filter(str.isdigit, os.listdir("/proc")))
    if _sees_kernel_threads():  # Asked second, so that a reused number is never left out.
        names.difference_update(_read("2/task/2/children").decode().split())
    return sorted(map(int, names))


@cache
def _sees_kernel_threads() -> bool:
    """Process 2 is their parent, unless this is a container."""
    fields = _read("2/stat").rpartition(b")")[2].split()
    return bool(fields and int(fields[6]) & _PF_KTHREAD)


def process(pid: int) -> Process | None:
    # The program's name comes before these fields, and may itself hold spaces and brackets.
    fields = _read(f"{pid}/stat").rpartition(b")")[2].split()
    if not fields or fields[0] in b"ZX":
        return None
    return Process(pid, parent=int(fields[1]), session=int(fields[3]), start=int(fields[19]))


def page_faults(pid: int) -> tuple[int, ...]:
    """Its start, and the minor and major faults of all its threads. Empty if none are counted."""
    fields = _read(f"{pid}/stat").rpartition(b")")[2].split()
    return tuple(int(fields[it]) for it in (19, 7, 9)) if fields and int(fields[7]) else ()


def age(pid: int) -> float | None:
    if not (found := process(pid)):
        return None
    return time.clock_gettime(time.CLOCK_BOOTTIME) - found.start / os.sysconf("SC_CLK_TCK")


def name(pid: int) -> str:
    return os.fsdecode(_read(f"{pid}/comm")).removesuffix("\n")


def arguments(pid: int) -> list[str]:
    return os.fsdecode(_read(f"{pid}/cmdline")).split("\0")[:-1]


def variable(pid: int, name: str) -> str:
    rest = (b"\0" + _read(f"{pid}/environ")).partition(f"\0{name}=".encode())[2]
    return os.fsdecode(rest.partition(b"\0")[0])


def places(pid: int, open_files: bool) -> Iterator[str]:
    with suppress(OSError):
        yield os.readlink(f"/proc/{pid}/cwd")
        for descriptor in os.listdir(f"/proc/{pid}/fd") if open_files else ():
            with suppress(OSError):
                yield os.readlink(f"/proc/{pid}/fd/{descriptor}")


def mount_namespace(pid: int) -> int | None:
    with suppress(OSError):
        return os.stat(f"/proc/{pid}/ns/mnt").st_ino
    return None


def marker(mark: int) -> list[str]:
    """util-linux's `prlimit` sets the limit and becomes the command, so no fork can precede it."""
    import resource

    settable = resource.getrlimit(_RLIMIT_LOCKS)[1] == resource.RLIM_INFINITY
    program = _prlimit()
    return [program, f"--locks={mark}:", "--"] if program and settable else []


def mark_of(pid: int) -> int | None:
    import resource

    with suppress(OSError):
        return resource.prlimit(pid, _RLIMIT_LOCKS)[0]
    return None


def drop_mark() -> None:
    import resource

    hard = resource.getrlimit(_RLIMIT_LOCKS)[1]
    resource.setrlimit(_RLIMIT_LOCKS, (hard, hard))


@cache
def _prlimit() -> str | None:
    import shutil

    return shutil.which("prlimit", path=os.defpath) or shutil.which("prlimit")


def _read(path: str) -> bytes:
    """With half the system calls of `open`, since every job reads a file of every process."""
    try:
        file = os.open(f"/proc/{path}", os.O_RDONLY)
        try:
            return b"".join(iter(lambda: os.read(file, 1 << 16), b""))
        finally:
            os.close(file)
    except OSError:
        return b""
