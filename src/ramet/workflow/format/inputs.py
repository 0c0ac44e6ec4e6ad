"""What a workflow takes from outside: environment values, secrets and parameters."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from ramet.workflow.format.base import Filled, Model, Text
from ramet.workflow.format.document import plain
from ramet.workflow.format.options import Condition
from ramet.workflow.format.step import VariableName


class EnvValue(Model):
    """Text, the output of a command, or a choice between two texts."""

    value: Text | None = None
    command: Filled | None = None
    """Runs once, in the run's worktree."""
    cache: bool = True
    """Accepted for Prodigy's files: the command always runs once."""
    condition: Condition | None = None
    when_true: Text = ""
    when_false: Text = ""
    secret: bool = False
    """Mask the value."""

    @classmethod
    def expand(cls, data: Any) -> Any:
        if isinstance(data, list):
            raise ValueError("must be text, not a list")
        return data if isinstance(data, dict) else {"value": "" if data is None else data}

    def check(self) -> None:
        if [self.value, self.command, self.condition].count(None) != 2:
            raise ValueError("An env entry needs one of value, command and condition")


class Secret(Model):
    """Where a secret comes from."""

    provider: Literal["env", "file"] = "env"
    key: Filled
    """The name of the environment variable, or the path of the file."""

    @classmethod
    def expand(cls, data: Any) -> Any:
        if not isinstance(data, str):
            return data
        name = re.fullmatch(r"(?:\$\{(?:env[:.])?|\$)?([A-Za-z_]\w*)\}?", data.strip(), re.ASCII)
        if not name:  # The text may be the secret itself, so it is not repeated.
            raise ValueError("must name an environment variable, or have 'provider' and 'key'")
        return {"key": name[1]}


class Parameter(Model):
    """A value given with --param, read as ${name}."""

    name: VariableName
    type: Literal["string", "number", "boolean", "array", "object", "any"] = "any"
    description: Text = ""
    default: Annotated[Any, BeforeValidator(plain)] = None

    unsupported: ClassVar[Mapping[str, str]] = {"validation": "Check the value in a step."}

    @classmethod
    def expand(cls, data: Any) -> Any:
        if isinstance(data, dict) and isinstance(spelling := _spelling(data), str):
            return {**data, "default": spelling}
        return {"name": data} if isinstance(data, str) else data


def _spelling(parameter: dict[str, Any]) -> object:
    """A default of `1.10` stays so, unless the parameter is a number."""
    typed = getattr(parameter.get("default"), "spelling", None)
    return None if parameter.get("type") == "number" else typed


class Parameters(Model):
    """The workflow's parameters."""

    required: list[Parameter] = Field(default=[])
    optional: list[Parameter] = Field(default=[])
