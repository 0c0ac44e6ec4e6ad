"""YAML 1.2 as plain data that remembers its lines, within limits of size and depth."""

import re
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError

MAX_BYTES = 4 << 20
MAX_DEPTH = 64
MAX_VALUES = 50_000
MAX_EXPANDED_CHARACTERS = 16 << 20

_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_INTEGER = re.compile(r"[-+]?[0-9]{1,30}")
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]{1,30}|[0-9]{1,30}(?:\.[0-9]{0,30})?)(?:[eE][-+]?[0-9]{1,2})?")
_STANDARD_TAG = "tag:yaml.org,2002:"


class Fault(Exception):
    """What is wrong, and on which line. It is no ValueError, so it passes through pydantic."""

    def __init__(self, line: int, cause: str, hint: str | None = None) -> None:
        super().__init__(cause)
        self.line = line
        self.cause = cause
        self.hint = hint


class Spelled:
    """A number that knows how it was typed: `0644` and `1.10` may be meant as text."""

    spelling: str


class _Integer(int, Spelled):
    pass


class _Float(float, Spelled):
    pass


class _Located:
    line: int
    lines: dict[Any, int]


class _Mapping(dict[str, Any], _Located):
    pass


class _Sequence(list[Any], _Located):
    pass


def line_of(data: Any, *path: str | int) -> int:
    """The line of what the path leads to, as far as it can be followed; 0 if not from a file."""
    line = data.line if isinstance(data, _Located) else 0
    for part in path:
        if not isinstance(data, _Mapping | _Sequence) or part not in data.lines:
            break
        line, data = data.lines[part], data[part]  # type: ignore[index]
    return line


def plain(data: Any) -> Any:
    """The same data in built-in types."""
    if isinstance(data, dict):
        return {key: plain(value) for key, value in data.items()}
    if isinstance(data, list):
        return [plain(value) for value in data]
    if isinstance(data, Spelled):
        return int(data) if isinstance(data, int) else float(data.spelling)
    return data


def parse_yaml(text: str) -> Any:
    """The text's one document. It is built from events, so limits apply before the cost does."""
    try:
        return _Builder(YAML(typ="safe", pure=True).parse(text)).document()
    except MarkedYAMLError as error:
        raise _syntax_fault(error, text) from None
    except (YAMLError, AssertionError, ValueError, OverflowError) as error:
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        raise Fault(line, f"not valid YAML: {str(error).splitlines()[0]}") from None


def _syntax_fault(error: MarkedYAMLError, text: str) -> Fault:
    mark = error.problem_mark or error.context_mark
    if error.context_mark and re.search("quoted scalar|simple key|flow", error.context or ""):
        mark = error.context_mark  # Where the unclosed thing began.
    line = mark.line + 1 if mark else 1
    hint = "Check the indentation, and put text that holds ': ' or ' #' in quotes."
    if "\t" in "".join(text.split("\n")[line - 1 : line]):
        hint = "Indent with spaces: YAML does not allow tabs there."
    elif text.lstrip().startswith("```"):
        return Fault(line, "not valid YAML: it has a Markdown fence", "Remove the ``` lines.")
    elif odd := re.search(r"(?m)^[ -]*(\w+:)?\xa0", text):
        line = text.count("\n", 0, odd.end()) + 1
        return Fault(line, "not valid YAML: it has a no-break space", "Type an ordinary space.")
    cause = ", ".join(filter(None, (error.context, error.problem)))
    return Fault(line, f"not valid YAML: {cause}", hint)


class _Builder:
    def __init__(self, stream: Iterator[Any]) -> None:
        self._stream = stream
        self._values = self._characters = self._deepest = 0
        self._anchors: dict[str, tuple[Any, int, int, int]] = {}

    def document(self) -> Any:
        found = None
        for event in self._stream:
            if isinstance(event, events.DocumentStartEvent):
                value = self._value(next(self._stream), 0)
                if found is not None and value is not None:
                    raise Fault(_line(event), "a second YAML document starts here", "Remove it.")
                found = found if value is None else value
        return found

    def _count(self, event: Any, values: int, characters: int, depth: int) -> None:
        self._values += values
        self._characters += characters
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise Fault(_line(event), f"nested more than {MAX_DEPTH} levels deep", "Flatten it.")
        if self._values > MAX_VALUES or self._characters > MAX_EXPANDED_CHARACTERS:
            raise Fault(
                _line(event),
                f"too large: with aliases expanded, the limits are {MAX_VALUES:,} values "
                f"and {MAX_EXPANDED_CHARACTERS:,} characters",
                "Keep long lists in a file of their own.",
            )

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                hint = "Put text that starts with '*' in quotes."
                raise Fault(_line(event), f"the alias *{event.anchor} has no finished anchor", hint)
            value, values, characters, height = self._anchors[event.anchor]
            self._count(event, values, characters, depth + height)
            return value
        if event.tag and not str(event.tag).startswith(_STANDARD_TAG + "str"):
            hint = "Put text that starts with '!' in quotes."
            raise Fault(_line(event), f"the YAML tag '{event.tag}' is not supported", hint)
        values, characters, deepest = self._values, self._characters, self._deepest
        self._deepest = depth
        self._count(event, 1, len(getattr(event, "value", "")), depth)
        if isinstance(event, events.ScalarEvent):
            value = _scalar(event)
        elif isinstance(event, events.SequenceStartEvent):
            value = self._sequence(event, depth + 1)
        else:
            value = self._mapping(event, depth + 1)
        if event.anchor:
            size = (self._values - values, self._characters - characters, self._deepest - depth)
            self._anchors[event.anchor] = (value, *size)
        self._deepest = max(deepest, self._deepest)
        return value

    def _sequence(self, start: Any, depth: int) -> _Sequence:
        items = _Sequence()
        items.line, items.lines = _line(start), {}
        while not isinstance(event := next(self._stream), events.SequenceEndEvent):
            items.lines[len(items)] = _line(event)
            items.append(self._value(event, depth))
        return items

    def _mapping(self, start: Any, depth: int) -> _Mapping:
        mapping = _Mapping()
        mapping.line, mapping.lines = _line(start), {}
        while not isinstance(event := next(self._stream), events.MappingEndEvent):
            if not isinstance(event, events.ScalarEvent):
                raise Fault(_line(event), "a key must be text", "Put text with '{' in quotes.")
            self._value(event, depth)
            if event.value in mapping:
                cause = f"{event.value!r} is already set on line {mapping.lines[event.value]}"
                raise Fault(_line(event), cause, "Remove one, or start a new step with '- '.")
            mapping.lines[event.value] = _line(event)
            mapping[event.value] = self._value(next(self._stream), depth)
        merged = mapping.pop("<<", [])
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, _Mapping):
                raise Fault(mapping.lines["<<"], "'<<' takes a mapping or a list of mappings")
            for key in [key for key in other if key not in mapping]:
                mapping[key], mapping.lines[key] = other[key], other.lines[key]
        return mapping


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _scalar(event: Any) -> Any:
    text: str = event.value
    if event.style or event.tag:
        # JSON, which is YAML too, writes characters beyond U+FFFF as two escapes.
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if text in _WORDS:
        return _WORDS[text]
    if not _FLOAT.fullmatch(text):
        return text
    number = _Integer(text) if _INTEGER.fullmatch(text) else _Float(text)
    number.spelling = text
    return number
