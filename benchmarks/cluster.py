"""Maps on a real Dask cluster on loopback: speed-up, bytes on the wire, and the cost of landing."""

import json
import socket
import socketserver
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from benchmarks.harness import Bench, Result, faster

_HOST = "127.0.0.1"
_LOOPBACK = ("--host", _HOST, "--no-dashboard", "--dashboard-address", f"{_HOST}:0")
_COMMIT = 'echo "$f" > "$f" && git add "$f" && git commit -qm "Add $f"'

# What the client does for each result: check its bundle, pin it, and pass it through the queue.
_LANDING = """\
import json, sys, time
from pathlib import Path
from ramet.landing.model import Candidate
from ramet.landing.queue import land
from ramet.project import Project
from ramet.jobs.cluster.bundles import take_bundle, write_bundle

source, project, bundle = Project(sys.argv[1]).repo, Project("."), Path("../item.bundle").resolve()
repo, ref = project.repo, "refs/ramet/benchmark"
repo.set_ref(ref, base := repo.resolve("HEAD"))
checking = landing = 0.0
heads = source.refs("refs/items").values()
for head in heads:
    write_bundle(source, bundle, [head], [base])
    started = time.perf_counter()
    take_bundle(repo, bundle, [head], [base])
    assert repo.merge_base(base, head)
    repo.set_ref(f"refs/ramet/pins/{head}", head)
    checked = time.perf_counter()
    [outcome] = land(project, [Candidate(head, head, base=base)], ref)
    assert outcome.status == "landed" and repo.resolve(ref)
    checking, landing = checking + checked - started, landing + time.perf_counter() - checked
print(json.dumps([checking / len(heads), landing / len(heads)]))
"""


def measure(bench: Bench) -> Iterator[Result]:
    items = 8 if bench.quick else 64
    with _cluster(bench, 1) as meter:
        alone, _ = _map(bench, bench.clone("medium", "cluster"), meter, items, "first")
    with _cluster(bench, 4) as meter:
        repo = bench.clone("medium", "cluster")
        spread, first = _map(bench, repo, meter, items, "first")
        _, second = _map(bench, repo, meter, items, "second")
    work = f"Cluster, {items} items of 2 s, 4 workers, medium, cold"
    yield faster(work, spread, alone, "1 worker", 3.2)
    work = "Cluster: a second run's bytes to and from the client"
    yield Result(
        work, second / 1e6, first / 1e6, "the first run", "under 5%", second < first / 20, "MB"
    )

    checking, landing = _landing_costs(bench, items)
    yield Result("Cluster: checking one item's bundle", checking * 1e3, None, "", "", True, "ms")
    yield Result("Cluster: landing one item, no gate", landing * 1e3, None, "", "", True, "ms")
    work = "Cluster, estimate: 60 s items running at once that fill the landing queue"
    yield Result(work, 60 / landing, None, "", "", True, "items")


class _Meter(socketserver.ThreadingTCPServer):
    """Stands between the client and the scheduler, and counts every byte in both directions."""

    daemon_threads = True

    def __init__(self, scheduler_port: int) -> None:
        super().__init__((_HOST, 0), socketserver.BaseRequestHandler)
        self.address = f"tcp://{_HOST}:{self.server_address[1]}"
        self.sizes: list[int] = []
        self._port = scheduler_port

    def finish_request(self, client: socket.socket, _: object) -> None:
        with socket.create_connection((_HOST, self._port)) as scheduler:
            back = threading.Thread(target=self._copy, args=(scheduler, client), daemon=True)
            back.start()
            self._copy(client, scheduler)
            back.join()

    def _copy(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 18):
                self.sizes.append(len(data))
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)


@contextmanager
def _cluster(bench: Bench, workers: int) -> Iterator[_Meter]:
    """Each worker has one thread and an empty HOME."""
    dask, folder = Path(sys.executable).with_name("dask"), bench.scratch("dask")

    with ExitStack() as stack:

        def start(name: str, *arguments: str) -> Path:
            (home := folder / name).mkdir()
            log = stack.enter_context((home / "log").open("wb"))
            env = bench.env | {"HOME": str(home), "TMPDIR": str(home)}
            argv = [dask, *arguments, *_LOOPBACK]
            process = subprocess.Popen(argv, cwd=home, env=env, stdout=log, stderr=log)
            stack.callback(process.wait)
            stack.callback(process.kill)
            return home / "log"

        file = folder / "scheduler.json"
        start("scheduler", "scheduler", "--port", "0", "--scheduler-file", str(file))
        _await(lambda: file.exists() and file.read_text().endswith("}"))
        address = json.loads(file.read_text())["address"]
        options = ("worker", address, "--nthreads", "1", "--no-nanny")
        logs = [start(f"worker-{number}", *options) for number in range(workers)]
        _await(lambda: all("Registered to" in log.read_text() for log in logs))
        meter = stack.enter_context(_Meter(int(address.rpartition(":")[2])))
        threading.Thread(target=meter.serve_forever, daemon=True).start()
        stack.callback(meter.shutdown)
        yield meter


def _await(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        if time.monotonic() > deadline:
            raise RuntimeError("The Dask cluster did not start.")
        time.sleep(0.05)


def _map(bench: Bench, repo: Path, meter: _Meter, items: int, name: str) -> tuple[float, int]:
    """The run's seconds and bytes."""
    steps = [{"shell": f"sleep 2; f={name}-${{item}}.txt; {_COMMIT}"}]
    phase = {"input": f"seq {items}", "max_parallel": 8, "agent_template": steps}
    workflow = {"name": name, "mode": "mapreduce", "map": phase}
    (repo.parent / "workflow.yml").write_text(json.dumps(workflow))
    meter.sizes.clear()
    argv = [*bench.ramet, "run", "../workflow.yml", "-y", "--cluster", meter.address]
    seconds = bench.time(argv, repo)
    if (landed := len(list(repo.glob(f"{name}-*.txt")))) != items:
        raise RuntimeError(f"Only {landed} of {items} items landed in {repo}.")
    return seconds, sum(meter.sizes)


def _landing_costs(bench: Bench, items: int) -> list[float]:
    """Seconds an item, for items that all start at one commit and arrive one by one."""
    source, repo = bench.clone("medium", "cluster-source"), bench.clone("medium", "cluster")
    one = (
        f'f=item-$n.txt; {_COMMIT}; git update-ref "refs/items/$n" HEAD; git reset -q --hard HEAD^'
    )
    bench.run(["sh", "-ec", f"for n in $(seq {items}); do {one}; done"], source)
    return list(json.loads(bench.run([sys.executable, "-c", _LANDING, source], repo).stdout))
