import pytest

from ramet.telemetry.destinations import Destination, read_destinations

URL = "http://127.0.0.1:1"
STANDARD = {"OTEL_EXPORTER_OTLP_ENDPOINT": URL}
LANGFUSE = {"LANGFUSE_PUBLIC_KEY": "pk", "LANGFUSE_SECRET_KEY": "sk", "LANGFUSE_HOST": URL}


@pytest.mark.parametrize(
    ("env", "traces", "metrics"),
    [
        ({}, "", ""),
        ({"OTEL_SERVICE_NAME": "x", "OTEL_EXPORTER_OTLP_ENDPOINT": " "}, "", ""),
        (STANDARD, "otlp", "otlp"),
        ({"OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": URL}, "", "otlp"),
        ({**STANDARD, "OTEL_METRICS_EXPORTER": "none"}, "otlp", ""),
        ({"OTEL_TRACES_EXPORTER": "console, otlp"}, "console otlp", ""),
        ({**STANDARD, **LANGFUSE, "OTEL_SDK_DISABLED": "TRUE"}, "", ""),
        ({"MAGSAG_OTLP_ENDPOINT": URL}, "", ""),
        ({"MAGSAG_OTEL_TRACING_ENABLED": "true"}, "console", ""),
        ({"MAGSAG_OTEL_METRICS_ENABLED": "True", "MAGSAG_OTLP_ENDPOINT": URL}, "", "otlp"),
        ({**STANDARD, **LANGFUSE, "MAGSAG_OTEL_TRACING_ENABLED": "false"}, "", "otlp"),
        ({**STANDARD, **LANGFUSE}, "otlp langfuse", "otlp"),
        ({**LANGFUSE, "LANGFUSE_TRACING_ENABLED": "false"}, "", ""),
        ({"LANGFUSE_PUBLIC_KEY": "pk"}, "", ""),
    ],
)
def test_what_each_setting_turns_on(env, traces, metrics):
    found = read_destinations(env)
    assert [it.kind for it in found.traces] == traces.split()
    assert [it.kind for it in found.metrics] == metrics.split()
    assert found.problems == []


@pytest.mark.parametrize("path", ["", "/", "/v1/traces"])
def test_magsags_endpoint_may_be_a_base_or_a_full_address(path):
    env = {"MAGSAG_OTEL_METRICS_ENABLED": "true", "MAGSAG_OTLP_ENDPOINT": URL + path}
    assert read_destinations(env).metrics == [Destination("otlp", f"{URL}/v1/metrics")]


@pytest.mark.parametrize(
    "env",
    [
        {**STANDARD, "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"},
        {"OTEL_TRACES_EXPORTER": "zipkin"},
        {"RAMET_OTEL_FLUSH_SECONDS": "inf"},
    ],
)
def test_what_cannot_be_honoured_is_said_once(env):
    found = read_destinations(env)
    assert (len(found.problems), found.traces) == (1, [])


def test_the_service_name():
    magsag = {"MAGSAG_OTEL_TRACING_ENABLED": "true"}
    named = {**magsag, "MAGSAG_SERVICE_NAME": "mine"}
    settings = (STANDARD, magsag, named, {**named, "OTEL_SERVICE_NAME": "standard"})
    assert [read_destinations(it).service_name for it in settings] == [
        "ramet",
        "magsag",
        "mine",
        None,
    ]
