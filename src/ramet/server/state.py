"""What the requests of one server share."""

import asyncio
import threading
from collections import defaultdict
from typing import Annotated
from weakref import WeakSet

from fastapi import Depends, Request

from ramet.server.limits import RateLimiter
from ramet.server.options import ServerOptions
from ramet.server.streams import Feed
from ramet.service.project import Project, recovered

LANE_WIDTH = 16
OVERVIEW_TOPICS = "worktree agent landing check"


class ServerState:
    def __init__(self, project: Project, options: ServerOptions) -> None:
        self.options = options
        self.store = project.store
        # Anchored on the main checkout: the worktree that the server started in may be removed.
        self._root, self._notify = project.repo.root, project.notify
        self.project = self._reopen()
        self.limiter = RateLimiter(options.requests_per_second)
        self.feeds = {
            topic: Feed(self.store, topic, options.heartbeat_seconds)
            for topic in ("worktree", "run", OVERVIEW_TOPICS)
        }
        # Each scope has its own threads, so slow checkouts and gates never hold up reads.
        self.lanes: dict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(LANE_WIDTH)
        )
        self.stopping = threading.Event()
        self.operations: WeakSet[threading.Thread] = WeakSet()

    def fresh_project(self) -> Project:
        """The project as a new command would find it: today's settings, nothing half done."""
        self.project = project = recovered(self._reopen())
        return project

    def stop(self) -> None:
        """End the streams and cancel running gates, so that the server can leave."""
        self.stopping.set()
        for feed in self.feeds.values():
            feed.close()

    def _reopen(self) -> Project:
        project = Project(self._root, self._notify)
        project.store = self.store
        return project


def state_of(request: Request) -> ServerState:
    server: ServerState = request.app.state.server
    return server


async def _state(request: Request) -> ServerState:
    return state_of(request)


def _project_to_read(request: Request) -> Project:
    # What a killed command left behind can break git's own listing.
    return recovered(state_of(request).project)


def _project_to_change(request: Request) -> Project:
    return state_of(request).fresh_project()


async def _may_run_agents(request: Request) -> bool:
    return "agents:write" in request.state.token.scopes


MayRunAgents = Annotated[bool, Depends(_may_run_agents)]
CurrentServer = Annotated[ServerState, Depends(_state)]
ProjectToRead = Annotated[Project, Depends(_project_to_read)]
ProjectToChange = Annotated[Project, Depends(_project_to_change)]
