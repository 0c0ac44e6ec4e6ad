"""Agent steps, and the options that run further steps."""

import json

import pytest

from ramet.agents.results import AgentUnavailable, Usage
from ramet.events import Spent
from ramet.workflow.format.options import Retry
from ramet.workflow.steps.executor import retry_delay

FAILING = "echo run$TEST_ATTEMPT >> trace; exit 1"


def test_a_prompt_gets_values_as_they_are(bench, programs):
    bench.variables.update(ARG="it's $(x)", item={"a": 1})
    programs.claude('echo "$PRODIGY_ARG $PRODIGY_AUTOMATION" > env; answer=fine')
    spent = []
    step = "- {claude: \"/go '$ARG' ${item} $OTHER\", capture_output: true}"

    def listen(event):
        if isinstance(event, Spent):
            spent.append(Usage.from_dict(event.usage))

    result = bench.run(step, project=bench.context.project.heard_by(listen))
    assert programs.prompts == ["/go 'it's $(x)' {\"a\":1} $OTHER"]
    assert bench.lines("env") == ["it's $(x) true"]
    assert (bench.variables["claude.output"], result.usage.cost_usd) == ("fine", 0.25)
    assert spent == [result.usage]
    assert result.log.with_suffix(".jsonl").exists()
    assert bench.git("status", "--porcelain") == "?? env"


def test_an_agent_step_commits_and_reports_outside_changes(bench, programs, repo, messages):
    programs.claude(f"touch made '{repo.path}/stray'; git config core.editor x")
    result = bench.run("- {agent: Make a file, commit_required: true}")
    assert bench.git("log", "-1", "--format=%s") == "Make a file"
    assert len(result.warnings) == len(messages) == 2
    assert "core.editor" in messages[0]
    assert "stray" in messages[1]


def test_no_handler_hides_a_missing_agent_or_an_empty_budget(bench, programs):
    step = "- {shell: exit 1, on_failure: {claude: /fix}, continue_on_error: true}"
    assert bench.run(step, ok=False, remaining_cost=lambda: 0).over_budget
    assert programs.prompts == []
    with pytest.raises(AgentUnavailable):
        bench.run(step, env={"PATH": "/nowhere"})


def test_on_failure_gets_the_output_and_the_command_runs_again(bench, programs):
    programs.claude("touch fixed")
    result = bench.run("""
        - shell: test -e fixed || { echo "it's broken" >&2; exit 7; }
          capture_output: report
          on_failure:
            claude: /fix ${shell.output}|${shell.stderr}|${report}|${test.exit_code}|${test.attempt}
            fail_workflow: true
    """)
    assert programs.prompts == ["/fix it's broken|it's broken|it's broken|7|1"]
    assert (result.usage.input_tokens, result.warnings) == (10, ())
    assert "shell.output" not in bench.variables


@pytest.mark.parametrize(
    ("handler", "ok", "trace"),
    [
        ("{shell: echo fix >> trace}", True, "run1 fix run2 fix run3"),
        ("echo fix >> trace", True, "run1 fix run2 fix run3"),
        ("[echo a >> trace, {shell: echo b >> trace}]", True, "run1 a b run2 a b run3"),
        ("{shell: echo f >> trace, max_attempts: 2, fail_workflow: true}", False, "run1 f run2"),
        ("{shell: echo fix >> trace, max_retries: 1}", True, "run1 fix run2"),
        ("{shell: echo fix >> trace, max_attempts: 1}", True, "run1 fix"),
        ("{shell: exit 2}", False, "run1"),
        ("[{shell: exit 2, continue_on_error: true}]", True, "run1 run2 run3"),
        ("{commands: [sleep 60], timeout: 0.1}", False, "run1"),
        ("{shell: 'true', commit_required: true, fail_workflow: true}", False, "run1"),
        ("true", True, "run1"),
        ("false", False, "run1"),
    ],
)  # fmt: skip
def test_on_failure_in_every_shape(bench, handler, ok, trace):
    result = bench.run(f"- {{shell: {FAILING}, on_failure: {handler}}}", ok=ok)
    assert bench.read("trace").split() == trace.split()
    assert bool(result.warnings) is ok


def test_on_failure_covers_agents(bench, programs):
    programs.claude("test -e fixed")
    bench.run("- {claude: /go, on_failure: {shell: touch fixed, fail_workflow: true}}")
    assert programs.prompts == ["/go", "/go"]


def test_on_success_and_on_exit_code(bench):
    bench.run("""
        - shell: echo first
          on_success: {shell: 'echo ${shell.output} >> trace', on_success: echo nested >> trace}
          on_exit_code: {0: {shell: echo zero >> trace}}
        - shell: exit 101
          on_success: echo never >> trace
          on_exit_code: {0: echo never >> trace, 101: echo handled >> trace}
    """)
    assert bench.lines("trace") == ["zero", "first", "nested", "handled"]
    bench.run("- {shell: exit 1, on_exit_code: {2: 'true'}}", ok=False)
    assert "on_success failed" in bench.run("- {shell: ':', on_success: exit 1}", ok=False).error


@pytest.mark.parametrize(
    ("causes", "runs"),
    [("[]", 3), ("[network]", 3), ("[7]", 3), ("[{pattern: REFUSED}]", 3), ("[timeout, 8]", 1)],
)
def test_retry(bench, causes, runs):
    script = "echo x >> runs; echo connection refused; exit 7"
    bench.run(f"- {{shell: {script}, retry: {{initial_delay: 1ms, retry_on: {causes}}}}}", ok=False)
    assert len(bench.lines("runs")) == runs


def test_retry_delays():
    retry = Retry.model_validate({"backoff": {"exponential": {"base": 3}}, "max_delay": "10s"})
    assert [retry_delay(retry, failures) for failures in (1, 2, 3, 4)] == [1, 3, 9, 10]


def result_json(percentage):
    gaps = {"tests": {"description": "None yet", "severity": "high"}}
    return json.dumps({"completion_percentage": percentage, "missing": ["a", "b"], "gaps": gaps})


def test_validation_fixes_until_the_threshold(bench, programs):
    bench.write({"score": result_json(40), "better": result_json(80)})
    programs.claude('[ "${prompt#* 2 }" = "$prompt" ] || cp better score')
    bench.run("""
        - shell: 'true'
          validate:
            shell: test $PRODIGY_VALIDATION && cp score result.json
            result_file: result.json
            threshold: 75
            on_incomplete:
              claude: /fix ${validation.attempt_number} ${validation.missing} ${validation.gaps}
    """)
    gaps = '{"tests":{"description":"None yet","severity":"high"}}'
    assert programs.prompts == [f"/fix 1 a, b {gaps}", f"/fix 2 a, b {gaps}"]
    assert bench.variables["validation"]["completion"] == 80


@pytest.mark.parametrize(
    ("validator", "cause"),
    [
        ("shell: echo Result; cat full; echo Bye", None),
        ("shell: 'true'", None),
        ("commands: [{shell: cat low}, {shell: cat full}]", None),
        ("shell: cat low", "reached 10% of 100%"),
        ("shell: cat full; exit 1", "validator failed"),
        ("shell: echo {}", "no number in 'completion_percentage'"),
        ("claude: /check", "no JSON result"),
        ("shell: 'true', result_file: nothing", "not written"),
        ("shell: 'true', result_file: full", "left from before"),
        ("shell: echo oops > r, result_file: r", "no JSON object"),
        ("commands: [{shell: exit 1}]", "validation failed: exit code 1"),
        ("shell: sleep 60, timeout: 0.1", "timed out"),
    ],
)
def test_only_a_real_result_passes_validation(bench, validator, cause):
    bench.write({"full": result_json(100), "low": result_json(10)})
    validator = validator.replace("echo {}", "'echo {}'")
    step = f"- {{shell: ':', validate: {{{validator}, on_incomplete: {{shell: ':'}}}}}}"
    result = bench.run(step, ok=cause is None)
    assert cause is None or cause in result.error


def test_a_low_score_without_on_incomplete_only_warns(bench):
    bench.write({"low": result_json(10)})
    assert "10% of 100%" in bench.run("- {shell: ':', validate: {shell: cat low}}").warnings[0]


def test_a_step_that_writes_its_own_result_runs_again_after_a_fix(bench):
    bench.write({"score": result_json(10), "full": result_json(100)})
    bench.run("""
        - shell: cp score result
          validate: {result_file: result, on_incomplete: {shell: cp full score, max_attempts: 1}}
    """)
    assert bench.read("result") == result_json(100)


def test_a_fix_that_must_commit(bench):
    step = """
        - shell: ':'
          validate:
            shell: exit 1
            on_incomplete: {shell: echo x >> fixes, commit_required: true}
    """
    assert "made no commit" in bench.run(step, ok=False).error
    assert bench.lines("fixes") == ["x"]
