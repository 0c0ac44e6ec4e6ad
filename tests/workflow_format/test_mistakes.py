"""Mistakes are named before anything is paid for, and nothing runs without bound."""

import json

import pytest

from ramet.errors import RametError
from ramet.workflow import items
from ramet.workflow.adhoc import batch_workflow
from ramet.workflow.format.loading import parse_workflow
from ramet.workflow.format.models import MapSpec
from ramet.workflow.format.typos import misspelt_fields
from ramet.workflow.language import patterns


def warnings_for(step):
    workflow = {
        "env": {"TARGET_DIR": "x"},
        "setup": [{"shell": "ls", "capture": "listing"}],
        "map": {"input": "a.json", "agent_template": [step]},
    }
    return parse_workflow(json.dumps(workflow), "w.yml").warnings


def load(bench, source, **options):
    spec = MapSpec.model_validate({"input": source, "agent_template": ["a"], **options})
    return items.load_items(spec, bench.context)


@pytest.mark.parametrize(
    ("step", "meant"),
    [
        ({"claude": "Fix ${itme}"}, "item"),
        ({"claude": "Fix ${Item.path}"}, "item.path"),
        ({"shell": "cat $itme"}, "item"),
        ({"shell": "ls ${TARGETDIR:-.}"}, "TARGET_DIR"),
        ({"shell": "true", "when": "${listng} == 'a'"}, "listing"),
        ({"shell": "true", "on_failure": {"claude": "Fix ${shell.ouput}"}}, "shell.output"),
        ({"write_file": {"path": "a", "content": "${map.totl}"}}, "map.total"),
    ],
)
def test_a_misspelt_variable_gets_the_nearest_name(step, meant):
    [warning] = warnings_for(step)
    assert warning.startswith("w.yml:1: $") and warning.endswith(f"Did you mean ${{{meant}}}?")


@pytest.mark.parametrize(
    "step",
    [
        {"shell": "for items in a b; do echo $items ${HOME} ${item.itme} \\${itme}; done"},
        {"claude": "Replace `${user.name}` in ${item} and ${listing}"},
    ],
)
def test_other_names_are_left_alone(step):
    assert warnings_for(step) == []


def test_a_command_line_is_checked_too():
    assert "Did you mean ${item}?" in batch_workflow("claude: Fix ${itme}", 0, None).warnings[0]


@pytest.mark.parametrize(
    ("source", "told"),
    [
        ("TODO.md", "TODO.md does not exist. It is in your checkout"),
        ("my notes", "my notes does not exist. It is in your checkout"),
        ("REDME.md", "Did you mean README.md?"),
        ("bin/*.sh", "git ls-files -- 'bin/*.sh'"),
        ("bin", "is a folder"),
    ],
)
def test_an_input_that_is_no_command_is_not_run(bench, repo, source, told):
    repo.write({"TODO.md": "a\n", "my notes": "a\n"})
    bench.write({"bin/a.sh": "#!/bin/sh\necho ran\n"})
    (bench.context.tree / "bin/a.sh").chmod(0o755)
    with pytest.raises(RametError) as refusal:
        load(bench, source)
    assert told in f"{refusal.value.message} {refusal.value.hint}"
    assert load(bench, "bin/a.sh") == ["ran"]


def test_a_field_that_no_item_has_gets_the_nearest_name():
    spec = MapSpec.model_validate({
        "input": "a.csv", "filter": "kind == files && scroe > 1", "sort_by": "file, Kind DESC",
        "agent_template": [{"agent": "Fix ${item.fiel} ${item.score} ${item.remark}"}],
    })  # fmt: skip
    warnings = misspelt_fields(spec, [{"file": "a", "kind": "b"}, {"score": 1}, "plain"])
    assert [it.split("'")[1::2] for it in warnings] == [
        ["fiel", "file"], ["scroe", "score"], ["Kind", "kind"],
    ]  # fmt: skip


@pytest.mark.parametrize("number", ["1,200", "2,5", "1.234,5", "1\xa0234"])
@pytest.mark.parametrize("use", [{"filter": "score > 2"}, {"sort_by": "score"}])
def test_a_number_with_separators_is_not_taken_for_text(bench, number, use):
    bench.write({"a.csv": f"file;score\na;3\nb;{number}\nc;10.0.100.100\n"})
    with pytest.raises(RametError, match=f"'{number}' has separators"):
        load(bench, "a.csv", **use)


def test_a_dry_run_names_inputs_that_would_fail_later(repo):
    loops = [{"foreach": it, "do": [{"shell": "true"}]} for it in ("TODO.md", "*.py", "README.md")]
    made = [{"shell": "ls > made"}, {"foreach": "made", "do": [{"shell": "true"}]}]
    repo.write({"w.yml": json.dumps(loops + made), "TODO.md": "a\n", "made": "stale\n"})
    first, second = repo.ramet("run", "w.yml", "--dry-run").stderr.splitlines()
    assert "TODO.md is not committed" in first and "*.py is a pattern" in second


def test_an_input_command_that_never_ends_is_stopped(bench, monkeypatch):
    monkeypatch.setattr(items, "MAX_INPUT_BYTES", 1 << 20)
    with pytest.raises(RametError, match="printed more than 1 MiB"):
        load(bench, "yes")
    monkeypatch.setattr(items, "INPUT_SECONDS", 0.1)
    with pytest.raises(RametError, match="timed out") as refusal:
        load(bench, "tail -f README.md")
    assert "must end by itself" in refusal.value.hint


@pytest.mark.parametrize(
    "template",
    [
        {"filter": "name matches '%s'"},
        {"json_path": "$[?@.name =~ /%s/]"},
        {"json_path": "$[?match(@.name, '%s')]"},
        {"json_path": "$[?search(@.name, '%s')]"},
    ],
)
def test_a_regular_expression_has_a_time_limit(bench, monkeypatch, template):
    [(key, text)], slow = template.items(), "a" * 80 + "!"
    bench.write({"a.json": json.dumps([{"name": "b"}, {"name": slow}])})
    assert load(bench, "a.json", **{key: text % "a+!"}) == [{"name": slow}]
    monkeypatch.setattr(patterns, "MATCH_SECONDS", 0.05)
    with pytest.raises(RametError, match="took more than"):
        load(bench, "a.json", **{key: text % "^(a|aa)+$"})


def test_a_list_too_large_for_the_memory_is_refused(bench, monkeypatch):
    monkeypatch.setattr(items, "parse_item_list", lambda *_: bytearray(1 << 62))
    with pytest.raises(RametError, match="not enough memory"):
        load(bench, "README.md")
