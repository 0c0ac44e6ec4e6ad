"""The attributes by which collectors and Langfuse recognise tokens and cost."""

import json
from typing import Any, Protocol


class Usage(Protocol):
    @property
    def input_tokens(self) -> int: ...
    @property
    def output_tokens(self) -> int: ...
    @property
    def cached_tokens(self) -> int: ...
    @property
    def cost_usd(self) -> float | None: ...
    @property
    def model(self) -> str | None: ...


def usage_attributes(agent: str, usage: Usage) -> dict[str, Any]:
    """For the span of one agent step. Not for its parents: Langfuse adds up a trace itself."""
    tokens = {
        # Langfuse adds these up, and `input_tokens` includes the cached ones.
        "input": max(0, usage.input_tokens - usage.cached_tokens),
        "output": usage.output_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
    }
    cost = None if usage.cost_usd is None else json.dumps({"total": usage.cost_usd})
    return {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": agent,
        "gen_ai.response.model": usage.model or None,
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
        "gen_ai.usage.cost": usage.cost_usd,
        "langfuse.observation.type": "generation",
        "langfuse.observation.model.name": usage.model or None,
        "langfuse.observation.usage_details": json.dumps(tokens),
        "langfuse.observation.cost_details": cost,
    }
