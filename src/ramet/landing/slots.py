"""A few places for gates across the machine, so that eight agents do not start eight test suites.

A slot is a lock file in the user's data folder, which a kill frees. A gate that is started from
within another gate takes none: it would wait for ever for the slot that its own caller holds.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ramet import files, platform
from ramet.config.loading import user_data_dir
from ramet.events import GateWaiting
from ramet.landing.model import Cancelled
from ramet.project import Project
from ramet.store.locks import FileLock

INSIDE_GATE = "RAMET_IN_GATE"
_POLL_SECONDS = 0.1


@contextmanager
def gate_slot(project: Project, subject: str, cancel: threading.Event) -> Iterator[None]:
    slot = None if os.environ.get(INSIDE_GATE) else _wait_for_slot(project, subject, cancel)
    try:
        yield
    finally:
        if slot:
            slot.release()


def _wait_for_slot(project: Project, subject: str, cancel: threading.Event) -> FileLock | None:
    folder, told = user_data_dir() / "gate-slots", False
    slots = [FileLock(folder / str(number)) for number in range(project.settings.gate_slots)]
    while slots:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if slot := next((slot for slot in slots if slot.acquire(timeout=0)), None):
                return _signed(slot)
        except OSError:  # A read-only home, as in a sandbox, must not keep work from landing.
            return None
        if not told:
            # Tools such as tox drop the variable that says so.
            if any(_is_held_by_ancestor(slot.path) for slot in slots):
                return None
            project.emit(GateWaiting(subject, len(slots)))
            told = True
        if cancel.wait(_POLL_SECONDS):
            raise Cancelled
    return None


def _signed(slot: FileLock) -> FileLock:
    try:
        slot.path.write_text(str(os.getpid()))
    except OSError:
        slot.release()
        raise
    return slot


def _is_held_by_ancestor(slot: Path) -> bool:
    holder, process = files.read(slot), platform.process(os.getppid())
    while process and str(process.pid) != holder:
        process = platform.process(process.parent)
    return process is not None
