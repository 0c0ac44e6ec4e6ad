"""CSV and TSV as item lists: each row becomes an object, with the header's names as its fields.

1. The separator is the one that Excel's `sep=` line names, or else the one that gives the most rows
   the same number of cells. A spreadsheet writes `;` or a tab under the name .csv too.
2. Empty rows go, and so do a title above the header, units below it and a total at the end.
3. Names are written in lower case with `_` between words, so that `${item.file_name}` finds
   "File Name" however it was typed. Cells stay text, which keeps `007` and `1.10` as they are.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from ramet.errors import InvalidInput
from ramet.text import count, printable, some

SUFFIXES = (".csv", ".tsv")

_SEPARATORS = ",;\t|"
_SAMPLE_ROWS = 200
_SAMPLE_CHARACTERS = 1 << 18
# A number, a path, a file's name or an address: what a first row holds when there is no header.
_LOOKS_LIKE_DATA = re.compile(r"[-+]?[0-9][0-9.,:/-]*|\S*[/\\.@]\S*\w")
_UNIT = re.compile(r"-*|\(.*\)|\[.*\]")
_TOTAL = re.compile(r"((grand )?totals?|sum):?[-+0-9., %]*", re.IGNORECASE)


class _Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


class Table(NamedTuple):
    items: list[dict[str, str]] | list[str]
    note: str
    """How the file was read, since a first row may be a header or an item."""


def parse_table(text: str, name: str, suffix: str) -> Table:
    if "\0" in text:
        raise InvalidInput(f"{name} is not text.", "Save it from the spreadsheet as CSV.")
    if named := re.match(r'"?sep=(.)"?[,;\t]*\n', text, re.IGNORECASE):
        separator, text = named[1], text[named.end() - 1 :]
    else:
        separator = _separator(text, "\t" if suffix == ".tsv" else ",")
    try:
        rows = list(_rows(text, separator, name, strict=True))
    except InvalidInput:
        if separator != "\t":
            raise
        # Programs that write TSV mostly quote nothing, so there a quote is part of its cell.
        lines = enumerate(text.split("\n"), 1)
        rows = [_Row(n, [*map(str.strip, it.split("\t"))]) for n, it in lines if it.strip()]
    rows = [row for row in rows if not (row.filled == 1 and row.cells[0].startswith("```"))]
    if not rows:
        return Table([], f"{name} has no rows.")
    start = _header_position(rows)
    header, body = rows[start], rows[start + 1 :]
    looks_like_data = [bool(_LOOKS_LIKE_DATA.fullmatch(cell)) for cell in header.cells if cell]
    if looks_like_data == [True] and all(row.filled == 1 for row in body):
        cells = ["".join(row.cells) for row in (header, *body)]
        return Table(cells, f"{name} has no header, so each of its rows is a plain item.")
    if body and _is_data(header, body):
        raise InvalidInput(
            f"{name}, line {header.line}: {some([*filter(None, header.cells)], 3)} is no header.",
            "Add a first row that names the columns, such as: file,note",
        )
    left_out = [row for row in body[:1] if all(map(_UNIT.fullmatch, row.cells))]
    if len(header.cells) > 1:
        left_out += [it for it in body[1:][-1:] if _TOTAL.fullmatch(" ".join(it.cells).strip())]
    body = [row for row in body if row not in left_out and row.cells != header.cells]
    fields = _fields(header, body, name)
    note = f"{name} has {count(len(body), 'row')}, with the fields {some([*fields.values()], 12)}."
    for row in sorted([*rows[:start], *left_out])[:5]:
        note += f" Line {row.line} is no item."
    return Table([_item(row, fields, name) for row in body], note)


def _rows(text: str, separator: str, name: str, *, strict: bool) -> Iterator[_Row]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    # A quote that is never closed swallows the final NUL. The reader's own strict mode would find
    # that too, but it also refuses a space after a closing quote.
    reader = csv.reader(io.StringIO(text + "\n\0"), delimiter=separator, skipinitialspace=True)
    line = 1
    for cells in reader:
        if cells and cells[-1].endswith("\0"):
            if strict and cells != ["\0"]:
                raise InvalidInput(
                    f"{name}, line {line}: a quote is never closed.",
                    'Close it. Inside a quoted cell, a quote is written twice: ""',
                )
            return
        if any(cells := [cell.strip() for cell in cells]):
            yield _Row(line, cells)
        line = reader.line_num + 1


def _separator(text: str, usual: str) -> str:
    def evenness(separator: str) -> tuple[float, bool]:
        rows = _rows(text[:_SAMPLE_CHARACTERS], separator, "", strict=False)
        widths = [len(row.cells) for row in islice(rows, _SAMPLE_ROWS)]
        even = max(Counter(width for width in widths if width > 1).values(), default=0)
        # In a list of one column, a few cells may hold a separator.
        by_chance = even * 2 < len(widths) or even == 1 < len(widths)
        return 0 if by_chance or not even else even / len(widths), separator == usual

    return max(_SEPARATORS, key=evenness)


def _header_position(rows: list[_Row]) -> int:
    """A title or a comment fills fewer cells than the table below it."""
    sample = rows[:_SAMPLE_ROWS]
    widths = Counter(row.filled for row in sample if row.filled > 1)
    usual = max(widths, key=lambda width: (widths[width], width), default=1)
    if sum(len(row.cells) == 1 for row in sample) * 2 > len(sample):
        usual = 1
    for position, row in enumerate(sample):
        if row.cells[0].startswith("# "):
            continue
        # A header may leave columns unnamed, as a data frame does with its index.
        has_gaps = len(row.cells) >= usual and (row.filled * 2 > usual or not row.cells[0])
        if row.filled >= usual or (has_gaps and row.filled >= min(usual - 1, 2)):
            return position + _groups_columns(row, sample[position + 1 : position + 3])
    return 0


def _groups_columns(row: _Row, below: list[_Row]) -> bool:
    """Whether it is the upper row of a header of two, where one name spans several columns."""
    has_data = [any(map(_LOOKS_LIKE_DATA.fullmatch, it.cells)) for it in below]
    return has_data == [False, True] and row.filled < below[0].filled


def _is_data(header: _Row, body: list[_Row]) -> bool:
    """Whether the first cell looks like data, just as the one below it does."""
    column = next(at for at, cell in enumerate(header.cells) if cell)
    cells = (header.cells[column], "".join(body[0].cells[column : column + 1]))
    return all(_LOOKS_LIKE_DATA.fullmatch(cell) for cell in cells)


def _fields(header: _Row, body: list[_Row], name: str) -> dict[int, str]:
    """By column. One without a name is kept only if it holds something."""
    fields: dict[int, str] = {}
    for column, cell in enumerate(header.cells):
        field = re.sub(r"\W+", "_", cell.lower()).strip("_")
        if field in fields.values():
            raise InvalidInput(
                f"{name}, line {header.line}: two columns are named '{printable(field)}'.",
                "Rename one of them.",
            )
        if field or any(any(row.cells[column : column + 1]) for row in body):
            fields[column] = field or f"column_{column + 1}"
    return fields


def _item(row: _Row, fields: dict[int, str], name: str) -> dict[str, str]:
    if any(row.cells[max(fields, default=-1) + 1 :]):
        raise InvalidInput(
            f"{name}, line {row.line}: this row has more cells than the header.",
            'Put a cell that holds the separator in quotes: "a, b"',
        )
    return {field: "".join(row.cells[at : at + 1]) for at, field in fields.items()}
