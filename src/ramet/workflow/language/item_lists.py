"""Telling JSON, JSON Lines and plain lines apart. Broken JSON never passes for plain lines."""

import re
from contextlib import suppress
from typing import Any, NamedTuple

from ramet.errors import InvalidInput
from ramet.workflow.language.values import parse_json

# A route like `[id].tsx` or `{a,b}.txt` is a plain line; these can only be meant as JSON.
_MEANT_AS_JSON = re.compile(r"""\s*(\{\s*["'}]|\[\s*[\[{"'\]]|[\[{]\s*\Z)""")
_JSON_STRING = re.compile(r'"([^"\\]|\\.)*+"')


class ItemList(NamedTuple):
    document: Any
    is_lines: bool


def parse_item_list(text: str, name: str, suffix: str | None = None) -> ItemList:
    """`suffix` is that of the file, and None for a command's output."""
    if "\0" in text:
        if text.endswith("\0"):  # As from `find -print0`.
            return ItemList(text.split("\0")[:-1], True)
        raise InvalidInput(f"{name} is not text.", "Give JSON, JSON Lines or plain lines.")
    if suffix == ".json" and not text.strip():
        raise InvalidInput(f"{name} is empty.", "Check what writes it. No items is written [].")
    whole_error = None
    if suffix == ".json" or _opens_json(text):
        try:
            return ItemList(parse_json(text), False)
        except ValueError as error:
            whole_error = error
    only_json = suffix in (".json", ".jsonl", ".ndjson")
    items: list[Any] = []
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            items.append(parse_json(line) if only_json or _opens_json(line) else line)
        except ValueError as error:
            if only_json or _MEANT_AS_JSON.match(line):
                if whole_error and not items:  # One value that spans lines.
                    raise _not_json(name, whole_error, getattr(whole_error, "lineno", 1)) from None
                raise _not_json(name, error, number) from None
            items.append(line)
    return ItemList(items if only_json else _plain_lines(items, typed=suffix is not None), True)


def _opens_json(text: str) -> bool:
    return text.lstrip().startswith(("{", "["))


def _plain_lines(items: list[Any], typed: bool) -> list[Any]:
    """Spaces around a line that a person typed are a slip; around a command's they are data."""
    if typed:
        items = [item.strip() if isinstance(item, str) else item for item in items]
    if all(isinstance(item, str) and _JSON_STRING.fullmatch(item) for item in items):
        with suppress(ValueError):  # As from `jq` without -r.
            return [parse_json(item) for item in items]
    return items


def json_fault(error: ValueError) -> str:
    """Why a text is not JSON, in plainer words than the parser's."""
    cause = str(getattr(error, "msg", error)).removesuffix(" at")
    found = getattr(error, "doc", "")[getattr(error, "pos", 0) :][:3]
    if found.startswith(("//", "/*", "#")):
        cause = "it has a comment"
    elif found.startswith("```"):
        cause = "it has a Markdown fence"
    elif found.startswith(("]", "}")) and cause.startswith("Expecting"):
        cause = f"a value is missing, or a comma is left over, before '{found[0]}'"
    return cause


def _not_json(name: str, error: ValueError, line: int) -> InvalidInput:
    return InvalidInput(
        f"{name}, line {line}: not valid JSON: {json_fault(error)}.",
        "JSON has double quotes, no comments and no comma before a closing bracket.",
    )
