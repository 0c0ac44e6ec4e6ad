"""All that Dask calls on a worker: the task that runs an item, and the client's calls beside it.

A client that has died cannot say stop. So an item also ends when Dask has dropped its task, when
the worker closes, or when the client has been silent for too long.
"""

import asyncio
import logging
import os
import threading
import time
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from distributed import Worker, get_worker

from ramet import version
from ramet.errors import RametError, from_os_error
from ramet.jobs.cluster.protocol import TOPIC, Message, Requirements, Ticket
from ramet.jobs.cluster.worker.channel import Channel, Disconnected
from ramet.jobs.cluster.worker.runner import Runner, check_requirements, run_attempt
from ramet.process.threads import affordable

_WATCH_SECONDS = 0.1

_channels: dict[str, Channel] = {}
_runners: dict[str, Runner] = {}
_users = Counter[Runner]()
_lock = threading.Lock()


def ramet_item(expected_version: str, *fields: Any) -> None:
    """The Dask task. Its name and first argument must stay the same in all versions."""
    worker = get_worker()
    if version.__version__ != expected_version:
        raise other_version(f"The worker {worker.name}", version.__version__, expected_version)
    _allow_open_files(worker.state.nthreads)
    ticket, name = Ticket(*fields), os.urandom(8).hex()
    channel = _channels[name] = Channel(ticket.key, worker.loop.asyncio_loop)  # type: ignore[attr-defined]
    threading.Thread(target=_watch, args=(worker, ticket, channel), daemon=True).start()
    try:
        with _runner(ticket) as runner, suppress(Disconnected):
            worker.log_event(TOPIC, [ticket.key, worker.address, str(worker.name), name])
            run_attempt(runner, channel)
    finally:
        channel.cut()
        del _channels[name]


@cache
def _allow_open_files(threads: int) -> None:
    """Dask decides how many items run at once, so a limit that stays too low is only logged."""
    if (possible := affordable(threads, lambda _: None)) < threads:
        logging.getLogger("distributed.worker").warning(
            "The limit on open files allows %d Ramet items at once, but this worker has %d "
            "threads. Raise `ulimit -n`, or lower --nthreads.", possible, threads,
        )  # fmt: skip


def other_version(who: str, theirs: str | None, ours: str) -> RametError:
    return RametError(
        f"{who} has {f'Ramet {theirs}' if theirs else 'no Ramet'}, and this is Ramet {ours}.",
        "Install the same version there, with the 'cluster' extra, and restart it.",
    )


async def ramet_inspect(requirements: Requirements) -> tuple[str, str | None] | None:
    """Why this worker cannot run the items, if so."""
    try:
        await asyncio.to_thread(check_requirements, requirements)
    except (RametError, OSError) as caught:
        error = from_os_error(caught) if isinstance(caught, OSError) else caught
        return error.message, error.hint
    return None


async def ramet_exchange(name: str, answers: dict[int, Any], wait: float) -> list[Message] | None:
    channel = _channels.get(name)
    return await channel.exchange(answers, wait) if channel else None


def ramet_stop(name: str) -> None:
    if channel := _channels.get(name):
        channel.cancel.set()


def ramet_heartbeat(client: str, keys: Collection[str]) -> None:
    """The client is there, and still waits for these tasks."""
    channels = [channel for channel in list(_channels.values()) if channel.key in keys]
    for listener in (*channels, _runners.get(client)):
        if listener:
            listener.heard_at = time.monotonic()


async def ramet_finish(client: str) -> None:
    for _ in range(100):  # The last task may still be on its way out.
        if await asyncio.to_thread(_close_if_idle, client):
            return
        await asyncio.sleep(0.05)


def _watch(worker: Worker, ticket: Ticket, channel: Channel) -> None:
    while not channel.is_cut:
        # The scheduler drops the tasks of a client whose connection has closed.
        task = worker.state.tasks.get(ticket.key)
        if (
            task is None
            or task.state == "cancelled"
            or worker.status.name in ("closing", "closed", "failed")
            or time.monotonic() - channel.heard_at > ticket.patience
        ):
            channel.cut()
        time.sleep(_WATCH_SECONDS)


@contextmanager
def _runner(ticket: Ticket) -> Iterator[Runner]:
    with _lock:
        if not (runner := _runners.get(ticket.client)):
            runner = _runners[ticket.client] = Runner()
            threading.Thread(
                target=_close_after_silence, args=(ticket, runner), daemon=True
            ).start()
        _users[runner] += 1
    try:
        yield runner
    finally:
        with _lock:
            _users[runner] -= 1


def _close_after_silence(ticket: Ticket, runner: Runner) -> None:
    while _runners.get(ticket.client) is runner:
        if time.monotonic() - runner.heard_at > ticket.patience:
            _close_if_idle(ticket.client)
        time.sleep(1)


def _close_if_idle(client: str) -> bool:
    with _lock:
        if not (runner := _runners.get(client)):
            return True
        if _users[runner]:
            return False
        del _runners[client], _users[runner]
    runner.close()
    return True


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Leave out the client's calls, each of which Dask would log."""
    return not record.getMessage().startswith("Run out-of-band function 'ramet_")


logging.getLogger("distributed.worker").addFilter(_is_worth_logging)
