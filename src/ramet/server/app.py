"""The application: its routes, and the layers around them."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from anyio import to_thread
from fastapi import FastAPI
from starlette.middleware.cors import CORSMiddleware

from ramet.server.errors import handle_failures
from ramet.server.guard import SCOPES_FIELD
from ramet.server.idempotency import LONGEST_KEY
from ramet.server.origins import OriginCheck
from ramet.server.responses import failures
from ramet.server.routes import (
    access,
    agents,
    changes,
    events,
    landing,
    operations,
    public,
    runs,
    status,
    sync,
    worktrees,
)
from ramet.server.state import LANE_WIDTH, ServerState
from ramet.service.tokens import SCOPES
from ramet.version import __version__

# Events come first: `/worktrees/{id}` would match `/worktrees/events` too.
_GUARDED = (events, worktrees, status, changes, landing, sync, operations, agents, runs, access)

_SECURITY_SCHEMES = {
    "bearer": {"type": "http", "scheme": "bearer"},
    "apiKey": {"type": "apiKey", "in": "header", "name": "x-api-key"},
}
_IDEMPOTENCY_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "For 24 hours, repeating the request returns its first successful answer.",
    "schema": {"type": "string", "maxLength": LONGEST_KEY},
}


class _Application(FastAPI):
    def openapi(self) -> dict[str, Any]:
        if self.openapi_schema is None:
            self.openapi_schema = _with_guard(super().openapi())
        return self.openapi_schema


def create_app(server: ServerState) -> FastAPI:
    options = server.options
    app = _Application(
        title="Ramet",
        version=__version__,
        summary="Git worktrees for coding agents, and the runs in them.",
        docs_url=None,  # Both pages load their scripts from the internet.
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        lifespan=_lifespan,
    )
    app.state.server = server
    handle_failures(app)
    app.include_router(public.router)
    for module in _GUARDED:
        responses = failures(400, 401, 403, 413, 429)
        app.include_router(module.router, prefix=options.prefix, responses=responses)
    if options.allowed_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=options.allowed_origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["Last-Event-ID", "Retry-After", "X-Idempotency-Replay"],
        )
    app.add_middleware(OriginCheck, options=options)
    return app


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    # Threads for every scope's lane, and some over for tokens and streams.
    to_thread.current_default_thread_limiter().total_tokens = LANE_WIDTH * (len(SCOPES) + 2)
    yield
    # They have been cancelled, and still have their gates to stop and their results to store.
    for thread in list(app.state.server.operations):
        await to_thread.run_sync(thread.join)


def _with_guard(document: dict[str, Any]) -> dict[str, Any]:
    """Add what the guard does, which FastAPI cannot see, and drop the 422 that is never sent."""
    components = document["components"]
    components["securitySchemes"] = _SECURITY_SCHEMES
    for unused in ("HTTPValidationError", "ValidationError"):
        components["schemas"].pop(unused, None)
    for methods in document["paths"].values():
        for method, operation in methods.items():
            responses = operation["responses"]
            responses.pop("422", None)
            if method == "post" and SCOPES_FIELD in operation:
                operation.setdefault("parameters", []).append(_IDEMPOTENCY_KEY)
                responses["409"] = {**responses["400"], "description": "Conflict"}
    return document
