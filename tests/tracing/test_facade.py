import os
import socket
import subprocess
import sys
from base64 import b64encode

from support.collector import PATIENT, Collector


def python(program, env):
    """The facade reads the environment once, so each test needs a process of its own."""
    done = subprocess.run(
        [sys.executable, "-c", f"from ramet import telemetry\n{program}"],
        env={**os.environ, **env},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return done


def test_when_off_nothing_is_imported():
    program = """
import sys
before = set(sys.modules)
with telemetry.continue_trace(telemetry.current_trace()), telemetry.span("a", {"b": 1}):
    telemetry.record("c", 1, {}), telemetry.add("d", 1), telemetry.flush()
print(set(sys.modules) - before, {"logging", "opentelemetry"} & before)
"""
    assert python(program, {}).stdout == "set() set()\n"


def test_values_errors_and_threads():
    program = """
import atexit, contextlib, os, pathlib, threading
def work(parent):
    with telemetry.continue_trace(parent), telemetry.span("thread") as attributes:
        attributes["error.type"] = "failed"
odd = {"no": None, "path": pathlib.Path("/a b"), "bytes": "caf\\udce9", "huge": 2**70, "on": False}
with telemetry.span("root", odd):
    thread = threading.Thread(target=work, args=(telemetry.current_trace(),))
    thread.start(), thread.join()
    with contextlib.suppress(ValueError), telemetry.span("raises"):
        raise ValueError("a secret")
    with telemetry.muted(), telemetry.span("muted"):
        pass
atexit._run_exitfuncs()
os._exit(0)
"""
    with Collector() as collector:
        python(program, {**collector.env, "TRACEPARENT": f"00-{'a' * 32}-{'b' * 16}-01"})
    thread, raises, root = collector.spans
    assert root.attributes.pop("duration_ms") > 0
    assert root.attributes == {
        "path": "/a b",
        "bytes": "caf\\udce9",
        "huge": str(2**70),
        "on": False,
    }
    assert {span.trace for span in collector.spans} == {"a" * 32}
    assert (root.parent, thread.parent, raises.parent) == ("b" * 16, root.id, root.id)
    assert (root.failed, thread.failed, raises.failed) == (False, True, True)
    assert raises.attributes["error.type"] == "ValueError"


def test_langfuse_and_a_collector_each_get_only_their_own_key():
    with Collector() as collector, Collector() as langfuse:
        env = {
            **collector.env,
            "OTEL_EXPORTER_OTLP_HEADERS": "x-collector-key=ours",
            "LANGFUSE_BASE_URL": f"{langfuse.url}/",
            "LANGFUSE_PUBLIC_KEY": "pk",
            "LANGFUSE_SECRET_KEY": "sk",
        }
        python("with telemetry.span('a'): telemetry.add('b', 1)", env)
    [(path, headers)] = langfuse.requests
    assert path == "/api/public/otel/v1/traces"
    assert headers["Authorization"] == f"Basic {b64encode(b'pk:sk').decode()}"
    assert (headers["x-langfuse-ingestion-version"], headers["x-collector-key"]) == ("4", None)
    assert {(it["x-collector-key"], it["Authorization"]) for _, it in collector.requests} == {
        ("ours", None)
    }
    assert [span.id for span in langfuse.spans] == [span.id for span in collector.spans]


def test_a_silent_collector_is_not_waited_for():
    """It never answers, and the exporter would wait an hour, so only the bound lets this end."""
    with socket.create_server(("127.0.0.1", 0)) as silent:
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "3600",
        }
        done = python("with telemetry.span('a'): telemetry.add('b', 1)", env)
    assert done.stderr.count("\n") == 1 and "not delivered" in done.stderr


def test_a_rejected_key_is_said_once():
    with Collector(status=401) as langfuse:
        keys = {"LANGFUSE_PUBLIC_KEY": "pk", "LANGFUSE_SECRET_KEY": "sk"}
        program = "for _ in 'ab':\n    with telemetry.span('a'): pass\n    telemetry.flush()"
        done = python(program, {"LANGFUSE_HOST": langfuse.url, **keys, **PATIENT})
    assert len(langfuse.requests) == 2
    assert done.stderr.count("\n") == 1 and "401" in done.stderr


def test_the_console_is_stderr():
    env = {"MAGSAG_OTEL_TRACING_ENABLED": "true", **PATIENT}
    done = python("with telemetry.span('shown'): print('result')", env)
    assert done.stdout == "result\n" and '"name": "shown"' in done.stderr


def test_a_missing_extra_is_only_a_warning():
    program = (
        "import sys; sys.modules['opentelemetry'] = None\nwith telemetry.span('a'): print('ran')"
    )
    done = python(program, {"OTEL_TRACES_EXPORTER": "console"})
    assert done.stdout == "ran\n" and ".[otel]" in done.stderr
