"""How the server is set up: flags, then `RAMET_*` variables, then MAGSAG's."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ramet.errors import InvalidInput

KEY_VARIABLES = ("RAMET_API_KEY", "MAGSAG_API_KEY")


class ServerOptions(NamedTuple):
    host: str = "127.0.0.1"
    port: int = 8000
    prefix: str = "/api/v1"
    key: str | None = None
    """A secret with every scope but `agents:write`. Without one, the server makes its own."""
    allowed_hosts: tuple[str, ...] = ()
    allowed_origins: tuple[str, ...] = ()
    requests_per_second: float = 1000
    heartbeat_seconds: float = 15
    most_streams: int = 500
    signs_in: bool = False
    """Whether `key` is that of the sign-in link, which has every scope."""


def read_options(
    env: Mapping[str, str],
    host: str | None = None,
    port: int | None = None,
    allowed_hosts: Sequence[str] = (),
    allowed_origins: Sequence[str] = (),
) -> ServerOptions:
    def variable(name: str) -> str:
        return env.get(f"RAMET_{name}", "").strip() or env.get(f"MAGSAG_{name}", "").strip()

    def listed(flags: Sequence[str], name: str) -> list[str]:
        return (" ".join(flags) or variable(name)).lower().replace(",", " ").split()

    default = ServerOptions()
    return ServerOptions(
        host=(host or variable("API_HOST") or default.host).strip("[]"),
        port=_port(variable("API_PORT") or str(default.port)) if port is None else port,
        prefix=_prefix(variable("API_PREFIX") or default.prefix),
        key=variable("API_KEY") or None,
        allowed_hosts=tuple(map(_host, listed(allowed_hosts, "API_ALLOWED_HOSTS"))),
        allowed_origins=tuple(map(_origin, listed(allowed_origins, "API_ALLOWED_ORIGINS"))),
        requests_per_second=_rate(variable("RATE_LIMIT_QPS") or str(default.requests_per_second)),
    )


def host_name(authority: str) -> str | None:
    """The name or address in `name:port`, or None if that is not what the text is."""
    match = re.fullmatch(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+))(?::[0-9]{1,5})?", authority.lower())
    return (match[1] or match[2]) if match else None


def _host(text: str) -> str:
    if name := host_name(text):
        return name
    raise InvalidInput(f"{text!r} is not a host name.", "Write it like ramet.example.com.")


def _origin(text: str) -> str:
    scheme, _, authority = text.rstrip("/").partition("://")
    if scheme not in ("http", "https") or not host_name(authority):
        raise InvalidInput(f"{text!r} is not an origin.", "Write it like https://app.example.com.")
    return f"{scheme}://{authority}"


def _port(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,5}", text) or int(text) > 65535:
        raise InvalidInput(f"{text!r} is not a port.", "Set RAMET_API_PORT to 0 to 65535.")
    return int(text)


def _prefix(text: str) -> str:
    prefix = f"/{text.strip('/')}".rstrip("/")
    if not re.fullmatch(r"(/[A-Za-z0-9_~-][A-Za-z0-9._~-]*)*", prefix):
        raise InvalidInput(f"{text!r} is not a path.", "Write RAMET_API_PREFIX like /api/v1.")
    return prefix


def _rate(text: str) -> float:
    try:
        rate = float(text)
    except ValueError:
        rate = math.nan
    if not 0.001 <= rate < math.inf:
        raise InvalidInput(f"{text!r} is not a rate.", "Set RAMET_RATE_LIMIT_QPS like 100.")
    return rate
