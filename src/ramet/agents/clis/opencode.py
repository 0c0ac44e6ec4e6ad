"""opencode."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ramet.agents.clis.base import (
    AgentCli,
    Event,
    Launch,
    Request,
    amount_at,
    count_at,
    describe_tool,
    dig,
    text_at,
)
from ramet.agents.results import Usage
from ramet.agents.sandbox import Access

_SETTINGS = ("opencode.json", "opencode.jsonc", "AGENTS.md", "agents", "commands", "plugins")


class Opencode(AgentCli):
    title = "opencode"
    install_hint = "Install it with: npm install -g opencode-ai"
    login_hint = "Run `opencode auth login`, or check the provider's key and limits."
    unknown_conversation = r"Session not found"

    def launch(self, request: Request) -> Launch:
        options = [option for option in self.options if option != "run"]
        argv = [self.program, "run", *options, "--format", "json", "--auto"]
        if request.resume:
            argv.append(f"--session={request.resume}")
        return Launch(argv, request.prompt_bytes)

    def own_files(self, env: Mapping[str, str], home: Path) -> Access:
        data = Path(env.get("XDG_DATA_HOME") or home / ".local/share")
        state = Path(env.get("XDG_STATE_HOME") or home / ".local/state")
        config = Path(env.get("XDG_CONFIG_HOME") or home / ".config") / "opencode"
        return Access(
            [data / "opencode", state / "opencode", config], [config / name for name in _SETTINGS]
        )

    def read_event(self, event: Event) -> Iterator[str]:
        part = event.get("part")
        self.conversation = self.conversation or text_at(event, "sessionID") or None
        match event.get("type"):
            case "text":
                self.text = text_at(part, "text")
                yield self.text
            case "tool_use":
                yield describe_tool(text_at(part, "tool"), dig(part, "state", "input"))
            case "step_finish":
                self.finished = text_at(part, "reason") != "tool-calls"
                self.usage += _usage(part)
            case "error":
                error = event.get("error")
                cause = text_at(error, "data", "message") or text_at(error, "name") or "no reason"
                status = count_at(error, "data", "statusCode")
                self.error = f"API error {status}: {cause}" if status else cause


def _usage(step: Any) -> Usage:
    tokens = dig(step, "tokens")
    cached = count_at(tokens, "cache", "read")
    return Usage(
        count_at(tokens, "input") + count_at(tokens, "cache", "write") + cached,
        count_at(tokens, "output") + count_at(tokens, "reasoning"),
        cached,
        amount_at(step, "cost"),
    )
