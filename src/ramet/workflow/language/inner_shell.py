"""Values in a script that a step hands to a second shell, as `bash -c '...'` does.

That shell may run elsewhere (`docker run image sh -c ...`) and cannot see the step's variables,
so the value is escaped for the place where it lands in that script.
"""

import re
import shlex
from dataclasses import replace
from typing import NamedTuple

from ramet.workflow.language.shell_syntax import Command, Quoting, Walker

_SHELL = re.compile(r"(.*/)?(ba|da|k|z|a)?sh")
_QUOTED = re.compile(r"""'([^']*)'?|"((?:[^"\\]|\\.)*+)"?|\\(.)""", re.DOTALL)
_SPOT = "${__ramet_spot}"


class Place(NamedTuple):
    """Where a reference stands in a script."""

    quoting: Quoting
    command: Command | None
    before: str
    """The end of what precedes it in its word."""


def place_of(walker: Walker, quoting: Quoting) -> Place:
    if (command := walker.command) is None:
        return Place(quoting, None, "")
    before = walker.text[max(command.word_start, walker.position - 16) : walker.position]
    return Place(quoting, replace(command, words=list(command.words)), before)


def inner_place(walker: Walker, length: int, outer: Quoting) -> Place | None:
    """Where a second shell will find the reference at hand, if one will."""
    code = _code_before(walker, length)
    if code is None:
        return None
    if outer == "operand":  # The first shell consumes the `${name:-` that is still open.
        code = re.sub(r"(\$\{[^{}]*)+$", "", code)
    found: list[Place] = []

    def visit(inner: Walker, quoting: Quoting) -> bool:
        if inner.text.startswith(_SPOT, inner.position):
            found.append(place_of(inner, quoting))
        return False

    Walker(code + _SPOT, visit).script()
    return found[0] if found else Place("bare", None, "")


def escaped(text: str, quoting: Quoting) -> str:
    match quoting:
        case "bare" | "operand":
            return shlex.quote(text)
        case "single":
            return text.replace("'", "'\\''")
        case "ansi":
            return re.sub(r"([\\'])", r"\\\1", text)
        case "double":
            return re.sub(r'([\\"$`])', r"\\\1", text)
    return text


def _code_before(walker: Walker, length: int) -> str | None:
    if walker.command is None:
        words = walker.reader.words if walker.reader else []
        arguments = [word for word in words if not word.startswith("-") and word != "pipefail"]
        reads_code = arguments and _SHELL.fullmatch(arguments[-1]) and not _takes_code(words)
        return _unescaped(walker.text[: walker.position]) if reads_code else None
    words = walker.command.words
    if walker.command.redirecting or not (words[:1] == ["eval"] or _takes_code(words)):
        return None
    start = walker.text[walker.command.word_start : walker.position]
    code = " ".join(map(_unquoted, [*words[1:], start] if words[0] == "eval" else [start]))
    # With nothing else in the script, as in `sh -c "${item.command}"`, the value is meant to run.
    word_ends = re.compile(re.escape(start) + r"(?![^\s;&|)])")
    return None if not code and word_ends.match(walker.text, walker.position + length) else code


def _takes_code(words: list[str]) -> bool:
    is_flag = words and re.fullmatch(r"-[a-z]*c[a-z]*", words[-1])
    return bool(is_flag) and any(_SHELL.fullmatch(word) for word in words)


def _unquoted(word: str) -> str:
    return _QUOTED.sub(lambda part: part[1] or part[3] or _unescaped(part[2] or ""), word)


def _unescaped(text: str) -> str:
    return re.sub(r'\\([\\"$`])', r"\1", text)
