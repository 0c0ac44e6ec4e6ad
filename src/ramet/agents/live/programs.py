"""How each agent's interactive program is started, and what its screen means.

Hooks say what happened, but some things fire none: Escape and a denied permission in Claude Code,
an API error in Codex, and every dialog at start-up. So the screen decides whether a program is
busy, asks something, or is ready for a prompt. Text is typed only when it is seen to be ready.
"""

import json
import os
import re
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

from ramet import files
from ramet.agents.catalogue import Agent
from ramet.agents.clis import aider, claude, codex, gemini, opencode
from ramet.agents.clis.base import Request, dig, text_at
from ramet.agents.clis.configured import has_placeholder
from ramet.agents.live.tmux import Screen
from ramet.errors import InvalidInput

Look = Literal["busy", "dialog", "ready", "unknown"]

_LONGEST_ARGUMENT = 100_000
_YES_OR_NO = re.compile(r"[\[(]y(es)?/n(o)?[^\s]*[\])]|\(Y\)es/\(N\)o|password:\s*$", re.I)
_QUIT_WORDS = re.compile(r"exit|quit|:w?q!?", re.I)
_DIALOG_KEYS = re.compile(r"\b(esc|enter) (to )?(cancel|confirm|back|continue|select)\b", re.I)


class Start(NamedTuple):
    cwd: Path
    git_dir: Path
    scratch: Path
    env: Mapping[str, str]
    prompt: str | None
    resume: str | None
    sandboxed: bool
    was_headless: bool


class Command(NamedTuple):
    argv: list[str]
    has_prompt: bool = False
    """Otherwise the prompt is typed in."""
    conversation: str | None = None
    """Its id, for a program that has no hook to report it."""


class Program:
    """Any configured command. It counts as busy for as long as it keeps printing."""

    hook_events: ClassVar[tuple[str, ...]] = ()
    command_marks: ClassVar[str] = ""
    """Characters that make it read a prompt as a command of its own, if they come first."""
    put_draft_aside: ClassVar[str | None] = None
    """The key that empties its input and keeps what was there."""
    shows_draft: ClassVar[bool] = False
    """Whether `has_draft` can tell, and so whether a lost Enter can be pressed again."""
    settle_seconds: ClassVar[float] = 1.0
    """How long it must look ready before that is believed, when no hook says so."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self.cli = agent.cli(agent.command)

    def command(self, start: Start) -> Command:
        if not has_placeholder(self.agent.command):
            return Command(list(self.agent.command))
        if start.prompt is None:
            raise InvalidInput(f"{self.agent.title} needs a prompt.", "Give it one: ramet send")
        request = Request(start.prompt, start.scratch, (), start.sandboxed, None, start.cwd)
        return Command(self.cli.launch(request).argv, has_prompt=True)

    def look(self, screen: Screen, quiet_seconds: float) -> Look:
        if quiet_seconds < 1:
            return "busy"
        return "dialog" if _YES_OR_NO.search("".join(screen.last(1))) else "ready"

    def look_unseen(self, env: Mapping[str, str], conversation: str, transcript: str) -> Look:
        """By the program's own files, for when its screen cannot be read."""
        return "unknown"

    def has_draft(self, screen: Screen) -> bool:
        """Whether its input holds text that has not been sent."""
        return False

    def pastes(self, text: str) -> list[str]:
        return [text]

    def failure(self, screen: Screen, transcript: str) -> str | None:
        """Why a turn that no hook ended has failed, if it has."""
        return None

    def as_text(self, prompt: str) -> str:
        marked = prompt.lstrip().startswith(tuple(self.command_marks))
        quits = self.command_marks and _QUIT_WORDS.fullmatch(prompt.strip())
        return f"Message: {prompt}" if marked or quits else prompt


class _Boxed(Program):
    """A program whose input starts with a mark in the first column, and holds the cursor."""

    shows_draft = True
    settle_seconds = 0.4

    def input_row(self, screen: Screen) -> int | None:
        raise NotImplementedError

    def has_draft(self, screen: Screen) -> bool:
        # An empty input shows a hint, so only the cursor can tell.
        return (screen.row, screen.column) != (self.input_row(screen), 2)

    def _without_input(self, screen: Screen) -> Look:
        return "dialog" if _DIALOG_KEYS.search(" ".join(screen.last(3))) else "unknown"


class Claude(_Boxed):
    hook_events = ("SessionStart", "UserPromptSubmit", "PermissionRequest", "Stop", "StopFailure")
    command_marks = "/!#&?"
    put_draft_aside = "C-s"

    def command(self, start: Start) -> Command:
        resume = [f"--resume={start.resume}"] if start.resume else []
        return _ending_in_prompt([*self.agent.command, *resume], start.prompt)

    def look(self, screen: Screen, quiet_seconds: float) -> Look:
        row = self.input_row(screen)
        if row is None and self._without_input(screen) == "dialog":
            return "dialog"
        if re.match("[◐◑◒◓\u2801-\u28ff]", screen.title):
            return "busy"
        if row is None:
            return "unknown"
        return "busy" if "esc to interrupt" in "".join(screen.last(1)) else "ready"

    def look_unseen(self, env: Mapping[str, str], conversation: str, transcript: str) -> Look:
        home = Path(env.get("CLAUDE_CONFIG_DIR") or Path(env.get("HOME") or Path.home(), ".claude"))
        found = []
        # One file for each process. A killed one leaves its file, so the newest counts.
        for entry in files.entries(home / "sessions"):
            with suppress(OSError, ValueError):
                about = json.loads(files.contents(entry.path))
                if text_at(about, "sessionId") == conversation:
                    found.append((entry.stat().st_mtime_ns, text_at(about, "status")))
        looks: dict[str, Look] = {"busy": "busy", "waiting": "dialog", "idle": "ready"}
        return looks.get(max(found)[1], "unknown") if found else "unknown"

    def input_row(self, screen: Screen) -> int | None:
        for row in range(min(screen.row, len(screen.lines) - 1), 0, -1):
            if screen.lines[row - 1].startswith("──"):
                return row if re.match(r"[\u276f>](\s|$)", screen.lines[row]) else None
        return None

    def pastes(self, text: str) -> list[str]:
        """It marks a longer paste as quoted material, which the model does not take orders from."""
        pieces = re.findall(r"[^\n]{1,700}\n?|\n", f"{text} ")
        return pieces if len(pieces) <= 200 else [text]


class Codex(_Boxed):
    hook_events = ("SessionStart", "UserPromptSubmit", "PermissionRequest", "Stop", "Interrupt")
    command_marks = "/!?"
    put_draft_aside = "C-c"

    def command(self, start: Start) -> Command:
        # The hooks' `-c` keeps it off its shared daemon, where a turn would outlive `ramet stop`.
        options = [it for it in self.cli.options if it not in ("exec", "--json", "-")]
        options += self._permissions(start)
        if not start.resume:
            return _ending_in_prompt([self.cli.program, *options], start.prompt)
        place = [] if self.cli.has_option("-C", "--cd") else ["-C", str(start.cwd)]
        argv = [self.cli.program, "resume", *options, *place, start.resume]
        return _ending_in_prompt(argv, start.prompt)

    def _permissions(self, start: Start) -> list[str]:
        if self.cli.has_option("--dangerously-bypass-approvals-and-sandbox", "--yolo"):
            return []
        chosen = {}
        if start.resume and start.was_headless:
            # It would keep the headless turns' permissions, and so never ask.
            config = _codex_config(start.env)
            chosen["--sandbox"] = text_at(config, "sandbox_mode") or "workspace-write"
            chosen["--ask-for-approval"] = text_at(config, "approval_policy") or "on-request"
        if start.sandboxed:
            # Its own sandbox cannot start inside Ramet's, which then does the confining.
            chosen["--sandbox"] = "danger-full-access"
        given = self.cli.has_option
        return [f"{name}={value}" for name, value in chosen.items() if not given(name, name[1:3])]

    def look(self, screen: Screen, quiet_seconds: float) -> Look:
        if re.match(r"\[ [!.] \] Action Required", screen.title):
            return "dialog"
        if re.match("[\u2801-\u28ff]", screen.title):
            return "busy"
        if (row := self.input_row(screen)) is None:
            return self._without_input(screen)
        above = " ".join(screen.lines[max(0, row - 4) : row])
        return "busy" if re.search(r"\ds • esc to interrupt\)", above) else "ready"

    def input_row(self, screen: Screen) -> int | None:
        for row in range(min(screen.row, len(screen.lines) - 1), -1, -1):
            if screen.lines[row][:1].strip():
                is_input = screen.cursor_shown and screen.lines[row].startswith("\u203a")
                asks = _DIALOG_KEYS.search(" ".join(screen.last(1)))
                return row if is_input and not asks else None
        return None

    def pastes(self, text: str) -> list[str]:
        return [f"{text} "]  # After `@word`, Enter would only complete a file's name.

    def look_unseen(self, env: Mapping[str, str], conversation: str, transcript: str) -> Look:
        over = text_at(self._turn_event(transcript), "type") in ("task_complete", "turn_aborted")
        return "ready" if over else "unknown"

    def failure(self, screen: Screen, transcript: str) -> str | None:
        return text_at(self._turn_event(transcript), "error", "message") or None

    def _turn_event(self, transcript: str) -> object:
        """The last start or end of a turn."""
        with suppress(OSError, ValueError):
            for line in reversed(_tail(transcript).splitlines()):
                if re.search(rb'"type":"(task_complete|task_started|turn_aborted)"', line):
                    return dig(json.loads(line), "payload")
        return None


class Gemini(Program):
    command_marks = "/!?"
    shows_draft = True
    settle_seconds = 0.6
    _loads_history = False

    def command(self, start: Start) -> Command:
        self._loads_history = start.resume is not None
        conversation = start.resume or str(uuid.uuid4())
        option = "--resume" if start.resume else "--session-id"
        return Command([*self.agent.command, f"{option}={conversation}"], False, conversation)

    def look(self, screen: Screen, quiet_seconds: float) -> Look:
        ending = screen.last(8)
        if screen.title.startswith("✋") or "".join(ending[-1:]).lstrip().startswith("╰"):
            return "dialog"
        if screen.title.startswith(("✦", "⏲")) or any("esc to cancel" in it for it in ending):
            return "busy"
        # It takes prompts before it has loaded the history, and would answer them without it.
        if quiet_seconds > 25 or any(line.startswith("✦ ") for line in screen.lines):
            self._loads_history = False
        if self._loads_history:
            return "unknown"
        has_input = screen.title.startswith("◇") and any(
            re.match("[│ ]+[>*] ", it) for it in screen.lines
        )
        return "ready" if has_input else "unknown"

    def has_draft(self, screen: Screen) -> bool:
        return not any("Type your message" in line for line in screen.last(6))

    def pastes(self, text: str) -> list[str]:
        return [f"{text} "]

    def failure(self, screen: Screen, transcript: str) -> str | None:
        return _last_error(screen, r"\s*✕ (.*)", after=r"\s*> (?!\s*Type your message)")


class Opencode(Program):
    command_marks = "/!"

    def command(self, start: Start) -> Command:
        argv = [self.cli.program, *(it for it in self.cli.options if it != "run")]
        if start.resume and start.resume != LATEST:
            return Command([*argv, f"--session={start.resume}"], False, start.resume)
        return Command([*argv, *(["--continue"] if start.resume else [])], False, LATEST)

    def look(self, screen: Screen, quiet_seconds: float) -> Look:
        ending = " ".join(screen.last(3))
        if re.search(r"Allow once|esc dismiss|enter confirm", ending):
            return "dialog"
        if re.search(r"esc (again to )?interrupt", ending):
            return "busy"
        in_input = "┃" in "".join(screen.lines[screen.row : screen.row + 1])[: screen.column]
        return "ready" if in_input and screen.cursor_shown and "ctrl+p" in ending else "unknown"

    def pastes(self, text: str) -> list[str]:
        return [f"{text} "]


LATEST = "latest"
"""Stands for the id of a conversation that opencode finds by its directory."""


class Aider(Program):
    command_marks = "/!{"

    def command(self, start: Start) -> Command:
        conversation = start.resume or str(uuid.uuid4())
        # By default its histories go into the worktree, where they would be committed.
        argv = [
            *self.agent.command,
            "--no-gitignore",
            f"--chat-history-file={aider.chat_history(start.git_dir, conversation)}",
            f"--input-history-file={start.scratch / 'input'}",
            *(["--restore-chat-history"] if start.resume else []),
        ]
        return Command(argv, False, conversation)

    def look(self, screen: Screen, quiet_seconds: float) -> Look:
        current = "".join(screen.lines[screen.row : screen.row + 1])
        if _YES_OR_NO.search(current):
            return "dialog"
        return "ready" if re.match(r"[\w -]*>( |$)", current) else "busy"

    def failure(self, screen: Screen, transcript: str) -> str | None:
        return _last_error(screen, r"(litellm\.\w+(?:Error|Timeout)\b.*)", r"Tokens: |[\w -]*> \S")


_PROGRAMS: Mapping[type, type[Program]] = {
    claude.Claude: Claude,
    codex.Codex: Codex,
    gemini.Gemini: Gemini,
    opencode.Opencode: Opencode,
    aider.Aider: Aider,
}


def program_of(agent: Agent) -> Program:
    return _PROGRAMS.get(agent.cli, Program)(agent)


def question_on(screen: Screen) -> str:
    """The line of a dialog that most likely says what it wants."""
    lines = [text for line in screen.last(25) if (text := line.strip(" │┃╭╮╰╯─╌▔"))]
    asking = [line for line in lines if re.search(r"\w\?(\s|$)|Permission required", line)]
    return (asking or lines or ["It shows a dialog."])[-1]


def _ending_in_prompt(argv: Sequence[str], prompt: str | None) -> Command:
    if prompt is None or len(prompt.encode()) > _LONGEST_ARGUMENT:
        return Command(list(argv))
    # A single word could be taken for a subcommand, such as `update`.
    return Command([*argv, "--", prompt if " " in prompt else f"{prompt} "], has_prompt=True)


def _last_error(screen: Screen, error: str, after: str) -> str | None:
    """The last line that matches `error`, unless one that matches `after` comes later."""
    for line in reversed(screen.lines):
        if found := re.match(error, line):
            return found[1]
        if re.match(after, line):
            break
    return None


def _codex_config(env: Mapping[str, str]) -> object:
    import tomllib

    home = Path(env.get("CODEX_HOME") or Path.home() / ".codex")
    with suppress(ValueError):
        return tomllib.loads(files.contents(home / "config.toml").decode())
    return {}


def _tail(path: str) -> bytes:
    if not os.path.isfile(path):
        return b""
    with open(path, "rb") as file:
        file.seek(max(0, os.path.getsize(path) - (1 << 16)))
        return file.read()
