"""A step and its options."""

import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field
from pydantic.json_schema import SkipJsonSchema

from ramet.text import printable
from ramet.workflow.format.base import Attempts, Count, EnvName, Filled, Model, Seconds, Text
from ramet.workflow.format.document import line_of, plain
from ramet.workflow.format.options import Condition, Output, Retry, Streams, WriteFile

Kind = Literal["shell", "claude", "agent", "argv", "write_file", "foreach", "analyze"]
KINDS: tuple[Kind, ...] = ("shell", "claude", "agent", "argv", "write_file", "foreach", "analyze")


def _capture_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][\w-]*(\.[\w-]+)*", name, re.ASCII):
        raise ValueError("must be a variable name, like build_log")
    return name


def _step_list(value: Any) -> Any:
    return [value] if isinstance(value, dict | str) else value


def _handler_steps(value: Any) -> Any:
    """In a handler, text is a shell command unless it starts like a slash command."""
    steps = _step_list(value)
    if not isinstance(steps, list):
        return steps
    return [_handler_step(step) if isinstance(step, str) else step for step in steps]


def _handler_step(text: str) -> dict[str, str]:
    return {"claude" if re.match(r"/[^/\s]+(\s|$)", text) else "shell": text}


def _switch_or_name(value: Any) -> Any:
    if not isinstance(value, bool | str):
        raise ValueError("must be true, false or a variable name")
    return value if isinstance(value, bool) else _capture_name(value)


VariableName = Annotated[Filled, AfterValidator(_capture_name)]
Steps = Annotated[list["Step"], BeforeValidator(_step_list)]
HandlerSteps = Annotated[list["Step"], BeforeValidator(_handler_steps)]


class Actions(Model):
    """Steps given as `commands`, or as single keys, which run in the order shell, claude, agent."""

    spellings: ClassVar[Mapping[str, str]] = {"command": "shell", "steps": "commands"}

    shell: Filled | None = None
    """A shell command."""
    claude: Filled | None = None
    """A prompt for Claude Code."""
    agent: Filled | None = None
    """A prompt for the configured agent."""
    commands: HandlerSteps = Field(default=[])
    """Steps, run in order."""
    timeout: Seconds | None = None
    """The limit for one pass through these steps."""

    @classmethod
    def expand(cls, data: Any) -> Any:
        return {"commands": data} if isinstance(data, list | str) else data

    @property
    def steps(self) -> list["Step"]:
        single = {"shell": self.shell, "claude": self.claude, "agent": self.agent}
        given = [Step.model_validate({kind: text}) for kind, text in single.items() if text]
        return [*given, *self.commands]


class OnFailure(Actions):
    """Steps that run between attempts of a failing command."""

    max_attempts: Attempts | None = None
    """How often the command runs at most: 3 by default."""
    max_retries: Attempts | None = None
    """The same limit, not counting the first run."""
    fail_workflow: bool = False
    """Whether the step fails when the command never passes."""
    commit_required: bool = False
    """Give up when the handler makes no commit."""

    unsupported: ClassVar[Mapping[str, str]] = {
        "strategy": "The handler runs, then the command runs again.",
        "retry_original": "The command runs again unless max_attempts is 1.",
    }

    @classmethod
    def expand(cls, data: Any) -> Any:
        if isinstance(data, bool):
            return {"max_attempts": 1, "fail_workflow": not data}
        return super().expand(data)

    @property
    def runs(self) -> int:
        if self.max_attempts is not None:
            return max(1, self.max_attempts)
        if self.max_retries is not None:
            return self.max_retries + 1
        return 3 if self.steps else 1


class OnIncomplete(Actions):
    """Steps that close the gaps which validation found."""

    max_attempts: Attempts = 2
    """How often to fix and validate again."""
    fail_workflow: bool = True
    """Whether the step fails when the score stays too low."""
    commit_required: bool = False
    """Give up when a fix makes no commit."""

    unsupported: ClassVar[Mapping[str, str]] = {"prompt": "A run never waits for an answer."}


class Validation(Actions):
    """A check of how complete the step's work is."""

    result_file: Filled | None = None
    """Where the result JSON is written. Without it, the last command's output is read."""
    threshold: Annotated[float, Field(ge=0, le=100)] = 100
    """The lowest completion_percentage that passes."""
    on_incomplete: OnIncomplete | None = None

    unsupported: ClassVar[Mapping[str, str]] = {"expected_schema": "Check it in the validator."}

    def check(self) -> None:
        if not self.steps and not self.result_file:
            raise ValueError("'validate' needs shell, claude, agent, commands or result_file")


def _parallel(value: Any) -> Any:
    return {True: 10, False: 1}[value] if isinstance(value, bool) else value


def _loop_input(value: Any) -> Any:
    if not isinstance(value, list | str):
        raise ValueError("must be a command or a list")
    return plain(value)


class Foreach(Model):
    """Steps that run once for each item, all in the same worktree."""

    spellings: ClassVar[Mapping[str, str]] = {"input": "foreach"}

    foreach: Annotated[list[Any] | str, BeforeValidator(_loop_input)]
    """A list, or a file or command that gives the items."""
    do: Steps
    """The steps. They see ${item}, ${index} and ${total}."""
    parallel: Annotated[
        int, Field(ge=1, le=1024), BeforeValidator(_parallel, json_schema_input_type=int | bool)
    ] = 1
    """How many items at once; true means 10."""
    continue_on_error: bool = False
    """Go on after an item fails, and let the step pass."""
    max_items: Count | None = None


class Step(Model):
    """One action with its options, which are the same in every phase."""

    shell: Filled | None = None
    """A script for sh."""
    claude: Filled | None = None
    """A prompt for Claude Code."""
    agent: Filled | None = None
    """A prompt for the configured agent. Its changes are committed."""
    argv: list[Text] | None = None
    """A program and its arguments, run without a shell and without substitution."""
    write_file: WriteFile | None = None
    foreach: Foreach | None = None
    analyze: Annotated[Any, BeforeValidator(plain)] = None
    """Not supported: the step is skipped with a warning."""

    name: Filled | None = None
    """A label for progress and logs."""
    id: VariableName | None = None
    """The prefix of this step's outputs."""
    when: Condition | None = None
    """The step is skipped unless this holds."""
    timeout: Seconds | None = None
    """The limit for each run of the command."""
    env: dict[EnvName, Text] = Field(default={})
    """Further environment variables."""
    clear_env: bool = False
    """Keep only the step's own env, PATH, HOME, the locale and Ramet's variables."""
    temporary: bool = True
    """Accepted for Prodigy's files: a step's env never outlasts the step."""
    working_dir: Filled | None = None
    """A directory inside the worktree."""
    commit_required: bool = False
    """Fail unless the step makes a commit."""
    auto_commit: bool | None = None
    """Commit what the step leaves changed. On by default for agent steps."""
    continue_on_error: bool = False
    """Warn and go on if the step fails."""

    capture: VariableName | None = None
    """Store the output under this name."""
    capture_output: Annotated[bool | str, BeforeValidator(_switch_or_name)] = False
    """Store the output as shell.output or claude.output, or under the given name."""
    capture_format: Literal["string", "json", "lines", "number", "boolean"] = "string"
    capture_streams: Streams | None = None
    output_file: Filled | None = None
    """Write standard output to this file."""
    outputs: dict[VariableName, Output] = Field(default={})
    """Files of the step's commits, as ${id.NAME}."""

    retry: Retry | None = None
    on_failure: OnFailure | None = None
    on_success: HandlerSteps = Field(default=[])
    """Steps that run after the command succeeds."""
    on_exit_code: dict[int, HandlerSteps] = Field(default={})
    """Steps for particular exit codes. A code that is listed counts as handled."""
    validation: Validation | None = Field(None, alias="validate")

    line: SkipJsonSchema[int] = 0
    also_capture: SkipJsonSchema[list[str]] = Field(default=[])
    """Names from the phase's `capture_outputs`."""
    keeps_output: SkipJsonSchema[bool] = False
    """Set on a validator whose output is its result."""

    spellings: ClassVar[Mapping[str, str]] = {"cwd": "working_dir"}
    unsupported: ClassVar[Mapping[str, str]] = {
        "analysis": "Let the agent read what it needs.",
        "args": "Put arguments in the prompt.",
        "options": "Put options in the prompt.",
        "metadata": "Put continue_on_error or timeout on the step itself.",
        "commit_config": "Commit in a shell step to choose the message.",
    }

    @classmethod
    def expand(cls, data: Any) -> Any:
        if isinstance(data, str):
            return {**_slash_command(data), "commit_required": _needs_commit(data)}
        if not isinstance(data, dict):
            raise ValueError("A step must be a mapping, like 'shell: make test'")
        for removed in ("handler", "goal_seek"):
            if removed in data:
                raise ValueError(f"'{removed}' steps are not supported; use shell with validate")
        fields = {"line": line_of(data), **data}
        if isinstance(test := fields.pop("test", None), dict):
            fields |= {"shell" if key == "command" else key: value for key, value in test.items()}
        elif test is not None:
            raise ValueError("'test' must be a mapping with 'command'")
        if isinstance(fields.get("foreach"), list | str):  # The loop's keys stand beside it.
            loop = [key for key in Foreach.file_keys() if key in fields]
            fields["foreach"] = {key: fields.pop(key) for key in loop}
        if line_of(data) and "analyze" in data:
            fields["analyze"] = data["analyze"] or {}
        elif isinstance(fields.get("name"), str) and _names_a_command(fields):
            fields |= _slash_command(fields["name"])
        return fields

    def check(self) -> None:
        given = [kind for kind in KINDS if getattr(self, kind) is not None]
        if not given or self.argv == []:
            raise ValueError("A step needs a value for shell, claude, agent, write_file or foreach")
        if len(given) > 1:
            raise ValueError(f"A step has one action, but this has {' and '.join(given)}")
        if self.outputs and not self.id:
            raise ValueError("'outputs' needs an 'id' on the same step")

    @property
    def kind(self) -> Kind:
        return next(kind for kind in KINDS if getattr(self, kind) is not None)

    @property
    def commits_by_itself(self) -> bool:
        return self.agent is not None if self.auto_commit is None else self.auto_commit

    @property
    def label(self) -> str:
        """One short line for progress: the name, or else the action as written."""
        text = self.shell or self.claude or self.agent or shlex.join(self.argv or ())
        if self.write_file:
            text = self.write_file.path
        elif self.foreach:
            text = str(self.foreach.foreach)
        first, *rest = (self.name or f"{self.kind}: {text.strip()}").strip(": \n").split("\n")
        return printable(first[:77].expandtabs(1) + ("..." if rest or first[77:] else ""))

    def walk(self) -> Iterator["Step"]:
        """This step and all that are nested in it."""
        yield self
        fix = self.validation.on_incomplete if self.validation else None
        groups = [it.steps for it in (self.on_failure, self.validation, fix) if it]
        groups += [self.on_success, *self.on_exit_code.values()]
        for steps in (*groups, self.foreach.do if self.foreach else ()):
            for step in steps:
                yield from step.walk()

    def describe(self) -> dict[str, Any]:
        """The step for `--dry-run`: its label and kind, and the options that it sets."""
        options = self.model_dump(mode="json", by_alias=True, exclude_defaults=True)
        return {"label": self.label, "kind": self.kind, **options}


def _names_a_command(fields: dict[str, Any]) -> bool:
    """A `name` without an action is Prodigy's oldest way to run a slash command."""
    others = fields.keys() - {"line", *Step.file_keys(), *Step.unsupported}
    alone = not others and not fields.keys() & KINDS
    return alone and bool(re.fullmatch(r"/?[\w:-]+", fields["name"]))


def _slash_command(text: str) -> dict[str, str]:
    if not text.strip():
        raise ValueError("A step must not be empty")
    first, *arguments = text.split()
    if not re.fullmatch(r"/[\w:.-]+|\w+-[\w:-]+" if arguments else r"/?\w[\w:.-]*", first):
        raise ValueError("A step that is bare text must be a /command; put 'shell: ' before others")
    return {"claude": "/" + text.strip().removeprefix("/")}


def _needs_commit(text: str) -> bool:
    return text.split()[0].removeprefix("/") != "prodigy-lint"
