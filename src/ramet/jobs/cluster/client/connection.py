"""The client's connection to Dask. No call waits for ever, whatever has died."""

import asyncio
import gc
import logging
import os
import pkgutil
import queue
import ssl
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

import dask.config
import distributed
from dask.utils import parse_timedelta

from ramet.errors import InvalidInput, RametError, missing_extra
from ramet.jobs.cluster.protocol import TOPIC, Requirements, Ticket
from ramet.jobs.cluster.worker.tasks import (
    other_version,
    ramet_finish,
    ramet_heartbeat,
    ramet_inspect,
    ramet_item,
    ramet_stop,
)
from ramet.text import format_duration, printable
from ramet.version import __version__

POLL_SECONDS = 0.05
_LOOPBACK = "127.0.0.1"
_VERSION = "ramet.version:__version__"


class Start(NamedTuple):
    """Where a task has started."""

    address: str
    worker: str
    channel: str


class Submission(NamedTuple):
    future: Any
    starts: queue.SimpleQueue[Start]
    """A second one means that Dask has given the first worker up."""


class Cluster:
    def __init__(self, address: str, slots: int, cancel: threading.Event, stack: ExitStack) -> None:
        """`stack` closes it."""
        self.address = printable(address)
        self.patience = _seconds("ramet.patience", "60s")
        self.workers: dict[str, Any] = {}
        self._connect_seconds = _seconds("ramet.connect-timeout", "10s")
        self._id, self._cancel = os.urandom(8).hex(), cancel
        self._starts: dict[str, queue.SimpleQueue[Start]] = {}
        self._silent: set[str] = set()
        self._failure: RametError | None = None
        self._closing = threading.Event()
        stack.enter_context(_quiet())
        self._client: Any = self._connect(
            _start_local(slots, stack) if address == "local" else address
        )
        stack.callback(self._disconnect)
        self._client.subscribe_topic(TOPIC, self._on_start)

    def admit(self, requirements: Requirements, say: Callable[[str], None]) -> None:
        """Wait for a first worker, and raise unless all that are there can run the items."""
        started = time.monotonic()
        if not self.refresh():
            say(f"Waiting for a worker to join {self.address}.")
        while not self.workers and not self._cancel.wait(0.2):
            if not self.refresh() and time.monotonic() - started > self.patience:
                raise self._no_workers()
        self._require_same_version()
        for address, problem in self._ask_all(ramet_inspect, requirements).items():
            if isinstance(problem, Exception):
                problem = repr(problem), "See that worker's log."
            if problem:
                raise RametError(f"On the worker {self._name(address)}: {problem[0]}", problem[1])
        threading.Thread(target=self._send_heartbeats, name="cluster", daemon=True).start()

    @contextmanager
    def submitted(self, label: str) -> Iterator[Submission]:
        """A task that runs one item. Leaving the block drops it, which stops its processes."""
        self.require_alive()
        ticket = Ticket(f"ramet-{label}-{os.urandom(8).hex()}", self._id, self.patience)
        starts = self._starts[ticket.key] = queue.SimpleQueue()
        # Dask takes minutes to give up on a silent worker, and would send it more meanwhile.
        others = self.workers.keys() - self._silent if self._silent & self.workers.keys() else None
        placement = {"workers": list(others), "allow_other_workers": True} if others else {}
        try:
            future = self._client.submit(
                ramet_item, __version__, *ticket, key=ticket.key, **placement
            )
        except Exception:
            self.require_alive()
            raise
        try:
            yield Submission(future, starts)
        finally:
            del self._starts[ticket.key]
            future.release()

    def call(self, address: str, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        """Call a function on one worker, through the scheduler."""

        async def call() -> Any:
            return (await self._client.run(function, *arguments, workers=[address]))[address]

        return self._soon(call)

    def avoid(self, start: Start) -> None:
        """Prefer other workers, until this one answers again."""

        def answered(call: Future[Any]) -> None:
            if not call.cancelled() and not call.exception():
                self._silent.discard(start.address)

        self._silent.add(start.address)
        self.call(start.address, ramet_stop, start.channel).add_done_callback(answered)

    def require_alive(self) -> None:
        if self._client.status != "running":
            raise self._lost()
        if self._failure:
            raise self._failure

    def refresh(self) -> bool:
        """Ask the scheduler for its workers, and say whether there are any."""
        identity = self._answer(lambda: self._client.scheduler.identity(n_workers=-1))
        self.workers = identity["workers"]
        return bool(self.workers)

    def _connect(self, address: Any) -> Any:
        # An earlier Client, if collected while this one starts, deadlocks on Dask's loop lock.
        gc.collect()
        try:
            with warnings.catch_warnings(action="ignore"):  # Of versions, which we check ourselves.
                return distributed.Client(  # type: ignore[no-untyped-call]
                    address, timeout=self._connect_seconds, set_as_default=False, name="ramet"
                )
        except Exception as error:  # A bad address or certificate raises nearly anything.
            cause = error.__cause__ or error
            hint = (
                "Check that `dask scheduler` runs there. Give it like tcp://host:8786, or 'local'."
            )
            if str(address).startswith("tls:") or isinstance(cause, ssl.SSLError):
                hint = "Check the address, and distributed.comm.tls in Dask's configuration."
            reason = str(cause).rpartition(">: ")[2].rstrip(".") or "it does not answer"
            raise RametError(
                f"Cannot reach a Dask scheduler at {self.address}: {reason}.", hint
            ) from None

    def _disconnect(self) -> None:
        self._closing.set()
        if not self._failure:
            with suppress(RametError):
                self.refresh()
                self._ask_all(ramet_finish, self._id)
        with suppress(Exception):
            self._client.close(timeout=2)

    def _require_same_version(self) -> None:
        # A function of the standard library can be called where Ramet is missing too.
        async def of_scheduler() -> Any:
            with suppress(ImportError):
                return await self._client.run_on_scheduler(pkgutil.resolve_name, _VERSION)

        versions = {"The scheduler": self._answer(of_scheduler)}
        for address, found in self._ask_all(pkgutil.resolve_name, _VERSION).items():
            versions[f"The worker {self._name(address)}"] = found
        for who, found in versions.items():
            if found != __version__:
                raise other_version(who, found if isinstance(found, str) else None, __version__)

    def _ask_all(self, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        """Answers or exceptions by address. Workers that do not answer in time are left out."""
        calls = {address: self.call(address, function, *arguments) for address in self.workers}
        done = wait(calls.values(), self._connect_seconds).done
        answers = {key: it.exception() or it.result() for key, it in calls.items() if it in done}
        return {key: it for key, it in answers.items() if not isinstance(it, OSError)}

    def _answer(self, start: Callable[[], Any]) -> Any:
        pending, started = self._soon(start), time.monotonic()
        while not wait([pending], POLL_SECONDS).done:
            limit = self._connect_seconds if self._cancel.is_set() else self.patience
            if self._client.status != "running" or time.monotonic() - started > limit:
                pending.cancel()
                raise self._lost()
        try:
            return pending.result()
        except Exception as error:
            raise self._lost() from error

    def _soon(self, start: Callable[[], Any]) -> Future[Any]:
        async def call() -> Any:
            return await start()  # On its own loop, the client's methods are coroutines.

        if self._client.status != "running":
            raise self._lost()
        return asyncio.run_coroutine_threadsafe(call(), self._client.loop.asyncio_loop)

    def _send_heartbeats(self) -> None:
        had_workers_at = time.monotonic()
        try:
            while not self._closing.wait(self.patience / 6):
                self._soon(
                    lambda: self._client.run(
                        ramet_heartbeat, self._id, set(self._starts), on_error="ignore"
                    )
                )
                if self.refresh():
                    had_workers_at = time.monotonic()
                elif time.monotonic() - had_workers_at > self.patience:
                    raise self._no_workers()
        except RametError as error:
            self._failure = error

    def _on_start(self, event: tuple[float, list[str]]) -> None:
        key, *start = event[1]
        if starts := self._starts.get(key):
            starts.put(Start(*start))

    def _name(self, address: str) -> str:
        return printable(str(self.workers.get(address, {}).get("name", address)))

    def _lost(self) -> RametError:
        return RametError(
            f"The connection to the Dask scheduler at {self.address} was lost.",
            "Resume once it is back, or give `resume` another --cluster.",
        )

    def _no_workers(self) -> RametError:
        return RametError(
            f"Cluster {self.address} has had no workers for {format_duration(self.patience)}.",
            f"Start some with: dask worker {self.address}",
        )


def _start_local(slots: int, stack: ExitStack) -> Any:
    """In this process, so that it cannot outlive the run. Its keys keep other local users out."""
    try:
        security = distributed.Security.temporary()  # type: ignore[no-untyped-call]
    except ImportError:
        raise missing_extra("cluster", "--cluster local") from None
    # Dask opens an HTTP port even without a dashboard: by default 8787, on every interface.
    http = f"{_LOOPBACK}:0"
    with dask.config.set({f"distributed.{it}.http.routes": [] for it in ("scheduler", "worker")}):
        cluster = distributed.LocalCluster(  # type: ignore[no-untyped-call]
            n_workers=1, threads_per_worker=slots, processes=False, memory_limit=0,
            host=_LOOPBACK, protocol="tls://", security=security, silence_logs=False,
            dashboard_address=http, worker_dashboard_address=http,
            scheduler_kwargs={"dashboard": False},
        )  # fmt: skip
    return stack.enter_context(cluster)


@contextmanager
def _quiet() -> Iterator[None]:
    """Dask logs tracebacks for what Ramet reports in a line."""
    loggers = [logging.getLogger(name) for name in ("distributed", "tornado.application")]
    loggers += (logging.getLogger(f"distributed.{it}") for it in ("client", "worker", "scheduler"))
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def _seconds(key: str, default: str) -> float:
    value = dask.config.get(key, default)
    with suppress(ValueError, KeyError, TypeError, IndexError):
        if (seconds := float(parse_timedelta(value))) > 0:
            return seconds
    raise InvalidInput(
        f"Dask's setting {key} is {value!r}, which is no duration.", "Write it like 60s."
    )
