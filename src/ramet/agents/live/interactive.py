"""Running an agent's own interface, and following what it does.

1. Start the program with hooks, each of which leaves its event in a folder.
2. Sleep until the program prints, ends or is sent a prompt. An idle agent therefore costs nothing.
3. Take in the events, then look at the screen, which has the last word (see `programs`).
4. When it is ready, paste the next prompt. Look again before Enter, which would answer a dialog.
5. Take the prompt from the queue only once the agent has it, so that a kill cannot lose it.

In the foreground there is no screen to read. The program's own files stand in for it, and nothing
is typed.
"""

import json
import os
import re
import select
import shlex
import signal
import subprocess
import termios
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

from ramet import files
from ramet.agents.catalogue import Agent
from ramet.agents.clis.base import describe_tool, dig, list_at, text_at
from ramet.agents.hooks import context_hooks, hook_options
from ramet.agents.live.programs import Command, Look, Start, program_of, question_on
from ramet.agents.live.reporter import Reporter
from ramet.agents.live.signals import Signals
from ramet.agents.live.tmux import Screen, Terminal
from ramet.agents.run import with_new_place, without_leftovers
from ramet.agents.sandbox import SCRATCH_PREFIX, sandboxed
from ramet.process.tracking import stop_tagged
from ramet.worktrees import conversations
from ramet.worktrees.conversations import AgentStatus, Prompt, State

# With a second argument it waits for the keeper, so that the checkpoint precedes the turn.
_HOOK = (
    'f=$(mktemp "$0/XXXXXXXX") && cat >"$f" && mv "$f" "$f.json"; n=0;'
    ' while [ "$1" ] && [ -e "$f.json" ] && [ $((n += 1)) -le 30 ]; do sleep 0.05; done; exit 0'
)
_ID = re.compile(r"\w[\w-]{0,99}", re.ASCII)
_ESCAPES = re.compile(rb"\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|\x1b\[[0-?]*[ -/]*[@-~]|\x1b\(B")
_TICK_SECONDS = 0.1
_IDLE_SECONDS = 10.0
_LOOK_SECONDS = 0.3
_ALERT_SECONDS = 4.0
"""How long after its last output a program is still watched closely."""
_UNCONFIRMED_SECONDS = 15.0
_UNSEEN_SETTLE_SECONDS = 2.0
"""A program's files may still say that it is idle just after its prompt's hook."""
_NOT_AT_PROMPT = "It is not at its prompt, so the queued message waits. Look with: ramet attach"
_IN_FOREGROUND = "It is open in a terminal, so the queued message waits until you quit it there."


class _Sent(NamedTuple):
    """A prompt that is on its way to the agent."""

    prompt: Prompt
    typed: bool
    at: float


class Session:
    """One run of the program."""

    def __init__(
        self, reporter: Reporter, agent: Agent, terminal: Terminal | None, signals: Signals
    ) -> None:
        self.reporter, self.terminal, self.signals = reporter, terminal, signals
        self.project, self.worktree = reporter.project, reporter.worktree
        self.agent, self.program = agent, program_of(agent)
        self.took_prompt = False
        # Under this name the sandbox lets hooks write there, and snapshots leave it out.
        self._events = self.worktree.git_dir / f"{SCRATCH_PREFIX}events"
        self._sent: _Sent | None = None
        self._new_id: str | None = None
        self._question: str | None = None
        self._ending: tuple[State, str | None] | None = None
        self._transcript = self._conversation = ""
        self._was_busy = False
        self._look: Look = "unknown"
        self._look_since = self._printed_at = self._looked_at = time.monotonic()
        self._resting: tuple[State, str | None] = ("done", None)
        """What it goes back to when it is neither in a turn nor asking."""

    def run(self, status: AgentStatus, env: Mapping[str, str], *, was_headless: bool) -> None:
        project, worktree = self.project, self.worktree
        files.delete(self._events)
        self._events.mkdir()
        self._resting = ("done", None if status.mid_turn else status.message)
        command = self._command(status, env, was_headless)
        argv = command.argv
        with ExitStack() as stack:
            stack.callback(files.delete, self._events)
            stack.enter_context(without_leftovers(worktree.path, self.agent.cli.leftovers))
            output = self._watch_output(stack)
            if status.sandbox:
                access = self.program.cli.own_files(env, Path(env.get("HOME") or Path.home()))
                argv, env = stack.enter_context(
                    sandboxed(
                        project, argv, tree=worktree.path, git_dir=worktree.git_dir,
                        branch=worktree.branch, env=env, access=access,
                    )
                )  # fmt: skip
            child = subprocess.Popen(argv, cwd=worktree.path, env=env)
            try:
                if self._sent and not self.program.hook_events:
                    self._begin_turn()
                self._follow(child, output, env)
            finally:
                code = child.poll()
                screen = self.terminal and self.terminal.screen()
                stop_tagged(conversations.process_tag(worktree.uid))
                child.kill()
                child.wait()
            self._take_events()
        self._conclude(code, screen or Screen([]), resumed=status.conversation is not None)

    def _command(self, status: AgentStatus, env: Mapping[str, str], was_headless: bool) -> Command:
        worktree, program = self.worktree, self.program
        hooks = {event: list(it) for event, it in context_hooks(self.project, worktree).items()}
        for event in program.hook_events:
            waits = ["wait"] if event == "UserPromptSubmit" else []
            hook = shlex.join(["/bin/sh", "-c", _HOOK, str(self._events), *waits])
            hooks.setdefault(event, []).append(hook)
        options = hook_options(self.agent, hooks, worktree.path)
        self.program = program_of(self.agent._replace(command=(*self.agent.command, *options)))
        prompt = self._next_prompt()
        command = self.program.command(
            Start(
                worktree.path, worktree.git_dir, self._events, env, prompt and self._text(prompt),
                status.conversation, status.sandbox, was_headless,
            )
        )  # fmt: skip
        self._new_id = command.conversation
        if prompt and command.has_prompt:
            self.reporter.prepare_turn()
            self._sent = _Sent(prompt, False, time.monotonic())
        return command

    def _text(self, prompt: Prompt) -> str:
        text = self.program.as_text(prompt.text) if prompt.literal else prompt.text
        return with_new_place(text, self.worktree.path, prompt.moved_from)

    def _watch_output(self, stack: ExitStack) -> list[int]:
        if not self.terminal:
            return []
        fifo = conversations.folder(self.project, self.worktree.uid) / "output"
        fifo.unlink(missing_ok=True)
        os.mkfifo(fifo, 0o600)
        stack.callback(fifo.unlink, missing_ok=True)
        # Open for writing too, so that it never reports an end.
        descriptor = os.open(fifo, os.O_RDWR | os.O_NONBLOCK)
        stack.callback(os.close, descriptor)
        self.terminal.copy_output_to(fifo)
        return [descriptor]

    def _follow(
        self, child: subprocess.Popen[bytes], output: list[int], env: Mapping[str, str]
    ) -> None:
        if not self.terminal and not self._sent:
            self.reporter.report(*self._resting, quietly=True)
        while child.poll() is None and not self.signals.stop.is_set():
            self._take_events()
            now = time.monotonic()
            alert = (
                not self.terminal
                or now - self._printed_at < _ALERT_SECONDS
                or self.reporter.state in ("starting", "working")
                or (self._look == "ready" and self._next_prompt() is not None)
            )
            urgent = self._ending is not None or not alert
            if urgent or now - self._looked_at >= _LOOK_SECONDS:
                self._looked_at = now
                if not self.terminal:
                    self._judge_unseen(env)
                elif screen := self.terminal.screen():
                    self._judge(screen)
            if alert:
                self.signals.sleep(_TICK_SECONDS)
                self._read(output)
            else:
                self._sleep_until_needed(child, output)

    def _sleep_until_needed(self, child: subprocess.Popen[bytes], output: list[int]) -> None:
        while child.poll() is None:
            ready = select.select([*output, self.signals.descriptor], [], [], _IDLE_SECONDS)[0]
            if self.signals.sleep(0) or (not ready and self._next_prompt()):
                self._printed_at = time.monotonic() - 1
                return
            if self._read(output):
                return

    def _read(self, output: list[int]) -> bool:
        """Whether the program has printed text. A blinking title or cursor is none."""
        data = b""
        for descriptor in output:
            with suppress(BlockingIOError):
                while len(data) < 1 << 22:
                    data += os.read(descriptor, 1 << 16)
        if printed := bool(_ESCAPES.sub(b"", data[-8192:]).strip()):
            self._printed_at = time.monotonic()
        return printed

    def _next_prompt(self) -> Prompt | None:
        return conversations.next_prompt(self.project, self.worktree.uid)

    # Events from hooks.

    def _take_events(self) -> None:
        for event in self._new_events():
            name = text_at(event, "hook_event_name")
            if name == "PermissionRequest":
                self._question, self._ending = _describe_request(event), None
            elif not dig(event, "agent_id"):  # A subagent's turns are not the agent's.
                self._take_event(name, event)

    def _new_events(self) -> Iterator[Any]:
        found = [it for it in files.entries(self._events) if it.name.endswith(".json")]
        for entry in sorted(found, key=lambda it: it.stat(follow_symlinks=False).st_mtime_ns):
            try:
                event = json.loads(files.contents(entry.path, 64 << 20))
            except (ValueError, RecursionError):
                event = None
            yield event
            files.delete(Path(entry.path))

    def _take_event(self, name: str, event: Any) -> None:
        conversation = text_at(event, "session_id")
        self._conversation = conversation or self._conversation
        is_real = name == "UserPromptSubmit" or text_at(event, "source") == "resume"
        self._transcript = text_at(event, "transcript_path") or self._transcript
        if name == "SessionStart" and text_at(event, "source") == "clear":
            # A conversation cannot be resumed before its first prompt.
            conversations.set_id(self.project, self.worktree.uid, None)
        elif is_real and _ID.fullmatch(conversation):
            conversations.set_id(self.project, self.worktree.uid, conversation)
        if name == "UserPromptSubmit":
            if self._ending:
                self._end_turn(*self._ending)
            self._begin_turn(text_at(event, "prompt"))
        elif name == "Stop":
            self._ending = ("done", text_at(event, "last_assistant_message") or None)
        elif name == "StopFailure":
            cause = text_at(event, "last_assistant_message") or text_at(event, "error")
            self._ending = ("failed", cause or "The API reported an error.")
        elif name == "Interrupt":
            self._ending = ("done", "Interrupted.")
        if self._ending and not self.terminal:
            self._end_turn(*self._ending)

    # The screen.

    def _steady(self, look: Look) -> float:
        """For how many seconds it has looked like this."""
        if look != self._look:
            self._look, self._look_since = look, time.monotonic()
        return time.monotonic() - self._look_since

    def _judge_unseen(self, env: Mapping[str, str]) -> None:
        reporter = self.reporter
        if not reporter.in_turn:
            if not self._sent and self._next_prompt():
                reporter.report("waiting", _IN_FOREGROUND)
            return
        look = self.program.look_unseen(env, self._conversation, self._transcript)
        steady = self._steady(look)
        if look == "busy":
            self._see_busy()
        elif look == "dialog":
            reporter.report("waiting", self._question or "It shows a dialog.")
        elif look == "ready" and steady > _UNSEEN_SETTLE_SECONDS:
            self._end_unannounced(Screen([]))

    def _judge(self, screen: Screen) -> None:
        reporter = self.reporter
        look = self.program.look(screen, time.monotonic() - self._printed_at)
        steady = self._steady(look)
        if look == "busy":
            self._see_busy()
        elif self._ending:
            self._end_turn(*self._ending)
        elif look == "dialog" and steady < 0.5 and self._expects_question():
            return  # The hook says what is asked, and may come just after the screen.
        elif look == "dialog" or (look == "unknown" and self._question and steady > 0.5):
            # A menu that the user opens between turns needs nobody's attention.
            if reporter.state not in ("done", "failed") or self._next_prompt():
                reporter.report("waiting", self._question or question_on(screen))
        elif look == "unknown":
            patience = 30 if reporter.state == "starting" else 2
            if steady > patience and not reporter.in_turn and self._next_prompt():
                reporter.report("waiting", _NOT_AT_PROMPT)
        elif reporter.in_turn:
            # Without hooks, "not busy yet" looks like "done".
            began = self._was_busy or self.program.hook_events
            if steady >= (self.program.settle_seconds if began else 5):
                self._end_unannounced(screen)
        elif self._sent:
            self._await_receipt(self._sent, screen, steady)
        elif steady >= self.program.settle_seconds or reporter.state in ("done", "failed"):
            if prompt := self._next_prompt():
                self._type(prompt, screen)
            else:
                reporter.report(*self._resting, quietly=True)

    def _expects_question(self) -> bool:
        asks_by_hook = "PermissionRequest" in self.program.hook_events
        return asks_by_hook and self.reporter.in_turn and not self._question

    def _see_busy(self) -> None:
        reporter = self.reporter
        self._was_busy = True
        if reporter.state == "waiting":
            self._question = None
        if reporter.in_turn:
            reporter.report("working")
        elif self._sent and self._sent.typed:
            self._begin_turn()
        elif reporter.state in ("done", "failed") and not self.program.hook_events:
            self._begin_turn()  # The user typed a prompt.
        elif reporter.state != "starting":
            reporter.report("working")

    def _begin_turn(self, text: str = "") -> None:
        queued = self._sent and self._sent.prompt
        self.reporter.begin_turn(queued.text if queued else text, queued)
        self.took_prompt = self.took_prompt or queued is not None
        self._sent = self._question = self._ending = None
        self._look_since = time.monotonic()
        if self._new_id:
            conversations.set_id(self.project, self.worktree.uid, self._new_id)

    def _end_turn(self, state: State, message: str | None) -> None:
        self._resting = (state, message)
        self._question = self._ending = None
        self.reporter.end_turn(state, message)

    def _end_unannounced(self, screen: Screen) -> None:
        self._take_events()
        if self._ending:
            self._end_turn(*self._ending)
        elif failure := self.program.failure(screen, self._transcript):
            self._end_turn("failed", failure)
        else:
            self._end_turn("done", "Interrupted." if self._transcript else None)

    # Typing.

    def _type(self, prompt: Prompt, screen: Screen) -> None:
        assert self.terminal
        program = self.program
        self.reporter.prepare_turn()
        if program.put_draft_aside and program.has_draft(screen):
            self.terminal.press(program.put_draft_aside)
            time.sleep(0.2)
        if not self._is_ready():
            return
        self.reporter.report("working")
        for piece in program.pastes(self._text(prompt)):
            self.terminal.paste(_within_line_limit(piece))
        self._sent, self._was_busy = _Sent(prompt, True, time.monotonic()), False
        # Some programs take an Enter as part of a paste that they have not shown yet.
        while self.terminal.screen() == screen and time.monotonic() - self._sent.at < 2:
            time.sleep(_TICK_SECONDS)
        time.sleep(0.15)
        if not program.shows_draft:
            self.terminal.press("Enter")
            self._begin_turn()
        elif self._is_ready():
            self.terminal.press("Enter")

    def _is_ready(self) -> bool:
        screen = self.terminal and self.terminal.screen()
        return bool(screen and self.program.look(screen, _ALERT_SECONDS) == "ready")

    def _await_receipt(self, sent: _Sent, screen: Screen, steady: float) -> None:
        """It looks ready although it has been given a prompt."""
        assert self.terminal
        waited = min(steady, time.monotonic() - sent.at)
        if self.reporter.state == "waiting":
            self.reporter.report("working")
        if sent.typed and self.program.has_draft(screen) and waited > 1.5:
            self.terminal.press("Enter")
            self._sent = sent._replace(at=time.monotonic())
        elif not self.program.hook_events and waited > 1.5:
            self._begin_turn()  # It has left the input.
        elif waited > _UNCONFIRMED_SECONDS:
            hook_was_due = sent.prompt.literal and self._transcript
            if hook_was_due or not (sent.typed or self._was_busy):
                self._sent = None  # It never arrived, so it is typed again.
            else:
                self._begin_turn()  # Its hooks are switched off, or it was one of its own commands.

    def _conclude(self, code: int | None, screen: Screen, *, resumed: bool) -> None:
        """`code` is None if the program was still running when the keeper was told to stop."""
        reporter, title = self.reporter, self.agent.title
        if screen.text:
            place = conversations.folder(self.project, self.worktree.uid) / "screen"
            files.replace_file(place, screen.text.encode(), 0o600)
        if self._ending and reporter.in_turn:
            self._end_turn(*self._ending)
        mid_turn = reporter.state in conversations.MID_TURN
        last_words = " ".join(it.strip() for it in screen.last(3))
        unknown = f"{self.agent.cli.unknown_conversation}|No saved session found"
        if code is None or self.signals.stop.is_set() or code == -signal.SIGHUP:
            reporter.end_turn("stopped", None if mid_turn else reporter.message)
        elif code and resumed and not self.took_prompt and re.search(unknown, screen.text, re.I):
            conversations.set_id(self.project, self.worktree.uid, None)
            reporter.end_turn(
                "failed", f"{title} no longer has the conversation. `ramet attach` starts anew."
            )
        elif code < 0 and mid_turn:
            reporter.end_turn("failed", f"{title} was killed by signal {-code}.")
        elif code > 0 and mid_turn:
            reporter.end_turn("failed", f"{title} ended with exit code {code}: {last_words}")
        elif reporter.in_turn and not self.program.hook_events:
            reporter.end_turn("done", last_words or None)  # A command that ends with its task.
        else:
            reporter.end_turn("stopped", None if mid_turn else reporter.message)


def _describe_request(event: Any) -> str:
    arguments = dig(event, "tool_input")
    if questions := [text_at(it, "question") for it in list_at(arguments, "questions")]:
        return " ".join(questions)
    return f"Allow {describe_tool(text_at(event, 'tool_name'), arguments)}"


def _within_line_limit(text: str) -> str:
    """A terminal in line mode drops the rest of a long line. Ctrl-D hands over what it holds."""
    with suppress(termios.error):
        if termios.tcgetattr(0)[3] & termios.ICANON:
            return re.sub(r"([^\n]{250})(?=[^\n])", "\\1\x04", text)
    return text
