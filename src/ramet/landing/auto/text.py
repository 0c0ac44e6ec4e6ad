"""What the rules know about text: kinds of files, lines, brackets and tokens.

None of it is a parser. It is the little that most languages share, so that the rules need no
grammar. A wrong reading leads to a wrong guess at worst, which the syntax check or the gate stops.
"""

import re
from pathlib import PurePosixPath
from typing import Literal, TypeVar

Kind = Literal["code", "shell", "prose", "json", "toml", "yaml", "ini"]
T = TypeVar("T")

OPENERS, CLOSERS = ("(", "[", "{"), (")", "]", "}")

_KINDS: dict[Kind, str] = {
    "prose": ".md .markdown .mdx .rst .txt .adoc changelog changes news history authors readme",
    "json": ".json .jsonc",
    "toml": ".toml pipfile",
    "yaml": ".yaml .yml",
    "ini": ".ini .cfg .conf .properties .env .editorconfig",
    "shell": ".sh .bash .zsh .mk makefile gnumakefile dockerfile",
}
_TOKEN = re.compile(
    r"""
      "[^"\s]*" | (?<!\w)'[^'\s]*'   # A quoted name, path or version is one thing,
    | \w+://[^\s"'<>)\]]+            # and so is an address,
    | v?\d(?:[\w.:+-]*\w)?           # a number, a version or a date.
    | \w+(?:-\w+)*
    | [-+*/=!&|^%~?:]+ | [<>]=
    | [^\s,]
    """,
    re.VERBOSE,
)
_STRING_OR_COMMENT = re.compile(
    r""""(?:\\.|[^"\\])*"|(?<![\w&<])'(?:\\.|[^'\\])*'|`[^`]*`|(?:^|\s)(?:#(?:\s|$)|//).*"""
)
_LEADS_ON = re.compile(r"\s*(@[\w.]+(\(.*\))?\s*$|#\[|# |//|/\*|\*[ /]|\*$)")
_ENDING = re.compile(r"( ?([;,\\+|]|&&|\|\||\band|\bor)){0,2}$")
_SECTION = re.compile(r"\[.*\]\s*(#.*)?$")
_HEADING = re.compile(r"(#{1,6}) ")
_UNDERLINE = re.compile(r"([=\-~^])\1{2,}\s*$")


class Unsettled(Exception):
    """No rule applies. The text says why, as the end of a sentence about the file."""


def kind_of(path: str) -> Kind:
    file = PurePosixPath(path.lower())
    if file.name == "cmakelists.txt" or re.search(r"(requirements|constraints).*\.txt$", str(file)):
        return "code"
    wanted = file.suffix or file.name
    return next((kind for kind, names in _KINDS.items() if wanted in names.split()), "code")


def changed_one(base: T, ours: T, theirs: T) -> T:
    """The value that differs from the base, and ours if both do."""
    return theirs if ours == base else ours


def indent_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def body_of(line: str) -> str:
    """A line without what depends on its neighbours: its indentation and a last comma."""
    return line.strip().removesuffix(",")


def split_ending(line: str) -> tuple[str, str]:
    """Split off what ends a statement or carries it on, such as `;`, `&&` or a backslash."""
    ending = next(_ENDING.finditer(line))
    return line[: ending.start()], ending[0]


def tokens_of(text: str) -> list[re.Match[str]]:
    """Spaces and commas are not tokens. They are the gaps between them."""
    return list(_TOKEN.finditer(text))


def code_of(line: str) -> str:
    return _STRING_OR_COMMENT.sub("", line)


def depth_change(line: str) -> int:
    code = code_of(line)
    return sum(map(code.count, OPENERS)) - sum(map(code.count, CLOSERS))


def leads_on(line: str, kind: Kind) -> bool:
    """Whether the line is about the next one, as a decorator or a comment is."""
    return kind != "prose" and bool(_LEADS_ON.match(line))


def level_of(lines: list[str], index: int, kind: Kind) -> int:
    """How deeply a line is nested: its indentation, or less than zero for a heading."""
    line = lines[index]
    if kind in ("toml", "ini") and _SECTION.match(line):
        return -1
    if kind == "prose":
        if heading := _HEADING.match(line):
            return len(heading[1]) - 7
        below = lines[index + 1] if index + 1 < len(lines) else ""
        if line.strip() and (underline := _UNDERLINE.match(below)):
            return "=-~^".index(underline[1]) - 6
    return len(indent_of(line))
