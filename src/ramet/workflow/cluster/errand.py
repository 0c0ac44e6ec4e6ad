"""One item on a worker, from asking for it to handing in its result."""

import os
import threading
from pathlib import Path

from ramet import files, telemetry
from ramet.agents.results import Usage
from ramet.errors import RametError, from_os_error
from ramet.workflow.cluster.brief import CHUNK_BYTES
from ramet.workflow.cluster.bundles import write_bundle
from ramet.workflow.cluster.line import Disconnected, Line
from ramet.workflow.cluster.site import Site
from ramet.workflow.engine.executor import ItemResult, ItemTask, run_item
from ramet.workflow.engine.sequence import StepReport
from ramet.worktrees.snapshots.catalogue import delete_snapshot, find_snapshot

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
