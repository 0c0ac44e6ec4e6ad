"""What every agent program has in common."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from ramet.agents.results import Usage
from ramet.agents.sandbox import Access

Event = dict[str, Any]

# The argument that says most about a tool call, under the names that the agents give it.
_TELLING_ARGUMENTS = (
    *("command", "file_path", "filePath", "notebook_path", "pattern", "path"),
    *("url", "query", "skill", "description"),
)


@dataclass(frozen=True)
class Request:
    prompt: str
    scratch: Path
    """An empty directory in the worktree's git directory, which lasts for this attempt."""
    git_paths: Sequence[Path]
    """Where a commit writes, outside the worktree."""
    sandboxed: bool
    max_cost: float | None
    cwd: Path
    resume: str | None = None
    """The id of the conversation to continue."""

    @property
    def prompt_bytes(self) -> bytes:
        return self.prompt.encode(errors="replace")

    def prompt_file(self) -> Path:
        path = self.scratch / "prompt.md"
        path.write_bytes(self.prompt_bytes)
        return path


class Launch(NamedTuple):
    argv: list[str]
    stdin: bytes | None


class AgentCli:
    """One attempt of one agent: builds its command, then gathers the verdict from its output."""

    title: ClassVar[str] = "The agent"
    install_hint: ClassVar[str] = "Install it, or correct its entry under [agents]."
    login_hint: ClassVar[str] = "Check its key and its account."
    prints_events: ClassVar[bool] = True
    """Whether stdout is JSON Lines."""
    confines_itself: ClassVar[bool] = False
    """Whether it has a sandbox of its own, to which `Request.git_paths` must be opened."""
    variables: ClassVar[Mapping[str, str]] = {}
    leftovers: ClassVar[tuple[str, ...]] = ()
    """Patterns of the caches that it drops at the top of the worktree."""
    resumes_elsewhere: ClassVar[bool] = False
    """Whether it can continue a conversation in another directory than the one it began in."""
    unknown_conversation: ClassVar[str | None] = None
    """A regular expression for what it says when it has no conversation of that id."""

    def __init__(self, command: Sequence[str]) -> None:
        self.program, *self.options = command
        self.text = ""
        self.usage = Usage()
        self.counted = Usage()
        """The totals that it reported after the conversation's last turn."""
        self.usage_is_total = False
        """Whether `usage` includes the conversation's earlier turns."""
        self.conversation: str | None = None
        """The conversation's id, as soon as it is known."""
        self.error: str | None = None
        self.finished = False
        """Whether the event that closes a turn has come."""
        self.over_budget = False
        self.used_up = False
        """Whether an event says that the account's plan is used up."""
        self.resets_at: float | None = None
        self.blocked = False
        """Whether `error` quotes a denied tool call, and so says nothing about the provider."""
        self.hopeless = False
        """Set while it retries something that cannot succeed, to have it stopped."""

    def launch(self, request: Request) -> Launch:
        raise NotImplementedError

    def can_resume(self, conversation: str, git_dir: Path) -> bool:
        """False if it is known beforehand that the conversation cannot be continued."""
        return self.unknown_conversation is not None

    def read_event(self, event: Event) -> Iterator[str]:
        """Take in one event, and yield what is worth showing."""
        yield from ()

    def read_line(self, line: str) -> Iterator[str]:
        """Take in a line of stdout that is no event."""
        yield line

    def own_files(self, env: Mapping[str, str], home: Path) -> Access:
        """What it must write under the sandbox, and the settings in there that it must not."""
        return Access()

    def has_option(self, *names: str) -> bool:
        """Whether the user's configuration already gives one of these."""
        return any(option.partition("=")[0] in names for option in self.options)


def dig(value: Any, *keys: str) -> Any:
    """A nested field, or None: a new release of an agent may change any shape."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def text_at(value: Any, *keys: str) -> str:
    found = dig(value, *keys)
    return found if isinstance(found, str) else ""


def list_at(value: Any, *keys: str) -> list[Any]:
    found = dig(value, *keys)
    return found if isinstance(found, list) else []


def amount_at(value: Any, *keys: str) -> float | None:
    found = dig(value, *keys)
    return found if type(found) in (int, float) and 0 <= found < 1e15 else None


def count_at(value: Any, *keys: str) -> int:
    return int(amount_at(value, *keys) or 0)


def describe_tool(name: str, arguments: Any) -> str:
    detail = next(filter(None, (text_at(arguments, key) for key in _TELLING_ARGUMENTS)), "")
    return f"{name}: {detail}" if detail else name
