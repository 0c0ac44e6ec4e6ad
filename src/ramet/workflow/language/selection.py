"""Picking and ordering items: `json_path`, `sort_by` and `distinct`."""

import json
import re
from functools import cache, partial
from typing import Any, NamedTuple

from ramet.errors import InvalidInput
from ramet.text import printable
from ramet.workflow.language.patterns import matches
from ramet.workflow.language.values import (
    MISSING,
    PATH,
    Path,
    as_number,
    descend,
    require_plain_number,
    split_path,
)

_ORDER = re.compile(
    rf"\s*({PATH})(?:\s+(ASC|DESC)(?:ENDING)?)?(?:\s+NULLS\s+(FIRST|LAST))?\s*", re.I
)


class Order(NamedTuple):
    path: Path
    descending: bool
    nulls_first: bool


def field_of(item: Any, path: Path) -> Any:
    """A path starts inside the item. `item` is the item itself, unless it has such a field."""
    value = descend(item, path)
    return descend(item, path[1:]) if value is MISSING and path[:1] == ("item",) else value


@cache
def _json_paths() -> Any:
    """The library's JSON paths, with a time limit on `=~`, `match` and `search`."""
    from jsonpath import JSONPathEnvironment
    from jsonpath.function_extensions import ExpressionType, FilterFunction

    class Matching(FilterFunction):
        arg_types = [ExpressionType.VALUE, ExpressionType.VALUE]  # noqa: RUF012
        return_type = ExpressionType.LOGICAL

        def __init__(self, whole: bool) -> None:
            self._whole = whole

        def __call__(self, text: object, pattern: object) -> bool:
            if not isinstance(text, str) or not isinstance(pattern, str):
                return False
            return matches(text, pattern, whole=self._whole)

    class Limited(JSONPathEnvironment):
        def compare(self, left: Any, operator: str, right: Any) -> bool:
            if operator == "=~" and isinstance(left, str) and hasattr(right, "fullmatch"):
                flags = right.flags & (re.IGNORECASE | re.MULTILINE | re.DOTALL)
                return matches(left, right.pattern, whole=True, flags=flags)
            return super().compare(left, operator, right)

    paths = Limited()
    paths.function_extensions |= {"match": Matching(whole=True), "search": Matching(whole=False)}
    return paths


def check_json_path(text: str) -> Any:
    if not text.strip():
        return None
    import jsonpath

    try:
        return _json_paths().compile(text.strip())
    except (jsonpath.JSONPathError, RecursionError, ValueError, re.error) as error:
        cause = getattr(error, "message", "it cannot be read")
        raise InvalidInput(
            f"Not a JSON path: '{printable(text[:80])}' ({cause}).", "Write it like $.items[*]."
        ) from None


def select(document: Any, json_path: str) -> list[Any]:
    """What the path finds. A path that names one list, like `$.items`, gives its elements."""
    import jsonpath

    query = check_json_path(json_path)
    try:
        # The library would read a str as JSON text.
        found: list[Any] = [] if isinstance(document, str) else query.findall(document)
    except jsonpath.JSONPathError as error:
        raise InvalidInput(f"json_path failed: {error.message}.", "Check it.") from None
    names_one = isinstance(query, jsonpath.JSONPath) and query.singular_query()
    return found[0] if names_one and found and isinstance(found[0], list) else found


def parse_ordering(text: str) -> list[Order]:
    orders = []
    for part in text.split(","):
        if not (match := _ORDER.fullmatch(part)):
            raise InvalidInput(
                f"Not a sort order: '{printable(part.strip()[:80])}'.",
                "Write it like: score DESC NULLS LAST, name.",
            )
        direction, nulls = (word.upper() for word in match.groups("")[1:])
        orders.append(Order(split_path(match[1]), direction == "DESC", nulls == "FIRST"))
    return orders


def sort_items(items: list[Any], ordering: str) -> list[Any]:
    for order in reversed(parse_ordering(ordering)):
        items = sorted(items, key=partial(_sort_key, order), reverse=order.descending)
    return items


def _sort_key(order: Order, item: Any) -> tuple[int, Any]:
    value = field_of(item, order.path)
    if value is MISSING or value is None:
        return (-1 if order.nulls_first != order.descending else 9, 0)
    if isinstance(value, bool):
        return (0, value)
    if (number := as_number(value)) is not None:
        return (1, number)
    require_plain_number(value)
    return (2, value) if isinstance(value, str) else (3, json.dumps(value, sort_keys=True))


def distinct_items(items: list[Any], field: str) -> list[Any]:
    """The first item for each value. Items without the field are all kept."""
    first: dict[object, Any] = {}
    path = split_path(field.strip())
    for position, item in enumerate(items):
        value = field_of(item, path)
        first.setdefault(position if value is MISSING else json.dumps(value, sort_keys=True), item)
    return list(first.values())
