"""A whole workflow, and its phases."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field
from pydantic.json_schema import SkipJsonSchema

from ramet.config.settings import OnConflict
from ramet.errors import InvalidInput
from ramet.workflow.format.base import Count, EnvName, Filled, Model, Seconds, Text, Texts
from ramet.workflow.format.inputs import EnvValue, Parameters, Secret
from ramet.workflow.format.options import Condition, Retry
from ramet.workflow.format.step import Step, Steps, VariableName
from ramet.workflow.language.selection import check_json_path, parse_ordering

MAX_PARALLEL = 1024


def _count_or_variable(lowest: int, highest: int) -> BeforeValidator:
    def check(value: Any) -> Any:
        if isinstance(value, str) and "$" in value:
            return value
        text = str(value).strip()
        if not (text.isascii() and text.isdigit() and lowest <= int(text[:20]) <= highest):
            raise ValueError(f"must be a whole number from {lowest} to {highest:,}, or a variable")
        return int(text)

    return BeforeValidator(check)


def _parsed_by(parse: Any) -> AfterValidator:
    def check(text: str) -> str:
        try:
            if "${" not in text:
                parse(text)
        except InvalidInput as error:
            raise ValueError(f"{error.message} {error.hint}") from None
        return text

    return AfterValidator(check)


def _step_index(value: Any) -> Any:
    return value.get("command_index", value) if isinstance(value, dict) else value


class Phase(Model):
    """A list of steps, which may have a time limit."""

    spellings: ClassVar[Mapping[str, str]] = {"commands": "steps"}

    steps: Steps = Field(default=[])
    timeout: Seconds | None = None
    """The limit for the whole phase."""
    capture_outputs: dict[VariableName, Annotated[Count, BeforeValidator(_step_index)]] = Field(
        default={}
    )
    """Variable names, each with the index (from 0) of the step whose output it gets."""

    @classmethod
    def expand(cls, data: Any) -> Any:
        return {"steps": data} if isinstance(data, list) else data

    def check(self) -> None:
        for name, index in self.capture_outputs.items():
            if index >= len(self.steps):
                raise ValueError(f"'capture_outputs.{name}' names step {index}, which is not there")
            if name not in (names := self.steps[index].also_capture):
                self.steps[index] = self.steps[index].model_copy(
                    update={"also_capture": [*names, name]}
                )


class TimeoutConfig(Model):
    """Prodigy's longer way to write agent_timeout_secs."""

    agent_timeout_secs: Seconds | None = None

    unsupported: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ("timeout_policy", "timeout_action", "command_timeouts", "cleanup_grace_period_secs"),
        "An item that runs out of time fails; give single steps a 'timeout'.",
    )


class MapSpec(Model):
    """The items, and the steps that run for each in a worktree of its own."""

    input: Filled
    """A file, or else a command, that gives JSON, JSON Lines or plain lines."""
    agent_template: Phase
    """The steps for one item."""
    json_path: Annotated[Text, _parsed_by(check_json_path)] = ""
    """Where the items are in the JSON, like $.items[*]."""
    filter: Condition | None = None
    """Keep the items for which this holds."""
    sort_by: Annotated[Filled, _parsed_by(parse_ordering)] | None = None
    """Like 'score DESC, name'."""
    distinct: Filled | None = None
    """Keep the first item for each value of this field."""
    offset: Annotated[int | str, _count_or_variable(0, 10**9)] = 0
    max_items: Annotated[int | str, _count_or_variable(0, 10**9)] | None = None
    max_parallel: Annotated[int | str, _count_or_variable(1, MAX_PARALLEL)] = 10
    """How many items run at once."""
    agent_timeout_secs: Seconds | None = None
    """The limit for one item."""
    timeout_config: TimeoutConfig | None = None
    gate: Filled | None = None
    """A command that must pass on the merged result before an item lands."""
    on_conflict: OnConflict | None = None
    """What happens to an item that conflicts with those that have landed."""
    id: Filled | None = None
    """The field that holds an item's id. With `needs` or `after`, it is `id` by default."""
    needs: Filled | None = None
    """The field that lists the ids of the items that must be collected before it starts."""
    after: Filled | None = None
    """Like `needs`, but the item runs even if those fail."""

    def check(self) -> None:
        if not self.steps:
            raise ValueError("'agent_template' has no steps")

    @property
    def steps(self) -> list[Step]:
        return self.agent_template.steps

    @property
    def id_field(self) -> str | None:
        return self.id or ("id" if self.needs or self.after else None)

    @property
    def item_timeout(self) -> float | None:
        longer = self.timeout_config.agent_timeout_secs if self.timeout_config else None
        return self.agent_timeout_secs or longer or self.agent_template.timeout


class ErrorPolicy(Model):
    """What a failed item does to the rest of the map."""

    on_item_failure: Literal["dlq", "retry", "skip", "stop"] = "dlq"
    continue_on_failure: bool = True
    max_failures: Count | None = None
    """Stop the map at this many failed items."""
    failure_threshold: Annotated[float, Field(ge=0, le=1)] | None = None
    """Stop the map at this share of failed items."""
    error_collection: Literal["aggregate", "immediate"] = "aggregate"
    retry_config: Retry | None = None
    """Attempts and delays for `on_item_failure: retry`."""

    unsupported: ClassVar[Mapping[str, str]] = {"circuit_breaker": "Use max_failures."}


def _profile(value: Any) -> Any:
    if isinstance(value, dict):
        inner = value.get("env")
        return (
            inner
            if isinstance(inner, dict)
            else {key: text for key, text in value.items() if key != "description"}
        )
    return value


class Workflow(Model):
    """A Ramet workflow: a list of steps, or a map over items with setup and reduce."""

    name: Filled | None = None
    description: Text = ""
    mode: Literal["standard", "mapreduce"] = "standard"
    steps: Steps = Field(default=[])
    """The steps of a standard workflow."""
    setup: Phase = Field(default_factory=Phase)
    """Steps that run before the map."""
    map: MapSpec | None = None
    reduce: Phase = Field(default_factory=Phase)
    """Steps that run after the map, and see the work of all items."""
    merge: Phase | None = None
    """Steps that replace Ramet's own merge."""
    gate: Filled | None = None
    """A command that must pass on the merged result, besides the configured gate."""
    protect: Texts = Field(default=[])
    """Patterns of existing files that the work may not change or delete, such as the tests."""
    error_policy: ErrorPolicy = Field(default_factory=ErrorPolicy)
    env: dict[EnvName, EnvValue] = Field(default={})
    """Variables for every step."""
    env_files: Texts = Field(default=[])
    """Files of KEY=value lines."""
    secrets: dict[EnvName, Secret] = Field(default={})
    """Variables that are masked in output and logs."""
    profiles: dict[str, Annotated[dict[EnvName, Text], BeforeValidator(_profile)]] = Field(
        default={}
    )
    """Sets of variables, one of which --profile lays over env."""
    parameters: Parameters = Field(default_factory=Parameters)

    source: SkipJsonSchema[str] = ""
    warnings: SkipJsonSchema[list[str]] = Field(default=[])

    spellings: ClassVar[Mapping[str, str]] = {"commands": "steps"}

    @classmethod
    def expand(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return {"steps": data}
        for key in ("imports", "extends", "template"):
            if key in data:  # To go on would run a part of the workflow as if it were the whole.
                raise ValueError(f"'{key}' is not supported; copy the steps into this file")
        fields = {"mode": "mapreduce", **data} if data.get("map") is not None else dict(data)
        beside = {key: fields.pop(key) for key in ErrorPolicy.file_keys() if key in fields}
        if beside and isinstance(policy := fields.get("error_policy") or {}, dict):
            fields["error_policy"] = beside | policy
        return fields

    def check(self) -> None:
        if self.mode == "mapreduce":
            if not self.map:
                raise ValueError("A mapreduce workflow needs 'map'")
            if self.steps:
                raise ValueError("A mapreduce workflow has its steps in setup, map and reduce")
        elif self.map or self.setup.steps or self.reduce.steps:
            raise ValueError("'setup', 'map' and 'reduce' need 'mode: mapreduce' and a 'map'")
        elif not self.steps:
            raise ValueError("The workflow has no steps: give it a list, 'commands' or 'map'")

    def walk(self) -> Iterator[Step]:
        """Every step, nested ones included."""
        for phase in (self, self.setup, self.map, self.reduce, self.merge):
            for step in phase.steps if phase else ():
                yield from step.walk()

    def agents(self, configured: str) -> set[str]:
        """The agents that the steps call, when `agent:` means `configured`."""
        names = {"claude": "claude", "agent": configured}
        return {names[step.kind] for step in self.walk() if step.kind in names}

    def describe(self) -> dict[str, Any]:
        """What `--dry-run` shows: one entry a step."""
        phases = {"steps": self.steps}
        about: dict[str, Any] = {"mode": self.mode, "name": self.name}
        if self.map:
            phases = {
                "setup": self.setup.steps,
                "agent_template": self.map.steps,
                "reduce": self.reduce.steps,
            }
            about["map"] = self.map.model_dump(exclude={"agent_template"}, exclude_none=True)
        if self.merge:
            phases["merge"] = self.merge.steps
        steps = {name: [step.describe() for step in steps] for name, steps in phases.items()}
        return {**about, **steps, "warnings": self.warnings}
