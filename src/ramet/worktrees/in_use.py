"""Whether somebody is working in a tree, and who. Every command asks here.

| Kind | Who it is |
|---|---|
| owner | The agent process for which a worktree of kind `agent` was made, while it lives |
| agent | An agent that `ramet start` or `send` set going, while its program runs |
| lease | A Ramet command or run that holds the worktree's lease, a lock that a kill releases |
| process | A process whose working directory is in the tree, unless Ramet started it for the tree |

What follows is up to the caller, whose message names the occupant. `gc` keeps the worktree for all
four. `rm` and `move` refuse for an agent or a lease, and `rm` names any other. `merge` refuses in
the middle of an agent's turn, and keeps a landed worktree that is in use. `merge --all` leaves out
one with an owner, and commits nothing under a process. A spare or worker with a process in it is
not reused.
"""

import os
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

from ramet import platform
from ramet.errors import RametError, WorktreeConflict
from ramet.git.runner import is_ramets_git
from ramet.git.status import unfinished_operation
from ramet.process.tracking import occupants, tagged
from ramet.project import Project
from ramet.store.locks import FileLock
from ramet.worktrees import conversations
from ramet.worktrees.model import Worktree
from ramet.worktrees.registry import shell_word

_LEASE_PATIENCE = 2.0


class Occupant(NamedTuple):
    kind: Literal["owner", "agent", "lease", "process"]
    name: str
    """As a message would name it: "run 12ab", or "vim (pid 4711)"."""
    pid: int | None = None


def who_is_working(
    project: Project, worktree: Worktree, *, ignore: Collection[int] = (), idle_agent: bool = True
) -> Occupant | None:
    """A lease that the calling thread holds does not count, nor do the pids in `ignore`.

    `idle_agent` says whether an agent counts while it sits at its prompt.
    """
    if (owner := live_owner(worktree)) and owner.pid not in ignore:
        return owner
    agent = conversations.agent_of(project, worktree)
    at_work = agent and agent.running and (idle_agent or agent.mid_turn)
    if agent and (at_work or conversations.is_orphaned(project, worktree.uid)):
        return Occupant("agent", f"the agent {agent.name}")
    lock = lease_lock(project, worktree)
    if lock.is_held() and not lock.is_mine():
        return _lease_holder(worktree)
    return stranger_in(worktree, ignore)


def who_else_is_working(
    project: Project, worktree: Worktree, *, idle_agent: bool = True
) -> Occupant | None:
    """Apart from this process, and the shell or agent from which it was started."""
    callers, process = set(), platform.process(os.getpid())
    while process and process.pid not in callers:
        callers.add(process.pid)
        process = platform.process(process.parent)
    return who_is_working(project, worktree, ignore=callers, idle_agent=idle_agent)


def require_no_agent(project: Project, worktree: Worktree) -> None:
    """Call with the lease, which keeps one from being started."""
    conversations.let_keeper_end(project, worktree)
    if (agent := conversations.agent_of(project, worktree)) and agent.running:
        raise WorktreeConflict(
            f"The agent {agent.name} is running in '{worktree.name}'.",
            f"End it first: ramet stop {shell_word(worktree.name)}",
        )


def require_turn_over(project: Project, worktree: Worktree) -> None:
    """Call with the lease, which keeps `send` from beginning another turn."""
    if (agent := conversations.agent_of(project, worktree)) and agent.mid_turn:
        name = shell_word(worktree.name)
        first = "attach" if agent.state == "waiting" else "wait"
        raise WorktreeConflict(
            f"The agent in '{worktree.name}' is in the middle of a turn ({agent.state}).",
            f"Let it finish with `ramet {first} {name}`, or end it with `ramet stop {name}`.",
        )
    if agent and conversations.is_orphaned(project, worktree.uid):
        raise WorktreeConflict(
            f"The agent in '{worktree.name}' is still running, although its keeper was killed.",
            f"End it first: ramet stop {shell_word(worktree.name)}",
        )


def require_no_operation(worktree: Worktree, error: type[RametError] = WorktreeConflict) -> None:
    """Such as a merge or a rebase that has stopped at a conflict."""
    if operation := unfinished_operation(worktree.git_dir):
        raise error(
            f"A {operation} is under way in {worktree.name}.",
            f"Finish or abort it. To see how: ramet in {shell_word(worktree.name)} -- git status",
        )


def stranger_in(worktree: Worktree, ignore: Collection[int] = ()) -> Occupant | None:
    """A process in the worktree that Ramet did not start for it."""
    # Without the lease, another Ramet's git only looks, as that of `ls --watch` does all day.
    pids = {pid for pid in occupants(worktree.path) if not (pid in ignore or is_ramets_git(pid))}
    if pids and worktree.process_tag:
        pids -= tagged(worktree.process_tag)
    return _named("process", min(pids)) if pids else None


def process_in(tree: Path, *, open_files: bool = False) -> Occupant | None:
    """The whole rule for a tree without an owner or a lease, such as a spare.

    With `open_files`, a process that holds a file in the tree open counts too.
    """
    pids = occupants(tree, open_files=open_files)
    return _named("process", min(pids)) if pids else None


def live_owner(worktree: Worktree) -> Occupant | None:
    if worktree.kind != "agent" or not worktree.owner_pid:
        return None
    started = platform.started_at(worktree.owner_pid)
    # A process that began after the worktree was made has only inherited the number.
    if started is not None and started <= worktree.created_at + 2:
        return _named("owner", worktree.owner_pid)
    return None


def lease_lock(project: Project, worktree: Worktree) -> FileLock:
    foreign = f"foreign-{zlib.crc32(bytes(worktree.path)):08x}"
    return project.store.lock(f"tree-{worktree.uid or foreign}")


@contextmanager
def lease(project: Project, worktree: Worktree) -> Iterator[None]:
    """Keep other Ramet processes from removing, merging or moving the worktree."""
    with lease_lock(project, worktree).held(_LEASE_PATIENCE) as held:
        if not held:
            run = worktree.run
            raise WorktreeConflict(
                f"The worktree '{worktree.name}' is in use by {_lease_holder(worktree).name}.",
                "Wait for it to end" + (f", or run: ramet runs cancel {run}" if run else "."),
            )
        yield


def _lease_holder(worktree: Worktree) -> Occupant:
    return Occupant("lease", f"run {worktree.run}" if worktree.run else "another Ramet command")


def _named(kind: Literal["owner", "process"], pid: int) -> Occupant:
    return Occupant(kind, f"{platform.program_name(pid) or 'a process'} (pid {pid})", pid)
