"""Markdown that stays intact whatever a path or a branch name holds."""

import re

from ramet.text import printable


def code(value: object) -> str:
    text = printable(str(value))
    if "`" not in text:
        return f"`{text}`"
    ticks = "`" * (_longest_run(text) + 1)
    return f"{ticks} {text} {ticks}"


def shell_block(script: str) -> str:
    fence = "`" * max(3, _longest_run(script) + 1)
    return f"{fence}sh\n{script}\n{fence}"


def document(*paragraphs: str) -> str:
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _longest_run(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
