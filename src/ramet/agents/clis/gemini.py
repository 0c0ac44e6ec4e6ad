"""Gemini CLI."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ramet.agents.clis.base import (
    AgentCli,
    Event,
    Launch,
    Request,
    count_at,
    describe_tool,
    text_at,
)
from ramet.agents.results import Usage
from ramet.agents.sandbox import Access

_SETTINGS = ("settings.json", "GEMINI.md", "commands", "extensions", "policies", "skills")


class Gemini(AgentCli):
    title = "Gemini CLI"
    install_hint = "Install it with: npm install -g @google/gemini-cli"
    login_hint = "Run `gemini` and log in, or check GEMINI_API_KEY and the account's limits."
    unknown_conversation = r"Error resuming session"

    def __init__(self, command: Sequence[str]) -> None:
        super().__init__(command)
        self._speaking = False

    def launch(self, request: Request) -> Launch:
        argv = [self.program, *self.options, "--output-format", "stream-json", "--skip-trust"]
        if not self.has_option("--approval-mode", "--yolo", "-y"):
            argv += ["--approval-mode", "yolo"]
        if request.resume:
            argv.append(f"--resume={request.resume}")
        return Launch(argv, request.prompt_bytes)

    def own_files(self, env: Mapping[str, str], home: Path) -> Access:
        directory = Path(env.get("GEMINI_CLI_HOME") or home) / ".gemini"
        return Access([directory], [directory / name for name in _SETTINGS])

    def read_event(self, event: Event) -> Iterator[str]:
        # A message comes in pieces, and is shown once it is whole: a secret may span two.
        if event.get("type") == "message" and event.get("role") == "assistant":
            self.text = (self.text if self._speaking else "") + text_at(event, "content")
            self._speaking = True
            return
        if self._speaking:
            self._speaking = False
            yield self.text
        match event.get("type"):
            case "init":
                self.conversation = text_at(event, "session_id") or None
                self.usage = Usage(model=text_at(event, "model") or None)
            case "tool_use":
                yield describe_tool(text_at(event, "tool_name"), event.get("parameters"))
            case "error":
                if event.get("severity") == "error":
                    self.error = text_at(event, "message")
                yield text_at(event, "message")
            case "result":
                self.finished = True
                if event.get("status") != "success":
                    self.error = text_at(event, "error", "message") or self.error or "no reason"
                self.usage += Usage(
                    count_at(event, "stats", "input_tokens"),
                    count_at(event, "stats", "output_tokens"),
                    count_at(event, "stats", "cached"),
                )
