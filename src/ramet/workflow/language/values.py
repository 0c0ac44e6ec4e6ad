"""JSON values: finding a part of one, and writing one as text."""

import json
import math
import re
from collections.abc import Sequence
from typing import Any, Final

from ramet.errors import InvalidInput

MISSING: Final[Any] = object()
MAX_JSON_DEPTH = 100

Path = tuple[str, ...]

_FIELD = r"""\.([\w-]+)|\[(-?[0-9]{1,9})\]|\['([^'\n]*)'\]|\["([^"\n]*)"\]"""
PATH = rf"[^\W\d][\w-]*(?:{_FIELD.replace('(', '(?:')})*"
_NUMBER = re.compile(r"\s*[-+]?(?:[0-9]{1,99}(\.[0-9]*)?|(\.[0-9]+))([eE][-+]?[0-9]{1,3})?\s*")
_WITH_SEPARATORS = re.compile(
    r"(?=.*[,\s'])[-+]?(?:[0-9]{1,3}(?:[,.\s'][0-9]{3})+(?:[.,][0-9]+)?|[0-9]+,[0-9]+)"
)


class Words(list[str]):
    """Paths or commit ids: joined by spaces in text, and one word each in a shell command."""


def split_path(text: str) -> Path:
    """`a.b[0]['c d']` as its four parts."""
    return tuple(match[match.lastindex or 0] for match in re.finditer(_FIELD, f".{text}"))


def descend(value: Any, path: Sequence[str]) -> Any:
    for position, part in enumerate(path):
        if isinstance(value, dict) and part in value:
            value = value[part]
        elif isinstance(value, dict):
            return value.get(".".join(path[position:]), MISSING)
        elif isinstance(value, list) and re.fullmatch(r"-?[0-9]{1,9}", part):
            if not -len(value) <= int(part) < len(value):
                return MISSING
            value = value[int(part)]
        elif isinstance(value, list | str) and part == "length":
            value = len(value)
        else:
            return MISSING
    return value


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, Words):
        return " ".join(value)
    if value and isinstance(value, list) and all(isinstance(it, str) for it in value):
        return ", ".join(value)
    return as_json(value)


def as_number(value: Any) -> float | None:
    """A number, or the number that a text spells."""
    if isinstance(value, str) and (match := _NUMBER.fullmatch(value)):
        value = float(value) if match.lastindex else int(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return value if isinstance(value, int) or math.isfinite(value) else None


def require_plain_number(value: Any) -> None:
    """A spreadsheet's 1,200 is 1200 or 1.2, depending on its language."""
    if isinstance(value, str) and _WITH_SEPARATORS.fullmatch(value[:99].strip()):
        raise InvalidInput(
            f"'{value[:99].strip()}' has separators, so it cannot be ordered as a number.",
            "Write numbers like 1200.5. In a spreadsheet, change the format of that column.",
        )


def parse_json(text: str) -> Any:
    """Raises ValueError. Strings may hold raw line breaks, as JSON built by a shell does."""
    too_deep = ValueError(f"nested more than {MAX_JSON_DEPTH} levels deep")
    try:
        value = json.loads(text, strict=False, parse_constant=lambda name: None)
    except RecursionError:
        raise too_deep from None
    level = [value]
    for _ in range(MAX_JSON_DEPTH + 1):
        inner = (it.values() if isinstance(it, dict) else it for it in level if _holds_more(it))
        if not (level := [it for values in inner for it in values if _holds_more(it)]):
            break
    else:
        raise too_deep
    if re.search(r"\\u[dD][89a-fA-F]", text):  # Half a surrogate pair cannot be written anywhere.
        return json.loads(as_json(value).encode(errors="replace"))
    return value


def _holds_more(value: Any) -> bool:
    return isinstance(value, dict | list)
