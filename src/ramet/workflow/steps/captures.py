"""Turning what a command printed into variables."""

import re
from typing import Any

from ramet.errors import InvalidInput
from ramet.text import format_size, printable
from ramet.workflow.format.options import Streams
from ramet.workflow.format.step import Step
from ramet.workflow.language.values import as_number, parse_json
from ramet.workflow.steps.frame import Frame, Outcome
from ramet.workflow.steps.shell import MAX_CAPTURE_BYTES

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def capture_names(step: Step) -> list[str]:
    names = [*step.also_capture, *filter(None, [step.capture])]
    if isinstance(step.capture_output, str):
        names.append(step.capture_output)
    elif step.capture_output:
        names += _usual_names(step)
    return names


def _usual_names(step: Step) -> list[str]:
    return ["claude.output", "agent.output"] if step.claude or step.agent else ["shell.output"]


def capture(step: Step, outcome: Outcome, frame: Frame) -> None:
    """A failed command's output is captured too, for its handlers; it need not fit the format."""
    if not (names := capture_names(step)):
        return
    streams = step.capture_streams or Streams()
    text = outcome.stdout * streams.stdout + outcome.stderr * streams.stderr
    if not outcome.ok and not step.capture_streams and not text.strip():
        text = outcome.stderr  # Compilers and linters say it all there.
    value: Any = (text := text.replace("\0", "").rstrip("\r\n"))
    if outcome.cut:
        limit = format_size(MAX_CAPTURE_BYTES)
        if step.capture_format != "string" and outcome.ok:
            raise InvalidInput(f"The output is larger than {limit}.", "Use output_file.")
        frame.log.warn(f"{names[0]} holds only the last {limit} of the output.")
    try:
        value = _formatted(text, step.capture_format, outcome)
    except ValueError as error:
        if outcome.ok:
            start = printable(frame.context.mask(text)[:60])
            raise InvalidInput(
                f"Cannot capture '{start}' as {step.capture_format}: {error}.",
                "Print nothing else, or change capture_format.",
            ) from None
    variables = frame.context.variables
    for name in names:
        variables[name] = value
        about = {
            "stderr": outcome.errors.rstrip("\r\n"),
            "exit_code": outcome.exit_code,
            "success": outcome.ok,
            "duration": round(outcome.seconds, 3),
        }
        for field, detail in about.items():
            variables[f"{name}.{field}"] = detail
            if isinstance(value, dict) and field in value:  # The value's own field wins.
                del variables[f"{name}.{field}"]
    if step.capture_output:
        variables["CAPTURED_OUTPUT"] = text


def _formatted(text: str, wanted: str, outcome: Outcome) -> Any:
    match wanted:
        case "json":
            fenced = re.fullmatch(r"\s*```(?:json)?\n(.*)```\s*", text, re.DOTALL)  # Agents do it.
            return parse_json(fenced[1] if fenced else text.removeprefix("\ufeff"))
        case "lines":
            return [line.removesuffix("\r") for line in text.split("\n")] if text else []
        case "number":
            if (number := as_number(text)) is None:
                raise ValueError("it is not one")
            return number
        case "boolean":
            return _BOOLEANS.get(text.strip().lower(), outcome.ok)
    return text


def handler_variables(step: Step, outcome: Outcome, attempt: int) -> dict[str, Any]:
    """What `on_failure`, `on_success` and `on_exit_code` steps know of the command."""
    output, errors = outcome.output.rstrip("\r\n"), outcome.errors.rstrip("\r\n")
    if outcome.timed_out:
        output = f"{output}\n[The command {outcome.error}]".lstrip("\n")
    return {
        **dict.fromkeys(("shell.output", "test.output", *_usual_names(step)), output),
        **dict.fromkeys(
            ("shell.exit_code", "test.exit_code", "error.exit_code"), outcome.exit_code
        ),
        **dict.fromkeys(("shell.attempt", "test.attempt"), attempt),
        "shell.stderr": errors,
        "error.message": outcome.error,
    }
