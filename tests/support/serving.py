"""A real server on loopback, in this process or as `ramet serve`, and clients for it."""

import json
import os
import subprocess
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import httpx

from ramet.server.listen import Server
from ramet.server.options import ServerOptions
from support.repos import RAMET

KEY = "key-for-tests"


class Api(httpx.Client):
    """Paths are relative to the API's prefix; `url` is the server's root."""

    def __init__(self, url, key=KEY, prefix="/api/v1"):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        # Plain HTTP only, so there is no need to spend time loading certificates.
        super().__init__(
            base_url=url + prefix, headers=headers, timeout=120, trust_env=False, verify=False
        )
        self.url = url

    def try_create(self, name, **fields):
        return self.post("/worktrees", json={"run_id": name, "task": "t", "base": "main", **fields})

    def create(self, name, **fields):
        response = self.try_create(name, **fields)
        assert response.status_code == 201, response.text
        return response.json()

    def read(self, path, **params):
        response = self.get(path, params=params)
        assert response.status_code == 200, response.text
        return response.json()

    def names(self):
        return sorted(tree["run_id"] for tree in self.read("/worktrees"))

    @contextmanager
    def events(self, topic="worktrees", after=None):
        """Yields an iterator over the stream's events."""
        headers = {} if after is None else {"Last-Event-ID": str(after)}
        with self.stream("GET", f"/{topic}/events", headers=headers) as response:
            assert response.headers["content-type"].startswith("text/event-stream")
            yield _events(response.iter_lines())


def _events(lines):
    fields, heartbeats = {}, 0
    for line in lines:
        heartbeats += line == ": heartbeat"
        assert heartbeats < 8, "no event arrives"
        if line and not line.startswith(":"):
            name, _, fields[name] = line.partition(": ")
        elif fields:
            data = json.loads(fields["data"])
            yield SimpleNamespace(id=int(fields["id"]), name=fields["event"], **data)
            fields = {}


def refusal(response):
    """The status and code of an error, which must have the API's shape."""
    body = response.json()
    assert body["message"] and "detail" not in body, body
    return response.status_code, body["code"]


@contextmanager
def serving(project, **options):
    options = ServerOptions(**{"port": 0, "key": KEY, **options})
    server = Server(project, options)
    thread = threading.Thread(target=server.serve_until_stopped, daemon=True)
    thread.start()
    try:
        with Api(server.address.url, prefix=options.prefix) as api:
            yield api
    finally:
        server.should_exit = True
        thread.join(60)
        assert not thread.is_alive()


@contextmanager
def serve_command(cwd, *arguments, env=None):
    """Yields the process, with what it announced as `address`."""
    with subprocess.Popen(
        [*RAMET, "serve", "--port", "0", "--json", *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, **(env or {})},
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            announced = ""
            for line in process.stdout:
                announced += line
                if line.startswith("}"):
                    break
            process.address = SimpleNamespace(**json.loads(announced))
            yield process
        finally:
            process.terminate()
            process.wait(120)


@contextmanager
def running(repo, *arguments):
    """A Ramet command in the background, which is stopped if it outlasts the block."""
    with subprocess.Popen(
        [*RAMET, *map(str, arguments)], cwd=repo.path, stdin=subprocess.DEVNULL
    ) as process:
        try:
            yield process
        finally:
            process.terminate()
            process.wait(120)


def wait_for_file(path):
    """A shell command that ends once the file exists, or after two minutes."""
    return f"for _ in $(seq 2400); do [ -e '{path}' ] && break; sleep 0.05; done"
