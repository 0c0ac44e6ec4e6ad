"""`Idempotency-Key`: a repeated POST gets the first one's answer, and does nothing again."""

import hashlib
import json
import time
from collections.abc import Awaitable, Callable

import anyio
from anyio import to_thread
from fastapi import Request, Response

from ramet.server.errors import Refusal
from ramet.service.project import Store

KEPT_SECONDS = 24 * 3600
MOST_ANSWERS = 100_000
LONGEST_KEY = 255


async def answer_once(
    store: Store, caller: str, request: Request, act: Callable[[], Awaitable[Response]]
) -> Response:
    given = request.headers.get("idempotency-key")
    if not given or request.method != "POST":
        return await act()
    if len(given) > LONGEST_KEY:
        message = f"An Idempotency-Key has at most {LONGEST_KEY} characters."
        raise Refusal(400, "invalid_payload", message, "Use a UUID.")
    # Keys are private to a caller, so that nobody reads another's answer.
    key = _digest(caller, given)
    asked = _digest(request.scope["path"], _canonical(await request.body()))
    # A retry often arrives while the first attempt still runs, perhaps in another server.
    lock = store.lock(f"answer-{key}")
    while not lock.acquire(timeout=0):
        await anyio.sleep(0.05)
    try:
        if earlier := await to_thread.run_sync(_recall, store, key, asked):
            return earlier
        response = await act()
        if 200 <= response.status_code < 300:
            await to_thread.run_sync(_remember, store, key, asked, response)
        return response
    finally:
        lock.release()


def _digest(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def _canonical(body: bytes) -> str:
    try:
        return json.dumps(json.loads(body), sort_keys=True)
    except (ValueError, RecursionError):
        return body.decode("latin-1")


def _recall(store: Store, key: str, asked: str) -> Response | None:
    rows = store.query(
        "SELECT * FROM idempotent_answers WHERE key = ? AND created_at > ?",
        (key, time.time() - KEPT_SECONDS),
    )
    if not rows:
        return None
    if rows[0]["request"] != asked:
        message = "This Idempotency-Key was used for a different request."
        raise Refusal(409, "conflict", message, "Use a new key for each request.")
    headers = {"x-idempotency-replay": "true"}
    return Response(rows[0]["body"], rows[0]["status"], headers, "application/json")


def _remember(store: Store, key: str, asked: str, response: Response) -> None:
    now = time.time()
    row = {"key": key, "request": asked, "status": response.status_code, "body": response.body}
    with store.transaction():
        store.execute(
            "DELETE FROM idempotent_answers WHERE key = ? OR created_at <= ?",
            (key, now - KEPT_SECONDS),
        )
        newest = store.insert("idempotent_answers", {**row, "created_at": now}).lastrowid or 0
        store.execute("DELETE FROM idempotent_answers WHERE id <= ?", (newest - MOST_ANSWERS,))
