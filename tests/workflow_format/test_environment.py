"""env, env_files, profiles, parameters and secrets."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ramet.errors import InvalidInput, RametError
from ramet.masking import Masker
from ramet.workflow.format.loading import parse_workflow
from ramet.workflow.steps.environment import argument_variables, check_environment, read_env_file
from ramet.workflow.steps.parameters import resolve_parameters

SECRET = "s3cr'et/\"key"


def test_layers(bench, repo, monkeypatch, messages):
    monkeypatch.setenv("A", "inherited")
    repo.write({".env": "B=file\nC=file\n"})
    bench.variables.update(argument_variables("x y", ["x y"]))
    workflow = """
        env_files: [.env, .env.missing]
        env:
          C: env
          D: env
          E: env
          FROM: $A ${B} $D $1
          COUNT: {command: 'echo ${C}'}
          WHERE: {condition: "${branch} == 'main'", when_true: prod, when_false: test}
        profiles: {dev: {D: profile}}
        commands:
          - shell: printenv A B C D E FROM COUNT WHERE > out
            env: {E: step over $E}
          - shell: printenv E >> out
          - {shell: echo "$A$C$F" >> out, clear_env: true, env: {F: only}}
    """
    bench.run(workflow, profile="dev")
    assert bench.lines("out") == [
        *("inherited", "file", "env", "profile", "step over env", "inherited file profile x y"),
        *("env", "prod", "env", "only"),
    ]
    assert messages == ["Warning: the env file .env.missing does not exist."]


@pytest.mark.parametrize(
    ("head", "cause"),
    [
        ("env: {DIR: '${UNSET}/x'}", r"In env.DIR: \$\{UNSET\} has no value"),
        ("env: {A: {command: exit 3}}", "command for A .* exit code 3"),
        ("secrets: {A: UNSET}", "UNSET, which is not set"),
        ("secrets: {A: {provider: file, key: nothing}}", "does not exist"),
    ],
)
def test_what_cannot_be_resolved_is_refused(bench, head, cause):
    with pytest.raises(RametError, match=cause):
        bench.run(f"{head}\ncommands: [{{shell: ':'}}]")


def test_early_checks():
    workflow = parse_workflow("profiles: {staging: {}}\nsecrets: {A: UNSET}\ncommands: [a]")
    with pytest.raises(InvalidInput, match="no profile 'stagin'"):
        check_environment(workflow, "stagin")
    with pytest.raises(InvalidInput, match="UNSET"):
        check_environment(workflow)


def test_env_files_as_people_write_them(tmp_path):
    file = tmp_path / ".env"
    text = (
        "\ufeff# note\r\n\r\nexport A=1\r\nB = \"two words\" # why\r\nC='$A'\r\nD=\r\nE=é=${A}\r\n"
    )
    file.write_bytes(text.encode())
    assert read_env_file(file) == {"A": "1", "B": "two words", "C": "$A", "D": "", "E": "é=${A}"}
    file.write_text('A=1\n\nB="hunter2\n')
    with pytest.raises(InvalidInput, match=r"\.env:3: ") as refusal:
        read_env_file(file)
    assert "hunter2" not in refusal.value.message


def test_secrets_reach_steps_and_nothing_else(bench, programs, repo, monkeypatch, messages):
    monkeypatch.setenv("TOKEN", SECRET)
    repo.write({"key.txt": "from-a-file\n"})
    programs.claude('answer="saw $FILED"')
    heard = []
    workflow = """
        secrets: {KEY: TOKEN, FILED: {provider: file, key: key.txt}}
        env: {MADE: {command: echo made-up-too, secret: true}}
        commands:
          - shell: printf %s "${KEY%/*}"; sleep 0.1; echo "/${KEY#*/}" $FILED $MADE
            capture: kept
            output_file: copy
          - shell: printf %s ${kept} > real; ps -o args= $$ > arguments || true
          - {agent: 'Use ${KEY}'}
          - {shell: 'echo $KEY >&2; exit 1', continue_on_error: true}
          - {shell: 'echo $KEY >&2; exit 1'}
    """
    project = bench.context.project.heard_by(lambda it: heard.append(getattr(it, "text", "")))
    result = bench.run(workflow, ok=False, project=project)
    assert bench.read("real") == f"{SECRET} from-a-file made-up-too"
    assert bench.read("copy") == "*** *** ***\n"
    assert result.error == "exit code 1: ***"
    logs = [file.read_text() for file in bench.context.log_dir.iterdir()]
    told = "".join([*heard, *logs, *messages, bench.git("log"), bench.read("arguments")])
    assert not [it for it in ("s3cr", "from-a-file", "made-up-too") if it in told]


pieces = st.text("ab\n", max_size=30)


@given(st.lists(st.text("ab", min_size=1, max_size=5), min_size=1, max_size=3), st.lists(pieces))
def test_masking_does_not_depend_on_where_chunks_end(secrets, chunks):
    mask = Masker({f"S{number}": secret for number, secret in enumerate(secrets)})
    stream = mask.stream()
    masked = b"".join([*(stream.feed(chunk.encode()) for chunk in chunks), stream.flush()]).decode()
    assert masked == mask("".join(chunks))
    assert not any(secret in masked for secret in secrets)


def test_other_spellings_of_a_secret_are_masked():
    mask = Masker({"A": 'pä"ss word', "B": "first line\nsecond line\n", "EMPTY": ""})
    assert mask('p%C3%A4%22ss%20word p\\u00e4\\"ss word second line') == "*** *** ***"


@given(st.lists(st.sampled_from([SECRET, "\0", "A", "\0A\0", "***", " "])).map("".join))
def test_sealing_hides_secrets_and_can_be_undone(text):
    mask, value = Masker({"A": SECRET}), {"list": [text, 1], text: None}
    stored = json.dumps(mask.seal(value))
    assert "s3cr" not in stored
    assert mask.unseal(json.loads(stored)) == value


PARAMETERS = """
parameters:
  required: [{name: target, description: What to build}]
  optional: [{name: jobs, type: number, default: 2}, {name: tags, type: array}, version]
commands: [a]
"""


def test_parameters(tmp_path):
    file = tmp_path / "values.yml"
    file.write_text("target: file\nversion: 1.10\n")
    values = resolve_parameters(parse_workflow(PARAMETERS), ["target=a=b", 'tags=["x"]'], file)
    assert values == {"target": "a=b", "jobs": 2, "tags": ["x"], "version": "1.10"}


@pytest.mark.parametrize(
    ("pairs", "cause"),
    [
        ([], r"needs the parameter 'target' \(What to build\)"),
        (["target"], "not a parameter"),
        (["target=a", "job=1"], "no parameter 'job'"),
        (["target=a", "jobs=many"], "of type number"),
    ],
)
def test_bad_parameters(pairs, cause):
    with pytest.raises(InvalidInput, match=cause):
        resolve_parameters(parse_workflow(PARAMETERS), pairs)
