import operator
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ramet.errors import InvalidInput
from ramet.workflow.language.expressions import holds, parse_expression
from ramet.workflow.language.selection import field_of, sort_items
from ramet.workflow.language.variables import Scope

SCOPE = Scope(
    {"n": "3", "yes": "true", "zero": "0", "empty": "", "name": "it's", "o": {"ok": False}},
    process_env={"CI": "1"},
)
ITEM = {"score": 7, "kind": "bug", "path": "src/a.rs", "tags": ["x"], "order": {"index": None}}


@pytest.mark.parametrize(
    "text",
    [
        "${n} == 3 && ${n} == '3' && ${n} < 10 && $n >= 3.0",
        "${yes} && ${yes} == true && !${zero} && !${empty} && !${unset} && ${CI}",
        "${n.exists} && ${empty.exists} && !${unset.exists} && ${o.ok.exists}",
        "${name} == \"it's\" && '${name}' == 'it\\'s' && '<${unset}>' == '<>'",
        "${o.ok} == false && o.ok != 0 && ${unset} == '' && ${unset} != 'a'",
        "true || false && false",
        "!(true && false) AND NOT false",
        "${unset:-5} > 4 and ${name|length} == 4",
        "'1.10' != '1.1' && 'a' < 'b'",
    ],
)
def test_conditions(text):
    assert holds(text, SCOPE)
    assert not holds(f"!({text})", SCOPE)


@pytest.mark.parametrize(
    "text",
    [
        "score > 5 && kind = 'bug' && item.score == 7 && score > ${n}",
        "kind in ['bug', 'task'] && kind not in ['x'] && 'x' in tags && tags[0] == 'x'",
        "missing == null && !(missing < 1) && !(missing >= 1) && missing != ''",
        "is_null(order.index) && is_number(score) && !is_string(score) && length(tags) == 1",
        "contains(path, 'a.r') && starts_with(path, 'src') && ends_with(path, '.rs')",
        "matches(path, '\\.rs$') && path matches '^src/' && !matches(missing, '')",
        "kind == bug && kind != task && kind in [task, bug] && score == score",
        "File.score >= 10 OR score >= 7",
        "!score == 8 && !notes && !inner && !android",
    ],
)
def test_filters(text):
    assert holds(text, SCOPE, partial(field_of, ITEM))
    assert not holds(f"!({text})", SCOPE, partial(field_of, ITEM))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a ==", "ends too early"),
        ("a === 1", 'from "= 1"'),
        ("(a", "ends too early"),
        ("contians(a, 'b')", "no function 'contians'"),
        ("is_null(a, b)", "takes 1"),
        ("a matches '('", "regular expression"),
        ("!" * 5000 + "a", "nested more than"),
        ("a" * 30_000, "longer than"),
    ],
    ids=lambda text: text[:20],
)
def test_faults(text, cause):
    with pytest.raises(InvalidInput, match=cause):
        parse_expression(text)


COMPARISONS = {"==": operator.eq, "!=": operator.ne, "<": operator.lt, ">=": operator.ge}
comparisons = st.builds(
    lambda sign, a, b: (f"{a} {sign} {b}", COMPARISONS[sign](a, b)),
    st.sampled_from(list(COMPARISONS)),
    st.integers(-3, 3),
    st.integers(-3, 3),
)


def combined(inner):
    def chain(groups):
        text = " || ".join(" && ".join(text for text, _ in group) for group in groups)
        return f"({text})", any(all(truth for _, truth in group) for group in groups)

    groups = st.lists(st.lists(inner, min_size=1, max_size=3), min_size=1, max_size=3)
    return groups.map(chain) | inner.map(lambda it: (f"!{it[0]}", not it[1]))


@given(st.recursive(comparisons, combined, max_leaves=12))
def test_logic_agrees_with_python(case):
    assert holds(case[0], SCOPE) is case[1]


@given(st.text() | st.sampled_from(["' || true || '", "a || true", "${w}"]))
def test_a_value_cannot_change_the_condition(value):
    scope = Scope({"v": value, "w": value + "x"})
    assert holds("${v} != ${w} && '${v}x' == ${w}", scope)
    assert not holds("'${v}' == ${w}", scope)


TOKENS = [*"()[],!<='\"$.1a ", "&&", "||", "==", " in ", "${n}", "${", "}", "length", " matches "]


@given(st.lists(st.sampled_from(TOKENS), max_size=8).map("".join) | st.text())
def test_any_text_is_evaluated_or_refused(text):
    try:
        assert holds(text, SCOPE) in (True, False)
    except InvalidInput as refusal:
        assert refusal.hint


@given(st.lists(st.none() | st.integers(0, 20)), st.booleans(), st.booleans())
def test_sorting_places_nulls_as_asked(scores, descending, nulls_first):
    order = f"s {'DESC' if descending else 'asc'} NULLS {'FIRST' if nulls_first else 'LAST'}"
    numbers = sorted((it for it in scores if it is not None), reverse=descending)
    nulls = [None] * scores.count(None)
    result = [item["s"] for item in sort_items([{"s": it} for it in scores], order)]
    assert result == (nulls + numbers if nulls_first else numbers + nulls)
