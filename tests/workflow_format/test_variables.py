import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ramet.errors import InvalidInput
from ramet.workflow.language.values import Words, parse_json
from ramet.workflow.language.variables import Scope, substitute

SCOPE = Scope(
    {
        "item": {"a": {"b": [1, {"c": True}]}, "tags": ["x", "y"], "no": None, "first name": "Zoë"},
        "shell.output": "out",
        "files": Words(["specs/a.md", "specs/old/b.md", "src/c.py"]),
        "ARG_1": "one",
        "empty": "",
    },
    exported={"DIR": "docs"},
    process_env={"HOME": "/home/x", "DIR": "docs"},
)


@pytest.mark.parametrize(
    ("text", "result"),
    [
        ("${item.a}", '{"b":[1,{"c":true}]}'),
        ("${item.a.b[1].c} ${item.a.b.0} ${item.a.b[-2]}", "true 1 1"),
        ("${item.tags}|${item.no}|${item['first name']}", "x, y||Zoë"),
        ("${shell.output} $DIR/x ${DIR}s $1 ${1} $15", "out docs/x docss one one $15"),
        ("$HOME ${HOME} ${env.HOME} $2 ${a.b} $ ${", "$HOME ${HOME} /home/x $2 ${a.b} $ ${"),
        ("${nope:-a ${DIR}} ${empty:-d} ${DIR:-d} ${HOME:-d}", "a docs d docs /home/x"),
        ("${files:specs/*.md}", "specs/a.md"),
        ("${files:*.{md,rs}|basename|csv}", "a.md,b.md"),
        ("${files:json}", '["specs/a.md","specs/old/b.md","src/c.py"]'),
        ("${files|length} ${shell.output|length:100} ${item.tags.length}", "3 3 2"),
        ("${item.tags | join:' + ' | upper} ${files|last|dirname}", "X + Y src"),
    ],
)
def test_substitution(text, result):
    assert substitute(text, SCOPE) == result


def test_a_missing_field_stays_in_prose_with_a_warning():
    warnings = []
    assert substitute("${item.nope} ${js.code}", SCOPE, warn=warnings.append).count("$") == 2
    assert warnings == ["${item.nope} has no value here, and stays as written."]


@pytest.mark.parametrize("text", ["${NOPE}/x", "$NOPE/x", "${empty}/x", "${item.nope}"])
def test_a_path_never_loses_its_start(text):
    with pytest.raises(InvalidInput, match=r"has no value|is empty"):
        substitute(text, SCOPE, "path")


def test_an_unknown_filter_gets_a_suggestion():
    with pytest.raises(InvalidInput, match="no filter 'jsno'") as refusal:
        substitute("${files|jsno}", SCOPE)
    assert "'json'" in refusal.value.hint


syntax = st.lists(st.sampled_from([*"${}|:-.[]'\\*!", "${", "item", "files", "${a}"])).map("".join)


@given(st.text() | syntax, st.text() | syntax)
def test_values_are_never_read_for_references(a, b):
    assert substitute("<${a}|${b.c}>", Scope({"a": a, "b": {"c": b}})) == f"<{a}|{b}>"


@given(syntax)
def test_any_text_is_substituted_or_refused(text):
    try:
        substitute(text, SCOPE)
    except InvalidInput as refusal:
        assert "filter" in refusal.message or "glob" in refusal.message
    if ":-" not in text:
        assert substitute(text, Scope({})) == text


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@given(json_values)
def test_the_json_filter_is_exact(value):
    assert json.loads(substitute("${v|json}", Scope({"v": value}))) == value
    assert parse_json(json.dumps(value)) == value


@pytest.mark.parametrize("depth", [150, 100_000])
def test_deep_json_is_refused(depth):
    with pytest.raises(ValueError, match="levels deep"):
        parse_json("[" * depth + "]" * depth)
