"""Just enough of JSX to tell a real tag from one in a comment, a string or an expression."""

import html
import re
from collections.abc import Iterator
from typing import NamedTuple

DEEPEST = 100

_NAME = r"[^\W\d][\w.:$-]*+"
_COMMENT = r"/\*.*?\*/|//[^\n]*+"
_STRING = r""""(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'"""
TAG_START = re.compile(rf"<(/?)({_NAME}|(?=>))")
_TEXT_STOP = re.compile(r"[<{]")
_GAP = re.compile(rf"(?:\s++|{_COMMENT})*+", re.DOTALL)
_ATTRIBUTE = re.compile(rf"""({_NAME})(?:\s*+=\s*+(?:"([^"]*+)"|'([^']*+)'|(?=\{{)))?""")
_CODE_TOKEN = re.compile(rf"{_STRING}|[\w$]++|=>|.", re.DOTALL)
_REGEX = re.compile(r"/(?:[^/\\\[\n]|\\.|\[(?:[^\]\\\n]|\\.)*+\])++/")
_TEMPLATE_TEXT = re.compile(r"(?:[^`\\$]|\\.|\$(?!\{))*+", re.DOTALL)
_LITERAL = re.compile(rf"\{{\s*+({_STRING}|`(?:[^`\\$]|\\.|\$(?!\{{))*+`)\s*+\}}", re.DOTALL)
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|(.))", re.DOTALL)
# After these a value starts, so `<` opens an element and `/` a regular expression.
_BEFORE_A_VALUE = frozenset([*"({[,;:?=&|!", "=>", "return"])


class Tag(NamedTuple):
    name: str
    start: int
    end: int
    attributes: dict[str, str | None]
    """None for a value that only JavaScript could work out."""
    closing: bool
    empty: bool
    """Written as `<Tag />`."""


class Malformed(Exception):
    def __init__(self, problem: str, position: int) -> None:
        super().__init__(problem)
        self.position = position


def tags(text: str) -> Iterator[Tag]:
    """The tags that stand outside every `{...}`."""
    position = 0
    while stop := _TEXT_STOP.search(text, position):
        tag, position = _read_child(text, stop.start(), 0)
        if tag:
            yield tag


def read_tag(text: str, start: int, depth: int = 0) -> Tag | None:
    """The tag at `start`, or None if that `<` is only text."""
    if not (opening := TAG_START.match(text, start)):
        return None
    attributes: dict[str, str | None] = {}
    position = opening.end()
    while True:
        position = _after(_GAP, text, position)
        if text.startswith((">", "/>"), position):
            empty = text[position] == "/"
            return Tag(opening[2], start, position + 1 + empty, attributes, bool(opening[1]), empty)
        if text.startswith("{", position):
            attributes["..."] = None
            position = skip_expression(text, position, depth + 1)
        elif attribute := _ATTRIBUTE.match(text, position):
            quoted, position = attribute[2] or attribute[3], attribute.end()
            attributes[attribute[1]] = _decode_entities(quoted or "")
            if attribute[0].rstrip().endswith("="):
                attributes[attribute[1]] = _literal(text, position)
                position = skip_expression(text, position, depth + 1)
        else:
            raise Malformed(f"<{opening[2]}> is not a complete tag", start)


def skip_expression(text: str, start: int, depth: int = 0) -> int:
    """The position after the `}` that closes the `{` at `start`."""
    if depth > DEEPEST:
        raise Malformed(f"expressions nest more than {DEEPEST} deep", start)
    position, previous = start + 1, "{"
    while token := _CODE_TOKEN.match(text, _after(_GAP, text, position)):
        word, position = token[0], token.end()
        if word == "}":
            return position
        if word == "{":
            position, word = skip_expression(text, token.start(), depth + 1), "}"
        elif word == "`":
            position = _skip_template(text, token.start(), depth)
        elif word in ("'", '"') or text.startswith("/*", token.start()):
            raise Malformed("a string or comment is never closed", token.start())
        elif word == "<" and previous in _BEFORE_A_VALUE:
            position = _skip_element(text, token.start(), depth)
        elif word == "/" and previous in _BEFORE_A_VALUE:
            if not (regex := _REGEX.match(text, token.start())):
                raise Malformed("a regular expression is never closed", token.start())
            position = regex.end()
        previous = word
    raise Malformed("this { is never closed", start)


def _read_child(text: str, start: int, depth: int) -> tuple[Tag | None, int]:
    if text[start] == "{":
        return None, skip_expression(text, start, depth + 1)
    tag = read_tag(text, start, depth)
    return tag, tag.end if tag else start + 1


def _skip_template(text: str, start: int, depth: int) -> int:
    position = _after(_TEMPLATE_TEXT, text, start + 1)
    while text.startswith("${", position):
        position = _after(_TEMPLATE_TEXT, text, skip_expression(text, position + 1, depth + 1))
    if not text.startswith("`", position):
        raise Malformed("a template literal is never closed", start)
    return position + 1


def _skip_element(text: str, start: int, depth: int) -> int:
    position, open_elements = start, 0
    while stop := _TEXT_STOP.search(text, position):
        tag, position = _read_child(text, stop.start(), depth)
        if tag and not tag.empty:
            open_elements += -1 if tag.closing else 1
        if open_elements <= 0:
            return position
    raise Malformed("an element is never closed", start)


def _after(pattern: re.Pattern[str], text: str, position: int) -> int:
    match = pattern.match(text, position)
    return match.end() if match else position


def _decode_entities(value: str) -> str:
    # JSX wants the semicolon, so `a&copy` stays as it is.
    return re.sub(r"&#?\w{1,32};", lambda entity: html.unescape(entity[0]), value)


def _literal(text: str, start: int) -> str | None:
    if not (literal := _LITERAL.match(text, start)):
        return None

    def unescape(escape: re.Match[str]) -> str:
        if escape[1]:
            return chr(int(escape[1], 16))
        return {"n": "\n", "t": "\t", "r": "\r", "\n": ""}.get(escape[2], escape[2])

    # Through UTF-16, so that an escaped surrogate pair becomes one character.
    units = _ESCAPE.sub(unescape, literal[1][1:-1]).encode("utf-16-le", "surrogatepass")
    return units.decode("utf-16-le", "replace")
