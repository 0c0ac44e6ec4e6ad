"""Limits on the rate of requests and the size of their bodies."""

import math
import time
from collections.abc import Callable

from anyio import move_on_after
from fastapi import Request
from starlette.requests import ClientDisconnect

from ramet.server.errors import Refusal
from ramet.text import format_size

LARGEST_BODY = 10 << 20
_BODY_SECONDS = 30
_MOST_CALLERS = 10_000


class RateLimiter:
    """A token bucket for each caller, holding one second's worth."""

    def __init__(self, per_second: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._rate = per_second
        self._size = max(1.0, per_second)
        self._clock = clock
        self._buckets: dict[str, tuple[float, float]] = {}

    def admit(self, caller: str) -> None:
        now = self._clock()
        level, then = self._buckets.pop(caller, (self._size, now))
        level = min(self._size, level + (now - then) * self._rate)
        self._buckets[caller] = (level - 1 if level >= 1 else level, now)
        if len(self._buckets) > _MOST_CALLERS:
            del self._buckets[next(iter(self._buckets))]
        if level < 1:
            raise Refusal(
                429,
                "rate_limit_exceeded",
                f"More than {self._rate:g} requests a second.",
                "Slow down, or raise RAMET_RATE_LIMIT_QPS.",
                {"Retry-After": str(math.ceil((1 - level) / self._rate))},
            )


async def read_body(request: Request) -> bytes:
    """The body, refused as soon as it is known to be too large."""
    _check_size(int(request.headers.get("content-length", 0)))
    body = bytearray()
    try:
        with move_on_after(_BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                _check_size(len(body))
            return bytes(body)
    except ClientDisconnect:
        pass
    raise Refusal(408, "invalid_payload", "The body did not arrive in full.", "Send it again.")


def _check_size(size: int) -> None:
    if size > LARGEST_BODY:
        message = f"The body is larger than {format_size(LARGEST_BODY)}."
        raise Refusal(413, "invalid_payload", message, "Send less.")
