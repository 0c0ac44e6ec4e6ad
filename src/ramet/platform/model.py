"""What both sides say about a process."""

from typing import NamedTuple


class Process(NamedTuple):
    pid: int
    parent: int
    session: int
    start: int
    """Stands for the start time, and stays the same when the clock is set. Only for equality."""
