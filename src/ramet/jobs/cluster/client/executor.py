"""The files that wait on the client for workers to fetch.

The client's side of one Dask task: it answers the worker, and checks what comes back.

Running items on a Dask cluster: one task an item, placed by Dask's scheduler.

A task carries no work, only a ticket. Once it has started, it asks the client for the item, and
for whatever its machine lacks. The client listens to one task for each item at a time, and only
the result that `run` returns is ever landed, so an item lands once however often it has run.
"""

import hashlib
import os
import queue
import re
import tarfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from distributed import KilledWorker

from ramet import files, telemetry
from ramet.errors import RametError, from_os_error
from ramet.git.repository import Repository
from ramet.jobs.cluster.bundles import BadBundle, take_bundle, write_bundle
from ramet.jobs.cluster.client.connection import POLL_SECONDS, Cluster, Start, Submission
from ramet.jobs.cluster.client.repository import (
    describe_origin,
    filters_in_use,
    require_portable,
    warn_of_what_stays,
)
from ramet.jobs.cluster.protocol import CHUNK_BYTES, Brief, Message, Needs, Parcel
from ramet.jobs.cluster.worker.tasks import ramet_exchange, ramet_stop
from ramet.jobs.model import ItemResult, ItemTask, MapJob
from ramet.text import count, format_size, printable
from ramet.workflow.engine.cluster import Disclosure
from ramet.workflow.engine.context import Session
from ramet.workflow.engine.sequence import Reporter
from ramet.workflow.format.step import Step
from ramet.workflow.runs import item_id, item_name
from ramet.worktrees.model import Worktree
from ramet.worktrees.snapshots.catalogue import import_snapshot


class Parcels:
    """A large one is made once, however many workers ask for it."""

    def __init__(self, repo: Repository, folder: Path) -> None:
        self._repo = repo
        self.folder = folder
        self._making: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._lock = threading.Lock()
        self.sent = self.received = 0
        """Bytes of bundles and files."""
        files.delete(folder)  # A killed client's.
        folder.mkdir(mode=0o700)

    def bundle(self, wants: Sequence[str], haves: Sequence[str]) -> Parcel:
        name = hashlib.sha256(repr((sorted(wants), sorted(haves))).encode()).hexdigest()
        return self._offer(name, lambda file: write_bundle(self._repo, file, wants, haves))

    def archive(
        self, tree: Path, provided: Sequence[str], home: Path, local: Sequence[str]
    ) -> Parcel:
        def write(file: Path) -> None:
            with tarfile.open(file, "w:gz", compresslevel=1) as archive:
                for path in provided:
                    if files.lstat(tree / path):
                        archive.add(tree / path, path)
                archive.dereference = True  # A local file's link leads nowhere on a worker.
                for path in local:
                    archive.add(home / path, path)

        return self._offer("files", write)

    def read(self, name: str, offset: int) -> bytes:
        with (self.folder / Path(name).name).open("rb") as file:
            file.seek(offset)
            chunk = file.read(CHUNK_BYTES)
        with self._lock:
            self.sent += len(chunk)
        return chunk

    def append(self, file: Path, chunk: bytes) -> None:
        with file.open("ab") as incoming:
            incoming.write(chunk)
        with self._lock:
            self.received += len(chunk)

    def close(self) -> None:
        files.delete(self.folder)

    def _offer(self, name: str, write: Callable[[Path], None]) -> Parcel:
        file = self.folder / name
        with self._lock:
            making = self._making[name]
        with making:
            if not file.exists():
                write(draft := file.with_suffix(".draft"))
                draft.rename(file)
            parcel = Parcel(name, file.stat().st_size, self.read(name, 0))
            if parcel.size == len(parcel.start):
                file.unlink()
        return parcel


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
            self._cluster.call(start.address, ramet_exchange, start.line, answers, 0)
            submission.future.exception(timeout=2)

    def _exchange(
        self, submission: Submission, start: Start, answers: dict[int, Any]
    ) -> list[Message]:
        cluster, called_at = self._cluster, time.monotonic()
        seconds = min(_LONGEST_CALL, cluster.patience / 4)
        call = cluster.call(start.address, ramet_exchange, start.line, answers, seconds)
        try:
            while True:
                if self._session.cancel.is_set() and not self._told_to_stop:
                    self._told_to_stop = True
                    cluster.call(start.address, ramet_stop, start.line)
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


# An item may be what kills its workers, by using up their memory.
_MOST_WORKERS_LOST = 3
_TRAVELLING_SETTINGS = (
    *("agent", "caches", "post_create", "pre_remove", "setup_timeout", "snapshot_limit_mb"),
    *("submodules", "untrusted"),
)


class ClusterExecutor:
    def __init__(self, session: Session, parent: Worktree, job: MapJob, slots: int) -> None:
        assert session.options.cluster is not None
        project = session.project
        self.slots = slots
        """Not lowered to the cluster's size: waiting tasks are work for workers that join later."""
        self._session = session
        require_portable(project, parent)
        self._disclosure = Disclosure(session, parent, job)
        brief = self._brief(parent)
        with ExitStack() as stack:
            self._parcels = parcels = Parcels(project.repo, session.directory / "parcels")
            stack.callback(parcels.close)
            self._cluster = Cluster(session.options.cluster, slots, session.cancel, stack)
            self._cluster.admit(brief.needs, session.say)
            self._resources = stack.pop_all()
        self._handlers: Handlers = {
            "brief": lambda: brief,
            "bundle": parcels.bundle,
            "files": lambda: parcels.archive(
                parent.path, job.provided, project.home, brief.local_files
            ),
            "read": parcels.read,
            "notice": project.notify,
        }
        workers = self._cluster.workers.values()
        threads = count(sum(worker["nthreads"] for worker in workers), "thread")
        session.say(f"Cluster {self._cluster.address}: {count(len(workers), 'worker')}, {threads}.")
        self._disclosure.announce()
        warn_of_what_stays(project)

    def run(self, task: ItemTask, reporter: Reporter) -> ItemResult:
        session = self._session
        task = task._replace(value=self._disclosure.masked(task.value, "an item"))
        for losses in range(1, _MOST_WORKERS_LOST + 1):
            attendant = Attendant(
                session, self._cluster, self._parcels, self._handlers, task, reporter
            )
            try:
                return attendant.attend()
            except OSError as error:
                raise from_os_error(error) from None
            except WorkerLost:
                if session.cancel.is_set():
                    return ItemResult("stopped", task.base)
                self._cluster.refresh()  # Raises if it is the scheduler that has gone.
            if losses < _MOST_WORKERS_LOST:
                session.say(f"{item_id(task.number)} lost {attendant.worker}. It will run again.")
        cause = f"It lost its worker {_MOST_WORKERS_LOST} times. Does it use up their memory?"
        return ItemResult("failed", task.base, error=cause)

    def close(self) -> None:
        self._resources.close()
        sent, received = map(format_size, (self._parcels.sent, self._parcels.received))
        self._session.say(f"Bundles and files: {sent} to workers, {received} back.")

    def _brief(self, parent: Worktree) -> Brief:
        session, disclosure = self._session, self._disclosure
        project, job = session.project, disclosure.job()
        settings = project.settings

        def agent_of(step: Step) -> str:
            return job.agent or ("claude" if step.kind == "claude" else settings.agent)

        nested = [it for step in job.steps for it in step.walk()]
        prompts = [step for step in nested if step.kind in ("claude", "agent")]
        # As in a local run, an agent that only a handler or a condition may call can be missing.
        certain = [
            step
            for step in prompts
            if step in job.steps
            and step.when is None
            and "PATH" not in {*step.env, *job.environment.values}
        ]
        agents = {it: settings.agents[it] for it in map(agent_of, prompts) if it in settings.agents}
        needs = Needs(
            {name: getattr(settings, name) for name in _TRAVELLING_SETTINGS} | {"agents": agents},
            sorted(set(map(agent_of, certain))),
            disclosure.mentioned(),
            filters_in_use(project, parent),
            job.sandbox,
        )
        return Brief(
            job,
            needs,
            describe_origin(project, parent, job.run, job.target),
            disclosure.withheld,
            disclosure.secrets,
            disclosure.files,
            limits_cost=session.options.max_cost is not None,
        )
