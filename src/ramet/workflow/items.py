"""The items of a map or a `foreach`: read from a file or a command, then picked and ordered."""

import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

from ramet.errors import InvalidInput
from ramet.git.changes import is_uncommitted
from ramet.git.runner import ANY_EXIT, Git
from ramet.text import decode, nearest, printable, read_text, some
from ramet.workflow.format.models import MAX_PARALLEL, MapSpec, Workflow
from ramet.workflow.format.typos import misspelt_fields
from ramet.workflow.graph import link
from ramet.workflow.language import tables
from ramet.workflow.language.expressions import holds
from ramet.workflow.language.item_lists import ItemList, parse_item_list
from ramet.workflow.language.selection import distinct_items, field_of, select, sort_items
from ramet.workflow.language.values import MISSING, as_json, as_text
from ramet.workflow.language.variables import reference_at, substitute
from ramet.workflow.steps.commands import output_of
from ramet.workflow.steps.context import StepContext
from ramet.workflow.steps.frame import Frame

MAX_INPUT_BYTES = 64 << 20
MAX_ITEMS = 100_000
INPUT_SECONDS = 300

_DATA_FILE = re.compile(r"[^\s|;&<>()`]+\.(json|jsonl|ndjson|txt|list|lst|csv|tsv)", re.IGNORECASE)
_ONE_WORD = re.compile(r"[^\s|;&<>()`$'\"=]+")
_LABEL_FIELDS = ("name", "id", "path", "file", "title")


def load_items(
    spec: MapSpec, context: StepContext, filtered_out: list[Any] | None = None
) -> list[Any]:
    """In order: input, json_path, filter, sort_by, distinct, offset, max_items.

    The items that the filter drops are added to `filtered_out`.
    """
    frame = Frame.at_top(context)
    scope = frame.scope
    json_path = substitute(spec.json_path, scope, "setting") if "${" in spec.json_path else None
    items = read_items(spec.input, frame, json_path or spec.json_path)
    for warning in misspelt_fields(spec, items):
        context.project.notify(context.mask(f"Warning: {warning}"))
    if spec.filter and items:
        kept = [holds(spec.filter, scope.of(item), partial(field_of, item)) for item in items]
        if filtered_out is not None:
            filtered_out += (item for item, keep in zip(items, kept, strict=True) if not keep)
        items = list(compress(items, kept))
        if not items:
            context.project.notify(f"No item passes the filter: {printable(spec.filter)}")
    if spec.sort_by:
        items = sort_items(items, substitute(spec.sort_by, scope, "setting"))
    if spec.distinct:
        items = distinct_items(items, spec.distinct)
    items = items[_count("offset", spec.offset, frame) :]
    if spec.max_items is not None:
        items = items[: _count("max_items", spec.max_items, frame)]
    if len(items) > MAX_ITEMS:
        raise InvalidInput(
            f"The input has {len(items):,} items; the limit is {MAX_ITEMS:,}.",
            "Narrow it with filter, or take a part with offset and max_items.",
        )
    return items


def item_rows(
    spec: MapSpec | None, items: Sequence[Any], shown: Callable[[Any], Any] = lambda item: item,
    filtered_out: Sequence[Any] = (),
) -> list[dict[str, Any]]:  # fmt: skip
    """What is stored of each item. A need of one that was filtered out counts as met."""
    if not (spec and (field := spec.id_field)):
        return [{"label": item_label(shown(item)), "value": item} for item in items]

    def refuse(position: int, cause: str, hint: str) -> InvalidInput:
        return InvalidInput(f"Item {position + 1} of the map: {printable(shown(cause))}", hint)

    ids = [item_id(item, field) for item in items]
    if "" in ids:
        raise refuse(ids.index(""), f"It has no '{field}'.", "Give every item an id.")
    met = {item_id(item, field) for item in filtered_out}.difference(ids)
    needs, after = (
        [[name for name in _listed(item, it) if name not in met] for item in items]
        for it in (spec.needs, spec.after)
    )
    link(ids, [[*one, *other] for one, other in zip(needs, after, strict=True)], refuse)
    numbers = {name: number for number, name in enumerate(ids)}
    return [
        {
            "label": item_label(shown(name)), "value": item, "task": shown(name),
            "needs": [numbers[it] for it in needs[number]],
            "after": [numbers[it] for it in after[number]],
        }
        for number, (name, item) in enumerate(zip(ids, items, strict=True))
    ]  # fmt: skip


def item_id(item: Any, field: str) -> str:
    value = field_of(item, tuple(field.split(".")))
    return "" if value is MISSING or value is None else as_text(value).strip()


def _listed(item: Any, field: str | None) -> list[str]:
    """A list of ids, or a text with commas between them."""
    value = field_of(item, tuple(field.split("."))) if field else None
    if value is MISSING or value is None:
        return []
    names = map(as_text, value) if isinstance(value, list) else as_text(value).split(",")
    return [name.strip() for name in names if name.strip()]


def max_parallel(spec: MapSpec, context: StepContext) -> int:
    number = _count("max_parallel", spec.max_parallel, Frame.at_top(context))
    if not 1 <= number <= MAX_PARALLEL:
        raise InvalidInput(f"max_parallel is {number}.", f"Make it 1 to {MAX_PARALLEL:,}.")
    return number


def item_variables(item: Any, index: int) -> dict[str, Any]:
    return {
        "item": item,
        "item_json": as_json(item),
        "item_id": f"item_{index}",
        "item_index": index,
    }


def item_label(item: Any) -> str:
    """A short name for progress lines. It keeps its end, where long paths differ."""
    if isinstance(item, dict):
        item = next((item[field] for field in _LABEL_FIELDS if item.get(field) is not None), item)
    text = as_text(item)
    return printable(text if len(text) <= 60 else f"{text[:27]}...{text[-30:]}")


def read_items(source: str, frame: Frame, json_path: str = "") -> list[Any]:
    """`source` is a file if there is one of that name, and otherwise a command."""
    if file := _input_file(source.strip(), frame):
        name, text = os.path.relpath(file, frame.cwd), read_text(file, MAX_INPUT_BYTES)
        name = str(file) if name.startswith("..") else name
    else:
        name = "the input command's output"
        text = _decoded(output_of(source, frame, "input", INPUT_SECONDS, MAX_INPUT_BYTES))
    suffix, context = file.suffix.lower() if file else None, frame.context
    try:
        if suffix in tables.SUFFIXES:
            table = tables.parse_table(text, printable(name), suffix)
            context.project.notify(context.mask(table.note))
            document, is_lines = ItemList(table.items, is_lines=False)
        else:
            document, is_lines = parse_item_list(text, printable(name), suffix)
    except MemoryError:
        raise InvalidInput(
            f"There is not enough memory to read the items in {printable(name)}.",
            f"Split it. A map takes up to {MAX_ITEMS:,} items.",
        ) from None
    if not json_path.strip():
        return document if isinstance(document, list) else [document]
    found = select(document, json_path)
    if is_lines and not found:
        found = [item for line in document for item in select(line, json_path)]
    if not found and document:
        keys = f" Its keys are: {some(list(document), 8)}." if isinstance(document, dict) else ""
        message = f"{printable(json_path)} finds no items in {printable(name)}.{keys}"
        frame.context.project.notify(frame.context.mask(message))
    return found


def input_warnings(workflow: Workflow, directory: Path) -> Iterator[str]:
    """Of inputs that would fail only once the steps before them have been paid for."""
    steps = list(workflow.walk())
    sources = [it.foreach.foreach for it in steps if it.foreach]
    sources += [workflow.map.input] if workflow.map else []
    names = [it for it in sources if isinstance(it, str) and _ONE_WORD.fullmatch(it)]
    top = names and Git(directory).run("rev-parse", "--show-toplevel", ok=ANY_EXIT).text
    makers = " ".join(str(it.model_dump(exclude={"foreach"})) for it in steps if names)
    for name in names:
        if re.search(r"[*?]", name):
            refusal = _pattern_refusal(name)
            yield f"{refusal.message} {refusal.hint}"
        elif top and name not in makers and is_uncommitted(Path(top), name):
            yield f"The input {printable(name)} is not committed as it is. A run sees only commits."


def _pattern_refusal(source: str) -> InvalidInput:
    return InvalidInput(
        f"The input {printable(source)} is a pattern, and the shell would run its first match.",
        f"For an item per file, write: git ls-files -- {printable(shlex.quote(source))}",
    )


def _input_file(source: str, frame: Frame) -> Path | None:
    if "\n" in source:
        return None
    try:
        path = frame.path(source)
    except InvalidInput:
        return None  # The shell may know more names; if not, it says so.
    if os.path.isfile(path):
        with path.open("rb") as file:
            return None if os.access(path, os.X_OK) and file.read(2) == b"#!" else path
    only_a_value = (whole := reference_at(source, 0)) and whole.source == source
    name = os.path.relpath(path, frame.cwd)
    if _ONE_WORD.fullmatch(source) and re.search(r"[*?]", source):
        raise _pattern_refusal(source)
    if os.path.isdir(path) and not _is_command(source, frame):
        raise InvalidInput(
            f"The input {printable(source)} is a folder.",
            f"For an item per file, write: git ls-files -- {printable(shlex.quote(name))}",
        )
    if (
        _DATA_FILE.fullmatch(source)
        or (only_a_value and _DATA_FILE.fullmatch(path.name))
        or (
            not _is_command(source, frame)
            and (_ONE_WORD.fullmatch(source) or os.path.isfile(frame.context.project.home / name))
        )
    ):
        hint = "Commit it and start a new run, or make it in a setup step."
        beside = os.listdir(path.parent) if os.path.isdir(path.parent) else []
        if guess := nearest(path.name, beside):
            hint = f"Did you mean {printable(guess)}? If not: {hint}"
        if os.path.isfile(frame.context.project.home / name):
            hint = (
                "It is in your checkout, but a run sees only what was committed when it began. "
                "Commit it and start a new run."
            )
        shown = name if path.is_relative_to(frame.cwd) else str(path)
        raise InvalidInput(f"The input file {printable(shown)} does not exist.", hint)
    return None


def _is_command(source: str, frame: Frame) -> bool:
    """Whether it starts with a program, or with one of the shell's own words that can end well."""
    word = next(iter(source.split()), "")
    return word in (":", "exit", "set") or bool(
        shutil.which(frame.cwd / word if "/" in word else word, path=frame.process_env.get("PATH"))
    )


def _decoded(output: bytes) -> str:
    """A command mostly lists files, so bytes that are not UTF-8 must come back as they were."""
    if output.startswith((b"\xff\xfe", b"\xfe\xff")):
        return decode(output)
    return os.fsdecode(output).removeprefix("\ufeff").replace("\r\n", "\n")


def _count(name: str, value: int | str, frame: Frame) -> int:
    if isinstance(value, int):
        return value
    text = substitute(value, frame.scope, "setting").strip()
    if not re.fullmatch("[0-9]{1,10}", text):
        shown = printable(frame.context.mask(text)[:60])
        raise InvalidInput(f"{name} is '{shown}', not a whole number.", f"Check {value}.")
    return int(text)
