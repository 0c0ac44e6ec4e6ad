"""Code and terminal output as lines of styled spans, which the page shows as plain text nodes."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from pathlib import PurePosixPath

from pygments.lexer import Lexer
from pygments.lexers import find_lexer_class_for_filename
from pygments.token import Token, _TokenType
from rich.ansi import AnsiDecoder
from rich.color import ColorSystem
from rich.style import Style

Spans = list[list[str]]
"""Each is a text and its style, which is empty for plain text."""

_SYNTAX = {
    Token.Comment: "comment",
    Token.Keyword: "keyword",
    Token.Operator.Word: "keyword",
    Token.Literal.String: "string",
    Token.Literal.Number: "number",
    Token.Name.Function: "name",
    Token.Name.Class: "name",
    Token.Name.Decorator: "name",
    Token.Name.Tag: "name",
    Token.Generic.Heading: "name",
    Token.Generic.Subheading: "name",
    Token.Name.Builtin: "builtin",
    Token.Name.Attribute: "builtin",
}
_COLOURS = ("", "red", "green", "yellow", "blue", "magenta", "cyan", "")
_ROW_MOVE = re.compile(r"\x1b\[(\d{0,4})([ABEF])")
_LINE_START = re.compile(r"\r|\x1b\[[01]?G|\x1b\[2K")
# Titles, links, character sets and single controls, which show nothing. Rich reads the rest.
_INVISIBLE = re.compile(
    r"\x1b\][^\x07\x1b]{0,2000}(?:\x07|\x1b\\)|\x1b[()*+].|\x1b[0-?c]|[\x00-\x07\x0b-\x1a\x1c-\x1f]"
)
_CODE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


def code_lines(path: str, content: str, most: int) -> list[Spans]:
    """The first lines of a file. Empty if its language is unknown."""
    lexer = _lexer(PurePosixPath(path).name)
    # Pygments would take a lone carriage return for the end of a line, which git does not.
    text = content.replace("\r\n", "\n").replace("\r", " ")
    return list(islice(_lexed(lexer, text), most)) if lexer else []


@lru_cache(1000)
def _lexer(name: str) -> Lexer | None:
    found = find_lexer_class_for_filename(name)
    return found(stripnl=False) if found else None


def _lexed(lexer: Lexer, text: str) -> Iterator[Spans]:
    line: Spans = []
    for kind, value in lexer.get_tokens(text):
        for index, part in enumerate(value.split("\n")):
            if index:
                yield line
                line = []
            _append(line, part, _syntax_style(kind))


@lru_cache(500)
def _syntax_style(kind: _TokenType) -> str:
    return next((style for it, style in _SYNTAX.items() if kind[: len(it)] == it), "")


def terminal_lines(output: str) -> list[Spans]:
    """What a terminal would be showing: colours kept, and redrawn lines in their last state."""
    rows, row = [""], 0
    for line in output.split("\n"):
        text, *moves = _ROW_MOVE.split(line)
        rows[row] = _redrawn(rows[row], text)
        for count, letter, text in zip(moves[::3], moves[1::3], moves[2::3], strict=True):
            step = int(count or 1) * (-1 if letter in "AF" else 1)
            row = min(max(row + step, 0), len(rows) - 1)
            rows[row] = _redrawn(rows[row], text)
        row += 1
        rows += [""] * (row == len(rows))
    while rows and not _CODE.sub("", rows[-1]):
        rows.pop()
    decoder = AnsiDecoder()
    return [_styled(decoder, it) for it in rows]


def _redrawn(row: str, text: str) -> str:
    if text.isprintable():
        return text or row
    text = _INVISIBLE.sub("", _LINE_START.sub("\n", text.replace("\x1b[2K", "\r\x7f\r")))
    for part in text.split("\n"):
        if part == "\x7f":  # The line was erased.
            row = ""
        else:
            row = _without_backspaces(part) if _CODE.sub("", part) else row + part
    return row


def _without_backspaces(text: str) -> str:
    kept: list[str] = []
    for index, part in enumerate(text.split("\b")):
        if index:
            del kept[-1:]
        kept += part
    return "".join(kept)


def _styled(decoder: AnsiDecoder, row: str) -> Spans:
    line: Spans = []
    if "\x1b" not in row:
        _append(line, row, _terminal_style(decoder.style))
        return line
    text, end = decoder.decode_line(row), 0
    plain = text.plain
    for span in text.spans:
        _append(line, plain[end : span.start], "")
        _append(line, plain[span.start : span.end], _terminal_style(span.style))
        end = span.end
    _append(line, plain[end:], "")
    return line


@lru_cache(500)
def _terminal_style(style: Style | str) -> str:
    if not isinstance(style, Style):
        return ""
    number = style.color.downgrade(ColorSystem.STANDARD).number if style.color else None
    dim = style.dim or number == 8
    words = (_COLOURS[(number or 0) % 8], style.bold and "bold", dim and "dim")
    return " ".join(word for word in words if word)


def _append(line: Spans, text: str, style: str) -> None:
    if line and line[-1][1] == style:
        line[-1][0] += text
    elif text:
        line.append([text, style])
