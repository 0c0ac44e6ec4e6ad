"""Spans and metrics. While telemetry is off, nothing is imported and nothing is recorded."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any


@contextmanager
def span(name: str, attributes: Mapping[str, Any] | None = None) -> Iterator[dict[str, Any]]:
    """Trace a block. What the block adds to the yielded attributes is recorded at its end."""
    yield dict(attributes or {})


def record(histogram: str, milliseconds: float, attributes: Mapping[str, Any]) -> None:
    """Add a duration to a histogram."""


def add(counter: str, amount: int) -> None:
    """Move an up-down counter."""
