"""Finding processes by tag or by directory, and stopping those that Ramet started.

Only a process that is provably Ramet's is signalled. For a tag, these are the proofs:

1. Its environment holds the tag.
2. A record with the tag (`records.py`) lists it by pid, start time and boot, or it has that
   record's mark.
3. It is in a session that a proven process leads, or in a record's session along with a proven
   process. A session's number alone proves nothing, because it is used again once it is empty.
4. Its parent is proven.

This process and its ancestors are never selected. Sharing its session proves nothing, and neither
does a working directory.
"""

import os
import signal
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from ramet import platform
from ramet.process import records
from ramet.process.environment import TAGS_VARIABLE

_GRACE_SECONDS = 3.0
_PASSING_SECONDS = 0.1


def tagged(tag: str) -> set[int]:
    """The live processes that Ramet started under the tag, and all that those started."""
    return {it.pid for it in _family(tag)}


def stop_tagged(tag: str) -> int:
    """Stop all that `tagged` finds, with SIGTERM and later SIGKILL. Returns how many."""
    stopped: set[str] = set()
    deadline = time.monotonic() + _GRACE_SECONDS
    while family := _family(tag, stopped):
        late = time.monotonic() - deadline
        if late > _GRACE_SECONDS:
            break  # Another user's, or stuck in the kernel.
        # Parents first, so that a shell does not go on to its next command when its child ends.
        for process in family:
            identity = platform.identity_of(process)
            if (late > 0 or identity not in stopped) and platform.is_alive(identity):
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(process.pid, signal.SIGKILL if late > 0 else signal.SIGTERM)
            stopped.add(identity)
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
    """Processes that sit in the directory or, with `open_files`, hold something in it open.

    A folder that is open only for a moment, as while `ramet pool status` lists it, does not count.
    """
    prefix = os.path.join(os.path.realpath(directory), "")

    def inside(pid: int, open_files: bool) -> set[str]:
        places = platform.places(pid, open_files=open_files)
        return {it for it in places if f"{it}/".startswith(prefix)}

    def stays(pid: int) -> bool:
        if not (held := inside(pid, open_files)):
            return False
        if not open_files or inside(pid, False) or not all(map(os.path.isdir, held)):
            return True
        time.sleep(_PASSING_SECONDS)
        return bool(held & inside(pid, True))

    return list(filter(stays, platform.pids()))


def _family(tag: str, known: Collection[str] = ()) -> list[platform.Process]:
    """The proven processes, parents first. `known` ones were proven earlier."""
    recorded = [record for record in records.load() if tag in record.tags]
    marks = {record.mark for record in recorded}
    identities = {*known, *(member for record in recorded for member in record.members)}
    roots = {*filter(None, map(platform.find, identities))}
    for pid in platform.pids():
        if _carries(pid, tag, marks) and (it := platform.process(pid)):
            roots.add(it)
    if not roots:
        return []
    table = {it.pid: it for it in map(platform.process, platform.pids()) if it}
    ancestor = os.getpid()
    while ancestor in table:
        ancestor = table.pop(ancestor).parent
    table.pop(1, None)
    family = {it.pid for it in roots if it.pid in table and table[it.pid].start == it.start}
    candidates = {record.session for record in recorded}
    while True:
        sessions = {table[pid].session for pid in family} & (family | candidates) - {os.getsid(0)}
        more = {it.pid for it in table.values() if it.parent in family or it.session in sessions}
        if more <= family:
            return sorted((table[pid] for pid in family), key=lambda it: _depth(it, table))
        family |= more


def _carries(pid: int, tag: str, marks: Collection[int]) -> bool:
    if marks and platform.mark_of(pid) in marks:
        return True
    return tag in platform.variable(pid, TAGS_VARIABLE).split()


def _depth(process: platform.Process, table: dict[int, platform.Process]) -> int:
    depth = 0
    while process.parent in table and depth < len(table):
        process, depth = table[process.parent], depth + 1
    return depth
