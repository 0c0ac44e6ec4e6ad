"""References to variables, what they resolve to, and substitution in text that is no script."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from ramet.errors import InvalidInput
from ramet.text import nearest, printable, some
from ramet.workflow.language.filters import apply_filters
from ramet.workflow.language.values import MISSING, PATH, Path, as_text, descend, split_path

_BRACED = re.compile(rf"\$\{{(?P<name>env:[A-Za-z_]\w*|{PATH}|[1-9][0-9]?)")
_PLAIN = re.compile(r"\$([A-Za-z_]\w*|[1-9](?![0-9]))", re.ASCII)
# Braces nest up to three deep in a default or a glob.
_SUFFIX = re.compile(r"((?:[^{}]|\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\}){0,4096}+)\}")
_FILTERS = re.compile(r"\s*\||:(?![-=?+]|[ 0-9:-]*$|\$)")


class UnsetVariable(InvalidInput):
    """A step needs a value that there is none of."""


class Reference(NamedTuple):
    source: str
    """As written, from the `$` on."""
    name: str
    suffix: str
    braced: bool

    @property
    def path(self) -> Path:
        return split_path(self.name.replace("env:", "env.", 1))

    @property
    def default(self) -> str | None:
        return self.suffix[2:] if self.suffix.startswith(":-") else None

    @property
    def has_shell_operator(self) -> bool:
        """Whether the suffix is one of the shell's, like `%.py`."""
        return bool(self.suffix) and self.default is None and not _FILTERS.match(self.suffix)


def reference_at(text: str, position: int) -> Reference | None:
    if start := _BRACED.match(text, position):
        rest = _SUFFIX.match(text, start.end())
        return (
            Reference(text[position : rest.end()], start["name"], rest[1], True) if rest else None
        )
    plain = _PLAIN.match(text, position)
    return Reference(plain[0], plain[1], "", False) if plain else None


@dataclass(frozen=True)
class Scope:
    """The variables that a piece of text sees, in falling precedence."""

    variables: Mapping[str, Any]
    exported: Mapping[str, str] = field(default_factory=dict)
    """The env of the workflow and of the step."""
    computed: Callable[[Path], Any] = lambda path: MISSING
    process_env: Mapping[str, str] = field(default_factory=dict)
    """All that the step's process gets; `${env.NAME}` reads it."""
    declared: Collection[str] = ()
    """Names that the workflow may set, whether it has or not."""
    literal: Collection[str] = ()
    """The exported names whose value the author wrote out."""

    def lookup(self, path: Path) -> Any:
        for length in range(len(path), 0, -1):
            if (key := ".".join(path[:length])) in self.variables:
                return _field(key, self.variables[key], path[length:])
        if len(path) == 1 and path[0].isdigit():
            return self.variables.get(f"ARG_{path[0]}", MISSING)
        if len(path) == 1 and path[0] in self.exported:
            return self.exported[path[0]]
        if len(path) == 2 and path[0] == "env":
            return self.exported.get(path[1], self.process_env.get(path[1], MISSING))
        return self.computed(path)

    def of(self, item: Any) -> "Scope":
        return replace(self, variables={**self.variables, "item": item})

    def resolve(self, reference: Reference) -> Any:
        """The value with its filters applied, and without its default."""
        value = self.lookup(reference.path)
        if value is MISSING or not _FILTERS.match(reference.suffix):
            return value
        return apply_filters(value, reference.suffix)

    def owns(self, path: Path) -> bool:
        """Whether a name is the workflow's, so that failing to resolve it is a mistake."""
        if path[0] == "env":
            return len(path) == 2
        if len(path) == 1:
            return path[0] in self.declared
        return any(name.partition(".")[0] == path[0] for name in (*self.variables, *self.declared))

    def unset(self, reference: Reference) -> UnsetVariable:
        *parent, last = reference.path
        holder = self.lookup(tuple(parent)) if parent else MISSING
        hint = f"Set it, or give a default: ${{{printable(reference.name)}:-}}"
        if isinstance(holder, dict) and holder:
            guess = nearest(last, holder)
            fields = f"Did you mean '{guess}'?" if guess else f"It has {some(list(holder), 8)}."
            hint = f"{printable(fields)} {hint}"
        return UnsetVariable(f"{printable(reference.source)} has no value here.", hint)


def _field(name: str, value: Any, path: Path) -> Any:
    if name == "item" and path == ("item",) and not isinstance(value, dict):
        return value  # Prodigy wraps a plain line as {"item": line}.
    return descend(value, path)


def substitute(
    text: str,
    scope: Scope,
    purpose: Literal["prose", "setting", "path"] = "prose",
    warn: Callable[[str], None] | None = None,
    encode: Callable[[str, int], str] | None = None,
) -> str:
    """Replace the references in one pass, so that no value is read for further references.

    In prose an unknown reference stays as written. A setting or path also sees the process's
    environment, and there an unknown `${NAME}` is an error. `encode` gets each value and the
    position of its reference, and returns what to put there.
    """
    parts, position = [], 0
    while (start := text.find("$", position)) >= 0:
        parts.append(text[position:start])
        reference = reference_at(text, start)
        value = None
        if reference and not reference.has_shell_operator:
            value = _text_of(reference, scope, purpose, warn)
        if reference is None or value is None:
            parts.append("$")
            position = start + 1
            continue
        position = start + len(reference.source)
        leads_to_root = not any(parts) and text.startswith("/", position)
        if purpose != "prose" and leads_to_root and not value and reference.default is None:
            raise empty_in_path(reference)
        parts.append(encode(value, start) if encode else value)
    return "".join([*parts, text[position:]])


def empty_in_path(reference: Reference) -> UnsetVariable:
    return UnsetVariable(
        f"{printable(reference.source)} is empty, so the path that holds it would name another.",
        f"Give it a value, or write ${{{printable(reference.name)}:-}} if it may be empty.",
    )


def _text_of(
    reference: Reference,
    scope: Scope,
    purpose: Literal["prose", "setting", "path"],
    warn: Callable[[str], None] | None,
) -> str | None:
    value = scope.resolve(reference)
    if value is MISSING and (purpose != "prose" or reference.default is not None):
        value = scope.process_env.get(reference.name, MISSING)
    text = None if value is MISSING else as_text(value)
    if not text and reference.default is not None:
        return substitute(reference.default, scope, purpose, warn)
    if text is None and purpose != "prose" and (reference.braced or purpose == "path"):
        raise scope.unset(reference)
    if text is None and warn and (scope.owns(reference.path) or reference.name == "ARG"):
        warn(f"{printable(reference.source)} has no value here, and stays as written.")
    return text
