"""Running attempts on a Dask cluster: one task for each, placed by Dask's scheduler.

1. The client submits a task that carries only a ticket, because the scheduler keeps its arguments.
2. Once started, the task asks the client for its attempt, and for whatever its machine lacks.
   `RemoteAttempt` answers, and `Transfers` holds the files that are asked for.
3. The result comes back as a bundle, which is checked before the repository takes it in.
4. If the worker is lost, a new task takes over. The client listens to one task for each attempt,
   and only the result that `run` returns is landed, so a job lands once however often it ran.
"""

import hashlib
import os
import queue
import re
import tarfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import wait
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from distributed import KilledWorker

from ramet import files, telemetry
from ramet.agents.results import PlanUsedUp
from ramet.errors import RametError, from_os_error
from ramet.events import Activity, Listener
from ramet.git.repository import Repository
from ramet.jobs.cluster.bundles import BadBundle, take_bundle, write_bundle
from ramet.jobs.cluster.client.connection import POLL_SECONDS, Cluster, Start, Submission
from ramet.jobs.cluster.client.repository import (
    describe_repository,
    filters_in_use,
    require_portable,
    warn_of_what_stays,
)
from ramet.jobs.cluster.protocol import CHUNK_BYTES, Download, Message, Requirements, RunSpec
from ramet.jobs.cluster.worker.tasks import ramet_exchange, ramet_stop
from ramet.jobs.model import Attempt, Owner, Result, Work, job_id
from ramet.text import count, format_size, printable
from ramet.worktrees.snapshots.catalogue import import_snapshot

_LONGEST_CALL = 5.0
_SECONDS_TO_STOP = 15.0
# An item may be what kills its workers, by using up their memory.
_MOST_WORKERS_LOST = 3
_TRAVELLING_SETTINGS = (
    *("agent", "caches", "post_create", "pre_remove", "setup_timeout", "snapshot_limit_mb"),
    *("submodules", "untrusted"),
)

Handlers = dict[str, Callable[..., Any]]


class Transfers:
    """The files that workers fetch and send. A large one is made once, however many ask for it."""

    def __init__(self, repo: Repository, folder: Path) -> None:
        self._repo = repo
        self.folder = folder
        self._making: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._lock = threading.Lock()
        self.sent = self.received = 0
        """Bytes of bundles and files."""
        files.delete(folder)  # A killed client may have left it.
        folder.mkdir(mode=0o700)

    def bundle(self, wants: Sequence[str], haves: Sequence[str]) -> Download:
        name = hashlib.sha256(repr((sorted(wants), sorted(haves))).encode()).hexdigest()
        return self._offer(name, lambda file: write_bundle(self._repo, file, wants, haves))

    def archive(
        self, tree: Path, provided: Sequence[str], home: Path, local: Sequence[str]
    ) -> Download:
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

    def _offer(self, name: str, write: Callable[[Path], None]) -> Download:
        file = self.folder / name
        with self._lock:
            making = self._making[name]
        with making:
            if not file.exists():
                write(draft := file.with_suffix(".draft"))
                draft.rename(file)
            download = Download(name, file.stat().st_size, self.read(name, 0))
            if download.size == len(download.start):
                file.unlink()
        return download


class WorkerLost(Exception):
    """A worker died or fell silent. Its result is ignored, even if it comes back."""


class RemoteAttempt:
    """The client's side of one Dask task: it answers the worker, and checks what comes back."""

    def __init__(
        self, owner: Owner, cluster: Cluster, transfers: Transfers, shared: Handlers,
        attempt: Attempt, listener: Listener,
    ) -> None:  # fmt: skip
        self._owner, self._cluster, self._attempt = owner, cluster, attempt
        self._incoming = transfers.folder / f"result-{os.urandom(8).hex()}"
        self._result: Result | None = None
        self._told_to_stop = False
        self.worker = "its worker"
        trace = telemetry.current_trace()
        self._handlers: Handlers = {
            **shared,
            "attempt": lambda: (attempt, trace),
            "event": listener,
            "remaining_cost": owner.remaining_cost,
            "log": self._log,
            "write": lambda chunk: transfers.append(self._incoming, chunk),
            "finish": self._finish,
            "refuse": self._refuse,
        }
        self._listener = listener

    def run(self) -> Result:
        """Raises WorkerLost."""
        try:
            with self._cluster.submitted(job_id(self._attempt.job)) as submission:
                if start := self._await_start(submission):
                    self.worker = f"the worker {printable(start.worker)}"
                    self._answer(submission, start)
        finally:
            self._incoming.unlink(missing_ok=True)
        return self._result or Result("stopped", self._attempt.base)

    def _await_start(self, submission: Submission) -> Start | None:
        self._listener(Activity("waiting for a worker"))
        while not self._owner.cancel.is_set():
            with suppress(queue.Empty):
                return submission.starts.get(timeout=POLL_SECONDS)
            self._cluster.require_alive()
            if submission.future.done():
                raise self._failure(submission)
        return None

    def _answer(self, submission: Submission, start: Start) -> None:
        self._listener(Activity(f"starting on {printable(start.worker)}"))
        answers: dict[int, Any] = {}
        while not self._result:
            messages, answers = self._exchange(submission, start, answers), {}
            for number, subject, arguments in messages:
                answer = self._handlers[subject](*arguments)
                if number is not None:
                    answers[number] = answer
        # The result is safe. With the worker's thread free again, Dask sends the next item there.
        with suppress(Exception):
            self._cluster.call(start.address, ramet_exchange, start.channel, answers, 0)
            submission.future.exception(timeout=2)

    def _exchange(
        self, submission: Submission, start: Start, answers: dict[int, Any]
    ) -> list[Message]:
        cluster, called_at = self._cluster, time.monotonic()
        seconds = min(_LONGEST_CALL, cluster.patience / 4)
        call = cluster.call(start.address, ramet_exchange, start.channel, answers, seconds)
        try:
            while True:
                if self._owner.cancel.is_set() and not self._told_to_stop:
                    self._told_to_stop = True
                    cluster.call(start.address, ramet_stop, start.channel)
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
        file = self._owner.log_dir / job_id(self._attempt.job) / os.path.basename(name)
        file.parent.mkdir(exist_ok=True)
        with file.open("ab") as log:
            log.write(chunk)

    def _refuse(self, message: str, hint: str | None) -> None:
        self._result = Result("stopped", self._attempt.base, fatal=self._located(message, hint))

    def _located(self, message: str, hint: str | None) -> RametError:
        return RametError(f"On {self.worker}: {message}", hint)

    def _finish(self, result: Result, snapshot: str | None) -> bool:
        """Says whether the worker may forget its snapshot."""
        if result.fatal and not isinstance(result.fatal, PlanUsedUp):
            result = result._replace(fatal=self._located(result.fatal.message, result.fatal.hint))
        try:
            self._result = self._verified(result, snapshot)
        except BadBundle as error:
            cause = f"What {self.worker} sent back was refused. {error.message}"
            self._result = Result("failed", self._attempt.base, error=cause)
            return False
        return True

    def _verified(self, result: Result, snapshot: str | None) -> Result:
        project, base = self._owner.project, self._attempt.base
        if wants := {result.head, snapshot or base} - {base}:
            named = all(re.fullmatch(f"[0-9a-f]{{{len(base)}}}", oid) for oid in wants)
            if not (named and self._incoming.exists()):
                raise BadBundle("It names commits that it does not hold.")
            take_bundle(project.repo, self._incoming, wants, [base])
        name = self._attempt.name
        result = result._replace(snapshot=snapshot and import_snapshot(project, snapshot, name).id)
        # An item may amend its base, as it may locally, but not bring another history.
        if wants and result.status == "ok" and not project.repo.merge_base(base, result.head):
            cause = "Its commits share no history with the commit that it started from."
            return result._replace(status="failed", error=cause)
        return result


class ClusterExecutor:
    def __init__(
        self, owner: Owner, work: Work, slots: int, address: str, *, agents: Collection[str],
        optional_agents: Collection[str], variables: list[str], local_files: list[str],
        conceal: Callable[[Any], Any],
    ) -> None:  # fmt: skip
        """Workers must have `agents` and `variables`. `conceal` takes secrets out of a value."""
        project, parent, settings = owner.project, owner.worktree, owner.project.settings
        self.slots = slots
        """Not lowered to the cluster's size: waiting tasks are work for workers that join later."""
        self._owner, self._conceal = owner, conceal
        require_portable(project, parent)
        defined = {
            name: it for name, it in settings.agents.items() if name in (*agents, *optional_agents)
        }
        requirements = Requirements(
            {name: getattr(settings, name) for name in _TRAVELLING_SETTINGS} | {"agents": defined},
            sorted(agents), variables, filters_in_use(project, parent), owner.sandbox,
        )  # fmt: skip
        spec = RunSpec(
            owner.id, parent.name, work, requirements,
            describe_repository(project, parent, owner.id, owner.target), local_files,
            limits_cost=owner.remaining_cost() is not None,
        )  # fmt: skip
        with ExitStack() as stack:
            # Earlier versions use this name too, so what a killed one left there is deleted.
            self._transfers = transfers = Transfers(project.repo, owner.directory / "parcels")
            stack.callback(transfers.close)
            self._cluster = Cluster(address, slots, owner.cancel, stack)
            self._cluster.admit(spec.requirements, owner.say)
            self._resources = stack.pop_all()
        self._handlers: Handlers = {
            "spec": lambda: spec,
            "bundle": transfers.bundle,
            "files": lambda: transfers.archive(
                parent.path, work.provided, project.home, spec.local_files
            ),
            "read": transfers.read,
        }
        workers = self._cluster.workers.values()
        threads = count(sum(worker["nthreads"] for worker in workers), "thread")
        owner.say(f"Cluster {self._cluster.address}: {count(len(workers), 'worker')}, {threads}.")
        warn_of_what_stays(project)

    def run(self, attempt: Attempt, listener: Listener) -> Result:
        owner = self._owner
        attempt = attempt._replace(value=self._conceal(attempt.value))
        for losses in range(1, _MOST_WORKERS_LOST + 1):
            remote = RemoteAttempt(
                owner, self._cluster, self._transfers, self._handlers, attempt, listener
            )
            try:
                return remote.run()
            except OSError as error:
                raise from_os_error(error) from None
            except WorkerLost:
                if owner.cancel.is_set():
                    return Result("stopped", attempt.base)
                self._cluster.refresh()  # Raises if it is the scheduler that has gone.
            if losses < _MOST_WORKERS_LOST:
                owner.say(f"{job_id(attempt.job)} lost {remote.worker}. It will run again.")
        cause = f"It lost its worker {_MOST_WORKERS_LOST} times. Does it use up their memory?"
        return Result("failed", attempt.base, error=cause)

    def close(self) -> None:
        self._resources.close()
        sent, received = map(format_size, (self._transfers.sent, self._transfers.received))
        self._owner.say(f"Bundles and files: {sent} to workers, {received} back.")
