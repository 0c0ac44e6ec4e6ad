"""Codex CLI."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ramet.agents.clis.base import AgentCli, Event, Launch, Request, count_at, list_at, text_at
from ramet.agents.results import Usage
from ramet.agents.sandbox import Access

_INPUT_LIMIT = 1 << 20  # It refuses more characters than this.
_SETTINGS = ("config.toml", "AGENTS.md", "hooks.json", "prompts", "rules")
_SANDBOX_OPTIONS = ("-s", "--sandbox", "--dangerously-bypass-approvals-and-sandbox", "--yolo")


class Codex(AgentCli):
    title = "Codex"
    install_hint = "Install it with: npm install -g @openai/codex"
    login_hint = "Run `codex login`, or check its API key and the account's limits."
    confines_itself = True
    resumes_elsewhere = True
    unknown_conversation = r"no rollout found|(?:thread|session) not found"

    def launch(self, request: Request) -> Launch:
        options = [option for option in self.options if option not in ("exec", "--json", "-")]
        argv = [self.program, "exec", "-c", 'approval_policy="never"', *options, "--json"]
        if not self.has_option(*_SANDBOX_OPTIONS):
            # Its own sandbox cannot start inside Ramet's, which then does the confining.
            argv += ["--sandbox", "danger-full-access" if request.sandboxed else "workspace-write"]
        # Without these, a commit in a linked worktree fails, and no event says so.
        for path in request.git_paths:
            argv += ["--add-dir", str(path)]
        if request.resume:
            # Without -C it would go on in the conversation's old directory.
            if not self.has_option("-C", "--cd"):
                argv += ["-C", str(request.cwd)]
            argv += ["resume", "--", request.resume]
        prompt = request.prompt_bytes
        if len(request.prompt) > _INPUT_LIMIT:
            prompt = os.fsencode(f"Read all of {request.prompt_file()}, and do what it says.")
        return Launch([*argv, "-"], prompt)

    def own_files(self, env: Mapping[str, str], home: Path) -> Access:
        directory = Path(env.get("CODEX_HOME") or home / ".codex")
        return Access([directory], [directory / name for name in _SETTINGS])

    def read_event(self, event: Event) -> Iterator[str]:
        match event.get("type"):
            case "thread.started":
                self.conversation = text_at(event, "thread_id") or None
            case "item.started" if command := text_at(event, "item", "command"):
                yield f"Run: {command}"
            case "item.completed":
                yield from self._read_item(event.get("item"))
            case "error":
                # Reconnecting is reported as an error too, so a completed turn clears it.
                self.error = text_at(event, "message")
                yield self.error
            case "turn.failed":
                self.finished = True
                self.error = text_at(event, "error", "message") or self.error or "the turn failed"
            case "turn.completed":
                self.finished, self.error = True, None
                self.usage_is_total = True
                self.usage = Usage(
                    count_at(event, "usage", "input_tokens"),
                    count_at(event, "usage", "output_tokens"),
                    count_at(event, "usage", "cached_input_tokens"),
                )

    def _read_item(self, item: Any) -> Iterator[str]:
        match text_at(item, "type"):
            case "agent_message":
                self.text = text_at(item, "text")
                yield self.text
            case "file_change":
                yield from (f"Edit: {text_at(one, 'path')}" for one in list_at(item, "changes"))
            case "mcp_tool_call":
                yield f"{text_at(item, 'server')}: {text_at(item, 'tool')}"
            case "web_search":
                yield f"Search: {text_at(item, 'query')}"
