"""A workflow's environment. Each layer lies over the last: env_files, env, the profile, secrets."""

import io
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ramet.errors import InvalidInput
from ramet.text import nearest, printable, read_text, some
from ramet.workflow.format.inputs import EnvValue, Secret
from ramet.workflow.format.models import Workflow
from ramet.workflow.language.values import as_text
from ramet.workflow.language.variables import substitute
from ramet.workflow.steps.commands import capture_names, output_of
from ramet.workflow.steps.context import RunEnvironment, StepContext
from ramet.workflow.steps.frame import MAX_ARGUMENT_BYTES, Frame

MAX_ENV_FILE_BYTES = 1 << 20
_COMMAND_SECONDS = 300


def argument_variables(current: str | None, given: Sequence[str]) -> dict[str, str]:
    """`ARG` is the input in hand, and `ARG_1`, `ARG_2`... are all of them."""
    numbered = {f"ARG_{number}": value for number, value in enumerate(given, 1)}
    return numbered if current is None else {"ARG_1": current, **numbered, "ARG": current}


def check_environment(workflow: Workflow, profile: str | None = None) -> None:
    """Refuse what is sure to fail, before a worktree is made for it."""
    _profile(workflow, profile)
    for name, secret in workflow.secrets.items():
        if secret.provider == "env" and not workflow.env_files:
            _secret_variable(name, secret, os.environ)


def resolve_environment(
    workflow: Workflow, context: StepContext, profile: str | None = None
) -> RunEnvironment:
    """Runs the commands in `env`. What one entry sets, the next can use."""
    values: dict[str, str] = {}
    secrets: set[str] = set()

    def so_far() -> Frame:
        environment = RunEnvironment(dict(values), frozenset(secrets))
        return Frame.at_top(replace(context, environment=environment))

    for template in workflow.env_files:
        if file := _find_file(template, so_far()):
            values |= read_env_file(file)
        else:
            context.project.notify(f"Warning: the env file {printable(template)} does not exist.")
    for name, secret in workflow.secrets.items():
        values[name] = _secret(name, secret, so_far())
        secrets.add(name)
    chosen = {name: EnvValue(value=text) for name, text in _profile(workflow, profile).items()}
    entries = workflow.env | chosen
    for name, entry in entries.items():
        if name not in workflow.secrets:
            given = context.variables.get(name)  # A parameter of the same name.
            values[name] = _value(name, entry, so_far()) if given is None else as_text(given)
            if entry.secret or (name in workflow.env and workflow.env[name].secret):
                secrets.add(name)
    literal = {name for name, entry in entries.items() if entry.value == values[name]}
    return RunEnvironment(
        values,
        frozenset(secrets),
        frozenset(literal - secrets),
        _declared(workflow),
        tracks_steps="${step." in workflow.model_dump_json(),
    )


def read_env_file(path: Path) -> dict[str, str]:
    """The KEY=value lines of a file. Values are taken as they stand, with nothing substituted."""
    from dotenv.parser import parse_stream

    values = {}
    for binding in parse_stream(io.StringIO(read_text(path, MAX_ENV_FILE_BYTES))):
        source = binding.original.string
        if binding.key is None and not binding.error:
            continue
        if not re.fullmatch(r"[\w.-]+", binding.key or "") or binding.value is None:
            line = binding.original.line + source[: -len(source.lstrip())].count("\n")
            # The line is not shown: it may hold a secret.
            raise InvalidInput(
                f"{path}:{line}: this is not a KEY=value line.",
                "Check its quotes, or start it with # to make it a comment.",
            )
        values[str(binding.key)] = binding.value
    return values


def _profile(workflow: Workflow, name: str | None) -> Mapping[str, str]:
    if name is None:
        return workflow.profiles.get("default", {})
    if name not in workflow.profiles:
        guess = nearest(name, workflow.profiles)
        known = f"It has: {some(list(workflow.profiles), 10) or 'none'}."
        raise InvalidInput(
            f"The workflow has no profile '{printable(name)}'.",
            f"Did you mean '{guess}'?" if guess else known,
        )
    return workflow.profiles[name]


def _find_file(template: str, frame: Frame) -> Path | None:
    """Such files are mostly ignored by git, so the user's checkout is searched too."""
    name = os.path.expanduser(substitute(template, frame.scope, "path"))
    places = (frame.context.tree / name, frame.context.project.home / name)
    return next((place for place in places if os.path.isfile(place)), None)


def _secret(name: str, secret: Secret, frame: Frame) -> str:
    if secret.provider == "env":
        return _secret_variable(name, secret, frame.process_env)
    if file := _find_file(secret.key, frame):
        return read_text(file, MAX_ARGUMENT_BYTES).strip()
    raise InvalidInput(
        f"The secret {name} is read from {printable(secret.key)}, which does not exist.",
        "Create that file.",
    )


def _secret_variable(name: str, secret: Secret, env: Mapping[str, str]) -> str:
    if secret.key not in env:
        raise InvalidInput(
            f"The secret {name} needs the variable {printable(secret.key)}, which is not set.",
            "Export it, then run the workflow again.",
        )
    return env[secret.key]


def _value(name: str, entry: EnvValue, frame: Frame) -> str:
    if entry.command:
        printed = output_of(entry.command, frame, name, _COMMAND_SECONDS, MAX_ARGUMENT_BYTES)
        return os.fsdecode(printed).strip()
    text = entry.value or ""
    if entry.condition:
        text = entry.when_true if frame.holds(entry.condition) else entry.when_false
    try:
        return substitute(text, frame.scope, "setting")
    except InvalidInput as error:
        raise InvalidInput(f"In env.{name}: {error.message}", error.hint) from None


def _declared(workflow: Workflow) -> frozenset[str]:
    names: set[str] = set()
    for step in workflow.walk():
        names.update(capture_names(step), (f"{step.id}.{name}" for name in step.outputs))
    return frozenset(names)
