"""Shell steps and the options that need no handler."""

import json
import threading
import tracemalloc

import pytest

from ramet.agents.sandbox import SandboxUnavailable, require_sandbox
from ramet.git.runner import Git
from ramet.workflow.format.document import parse_yaml
from ramet.workflow.format.loading import parse_workflow
from ramet.workflow.items import item_variables
from ramet.workflow.steps.executor import run_step
from support.repos import wait_until


def test_a_failure_has_its_cause_and_a_log(bench):
    result = bench.run("- shell: echo out; echo 'no luck' >&2; exit 3", ok=False)
    assert (result.exit_code, result.error) == (3, "exit code 3: no luck")
    assert {"out", "no luck"} < set(result.log.read_text().splitlines())
    assert "SIGKILL" in bench.run("- shell: kill -9 $$", ok=False).error


def test_a_plain_step_calls_no_git(bench, monkeypatch):
    calls, run = [], Git.run
    monkeypatch.setattr(Git, "run", lambda *args, **more: calls.append(args) or run(*args, **more))
    bench.run("- {shell: 'echo ${PROJECT_ROOT}', capture: root, when: 'true', on_failure: a}")
    assert bench.variables["root"] == str(bench.path)
    assert calls == []


def test_memory_stays_flat_and_the_log_is_whole(bench):
    tracemalloc.start()
    try:
        result = bench.run("- shell: head -c 50000000 /dev/zero | tr '\\0' a; echo end")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 10_000_000
    assert result.log.stat().st_size == 50_000_004
    assert str(result.log) in result.output
    assert result.output.endswith("aend\n")


def test_values_and_scripts_above_the_argument_limit(bench):
    value = "it's $(big) 日本語\n" * 20_000
    bench.variables.update(item_variables(value, 0))
    padding = "#" * 200_000
    bench.run(f"""
        - shell: printf %s '${{item}}' > a; cat > stdin; env > env
        - shell: "echo ok > b {padding}"
    """)
    assert (bench.read("a"), bench.read("stdin"), bench.read("b")) == (value, "", "ok\n")
    assert "item_id=item_0" in bench.lines("env")


def test_timeouts_and_deadlines(bench):
    result = bench.run("- {shell: sleep 60, timeout: 0.1}", ok=False)
    assert (result.timed_out, result.error) == (True, "timed out after 0.1 s")
    soon = bench.context.within(0.1).deadline
    step = "- {shell: sleep 60, continue_on_error: true, retry: 5, on_failure: touch handled}"
    assert bench.run(step, ok=False, deadline=soon).timed_out
    assert not bench.has("handled")


def test_nothing_papers_over_a_cancellation(bench):
    def cancel():
        wait_until(lambda: bench.has("started"))
        bench.context.cancel.set()

    threading.Thread(target=cancel).start()
    step = "- {shell: touch started; sleep 60, continue_on_error: true, on_failure: true}"
    assert bench.run(step, ok=False).cancelled


def test_captures(bench):
    bench.run("""
        - {shell: 'echo {\\"a\\": [1], \\"success\\": 5}', capture: data, capture_format: json}
        - {shell: printf 'a b\\nc\\n', capture: rows, capture_format: lines}
        - {shell: echo ' 42', capture: number, capture_format: number}
        - {shell: echo no, capture: switch, capture_format: boolean}
        - {shell: echo o; echo e >&2, capture: both, capture_streams: both}
        - {shell: echo usual, capture_output: true}
        - {shell: echo not captured}
        - shell: >
            echo ${data.a[0]} ${data.success} ${data.exit_code} ${rows[0]} $((number = ${number}))
            ${switch} ${both.stderr} ${both.success} ${shell.output} $CAPTURED_OUTPUT
          output_file: deep/out
    """)
    assert bench.read("deep/out") == "1 5 0 a b 42 false e true usual usual\n"
    assert json.loads(json.dumps(bench.variables))["both"] == "o\ne"
    bad = bench.run("- {shell: echo oops, capture: x, capture_format: json}", ok=False)
    assert "Cannot capture 'oops' as json" in bad.error


def test_setup_captures(bench):
    bench.run("""
        setup:
          commands: [{shell: echo one}, {shell: 'echo ${shell.output} two'}]
          capture_outputs: {second: 1}
        map: {input: ls, agent_template: [{shell: a}]}
    """)
    assert bench.variables["second"] == "one two"


def test_a_skipped_capture_stops_the_step_that_needs_it(bench):
    workflow = """
        - {shell: echo build, capture: dir, when: "${branch} != 'main'"}
        - shell: touch ran; ls ${dir}/
    """
    assert "${dir} has no value" in bench.run(workflow, ok=False).error
    assert not bench.has("ran")


def test_skipped_steps(bench):
    assert bench.run("- {shell: touch a, when: '${nope}'}").skipped
    assert bench.run("- analyze: {save: true}").skipped
    assert not bench.has("a")


def test_working_dir_stays_inside_the_worktree(bench, repo):
    bench.write({"sub dir/a": ""})
    (bench.path / "link").symlink_to(repo.path)
    bench.run("- {shell: touch b, working_dir: sub dir, on_success: {shell: touch c}}")
    assert bench.has("sub dir/b")
    assert bench.has("sub dir/c")
    for place, cause in (("..", "outside"), ("link", "outside"), ("no", "not a directory")):
        assert cause in bench.run(f"- {{shell: touch b, working_dir: {place}}}", ok=False).error


def test_commits(bench):
    assert "no commit" in bench.run("- {shell: touch a, commit_required: true}", ok=False).error
    bench.variables["item"] = "b"
    bench.run("- {shell: 'touch ${item}', commit_required: true, auto_commit: true}")
    assert bench.git("show", "--name-only", "--format=%s").split() == ["touch", "b", "a", "b"]


def test_outputs_and_git_variables(bench):
    bench.run("""
        - shell: touch early
        - shell: |
            mkdir specs; echo 1 > 'specs/a b.md'; git add specs; git commit -qm one
            echo 2 > z.py; git add z.py; git commit -qm two; rm README.md
          id: plan
          outputs: {spec: {file_pattern: '*.md'}}
        - shell: >
            printf '%s\\n' ${plan.spec} ${step.files_added} ${step.files_deleted}
            '${step.commit_count} ${step.insertions} ${step.deletions}'
            "${workflow.files_changed:*.{py,txt}} ${workflow.files_added|length}" > out
    """)
    assert bench.lines("out") == [
        *("specs/a b.md", "specs/a b.md", "z.py", "README.md", "2 2 1", "z.py 3")
    ]
    assert bench.git("diff", "--cached", "--name-only") == ""


def test_a_finished_command_is_not_run_again(bench):
    (step,) = parse_workflow("""
        - shell: echo x >> runs; git add runs; git commit -qm x; echo said
          commit_required: true
          capture: words
    """).steps
    records = []
    bench.context.on_command_done = lambda record: records.append(json.dumps(record))
    assert run_step(step, bench.context).ok
    bench.variables.clear()
    assert run_step(step, bench.context, done=json.loads(records[0])).ok
    assert (bench.lines("runs"), bench.variables["words"]) == (["x"], "said")


def test_write_file(bench):
    hostile = 'a": 1,\n#b: "\\ ${v}'
    bench.variables.update(v=hostile, rows=[{"n": 1}], version="1.10")
    bench.run("""
        - write_file: {path: bin/t, content: '${v}', mode: 0755, create_dirs: true}
        - write_file: {path: a.json, format: json, content: '{"v": "<${v}>", "r": ${rows}}'}
        - write_file: {path: b.json, format: json, content: '${rows}'}
        - write_file:
            path: c.yml
            format: yaml
            content: |
              v: ${v}
              r: ${rows}
              version: "${version}"
    """)
    assert bench.read("bin/t") == hostile
    assert (bench.path / "bin/t").stat().st_mode & 0o777 == 0o755
    assert json.loads(bench.read("a.json")) == {"v": f"<{hostile}>", "r": [{"n": 1}]}
    assert json.loads(bench.read("b.json")) == [{"n": 1}]
    assert parse_yaml(bench.read("c.yml")) == {"v": hostile, "r": [{"n": 1}], "version": "1.10"}


def test_write_file_refusals(bench, repo, tmp_path):
    (bench.path / "link").symlink_to(tmp_path)
    step = "- write_file: {path: '${path}', content: x}"
    for path, cause in {
        "../x": "'..'",
        ".git": "belongs to git",
        "link/x": "leads out",
        str(repo.path / "README.md"): "your own checkout",
        "no/x": "create_dirs",
        ".": "Is a directory",
    }.items():
        bench.variables["path"] = path
        assert cause in bench.run(step, ok=False).error
    bench.variables["path"] = str(tmp_path / "x")
    assert "leads out" in bench.run(step, ok=False, sandbox=True).error
    assert not (tmp_path / "x").exists()
    bench.run(step)
    assert (tmp_path / "x").read_text() == "x"


def test_foreach(bench):
    bench.run("""
        - foreach: printf '%s\\n' 'a b' "it's" c
          max_items: 2
          do: [{shell: 'echo ${index}/${total} ${item} >> seen'}]
        - foreach:
            foreach: [1, 2, 3]
            parallel: 3
            continue_on_error: true
            do:
              - shell: touch ${item}.x; until [ -e 1.x -a -e 2.x -a -e 3.x ]; do sleep 0.02; done
                timeout: 60
              - {shell: '[ ${item} != 2 ] && touch ${item}.ok', auto_commit: true}
    """)
    assert bench.lines("seen") == ["0/2 a b", "1/2 it's"]
    assert bench.git("ls-files", "*.ok").split() == ["1.ok", "3.ok"]
    assert "item" not in bench.variables
    loop = "- {foreach: [a, b], do: [{shell: 'touch ${item}; exit 4'}]}"
    assert bench.run(loop, ok=False).error == "item a: exit code 4"
    assert not bench.has("b")


def test_argv_is_not_substituted(bench):
    bench.variables["v"] = "x"
    assert bench.run("- argv: [printf, '%s', '${v} *']").output == "${v} *"
    assert bench.run("- argv: [no-such-program]", ok=False).exit_code == 127


def test_a_sandboxed_step_cannot_write_to_the_checkout(bench, repo):
    try:
        require_sandbox()
    except SandboxUnavailable:
        pytest.skip("missing program: a working bwrap")
    bench.variables.update(checkout=str(repo.path), big="x" * 200_000)
    step = "- shell: printf %s ${big} > inside; touch ${checkout}/outside"
    bench.run(step, ok=False, sandbox=True)
    assert len(bench.read("inside")) == 200_000
    assert not (repo.path / "outside").exists()
