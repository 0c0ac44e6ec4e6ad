"""A note on disk for each command that Ramet starts, kept while any of its processes lives.

Tags in the environment are not enough: macOS hides the environment of /bin/sh, and daemons
overwrite theirs. A record ties the command's tags to its session, its mark and the processes seen
in them, so that any later Ramet can find them, also after a kill. Records are the user's and not a
project's, because a step may run Ramet in another repository.
"""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ramet import platform

# A home that several machines share holds the records of each, so another boot's may be in use.
_OTHER_BOOTS_SECONDS = 30 * 86400
_MOST_SCANS = 8


class Record(NamedTuple):
    tags: list[str]
    mark: int
    """Also names the record."""
    session: int | None
    members: list[str]
    """Processes known to be the command's, from `platform.identify`."""
    owner: str | None
    """The Ramet process that still waits for the command."""


# This process's own records, which serve even if the home cannot be written.
_own: dict[int, Record] = {}


def new_mark() -> int:
    """So large that it is no limit in practice, and so random that nothing else has it."""
    return 1 << 61 | int.from_bytes(os.urandom(7))


def begin(tags: list[str], mark: int, child: int, *, leads_session: bool = True) -> Record:
    members = [identity] if (identity := platform.identify(child)) else []
    session = child if leads_session else None
    return _save(Record(tags, mark, session, members, platform.identify(os.getpid())))


def update(record: Record, *, ended: bool = False) -> Record:
    """Note who is in the session now. Only for the parent of a command that runs or just ended."""
    seen = map(platform.identity_of, _members(record))
    known = {*seen, *filter(platform.is_alive, record.members)}
    if known and not platform.shows_environments():
        known |= _descendants(known)
    members = sorted(known)
    if ended and not members:
        drop(record)
    elif ended or members != record.members:
        return _save(record._replace(members=members, owner=None if ended else record.owner))
    return record


def drop(record: Record) -> None:
    _own.pop(record.mark, None)
    with suppress(OSError):
        (_folder() / str(record.mark)).unlink()


def load() -> list[Record]:
    """Those of this boot. Drops each whose processes have all ended."""
    found = dict(_own)
    with suppress(OSError):
        for file in _folder().iterdir():
            if file.name.isdecimal() and int(file.name) not in found:
                with suppress(OSError, ValueError, TypeError):
                    found[int(file.name)] = Record(*json.loads(file.read_bytes()))
    for record in list(found.values()):
        if not any(map(platform.is_alive, [record.owner or "", *record.members])) and not any(
            _members(record._replace(session=None))
        ):
            drop(found.pop(record.mark))
    return list(found.values())


def _members(record: Record) -> Iterator[platform.Process]:
    """Looks again for new processes, since a daemon forks and exits while the first scan runs."""
    seen: set[int] = set()
    for _ in range(_MOST_SCANS):
        if not (new := set(platform.pids()) - seen):
            return
        seen |= new
        for pid in new:
            if _belongs(pid, record) and (found := platform.process(pid)):
                yield found


def _descendants(identities: set[str]) -> set[str]:
    """Those that have left the session can be traced only while their parents live."""
    table = _all_processes(int(time.monotonic()))
    family = {it for it in table if platform.identity_of(it) in identities}
    while True:
        parents = {it.pid for it in family}
        if not (children := {it for it in table if it.parent in parents} - family):
            return set(map(platform.identity_of, family))
        family |= children


@lru_cache(maxsize=1)
def _all_processes(second: int) -> list[platform.Process]:
    """Parallel commands share one listing a second, since it is slow on macOS."""
    return [it for it in map(platform.process, platform.pids()) if it]


def _belongs(pid: int, record: Record) -> bool:
    with suppress(OSError):
        return os.getsid(pid) == record.session or platform.mark_of(pid) == record.mark
    return False


def _save(record: Record) -> Record:
    _own[record.mark] = record
    with suppress(OSError):
        folder = _folder()
        if not folder.is_dir():
            folder.mkdir(0o700, parents=True, exist_ok=True)
            _forget_other_boots(folder)
        # Not synced: a record means nothing after a power cut.
        draft = folder / f"{record.mark}.new"
        draft.write_text(json.dumps(record), encoding="ascii")
        draft.replace(folder / str(record.mark))
    return record


def _forget_other_boots(folder: Path) -> None:
    import shutil

    for other in folder.parent.iterdir():
        if time.time() - other.stat().st_mtime > _OTHER_BOOTS_SECONDS:
            shutil.rmtree(other, ignore_errors=True)


def _folder() -> Path:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    if not os.path.isabs(state):
        raise FileNotFoundError(state)
    return Path(state, "ramet/processes", platform.boot_id() or "unknown")
