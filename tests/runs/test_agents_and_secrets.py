"""Cost, unavailable agents, secrets, dependencies and the sandbox, as a run sees them."""

import json

import pytest

from ramet.agents.results import AgentUnavailable
from ramet.errors import InvalidInput
from ramet.project import Project
from ramet.service.workflows import ResumeRequest, resume_run
from ramet.setup.detect.scan import detect
from ramet.store.events import events_after
from ramet.workflow.questions import Questions
from ramet.workflow.runs import run_steps
from support.repos import require
from support.runs import COMMIT, WRITE_ITEM, files_under

SECRET = "hunter2-swordfish"
ASK = {"agent": 'echo ${item} >> "$MARKS/ran"; echo done >> ${item}.txt'}


def test_usage_adds_up_from_step_to_item_to_run(runner, repo):
    runner.install_agent()
    run = runner.run(runner.map_over("ab", ASK, ASK, reduce=[{"claude": "true"}]))

    assert (run.usage.cost_usd, run.usage.input_tokens, run.usage.output_tokens) == (5, 500, 50)
    assert [item.usage.cost_usd for item in runner.items(run).values()] == [2, 2]
    assert [step.usage.cost_usd for step in run_steps(Project(repo.path), run)] == [1] * 5
    assert "$5.00" in runner.said


def test_the_cost_limit_pauses_a_map_and_no_step_is_paid_twice(runner, repo):
    runner.install_agent()
    run = runner.run(runner.map_over("abc", ASK, ASK, max_parallel=1), max_cost=2.5)
    assert (run.status, run.usage.cost_usd, run.items.failed) == ("paused", 3, 0)

    assert runner.resume(max_cost=4).status == "paused"
    run = runner.resume()

    assert run.merged and run.usage.cost_usd == 6 and runner.marked("ran") == list("aabbcc")
    assert repo.read("b.txt") == "done\ndone\n"


def test_an_agent_that_goes_missing_stops_the_map_and_fails_no_item(runner):
    runner.install_agent()
    mine = runner.scratch / "bin/mine"
    mine.write_bytes((runner.scratch / "bin/claude").read_bytes())
    mine.chmod(0o755)
    (runner.scratch / "home/.config/ramet").mkdir(parents=True)
    (runner.scratch / "home/.config/ramet/config.toml").write_text(f'[agents]\nmine = ["{mine}"]\n')
    workflow = runner.map_over("abc", ASK, setup=[f"mv {mine} {mine}.away"], max_parallel=1)
    run = runner.run(workflow, agent="mine")

    assert run.status == "failed" and "not installed" in run.error
    assert [item.attempts for item in runner.items(run).values()] == [1, 0, 0]
    with pytest.raises(AgentUnavailable):
        runner.resume()

    mine.with_suffix(".away").rename(mine)
    assert runner.resume().items.successful == 3


def test_no_secret_reaches_messages_logs_events_or_the_store(runner, repo, monkeypatch):
    monkeypatch.setenv("TOKEN", SECRET)
    workflow = runner.map_over(
        [],
        'echo "${item} ${copy}"; test -e "$MARKS/go" && echo "${item} ${copy}" > "$MARKS/seen"',
        setup=[{"shell": 'echo "$KEY $OTHER ${word}"', "capture": "copy"}],
        input='echo "for-$KEY"',
    )
    other = {"value": "spelled-out-secret", "secret": True}
    workflow |= {"secrets": {"KEY": "TOKEN"}, "env": {"OTHER": other}}
    run = runner.run(workflow, params={"word": SECRET})
    (runner.marks / "go").touch()
    runner.resume(run, retry_failed=True)

    assert runner.marked("seen") == [f"for-{SECRET}", SECRET, other["value"], SECRET]
    kept = b"".join(file.read_bytes() for file in files_under(repo.path / ".git/ramet"))
    for secret in (SECRET, other["value"]):
        assert secret.encode() not in kept and secret not in runner.said


def test_a_parameter_that_feeds_a_secret_must_be_given_again(runner, repo):
    steps = ['test -e "$MARKS/go"', 'echo "$KEY" > "$MARKS/seen"']
    workflow = {"commands": steps, "env": {"KEY": {"value": "${key}", "secret": True}}}
    runner.run(workflow, params={"key": SECRET})
    assert not any(SECRET.encode() in it.read_bytes() for it in files_under(repo.path / ".git"))

    (runner.marks / "go").touch()
    with pytest.raises(InvalidInput, match="--param key"):
        runner.resume()
    resume_run(Project(repo.path), ResumeRequest(param_pairs=[f"key={SECRET}"]))
    assert runner.marked("seen") == [SECRET]


def test_events_tell_the_run_from_start_to_end(runner, repo):
    run = runner.run(runner.map_over("a", WRITE_ITEM, setup=["true"]))
    events = events_after(Project(repo.path).store, "run", 0)

    assert {event.payload["id"] for event in events} == {run.id}
    assert (events[0].name, events[-1].name) == ("run.start", "run.end")
    assert (events[-1].payload["status"], events[-1].payload["ending"]) == ("completed", "merged")
    told = [it.payload.get("phase") or it.payload["status"] for it in events[2:-1]]
    assert told == ["setup", "setup", "map", "running", "landing", "landed", "merge"]


def test_set_up_is_asked_once_and_serves_items_and_gate(runner, repo):
    require("npm")
    manifest = {"name": "app", "version": "1.0.0", "dependencies": {"lib": "file:lib"}}
    files = {"package.json": json.dumps(manifest), ".gitignore": "node_modules\n"}
    repo.commit(files | {"lib/package.json": '{"name": "lib", "version": "1.0.0"}'})
    asked = []

    class Accepting(Questions):
        def choose_ecosystems(self, tree):
            asked.append(tree)
            return detect(tree)[:1]

    ready = "test -e node_modules/lib/package.json"
    workflow = runner.map_over("ab", ready, WRITE_ITEM, setup=[ready], gate=ready, max_parallel=1)
    run = runner.run(workflow, questions=Accepting())

    assert (run.status, run.merged, asked) == ("completed", True, [run.worktree])


def test_sandboxed_items_commit_but_cannot_write_to_the_checkout(runner, repo):
    require("bwrap")
    escape = f"echo changed > '{repo.path}/README.md' || true"
    workflow = runner.map_over("ab", escape, WRITE_ITEM, reduce=[f"touch all && {COMMIT} All"])
    run = runner.run(workflow, sandbox=True)

    assert run.merged and runner.files == {"a.txt", "b.txt", "all"}
    assert repo.read("README.md") == "hello\n"
