"""A keeper's life, from taking the agent's lock to giving it up.

1. Take the lock. While it is held the agent counts as running, and a kill frees it.
2. Run the agent's interface, or else one headless turn for each queued prompt.
3. Give up the lock while holding the launch lock. A prompt that is sent at that moment is then
   either seen here, or starts the next keeper.
"""

import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Literal

from ramet import platform
from ramet.agents.catalogue import find_agent
from ramet.agents.clis.configured import PromptTooLong
from ramet.agents.hooks import context_hooks, hook_options
from ramet.agents.live.interactive import Session
from ramet.agents.live.programs import LATEST, program_of
from ramet.agents.live.reporter import AfterTurn, Reporter
from ramet.agents.live.signals import Signals
from ramet.agents.live.tmux import Terminal, outside_tmux
from ramet.agents.results import Conversation
from ramet.agents.run import run_agent
from ramet.agents.warnings import warning_of_collisions
from ramet.errors import RametError
from ramet.events import lines_to
from ramet.process.environment import with_tag
from ramet.project import Project
from ramet.setup.install.activate import activated
from ramet.worktrees import conversations
from ramet.worktrees.conversations import AgentStatus
from ramet.worktrees.environment import worktree_environment
from ramet.worktrees.model import Worktree

Mode = Literal["terminal", "terminal-after-headless", "foreground", "headless"]

# Those of an agent that started this one, and a switch that would hide Claude Code's state.
_NOT_INHERITED = (
    *("CLAUDECODE", "CLAUDE_CODE_ENTRYPOINT", "CLAUDE_CODE_SESSION_ID", "CODEX_THREAD_ID"),
    *("CLAUDE_CODE_CHILD_SESSION", "CLAUDE_CODE_DISABLE_TERMINAL_TITLE"),
)
_LONGEST_LOG = 1 << 20


class Keeper:
    def __init__(
        self, project: Project, worktree: Worktree, mode: Mode, after_turn: AfterTurn
    ) -> None:
        self.signals = Signals()
        self.project = project.heard_by(lines_to(self._log))
        self.worktree, self.mode = worktree, mode
        self._lock = conversations.keeper_lock(project, worktree.uid)
        self._folder = conversations.folder(project, worktree.uid)
        self._folder.mkdir(parents=True, exist_ok=True)
        self.reporter = Reporter(self.project, worktree, self._status().name, after_turn)
        self.terminal = None
        if mode.startswith("terminal"):
            self.terminal = Terminal(os.environ["TMUX"].rsplit(",", 2)[0])

    def take_over(self) -> bool:
        """False if the agent has a keeper already."""
        if not self._lock.acquire(2):
            return False
        socket = self.terminal.socket if self.terminal else None
        identity = platform.identify(os.getpid())
        conversations.set_keeper(self.project, self.worktree.uid, identity, socket)
        return True

    def run(self) -> None:
        try:
            while self._goes_on(self._work()):
                pass
        finally:
            self._lock.release()
            if self.terminal:
                self.terminal.close()

    def _work(self) -> bool:
        """Whether it may go on with prompts that are still queued."""
        with self._failures_reported(), self._warning_of_collisions():
            if self.mode == "headless":
                return self._headless_turn()
            status = self._status()
            agent = find_agent(self.project.settings, status.name)
            session = Session(self.reporter, agent, self.terminal, self.signals)
            session.run(status, self._environment(), was_headless=self.mode != "terminal")
            return bool(self.terminal and session.took_prompt and self.reporter.state == "done")
        return False

    def _warning_of_collisions(self) -> AbstractContextManager[None]:
        agent = find_agent(self.project.settings, self._status().name)
        memory = self._folder / "warned"
        return warning_of_collisions(
            self.project, agent, self.worktree.git_dir, memory=memory,
            is_working=lambda: self.reporter.state == "working",
        )  # fmt: skip

    def _goes_on(self, may: bool) -> bool:
        project, uid = self.project, self.worktree.uid
        with conversations.launch_lock(project, uid).held():
            if may and not self.signals.stop.is_set() and conversations.next_prompt(project, uid):
                return True
            conversations.set_keeper(project, uid, None, None)
            self._lock.release()
        return False

    @contextmanager
    def _failures_reported(self) -> Iterator[None]:
        try:
            yield
        except RametError as error:
            # Any other prompt stays queued. This one would block the queue for good.
            prompt = conversations.next_prompt(self.project, self.worktree.uid)
            if prompt and isinstance(error, PromptTooLong):
                conversations.dequeue(self.project, prompt)
            self.reporter.end_turn("failed", f"{error.message} {error.hint or ''}".strip())
        except OSError as error:
            self.reporter.end_turn("failed", str(error))

    def _headless_turn(self) -> bool:
        project, worktree, reporter = self.project, self.worktree, self.reporter
        if not (prompt := conversations.next_prompt(project, worktree.uid)):
            reporter.report("done", self._status().message, quietly=True)
            return True
        status = self._status()
        agent = find_agent(project.settings, status.name)
        earlier = None
        if status.conversation and status.conversation != LATEST:
            earlier = Conversation(status.name, status.conversation, prompt.moved_from)
        (self._folder / "log").unlink(missing_ok=True)
        reporter.begin_turn(prompt.text)

        # A program without events gives no sign that it has read its prompt.
        received = not agent.cli.prints_events

        def heard(conversation: Conversation) -> None:
            nonlocal received
            received = True
            conversations.set_id(project, worktree.uid, conversation.id)

        def active(line: str) -> None:
            conversations.dequeue(project, prompt)
            self._log(line)

        result = run_agent(
            project, status.name,
            program_of(agent).as_text(prompt.text) if prompt.literal else prompt.text,
            cwd=worktree.path, git_dir=worktree.git_dir, branch=worktree.branch,
            env=self._environment(), cancel=self.signals.stop, on_activity=active,
            sandbox=status.sandbox, on_conversation=heard, conversation=earlier,
            options=hook_options(agent, context_hooks(project, worktree), worktree.path),
        )  # fmt: skip
        if received := received or result.ok or bool(result.usage):
            conversations.dequeue(project, prompt)
        if result.cancelled:
            reporter.end_turn("stopped", None)
        else:
            reporter.end_turn("done" if result.ok else "failed", result.error or result.text)
        return received

    def _status(self) -> AgentStatus:
        status = conversations.agent_of(self.project, self.worktree)
        assert status
        return status

    def _environment(self) -> dict[str, str]:
        env = activated(self.worktree.path, worktree_environment(self.project, self.worktree))
        # Claude Code shows its state in its title only outside tmux.
        env = {name: it for name, it in outside_tmux(env).items() if name not in _NOT_INHERITED}
        return with_tag(env, conversations.process_tag(self.worktree.uid))

    def _log(self, line: str) -> None:
        """The terminal belongs to the agent, so warnings go here too."""
        path = self._folder / "log"
        full = path.exists() and path.stat().st_size > _LONGEST_LOG
        with path.open("w" if full else "a", encoding="utf-8", errors="replace") as file:
            file.write(f"{time.strftime('%H:%M:%S')} {line}\n")
