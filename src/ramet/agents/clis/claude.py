"""Claude Code."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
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
    list_at,
    text_at,
)
from ramet.agents.results import Usage
from ramet.agents.sandbox import Access

_TOOLS = "Agent,Bash,Edit,Glob,Grep,Monitor,NotebookEdit,Read,Skill,Task,WebFetch,WebSearch,Write"
_SETTINGS = ("settings.json", "CLAUDE.md", "agents", "commands", "hooks", "plugins", "skills")


class Claude(AgentCli):
    title = "Claude Code"
    install_hint = "Install it with: npm install -g @anthropic-ai/claude-code"
    login_hint = "Run `claude` and log in, or check ANTHROPIC_API_KEY and the account's limits."
    resumes_elsewhere = True
    unknown_conversation = r"No conversation found with session ID"

    def __init__(self, command: Sequence[str]) -> None:
        super().__init__(command)
        self._model: str | None = None
        self._counted: set[str] = set()
        self._calls: dict[str, str] = {}
        """Tool names by call id, in order."""
        self._succeeded: set[str] = set()

    def launch(self, request: Request) -> Launch:
        argv = [self.program, *self.options, "-p", "--output-format", "stream-json", "--verbose"]
        if request.resume:
            argv.append(f"--resume={request.resume}")
        if request.max_cost is not None:
            argv += ["--max-budget-usd", f"{max(request.max_cost, 1e-6):.6f}"]
        if self.has_option("--permission-mode", "--dangerously-skip-permissions"):
            pass
        elif os.geteuid() == 0:
            # It refuses to skip its permission checks for root, so the tools are named instead.
            argv += ["--permission-mode", "acceptEdits", "--allowedTools", _TOOLS]
        else:
            argv.append("--dangerously-skip-permissions")
        return Launch(argv, request.prompt_bytes)

    def own_files(self, env: Mapping[str, str], home: Path) -> Access:
        directory = Path(env.get("CLAUDE_CONFIG_DIR") or home / ".claude")
        return Access([directory], [directory / name for name in _SETTINGS])

    def read_event(self, event: Event) -> Iterator[str]:
        match event.get("type"), event.get("subtype"):
            case "system", "init":
                self._model = text_at(event, "model") or None
                self.conversation = text_at(event, "session_id") or None
            case "system", "api_retry":
                yield self._read_retry(event)
            case "assistant", _:
                yield from self._read_message(event.get("message"))
            case "user", _:
                self._succeeded.update(
                    text_at(block, "tool_use_id")
                    for block in list_at(event, "message", "content")
                    if not dig(block, "is_error")
                )
            case "rate_limit_event", _:
                info = event.get("rate_limit_info")
                # With extra usage it goes on past the limit, for money.
                self.used_up = dig(info, "status") == "rejected" and not dig(info, "isUsingOverage")
                reset = amount_at(info, "resetsAt")
                self.resets_at = reset if self.used_up and reset and reset < 1e11 else None
            case "result", _:
                self._read_result(event)

    def _read_retry(self, event: Event) -> str:
        status = count_at(event, "error_status")
        cause = f"API error {status or ''}".strip() + f": {text_at(event, 'error')}"
        # It would retry a rejected key for minutes. One retry is left for renewing a login.
        if status == 401 and count_at(event, "attempt") > 1:
            self.error, self.hopeless = cause, True
        return f"{cause}; retrying"

    def _read_message(self, message: Any) -> Iterator[str]:
        # A running total, for when it is stopped before its result. Each block repeats the usage.
        if (identifier := text_at(message, "id")) not in self._counted:
            self._counted.add(identifier)
            self.usage += _tokens(dig(message, "usage"), self._model)
        for block in list_at(message, "content"):
            if dig(block, "type") == "tool_use":
                self._calls[text_at(block, "id")] = text_at(block, "name")
                yield describe_tool(text_at(block, "name"), dig(block, "input"))
            elif text := text_at(block, "text"):
                self.text = text
                yield text

    def _read_result(self, event: Event) -> None:
        self.finished = True
        self.text = text_at(event, "result") or self.text
        self.usage = replace(
            _tokens_of_all_models(event) or _tokens(event.get("usage"), None),
            cost_usd=amount_at(event, "total_cost_usd"),
            model=self._model,
        )
        # `usage` is this turn's alone. In newer versions the rest includes earlier turns.
        own = _tokens(event.get("usage"), None).input_tokens
        self.usage_is_total = self.usage.input_tokens >= self.counted.input_tokens + own
        subtype = text_at(event, "subtype") or "success"
        self.used_up |= event.get("api_error") == "usage_limit_reached"
        self.over_budget = subtype == "error_max_budget_usd"
        if event.get("is_error") or subtype != "success":
            causes = [text_at(event, "result"), *map(str, list_at(event, "errors"))]
            self.error = "; ".join(filter(None, causes)) or subtype.replace("_", " ")
            if status := count_at(event, "api_error_status"):
                self.error += f" (status {status})"
        elif denied := [one for one in list_at(event, "permission_denials") if self._stands(one)]:
            call = describe_tool(text_at(denied[0], "tool_name"), dig(denied[0], "tool_input"))
            self.error, self.blocked = f"permission was denied for {call}", True

    def _stands(self, denial: Any) -> bool:
        """A denied tool call does not count if a later call of the same tool succeeded."""
        calls, denied = list(self._calls), text_at(denial, "tool_use_id")
        later = calls[calls.index(denied) + 1 :] if denied in calls else []
        return not any(
            call in self._succeeded and self._calls[call] == self._calls[denied] for call in later
        )


def _tokens(usage: Any, model: str | None) -> Usage:
    cached = count_at(usage, "cache_read_input_tokens")
    fresh = count_at(usage, "input_tokens") + count_at(usage, "cache_creation_input_tokens")
    return Usage(fresh + cached, count_at(usage, "output_tokens"), cached, model=model)


def _tokens_of_all_models(result: Event) -> Usage:
    """Unlike `usage`, this covers subagents, as the cost does."""
    total, models = Usage(), result.get("modelUsage")
    for usage in models.values() if isinstance(models, dict) else ():
        cached = count_at(usage, "cacheReadInputTokens")
        fresh = count_at(usage, "inputTokens") + count_at(usage, "cacheCreationInputTokens")
        total += Usage(fresh + cached, count_at(usage, "outputTokens"), cached)
    return total
