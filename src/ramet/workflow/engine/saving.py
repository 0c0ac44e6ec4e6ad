"""Storing a run's workflow and options for `resume`, without the secrets that they may hold."""

import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ramet.errors import InvalidInput, RametError
from ramet.project import Project
from ramet.workflow.engine.journal import Journal, Notes
from ramet.workflow.engine.options import RunOptions
from ramet.workflow.format.loading import load_workflow
from ramet.workflow.format.models import Workflow
from ramet.workflow.runs import Run
from ramet.workflow.steps.masking import Masker
from ramet.workflow.steps.parameters import resolve_parameters

_ARGUMENTS = "--args"


def first_mask(workflow: Workflow) -> Masker:
    """The secrets that are known before there is a worktree."""
    return Masker(
        {
            name: os.environ.get(secret.key, "")
            for name, secret in workflow.secrets.items()
            if secret.provider == "env"
        }
    )


def saved_columns(workflow: Workflow, options: RunOptions, notes: Notes) -> dict[str, Any]:
    """The row's `workflow`, `options` and `notes`. It updates the notes."""
    texts = [
        text
        for entry in workflow.env.values()
        if entry.secret
        for text in (entry.value, entry.when_true, entry.when_false)
        if text
    ]
    used = set(re.findall(r"\$\{?(\w+)", " ".join(texts)))
    notes.digest = _digest(workflow)
    notes.withheld = sorted(used & options.params.keys())
    params = {name: value for name, value in options.params.items() if name not in used}
    options = replace(options, params=params)
    if options.args and any(re.fullmatch(r"\d+|ARG(_\d+)?", name) for name in used):
        notes.withheld.append(_ARGUMENTS)
        options = replace(options, args=())
    spelled_out = any(not re.fullmatch(r"\$\{?\w+\}?", text) for text in texts)
    return {
        "workflow": None if spelled_out else workflow.model_dump_json(),
        "options": asdict(options),
        "notes": asdict(notes),
    }


def saved_workflow(project: Project, run: Run, journal: Journal, reload: bool) -> Workflow:
    """The workflow that the run began with; with `reload`, its file as it is now."""
    saved = journal.read("workflow")
    if not run.source:
        if saved is None:
            raise RametError(f"The workflow of run {run.id} was not stored.", "Start a new run.")
        return Workflow.model_validate_json(saved)
    try:
        current = load_workflow(Path(run.source))
    except InvalidInput:
        if reload or saved is None:
            raise
        return Workflow.model_validate_json(saved)
    if reload and current.mode != run.mode:
        raise InvalidInput(f"{run.source} is no longer a {run.mode} workflow.", "Start a new run.")
    if reload or _digest(current) == journal.read("notes")["digest"]:
        return current
    hint = "To go on with the file as it is now, resume with --force."
    if saved is None:
        raise RametError(f"{run.source} has changed since the run began.", hint)
    project.notify(f"{run.source} has changed; the run keeps the version it began with. {hint}")
    return Workflow.model_validate_json(saved)


def saved_options(
    journal: Journal, workflow: Workflow, changes: dict[str, Any], param_pairs: Sequence[str]
) -> RunOptions:
    options = RunOptions.from_dict(journal.read("options"))
    withheld = journal.read("notes")["withheld"]
    if changes.get("args") and _ARGUMENTS not in withheld:
        raise InvalidInput("A run's inputs cannot be changed.", "Resume it without --args.")
    options = replace(options, **changes)
    given = {pair.partition("=")[0] for pair in param_pairs} | {_ARGUMENTS * bool(options.args)}
    if missing := [name for name in withheld if name not in given]:
        flag = _ARGUMENTS if missing[0] == _ARGUMENTS else f"--param {missing[0]}=..."
        raise InvalidInput(f"{flag} feeds a secret, so it was not stored.", "Give it again.")
    pairs = [*as_pairs(options.params), *param_pairs]
    fresh = resolve_parameters(workflow, pairs)
    return replace(
        options, params=fresh | {k: v for k, v in options.params.items() if k not in given}
    )


def as_pairs(params: Mapping[str, Any]) -> list[str]:
    """Parameters as `--param` would give them."""
    return [
        f"{name}={value if isinstance(value, str) else json.dumps(value)}"
        for name, value in params.items()
        if value is not None
    ]


def _digest(workflow: Workflow) -> str:
    text = workflow.model_dump_json(exclude={"source", "warnings"})
    return hashlib.sha256(text.encode()).hexdigest()
