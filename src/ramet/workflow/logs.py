"""Reading logs from another process, also while they grow."""

import codecs
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ramet.project import Project
from ramet.workflow.runs import Run, log_directory, run_lock

_LARGEST_PART = 1 << 20
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
_CHUNK = 1 << 16
_POLL_SECONDS = 0.2


class LogPart(NamedTuple):
    """Offsets and the size are in bytes."""

    text: str
    offset: int
    next_offset: int
    size: int


def run_logs(project: Project, run: Run) -> dict[str, Path]:
    """Log files by name, such as `run.log` or `item_3/step-1.log`, least recently written first."""
    directory = log_directory(project, run.id)
    files = [path for path in directory.rglob("*") if path.is_file()]
    files.sort(key=lambda path: (path.stat().st_mtime_ns, path))
    return {path.relative_to(directory).as_posix(): path for path in files}


def select_logs(project: Project, run: Run, part: str | None) -> dict[str, Path]:
    """`part` is a log's name, with or without its suffix, or an item's id. None selects all.

    An agent's raw transcript is selected only by its full name.
    """
    return {
        name: path
        for name, path in run_logs(project, run).items()
        if name == part
        or (name.endswith(".log") and part in (None, name[:-4], name.partition("/")[0]))
    }


def stream_logs(
    project: Project, run: Run, part: str | None, follow: bool
) -> Iterator[tuple[str, bytes]]:
    """Each selected log's name with its next bytes. With `follow`, until the run has ended."""
    offsets: dict[str, int] = {}
    while True:
        more = follow and run_lock(project, run.id).is_held()
        for name, path in select_logs(project, run, part).items():
            for chunk in read_from(path, offsets.setdefault(name, 0)):
                offsets[name] += len(chunk)
                yield name, chunk
        if not more:
            return
        time.sleep(_POLL_SECONDS)


def read_from(path: Path, offset: int) -> Iterator[bytes]:
    """It stops at the size that the file has now, so that one busy log cannot starve the others."""
    with suppress(FileNotFoundError):
        if offset < (size := path.stat().st_size):
            with path.open("rb") as file:
                file.seek(offset)
                while file.tell() < size and (chunk := file.read(_CHUNK)):
                    yield chunk


def read_part(path: Path, offset: int) -> LogPart:
    """From a byte offset, which counts from the end if negative. No character is cut in two."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        start = max(0, size + offset) if offset < 0 else min(offset, size)
        file.seek(start)
        data = file.read(min(_LARGEST_PART, size - start))
    if offset < 0:
        whole = data.lstrip(_CONTINUATION_BYTES)
        start, data = start + len(data) - len(whole), whole
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    text = decoder.decode(data)
    unfinished, _ = decoder.getstate()
    return LogPart(text, start, start + len(data) - len(unfinished), size)
