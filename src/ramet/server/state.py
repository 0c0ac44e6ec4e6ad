"""What the requests of one server share."""

import asyncio
import threading
from collections import defaultdict
from typing import Annotated

from fastapi import Depends, Request

from ramet.landing.advance import recover_landings
from ramet.project import Project
from ramet.server.limits import RateLimiter
from ramet.server.options import ServerOptions
from ramet.server.streams import Feed
from ramet.worktrees.recovery import recover

LANE_WIDTH = 16


class Service:
    def __init__(self, project: Project, options: ServerOptions) -> None:
        self.options = options
        self.store = project.store
        # Anchored on the main checkout: the worktree that the server started in may be removed.
        self._root, self._notify = project.repo.root, project.notify
        self.project = self._reopen()
        self.limiter = RateLimiter(options.requests_per_second)
        self.feeds = {
            topic: Feed(self.store, topic, options.heartbeat_seconds)
            for topic in ("worktree", "run")
        }
        # Each scope has its own threads, so slow checkouts and gates never hold up reads.
        self.lanes: dict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(LANE_WIDTH)
        )
        self.stopping = threading.Event()

    def fresh_project(self) -> Project:
        """The project as a new command would find it: today's settings, nothing half done."""
        self.project = project = _recovered(self._reopen())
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


def _recovered(project: Project) -> Project:
    recover(project)
    recover_landings(project)
    return project


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _service(request: Request) -> Service:
    return service_of(request)


def _project_to_read(request: Request) -> Project:
    # What a killed command left behind can break git's own listing.
    return _recovered(service_of(request).project)


def _project_to_change(request: Request) -> Project:
    return service_of(request).fresh_project()


Shared = Annotated[Service, Depends(_service)]
ToRead = Annotated[Project, Depends(_project_to_read)]
ToChange = Annotated[Project, Depends(_project_to_change)]
