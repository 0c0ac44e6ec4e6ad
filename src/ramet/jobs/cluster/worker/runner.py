"""Running attempts on a cluster's worker. One `Runner` serves one run in one worker process.

1. The first task asks the client for the run's spec, its refs and its files.
2. Each task asks for its attempt, and fetches the base commit if this machine lacks it.
3. The attempt runs in the same pool as a local one. Its events and logs stream to the client.
4. Its commits and its snapshot go back as a bundle. The snapshot is deleted here only once the
   client has accepted it.
"""

import os
import tarfile
import threading
import time
from collections import deque
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from ramet import files, telemetry
from ramet.agents.catalogue import check_agent
from ramet.agents.results import PlanUsedUp
from ramet.agents.sandbox import require_sandbox
from ramet.config.loading import load_settings
from ramet.errors import RametError, from_os_error
from ramet.events import Event, Message, Output, Spent, lines_to
from ramet.git.runner import ANY_EXIT, Git
from ramet.jobs.cluster.bundles import write_bundle
from ramet.jobs.cluster.protocol import CHUNK_BYTES, Requirements, RunSpec
from ramet.jobs.cluster.worker import cache
from ramet.jobs.cluster.worker.cache import Cache
from ramet.jobs.cluster.worker.channel import Channel, Disconnected
from ramet.jobs.model import Attempt, Control, Result
from ramet.jobs.pool import WorkerPool
from ramet.process.detached import start_module
from ramet.worktrees.snapshots.catalogue import delete_snapshot, find_snapshot

_RELAY_SECONDS = 0.2


def check_requirements(requirements: Requirements) -> None:
    """Raise unless this machine can run the items."""
    root = cache.cache_root()
    git = Git.at_root(root)
    git.run("version")
    settings = requirements.applied_to(load_settings(root, root, lambda message: None))
    for agent in requirements.agents:
        check_agent(settings, agent)
    if requirements.sandbox or settings.sandbox:
        require_sandbox()
    for name in requirements.variables:
        if name not in os.environ:
            raise RametError(
                f"The items use {name}, which is private and was not sent.",
                f"Add --send {name}, or set it in each worker's environment.",
            )
    for name in requirements.filters:
        if not git.run("config", "--get-regexp", rf"^filter\.{name}\.", ok=ANY_EXIT).ok:
            raise RametError(
                f"The git filter '{name}', which the repository uses, is not set up.",
                "Add it to each worker's own git config.",
            )


class Runner:
    """The threads of one worker process share it."""

    def __init__(self) -> None:
        self.heard_at = time.monotonic()
        self.notices: deque[str] = deque()
        """For the user. Whichever attempt runs passes them on."""
        self._opening = threading.Lock()
        self._resources: ExitStack | None = None

    def open(self, channel: Channel) -> None:
        with self._opening, ExitStack() as stack:
            if not self._resources:
                self._prepare(channel, stack)
                self._resources = stack.pop_all()

    def run(self, attempt: Attempt, channel: Channel, control: Control) -> Result:
        fetch = partial(self._cache.obtain, channel, self.folder, self.spec.run)
        return self._pool.run(attempt, control, fetch=fetch)

    def close(self) -> None:
        """Once no attempt runs."""
        if self._resources:
            self._resources.close()

    def _prepare(self, channel: Channel, stack: ExitStack) -> None:
        self.spec: RunSpec = channel.ask("spec")
        check_requirements(self.spec.requirements)
        self._cache = Cache(self.spec.repository, channel)
        self.project = project = self._cache.project.relayed(lines_to(self._notice))
        project.settings = self.spec.requirements.applied_to(project.settings)._replace(
            root=str(self._cache.folder / "worktrees")
        )
        self.work = self.spec.work.on_worker(project.settings.sandbox)
        name = os.urandom(6).hex()
        lock, self.folder = cache.runner_lock(project, name), cache.runner_folder(project, name)
        lock.acquire()
        stack.callback(lock.release)
        self.folder.mkdir(parents=True)
        stack.callback(files.delete, self.folder)
        start_module(cache.__name__, str(project.repo.common_dir), name)
        self._cache.mirror_refs(channel, self.folder)
        if self.work.provided or self.spec.local_files:
            self._fetch_files(channel)
        self._pool = WorkerPool(
            project, self.work, run=self.spec.run, name=f"{self.spec.name}-{name[:6]}",
            source=self.folder / "files", local_files=self.spec.local_files,
        )  # fmt: skip
        stack.callback(self._pool.close, tidy=True)

    def _fetch_files(self, channel: Channel) -> None:
        packed = self.folder / "files.tar.gz"
        channel.download(channel.ask("files"), packed)
        with tarfile.open(packed) as archive:
            # Setup's links may lead anywhere, and a client runs its code here in any case.
            archive.extraction_filter = lambda member, _: member.replace(
                uid=os.getuid(), gid=os.getgid(), uname="", gname=""
            )
            archive.extractall(self.folder / "files")
        packed.unlink()

    def _notice(self, message: str) -> None:
        self.notices.append(self.work.mask(message))


def run_attempt(runner: Runner, channel: Channel) -> None:
    """Raises Disconnected. Any other failure goes to the client."""
    try:
        attempt, trace = channel.ask("attempt")
        runner.open(channel)
        scratch = runner.folder / os.urandom(6).hex()
        scratch.mkdir()
        try:
            with (
                telemetry.continue_trace(trace),
                _Relay(runner, channel, scratch / "logs") as relay,
            ):
                control = Control(relay.hear, channel.cancel, relay.remaining_cost, relay.logs)
                result = runner.run(attempt, channel, control)
            _send_result(runner, channel, attempt, result, scratch / "result.bundle")
        finally:
            files.delete(scratch)
    except (RametError, OSError) as caught:
        error = from_os_error(caught) if isinstance(caught, OSError) else caught
        channel.ask("refuse", error.message, error.hint)


def _send_result(
    runner: Runner, channel: Channel, attempt: Attempt, result: Result, bundle: Path
) -> None:
    snapshot = find_snapshot(runner.project, result.snapshot) if result.snapshot else None
    if wants := {result.head, snapshot.commit if snapshot else attempt.base} - {attempt.base}:
        write_bundle(runner.project.repo, bundle, wants, [attempt.base])
        channel.upload(bundle)
    if result.fatal and not isinstance(result.fatal, PlanUsedUp):
        result = result._replace(fatal=RametError(result.fatal.message, result.fatal.hint))
    if channel.ask("finish", result, snapshot and snapshot.commit) and snapshot:
        delete_snapshot(runner.project, snapshot)


class _Relay:
    """Sends an attempt's events to the client and, while it is entered, what its logs gain."""

    def __init__(self, runner: Runner, channel: Channel, logs: Path) -> None:
        self._runner, self._channel, self.logs = runner, channel, logs
        self._offsets: dict[Path, int] = {}
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._follow, name="ramet-logs", daemon=True)

    def __enter__(self) -> "_Relay":
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._over.set()
        self._thread.join()
        self._send_logs()

    def hear(self, event: Event) -> None:
        if isinstance(event, Output):
            self._channel.show(event.text)
            return
        self._channel.tell("event", event.masked(self._runner.work.mask))
        if isinstance(event, Spent):  # Other attempts' cost limits depend on it.
            self._channel.flush()

    def remaining_cost(self) -> float | None:
        if not self._runner.spec.limits_cost:
            return None
        try:
            return float(self._channel.ask("remaining_cost"))
        except Disconnected:
            return 0.0

    def _follow(self) -> None:
        while not self._over.wait(_RELAY_SECONDS):
            try:
                self._send_logs()
            except Disconnected:
                return
            self._channel.flush()

    def _send_logs(self) -> None:
        for file in sorted(it for it in self.logs.rglob("*") if it.is_file()):
            size, name = file.stat().st_size, str(file.relative_to(self.logs))
            while (offset := self._offsets.get(file, 0)) < size:
                with file.open("rb") as log:
                    log.seek(offset)
                    chunk = log.read(CHUNK_BYTES)
                self._offsets[file] = offset + len(chunk)
                # Waiting for the client keeps a flood on this disk, and out of memory.
                send = self._channel.ask if len(chunk) > 1 << 14 else self._channel.tell
                send("log", name, chunk)
        try:
            while True:
                self._channel.tell("event", Message(self._runner.notices.popleft()))
        except IndexError:
            pass
