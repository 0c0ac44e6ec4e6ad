"""The event streams."""

from typing import Annotated, Any

from anyio import to_thread
from fastapi import APIRouter, Header, Request
from fastapi.responses import StreamingResponse

from ramet.server.errors import Refusal
from ramet.server.guard import GuardedRoute, identify, needs
from ramet.server.state import OVERVIEW_TOPICS, state_of

router = APIRouter(tags=["events"], route_class=GuardedRoute)

LastSeen = Annotated[
    str,
    Header(
        alias="Last-Event-ID",
        pattern=r"^[0-9]{0,18}$",
        description="Replay the stored events after this one first; 0 replays them all.",
    ),
]
_STREAM: dict[str, Any] = {
    "response_class": StreamingResponse,
    "responses": {200: {"content": {"text/event-stream": {}}}},
}


@router.get("/worktrees/events", openapi_extra=needs("worktrees:read"), **_STREAM)
async def worktree_events(request: Request, last_seen: LastSeen = "") -> StreamingResponse:
    """`worktree.create`, `remove`, `lock`, `unlock`, `prune` and `repair`, from every process."""
    return await _stream(request, "worktree", last_seen)


@router.get("/runs/events", openapi_extra=needs("runs:read"), **_STREAM)
async def run_events(request: Request, last_seen: LastSeen = "") -> StreamingResponse:
    """`run.start`, `worktree`, `phase`, `step`, `item`, `usage`, `question` and `end`."""
    return await _stream(request, "run", last_seen)


@router.get("/overview/events", openapi_extra=needs("worktrees:read"), **_STREAM)
async def overview_events(request: Request, last_seen: LastSeen = "") -> StreamingResponse:
    """The worktree events, together with `agent.state`, `check.change` and `landing.*`."""
    return await _stream(request, OVERVIEW_TOPICS, last_seen)


async def _stream(request: Request, topic: str, last_seen: str) -> StreamingResponse:
    server = state_of(request)
    feed, most = server.feeds[topic], server.options.most_streams
    position, greeting = await to_thread.run_sync(feed.start, int(last_seen) if last_seen else None)
    if sum(each.readers for each in server.feeds.values()) >= most:
        message = f"{most} event streams are open already."
        raise Refusal(429, "rate_limit_exceeded", message, "Close one.", {"Retry-After": "5"})

    async def allowed() -> bool:
        return await identify(request) is not None

    return StreamingResponse(
        feed.follow(position, greeting, allowed),
        media_type="text/event-stream",
        # The id lets a reader resume even if it loses the stream before its first event.
        headers={"Last-Event-ID": str(position), "X-Accel-Buffering": "no"},
    )
