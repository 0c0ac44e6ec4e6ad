"""One worker process's share of one map: its brief, its files and its warm worktrees.

One item on a worker, from asking for it to handing in its result.
"""

import os
import tarfile
import threading
import time
from collections import deque
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from ramet import files, telemetry
from ramet.agents.catalogue import check_agent
from ramet.agents.results import Usage
from ramet.agents.sandbox import require_sandbox
from ramet.config.loading import load_settings
from ramet.errors import RametError, from_os_error
from ramet.git.runner import ANY_EXIT, Git
from ramet.jobs.cluster.bundles import write_bundle
from ramet.jobs.cluster.protocol import CHUNK_BYTES, Brief, Needs
from ramet.jobs.cluster.worker import cache
from ramet.jobs.cluster.worker.cache import Cache
from ramet.jobs.cluster.worker.channel import Disconnected, Line
from ramet.jobs.model import ItemResult, ItemTask, MapJob, run_item
from ramet.process.detached import start_module
from ramet.workflow.engine.readiness import ready_environment
from ramet.workflow.engine.sequence import StepReport
from ramet.workflow.runs import WORKTREE_PREFIX
from ramet.worktrees.environment import worktree_environment
from ramet.worktrees.model import Worktree
from ramet.worktrees.snapshots.catalogue import delete_snapshot, find_snapshot
from ramet.worktrees.workers import Worker


def require_fit(needs: Needs) -> None:
    """Raise unless this machine can run the items."""
    root = cache.cache_root()
    git = Git.at_root(root)
    git.run("version")
    settings = needs.applied_to(load_settings(root, root, lambda message: None))
    for agent in needs.agents:
        check_agent(settings, agent)
    if needs.sandbox or settings.sandbox:
        require_sandbox()
    for name in needs.variables:
        if name not in os.environ:
            raise RametError(
                f"The items use {name}, which is private and was not sent.",
                f"Add --send {name}, or set it in each worker's environment.",
            )
    for name in needs.filters:
        if not git.run("config", "--get-regexp", rf"^filter\.{name}\.", ok=ANY_EXIT).ok:
            raise RametError(
                f"The git filter '{name}', which the repository uses, is not set up.",
                "Add it to each worker's own git config.",
            )


class Site:
    """Threads share it, and each takes a worktree of its own."""

    def __init__(self) -> None:
        self.heard_at = time.monotonic()
        self.notices: deque[str] = deque()
        """For the user. Whichever item runs passes them on."""
        self._idle: list[tuple[Worker, str]] = []
        self._opening = threading.Lock()
        self._turn = threading.local()
        """Of this thread's item, since a worktree outlives the item that it was made for."""
        self._resources: ExitStack | None = None

    def open(self, line: Line) -> None:
        with self._opening, ExitStack() as stack:
            if not self._resources:
                self._prepare(line, stack)
                self._resources = stack.pop_all()

    def take(self, line: Line, commit: str) -> Worker:
        """A worktree that stands at the commit."""
        self._turn.cancel = line.cancel
        worker = head = None
        with suppress(IndexError):
            worker, head = self._idle.pop()
        try:
            self._cache.obtain(line, self.folder, self.job.run, commit, head)
            if worker:
                worker.switch(commit)
                return worker
            name = f"{WORKTREE_PREFIX}{self.job.run}-{os.urandom(3).hex()}"
            sent = self.folder / "files"
            worker = Worker(
                self.project, name, commit, run=self.job.run,
                local_files=(sent, self.brief.local_files),
                install=self._install,
            )  # fmt: skip
            worker.provide(sent, self.job.provided)
        except BaseException:
            if worker:
                self.discard(worker)
            raise
        return worker

    def give_back(self, worker: Worker, head: str) -> None:
        self._idle.append((worker, head))

    def discard(self, worker: Worker) -> None:
        with suppress(RametError, OSError):  # The next map on this machine tries again.
            worker.close()

    def close(self) -> None:
        """Once no item runs."""
        while self._idle:
            self.discard(self._idle.pop()[0])
        if self._resources:
            self._resources.close()

    def _prepare(self, line: Line, stack: ExitStack) -> None:
        self.brief: Brief = line.ask("brief")
        require_fit(self.brief.needs)
        self.job = _with_own_values(self.brief)
        self._cache = Cache(self.brief.origin, line)
        self.project = project = self._cache.project.variant(self._notice)
        project.settings = self.brief.needs.applied_to(project.settings)._replace(
            root=str(self._cache.folder / "worktrees")
        )
        self.job = self.job._replace(sandbox=self.job.sandbox or project.settings.sandbox)
        name = os.urandom(6).hex()
        lock, self.folder = cache.site_lock(project, name), cache.site_folder(project, name)
        lock.acquire()
        stack.callback(lock.release)
        self.folder.mkdir(parents=True)
        stack.callback(files.delete, self.folder)
        start_module(cache.__name__, str(project.repo.common_dir), name)
        self._cache.mirror_refs(line, self.folder)
        if self.job.provided or self.brief.local_files:
            self._fetch_files(line)

    def _install(self, tree: Worktree) -> None:
        """Ahead of the `post_create` hook, which may need it. An item reports any failure."""
        if self.project.settings.post_create:
            with suppress(RametError):
                env = worktree_environment(self.project, tree)
                ready_environment(
                    self.project, tree.path, env, self.job.ecosystems, self._turn.cancel
                )

    def _fetch_files(self, line: Line) -> None:
        packed = self.folder / "files.tar.gz"
        line.download(line.ask("files"), packed)
        with tarfile.open(packed) as archive:
            # Setup's links may lead anywhere, and a client runs its code here in any case.
            archive.extraction_filter = lambda member, _: member.replace(
                uid=os.getuid(), gid=os.getgid(), uname="", gname=""
            )
            archive.extractall(self.folder / "files")
        packed.unlink()

    def _notice(self, message: str) -> None:
        self.notices.append(self.job.environment.mask(message))


def _with_own_values(brief: Brief) -> MapJob:
    environment = brief.job.environment
    own = {name: os.environ[name] for name in brief.withheld if name in os.environ}
    secrets = environment.secret_names | (own.keys() & brief.withheld_secrets)
    return brief.job._replace(
        environment=replace(environment, values={**environment.values, **own}, secret_names=secrets)
    )


_RELAY_SECONDS = 0.2


def run_errand(site: Site, line: Line) -> None:
    """Raises Disconnected. Any other failure goes to the client."""
    try:
        task, trace = line.ask("task")
        site.open(line)
        scratch = site.folder / os.urandom(6).hex()
        scratch.mkdir()
        try:
            with telemetry.continue_trace(trace), _Relay(site, line, scratch / "logs") as relay:
                result = _work(site, line, task, relay)
            _hand_in(site, line, task, result, scratch / "result.bundle")
        finally:
            files.delete(scratch)
    except (RametError, OSError) as caught:
        error = from_os_error(caught) if isinstance(caught, OSError) else caught
        line.ask("refuse", error.message, error.hint)


def _work(site: Site, line: Line, task: ItemTask, relay: "_Relay") -> ItemResult:
    worker = site.take(line, task.base)
    try:
        result = run_item(
            site.project, worker, site.job, task, relay, cancel=line.cancel, log_dir=relay.logs
        )
    except RametError as error:
        # The item has wrecked its tree, or left too much to save. Others get a new one.
        site.discard(worker)
        cause = site.job.environment.mask(f"{error.message} {error.hint or ''}")
        return ItemResult("failed", task.base, error=cause)
    except BaseException:
        site.discard(worker)
        raise
    site.give_back(worker, result.head)
    return result


def _hand_in(site: Site, line: Line, task: ItemTask, result: ItemResult, bundle: Path) -> None:
    snapshot = find_snapshot(site.project, result.snapshot) if result.snapshot else None
    if wants := {result.head, snapshot.commit if snapshot else task.base} - {task.base}:
        write_bundle(site.project.repo, bundle, wants, [task.base])
        line.upload(bundle)
    if result.fatal:
        result = result._replace(fatal=RametError(result.fatal.message, result.fatal.hint))
    if line.ask("finish", result, snapshot and snapshot.commit) and snapshot:
        delete_snapshot(site.project, snapshot)


class _Relay:
    """The item's Reporter. While it is entered, it also sends what the log files gain."""

    def __init__(self, site: Site, line: Line, logs: Path) -> None:
        self._site, self._line, self.logs = site, line, logs
        self._offsets: dict[Path, int] = {}
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._follow, name="ramet-logs", daemon=True)

    def __enter__(self) -> "_Relay":
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._over.set()
        self._thread.join()
        self._send_news()

    def step_started(self, number: int, total: int, label: str) -> None:
        self._line.tell("step_started", number, total, label)

    def step_ended(self, report: StepReport) -> None:
        self._line.tell("step_ended", report)

    def activity(self, line: str) -> None:
        self._line.tell("activity", line)

    def output(self, text: str) -> None:
        self._line.show(text)

    def spent(self, usage: Usage) -> None:
        self._line.tell("spent", usage)
        self._line.flush()

    def remaining_cost(self) -> float | None:
        if not self._site.brief.limits_cost:
            return None
        try:
            return float(self._line.ask("remaining_cost"))
        except Disconnected:
            return 0.0

    def _follow(self) -> None:
        while not self._over.wait(_RELAY_SECONDS):
            try:
                self._send_news()
            except Disconnected:
                return
            self._line.flush()

    def _send_news(self) -> None:
        for file in sorted(it for it in self.logs.rglob("*") if it.is_file()):
            size, name = file.stat().st_size, str(file.relative_to(self.logs))
            while (offset := self._offsets.get(file, 0)) < size:
                with file.open("rb") as log:
                    log.seek(offset)
                    chunk = log.read(CHUNK_BYTES)
                self._offsets[file] = offset + len(chunk)
                # Waiting for the client keeps a flood on this disk, and out of memory.
                send = self._line.ask if len(chunk) > 1 << 14 else self._line.tell
                send("log", name, chunk)
        try:
            while True:
                self._line.tell("notice", self._site.notices.popleft())
        except IndexError:
            pass
