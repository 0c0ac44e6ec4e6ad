"""Plain aligned tables. Rich would double the start-up time of `ls`."""

import sys
import unicodedata
from collections.abc import Mapping, Sequence

import click

from ramet.text import printable


def table(
    header: Sequence[str], rows: Sequence[Sequence[str]], colours: Mapping[str, str] | None = None
) -> str:
    """On a terminal, a cell whose text is a key of `colours` gets that colour."""
    cells = [list(header), *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    palette = (colours or {}) if sys.stdout.isatty() else {}

    def padded(cell: str, width: int) -> str:
        shown = click.style(cell, fg=palette[cell]) if cell in palette else cell
        return shown + " " * (width - _width(cell))

    return "\n".join("  ".join(map(padded, row, widths)).rstrip() for row in cells)


def fitted(rows: Sequence[Mapping[str, str]], optional: Sequence[str]) -> list[str]:
    """The columns to show on a terminal: `optional` ones go, in that order, until the rest fit."""
    import shutil

    widths = {
        key: max(_width(key), *(_width(printable(row[key])) for row in rows)) for key in rows[0]
    }
    for key in optional:
        if sum(widths.values()) + 2 * (len(widths) - 1) > shutil.get_terminal_size().columns:
            widths.pop(key, None)
    return list(widths)


def _width(text: str) -> int:
    return sum(
        2 if unicodedata.east_asian_width(char) in "WF" else not unicodedata.combining(char)
        for char in text
    )
