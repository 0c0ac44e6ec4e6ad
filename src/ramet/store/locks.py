"""Cross-process locks. The kernel releases them on a kill, so a free lock means a dead owner."""

import fcntl
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_holders: dict[Path, int] = {}


class FileLock:
    """Exclusive between processes and between threads. Its file exists only while it is held."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._descriptor: int | None = None

    def acquire(self, timeout: float | None = None) -> bool:
        """Wait up to `timeout` seconds, or for ever."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while True:
            descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o666)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if deadline is None else fcntl.LOCK_NB))
                # The holder before us unlinked its file; a lock on that one excludes nobody.
                if os.fstat(descriptor).st_nlink:
                    self._descriptor = descriptor
                    _holders[self.path] = threading.get_ident()
                    return True
            except BlockingIOError:
                if deadline is not None and time.monotonic() >= deadline:
                    return False
                time.sleep(0.005)
            finally:
                if self._descriptor != descriptor:
                    os.close(descriptor)

    def release(self) -> None:
        if self._descriptor is not None:
            _holders.pop(self.path, None)
            with suppress(FileNotFoundError):
                self.path.unlink()
            os.close(self._descriptor)
            self._descriptor = None

    def is_held(self) -> bool:
        """Whether anybody holds it, this process included."""
        try:
            descriptor = os.open(self.path, os.O_RDONLY)
        except FileNotFoundError:
            return False
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        finally:
            os.close(descriptor)
        return False

    def is_mine(self) -> bool:
        """Whether this thread holds it."""
        return _holders.get(self.path) == threading.get_ident()

    @contextmanager
    def held(self, timeout: float | None = None) -> Iterator[bool]:
        """Hold the lock for a block, which may nest in one thread. Yields False on a timeout."""
        if self.is_mine():
            yield True
            return
        own = FileLock(self.path)
        try:
            yield own.acquire(timeout)
        finally:
            own.release()
