"""Users' regular expressions, with a time limit: one like `(a+)+$` could otherwise run for ever."""

from functools import lru_cache
from typing import TYPE_CHECKING

from ramet.errors import InvalidInput
from ramet.text import printable

if TYPE_CHECKING:
    import regex

MATCH_SECONDS = 2.0


@lru_cache(maxsize=256)
def compile_pattern(pattern: str, flags: int = 0) -> "regex.Pattern[str]":
    import regex

    try:
        return regex.compile(pattern, flags)
    except (regex.error, ValueError, OverflowError, RecursionError, MemoryError) as error:
        cause = f"Not a regular expression: '{printable(pattern)}' ({error})."
        raise InvalidInput(cause, "Escape its special characters.") from None


def matches(text: str, pattern: str, *, whole: bool = False, flags: int = 0) -> bool:
    compiled = compile_pattern(pattern, flags)
    try:
        return bool((compiled.fullmatch if whole else compiled.search)(text, timeout=MATCH_SECONDS))
    except TimeoutError:
        raise InvalidInput(
            f"The regular expression '{printable(pattern[:80])}' took more than "
            f"{MATCH_SECONDS:g} s on one value.",
            "Simplify it. A repeat inside a repeat, like (a+)+, tries every way to split the text.",
        ) from None
