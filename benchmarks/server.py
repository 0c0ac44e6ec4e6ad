"""The server under load, and its reads during a large checkout. Everything stays on loopback."""

import json
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from benchmarks.harness import Bench, Result
from ramet.project import Project
from ramet.worktrees.changes.touched import stop_watcher

KEY = "benchmark"
LIMIT = 8
PATIENCE_SECONDS = 300


class Client:
    """One connection, with the status and duration of each of its requests."""

    def __init__(self, port: int) -> None:
        self._connection = HTTPConnection("127.0.0.1", port, timeout=PATIENCE_SECONDS)
        self.statuses: Counter[int] = Counter()
        self.read_seconds: list[float] = []

    def open(self, method: str, path: str, body: object = None) -> Any:
        content = None if body is None else json.dumps(body).encode()
        self._connection.request(method, f"/api/v1{path}", content, {"x-api-key": KEY})
        return self._connection.getresponse()

    def call(self, method: str, path: str, body: object = None) -> tuple[int, Any]:
        began = time.perf_counter()
        response = self.open(method, path, body)
        answer = json.loads(response.read() or "null")
        self.statuses[response.status] += 1
        if method == "GET":
            self.read_seconds.append(time.perf_counter() - began)
        return response.status, answer

    def create(self, name: str) -> int:
        return self.call("POST", "/worktrees", {"run_id": name, "task": "t", "base": "HEAD"})[0]

    def close(self) -> None:
        self._connection.close()


class Ledger:
    """What the clients were told had happened, to hold against the streams and the limit."""

    def __init__(self) -> None:
        self.actions: Counter[tuple[str, str]] = Counter()
        self.most_worktrees = 0
        self._held = 0
        self._mutex = threading.Lock()

    def did(self, action: str, name: str) -> None:
        with self._mutex:
            self.actions[f"worktree.{action}", name] += 1

    def saw(self, listed: int = 0, held: int = 0) -> None:
        with self._mutex:
            self._held += held
            self.most_worktrees = max(self.most_worktrees, listed, self._held)


def measure(bench: Bench) -> Iterator[Result]:
    yield from _under_load(bench, *((10, 20, 3) if bench.quick else (50, 100, 30)))
    yield _reads_during_a_checkout(bench)


def _under_load(bench: Bench, clients: int, streams: int, seconds: int) -> Iterator[Result]:
    repository = bench.scratch("server")
    (repository / "README").write_text("A repository to put under load.\n")
    for command in ("init -q", "add README", "commit -q -m Start"):
        bench.run(["git", *command.split()], repository)

    ledger = Ledger()
    with serving(bench, repository) as (port, _), ThreadPoolExecutor(clients + streams) as pool:
        opened = [Client(port).open("GET", "/worktrees/events") for _ in range(streams)]
        following = [pool.submit(_follow, stream) for stream in opened]
        deadline = time.monotonic() + seconds
        working = [pool.submit(_work, port, number, deadline, ledger) for number in range(clients)]
        finished = [client.result() for client in working]
        with closing(Client(port)) as last:
            last.call("POST", "/worktrees/repair")  # Its event ends the streams.
        heard = [stream.result() for stream in following]

    statuses = sum((client.statuses for client in finished), Counter())
    errors = sum(number for status, number in statuses.items() if status >= 500)
    wrong = sum((ledger.actions - it).total() + (it - ledger.actions).total() for it in heard)
    events, most = ledger.actions.total(), ledger.most_worktrees
    load = f"{clients} clients, {streams} streams, {seconds} s"
    rows = [
        (f"5xx among {statuses.total():,} requests", errors, "none", not errors),
        (f"lost or repeated of {events:,} events", wrong, "none", events > 0 and not wrong),
        ("most worktrees at once", most, f"at most {LIMIT}", 0 < most <= LIMIT),
    ]
    for what, figure, target, met in rows:
        yield Result(f"Server, {load}: {what}", figure, None, "", target, met, unit="")


def _work(port: int, number: int, deadline: float, ledger: Ledger) -> Client:
    """Take worktrees through their whole life, competing with the others for the limit."""
    with closing(Client(port)) as client:
        while time.monotonic() < deadline:
            name = f"c{number}-{client.statuses.total()}"
            created = client.create(name) == 201
            status, listing = client.call("GET", "/worktrees")
            ledger.saw(listed=len(listing) if status == 200 else 0, held=created)
            if not created:
                continue
            ledger.did("create", name)
            for action in ("lock", "unlock"):
                if client.call("POST", f"/worktrees/{name}/{action}", {})[0] == 200:
                    ledger.did(action, name)
            ledger.saw(held=-1)
            if client.call("DELETE", f"/worktrees/{name}")[0] == 204:
                ledger.did("remove", name)
    return client


def _follow(stream: Any) -> Counter[tuple[str, str]]:
    heard: Counter[tuple[str, str]] = Counter()
    event = ""
    with stream:
        for line in stream:
            field, _, value = line.decode().strip().partition(": ")
            if field == "event":
                event = value
            if event == "worktree.repair":
                break
            if field == "data" and event != "worktree.prune":
                heard[event, json.loads(value)["payload"].get("run_id")] += 1
    return heard


def _reads_during_a_checkout(bench: Bench) -> Result:
    size = "medium" if bench.quick else "large"
    repository = bench.repository(size)
    bench.run([*bench.ramet, "pool", "drain"], repository)  # A spare would skip the checkout.
    with (
        serving(bench, repository, RAMET_SPARES="0") as (port, _),
        closing(Client(port)) as reader,
        closing(Client(port)) as writer,
        ThreadPoolExecutor(1) as pool,
    ):
        began = time.perf_counter()
        creating = pool.submit(writer.create, "checkout")
        while not creating.done() or len(reader.read_seconds) < 2:
            reader.call("GET", "/worktrees")
            time.sleep(0.02)
        checkout = time.perf_counter() - began
        writer.call("DELETE", "/worktrees/checkout")
    stop_watcher(Project(repository))
    bench.run([*bench.ramet, "pool", "drain"], repository)
    slowest = max(reader.read_seconds)
    answered = creating.result() == 201 and set(reader.statuses) == {200}
    return Result(
        f"Server: slowest of {len(reader.read_seconds)} reads during a {size} checkout",
        slowest,
        checkout,
        "the checkout",
        "under a quarter of it",
        answered and slowest < checkout / 4,
    )


@contextmanager
def serving(bench: Bench, repository: Path, **variables: str) -> Iterator[tuple[int, int]]:
    """Gives the port and the pid."""
    env = {**bench.env, "RAMET_API_KEY": KEY, "RAMET_WT_MAX_CONCURRENCY": str(LIMIT), **variables}
    argv = [*bench.ramet, "serve", "--host", "127.0.0.1", "--port", "0"]
    with subprocess.Popen(argv, cwd=repository, env=env, stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout
            yield int(server.stdout.readline().rpartition(b":")[2]), server.pid
        finally:
            server.terminate()
