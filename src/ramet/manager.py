"""The worktree commands, for Python programs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ramet.config.settings import OnConflict, SetupMode, parse_setup_mode
from ramet.service import agents, manage, remove, status
from ramet.service.agents import AgentStatus
from ramet.service.create import NewRequest, new
from ramet.service.manage import Collection
from ramet.service.merge import (
    Checked,
    CheckRequest,
    Collision,
    MergeRequest,
    Outcome,
    Strategy,
    check_worktrees,
    forecast,
    merge_worktrees,
)
from ramet.service.project import (
    Notify,
    Project,
    Worktree,
    find_worktree,
    list_worktrees,
    open_project,
    refreshed,
)
from ramet.service.remove import Removal, Snapshot
from ramet.service.setup import SetupRequest, SetupResult, environment, set_up
from ramet.service.status import Status
from ramet.service.sync import Synced, SyncRequest, sync_worktrees
from ramet.service.undo import Undone, UndoRequest, undo
from ramet.text import parse_duration

Handle = Worktree | str | Path
# The class has a method named `list`, which hides the builtin in its annotations.
_List = list


class WorktreeManager:
    """The worktrees of the repository at `path`, under the same policy as the command line.

    A worktree is given as a `Worktree`, or by its name, id, branch or path. Expected failures raise
    a `RametError`. `notify` receives warnings, one line each. Safe to share between threads.
    """

    def __init__(self, path: Path | str = ".", *, notify: Notify | None = None) -> None:
        self._path = Project(path).repo.here.cwd
        self._notify = notify

    def create(
        self,
        name: str,
        *,
        task: str = "work",
        base: str | None = None,
        branch: str | None = None,
        detach: bool = False,
        no_checkout: bool = False,
        sparse: Sequence[str] = (),
        lock: bool = False,
        lock_reason: str | None = None,
        carry: bool = False,
        setup: SetupMode | None = None,
        pr: int | None = None,
    ) -> Worktree:
        """As `ramet new`. A failed install keeps the worktree, and goes to `notify`."""
        project = self._open()
        request = NewRequest(
            name, task, base, branch, detach=detach, no_checkout=no_checkout, sparse=sparse,
            lock=lock, lock_reason=lock_reason, carry=carry, pr=pr,
        )  # fmt: skip
        made = new(project, request, None if setup is None else parse_setup_mode(setup))
        if made.setup and not made.setup.ok:
            for message in made.setup.messages:
                project.notify(message)
        return made.worktree

    @contextmanager
    def task(self, name: str, **options: Any) -> Iterator[Worktree]:
        """A worktree for one task, which no other process can remove meanwhile.

        Takes the options of `create`. Afterwards it is removed, unless the block raised, locked it
        or left work in it that is not merged.
        """
        worktree = self.create(name, **options)
        with remove.removed_afterwards(self._open(), worktree):
            yield worktree

    def start(
        self,
        name: str,
        prompt: str | None = None,
        *,
        agent: str | None = None,
        headless: bool = False,
        sandbox: bool = False,
        base: str | None = None,
        setup: SetupMode | None = None,
    ) -> Worktree:
        """As `ramet start`. For the other options of a new worktree, call `create` first."""
        mode = None if setup is None else parse_setup_mode(setup)
        request = agents.StartRequest(
            NewRequest(name, base=base), prompt, agent, headless, sandbox, mode
        )
        return agents.start(self._open(), request).worktree

    def agent(self, worktree: Handle) -> AgentStatus | None:
        """None if no agent has worked there."""
        return agents.agent_of(*self._find(worktree))

    def send(self, worktree: Handle, text: str) -> AgentStatus:
        """Queue its agent's next prompt, and resume the agent if it is not running."""
        return agents.send(*self._find(worktree), text)

    def peek(self, worktree: Handle) -> str:
        """Its agent's screen or last answer, which may hold control characters."""
        return agents.peek(*self._find(worktree))

    def wait(
        self, *worktrees: Handle, any: bool = False, timeout: float | None = None
    ) -> dict[str, AgentStatus]:
        """As `ramet wait`. Returns the agents that no longer work, by their worktrees' names."""
        project = self._open()
        found = [_resolve(project, worktree) for worktree in worktrees]
        pairs = agents.wait(project, found, first=any, timeout=timeout)
        return {worktree.name: agent for worktree, agent in pairs}

    def stop(self, worktree: Handle) -> AgentStatus:
        """End its agent's program. The conversation stays."""
        return agents.stop(*self._find(worktree))

    def list(self, *, all: bool = False) -> _List[Worktree]:
        """With `all`, also the main checkout and trees that Ramet did not make."""
        return list_worktrees(self._open(), all=all)

    def get(self, worktree: Handle) -> Worktree:
        return self._find(worktree)[1]

    def status(self, worktree: Handle) -> Status:
        return status.worktree_status(*self._find(worktree))

    def diff(
        self, worktree: Handle, other: Handle | None = None, *, stat: bool = False,
        turn: bool = False,
    ) -> str:  # fmt: skip
        """All that merging would bring, how `other` differs, or what the last `turn` changed."""
        project, found = self._find(worktree)
        second = None if other is None else _resolve(project, other)
        return status.diff(project, found, second, stat=stat, turn=turn).decode(errors="replace")

    def environment(self, worktree: Handle) -> dict[str, str]:
        """Variables for a process in the worktree. Removal stops what was started with them."""
        return environment(*self._find(worktree))

    def setup(self, worktree: Handle, *, only: Sequence[str] = ()) -> SetupResult:
        """Install the dependencies of every ecosystem, or `only` of those named."""
        project, found = self._find(worktree)
        return set_up(project, SetupRequest(found, only=only or None))

    def merge(
        self,
        *worktrees: Handle,
        strategy: Strategy | None = "merge",
        into: str | None = None,
        gate: str | None = None,
        commit: bool = False,
        keep: bool = False,
        allow_protected: bool = False,
        message: str | None = None,
        on_conflict: OnConflict | None = None,
    ) -> _List[Outcome]:
        """As `ramet merge`. A conflict or a failed gate is an outcome, not an exception.

        A `strategy` of None leaves it to the setting.
        """
        project = self._open()
        found = [_resolve(project, worktree) for worktree in worktrees]
        return merge_worktrees(
            project,
            MergeRequest(
                found,
                strategy=strategy,
                into=into,
                gate=gate,
                commit=commit,
                keep=keep,
                allow_protected=allow_protected,
                message=message,
                on_conflict=on_conflict,
            ),
        )

    def check(
        self, *worktrees: Handle, gate: str | None = None, into: str | None = None,
        again: bool = False,
    ) -> _List[Checked]:  # fmt: skip
        """As `ramet check`. Landing the same tree soon after a pass does not run the gate again."""
        project = self._open()
        found = [_resolve(project, worktree) for worktree in worktrees]
        return check_worktrees(project, CheckRequest(found, gate, into, again=again))

    def sync(
        self, *worktrees: Handle, rebase: bool = False, fetch: bool = False, resolve: bool = False,
        on_conflict: OnConflict | None = None, commit: bool = False,
    ) -> _List[Synced]:  # fmt: skip
        """As `ramet sync`; without worktrees, as `--all`. A conflict is a result."""
        project = self._open()
        found = [_resolve(project, worktree) for worktree in worktrees] or list_worktrees(project)
        request = SyncRequest(found, rebase, fetch, on_conflict, resolve, not worktrees, commit)
        return sync_worktrees(project, request)

    def undo(
        self, name: str | None = None, *, gate: str | None = None, allow_protected: bool = False
    ) -> _List[Undone]:
        """As `ramet undo`. A conflict or a failed gate is a result."""
        return undo(self._open(), name, UndoRequest(gate, allow_protected))

    def conflicts(self) -> _List[Collision]:
        return forecast(self._open()).collisions

    def remove(self, worktree: Handle, *, force: bool = False) -> Removal:
        return remove.remove(*self._find(worktree), force=force)

    def discard(self, worktree: Handle) -> Removal:
        return remove.remove(*self._find(worktree), discard=True)

    def snapshots(self) -> _List[Snapshot]:
        """What `restore` can bring back, newest first."""
        return remove.list_snapshots(self._open())

    def restore(self, name: str) -> Worktree:
        """By the worktree's name, or by a snapshot's id."""
        return manage.restore_worktree(self._open(), name)

    def lock(self, worktree: Handle, reason: str | None = None) -> Worktree:
        return manage.lock_worktree(*self._find(worktree), reason)

    def unlock(self, worktree: Handle) -> Worktree:
        return manage.unlock_worktree(*self._find(worktree))

    def move(self, worktree: Handle, path: Path | str) -> Worktree:
        return manage.move_worktree(*self._find(worktree), path)

    def adopt(self, path: Path | str, *, name: str | None = None) -> Worktree:
        return manage.adopt_worktree(self._open(), path, name=name)

    def repair(self, *paths: Path | str) -> _List[str]:
        """Returns what was done."""
        return manage.repair(self._open(), paths)

    def gc(
        self,
        *,
        expire: str | float | None = None,
        merged: bool = False,
        older_than: str | float | None = None,
        snapshots: bool = False,
        dry_run: bool = False,
    ) -> Collection:
        """Ages are in seconds, or written like `14d`."""
        return manage.collect(
            self._open(),
            expire=None if expire is None else parse_duration(expire),
            merged=merged,
            older_than=None if older_than is None else parse_duration(older_than),
            snapshots=snapshots,
            dry_run=dry_run,
        )

    def _open(self) -> Project:
        """Anew for each call, so that a long-lived manager sees changed settings and trust."""
        return open_project(self._path, self._notify)

    def _find(self, worktree: Handle) -> tuple[Project, Worktree]:
        project = self._open()
        return project, _resolve(project, worktree)


def _resolve(project: Project, worktree: Handle) -> Worktree:
    if isinstance(worktree, Worktree):
        return refreshed(project, worktree)
    return find_worktree(project, worktree.resolve() if isinstance(worktree, Path) else worktree)
