"""What may follow a variable's name: `:glob` and `|filter`."""

import posixpath
import re
import shlex
from collections.abc import Callable
from typing import Any

from ramet.errors import InvalidInput
from ramet.text import nearest, printable
from ramet.workflow.language.values import Words, as_json, as_text

_MOST_GLOBS = 256


def _elements(value: Any) -> list[str]:
    return [as_text(it) for it in value] if isinstance(value, list) else as_text(value).splitlines()


def _each(change: Callable[[str], str]) -> Callable[[Any, str], Any]:
    def apply(value: Any, _: str) -> Any:
        if isinstance(value, list):
            return type(value)(map(change, _elements(value)))
        return change(as_text(value))

    return apply


def _quote(value: Any, _: str) -> str:
    return shlex.join(value if isinstance(value, Words) else [as_text(value)])


def matching(paths: list[str], glob: str) -> list[str]:
    """The paths that a glob matches, by the rules of .gitignore and with `{a,b}`."""
    from pathspec import GitIgnoreSpec

    globs: list[str] = []
    pending = [glob]
    while pending and len(globs) + len(pending) <= _MOST_GLOBS:
        pattern = pending.pop()
        if choice := re.search(r"\{([^{}]*)\}", pattern):
            start, end = pattern[: choice.start()], pattern[choice.end() :]
            pending += [start + part + end for part in choice[1].split(",")]
        else:
            globs.append(pattern.removeprefix("./"))
    try:
        if pending:
            raise ValueError
        spec = GitIgnoreSpec.from_lines(globs)
    except (ValueError, re.error):
        raise InvalidInput(f"{glob!r} is not a valid glob.", "Write it like src/*.py.") from None
    return [path for path in paths if spec.match_file(path)]


FILTERS: dict[str, Callable[[Any, str], Any]] = {
    "basename": _each(posixpath.basename),
    "csv": lambda value, _: ",".join(_elements(value)),
    "dirname": _each(lambda path: posixpath.dirname(path) or "."),
    "first": lambda value, _: next(iter(_elements(value)), ""),
    "glob": lambda value, glob: Words(matching(_elements(value), glob)),
    "join": lambda value, between: (between or " ").join(_elements(value)),
    "json": lambda value, _: as_json(value),
    "last": lambda value, _: next(reversed(_elements(value)), ""),
    "length": lambda value, _: len(value if isinstance(value, list | dict) else as_text(value)),
    "lines": lambda value, _: "\n".join(_elements(value)),
    "lower": _each(str.lower),
    "quote": _quote,
    "raw": lambda value, _: value,
    "trim": _each(str.strip),
    "upper": _each(str.upper),
    "words": lambda value, _: Words(
        _elements(value) if isinstance(value, list) else as_text(value).split()
    ),
}
_OTHER_NAMES = {"comma": "csv", "count": "length", "filter": "glob", "newline": "lines"}
_FORMATS = ("json", "lines", "newline", "csv", "comma")


def apply_filters(value: Any, suffix: str) -> Any:
    """Apply a suffix like `:*.md|json`."""
    first, *filters = suffix.split("|")
    if first := first.strip().removeprefix(":"):
        filters.insert(0, first if first in _FORMATS else f"glob:{first}")
    for text in filters:
        name, _, argument = text.lstrip().partition(":")
        name = _OTHER_NAMES.get(name.strip(), name.strip())
        if name not in FILTERS:
            guess = nearest(name, FILTERS)
            hint = f"Did you mean '{guess}'?" if guess else f"Use one of: {', '.join(FILTERS)}."
            raise InvalidInput(f"There is no filter '{printable(name)}'.", hint)
        value = FILTERS[name](value, re.sub(r"""^(['"])(.*)\1\s*$""", r"\2", argument))
    return value
