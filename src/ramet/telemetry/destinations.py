"""Where the environment says that spans and metrics go."""

import math
from base64 import b64encode
from collections.abc import Mapping
from typing import Literal, NamedTuple

Signal = Literal["traces", "metrics"]

_MAGSAG_SWITCHES = {"traces": "OTEL_TRACING_ENABLED", "metrics": "OTEL_METRICS_ENABLED"}


class Destination(NamedTuple):
    kind: Literal["otlp", "console", "langfuse"]
    url: str | None = None
    """None leaves the address to the exporter, which reads the `OTEL_*` variables itself."""
    authorization: str = ""


class Destinations(NamedTuple):
    traces: list[Destination]
    metrics: list[Destination]
    service_name: str | None
    flush_seconds: float | None
    problems: list[str]


def read_destinations(env: Mapping[str, str]) -> Destinations:
    env = {name: value.strip() for name, value in env.items() if value.strip()}
    problems: list[str] = []
    traces, metrics = [], []
    if not _is_on(env.get("OTEL_SDK_DISABLED", "")):
        traces = _exporters(env, "traces", problems) + _langfuse(env)
        metrics = _exporters(env, "metrics", problems)
    return Destinations(
        traces,
        metrics,
        _service_name(env),
        _flush_seconds(env, problems),
        list(dict.fromkeys(problems)),
    )


def _is_on(value: str) -> bool:
    return value.lower() in ("true", "1", "yes", "on")


def _own(env: Mapping[str, str], name: str) -> str | None:
    return env.get(f"RAMET_{name}") or env.get(f"MAGSAG_{name}")


def _standard(env: Mapping[str, str], signal: Signal, name: str) -> str | None:
    prefix = "OTEL_EXPORTER_OTLP"
    return env.get(f"{prefix}_{signal.upper()}_{name}") or env.get(f"{prefix}_{name}")


def _exporters(env: Mapping[str, str], signal: Signal, problems: list[str]) -> list[Destination]:
    switch = _own(env, _MAGSAG_SWITCHES[signal])
    if switch and not _is_on(switch):
        return []
    own_url = _own(env, "OTLP_ENDPOINT") if switch else None
    has_address = own_url or _standard(env, signal, "ENDPOINT")
    variable = f"OTEL_{signal.upper()}_EXPORTER"
    chosen = env.get(variable, "otlp" if has_address else "console" if switch else "none")
    found = []
    for kind in dict.fromkeys(part.strip() for part in chosen.lower().split(",")):
        if kind == "console":
            found.append(Destination("console"))
        elif kind == "otlp" and own_url:
            base = own_url.rstrip("/").removesuffix("/v1/traces").removesuffix("/v1/metrics")
            found.append(Destination("otlp", f"{base}/v1/{signal}"))
        elif kind == "otlp" and _standard(env, signal, "PROTOCOL") == "grpc":
            problems.append("Ramet does not send OTLP over gRPC. Use the protocol http/protobuf.")
        elif kind == "otlp":
            found.append(Destination("otlp"))
        elif kind != "none":
            problems.append(f"Ramet ignores {kind!r} in {variable}. Use otlp, console or none.")
    return found


def _langfuse(env: Mapping[str, str]) -> list[Destination]:
    public, secret = env.get("LANGFUSE_PUBLIC_KEY"), env.get("LANGFUSE_SECRET_KEY")
    switches = (env.get("LANGFUSE_TRACING_ENABLED"), _own(env, _MAGSAG_SWITCHES["traces"]))
    if not (public and secret) or any(switch and not _is_on(switch) for switch in switches):
        return []
    base = env.get("LANGFUSE_BASE_URL") or env.get("LANGFUSE_HOST") or "https://cloud.langfuse.com"
    keys = b64encode(f"{public}:{secret}".encode(errors="replace")).decode()
    url = f"{base.rstrip('/')}/api/public/otel/v1/traces"
    return [Destination("langfuse", url, f"Basic {keys}")]


def _service_name(env: Mapping[str, str]) -> str | None:
    """None when a standard variable names the service, since the SDK reads those itself."""
    if "OTEL_SERVICE_NAME" in env or "service.name" in env.get("OTEL_RESOURCE_ATTRIBUTES", ""):
        return None
    by_magsag = any(f"MAGSAG_{switch}" in env for switch in _MAGSAG_SWITCHES.values())
    return _own(env, "SERVICE_NAME") or ("magsag" if by_magsag else "ramet")


def _flush_seconds(env: Mapping[str, str], problems: list[str]) -> float | None:
    if "RAMET_OTEL_FLUSH_SECONDS" not in env:
        return None
    try:
        seconds = float(env["RAMET_OTEL_FLUSH_SECONDS"])
    except ValueError:
        seconds = math.nan
    if 0 <= seconds <= 3600:
        return seconds
    problems.append("Ramet ignores RAMET_OTEL_FLUSH_SECONDS. Give a number from 0 to 3600.")
    return None
