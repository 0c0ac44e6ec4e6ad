"""What running an agent gives back."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

from ramet.errors import RametError


@dataclass(frozen=True)
class Usage:
    input_tokens: int = 0
    """All that the model read, `cached_tokens` included."""
    output_tokens: int = 0
    cached_tokens: int = 0
    cost_usd: float | None = None
    """None when the agent reports no cost. Ramet never estimates one."""
    model: str | None = None

    def __add__(self, other: "Usage") -> "Usage":
        costs = [cost for cost in (self.cost_usd, other.cost_usd) if cost is not None]
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            round(sum(costs), 9) if costs else None,
            other.model or self.model,
        )

    def since(self, earlier: "Usage") -> "Usage":
        """What a running total has grown by. One that has shrunk began again from nothing."""
        if self.input_tokens < earlier.input_tokens or self.output_tokens < earlier.output_tokens:
            return self
        return Usage(
            self.input_tokens - earlier.input_tokens,
            self.output_tokens - earlier.output_tokens,
            max(0, self.cached_tokens - earlier.cached_tokens),
            self.cost_usd and round(max(0, self.cost_usd - (earlier.cost_usd or 0)), 9),
            self.model,
        )

    def __bool__(self) -> bool:
        return bool(self.input_tokens or self.output_tokens or self.cost_usd)

    def describe(self) -> str:
        """Such as `1,200 tokens in, 80 out, $0.0123`."""
        tokens = f"{self.input_tokens:,} tokens in, {self.output_tokens:,} out"
        if self.cost_usd is None:
            return tokens
        return f"{tokens}, ${self.cost_usd:.{2 if self.cost_usd >= 1 else 4}f}"

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Usage":
        names = {field.name for field in fields(cls)}
        return cls(**{name: value for name, value in values.items() if name in names})


@dataclass(frozen=True)
class Conversation:
    """An agent's history. The agent keeps it; this is what Ramet needs to continue it."""

    agent: str
    """The name under which Ramet knows the agent."""
    id: str
    directory: str = ""
    """Where its last turn ran, if that is known."""
    counted: Usage = Usage()
    """The totals that the agent last reported, if it counts on from turn to turn."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Conversation":
        counted = Usage.from_dict(values.get("counted", {}))
        return cls(values["agent"], values["id"], values.get("directory", ""), counted)


@dataclass(frozen=True)
class AgentResult:
    ok: bool
    text: str
    """The agent's last message, or the output of one that prints no events."""
    error: str | None
    usage: Usage
    exit_code: int
    """The program's own, which can be 0 after a failure."""
    timed_out: bool = False
    cancelled: bool = False
    over_budget: bool = False
    """The agent was stopped by `max_cost`, so the step is unfinished rather than wrong."""
    conversation: Conversation | None = None
    """None if the agent reported none, as a configured command never does."""
    resets_at: float | None = None
    """When a used-up plan resets, if the agent said so."""


class AgentUnavailable(RametError):
    """No further step can succeed: the program is missing, or its key or account is refused."""

    usage = Usage()
    """What the step had used by then."""


class PlanUsedUp(AgentUnavailable):
    """The account has reached a limit that lasts for hours or days."""

    @property
    def resets_at(self) -> float | None:
        """In seconds since the epoch, if the agent said so."""
        return self.details.get("resets_at")
