"""Which local files the user wants in every worktree: `.worktreeinclude` or `include`."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from ramet.errors import InvalidInput
from ramet.project import Project
from ramet.text import read_text

INCLUDE_FILE = ".worktreeinclude"
_SIZE_LIMIT = 1 << 16

Expression = tuple[str, bool]
"""A regular expression for paths, and whether a match is wanted."""

# Files only, since `.env` is also a common name for a virtual environment.
_ENV_FILES: list[Expression] = [(r"(?:^|/)\.env(?:\.[^/]*)?$", True)]


def read_patterns(project: Project) -> list[str] | None:
    """The user's gitignore-style patterns; None when they gave none."""
    if project.settings.include is not None:
        return list(project.settings.include)
    file = project.home / INCLUDE_FILE
    if not file.is_file():
        return None
    lines = read_text(file, _SIZE_LIMIT).split("\n")
    return [line.lstrip() for line in lines if line.strip() and not line.lstrip().startswith("#")]


def translate(patterns: Sequence[str] | None) -> list[Expression]:
    if patterns is None:
        return _ENV_FILES
    from pathspec import GitIgnoreSpec

    expressions = []
    for pattern in patterns:
        try:
            spec = GitIgnoreSpec.from_lines([re.sub(r"^(!?)\./", r"\1/", pattern)])
        except (ValueError, re.error):
            raise InvalidInput(
                f"{pattern!r} is not a pattern for local files.",
                f"Correct it in {INCLUDE_FILE} or in the `include` setting.",
            ) from None
        expressions += [(it.regex.pattern, bool(it.include)) for it in spec.patterns if it.regex]
    return expressions


class Inclusion:
    """As in `.gitignore`, the last pattern that matches decides."""

    def __init__(self, patterns: Sequence[str] | None, expressions: Sequence[Expression]) -> None:
        self._rules = [(re.compile(text).search, wanted) for text, wanted in reversed(expressions)]
        self._directory_names = {
            name
            for pattern in patterns or ()
            if not pattern.startswith("!")
            for name in pattern.strip().split("/")[:-1]
            if name.strip("*")
        }

    def wants(self, path: str) -> bool:
        for search, wanted in self._rules:
            if search(path):
                return wanted
        return False

    def names(self, directory: str) -> bool:
        """Whether a pattern asks for this very directory, or for something in it."""
        name = directory.rpartition("/")[2]
        return self.wants(f"{directory}/") or any(
            fnmatchcase(name, pattern) for pattern in self._directory_names
        )
