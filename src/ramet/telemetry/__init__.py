"""Spans and metrics. While telemetry is off, nothing is imported and nothing is recorded."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ramet.telemetry.pipeline import Pipeline

_SWITCH_PREFIXES = ("OTEL_", "RAMET_OTEL_", "MAGSAG_OTEL_", "LANGFUSE_")
_UNSAMPLED_PARENT = f"00-{'1' * 32}-{'1' * 16}-00"
_starting = threading.Lock()


@contextmanager
def span(name: str, attributes: Mapping[str, Any] | None = None) -> Iterator[dict[str, Any]]:
    """Trace a block. What the block adds to the yielded attributes is recorded at its end.

    An exception marks the span as failed, and so does an `error.type` attribute.
    """
    collected = dict(attributes or {})
    pipeline = _pipeline()
    with pipeline.span(name, collected) if pipeline else nullcontext():
        yield collected


def record(histogram: str, milliseconds: float, attributes: Mapping[str, Any]) -> None:
    """Add a duration to a histogram."""
    if pipeline := _pipeline():
        pipeline.record(histogram, milliseconds, attributes)


def add(counter: str, amount: int) -> None:
    """Move an up-down counter."""
    if pipeline := _pipeline():
        pipeline.add(counter, amount)


def current_trace() -> str | None:
    """The open span as a W3C `traceparent`, for `continue_trace` in another thread or process."""
    pipeline = _pipeline()
    return pipeline.current_trace() if pipeline else None


def continue_trace(parent: str | None) -> AbstractContextManager[None]:
    """Make the spans of a block children of `parent`."""
    pipeline = _pipeline()
    return pipeline.continue_trace(parent) if pipeline and parent else nullcontext()


def muted() -> AbstractContextManager[None]:
    """Drop the spans of a block, such as a poll that would drown the real work."""
    return continue_trace(_UNSAMPLED_PARENT)


def flush() -> None:
    """Send what is waiting, within a second. It happens by itself when the process exits."""
    if pipeline := _pipeline():
        pipeline.flush()


def _pipeline() -> "Pipeline | None":
    with _starting:
        return _start()


@cache
def _start() -> "Pipeline | None":
    if not any(name.startswith(_SWITCH_PREFIXES) for name in os.environ):
        return None
    from ramet.telemetry.starting import start_pipeline

    return start_pipeline()
