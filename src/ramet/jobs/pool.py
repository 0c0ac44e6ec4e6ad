"""Running attempts in warm worktrees. This machine and each worker of a cluster use one pool.

1. An idle worker is switched to the attempt's commit, which costs only what differs. A new one
   is made if none is idle.
2. The work runs there, once its dependencies are installed.
3. What it leaves is saved in a snapshot, because the next attempt will reset the tree.
4. The worker becomes idle again, unless the attempt has wrecked it.
"""

import itertools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

from ramet.agents.results import AgentUnavailable
from ramet.errors import RametError, from_os_error
from ramet.events import Listener
from ramet.jobs.model import Attempt, Control, Owner, Place, Result, Verdict, Work, job_id
from ramet.jobs.resume import Resumption
from ramet.process.threads import affordable
from ramet.project import Project
from ramet.worktrees.install import ready_environment
from ramet.worktrees.model import Worktree
from ramet.worktrees.workers import Worker

_CLOSED_AT_ONCE = 4

Fetch = Callable[[str, str | None], None]
"""Gets a commit into the repository. It is also told the commit at which the worker stands."""


class WorkerPool:
    """Threads share it, and each takes a worker of its own."""

    def __init__(
        self, project: Project, work: Work, *, run: str, name: str, source: Path,
        local_files: Sequence[str] = (),
    ) -> None:  # fmt: skip
        """Each worker gets the work's provided files and `local_files`, from `source`."""
        self._project, self._work, self._run, self._name = project, work, run, name
        self._source, self._local_files = source, local_files
        self._idle: list[tuple[Worker, str]] = []
        self._numbers = itertools.count(1)
        self._current = threading.local()
        """Holds the `cancel` of this thread's attempt, since a worker outlives its first one."""
        self._until_closed = ExitStack()
        self._until_closed.enter_context(project.repo.keep_git_running())

    def run(
        self, attempt: Attempt, control: Control, *,
        resumption: Resumption | None = None, fetch: Fetch | None = None,
    ) -> Result:  # fmt: skip
        self._current.cancel = control.cancel
        worker = self._take(resumption.commit if resumption else attempt.base, fetch)
        try:
            if resumption:
                resumption.enter(worker)
            bookmark = resumption.bookmark if resumption else None
            result = self._perform(worker, attempt, control, bookmark)
        except BaseException as error:
            with suppress(RametError, OSError):
                worker.close()
            if not isinstance(error, RametError):
                raise
            # The attempt has wrecked its tree, or left too much to save. Others get a new one.
            cause = self._work.mask(f"{error.message} {error.hint or ''}")
            return Result("failed", attempt.base, error=cause)
        if resumption:  # While no other attempt can have the worker, which its note still names.
            result = resumption.leave(result)
        self._idle.append((worker, result.head))
        return result

    def close(self, *, tidy: bool) -> None:
        """Once no attempt runs. Without `tidy`, the caller has the spares cleaned later."""
        with self._until_closed, ThreadPoolExecutor(_CLOSED_AT_ONCE) as threads:
            list(threads.map(lambda idle: self._close(idle[0], tidy), self._idle))

    def _perform(
        self, worker: Worker, attempt: Attempt, control: Control, bookmark: Path | None
    ) -> Result:
        project, work, tree = self._project.relayed(control.listener), self._work, worker.worktree
        worker.start_job(attempt.name)
        env = ready_environment(
            project, tree, work.ecosystems, control.cancel, env=worker.environment()
        )
        fatal = None
        try:
            place = Place(project, tree, env, bookmark, worker.changed_paths)
            verdict = work.perform(attempt, place, control)
        except AgentUnavailable as error:
            verdict, fatal = Verdict("stopped"), error
        if verdict.status == "ok" and not (tree.path / ".git").exists():
            verdict = Verdict("failed", "It deleted its own worktree.", verdict.output)
        saved = worker.save(attempt.name, keep_commits=verdict.status != "ok")
        snapshot, leftovers = (saved.id, saved.files) if saved else (None, [])
        return Result(
            verdict.status, worker.head(), snapshot, leftovers, verdict.output, verdict.error,
            fatal, verdict.conversation, verdict.prompt,
        )  # fmt: skip

    def _take(self, commit: str, fetch: Fetch | None) -> Worker:
        worker = head = None
        with suppress(IndexError):
            worker, head = self._idle.pop()
        try:
            if fetch:
                fetch(commit, head)
            if worker:
                worker.switch(commit)
            else:
                worker = Worker(
                    self._project, f"{self._name}-{next(self._numbers)}", commit, run=self._run,
                    local_files=(self._source, self._local_files), install=self._install_for_hook,
                )  # fmt: skip
                worker.provide(self._source, self._work.provided)
        except BaseException:
            if worker:
                self._close(worker, tidy=True)
            raise
        return worker

    def _install_for_hook(self, tree: Worktree) -> None:
        """`post_create` may need the dependencies. The attempt reports a failure to install."""
        if self._project.settings.post_create:
            with suppress(RametError):
                ready_environment(self._project, tree, self._work.ecosystems, self._current.cancel)

    def _close(self, worker: Worker, tidy: bool) -> None:
        try:
            worker.close(tidy=tidy)
        except (RametError, OSError) as caught:
            error = from_os_error(caught) if isinstance(caught, OSError) else caught
            self._project.notify(f"Warning: {worker.worktree.path} stays. {error.message}")


class LocalExecutor:
    """Runs attempts on this machine, where an interrupted one can go on from its bookmark."""

    def __init__(self, owner: Owner, work: Work, slots: int) -> None:
        self._owner, self._work, self.slots = owner, work, affordable(slots, owner.say)
        self._pool = WorkerPool(
            owner.project, work, run=owner.id, name=owner.worktree.name,
            source=owner.worktree.path,
        )  # fmt: skip

    def run(self, attempt: Attempt, listener: Listener) -> Result:
        owner = self._owner
        log_dir = owner.log_dir / job_id(attempt.job)
        control = Control(listener, owner.cancel, owner.remaining_cost, log_dir)
        return self._pool.run(attempt, control, resumption=Resumption(owner, self._work, attempt))

    def close(self) -> None:
        self._pool.close(tidy=False)
