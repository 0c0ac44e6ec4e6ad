"""Reading Task Master's tasks.json, with or without tags.

The JSON parser tells no positions, and a tick must change no other byte. So the `id` and `status`
fields are numbered in the order of the document, which is also the order of `BOX`'s matches.
"""

import json
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

from ramet.text import some, without_colour
from ramet.workflow.graph import link
from ramet.workflow.language.item_lists import json_fault
from ramet.workflow.plans.model import Plan, Task, refusal

BOX = re.compile(r'(?<!\\)(?P<key>"(?P<name>id|status)"\s*:\s*)(?:"(?:[^"\\]|\\.)*"|[\w.+-]*)')
_DONE = ("done", "completed", "complete")
_SECTIONS = {
    "description": "",
    "details": "Details:\n",
    "acceptanceCriteria": "Acceptance criteria:\n",
    "testStrategy": "How to test it:\n",
}
_SHAPE = 'Task Master writes {"tasks": [...]}, or {"master": {"tasks": [...]}} with tags.'


class _Object(dict[str, Any]):
    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__((key, _storable(value)) for key, value in pairs)
        self.pairs = pairs
        self.boxes: dict[str, int] = {}

    @property
    def status(self) -> str:
        return str(self.get("status") or "").strip().lower().replace("canceled", "cancelled")

    @property
    def name(self) -> str:
        return str(self.get("id", "")).strip()

    @property
    def subtasks(self) -> list["_Object"]:
        return [it for it in _listed(self.get("subtasks")) if isinstance(it, _Object)]


def _storable(value: Any) -> Any:
    """JSON can spell a NUL or half an emoji, and no prompt or variable can hold those."""
    if isinstance(value, list):
        return [_storable(it) for it in value]
    if isinstance(value, str):
        return without_colour(value).replace("\0", "").encode(errors="replace").decode()
    return value


def tick(text: str, tasks: Iterable[Task]) -> str:
    """A task without a `status` gets one after its `id`."""
    wanted, numbers = {box for task in tasks for box in task.boxes}, count()

    def done(box: re.Match[str]) -> str:
        return f'{box["key"]}"done"' if box["name"] == "status" else f'{box[0]}, "status": "done"'

    return BOX.sub(lambda box: done(box) if next(numbers) in wanted else box[0], text)


def read_task_master(text: str, file: str, tag: str | None, current_tag: str | None) -> Plan:
    """Without `tag`, it reads the current one, or else `master`, or else the only one."""
    try:
        # Numbers stay as they are spelled: 1.10 is not 1.1. But 2.0 is 2.
        document = json.loads(
            text,
            object_pairs_hook=_Object,
            parse_int=str,
            parse_float=lambda it: it.removesuffix(".0"),
        )
        _number_boxes(document, count())
    except json.JSONDecodeError as error:
        cause = f"This is not JSON: {json_fault(error)}." if text.strip() else "It is empty."
        raise refusal(file, error.lineno, cause, _SHAPE) from None
    except RecursionError:
        raise refusal(file, 1, "It is nested too deeply.", _SHAPE) from None
    tag, holder = _choose_list(document, file, tag, current_tag)
    line_ends = [match.start() for match in re.finditer("\n", text)]
    lines = [bisect_left(line_ends, match.start()) + 1 for match in BOX.finditer(text)]
    entries = holder["tasks"]
    for number, entry in enumerate(entries, 1):
        if not (isinstance(entry, _Object) and isinstance(entry.get("id"), str) and entry.name):
            near = entry.boxes.values() if isinstance(entry, _Object) else ()
            line = min((lines[box] for box in near), default=1)
            raise refusal(file, line, f"Task number {number} has no id.", "Give it one.")
    owners = {f"{it.name}.{sub.name}": it.name for it in entries for sub in it.subtasks}
    owners |= {sub.name: it.name for it in entries for sub in it.subtasks if "." in sub.name}
    owners |= {it.name: it.name for it in entries}
    # A finished subtask is not waited for, even though the rest of its parent is open.
    met = {
        name for it in entries for sub in it.subtasks
        if sub.status in _DONE and it.status not in _DONE
        for name in (f"{it.name}.{sub.name}", sub.name) if "." in name
    } - {it.name for it in entries}  # fmt: skip
    tasks = [_task(entry, lines[entry.boxes["id"]], owners, met) for entry in entries]
    link(
        [task.id for task in tasks],
        [task.needs if task.is_open else () for task in tasks],
        lambda at, cause, hint: refusal(file, tasks[at].line, cause, hint),
    )
    warnings = _add_needs_of_subtasks(tasks, entries, owners, file)
    about = holder.get("metadata") or holder.get("meta")
    facts = (
        [about.get(it) for it in ("projectName", "description")] if type(about) is _Object else []
    )
    return Plan(tasks, "\n".join(str(it) for it in facts if it), tag, tuple(warnings))


def _add_needs_of_subtasks(
    tasks: list[Task], entries: list[_Object], owners: dict[str, str], file: str
) -> list[str]:
    """A task needs the other tasks that its open subtasks need. Returns warnings.

    Two tasks may need each other's subtasks without any fault, so such a cycle is not refused.
    """
    needs = {task.id: list(task.needs) for task in tasks if task.is_open}
    over = {f"{it.name}.{sub.name}" for it in entries for sub in it.subtasks if _is_over(sub)}
    warnings = []
    for at, (task, entry) in enumerate(zip(tasks, entries, strict=True)):
        if not task.is_open:
            continue
        siblings = {sub.name for sub in entry.subtasks}
        names = (
            name for sub in entry.subtasks if not _is_over(sub) for name in _dependencies(sub)
            if name in owners and name not in siblings and name not in over
        )  # fmt: skip
        for other in dict.fromkeys(owners[name] for name in names):
            if other == task.id or other in needs[task.id]:
                continue
            if _leads_to(needs, other, task.id):
                cause = f"A subtask of {task.id} needs task {other}, which needs {task.id}"
                warnings.append(f"{file}:{task.line}: {cause}, so {task.id} runs first.")
            else:
                needs[task.id].append(other)
        tasks[at] = task._replace(needs=tuple(needs[task.id]))
    return warnings


def _leads_to(needs: dict[str, list[str]], start: str, goal: str) -> bool:
    seen, newest = {start}, {start}
    while newest and goal not in seen:
        newest = {need for name in newest for need in needs.get(name, ())} - seen
        seen |= newest
    return goal in seen


def _dependencies(entry: _Object) -> list[str]:
    return [str(name).strip() for name in _listed(entry.get("dependencies"))]


def _number_boxes(value: Any, numbers: Iterator[int]) -> None:
    if isinstance(value, _Object):
        for key, inner in value.pairs:
            if key in ("id", "status"):
                value.boxes[key] = next(numbers)
            _number_boxes(inner, numbers)
    elif isinstance(value, list):
        for inner in value:
            _number_boxes(inner, numbers)


def _choose_list(
    document: Any, file: str, tag: str | None, current: str | None
) -> tuple[str | None, dict[str, Any]]:
    def has_tasks(value: Any) -> bool:
        return isinstance(value, dict) and isinstance(value.get("tasks"), list)

    if isinstance(document, list):
        document = {"tasks": document}
    if has_tasks(document) and tag is None:
        return None, document
    inner = document.get("tags", document) if isinstance(document, dict) else None
    tags = {k: v for k, v in inner.items() if has_tasks(v)} if isinstance(inner, dict) else {}
    if not tags:
        raise refusal(file, 1, "It has no tags." if tag else "It has no tasks.", _SHAPE)
    filled = [name for name in tags if tags[name]["tasks"]] or list(tags)
    usual = [it for it in (current, "master") if it in filled] or filled
    if tag is None and (len(usual) == 1 or usual[0] in (current, "master")):
        tag = usual[0]
    if tag is None or tag not in tags:
        cause = f"It has no tag '{tag}'." if tag else "It has several tags."
        raise refusal(file, 1, cause, f"Choose one with --tag: {some(list(tags), 20)}")
    return tag, tags[tag]


def _task(entry: _Object, line: int, owners: dict[str, str], met: set[str]) -> Task:
    names = [it for it in _dependencies(entry) if it not in met]
    # To need a subtask is to need its parent, unless that is this task.
    needs = [owners.get(it, it) for it in names if it == entry.name or owners.get(it) != entry.name]
    subtasks = [f"Subtask {sub.name}{_remark(sub)}: {_describe(sub)}" for sub in entry.subtasks]
    unfinished = [it for it in (entry, *entry.subtasks) if not _is_over(it)]
    boxes = (it.boxes.get("status", it.boxes.get("id")) for it in unfinished)
    return Task(
        entry.name, " ".join(str(entry.get("title") or entry.get("description") or "").split()),
        "\n\n".join([f"Task {entry.name}: {_describe(entry)}", *subtasks]), line, key=entry.name,
        boxes=tuple(box for box in boxes if box is not None), done=entry.status in _DONE,
        skipped="cancelled" if entry.status == "cancelled"
        else "deferred" if entry.status == "deferred" else None,
        needs=tuple(dict.fromkeys(needs)),
    )  # fmt: skip


def _remark(subtask: _Object) -> str:
    if _is_over(subtask):
        return f" ({subtask.status})"
    return f" (after {', '.join(needs)})" if (needs := _dependencies(subtask)) else ""


def _is_over(entry: _Object) -> bool:
    return entry.status in (*_DONE, "cancelled", "deferred")


def _describe(entry: _Object) -> str:
    parts = [
        label + "\n".join(map(str, _listed(entry[key])))
        for key, label in _SECTIONS.items()
        if entry.get(key)
    ]
    return "\n".join([str(entry.get("title") or ""), *parts])


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []
