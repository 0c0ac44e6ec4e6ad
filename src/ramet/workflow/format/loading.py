"""Reading a workflow file. A fault is refused with its file, line and cause."""

import re
from pathlib import Path

from ramet.errors import InvalidInput
from ramet.text import read_text
from ramet.workflow.format.base import Findings
from ramet.workflow.format.document import MAX_BYTES, Fault, parse_yaml
from ramet.workflow.format.models import Workflow
from ramet.workflow.format.step import KINDS
from ramet.workflow.format.typos import find_typos


def load_workflow(path: Path | str) -> Workflow:
    return parse_workflow(read_text(Path(path), MAX_BYTES), str(path))


def parse_workflow(text: str, source_name: str = "workflow") -> Workflow:
    findings = Findings()
    try:
        if len(text) > MAX_BYTES:
            raise Fault(1, f"larger than {MAX_BYTES >> 20} MiB", "Make it smaller.")
        data = parse_yaml(text)
        if not isinstance(data, dict | list):
            cause = "the file is empty" if data is None else "this is not a list or a mapping"
            raise Fault(1, cause, "The smallest workflow is: - shell: echo hello")
        workflow = Workflow.model_validate(data, context=findings)
    except Fault as fault:
        cause = fault.cause if fault.cause.endswith((".", "?")) else f"{fault.cause}."
        raise InvalidInput(
            f"{source_name}:{fault.line}: {cause}",
            fault.hint or "docs/workflows.md describes the format; so does: ramet schema",
            file=source_name,
            line=fault.line,
        ) from None
    _capture_setup_output(workflow)
    for step in workflow.walk():
        if step.kind == "analyze":
            findings.warnings.append((step.line, "'analyze' is not supported; it is skipped."))
    findings.warnings += find_typos(workflow)
    warnings = [f"{source_name}:{line}: {text}" for line, text in sorted(set(findings.warnings))]
    return workflow.model_copy(update={"source": source_name, "warnings": warnings})


def _capture_setup_output(workflow: Workflow) -> None:
    """In Prodigy, setup steps capture by default. Here they do if a later step reads it."""
    if not workflow.map:
        return
    setup = workflow.setup.steps
    steps = [*setup, *workflow.map.steps, *workflow.reduce.steps]
    readers = [step.model_dump_json(include={*KINDS, "when", "env"}) for step in steps]
    default_names = r"\$\{?((shell|claude)\.output|CAPTURED_OUTPUT)"
    if re.search(default_names, " ".join([*readers, workflow.map.input])):
        for index, step in enumerate(setup):
            if not step.model_fields_set & {"capture", "capture_output"}:
                setup[index] = step.model_copy(update={"capture_output": True})
