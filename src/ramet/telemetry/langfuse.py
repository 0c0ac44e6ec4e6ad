"""Spans for Langfuse.

The SDK's exporter would add `OTEL_EXPORTER_OTLP_HEADERS`, and so hand Langfuse the key of the
user's collector.
"""

import logging
import urllib.request
from collections.abc import Sequence
from http.client import HTTPException

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

_TIMEOUT_SECONDS = 10


class LangfuseExporter(SpanExporter):
    def __init__(self, url: str, authorization: str) -> None:
        self._url = url
        self._authorization = authorization

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        headers = {"Content-Type": "application/x-protobuf", "x-langfuse-ingestion-version": "4"}
        body = encode_spans(spans).SerializeToString()
        try:
            request = urllib.request.Request(self._url, body, headers)
            request.add_unredirected_header("Authorization", self._authorization)
            urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS).close()
        except (OSError, ValueError, HTTPException) as error:
            logging.getLogger("opentelemetry").error("Langfuse did not take the spans: %s", error)
            return SpanExportResult.FAILURE
        return SpanExportResult.SUCCESS
