"""One worker process's share of one map: its brief, its files and its warm worktrees."""

import os
import tarfile
import threading
import time
from collections import deque
from contextlib import ExitStack, suppress
from dataclasses import replace

from ramet import files
from ramet.agents.catalogue import check_agent
from ramet.agents.sandbox import require_sandbox
from ramet.config.loading import load_settings
from ramet.errors import RametError
from ramet.git.runner import ANY_EXIT, Git
from ramet.process.detached import start_module
from ramet.workflow.cluster import cache
from ramet.workflow.cluster.brief import Brief, Needs
from ramet.workflow.cluster.cache import Cache
from ramet.workflow.cluster.line import Line
from ramet.workflow.engine.executor import MapJob
from ramet.workflow.engine.readiness import ready_environment
from ramet.workflow.runs import WORKTREE_PREFIX
from ramet.worktrees.environment import worktree_environment
from ramet.worktrees.model import Worktree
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
