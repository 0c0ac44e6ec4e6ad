"""Finding processes by tag or by directory, and stopping those that Ramet started.

Linux is read through /proc, because importing psutil costs more than a whole scan.
"""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ramet.process.environment import TAGS_VARIABLE

_HAS_PROC = os.path.exists("/proc/self/environ")
_GRACE_SECONDS = 3.0


def tagged(tag: str) -> set[int]:
    """Live processes that carry the tag, apart from this one and its ancestors."""
    found = {pid for pid, tags in _tags_by_process() if tag in tags.split()}
    if not found:
        return found
    import psutil

    return found - {os.getpid(), *(parent.pid for parent in psutil.Process().parents())}


def stop_tagged(tag: str, session: int | None = None) -> int:
    """Stop the tagged processes, their descendants and their sessions. Returns how many."""
    sessions = {session} if session else set()
    stopped: set[int] = set()
    alive: set[int] = set()
    deadline = time.monotonic() + _GRACE_SECONDS
    while alive := _family(tagged(tag) | alive, sessions):
        late = time.monotonic() - deadline
        if late > _GRACE_SECONDS:
            break  # Not ours to signal, or stuck in the kernel.
        for pid in alive if late > 0 else alive - stopped:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL if late > 0 else signal.SIGTERM)
        stopped |= alive
        time.sleep(0.02)
    return len(stopped)


def wait_for_tagged(tag: str, seconds: float = 30) -> None:
    """Let the git calls of a killed Ramet finish; stop them if they take too long."""
    deadline = time.monotonic() + seconds
    while tagged(tag):
        if time.monotonic() > deadline:
            stop_tagged(tag)
            return
        time.sleep(0.02)


def occupants(directory: Path, *, open_files: bool = False) -> list[int]:
    """Processes that sit in the directory or, with `open_files`, hold something in it open."""
    prefix = os.path.join(os.path.realpath(directory), "")
    return [
        pid
        for pid in _pids()
        if any(f"{place}/".startswith(prefix) for place in _places(pid, open_files))
    ]


def _pids() -> list[int]:
    if _HAS_PROC:
        return [int(name) for name in os.listdir("/proc") if name.isdigit()]
    import psutil

    return psutil.pids()


def _places(pid: int, open_files: bool) -> Iterator[str]:
    if not _HAS_PROC:
        import psutil

        with suppress(psutil.Error):
            process = psutil.Process(pid)
            yield process.cwd()
            if open_files:
                yield from (file.path for file in process.open_files())
        return
    with suppress(OSError):
        yield os.readlink(f"/proc/{pid}/cwd")
        for descriptor in os.listdir(f"/proc/{pid}/fd") if open_files else ():
            with suppress(OSError):
                yield os.readlink(f"/proc/{pid}/fd/{descriptor}")


def _tags_by_process() -> Iterator[tuple[int, str]]:
    if not _HAS_PROC:
        import psutil

        for process in psutil.process_iter(["environ"]):
            yield process.pid, (process.info["environ"] or {}).get(TAGS_VARIABLE, "")
        return
    key = f"\0{TAGS_VARIABLE}=".encode()
    for pid in _pids():
        try:
            with open(f"/proc/{pid}/environ", "rb", buffering=0) as file:
                variables = b"\0" + file.readall()
        except OSError:
            continue
        yield pid, os.fsdecode(variables.partition(key)[2].partition(b"\0")[0])


def _family(roots: set[int], sessions: set[int]) -> set[int]:
    """The live processes among the roots, in sessions that a root leads, or descended from those.

    This finds children that cleared their environment, and so lost the tag. Adds to `sessions`.
    """
    if not roots and not sessions:
        return set()
    import psutil

    parents: dict[int, int] = {}
    session_of: dict[int, int] = {}
    for process in psutil.process_iter(["ppid", "status"]):
        if process.info["status"] != psutil.STATUS_ZOMBIE and process.pid != os.getpid():
            with suppress(OSError):
                session_of[process.pid] = os.getsid(process.pid)
                parents[process.pid] = process.info["ppid"]
    sessions.update(pid for pid in roots if session_of.get(pid) == pid)
    family = {pid for pid in parents if pid in roots or session_of[pid] in sessions}
    while children := {pid for pid, parent in parents.items() if parent in family} - family:
        family |= children
    return family
