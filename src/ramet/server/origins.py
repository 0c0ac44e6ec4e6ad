"""What every request passes first: the Host and Origin checks, and headers for browsers."""

import ipaddress
import socket
from urllib.parse import unquote

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ramet.server.errors import Refusal, error_response
from ramet.server.options import ServerOptions, host_name

_BROWSER_HEADERS = {
    # With Trusted Types, the browser itself refuses to turn a string into markup.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';"
        " connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none';"
        " require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host == "localhost"


class OriginCheck:
    def __init__(self, app: ASGIApp, options: ServerOptions) -> None:
        self._app = app
        self._origins = options.allowed_origins
        self._public = not is_loopback(options.host)
        self._hosts = {options.host.lower(), *options.allowed_hosts}
        if self._public:
            self._hosts.add(socket.gethostname().lower())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_BROWSER_HEADERS)
            await send(message)

        scope["path"] = _keeping_escaped_slashes(scope["raw_path"])
        refusal = self._check(Headers(scope=scope))
        app = error_response(refusal) if refusal else self._app
        return await app(scope, receive, send_with_headers)

    def _check(self, headers: Headers) -> Refusal | None:
        authority = headers.get("host", "").lower()
        if not self._knows(host_name(authority)):
            return Refusal(
                403,
                "forbidden_host",
                f"This server does not answer to the host {authority[:200]!r}.",
                "If that name is yours, pass it to: ramet serve --allow-host",
            )
        origin = headers.get("origin")
        allowed = (f"http://{authority}", f"https://{authority}", *self._origins)
        if origin is not None and origin.lower() not in allowed:
            return Refusal(
                403,
                "forbidden_origin",
                f"Pages at {origin[:200]!r} may not call this server.",
                "If that page is yours, pass it to: ramet serve --allow-origin",
            )
        return None

    def _knows(self, host: str | None) -> bool:
        """A stranger's name can be pointed at this machine; a bare address cannot."""
        if host is None:
            return False
        return host in self._hosts or is_loopback(host) or (self._public and bool(_address(host)))


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _keeping_escaped_slashes(raw_path: bytes) -> str:
    """So that the name `fix/login` fits one segment. `bodies.Handle` undoes the rest."""
    segments = (unquote(segment) for segment in raw_path.split(b"/"))
    return "/".join(segment.replace("%", "%25").replace("/", "%2F") for segment in segments)
