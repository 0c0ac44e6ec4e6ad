"""Running the chosen installs side by side."""

import os
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple
from zlib import crc32

from ramet.errors import RametError, from_os_error
from ramet.events import Install
from ramet.process.environment import with_tag
from ramet.process.tracking import stop_tagged
from ramet.project import Project
from ramet.setup.detect.scan import Ecosystem
from ramet.setup.install.installer import Installer
from ramet.setup.install.tidy import changed_paths, tidy_up
from ramet.setup.shared.watch import undoing_changes
from ramet.text import printable, some

_MOST_AT_ONCE = 4

State = Literal["started", "ran", "skipped", "failed"]


class SetupResult(NamedTuple):
    """The first three hold labels of ecosystems."""

    ran: list[str]
    skipped: list[str]
    failed: list[str]
    messages: list[str]

    @property
    def ok(self) -> bool:
        return not self.failed

    def to_dict(self) -> dict[str, Any]:
        return {"success": self.ok, **self._asdict()}


def install(
    project: Project,
    tree: Path,
    ecosystems: Sequence[Ecosystem],
    env: Mapping[str, str],
    cancel: threading.Event | None = None,
) -> SetupResult:
    """Install what is not already there and intact. One failure does not stop the rest."""
    if not ecosystems:
        return SetupResult([], [], [], [])
    tree = tree.resolve()
    batch = _Batch(project, cancel)
    tag = f"setup-{crc32(os.fsencode(tree)):08x}"
    env = with_tag(env, tag)
    with project.store.lock(tag).held():
        installers = (Installer(project, tree, ecosystem, env) for ecosystem in ecosystems)
        pending = [installer for installer in installers if batch.needs(installer)]
        changed: list[str] = []
        if pending:
            stop_tagged(tag)  # The installs of a Ramet that was killed may still be writing.
            before = changed_paths(tree)
            try:
                with undoing_changes(project, tree):
                    batch.run(pending)
            finally:
                changed = tidy_up(tree, [it.ecosystem for it in pending], before)
                for installer in batch.finished:
                    installer.mark_done()
    outcomes = [batch.outcomes[ecosystem.label] for ecosystem in ecosystems]
    messages = [outcome.text for outcome in outcomes]
    if changed:
        messages.append(f"Set-up changed files that git does not ignore: {some(changed)}")
        project.notify(messages[-1])

    def labels(state: str) -> list[str]:
        return [outcome.ecosystem for outcome in outcomes if outcome.state == state]

    return SetupResult(labels("ran"), labels("skipped"), labels("failed"), messages)


class _Stop(threading.Event):
    """Set by Ctrl-C here, or through the caller's own event."""

    def __init__(self, outer: threading.Event | None) -> None:
        super().__init__()
        self._outer = outer

    def is_set(self) -> bool:
        return super().is_set() or (self._outer is not None and self._outer.is_set())


class _Batch:
    def __init__(self, project: Project, cancel: threading.Event | None) -> None:
        self.outcomes: dict[str, Install] = {}
        self.finished: list[Installer] = []
        self._project = project
        self._stop = _Stop(cancel)

    def needs(self, installer: Installer) -> bool:
        ecosystem = installer.ecosystem
        try:
            if not ecosystem.recipe.steps:
                self._report(ecosystem, "skipped", f"{ecosystem.description}.")
            elif installer.is_current():
                self._report(ecosystem, "skipped", "already installed and unchanged.")
        except (RametError, OSError) as error:
            self._fail(ecosystem, error)
        return ecosystem.label not in self.outcomes

    def run(self, installers: list[Installer]) -> None:
        from concurrent.futures import ThreadPoolExecutor

        lanes: dict[tuple[str, str], list[Installer]] = {}
        for installer in installers:
            ecosystem = installer.ecosystem
            # Deno writes to `node_modules` too.
            kind = "Node.js" if ecosystem.name == "Deno" else ecosystem.name
            lanes.setdefault((ecosystem.directory, kind), []).append(installer)
        with ThreadPoolExecutor(_MOST_AT_ONCE) as pool:
            try:
                list(pool.map(lambda lane: list(map(self._install, lane)), lanes.values()))
            finally:
                self._stop.set()

    def _install(self, installer: Installer) -> None:
        ecosystem, started = installer.ecosystem, time.monotonic()
        if self._stop.is_set():
            self._report(ecosystem, "failed", "cancelled before it started.")
            return
        self._report(ecosystem, "started", ecosystem.command)
        try:
            installer.install(self._stop)
        except (RametError, OSError) as error:
            self._fail(ecosystem, error)
        else:
            self.finished.append(installer)
            self._report(ecosystem, "ran", f"installed in {time.monotonic() - started:.1f} s.")

    def _fail(self, ecosystem: Ecosystem, error: RametError | OSError) -> None:
        error = from_os_error(error) if isinstance(error, OSError) else error
        self._report(ecosystem, "failed", "\n".join(filter(None, (error.message, error.hint))))

    def _report(self, ecosystem: Ecosystem, state: State, text: str) -> None:
        event = Install(ecosystem.label, state, f"{printable(ecosystem.label)}: {text}")
        self.outcomes[ecosystem.label] = event
        self._project.emit(event)
