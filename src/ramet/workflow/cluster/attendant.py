"""The client's side of one Dask task: it answers the worker, and checks what comes back."""

import os
import queue
import re
import time
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import suppress
from typing import Any

from distributed import KilledWorker

from ramet import telemetry
from ramet.errors import RametError
from ramet.text import printable
from ramet.workflow.cluster import remote
from ramet.workflow.cluster.brief import Message
from ramet.workflow.cluster.bundles import BadBundle, take_bundle
from ramet.workflow.cluster.connection import POLL_SECONDS, Cluster, Start, Submission
from ramet.workflow.cluster.parcels import Parcels
from ramet.workflow.engine.context import Session
from ramet.workflow.engine.executor import ItemResult, ItemTask
from ramet.workflow.engine.sequence import Reporter
from ramet.workflow.runs import item_id, item_name
from ramet.worktrees.snapshots.catalogue import import_snapshot

Handlers = dict[str, Callable[..., Any]]

_LONGEST_CALL = 5.0
_SECONDS_TO_STOP = 15.0


class WorkerLost(Exception):
    """Nothing more is taken from it, even if it comes back."""


class Attendant:
    def __init__(
        self, session: Session, cluster: Cluster, parcels: Parcels, shared: Handlers,
        task: ItemTask, reporter: Reporter,
    ) -> None:  # fmt: skip
        self._session, self._cluster, self._task = session, cluster, task
        self._incoming = parcels.folder / f"result-{os.urandom(8).hex()}"
        self._result: ItemResult | None = None
        self._told_to_stop = False
        self.worker = "its worker"
        trace = telemetry.current_trace()
        self._handlers: Handlers = {
            **shared,
            "task": lambda: (task, trace),
            "step_started": reporter.step_started,
            "step_ended": reporter.step_ended,
            "activity": reporter.activity,
            "output": reporter.output,
            "spent": reporter.spent,
            "remaining_cost": reporter.remaining_cost,
            "log": self._log,
            "write": lambda chunk: parcels.append(self._incoming, chunk),
            "finish": self._finish,
            "refuse": self._refuse,
        }
        self._show = reporter.activity

    def attend(self) -> ItemResult:
        """Raises WorkerLost."""
        try:
            with self._cluster.submitted(item_id(self._task.number)) as submission:
                if start := self._await_start(submission):
                    self.worker = f"the worker {printable(start.worker)}"
                    self._converse(submission, start)
        finally:
            self._incoming.unlink(missing_ok=True)
        return self._result or ItemResult("stopped", self._task.base)

    def _await_start(self, submission: Submission) -> Start | None:
        self._show("waiting for a worker")
        while not self._session.cancel.is_set():
            with suppress(queue.Empty):
                return submission.starts.get(timeout=POLL_SECONDS)
            self._cluster.require_alive()
            if submission.future.done():
                raise self._failure(submission)
        return None

    def _converse(self, submission: Submission, start: Start) -> None:
        self._show(f"starting on {printable(start.worker)}")
        answers: dict[int, Any] = {}
        while not self._result:
            messages, answers = self._exchange(submission, start, answers), {}
            for number, subject, arguments in messages:
                answer = self._handlers[subject](*arguments)
                if number is not None:
                    answers[number] = answer
        # The result is safe. With the worker's thread free again, Dask sends the next item there.
        with suppress(Exception):
            self._cluster.call(start.address, remote.ramet_exchange, start.line, answers, 0)
            submission.future.exception(timeout=2)

    def _exchange(
        self, submission: Submission, start: Start, answers: dict[int, Any]
    ) -> list[Message]:
        cluster, called_at = self._cluster, time.monotonic()
        seconds = min(_LONGEST_CALL, cluster.patience / 4)
        call = cluster.call(start.address, remote.ramet_exchange, start.line, answers, seconds)
        try:
            while True:
                if self._session.cancel.is_set() and not self._told_to_stop:
                    self._told_to_stop = True
                    cluster.call(start.address, remote.ramet_stop, start.line)
                if wait([call], POLL_SECONDS).done:
                    break
                cluster.require_alive()
                limit = _SECONDS_TO_STOP if self._told_to_stop else cluster.patience
                if not submission.starts.empty() or time.monotonic() - called_at > limit:
                    cluster.avoid(start)
                    raise WorkerLost
        finally:
            call.cancel()
        messages: list[Message] | None = None if call.exception() else call.result()
        if messages is None:
            raise self._failure(submission)
        return messages

    def _failure(self, submission: Submission) -> Exception:
        """Why the task has ended without a result."""
        try:
            error = submission.future.exception(timeout=0.5)
        except Exception:
            return WorkerLost()
        if not isinstance(error, Exception) or isinstance(error, KilledWorker):
            return WorkerLost()
        if isinstance(error, RametError):
            return error
        return RametError(f"The item's task failed on {self.worker}: {error!r}", "See its log.")

    def _log(self, name: str, chunk: bytes) -> None:
        file = self._session.log_dir / item_id(self._task.number) / os.path.basename(name)
        file.parent.mkdir(exist_ok=True)
        with file.open("ab") as log:
            log.write(chunk)

    def _refuse(self, message: str, hint: str | None) -> None:
        self._result = ItemResult("stopped", self._task.base, fatal=self._located(message, hint))

    def _located(self, message: str, hint: str | None) -> RametError:
        return RametError(f"On {self.worker}: {message}", hint)

    def _finish(self, result: ItemResult, snapshot: str | None) -> bool:
        """Says whether the worker may forget its snapshot."""
        if result.fatal:
            result = result._replace(fatal=self._located(result.fatal.message, result.fatal.hint))
        try:
            self._result = self._verified(result, snapshot)
        except BadBundle as error:
            cause = f"What {self.worker} sent back was refused. {error.message}"
            self._result = ItemResult("failed", self._task.base, error=cause)
            return False
        return True

    def _verified(self, result: ItemResult, snapshot: str | None) -> ItemResult:
        project, base = self._session.project, self._task.base
        if wants := {result.head, snapshot or base} - {base}:
            named = all(re.fullmatch(f"[0-9a-f]{{{len(base)}}}", oid) for oid in wants)
            if not (named and self._incoming.exists()):
                raise BadBundle("It names commits that it does not hold.")
            take_bundle(project.repo, self._incoming, wants, [base])
        name = item_name(self._session.id, self._task.number)
        result = result._replace(snapshot=snapshot and import_snapshot(project, snapshot, name).id)
        # An item may amend its base, as it may locally, but not bring another history.
        if wants and result.status == "ok" and not project.repo.merge_base(base, result.head):
            cause = "Its commits share no history with the commit that it started from."
            return result._replace(status="failed", error=cause)
        return result
