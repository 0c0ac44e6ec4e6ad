"""A plan's file: reading it in either format, and ticking its boxes."""

import codecs
import json
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from unicodedata import normalize

from ramet.errors import InvalidInput
from ramet.text import decode, read_text, without_colour
from ramet.workflow.plans import checklist, markdown, task_master
from ramet.workflow.plans.model import Plan, refusal

MAX_BYTES = 16 << 20
MAX_TASKS = 5000
_CODECS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


def read_plan(file: Path, tag: str | None = None) -> Plan:
    text = read_text(file, MAX_BYTES)
    return parse_plan(text, str(file), tag, _current_tag(file))


def parse_plan(text: str, name: str, tag: str | None = None, current: str | None = None) -> Plan:
    if _is_json(text, name):
        plan = task_master.read_task_master(text, name, tag, current)
    elif tag is not None:
        raise InvalidInput("--tag applies only to a Task Master file.", "Leave it out.")
    elif len(markdown.BOX.findall(text)) > 4 * MAX_TASKS:  # Subtasks have boxes too.
        raise refusal(name, 1, f"It has over {4 * MAX_TASKS:,} open boxes.", "Split the plan.")
    else:
        plan = checklist.read_checklist(
            normalize("NFC", without_colour(text)).replace("\xa0", " "), name
        )
    if len(plan.tasks) > MAX_TASKS:
        line = plan.tasks[MAX_TASKS].line
        raise refusal(name, line, f"It has over {MAX_TASKS:,} tasks.", "Split the plan.")
    return plan


def ticked(data: bytes, name: str, tag: str | None, keys: Collection[str]) -> bytes:
    """The file with these tasks marked as done, and with every other byte as it was."""
    text = decode(data)
    tasks = [it for it in parse_plan(text, name, tag).tasks if it.key in keys and it.is_open]
    tick = task_master.tick if _is_json(text, name) else markdown.tick
    codec = _CODECS.get(data[:2], "utf-8")
    errors = "surrogateescape" if codec == "utf-8" else "surrogatepass"
    return tick(data.decode(codec, errors), tasks).encode(codec, errors)


def _is_json(text: str, name: str) -> bool:
    return name.lower().endswith(".json") or bool(re.match(r'\s*(\{\s*["}]|\[\s*\{)', text))


def _current_tag(file: Path) -> str | None:
    """Task Master keeps it in `.taskmaster/state.json`."""
    with suppress(InvalidInput, ValueError, AttributeError):
        state = read_text(file.absolute().parent.parent / "state.json", MAX_BYTES)
        return str(json.loads(state).get("currentTag"))
    return None
