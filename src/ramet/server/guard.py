"""The checks around every API route, in order: token, rate, scope, body size, idempotency."""

from collections.abc import Callable, Coroutine
from typing import Any

from anyio import to_thread
from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.datastructures import MutableHeaders
from starlette.types import Message

from ramet import telemetry
from ramet.server.errors import Refusal
from ramet.server.idempotency import answer_once
from ramet.server.limits import read_body
from ramet.server.state import state_of
from ramet.service.tokens import Token, authenticate

SCOPES_FIELD = "x-required-scopes"
# The dashboard marks its polling with this, to keep it out of the traces.
_UNTRACED = "x-ramet-untraced"


def needs(*scopes: str) -> dict[str, Any]:
    """A route's `openapi_extra`. The guard enforces exactly what the document publishes."""
    return {SCOPES_FIELD: list(scopes), "security": [{"bearer": []}, {"apiKey": []}]}


class GuardedRoute(APIRoute):
    """Unlike a dependency, this runs before the body is read: a stranger gets no further."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        scopes: list[str] = (self.openapi_extra or {})[SCOPES_FIELD]

        async def guarded(request: Request) -> Response:
            server = state_of(request)
            request.state.token = token = await _admit(request, scopes)
            request = _with_json_body(request, await read_body(request))

            async def act() -> Response:
                trace = telemetry.continue_trace(request.headers.get("traceparent"))
                async with server.lanes[" ".join(scopes)]:
                    with telemetry.muted() if _UNTRACED in request.headers else trace:
                        return await handle(request)

            return await answer_once(server.store, token.id, request, act)

        return guarded


async def identify(request: Request) -> Token | None:
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        secret = request.headers.get("x-api-key", "")
    # Headers arrive as Latin-1, whatever the client meant.
    secret = secret.encode("latin-1").strip().decode(errors="surrogateescape")
    server = state_of(request)
    key, signs_in = server.options.key, server.options.signs_in
    return await to_thread.run_sync(authenticate, server.store, secret, key, signs_in)


async def _admit(request: Request, scopes: list[str]) -> Token:
    token = await identify(request)
    address = request.client.host if request.client else ""
    state_of(request).limiter.admit(f"token {token.id}" if token else f"address {address}")
    if token is None:
        raise Refusal(
            401,
            "unauthorized",
            "The token is missing, wrong, expired or revoked.",
            "Send `Authorization: Bearer TOKEN`. Make a token with: ramet token create NAME",
            {"WWW-Authenticate": "Bearer"},
        )
    if missing := [scope for scope in scopes if scope not in token.scopes]:
        raise Refusal(
            403,
            "insufficient_permissions",
            f"This token lacks the scope {', '.join(missing)}.",
            f"Make one with: ramet token create NAME --scope {','.join(scopes)}",
            required_scopes=scopes,
            missing_scopes=missing,
        )
    return token


def _with_json_body(request: Request, body: bytes) -> Request:
    """The request, to be read again. Bodies are JSON, even when `curl -d` labels them a form."""

    async def receive() -> Message:
        return {"type": "http.request", "body": body}

    MutableHeaders(scope=request.scope)["content-type"] = "application/json"
    return Request(request.scope, receive)
