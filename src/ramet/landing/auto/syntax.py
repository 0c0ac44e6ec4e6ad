"""Rejecting a merge that does not parse, which is far cheaper than a run of the gate.

A check counts only if both sides pass it. So a dialect that it does not know, such as a newer
Python or JSON with comments, is left to the gate. Nothing here runs the file's code.
"""

import ast
import json
import tomllib
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath
from xml.parsers import expat

from ramet.landing.auto.text import CLOSERS, OPENERS, kind_of

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_ERRORS = (SyntaxError, ValueError, expat.ExpatError, RecursionError, MemoryError)


def syntax_error(path: str, merged: str, ours: str, theirs: str) -> str | None:
    parse = _PARSERS.get(PurePosixPath(path).suffix.lower())
    for check in filter(None, (parse, lambda text: _brackets(path, text))):
        if not (error := _error(check, merged)):
            return None
        if not _error(check, ours) and not _error(check, theirs):
            return f"the merge would not parse: {error}"
    return None


def _error(check: Callable[[str], object], text: str) -> str | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            check(text)
    except _ERRORS as error:
        return str(error).partition("\n")[0] or "it is nested too deeply"
    return None


def _python(text: str) -> None:
    tree = ast.parse(text, "the file")
    compile(tree, "the file", "exec", dont_inherit=True)  # This finds repeated arguments.
    for node in ast.walk(tree):
        _require_unique(list(_python_names(node)))


def _python_names(node: ast.AST) -> Iterator[object]:
    """Python lets a second definition or key silently replace the first."""
    if isinstance(node, ast.Dict):
        yield from (repr(key.value) for key in node.keys if isinstance(key, ast.Constant))
    elif isinstance(node, ast.Module | ast.ClassDef):
        for child in node.body:
            if isinstance(child, _DEFINITIONS) and not child.decorator_list:
                yield child.name


def _require_unique(names: list[object]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"{name} is defined twice")


def _json(text: str) -> None:
    json.loads(text, object_pairs_hook=lambda pairs: _require_unique([key for key, _ in pairs]))


def _yaml(text: str) -> None:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        list(YAML().load_all(text))
    except YAMLError as error:
        raise ValueError(getattr(error, "problem", error)) from None


def _xml(text: str) -> None:
    expat.ParserCreate().Parse(text, True)


def _brackets(path: str, text: str) -> None:
    """For any other language: its brackets must pair up, outside strings and comments."""
    from pygments.lexers import find_lexer_class_for_filename
    from pygments.token import Comment, String, is_token_subtype

    lexer = kind_of(path) in ("code", "json") and find_lexer_class_for_filename(path)
    if not lexer:
        return
    expected = []
    for kind, token in lexer().get_tokens(text):
        is_text = is_token_subtype(kind, String) or is_token_subtype(kind, Comment)
        for character in "" if is_text else token:
            if character in OPENERS:
                expected.append(CLOSERS[OPENERS.index(character)])
            elif character in CLOSERS and (not expected or expected.pop() != character):
                raise ValueError(f"a {character} closes nothing")
    if expected:
        raise ValueError(f"a {expected[-1]} is missing")


_PARSERS: dict[str, Callable[[str], object]] = {
    ".py": _python,
    ".pyi": _python,
    ".json": _json,
    ".toml": tomllib.loads,
    ".yaml": _yaml,
    ".yml": _yaml,
    ".xml": _xml,
}
