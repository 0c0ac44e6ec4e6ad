"""The options of a step that hold no further steps."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, Field

from ramet.errors import InvalidInput
from ramet.workflow.format.base import Attempts, Delay, Filled, Model, Seconds, Text, Texts


def _condition(text: str) -> str:
    from ramet.workflow.language.expressions import parse_expression

    try:
        parse_expression(text)
    except InvalidInput as error:
        raise ValueError(f"{error.message} {error.hint}") from None
    return text


def _file_mode(text: str) -> str:
    if not re.fullmatch(r"(0o?)?[0-7]{3}", text):
        raise ValueError('must be an octal mode, like "0644"')
    return text


Condition = Annotated[Filled, AfterValidator(_condition)]


class WriteFile(Model):
    """Write a file."""

    path: Filled
    """Relative to the step's directory, without '..'."""
    content: Text
    format: Literal["text", "json", "yaml"] = "text"
    """With json and yaml, the content is checked and laid out."""
    mode: Annotated[Text, AfterValidator(_file_mode)] | None = None
    """Like "0755". By default a new file gets 0644, and an existing one keeps its mode."""
    create_dirs: bool = False
    """Create missing parent directories."""


class Output(Model):
    """A file that the step commits."""

    file_pattern: Filled
    """A glob. Without a slash it matches the file's name in any directory."""

    @classmethod
    def expand(cls, data: Any) -> Any:
        return {"file_pattern": data} if isinstance(data, str) else data


class Streams(Model):
    """What a capture holds. NAME.stderr, .exit_code, .success and .duration are always set."""

    stdout: bool = True
    stderr: bool = False
    exit_code: bool = True
    success: bool = True
    duration: bool = True

    @classmethod
    def expand(cls, data: Any) -> Any:
        if not isinstance(data, str):
            return data
        if data not in ("stdout", "stderr", "both"):
            raise ValueError("must be stdout, stderr, both or a mapping")
        return {"stdout": data != "stderr", "stderr": data != "stdout"}


class Backoff(Model):
    """How the delay grows."""

    type: Literal["fixed", "linear", "exponential", "fibonacci"] = "exponential"
    base: Annotated[float, Field(ge=1, le=100)] = 2
    """The factor of an exponential backoff."""
    increment: Delay | None = None
    """What a linear backoff adds: initial_delay by default."""

    spellings: ClassVar[Mapping[str, str]] = {"multiplier": "base"}

    @classmethod
    def expand(cls, data: Any) -> Any:
        if isinstance(data, str):
            return {"type": data}
        if isinstance(data, dict) and len(data) == 1:
            ((kind, settings),) = data.items()
            if kind not in cls.file_keys() and isinstance(settings, dict | None):
                return {"type": kind, **(settings or {})}
        return data


class Retry(Model):
    """Run a failing command again after a delay."""

    attempts: Attempts = 3
    """How often the command runs at most."""
    backoff: Backoff | None = None
    initial_delay: Delay = 1
    max_delay: Delay = 30
    jitter: bool = False
    """Vary each delay, so that parallel items do not retry together."""
    retry_budget: Seconds | None = None
    """No attempt starts after this much time."""
    retry_on: Texts = Field(default=[])
    """Retry only for these: timeout, network, rate_limit, server_error, an exit code, or text."""

    spellings: ClassVar[Mapping[str, str]] = {"max_attempts": "attempts"}

    @classmethod
    def expand(cls, data: Any) -> Any:
        if isinstance(data, dict) and isinstance(causes := data.get("retry_on"), list):
            texts = [it.get("pattern", it) if isinstance(it, dict) else it for it in causes]
            return {**data, "retry_on": texts}
        return {"attempts": data} if isinstance(data, int) else data
