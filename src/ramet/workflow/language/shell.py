"""Variables in a shell script. A value is data in every kind of quoting, and never code.

Each value is assigned to a shell variable ahead of the script, and each reference becomes an
expansion of that variable, quoted to suit its place. The shell does not parse what it expands.
"""

import re
import shlex
from functools import lru_cache
from typing import Any

from ramet.errors import InvalidInput
from ramet.text import printable
from ramet.workflow.language.inner_shell import escaped, inner_place
from ramet.workflow.language.path_guard import needs_value
from ramet.workflow.language.shell_syntax import INERT, Quoting, Walker
from ramet.workflow.language.values import MISSING, Words, as_text
from ramet.workflow.language.variables import (
    Reference,
    Scope,
    empty_in_path,
    reference_at,
    substitute,
)

_PREFIX = "__ramet_"
_FORMS: dict[Quoting, str] = {
    "bare": '"{}"',
    "operand": '"{}"',
    "double": "{}",
    "verbatim": "{}",
    "arithmetic": "{}",
    "single": "'\"{}\"'",
    "ansi": "'\"{}\"$'",
}
# The variables of jq, Perl and a second shell, whose code stands in quotes.
_QUOTED_VARIABLE = re.compile(
    r"(?:--(?:arg|argjson|slurpfile|rawfile) +|\b(?:as|my) +\$"
    r"|\bfor +(?=\w+ in [^\n;]*[\n;]\s*do\b))(\w+)"
)


def render_script(script: str, scope: Scope) -> str:
    """The script for `sh`. Raises InvalidInput, before anything has run, if a value is lacking."""
    if "$" not in script:
        return script
    try:
        rewriter = _Rewriter(scope, _own_variables(script))
        body = Walker(script, rewriter.visit).script()
    except RecursionError:
        raise InvalidInput("The script is nested too deeply.", "Move it into a file.") from None
    prelude = [f"{name}={shlex.quote(text)}; " for name, text in rewriter.values.items()]
    prelude += [_for_echo(name, text) for text, name in rewriter.echoed.items()]
    if re.search(r"\$\{?[1-9@*#]", script) and "ARG_1" in scope.variables:
        prelude.append(f"set -- {shlex.join(_arguments(scope))}; ")
    return "".join([*prelude, body])


def _goes_to_echo(walker: Walker) -> bool:
    command = walker.command
    return command is not None and command.words[:1] == ["echo"] and not command.redirecting


def _for_echo(name: str, text: str) -> str:
    """Some shells' `echo` reads backslashes, which would garble JSON: they get them doubled."""
    doubled, single = shlex.quote(text.replace("\\", "\\\\")), shlex.quote(text)
    return f"case $(echo '\\\\') in ?) {name}={doubled};; *) {name}={single};; esac; "


def _arguments(scope: Scope) -> list[str]:
    found: list[str] = []
    while (name := f"ARG_{len(found) + 1}") in scope.variables:
        found.append(as_text(scope.variables[name]))
    return found


@lru_cache(maxsize=256)
def _own_variables(script: str) -> frozenset[str]:
    walker = Walker(script, lambda walker, quoting: False)
    walker.script()
    return frozenset(walker.assigned | set(_QUOTED_VARIABLE.findall(script)))


class _Rewriter:
    def __init__(self, scope: Scope, own: frozenset[str]) -> None:
        self.values: dict[str, str] = {}
        self.echoed: dict[str, str] = {}
        """Values with backslashes that go to `echo`, each with the name of its variable."""
        self._names: dict[str, str] = {}
        self._scope = scope
        self._own = own
        self._skipping = False

    def visit(self, walker: Walker, quoting: Quoting) -> bool:
        if self._skipping:
            return False
        if walker.text.startswith(("$$", "${#"), walker.position) and quoting not in INERT:
            return self._after_sign(walker, quoting)
        reference = reference_at(walker.text, walker.position)
        if reference is None or reference.name.isdigit():
            return False
        is_own = reference.name in self._own
        if quoting in INERT and ((is_own and not reference.braced) or reference.has_shell_operator):
            return False
        value = self._scope.resolve(reference)
        if value is MISSING and not self._is_ours(reference, quoting):
            return not is_own and self._guard(walker, reference, quoting)
        if value is MISSING and reference.suffix.startswith(":+"):
            value = ""
        if reference.default is not None:
            self._with_default(walker, reference, value, quoting)
        elif value is MISSING:
            raise self._scope.unset(reference)
        elif reference.has_shell_operator:
            self._with_operator(walker, reference, value, quoting)
        else:
            walker.replace(len(reference.source), self._plain(walker, reference, value, quoting))
        return True

    def _after_sign(self, walker: Walker, quoting: Quoting) -> bool:
        """`$${price}` is a dollar sign and a value; `${#item}` is a length."""
        text, start = walker.text, walker.position
        is_length = text.startswith("${#", start)
        source = (
            "${" + text[start + 3 : start + 300] if is_length else text[start + 1 : start + 300]
        )
        reference = reference_at(source, 0)
        if not reference or not reference.braced or reference.name.isdigit():
            return False
        if (value := self._scope.resolve(reference)) is MISSING:
            return False
        if is_length:
            walker.replace(len(reference.source) + 1, f"${{#{self._name(reference, value)}}}")
        else:
            walker.replace(1, "\\$")
        return True

    def _is_ours(self, reference: Reference, quoting: Quoting) -> bool:
        """Whether a name without a value is the workflow's, or else the shell's or plain text."""
        if quoting in INERT:
            return reference.braced and self._scope.owns(reference.path)
        if reference.name in self._own or reference.name in self._scope.process_env:
            return False
        no_shell_syntax = re.match(r"\w+\.", reference.name) or reference.suffix.startswith("|")
        return bool(no_shell_syntax) or self._scope.owns(reference.path)

    def _guard(self, walker: Walker, reference: Reference, quoting: Quoting) -> bool:
        """Make the shell stop where a name that nothing has set would shorten a path."""
        if reference.suffix or not reference.name.isidentifier():
            return False
        if not needs_value(walker, reference, quoting, known=False):
            return False
        advice = "has no value - the path that holds it would name another"
        escape = "\\" if quoting == "verbatim" else ""
        walker.replace(len(reference.source), f"{escape}${{{reference.name}:?{advice}}}")
        return True

    def _plain(self, walker: Walker, reference: Reference, value: Any, quoting: Quoting) -> str:
        is_own = reference.name in self._own and not reference.suffix
        is_lost = not is_own and not as_text(value) and reference.default is None
        if is_lost and needs_value(walker, reference, quoting):
            raise empty_in_path(reference)
        if quoting == "arithmetic" and not is_own:
            _require_integer(reference, value)
        code = None if is_own else self._for_inner_shell(walker, reference, value, quoting)
        if code is not None:
            return _FORMS[quoting].format(f"${{{self._private(code)}}}")
        if quoting == "bare" and isinstance(value, Words):
            return " ".join(f'"${{{self._private(word)}}}"' for word in value)
        name = self._name(reference, value)
        is_authors = name in self._scope.literal
        if not is_own and not is_authors and "\\" in as_text(value) and _goes_to_echo(walker):
            name = self.echoed.setdefault(as_text(value), f"{_PREFIX}echo{len(self.echoed)}")
        if quoting == "bare" and not reference.braced and is_authors:
            return reference.source  # `cc $FLAGS`, with the flags written out in `env`.
        return _FORMS[quoting].format(f"${{{name}}}")

    def _with_default(
        self, walker: Walker, reference: Reference, value: Any, quoting: Quoting
    ) -> None:
        if quoting in INERT:
            text = substitute(reference.source, self._scope)
            walker.replace(len(reference.source), self._plain(walker, reference, text, quoting))
        elif reference.name in self._own:
            self._with_operator(walker, reference, "" if value is MISSING else value, quoting)
        elif value is MISSING or not as_text(value):
            walker.replace(2 + len(reference.name), f"${{{_PREFIX}unset")
            walker.operand(quoting)
        else:
            expansion = self._plain(walker, reference, value, quoting)
            kept, self._skipping = len(walker.out), True
            walker.replace(2 + len(reference.name), "")
            walker.operand(quoting)
            walker.out[kept:], self._skipping = [expansion], False

    def _with_operator(
        self, walker: Walker, reference: Reference, value: Any, quoting: Quoting
    ) -> None:
        """The shell applies its own operator, as in `${item.file%.py}`."""
        if quoting == "arithmetic" and reference.name not in self._own:
            _require_integer(reference, value)
        if reference.name not in self._own and self._for_inner_shell(
            walker, reference, value, quoting
        ):
            raise InvalidInput(
                f"{printable(reference.source)} cannot be kept as text in a second shell's script.",
                "Pass it to that script as an argument.",
            )
        # `${x:+word}` gives the author's word and not the value, so it is split as usual.
        gives_value = not reference.suffix.startswith(("+", ":+"))
        stays_empty = not as_text(value) and not reference.suffix.startswith((":", "+"))
        if (
            stays_empty
            and reference.name not in self._own
            and needs_value(walker, reference, quoting)
        ):
            raise empty_in_path(reference)
        quote = '"' if quoting in ("bare", "operand") and gives_value else ""
        walker.replace(2 + len(reference.name), f"{quote}${{{self._name(reference, value)}")
        walker.operand("double" if quote else quoting)
        walker.replace(0, quote)

    def _for_inner_shell(
        self, walker: Walker, reference: Reference, value: Any, outer: Quoting
    ) -> str | None:
        """The value as it must stand in `sh -c` or `eval`; None if it can stand as it is."""
        is_code = re.search(r"\|\s*(quote|raw)\s*$", reference.suffix)
        if is_code or (not reference.braced and reference.name in self._scope.literal):
            return None
        if (place := inner_place(walker, len(reference.source), outer)) is None:
            return None
        quoting = place.quoting
        if quoting == "arithmetic":
            _require_integer(reference, value)
        text = _checked(reference, value)
        is_list = quoting == "bare" and isinstance(value, Words)
        code = shlex.join(value) if is_list else escaped(text, quoting)
        return None if code == text else code

    def _name(self, reference: Reference, value: Any) -> str:
        """The shell variable that holds the value. The script's own assignments to it count."""
        text, name = _checked(reference, value), reference.name
        if value is not self._scope.lookup(reference.path):  # It has been through a filter.
            return self._private(text)
        if name in self._scope.exported and self._scope.process_env.get(name) == text:
            return name
        if name in self._own and name.isascii() and name.isidentifier():
            self.values[name] = text
            return name
        return self._private(text)

    def _private(self, text: str) -> str:
        name = self._names.setdefault(text, f"{_PREFIX}{len(self._names)}")
        self.values[name] = text
        return name


def _checked(reference: Reference, value: Any) -> str:
    if "\0" in (text := as_text(value)):
        raise InvalidInput(
            f"{printable(reference.source)} holds a NUL character, which a shell cannot take.",
            "Use the json filter, or write_file.",
        )
    return text


def _require_integer(reference: Reference, value: Any) -> None:
    """Arithmetic evaluates what it expands, and in bash that can run commands."""
    if not re.fullmatch(r"\s*[-+]?[0-9]+\s*", text := as_text(value)):
        raise InvalidInput(
            f"{printable(reference.source)} is used in arithmetic, but is no whole number.",
            f"It has {len(text)} characters. Check where it is set.",
        )
