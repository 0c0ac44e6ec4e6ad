"""What commands do with an agent. They queue prompts and start or wake its keeper; they never type.

Each holds the launch lock, so that there is never a second keeper, and the worktree's lease, so
that no agent is set going in a tree that a run works in or that is being merged or removed.
"""

import os
import re
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from typing import TYPE_CHECKING

from ramet import files
from ramet.agents.live import tmux
from ramet.agents.live.tmux import Terminal
from ramet.errors import InvalidInput, NotFound, RametError, WorktreeConflict
from ramet.events import AgentChanged
from ramet.process.detached import start_module
from ramet.process.environment import TAGS_VARIABLE, inherited_environment
from ramet.process.tracking import stop_tagged
from ramet.project import Project
from ramet.text import format_size
from ramet.worktrees import conversations, registry
from ramet.worktrees.conversations import AgentStatus
from ramet.worktrees.in_use import lease
from ramet.worktrees.model import Worktree

if TYPE_CHECKING:
    from ramet.agents.live.reporter import AfterTurn

LONGEST_PROMPT = 1 << 20
_MOST_QUEUED = 100
_KEEPER = "ramet.service.agent_keeper"
_START_SECONDS = 60
_POLL_SECONDS = 0.1
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class WaitTimedOut(RametError):
    code = "timeout"


def clean_prompt(text: str) -> str:
    """Control characters are spelled out, since a terminal would take them as keys."""
    text = conversations.storable(text).replace("\r\n", "\n").replace("\r", "\n").rstrip()
    if not text:
        raise InvalidInput("The prompt is empty.", "Give the text, or - to read it from stdin.")
    if len(text.encode()) > LONGEST_PROMPT:
        raise InvalidInput(
            f"The prompt is larger than {format_size(LONGEST_PROMPT)}.",
            "Put it in a file, and ask the agent to read that.",
        )
    return _CONTROL_CHARACTERS.sub(lambda found: f"\\x{ord(found[0]):02x}", text)


def require_agent(project: Project, worktree: Worktree) -> AgentStatus:
    if status := conversations.agent_of(project, worktree):
        return status
    raise NotFound(
        f"No agent has worked in '{worktree.name}'.",
        f'Start one with: ramet start {registry.shell_word(worktree.name)} "PROMPT"',
    )


def check_can_run(project: Project, agent: str, *, sandbox: bool) -> None:
    from ramet.agents.catalogue import check_agent
    from ramet.agents.sandbox import require_sandbox

    check_agent(project.settings, agent)
    if sandbox:
        require_sandbox(project)


def start(
    project: Project, worktree: Worktree, agent: str, prompt: str | None, *,
    headless: bool, sandbox: bool,
) -> AgentStatus:  # fmt: skip
    """The same agent goes on with the worktree's conversation, and another begins its own."""
    with _in_charge(project, worktree):
        former = conversations.agent_of(project, worktree)
        if former and former.running:
            name = registry.shell_word(worktree.name)
            raise WorktreeConflict(
                f"An agent is already running in '{worktree.name}'.",
                f"Talk to it with `ramet send {name}` or `ramet attach {name}`,"
                f" or end it with `ramet stop {name}`.",
            )
        conversation = former.conversation if former and former.name == agent else None
        conversations.record_conversation(
            project, worktree, agent, conversation, sandbox=sandbox, headless=headless,
            state="stopped",
        )  # fmt: skip
        if prompt:
            conversations.enqueue(project, worktree.uid, prompt, literal=False)
        _launch(project, worktree, former)
    return require_agent(project, worktree)


def send(project: Project, worktree: Worktree, text: str) -> AgentStatus:
    """Queue the conversation's next turn, and resume the agent if it is not running."""
    text = clean_prompt(text)
    with _in_charge(project, worktree):
        status = require_agent(project, worktree)
        if status.queued >= _MOST_QUEUED:
            raise WorktreeConflict(
                f"{_MOST_QUEUED} messages already wait for the agent in '{worktree.name}'.",
                f"See why with: ramet attach {registry.shell_word(worktree.name)}",
            )
        if not status.running:
            check_can_run(project, status.name, sandbox=status.sandbox)
        conversations.enqueue(project, worktree.uid, text, literal=True)
        if status.running:
            conversations.signal_keeper(project, worktree.uid, signal.SIGUSR1)
        else:
            _launch(project, worktree, status)
    return require_agent(project, worktree)


def attach(project: Project, worktree: Worktree, after_turn: "AfterTurn") -> AgentStatus:
    """Give this process's terminal to the agent, until the user leaves. Call in the main thread."""
    keeper, found = None, require_agent(project, worktree)
    # Entering a running agent starts nothing, so a merge that holds the lease is no obstacle.
    with _in_charge(project, worktree, leased=not (found.running and found.socket)):
        status = require_agent(project, worktree)
        if status.running and not status.socket:
            name = registry.shell_word(worktree.name)
            raise WorktreeConflict(
                f"The agent in '{worktree.name}' runs headless or in another terminal.",
                f"Look with `ramet peek {name}`, and attach after `ramet wait {name}`.",
            )
        if not status.running:
            check_can_run(project, status.name, sandbox=status.sandbox)
            if status.headless or not tmux.is_installed():
                from ramet.agents.live.keeper import Keeper

                _clear_remains(project, worktree, status)
                keeper = Keeper(project, worktree, "foreground", after_turn)
                keeper.take_over()
            else:
                _launch(project, worktree, status)
    if keeper:
        keeper.run()
        with _in_charge(project, worktree):
            status = require_agent(project, worktree)
            if status.queued and not status.running and not keeper.signals.stop.is_set():
                _launch(project, worktree, status)
    elif socket := require_agent(project, worktree).socket:
        failed = Terminal(socket).attach()
        if failed and require_agent(project, worktree).running:
            raise RametError("tmux could not use this terminal.", "Check the variable TERM.")
    return require_agent(project, worktree)


def peek(project: Project, worktree: Worktree) -> str:
    """Its screen, or else what it is doing or last said. The text is raw."""
    status = require_agent(project, worktree)
    if status.running and status.socket and (screen := Terminal(status.socket).screen()):
        return screen.text
    folder = conversations.folder(project, worktree.uid)
    if status.mid_turn:
        log = files.contents(folder / "log", 2 << 20).decode(errors="replace")
        return "\n".join(log.splitlines()[-40:])
    return status.message or files.contents(folder / "screen").decode(errors="replace")


def wait(
    project: Project, worktrees: Sequence[Worktree], *, first: bool = False,
    timeout: float | None = None, cancel: threading.Event | None = None,
) -> list[tuple[Worktree, AgentStatus]]:  # fmt: skip
    """Until each agent, or the `first`, is neither starting nor working. Returns those."""
    deadline = None if timeout is None else time.monotonic() + timeout
    cancel = cancel or threading.Event()
    while True:
        pairs = [(worktree, require_agent(project, worktree)) for worktree in worktrees]
        busy = [it.name for it, status in pairs if status.state in ("starting", "working")]
        if not busy or (first and len(busy) < len(pairs)):
            return [pair for pair in pairs if pair[1].state not in ("starting", "working")]
        if (deadline is not None and time.monotonic() >= deadline) or cancel.wait(_POLL_SECONDS):
            raise WaitTimedOut(
                f"Still working: {', '.join(busy)}.", "Wait again, or look with `ramet peek`."
            )


@contextmanager
def _in_charge(project: Project, worktree: Worktree, *, leased: bool = True) -> Iterator[None]:
    registry.require_present(worktree)
    conversations.let_keeper_end(project, worktree)
    with conversations.launch_lock(project, worktree.uid).held():
        conversations.settle_launch(project, worktree.uid)
        if not leased:
            yield
            return
        with lease(project, worktree):
            if not registry.is_registered(worktree):
                registry.refreshed(project, worktree)  # It was removed meanwhile, which this says.
            yield


def _clear_remains(project: Project, worktree: Worktree, former: AgentStatus | None) -> None:
    """A keeper that was killed may have left its agent working."""
    if former and conversations.keeper_of(project, worktree.uid):
        stop_tagged(conversations.process_tag(worktree.uid))
        if former.socket:
            Terminal(former.socket).close()
    conversations.set_keeper(project, worktree.uid, None, None)


def _launch(project: Project, worktree: Worktree, former: AgentStatus | None) -> None:
    """Start a keeper, and wait until it has taken over."""
    uid, status = worktree.uid, require_agent(project, worktree)
    _clear_remains(project, worktree, former)
    conversations.set_state(project, uid, "starting", None)
    project.emit(AgentChanged(worktree.id, worktree.name, status.name, "starting", ""))
    try:
        lives = _start_keeper(project, worktree, status, bool(former and former.headless))
        deadline = time.monotonic() + _START_SECONDS
        # Once it has taken over it cannot end unseen, since that takes the launch lock.
        for waits in count(1):
            failed = time.monotonic() > deadline or (waits % 100 == 0 and not lives())
            if conversations.keeper_of(project, uid):
                return
            if failed:
                hint = "Check that the disk has room, and run: ramet doctor"
                raise RametError("The agent's keeper did not start.", hint)
            time.sleep(0.01)
    except RametError as error:
        conversations.set_state(project, uid, "failed", error.message)
        raise


def _start_keeper(
    project: Project, worktree: Worktree, status: AgentStatus, was_headless: bool
) -> Callable[[], bool]:
    """Returns a test of whether its process still runs."""
    arguments = [str(project.repo.root), worktree.uid]
    if status.headless or not tmux.is_installed():
        child = start_module(_KEEPER, *arguments, "headless")
        return lambda: _has_members(group=child.pid)
    mode = "terminal-after-headless" if was_headless else "terminal"
    env = inherited_environment()
    env.pop(TAGS_VARIABLE, None)  # It must outlive an agent that starts it.
    argv = [sys.executable, "-P", "-m", _KEEPER, *arguments, mode]
    socket = tmux.start_server(argv, env, f"{worktree.name} · {status.name}", hidden=status.sandbox)
    return lambda: Terminal(socket).screen() is not None


def _has_members(group: int) -> bool:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, 0)
        return True
    return False
