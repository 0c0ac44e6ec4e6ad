import json
import sys

import pytest

from ramet.errors import RametError
from ramet.workflow.format.models import MapSpec
from ramet.workflow.items import item_label, load_items, max_parallel

# From 3.13 on, Python's parser itself names a trailing comma, at the comma's own line.
COMMA_LINE, COMMA_CAUSE = (
    (3, "Illegal trailing comma") if sys.version_info >= (3, 13) else (4, "comma is left over")
)


def spec(source, **options):
    return MapSpec.model_validate({"input": source, "agent_template": ["a"], **options})


@pytest.mark.parametrize(
    ("content", "items"),
    [
        ('[1, {"a": 2}, "x"]', [1, {"a": 2}, "x"]),
        ('{"a":\n 1}', [{"a": 1}]),
        ('\ufeff{"a": 1}\r\n\r\n{"a": 2}\r\n', [{"a": 1}, {"a": 2}]),
        ('"a b"\n"c"\n', ["a b", "c"]),
        (
            "a b\n\n1.10\ntrue\n[id].tsx\n-rf\n日本語",
            ["a b", "1.10", "true", "[id].tsx", "-rf", "日本語"],
        ),
        ("[id].tsx\n{a,b}\n", ["[id].tsx", "{a,b}"]),
        ("a\nb\0c\0", ["a\nb", "c"]),
        ("é\r\n".encode("utf-16"), ["é"]),
        ("\n", []),
    ],
)
@pytest.mark.parametrize("source", ["my list", "cat 'my list'"])
def test_formats(bench, source, content, items):
    bench.write({"my list": content})
    assert load_items(spec(source), bench.context) == items


@pytest.mark.parametrize(
    ("source", "content", "cause"),
    [
        ("a.json", '[\n{"a": 1},\n{"a": 2},\n]', f"a.json, line {COMMA_LINE}: not valid JSON"),
        ("a.json", "[1, 2,]", f"line 1: .* {COMMA_CAUSE}"),
        ("a.json", "// note\n[1]", "line 1: .* comment"),
        ("a.json", " ", "is empty"),
        ("a.jsonl", '{"a": 1}\n```', "line 2: .* Markdown fence"),
        ("cat a.json", '[{"a": 1},\n{"a"', "line 2: not valid JSON"),
        ("cat a.json", '{"a": 1}\n{"a": \n', "line 2: not valid JSON"),
        ("a.json", "[" * 100_000, "levels deep"),
        ("a.json", "a\0b", "not text"),
        ("b.json", "", "b.json does not exist"),
        ("echo nope >&2; exit 2", "", "exit code 2: nope"),
        ("seq 100001", "", "the limit is 100,000"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_input(bench, source, content, cause):
    bench.write({"a.json": content, "a.jsonl": content})
    with pytest.raises(RametError, match=cause):
        load_items(spec(source), bench.context)


def test_stray_spaces_count_only_in_a_commands_output(bench):
    bench.write({"list": " a b \n"})
    assert load_items(spec("list"), bench.context) == ["a b"]
    assert load_items(spec("cat list"), bench.context) == [" a b "]


def test_an_uncommitted_input_file_is_pointed_out(bench, repo):
    repo.write({"a.json": "[]"})
    with pytest.raises(RametError) as refusal:
        load_items(spec("a.json"), bench.context)
    assert "in your checkout" in refusal.value.hint


def test_selection_runs_in_order(bench, messages):
    rows = [{"id": n, "kind": n // 2, "score": n * 5} for n in range(9)]
    bench.write({"data/a.json": json.dumps({"rows": rows})})
    bench.variables.update(DIR="data", least=10, most="2")

    def ids(**options):
        return [row["id"] for row in load_items(spec("${DIR}/a.json", **options), bench.context)]

    assert ids(
        json_path="$.rows[*]", filter="score >= ${least}", sort_by="kind DESC, id",
        distinct="kind", offset=1, max_items="${most}",
    ) == [6, 4]  # fmt: skip
    assert ids(json_path="$.rows") == list(range(9))
    assert ids(json_path="$.rows[?(@.score > 35)]") == ids(json_path="$.rows[8]") == [8]
    assert ids(json_path="$.row[*]") == []
    assert messages == ["$.row[*] finds no items in data/a.json. Its keys are: rows."]


def test_a_command_gets_values_as_text_and_lines_can_be_filtered(bench):
    bench.variables["ARG"] = "$(touch x).py"
    chosen = spec("printf '%s\\n' $ARG b.rs", filter="ends_with(item, '.py')")
    assert load_items(chosen, bench.context) == ["$(touch x).py"]


def test_max_parallel_from_a_variable(bench, monkeypatch):
    chosen = spec("a", max_parallel="${JOBS}")
    monkeypatch.setenv("JOBS", "3")
    assert max_parallel(chosen, bench.context) == 3
    monkeypatch.setenv("JOBS", "many")
    with pytest.raises(RametError, match="'many', not a whole number"):
        max_parallel(chosen, bench.context)


def test_long_paths_get_different_labels():
    first, second = (item_label(f"{'folder/' * 12}{name}") for name in ("a.py", "b.py"))
    assert (len(first), first[-5:], second[-5:]) == (60, "/a.py", "/b.py")
