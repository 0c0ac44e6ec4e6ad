"""One SQLite database per repository, shared by every Ramet process."""

import shlex
import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ramet.errors import RametError
from ramet.store.locks import FileLock

SCHEMA_VERSION = 2

Parameters = Sequence[Any] | Mapping[str, Any]


class Store:
    """Safe to share between threads. Every write goes through `transaction`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._path = directory / "ramet.db"
        self._mutex = threading.RLock()
        # Logs and snapshots' records may hold secrets.
        directory.mkdir(mode=0o700, exist_ok=True)
        (directory / "locks").mkdir(exist_ok=True)
        with self._guarded():
            self._db = self._connect()
            self._db.row_factory = sqlite3.Row
            self._db.execute("PRAGMA synchronous = NORMAL")
            self._db.execute("PRAGMA foreign_keys = ON")

    def lock(self, name: str) -> FileLock:
        """The lock of that name, which must be a valid file name."""
        return FileLock(self.directory / "locks" / name)

    def query(self, sql: str, parameters: Parameters = ()) -> list[sqlite3.Row]:
        with self._guarded():
            return self._db.execute(sql, parameters).fetchall()

    def execute(self, sql: str, parameters: Parameters = ()) -> sqlite3.Cursor:
        """One statement, in the open transaction or in one of its own."""
        with self.transaction() as db:
            return db.execute(sql, parameters)

    def insert(self, table: str, row: Mapping[str, Any]) -> sqlite3.Cursor:
        marks = ", ".join(f":{column}" for column in row)
        return self.execute(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({marks})", row)

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Exclude other writers for a block, which may nest. Never run git inside one."""
        with self._guarded():
            if self._db.in_transaction:
                yield self._db
                return
            try:
                self._db.execute("BEGIN IMMEDIATE")
                yield self._db
                self._db.execute("COMMIT")
            finally:
                self._db.rollback()

    def close(self) -> None:
        with self._mutex:
            self._db.close()

    def _connect(self) -> sqlite3.Connection:
        """A connection to the current format, which cannot change while it is open."""
        while True:
            db = sqlite3.connect(
                self._path, timeout=60, isolation_level=None, check_same_thread=False
            )
            if db.execute("PRAGMA user_version").fetchone()[0] == SCHEMA_VERSION:
                return db
            db.close()
            from ramet.store.migrations import migrate

            migrate(self._path, SCHEMA_VERSION, self.lock("schema"))

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        with self._mutex:
            try:
                yield
            except UnicodeEncodeError as error:
                raise RametError(
                    f"Cannot store {error.object!r}: it is not valid Unicode.", "Rename it."
                ) from None
            except sqlite3.OperationalError as error:
                raise RametError(
                    f"Cannot use {self._path}: {error}.",
                    "Check that its disk has room and can be written, then try again.",
                ) from error
            except sqlite3.DatabaseError as error:
                if type(error) is not sqlite3.DatabaseError:
                    raise
                hint = f"To find the worktrees and snapshots again, run: {self.rebuild_command}"
                raise RametError(f"{self._path} is damaged: {error}.", hint) from error

    @property
    def rebuild_command(self) -> str:
        """For a damaged database, which it moves aside."""
        file = shlex.quote(str(self._path))
        return f"mv {file} {file}.damaged && ramet repair"
