"""The OpenTelemetry SDK behind the facade. Imported only when telemetry is on.

The providers are private, so a program that embeds Ramet keeps its own. The context is shared,
so Ramet's spans nest under that program's.
"""

import logging
import os
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from opentelemetry import context, trace
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import (
    ConsoleMetricExporter,
    MetricExporter,
    PeriodicExportingMetricReader,
)
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter, SpanExporter
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from ramet.errors import RametError
from ramet.telemetry.destinations import Destination, Destinations
from ramet.telemetry.langfuse import LangfuseExporter
from ramet.version import __version__

_LONGEST_TEXT = 4096
_W3C = TraceContextTextMapPropagator()


class Pipeline:
    def __init__(self, destinations: Destinations) -> None:
        logging.getLogger("opentelemetry").addHandler(_FirstError())
        self.flush_seconds = 0.0
        named = {"service.name": destinations.service_name, "service.version": __version__}
        resource = Resource.create(_plain(named))
        processors = [BatchSpanProcessor(_span_exporter(to)) for to in destinations.traces]
        readers = [
            PeriodicExportingMetricReader(_metric_exporter(to)) for to in destinations.metrics
        ]
        tracers = TracerProvider(resource=resource, shutdown_on_exit=False)
        for processor in processors:
            tracers.add_span_processor(processor)
        self._tracer = tracers.get_tracer("ramet", __version__)
        meters = MeterProvider(readers, resource, shutdown_on_exit=False)
        self._meter = meters.get_meter("ramet", __version__)
        self._flushers = [_Flusher(part.force_flush) for part in processors]
        self._flushers += [_Flusher(part.force_flush) for part in readers]

    @contextmanager
    def span(self, name: str, attributes: dict[str, Any]) -> Iterator[None]:
        inherited = None
        if not trace.get_current_span().get_span_context().is_valid:
            inherited = _W3C.extract({"traceparent": os.environ.get("TRACEPARENT", "")})
        started = time.perf_counter()
        with self._tracer.start_as_current_span(
            name, inherited, record_exception=False, set_status_on_exception=False
        ) as span:
            try:
                yield
            except BaseException as error:
                # The kind only: a message may quote a secret.
                kind = error.code if isinstance(error, RametError) else type(error).__name__
                attributes.setdefault("error.type", kind)
                raise
            finally:
                milliseconds = (time.perf_counter() - started) * 1000
                span.set_attributes(_plain({"duration_ms": milliseconds, **attributes}))
                if attributes.get("error.type"):
                    span.set_status(trace.StatusCode.ERROR, str(attributes["error.type"]))

    def current_trace(self) -> str | None:
        carrier: dict[str, str] = {}
        _W3C.inject(carrier)
        return carrier.get("traceparent")

    @contextmanager
    def continue_trace(self, parent: str) -> Iterator[None]:
        token = context.attach(_W3C.extract({"traceparent": parent}))
        try:
            yield
        finally:
            context.detach(token)

    def record(self, histogram: str, milliseconds: float, attributes: Mapping[str, Any]) -> None:
        self._meter.create_histogram(histogram, "ms").record(milliseconds, _plain(attributes))

    def add(self, counter: str, amount: int) -> None:
        self._meter.create_up_down_counter(counter, "1").add(amount)

    def flush(self) -> bool:
        """Send what is waiting, to all destinations at once. False if the time ran out."""
        deadline = time.monotonic() + self.flush_seconds
        requests = [flusher.request() for flusher in self._flushers]
        return all(done.wait(max(0, deadline - time.monotonic())) for done in requests)


class _FirstError(logging.Handler):
    """Without a handler, Python would print each retry against a dead collector."""

    def __init__(self) -> None:
        super().__init__(logging.ERROR)

    def emit(self, record: logging.LogRecord) -> None:
        self.setLevel(logging.CRITICAL + 1)
        logging.getLogger("ramet.telemetry").warning("Telemetry: %s", record.getMessage())


class _Flusher:
    """The SDK's flush ignores its timeout, so it runs on a thread that nobody has to wait for.

    The thread starts early, since some Pythons start none while they exit.
    """

    def __init__(self, flush: Callable[[], object]) -> None:
        self._flush = flush
        self._requests: queue.SimpleQueue[threading.Event] = queue.SimpleQueue()
        threading.Thread(target=self._serve, name="telemetry flush", daemon=True).start()

    def request(self) -> threading.Event:
        done = threading.Event()
        self._requests.put(done)
        return done

    def _serve(self) -> None:
        while True:
            waiting = [self._requests.get()]
            while not self._requests.empty():
                waiting.append(self._requests.get())
            try:
                self._flush()
            except Exception:
                logging.getLogger("opentelemetry").exception("A flush failed.")
            for done in waiting:
                done.set()


def _span_exporter(destination: Destination) -> SpanExporter:
    if destination.kind == "console":
        return ConsoleSpanExporter(out=sys.stderr)
    if destination.kind == "langfuse":
        return LangfuseExporter(str(destination.url), destination.authorization)
    return OTLPSpanExporter(destination.url)


def _metric_exporter(destination: Destination) -> MetricExporter:
    if destination.kind == "console":
        return ConsoleMetricExporter(out=sys.stderr)
    return OTLPMetricExporter(destination.url)


def _plain(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Only what OTLP can encode: one bad value would lose its whole batch."""
    return {key: _plain_value(value) for key, value in attributes.items() if value is not None}


def _plain_value(value: object) -> object:
    if isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**63):
        return value
    if isinstance(value, list | tuple):
        return [_text(part) for part in value]
    return _text(value)


def _text(value: object) -> str:
    return str(value)[:_LONGEST_TEXT].encode(errors="backslashreplace").decode()
