"""A real OTLP/HTTP receiver on loopback, which also answers at Langfuse's path."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

# A loaded machine may need longer than a command waits by default.
PATIENT = {"RAMET_OTEL_FLUSH_SECONDS": "60"}


def attributes(pairs):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in pairs}


class Collector:
    """A context manager. Run Ramet with `env`, then read `spans`, `points` and `requests`."""

    def __init__(self, status=200):
        self.spans, self.points, self.requests = [], [], []
        collector = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                collector.requests.append((self.path, self.headers))
                traces = self.path.endswith("/v1/traces")
                (collector._take_spans if traces else collector._take_metrics)(body)
                self.send_response(status)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": self.url, **PATIENT}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def named(self, name):
        return [span for span in self.spans if span.name == name]

    def _take_spans(self, body):
        for group in ExportTraceServiceRequest.FromString(body).resource_spans:
            self.spans += [
                SimpleNamespace(
                    name=span.name,
                    trace=span.trace_id.hex(),
                    id=span.span_id.hex(),
                    parent=span.parent_span_id.hex(),
                    failed=span.status.code == span.status.STATUS_CODE_ERROR,
                    attributes=attributes(span.attributes),
                    resource=attributes(group.resource.attributes),
                )
                for scope in group.scope_spans
                for span in scope.spans
            ]

    def _take_metrics(self, body):
        for group in ExportMetricsServiceRequest.FromString(body).resource_metrics:
            for metric in (metric for scope in group.scope_metrics for metric in scope.metrics):
                kind = metric.WhichOneof("data")
                self.points += [
                    SimpleNamespace(
                        name=metric.name,
                        unit=metric.unit,
                        kind=kind,
                        value=point.sum if kind == "histogram" else point.as_int,
                        attributes=attributes(point.attributes),
                    )
                    for point in getattr(metric, kind).data_points
                ]
