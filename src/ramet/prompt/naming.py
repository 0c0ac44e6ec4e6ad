"""Branch names: `<prefix>/<prompt name>/<date>-<id>`."""

import os
import re
import time

from ramet.errors import InvalidInput

_LONGEST_PREFIX = 150
_LONGEST_NAME = 60
# The rules of `git check-ref-format`, which cannot run in a browser.
_NOT_IN_A_BRANCH = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|^[-/.]|/\.|\.lock(/|$)|^$")


def check_prefix(prefix: str) -> None:
    if _NOT_IN_A_BRANCH.search(prefix.rstrip("/")) or len(prefix) > _LONGEST_PREFIX:
        raise InvalidInput(
            f"branchPrefix {prefix[:_LONGEST_PREFIX]!r} cannot start a branch name.",
            f"Use up to {_LONGEST_PREFIX} letters, digits, dashes and slashes, like team/agent.",
        )


def branch_folder(prefix: str, prompt_name: str | None) -> str:
    """All of the branch name but its last part."""
    prefix = prefix.rstrip("/")
    slug = re.sub(r"\W+", "-", prompt_name or "").lower()[:_LONGEST_NAME].strip("-")
    if not slug or prefix.rpartition("/")[2] == slug:
        return prefix
    return f"{prefix}/{slug}"


def new_id() -> str:
    return f"{time.strftime('%Y-%m-%d', time.gmtime())}-{os.urandom(2).hex()}"
