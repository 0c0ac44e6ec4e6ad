"""CSV and TSV as item lists."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ramet.errors import InvalidInput
from ramet.workflow.format.models import MapSpec
from ramet.workflow.items import load_items
from ramet.workflow.language.tables import parse_table

ITEMS = [{"file_name": "a.py", "note": "one, two"}, {"file_name": "é.py", "note": "007"}]


@pytest.mark.parametrize(
    "content",
    [
        'file_name,note\na.py,"one, two"\né.py,007',
        '\ufeffFile Name,NOTE\r\n\r\na.py, "one, two" \r\n,\r\né.py,007\r\n',
        "file_name;note;;\na.py;one, two;;\né.py;007;;\n".encode("cp1252"),
        "file_name\tnote\r\na.py\tone, two\r\né.py\t007\r\n".encode("utf-16"),
        '```csv\nfile_name,note\n,-\na.py,"one, two"\né.py,007\nTotal,7\n```\n',
        "sep=|\nfile_name|note\na.py|one, two\né.py|007\n",
        'Files to fix,\n\n# by hand\nfile_name,note\na.py,"one, two"\nfile_name,note\né.py,007\n',
    ],
)
def test_a_sheet_gives_the_same_items_however_it_was_saved(bench, messages, content):
    bench.write({"Items.CSV": content})
    spec = MapSpec.model_validate({"input": "Items.CSV", "agent_template": ["a"]})
    assert load_items(spec, bench.context) == ITEMS
    assert messages[0].startswith("Items.CSV has 2 rows, with the fields file_name, note.")


@pytest.mark.parametrize(
    ("text", "items"),
    [
        ("", []),
        ("file,note\n", []),
        ("a.py\nb.py\n", ["a.py", "b.py"]),
        ("task\nfix a; then b\nfix c\n", [{"task": "fix a; then b"}, {"task": "fix c"}]),
        ("file,note\na.py\n", [{"file": "a.py", "note": ""}]),
        ("Where,,Size\nfile,dir,n\na.py,b,1\n", [{"file": "a.py", "dir": "b", "n": "1"}]),
        (",file\n0,a.py\n", [{"column_1": "0", "file": "a.py"}]),
        ('file\tnote\na.py\t"unclosed\n', [{"file": "a.py", "note": '"unclosed'}]),
    ],
)
def test_small_tables(text, items):
    assert parse_table(text, "a.csv", ".csv").items == items


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('file,note\na.py,"open\nb.py,ok\n', "line 2: a quote is never closed"),
        ("file,note\na.py,one\nb.py,one,two\nc.py,x\n", "line 3: this row has more cells"),
        ("a.py,one\nb.py,two\n", "line 1: a.py, one is no header"),
        ("file,File\na,b\n", "two columns are named 'file'"),
        ("PK\3\4\0", "not text"),
    ],
)
def test_what_cannot_be_read_with_certainty_is_refused(text, cause):
    with pytest.raises(InvalidInput, match=cause):
        parse_table(text, "a.csv", ".csv")


CELLS = st.text('ab é"\n,;\t', max_size=6).map(lambda text: f"x{text}x")


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_what_a_spreadsheet_writes_comes_back(rows, separator):
    out = io.StringIO()
    csv.writer(out, delimiter=separator, lineterminator="\n").writerows([("a", "b"), *rows])
    assert parse_table(out.getvalue(), "a.csv", ".csv").items == [{"a": a, "b": b} for a, b in rows]
