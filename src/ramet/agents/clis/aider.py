"""aider. It prints no events and exits 0 after an API error, so its text is read instead."""

import re
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import MappingProxyType

from ramet.agents.clis.base import AgentCli, Launch, Request
from ramet.agents.results import Usage
from ramet.agents.sandbox import SCRATCH_PREFIX, Access

_AMOUNT = r"([0-9]{1,9}(?:\.[0-9]{1,9})?)"
_UNATTENDED = (
    *("--yes-always", "--no-pretty", "--no-stream", "--no-fancy-input", "--no-check-update"),
    *("--no-analytics", "--no-gitignore", "--no-show-release-notes", "--no-show-model-warnings"),
    "--no-detect-urls",
)


class Aider(AgentCli):
    title = "aider"
    install_hint = "Install it with: pipx install aider-chat"
    prints_events = False
    # It wraps lines, secrets included, at the width; and "yes" also answers "open this link?".
    variables = MappingProxyType({"COLUMNS": "100000", "BROWSER": "true"})
    leftovers = (".aider.tags.cache.v*",)

    def launch(self, request: Request) -> Launch:
        self.conversation = request.resume or str(uuid.uuid4())
        history = chat_history(request.scratch.parent, self.conversation)
        # By default its histories go into the worktree, where they would be committed.
        files = {
            "--message-file": request.prompt_file(),
            "--chat-history-file": history,
            "--input-history-file": request.scratch / "input",
        }
        paths = [f"{option}={path}" for option, path in files.items()]
        restore = ["--restore-chat-history"] if request.resume else []
        return Launch([self.program, *_UNATTENDED, *self.options, *paths, *restore], None)

    def can_resume(self, conversation: str, git_dir: Path) -> bool:
        return chat_history(git_dir, conversation).is_file()

    def own_files(self, env: Mapping[str, str], home: Path) -> Access:
        return Access([home / ".aider"])

    def read_line(self, line: str) -> Iterator[str]:
        if re.match(r"litellm\.\w+(Error|Timeout)\b", line):
            self.error = line
        elif model := re.match(r"(?:Main model|Model): (\S+) with ", line):
            self.usage += Usage(model=model[1])
        elif line.startswith("Tokens: "):
            self.error = None  # An answer came, so its own retry worked.
            self.usage += Usage(
                _tokens(line, "sent"), _tokens(line, "received"), _tokens(line, "cache hit")
            )
        if cost := re.search(rf"(?:^|\. )Cost: \${_AMOUNT} message", line):
            self.usage += Usage(cost_usd=float(cost[1]))
        yield line


def chat_history(git_dir: Path, conversation: str) -> Path:
    """aider has no ids. Its conversation is this file, which lasts as long as the worktree."""
    return git_dir / f"{SCRATCH_PREFIX}chat-{conversation}.md"


def _tokens(line: str, kind: str) -> int:
    found = re.search(rf"{_AMOUNT}(k?) {kind}", line)
    return round(float(found[1]) * (1000 if found[2] else 1)) if found else 0
