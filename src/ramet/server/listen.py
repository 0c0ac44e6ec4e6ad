"""Listening on a socket until a signal arrives."""

import os
import socket
from collections.abc import Callable
from typing import NamedTuple

import uvicorn

from ramet.errors import RametError
from ramet.server.app import create_app
from ramet.server.options import KEY_VARIABLES, ServerOptions
from ramet.server.origins import is_loopback
from ramet.server.state import ServerState
from ramet.service.project import Project
from ramet.service.tokens import new_secret

_GRACE_SECONDS = 10


class Address(NamedTuple):
    url: str
    sign_in_url: str | None
    """Holds the key that the server made, when it was given none."""


class Server(uvicorn.Server):
    """It listens from the moment that it is made, and answers while `serve_until_stopped` runs."""

    def __init__(self, project: Project, options: ServerOptions) -> None:
        made = None if options.key else new_secret()
        options = options._replace(key=made, signs_in=True) if made else options
        self._state = ServerState(project, options)
        config = uvicorn.Config(
            create_app(self._state),
            ws="none",
            log_level="error",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        super().__init__(config)
        self._socket = _listen(options.host, options.port)
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(options.host, options.host)
        url = f"http://{f'[{host}]' if ':' in host else host}:{self._socket.getsockname()[1]}"
        # A browser sends the fragment to nobody, so the key reaches no log.
        self.address = Address(url, f"{url}/#token={made}" if made else None)

    def serve_until_stopped(self) -> None:
        with self._socket:
            self.run([self._socket])

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._state.stop()
        await super().shutdown(sockets)


def serve(project: Project, options: ServerOptions, announce: Callable[[Address], None]) -> None:
    """Take over this process as the server."""
    for name in KEY_VARIABLES:
        os.environ.pop(name, None)  # Gates and hooks run code that agents wrote.
    server = Server(project, options)
    os.chdir(project.repo.root)  # A worktree in which a process sits counts as in use.
    if not is_loopback(options.host):
        project.notify("Warning: other machines can connect, and tokens travel unencrypted.")
    announce(server.address)
    server.serve_until_stopped()


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise RametError(
            f"Cannot listen on {host}, port {port}: {cause}.",
            "Choose another --host or --port; --port 0 takes a free one.",
        ) from None
    # Connections inherit this. Without it, each small answer waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
