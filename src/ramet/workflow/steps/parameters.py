"""The values of `--param` and `--param-file`, checked against the workflow's `parameters`."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ramet.errors import InvalidInput
from ramet.text import nearest, printable, read_text
from ramet.workflow.format.document import MAX_BYTES, Fault, Spelled, parse_yaml, plain
from ramet.workflow.format.inputs import Parameter
from ramet.workflow.format.models import Workflow
from ramet.workflow.language.values import as_number, as_text, parse_json

_JSON_TYPES = {"boolean": bool, "array": list, "object": dict}


def resolve_parameters(
    workflow: Workflow, pairs: Sequence[str] = (), file: Path | None = None
) -> dict[str, Any]:
    """Variables by name. A workflow that declares no parameters takes any."""
    given = _read_file(file) if file else {}
    for pair in pairs:
        name, separator, value = pair.partition("=")
        if not separator or not re.fullmatch(r"[A-Za-z_][\w.-]*", name):
            raise InvalidInput(f"'{printable(pair)}' is not a parameter.", "Write NAME=VALUE.")
        given[name] = value
    required = workflow.parameters.required
    declared = {it.name: it for it in (*required, *workflow.parameters.optional)}
    for name in given:
        if declared and name not in declared and name not in workflow.env:
            guess = nearest(name, declared)
            hint = f"Did you mean '{guess}'?" if guess else f"It has: {', '.join(declared)}."
            raise InvalidInput(f"The workflow has no parameter '{printable(name)}'.", hint)
    values = {name: _typed(Parameter(name="any"), value) for name, value in given.items()}
    for name, parameter in declared.items():
        value = given.get(name, parameter.default)
        if value is None and parameter in required:
            about = f" ({parameter.description})" if parameter.description else ""
            raise InvalidInput(
                f"The workflow needs the parameter '{name}'{about}.", f"Pass --param {name}=VALUE."
            )
        values[name] = None if value is None else _typed(parameter, value)
    return values


def _read_file(file: Path) -> dict[str, Any]:
    try:
        data = parse_yaml(read_text(file, MAX_BYTES))
    except Fault as fault:
        raise InvalidInput(f"{file}:{fault.line}: {fault.cause}.", fault.hint) from None
    if not isinstance(data, dict | None):
        raise InvalidInput(
            f"{file} is not a mapping.", "Write it as JSON, or as name: value lines."
        )
    return dict(data or {})


def _typed(parameter: Parameter, value: Any) -> Any:
    if isinstance(value, Spelled) and as_text(plain(value)) != value.spelling:
        value = value.spelling  # 1.10 and 007 are no numbers unless declared so.
    value = plain(value)
    if parameter.type in ("any", "string"):
        return value if parameter.type == "any" else as_text(value)
    if parameter.type == "number" and (number := as_number(value)) is not None:
        return number
    try:
        spelled = value.lower() if parameter.type == "boolean" and isinstance(value, str) else value
        parsed = parse_json(spelled) if isinstance(spelled, str) else value
    except ValueError:
        parsed = None
    if not isinstance(parsed, _JSON_TYPES.get(parameter.type, ())):
        raise InvalidInput(
            f"The parameter '{parameter.name}' must be of type {parameter.type}, "
            f"not '{printable(as_text(value)[:60])}'.",
            'Write it as JSON, like 3, true, ["a", "b"] or {"a": 1}.',
        )
    return parsed
