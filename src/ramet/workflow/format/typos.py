"""Finding misspelt variables and fields before they are paid for, since they pass on as written.

An unknown name may well be meant: it can be the shell's, or part of code in a prompt. So only one
that is close to a known name gets a warning.
"""

import os
import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import Any

from ramet.text import printable
from ramet.workflow.format.models import MapSpec, Workflow
from ramet.workflow.format.step import KINDS, Step

_REFERENCE = re.compile(r"(?<!\\)\$(?:\{([A-Za-z_]\w*)(?:\.(\w+))?|([A-Za-z_]\w*))", re.ASCII)
_OF_AN_ITEM = ("item", "item_json", "item_id", "item_index")
_CHANGES = (
    *("files_added", "files_modified", "files_deleted", "files_changed"),
    *("commits", "commit_count", "insertions", "deletions"),
)
_FIELDS = {
    "map": ("total", "successful", "failed", "results"),
    "shell": ("output", "stderr", "exit_code", "attempt"),
    "step": _CHANGES,
    "workflow": _CHANGES,
}
_GROUPS = ("env", "error", "validation", "claude", "agent", *_FIELDS)
_ALWAYS = ("ARG", "ITERATION", "PROJECT_ROOT", "CAPTURED_OUTPUT", *_GROUPS)
_CLOSE = 0.75


def find_typos(workflow: Workflow) -> list[tuple[int, str]]:
    """Each warning, with the line of its step."""
    steps = list(workflow.walk())
    known = {*_ALWAYS, *workflow.env, *workflow.secrets}
    known.update(name for profile in workflow.profiles.values() for name in profile)
    known.update(it.name for it in (*workflow.parameters.required, *workflow.parameters.optional))
    if workflow.map or any(step.foreach for step in steps):
        known.update(_OF_AN_ITEM, ("index", "total"))
    for step in steps:
        known.update(step.env, filter(None, [step.id]))
        captures = (*step.also_capture, step.capture, step.capture_output)
        known.update(name.partition(".")[0] for name in captures if isinstance(name, str))
    warnings, line = [], 1
    for step in steps:
        line = step.line or line  # A handler's short form has none of its own.
        for text in _texts(step):
            for found in _REFERENCE.finditer(text):
                if guess := _meant(found, text, known, step):
                    written = found[0] + "}" * (not found[3])
                    warning = f"{printable(written)} is no variable. Did you mean ${{{guess}}}?"
                    warnings.append((line, warning))
    return list(dict.fromkeys(warnings))


def misspelt_fields(spec: MapSpec, items: Iterable[Any]) -> list[str]:
    """Warnings of the fields that the map uses and that no item has."""
    fields = {name for item in items if isinstance(item, dict) for name in item}
    texts = (text for top in spec.steps for step in top.walk() for text in _texts(step))
    used = [name for text in texts for name in re.findall(r"\$\{item\.(\w+)", text)]
    for clause in filter(None, (spec.filter, spec.sort_by, spec.distinct)):
        # Only what stands first in a comparison or a sort order is sure to be a field.
        used += re.findall(r"(?i)(?:^|[(,&|]|\b(?:and|or) )\s*(?:item\.)?([a-z_]\w*)", clause)
    return [
        f"No item has the field '{name}'. Did you mean '{printable(guess)}'?"
        for name in dict.fromkeys(used)
        if name not in fields and (guess := _closest(name, fields))
    ]


def _meant(found: re.Match[str], text: str, known: set[str], step: Step) -> str | None:
    name, field = found[1] or found[3], found[2]
    if name in _FIELDS and field and field not in _FIELDS[name]:
        guess = _closest(field, _FIELDS[name])
        return guess and f"{name}.{guess}"
    if name in known or name in os.environ or re.fullmatch(r"ARG_[0-9]+", name):
        return None
    if step.shell and re.search(rf"(?<![\w${{]){name}\b", text):
        return None  # The script names it without a `$` too, as it does to assign it.
    # A group such as `map` is never used without a field.
    guess = _closest(name, (it for it in known if field or it not in _GROUPS))
    return guess and guess + (f".{field}" if field else "")


def _closest(word: str, names: Iterable[str]) -> str | None:
    by_lower = {name.lower(): name for name in sorted(names)}
    close = get_close_matches(word.lower(), by_lower, n=1, cutoff=_CLOSE)
    return by_lower[close[0]] if close else None


def _texts(step: Step) -> Iterator[str]:
    def strings(value: Any) -> Iterator[str]:
        if isinstance(value, dict):
            for inner in value.values():
                yield from strings(inner)
        elif isinstance(value, str):
            yield value

    keys = {*KINDS, "when", "env", "working_dir", "output_file"} - {"analyze"}
    return strings(step.model_dump(include=keys))
