"""Plain aligned tables. Rich would double the start-up time of `ls`."""

import sys
import unicodedata
from collections.abc import Mapping, Sequence

import click

from ramet.text import one_line, printable

_NARROWEST = 20


def table(
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    colours: Mapping[str, str] | None = None,
    *,
    optional: Sequence[str] = (),
    clipped: str | None = None,
) -> str:
    """On a terminal, a cell whose text is a key of `colours` gets that colour.

    Where a terminal is too narrow, the `optional` columns go in that order, and then the text in
    the column `clipped` is cut short. A pipe gets everything.
    """
    cells = [list(header), *([printable(cell) for cell in row] for row in rows)]
    if sys.stdout.isatty() and (optional or clipped):
        cells = _fitted(cells, optional, clipped)
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    palette = (colours or {}) if sys.stdout.isatty() else {}

    def padded(cell: str, width: int) -> str:
        shown = click.style(cell, fg=palette[cell]) if cell in palette else cell
        return shown + " " * (width - _width(cell))

    return "\n".join("  ".join(map(padded, row, widths)).rstrip() for row in cells)


def _fitted(
    cells: list[list[str]], optional: Sequence[str], clipped: str | None
) -> list[list[str]]:
    import shutil

    columns = {column[0]: column for column in zip(*cells, strict=True)}
    room = shutil.get_terminal_size().columns + 2

    def excess() -> int:
        return sum(max(map(_width, column)) + 2 for column in columns.values()) - room

    for name in optional:
        if excess() > 0:
            columns.pop(name, None)
    if clipped and excess() > 0:
        width = max(_NARROWEST, max(map(_width, columns[clipped])) - excess())
        columns[clipped] = tuple(one_line(cell, width) for cell in columns[clipped])
    return [list(row) for row in zip(*columns.values(), strict=True)]


def _width(text: str) -> int:
    return sum(
        2 if unicodedata.east_asian_width(char) in "WF" else not unicodedata.combining(char)
        for char in text
    )
