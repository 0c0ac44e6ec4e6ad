import csv
import json
import pickle

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ramet.errors import InvalidInput
from ramet.workflow.format.document import parse_yaml, plain
from ramet.workflow.format.loading import load_workflow, parse_workflow
from ramet.workflow.format.models import Workflow
from ramet.workflow.format.schema import workflow_schema
from ramet.workflow.format.step import Step
from support.repos import SHARED

REAL = SHARED / "workflows"
needs_real_files = pytest.mark.skipif(not REAL.is_dir(), reason="no real workflow files here")
MAP = "map:\n  input: a.json\n  agent_template: [{shell: x}]\n"
SHORT_FORMS = """\
x-common: &common {timeout: 5m, retry: 2}
env: {A: 1.10, B: yes, C: true, D: null, E: {command: date}}
secrets: {S: "${env:TOKEN}", T: {provider: file, key: token.txt}}
profiles: {dev: {description: Local, A: 2}}
parameters: {required: [target], optional: [{name: version, default: 1.10}]}
commands:
  - {shell: true, <<: *common}
  - prodigy-lint
  - /review now
  - name: coverage
  - test: {command: make, on_failure: {claude: /fix}}
  - {shell: a, on_failure: [/fix it, /bin/true, {agent: fix}], on_exit_code: {3: {shell: b}}}
  - {shell: a, on_failure: true, capture_streams: both, retry: {backoff: {linear: {increment: 2s}}}}
  - {foreach: [1, 2], do: [{shell: a}], parallel: true}
  - foreach: {foreach: ls, do: [{shell: a}]}
  - {write_file: {path: a, content: 1, mode: 0755}, validate: [{shell: a}]}
"""


@needs_real_files
def test_real_files_load_with_their_step_counts():
    rows = list(csv.DictReader((REAL / "index.tsv").read_text().splitlines(), delimiter="\t"))
    assert len(rows) == 24
    for row in rows:
        workflow = load_workflow(REAL / row["file"])
        about = workflow.describe()
        phases = {"steps": "steps", "setup": "setup", "agent": "agent_template", "reduce": "reduce"}
        counts = [f"{name}={len(about[key])}" for name, key in phases.items() if key in about]
        assert (about["mode"], " ".join(counts)) == (row["mode"], row["steps"]), row["file"]
        assert not [it for it in workflow.warnings if "unknown key" in it]
        assert Workflow.model_validate_json(workflow.model_dump_json()) == workflow


def test_short_forms():
    workflow = parse_workflow(SHORT_FORMS)
    steps = workflow.steps
    assert workflow.warnings == []
    assert [it.value for it in workflow.env.values()] == ["1.10", "yes", "true", "", None]
    assert workflow.secrets["S"].key == "TOKEN"
    assert workflow.profiles == {"dev": {"A": "2"}}
    assert workflow.parameters.optional[0].default == "1.10"
    assert (steps[0].shell, steps[0].timeout, steps[0].retry.attempts) == ("true", 300, 2)
    assert [(it.claude, it.commit_required) for it in steps[1:4]] == [
        ("/prodigy-lint", False),
        ("/review now", True),
        ("/coverage", False),
    ]
    assert (steps[4].shell, steps[4].on_failure.claude) == ("make", "/fix")
    assert [it.kind for it in steps[5].on_failure.steps] == ["claude", "shell", "agent"]
    assert steps[6].retry.backoff.increment == 2
    assert (steps[7].foreach.parallel, steps[8].foreach.foreach) == (10, "ls")
    assert steps[9].write_file.mode == "0755"
    assert workflow.agents("codex") == {"claude", "codex"}
    assert Workflow.model_validate_json(workflow.model_dump_json()) == workflow
    assert pickle.loads(pickle.dumps(workflow)) == workflow


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("", 1, "the file is empty"),
        ("hello", 1, "not a list or a mapping"),
        ("[]", 1, "has no steps"),
        ("name: a\ncomands:\n  - shell: a", 1, "Did you mean 'commands' for 'comands'?"),
        ("- shell: a\n- shel: b", 2, "Did you mean 'shell' for 'shel'?"),
        ("- shell: a\n- name: build\n  shel: b", 2, "Did you mean 'shell'"),
        ("- shell: a\n- name: build\n  shell:", 2, "needs a value"),
        ("- shell: a\n- make test", 2, "put 'shell: ' before"),
        ("- shell:echo a", 1, "put 'shell: ' before"),
        ("- shell: a\n- 3", 2, "must be a mapping"),
        ("- shell: a\n-\n", 2, "must be a mapping"),
        ("- shell: a\n  claude: b", 1, "has shell and claude"),
        ("- shell: a\n  shell: b", 2, "already set on line 1"),
        ("- shell: a\n  timeout: soon", 2, "'timeout' must be a number of seconds"),
        ("- shell: a\n  timeout: -1", 2, "greater than 0"),
        ("- shell: a\n  commit_required: maybe", 2, "true or false, not 'maybe'"),
        ("- shell: a\n  when: a ==", 2, "ends too early"),
        ("- shell: a\n  env:\n    A: b\n    1x: c", 4, "not a name"),
        ("- shell: a\n  on_failure:\n    claude: b\n    max_attempts: x", 4, "a whole number"),
        ("- shell: a\n  on_success:\n    - shell: b\n    - shell: [c]", 4, "must be text"),
        ("- shell: a\n  on_exit_code:\n    oops: {shell: b}", 3, "a whole number"),
        ("- shell: a\n  outputs: {a: '*'}", 1, "needs an 'id'"),
        ("- write_file:\n    path: a", 2, "'content' is missing"),
        ("name:\xa0a\ncommands: [a]", 1, "no-break space"),
        ("```yaml\n- shell: a\n```", 1, "Markdown fence"),
        ("- shell: echo a: b", 1, "not valid YAML"),
        ("- shell: 'a\n- shell: b\n", 1, "not valid YAML"),
        ("commands:\n\t- shell: a", 2, "not valid YAML"),
        ("- shell: a\n- shell: \x01", 2, "not valid YAML"),
        ("- shell: ! grep x", 1, "starts with '!'|tag"),
        ("- shell: !!python/object/apply:os.getcwd []", 1, "tag"),
        ("- shell: a\n---\n- shell: b", 2, "second YAML document"),
        ("- handler: {name: x}", 1, "not supported"),
        ("extends: base.yml\ncommands: [a]", 1, "'extends' is not supported"),
        ("mode: mapreduce\nname: a", 1, "needs 'map'"),
        ("mode: parallel\n" + MAP, 1, "'standard' or 'mapreduce'"),
        (MAP + "  max_parallel: 0", 4, "from 1 to"),
        (MAP + "  json_path: $[", 4, "Not a JSON path"),
        (MAP + "  sort_by: a DOWN", 4, "Not a sort order"),
        (MAP + "setup:\n  commands: []\n  capture_outputs: {a: 1}", 5, "not there"),
        ("commands: [a]\nenv: [A]", 2, "must be a mapping"),
        ("commands: [a]\nsecrets:\n  A: b\n  K: sk-123", 4, "must name an environment variable"),
        ("- &a [*a]", 1, "no finished anchor"),
        ("[" * 5000, 1, "levels deep"),
        ("#" * (5 << 20), 1, "larger than"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_faults_name_file_line_and_cause(text, line, cause):
    with pytest.raises(InvalidInput, match=cause) as refusal:
        parse_workflow(text, "w.yml")
    assert refusal.value.message.startswith(f"w.yml:{line}: ")
    assert refusal.value.hint
    assert "sk-123" not in refusal.value.message


@pytest.mark.parametrize(
    ("first", "next_level", "cause"),
    [
        ("[x]", "[{0}, {0}, {0}, {0}]", "too large"),
        ("x" * 100_000, "[{0}, {0}]", "too large"),
        ("[x]", "[[[{0}]]]", "levels deep"),
    ],
    ids=["values", "characters", "depth"],
)
def test_alias_bombs_are_refused(first, next_level, cause):
    levels = [f"a{n + 1}: &a{n + 1} {next_level.format(f'*a{n}')}" for n in range(40)]
    with pytest.raises(InvalidInput, match=cause):
        parse_workflow("\n".join([f"a0: &a0 {first}", *levels]))


def test_internal_fields_are_no_keys_of_a_file():
    workflow = parse_workflow("source: [a]\ncommands: [{shell: a, keeps_output: true}]", "w.yml")
    assert [it.split("'")[1] for it in workflow.warnings] == ["source", "keeps_output"]
    assert (workflow.source, workflow.steps[0].keeps_output) == ("w.yml", False)


def test_unknown_and_unsupported_keys_are_named():
    text = "nme: 1\ncommands:\n  - shell: a\n    timout: 5\n    args: [x]\n  - analyze:\n"
    assert parse_workflow(text, "w.yml").warnings == [
        "w.yml:1: unknown key 'nme' is ignored. Did you mean 'name'?",
        "w.yml:4: unknown key 'timout' is ignored. Did you mean 'timeout'?",
        "w.yml:5: 'args' is not supported and has no effect. Put arguments in the prompt.",
        "w.yml:6: 'analyze' is not supported; it is skipped.",
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_as_windows_saves_them(tmp_path, encoding):
    file = tmp_path / "w.yml"
    file.write_bytes("\r\n- shell: |\r\n    echo é\r\n    echo b\r\n".encode(encoding))
    assert load_workflow(file).steps[0].shell == "echo é\necho b\n"


KEYS = sorted({*Step.file_keys(), *Workflow.file_keys(), "do", "input", "test", "command"})
documents = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 3) | st.sampled_from(["", "a", "${a}", "/a", "😀"]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3)
    ),
    max_leaves=6,
)


@given(st.sampled_from(KEYS), documents, st.booleans())
def test_any_value_under_any_key_loads_or_is_refused(key, value, in_step):
    data = [{"shell": "a", key: value}] if in_step else {"commands": ["a"], key: value}
    assert plain(parse_yaml(json.dumps(data))) == data
    try:
        workflow = parse_workflow(json.dumps(data), "w.yml")
    except InvalidInput as refusal:
        assert refusal.message.startswith("w.yml:1: ")
    else:
        assert Workflow.model_validate_json(workflow.model_dump_json()) == workflow


def test_the_schema_accepts_what_loads_and_finds_slips(repo):
    schema = json.loads(repo.ramet("schema").stdout)
    assert schema == workflow_schema()
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    for text in (SHORT_FORMS, *(file.read_text() for file in REAL.glob("*.yml"))):
        validator.validate(plain(parse_yaml(text)))
    for slip in ([{"shell": "a", "timout": 5}], {"map": {"input": "a"}}, [{"shell": ["a"]}]):
        assert not validator.is_valid(slip)
