"""Bringing a database to the current format. A new one starts at format 0 and takes the same steps.

`schema/N/` holds the SQL files that turn format N - 1 into format N. They run in the order of
their names, with foreign keys off, and must not begin or end a transaction. A released folder
never changes.

1. Take the `schema` lock, with no connection open, so that processes which start together do not
   mistake each other for an older Ramet.
2. Take SQLite's exclusive lock. In WAL mode every open connection prevents that, even an idle one.
   An older Ramet checks the format only when it connects, so it must not be connected now.
3. Run all missing steps and set the format's number in one transaction. A kill or a full disk
   therefore leaves the old format whole, and the next command starts again.
"""

import os
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from ramet import platform
from ramet.errors import RametError
from ramet.store.locks import FileLock

SCHEMA = Path(__file__).with_name("schema")

# Long enough for an older Ramet's short command, such as `ls` in a shell prompt, to end.
_PATIENCE_SECONDS = 3


def migrate(path: Path, version: int, lock: FileLock) -> None:
    """Create the database or upgrade it to `version`. The caller must have no connection to it."""
    started = time.monotonic()
    with lock.held():
        while (found := _version(path)) < version:
            if _upgrade_alone(path, version):
                return
            # Nobody works in a new database, so its other users are only about to wait for us.
            if time.monotonic() - started > (_PATIENCE_SECONDS if found else 60):
                raise _in_use(path)
            time.sleep(0.05)
    if found > version:
        raise RametError(f"A newer Ramet wrote {path}.", "Upgrade Ramet.")


def _version(path: Path) -> int:
    with closing(sqlite3.connect(path, timeout=60)) as db:
        return int(db.execute("PRAGMA user_version").fetchone()[0])


def _upgrade_alone(path: Path, version: int) -> bool:
    """False, with nothing changed, if there is another connection."""
    with closing(sqlite3.connect(path, timeout=0, isolation_level=None)) as db:
        try:
            db.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL")
            found = db.execute("PRAGMA user_version").fetchone()[0]
            steps = "\n".join(
                file.read_text(encoding="utf-8")
                for number in range(found + 1, version + 1)
                for file in sorted((SCHEMA / str(number)).glob("*.sql"))
            )
            db.executescript(f"BEGIN EXCLUSIVE; {steps}\nPRAGMA user_version = {version}; COMMIT")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY:
                return False
            raise
    return True


def _in_use(path: Path) -> RametError:
    file = os.path.realpath(path)
    holders = (pid for pid in platform.pids() if file in platform.places(pid, open_files=True))
    users = [f"process {pid}" for pid in holders]
    return RametError(
        f"Cannot upgrade {path} while an older Ramet is using it"
        + (f" ({', '.join(users)})." if users else "."),
        "Let its run or merge finish, or stop its `ramet serve`, then try again."
        " Nothing was changed.",
    )
