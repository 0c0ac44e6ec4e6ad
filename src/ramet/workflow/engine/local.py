"""Running items on this machine: one worker a slot, each serving item after item."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from ramet.errors import RametError
from ramet.workflow.engine.context import Session
from ramet.workflow.engine.continuation import Continuation
from ramet.workflow.engine.executor import ItemResult, ItemTask, MapJob, run_item
from ramet.workflow.engine.readiness import ready_environment
from ramet.workflow.engine.sequence import Reporter
from ramet.workflow.runs import item_id
from ramet.worktrees.environment import worktree_environment
from ramet.worktrees.model import Worktree
from ramet.worktrees.workers import Worker

_CLOSED_AT_ONCE = 4


class LocalExecutor:
    def __init__(self, session: Session, parent: Worktree, job: MapJob, slots: int) -> None:
        self._session, self._parent, self._job = session, parent, job
        self._idle: list[Worker] = []
        self._made = 0
        self._lock = threading.Lock()
        self.slots = slots

    def run(self, task: ItemTask, reporter: Reporter) -> ItemResult:
        session = self._session
        continuation = Continuation(session, task)
        worker = self._worker_at(continuation.commit)
        try:
            continuation.enter(worker)
            result = run_item(
                session.project, worker, self._job, task, reporter, cancel=session.cancel,
                log_dir=session.log_dir / item_id(task.number), bookmark=continuation.bookmark,
            )  # fmt: skip
        except RametError as error:
            # The item has wrecked its tree, or left too much to save. Others get a new one.
            with suppress(RametError):
                worker.close()
            return ItemResult("failed", task.base, error=f"{error.message} {error.hint or ''}")
        except BaseException:
            worker.close()
            raise
        result = continuation.leave(result)
        self._idle.append(worker)
        return result

    def close(self) -> None:
        with ThreadPoolExecutor(_CLOSED_AT_ONCE) as pool:
            list(pool.map(self._close, self._idle))

    def _close(self, worker: Worker) -> None:
        try:
            worker.close(tidy=False)
        except RametError as error:
            self._session.say(f"Warning: {worker.worktree.path} stays. {error.message}")

    def _install(self, tree: Worktree) -> None:
        """Ahead of the `post_create` hook, which may need it. An item reports any failure."""
        project, cancel = self._session.project, self._session.cancel
        with suppress(RametError):
            env = worktree_environment(project, tree)
            ready_environment(project, tree.path, env, self._job.ecosystems, cancel)

    def _worker_at(self, commit: str) -> Worker:
        with self._lock:
            worker = self._idle.pop() if self._idle else None
            self._made += worker is None
            name = f"{self._parent.name}-{self._made}"
        try:
            if worker:
                worker.switch(commit)
            else:
                project = self._session.project
                install = self._install if project.settings.post_create else None
                worker = Worker(project, name, commit, run=self._session.id, install=install)
                worker.provide(self._parent.path, self._job.provided)
        except BaseException:
            if worker:
                self._close(worker)
            raise
        return worker
