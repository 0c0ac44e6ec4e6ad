"""Turning telemetry on. A fault in its settings is a warning, and never fails a command."""

import atexit
import os
import time
from typing import TYPE_CHECKING

from ramet.errors import missing_extra
from ramet.telemetry.destinations import read_destinations

if TYPE_CHECKING:
    from ramet.telemetry.pipeline import Pipeline

# Loading the SDK and waiting at the exit share this, so a dead collector costs under a second.
_BUDGET_SECONDS = 0.75
_LEAST_WAIT_SECONDS = 0.25


def start_pipeline() -> "Pipeline | None":
    started = time.monotonic()
    destinations = read_destinations(os.environ)
    for problem in destinations.problems:
        _warn(problem)
    if not destinations.traces and not destinations.metrics:
        return None
    try:
        from ramet.telemetry.pipeline import Pipeline

        pipeline = Pipeline(destinations)
    except ImportError:
        missing = missing_extra("otel", "Telemetry")
        _warn(f"{missing.message} {missing.hint}")
        return None
    except Exception as error:  # The SDK raises several kinds for a bad OTEL_* value.
        _warn(f"Telemetry is off: {error} Check the OTEL_* variables.")
        return None
    left = max(_LEAST_WAIT_SECONDS, _BUDGET_SECONDS - (time.monotonic() - started))
    chosen = destinations.flush_seconds
    pipeline.flush_seconds = left if chosen is None else chosen
    atexit.register(_finish, pipeline)
    return pipeline


def _finish(pipeline: "Pipeline") -> None:
    if not pipeline.flush():
        _warn("Telemetry was not delivered in time. For a slow link, set RAMET_OTEL_FLUSH_SECONDS.")


def _warn(message: str) -> None:
    import logging

    logging.getLogger("ramet.telemetry").warning(message)
