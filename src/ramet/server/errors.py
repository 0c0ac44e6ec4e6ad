"""Every failure as the API's one error body, with its status."""

import json
from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from ramet.errors import InvalidInput, RametError, from_os_error

# Any other code is a refusal by the library, which is a 400.
_STATUSES = {
    "worktree_forbidden": 403,
    "not_found": 404,
    "worktree_not_found": 404,
    "conflict": 409,
    "worktree_conflict": 409,
    "worktree_dirty": 409,
    "worktree_limit": 429,
    "worktree_git_error": 500,
}
_ROUTING_CODES = {404: "not_found", 405: "method_not_allowed"}
_MOST_FAULTS = 20
_LONGEST_ECHO = 1000


class Refusal(RametError):
    """A failure that only HTTP has."""

    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        hint: str | None = None,
        headers: Mapping[str, str] | None = None,
        **details: Any,
    ) -> None:
        super().__init__(message, hint, **details)
        self.status = status
        self.code = code
        self.headers = headers


def error_response(error: RametError) -> Response:
    status, headers = _STATUSES.get(error.code, 400), None
    if isinstance(error, Refusal):
        status, headers = error.status, error.headers
    return Response(json.dumps(error.to_dict(), default=str), status, headers, "application/json")


def handle_failures(app: FastAPI) -> None:
    for kind in (RametError, RequestValidationError, HTTPException, OSError, Exception):
        app.add_exception_handler(kind, _respond)


async def _respond(request: Request, error: Exception) -> Response:
    return error_response(_explain(request, error))


def _explain(request: Request, error: Exception) -> RametError:
    if isinstance(error, RametError):
        return error
    if isinstance(error, RequestValidationError):
        return _invalid_request(error)
    if isinstance(error, HTTPException):
        code = _ROUTING_CODES.get(error.status_code, "invalid_payload")
        headers = {"Allow": _allowed_methods(request)} if error.status_code == 405 else None
        return Refusal(error.status_code, code, f"{error.detail}.", "See /openapi.json.", headers)
    if isinstance(error, OSError):
        cause = from_os_error(error)
        return Refusal(500, cause.code, cause.message, cause.hint)
    return Refusal(500, "internal_error", "Ramet has a bug.", "The server's log has the details.")


def _allowed_methods(request: Request) -> str:
    """The router names only the methods of the first route that has this path."""
    path = getattr(request.scope.get("route"), "path_format", "")
    operations = request.app.openapi()["paths"]
    methods = operations.get(path) or operations.get(request.app.state.server.options.prefix + path)
    return ", ".join(sorted(methods or ["get"])).upper()


def _invalid_request(error: RequestValidationError) -> RametError:
    faults = [
        {
            "type": fault["type"],
            "loc": [part if isinstance(part, int) else part[:100] for part in fault["loc"]],
            "msg": fault["msg"],
            "input": _echo(fault.get("input")),
        }
        for fault in error.errors()[:_MOST_FAULTS]
    ]
    summary = "; ".join(f"{'.'.join(map(str, it['loc']))}: {it['msg']}" for it in faults[:3])
    return InvalidInput(
        f"The request is not valid: {summary}.",
        "See /openapi.json.",
        details={"validation_errors": faults},
    )


def _echo(value: object) -> object:
    """The offending input, if it is short and JSON can hold it."""
    try:
        return value if len(json.dumps(value, allow_nan=False)) <= _LONGEST_ECHO else None
    except (TypeError, ValueError, RecursionError):
        return None
