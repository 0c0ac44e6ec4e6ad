"""Runs that nobody watches: conversations that go on, used-up plans, and `--detach`."""

import json
import threading
import time

import pytest

from ramet.api import run_plan, run_workflow
from ramet.errors import InvalidInput, WorktreeConflict
from ramet.project import Project
from ramet.workflow.engine import driver
from ramet.workflow.engine.options import RunOptions
from ramet.workflow.questions import Questions
from ramet.workflow.runs import cancel_run, run_conversation
from ramet.worktrees.conversations import agent_of
from ramet.worktrees.registry import find_worktree
from support.agents import CLAUDE_DONE, calls, prints, stand_in
from support.repos import wait_until
from support.runs import COMMIT, until

BEGUN = {"type": "system", "subtype": "init", "session_id": "talk-1"}
FAILS = prints(BEGUN, CLAUDE_DONE | {"is_error": True, "result": "It broke"})
WORKS = prints(BEGUN, CLAUDE_DONE, then=f"echo $$ > $$.txt && {COMMIT} Work")
ASK = {"claude": "Mend the roof"}


def used_up(resets_at):
    info = {"status": "rejected", "resetsAt": resets_at}
    result = {"is_error": True, "result": "Words that nobody has seen", "api_error_status": 429}
    event = {"type": "rate_limit_event", "rate_limit_info": info}
    return prints(BEGUN, event, CLAUDE_DONE | result, then="exit 1")


@pytest.fixture
def claude(runner):
    return lambda *scripts: stand_in(runner.scratch / "bin", "claude", *scripts)


def continued(program):
    return "--resume=talk-1" in program.with_name("args").read_text().split()


def test_a_retry_continues_the_conversation_and_the_next_step_has_its_own(runner, claude):
    keep = 'cp "$here/args" "$here/stdin" "$MARKS"\n'
    program = claude(FAILS, keep + WORKS, WORKS)
    retried = ASK | {"retry": {"attempts": 2, "initial_delay": 0}}
    assert runner.run([retried, ASK]).merged
    assert "--resume=talk-1" in runner.marked("args") and not continued(program)
    told = (runner.marks / "stdin").read_text()
    assert "It broke" in told and "Mend the roof" in told


@pytest.mark.parametrize("mapped", [False, True])
def test_resuming_after_a_kill_continues_the_conversation(runner, repo, claude, mapped):
    program = claude(
        prints(BEGUN, then=f"echo half > half.txt; echo x > $MARKS/in; {until('go')}"), WORKS
    )
    file = runner.file(runner.map_over("a", ASK) if mapped else [ASK])
    with runner.started("run", file):
        runner.wait_for("in")
        item = [0] if mapped else []
        wait_until(lambda: run_conversation(Project(repo.path), runner.latest.id, *item))
    assert runner.resume().merged
    assert continued(program) and "half.txt" in runner.files


def test_the_conversation_of_a_killed_run_can_be_sent_to(runner, repo, claude):
    program = claude(prints(BEGUN, then=f"echo x > $MARKS/in; {until('go')}"), WORKS)
    with runner.started("run", runner.file([ASK])):
        runner.wait_for("in")
        wait_until(lambda: run_conversation(Project(repo.path), runner.latest.id))
    (runner.marks / "go").touch()
    repo.ramet("send", runner.latest.worktree_name, "Go on", "--wait")
    assert calls(program) == 2 and continued(program)


def test_a_kept_worktree_keeps_its_conversation(runner, repo, claude):
    program = claude(WORKS)
    run, project = runner.run([ASK], merge=False), Project(repo.path)
    agent = agent_of(project, find_worktree(project, run.worktree_name))
    assert (agent.name, agent.conversation, agent.state) == ("claude", "talk-1", "done")
    repo.ramet("send", run.worktree_name, "Now the door", "--wait")
    assert continued(program) and program.with_name("stdin").read_text() == "Now the door"
    repo.ramet("merge", run.worktree_name)
    assert len(runner.files) == 2


@pytest.mark.parametrize("attempts", [None, 2])
def test_the_conversation_of_the_only_job_or_its_chosen_attempt_goes_on(
    runner, repo, claude, attempts
):
    larger = prints(
        BEGUN | {"session_id": "talk-2"}, CLAUDE_DONE, then=f"seq 9 > a.txt && {COMMIT} More"
    )
    program = claude(*([WORKS, larger, WORKS] if attempts else [WORKS]))
    workflow = [ASK] if attempts else runner.map_over("a", ASK)
    run = runner.run(workflow, merge=False, attempts=attempts, parallel=1)
    for told_of_move in (True, False):
        repo.ramet("send", run.worktree_name, "Now the door", "--wait")
        told = program.with_name("stdin").read_text()
        assert continued(program) and ("Your files are now in" in told) == told_of_move


def test_the_conversation_of_the_attempt_that_a_person_picks_goes_on(runner, repo, claude):
    class Picky(Questions):
        def pick(self, label, attempts):
            return attempts[1].name

    smaller = prints(BEGUN | {"session_id": "talk-2"}, CLAUDE_DONE, then=f"touch a && {COMMIT} A")
    program = claude(smaller, WORKS)
    run = runner.run([ASK], merge=False, attempts=2, parallel=1, questions=Picky())
    repo.ramet("send", run.worktree_name, "Now the door", "--wait")
    assert calls(program) == 3 and continued(program)


def test_a_run_does_not_resume_under_an_agent_that_is_in_a_turn(runner, repo, claude):
    claude(FAILS, prints(BEGUN, CLAUDE_DONE, then=until("go")), WORKS)
    run = runner.run([ASK])
    repo.ramet("send", run.worktree_name, "Look again")
    with pytest.raises(WorktreeConflict, match="middle of a turn"):
        runner.resume()
    (runner.marks / "go").touch()
    repo.ramet("wait", run.worktree_name)
    assert runner.resume().merged


@pytest.mark.parametrize("mapped", [False, True])
def test_a_used_up_plan_pauses_the_run_and_names_the_time(runner, repo, claude, mapped):
    reset = int(time.time()) + 7200
    program = claude(used_up(reset), WORKS)
    run = runner.run(runner.map_over("a", ASK) if mapped else [ASK], max_cost=5)
    assert (run.status, run.resets_at, run.items.failed, calls(program)) == ("paused", reset, 0, 1)
    assert time.strftime("%H:%M", time.localtime(reset)) in run.error
    assert "--wait-for-reset" in run.hint

    run = runner.resume()
    assert run.merged and run.resets_at is None and continued(program)
    (options,) = Project(repo.path).store.query("SELECT options FROM runs")[0]
    assert json.loads(options)["max_cost"] == 5


@pytest.mark.parametrize("mapped", [False, True])
def test_it_can_wait_for_the_reset(runner, claude, monkeypatch, mapped):
    monkeypatch.setattr(driver, "_SHORTEST_WAIT_SECONDS", 0)
    reset = time.time() + 1.5
    claude(used_up(reset), WORKS)
    workflow = runner.map_over("ab", ASK, max_parallel=1) if mapped else [ASK]
    run = runner.run(workflow, wait_for_reset=True)
    assert (run.status, run.merged) == ("completed", True) and time.time() > reset
    assert len(runner.files) == 1 + mapped and "Waiting until" in runner.said


def test_the_wait_can_be_cancelled(runner, claude):
    claude(used_up(time.time() + 7200))
    cancel = threading.Event()

    def listen(event):
        if "Waiting until" in (event.line or ""):
            cancel.set()

    run = runner.run([ASK], wait_for_reset=True, cancel=cancel, listener=listen)
    assert run.status == "cancelled"


def test_a_detached_run_outlives_its_command(runner, repo):
    script = f"{until('go')}; echo hi > hi.txt"
    with runner.started("exec", "--detach", "-y", "--json", f"shell: {script}") as child:
        assert child.wait() == 0
    assert runner.latest.status == "running"
    assert f"ramet runs logs {runner.latest.id} -f" in (runner.scratch / "output").read_text()
    (runner.marks / "go").touch()
    wait_until(lambda: runner.latest.status != "running")
    assert runner.latest.merged and runner.files == {"hi.txt"}


def test_a_plan_can_be_detached_from_python(runner, repo, claude):
    claude(prints(BEGUN, CLAUDE_DONE, then=f"{until('go')}; echo hi > hi.txt"))
    repo.commit({"tasks.md": "- [ ] T1 Greet\n"})
    assert run_plan(repo.path / "tasks.md", repo.path, merge=True, detach=True).status == "running"
    (runner.marks / "go").touch()
    wait_until(lambda: runner.latest.status != "running")
    assert repo.read("tasks.md") == "- [x] T1 Greet\n" and repo.read("hi.txt") == "hi\n"


def test_a_detached_run_is_refused_cancelled_and_resumed_like_any_other(runner, repo):
    file = runner.file([f"{until('go')}; echo hi > hi.txt; {COMMIT} Hi"])
    with pytest.raises(InvalidInput, match="--cluster"):
        run_workflow(file, repo.path, RunOptions(cluster="local"), detach=True)
    run = run_workflow(file, repo.path, detach=True)
    assert cancel_run(Project(repo.path), run, wait=60).status == "cancelled"
    assert runner.resume(detach=True).status == "running"
    (runner.marks / "go").touch()
    wait_until(lambda: runner.latest.status != "running")
    assert runner.latest.merged
