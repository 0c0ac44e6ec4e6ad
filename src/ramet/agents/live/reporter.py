"""What a keeper tells the world: states, turns with their checkpoints, and the `notify` command."""

import threading
from collections.abc import Callable

from ramet.agents.output import shorten
from ramet.errors import RametError
from ramet.events import AgentChanged
from ramet.process.command import run_command
from ramet.process.environment import inherited_environment
from ramet.project import Project
from ramet.setup.shared.watch import SharedWatch
from ramet.worktrees import conversations, turns
from ramet.worktrees.conversations import NEEDS_USER, Prompt, State
from ramet.worktrees.model import Worktree

AfterTurn = Callable[[Project, Worktree, State], None]

_LONGEST_MESSAGE = 20_000
_NOTIFY_SECONDS = 30


class Reporter:
    def __init__(
        self, project: Project, worktree: Worktree, agent: str, after_turn: AfterTurn
    ) -> None:
        self.project, self.worktree, self._agent = project, worktree, agent
        self.state: State = "starting"
        self.message: str | None = None
        self.in_turn = False
        self._after_turn = after_turn
        self._before: str | None = None
        self._shared: SharedWatch | None = None

    def report(self, state: State, message: str | None = None, *, quietly: bool = False) -> None:
        message = message and conversations.storable(message[:_LONGEST_MESSAGE])
        if (state, message) == (self.state, self.message):
            return
        changed, self.state, self.message = state != self.state, state, message
        project, worktree = self.project, self.worktree
        conversations.set_state(project, worktree.uid, state, message)
        goes_on = state == "done" and conversations.next_prompt(project, worktree.uid)
        if changed and not goes_on:
            summary = shorten(message or "")
            project.emit(AgentChanged(worktree.id, worktree.name, self._agent, state, summary))
            if state in NEEDS_USER and not quietly:
                threading.Thread(target=self._notify, args=(state, summary)).start()

    def prepare_turn(self) -> None:
        """Note the files as they are, before the agent can hear of its next prompt."""
        self._before = turns.files_now(self.project, self.worktree)

    def begin_turn(self, text: str, queued: Prompt | None = None) -> None:
        """`queued` leaves the queue, now that the agent has it."""
        if not self.in_turn and self._before is None:
            self.prepare_turn()
        self._shared = self._shared or SharedWatch(self.project, self.worktree.path)
        self.report("working")
        with self.project.store.transaction():
            if queued:
                conversations.dequeue(self.project, queued)
            if not self.in_turn:
                turns.begin(self.project, self.worktree, text, self._before)
        self.in_turn, self._before = True, None

    def end_turn(self, state: State, message: str | None) -> None:
        """The checkpoint comes first, so that it exists for whoever sees the new state."""
        had_turn, self.in_turn = self.in_turn, False
        if had_turn:
            turns.end(self.project, self.worktree, state, message and message[:_LONGEST_MESSAGE])
        warnings = self._check_shared_state()
        self.report(state, "\n".join(filter(None, [*warnings, message])) or message)
        if had_turn:
            try:
                self._after_turn(self.project, self.worktree, state)
            except RametError as error:
                self.project.notify(error.message)

    def _check_shared_state(self) -> list[str]:
        """Mend what the turn did to git's config, hooks and stash, and say so."""
        watch, self._shared = self._shared, None
        try:
            return [change.line for change in watch.check("this turn")] if watch else []
        except (RametError, OSError) as error:
            return [f"Warning: git's config, hooks and stash could not be checked: {error}"]

    def _notify(self, state: State, summary: str) -> None:
        """The agent's words reach the command only as a variable."""
        project = self.project
        variables = {
            "RAMET_WORKTREE": str(self.worktree.path),
            "RAMET_WORKTREE_NAME": self.worktree.name,
            "RAMET_REPO": str(project.repo.root),
            "RAMET_AGENT_NAME": self._agent,
            "RAMET_AGENT_STATE": state,
            "RAMET_AGENT_MESSAGE": summary,
        }
        try:
            if command := project.settings.command("notify"):
                done = run_command(
                    ["sh", "-c", command], cwd=project.repo.root,
                    env=inherited_environment() | variables, timeout=_NOTIFY_SECONDS,
                )  # fmt: skip
                if not done.ok:
                    project.notify(f"The notify command failed: {shorten(done.output)}")
        except RametError as error:
            project.notify(f"The notify command did not run: {error.message}")
