"""The conditions of `when` and `filter`. They are parsed before any value is known."""

import operator
import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from ramet.errors import InvalidInput
from ramet.text import nearest, printable
from ramet.workflow.language.patterns import compile_pattern, matches
from ramet.workflow.language.values import (
    MISSING,
    PATH,
    Path,
    as_number,
    as_text,
    require_plain_number,
    split_path,
)
from ramet.workflow.language.variables import Scope, reference_at, substitute

if TYPE_CHECKING:
    from lark import Lark, Token, Tree

MAX_LENGTH = 20_000
MAX_DEPTH = 50

_GRAMMAR = rf"""
?any: all (_OR all)*
?all: negation (_AND negation)*
?negation: _NOT negation -> negated | comparison
?comparison: operand | operand (OPERATOR | RELATION) operand
?operand: VARIABLE | STRING | NUMBER | NAME | call | list | "(" any ")"
call: NAME "(" (any ("," any)*)? ")"
list: "[" (operand ("," operand)* ","?)? "]"
_OR.2: /\|\||or(?![\w.-])/i
_AND.2: /&&|and(?![\w.-])/i
_NOT.2: /!(?!=)|not(?![\w.-])/i
OPERATOR: /==|!=|<=|>=|<|>|=/
RELATION.2: /(not\s+in|in|contains|starts_with|ends_with|matches)\b/i
VARIABLE: /\$\{{([^{{}}]|\{{[^{{}}]*\}})+\}}|\$\w+/
STRING: /'([^'\\]|\\.)*'|"([^"\\]|\\.)*"/s
NUMBER: /-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?/
NAME: /{PATH}/
%ignore /\s+/
"""
_CONSTANTS = {"true": True, "false": False, "null": None}

Fields = Callable[[Path], Any]


def is_true(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip().lower() not in ("", "false", "0")
    return bool(value)


def _equal(left: Any, right: Any) -> bool:
    """Captures are text, so `'3' == 3` and `'true' == true`. Two texts compare as texts."""
    if isinstance(left, str) == isinstance(right, str):
        return isinstance(left, bool) == isinstance(right, bool) and bool(left == right)
    text, other = (left, right) if isinstance(left, str) else (right, left)
    if as_number(other) is not None:
        return as_number(text) == as_number(other)
    return isinstance(other, bool) and text.strip().lower() == as_text(other)


def _ordered(compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    def test(left: Any, right: Any) -> bool:
        if None not in (numbers := (as_number(left), as_number(right))):
            return compare(*numbers)
        if numbers != (None, None):
            require_plain_number(left if numbers[0] is None else right)
        return isinstance(left, str) and isinstance(right, str) and compare(left, right)

    return test


def _contains(whole: Any, part: Any) -> bool:
    if isinstance(whole, list | dict):
        return any(_equal(member, part) for member in whole)
    return None not in (whole, part) and as_text(part) in as_text(whole)


def _on_text(test: Callable[[str, str], object]) -> Callable[[Any, Any], bool]:
    return lambda a, b: None not in (a, b) and bool(test(as_text(a), as_text(b)))


_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "contains": _contains,
    "starts_with": _on_text(str.startswith),
    "ends_with": _on_text(str.endswith),
    "matches": _on_text(matches),
}
_UNARY: dict[str, Callable[[Any], Any]] = {
    "is_null": lambda value: value is None,
    "is_not_null": lambda value: value is not None,
    "is_number": lambda value: not isinstance(value, str) and as_number(value) is not None,
    "is_string": lambda value: isinstance(value, str),
    "is_bool": lambda value: isinstance(value, bool),
    "is_array": lambda value: isinstance(value, list),
    "is_object": lambda value: isinstance(value, dict),
    "length": lambda value: len(value) if isinstance(value, str | list | dict) else None,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {**_UNARY, **_BINARY}
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    **_BINARY,
    "==": _equal,
    "=": _equal,
    "!=": lambda left, right: not _equal(left, right),
    "<": _ordered(operator.lt),
    "<=": _ordered(operator.le),
    ">": _ordered(operator.gt),
    ">=": _ordered(operator.ge),
    "in": lambda part, whole: _contains(whole, part),
    "not in": lambda part, whole: not _contains(whole, part),
}


@cache
def _parser() -> "Lark":
    from lark import Lark

    return Lark(_GRAMMAR, start="any", parser="lalr")


@lru_cache(maxsize=256)
def parse_expression(text: str) -> "Tree[Token] | Token":
    from lark import UnexpectedInput

    if len(text) > MAX_LENGTH:
        raise InvalidInput(f"The condition is longer than {MAX_LENGTH:,} characters.", "Split it.")
    try:
        tree = _parser().parse(text)
    except UnexpectedInput as error:
        ended = getattr(getattr(error, "token", None), "type", "") == "$END"
        rest = printable(text[error.pos_in_stream or 0 :][:30])
        fault = "ends too early" if ended else f'cannot be read from "{rest}"'
        hint = "Write it like: score >= 5 && ${kind} == 'bug'."
        raise InvalidInput(f'The condition "{printable(text[:80])}" {fault}.', hint) from None
    _check(tree, 0)
    return tree


def _check(node: Any, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise InvalidInput(f"The condition is nested more than {MAX_DEPTH} deep.", "Simplify it.")
    if isinstance(node, str):
        if node.startswith("$") and not reference_at(node, 0):
            raise InvalidInput(f"Not a variable: {printable(node)}.", "Write it like ${name}.")
        return
    if node.data == "call":
        name, *arguments = node.children
        if name not in _FUNCTIONS:
            guess = nearest(name, _FUNCTIONS)
            hint = f"Did you mean '{guess}'?" if guess else f"Use one of: {', '.join(_FUNCTIONS)}."
            raise InvalidInput(f"There is no function '{name}'.", hint)
        if len(arguments) != (wanted := 1 if name in _UNARY else 2):
            raise InvalidInput(f"The function {name} takes {wanted} values.", "Check the commas.")
    if node.data in ("call", "comparison") and "matches" in node.children[:2]:
        last = node.children[-1]
        if getattr(last, "type", "") == "STRING" and "${" not in last:
            compile_pattern(_unquoted(last))
    for child in node.children:
        _check(child, depth + 1)


def holds(text: str, scope: Scope, fields: Fields | None = None) -> bool:
    """Evaluate a condition. A bare name is looked up in `fields`, or else is a variable."""
    return is_true(_Evaluation(scope, fields or scope.lookup).value(parse_expression(text)))


def _unquoted(literal: str) -> str:
    """Only quotes and backslashes are escaped, so that `'\\.rs$'` stays a pattern."""
    return re.sub(r"""\\(['"\\])""", r"\1", literal[1:-1])


class _Evaluation:
    def __init__(self, scope: Scope, fields: Fields) -> None:
        self._scope = scope
        self._fields = fields

    def value(self, node: Any) -> Any:
        if isinstance(node, str):
            found = self._token(node)
            return None if found is MISSING else found
        parts = node.children
        match node.data:
            case "any":
                return any(is_true(self.value(part)) for part in parts)
            case "all":
                return all(is_true(self.value(part)) for part in parts)
            case "negated":
                return not is_true(self.value(parts[0]))
            case "list":
                return [self._or_word(part) for part in parts]
            case "call":
                return _FUNCTIONS[parts[0]](*map(self.value, parts[1:]))
        left = self.value(parts[0])
        right = (self._or_word if parts[1] in ("==", "=", "!=") else self.value)(parts[2])
        if "" in (left, right) and self._is_unset(parts[0] if right == "" else parts[2]):
            left = right = ""  # As in a shell, `${unset} == ''`.
        return _OPERATORS[" ".join(parts[1].lower().split())](left, right)

    def _or_word(self, node: Any) -> Any:
        """In `kind == bug`, a name that means nothing else is text."""
        is_word = getattr(node, "type", "") == "NAME" and self._token(node) is MISSING
        return str(node) if is_word and "." not in node else self.value(node)

    def _is_unset(self, node: Any) -> bool:
        return getattr(node, "type", "") == "VARIABLE" and self.value(node) is None

    def _token(self, token: Any) -> Any:
        if token.type == "NUMBER":
            return as_number(str(token))
        if token.type == "STRING":
            return self._string(_unquoted(token))
        if token.type == "VARIABLE":
            return self._variable(token)
        if token.lower() in _CONSTANTS:
            return _CONSTANTS[token.lower()]
        return _or_exists(self._fields, split_path(token))

    def _string(self, text: str) -> str:
        return re.sub(r"\$\{[^{}]+\}", lambda it: self._inside_string(it[0]), text)

    def _inside_string(self, source: str) -> str:
        if not reference_at(source, 0):
            return source
        return "" if (value := self._variable(source)) is MISSING else as_text(value)

    def _variable(self, source: str) -> Any:
        reference = reference_at(source, 0)
        assert reference
        if reference.default is not None:
            return substitute(source, self._scope)
        if reference.suffix:
            return self._scope.resolve(reference)
        return _or_exists(self._lookup, reference.path)

    def _lookup(self, path: Path) -> Any:
        value = self._scope.lookup(path)
        return self._scope.process_env.get(".".join(path), MISSING) if value is MISSING else value


def _or_exists(lookup: Fields, path: Path) -> Any:
    value = lookup(path)
    if value is MISSING and len(path) > 1 and path[-1] == "exists":
        return lookup(path[:-1]) is not MISSING
    return value
