"""`ramet check`, the passes that it records, and the machine's gate slots."""

import shlex
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ramet import InvalidInput, WorktreeManager
from ramet.landing import passes
from ramet.landing.gate import Gate
from ramet.landing.slots import gate_slot
from ramet.service.auto_check import check_soon
from ramet.service.events import follow
from ramet.service.merge import CheckRequest, MergeRequest, check_worktrees, merge_worktrees
from ramet.service.status import latest_checks
from support.landing import files_of, script, worktree
from support.repos import RAMET, wait_until


@pytest.fixture
def runs(tmp_path):
    """How often the configured gate has run."""
    (tmp_path / "runs").touch()
    return lambda: len((tmp_path / "runs").read_text())


@pytest.fixture
def gated(project, tmp_path, runs):
    return project.variant(gate=f"echo >> {tmp_path}/runs; ! ls bad* 2>/dev/null")


def check(project, made, **options):
    return check_worktrees(project, CheckRequest([made], **options))[0]


def merge(project, made, **options):
    return merge_worktrees(project, MergeRequest([made], **options))[0]


def state(project, made):
    return latest_checks(project, [made])[0].state


@pytest.mark.parametrize("strategy", ["merge", "squash", "rebase"])
def test_a_landing_reuses_the_pass_and_says_so(repo, gated, runs, messages, strategy):
    made, tree = worktree(gated, "a", {"a": "a\n"})
    tree.write({"loose": "uncommitted\n"})
    tip = repo.commit({"other": "x\n"})
    assert check(gated, made).status == state(gated, made) == "passed"
    assert (repo.head, tree.git("status", "-s")) == (tip, "?? loose")
    assert check(gated, made).reused
    assert merge(gated, made, commit=True, strategy=strategy).status == "landed"
    assert (runs(), files_of(repo)) == (1, {"README.md", "a", "loose", "other"})
    assert "is not run again" in messages[-1]


@pytest.mark.parametrize("change", ["work", "target", "local file", "program", "age"])
def test_a_pass_does_not_outlive_what_it_stood_for(repo, gated, runs, tmp_path, change):
    repo.commit({".gitignore": ".env\n"})
    repo.write({".env": "A=1\n"})
    tool = script(tmp_path / "tool", "true")
    gated = gated.variant(gate=f"{tool} && {gated.settings.gate}")
    made, tree = worktree(gated, "a", {"a": "a\n"})
    check(gated, made)
    {
        "work": lambda: tree.commit({"a": "b\n"}),
        "target": lambda: repo.commit({"other": "x\n"}),
        "local file": lambda: repo.write({".env": "A=2\n"}),
        "program": lambda: script(tool, "true # newer"),
        "age": lambda: gated.store.execute("UPDATE gate_passes SET passed_at = 1"),
    }[change]()
    assert state(gated, made) == "stale"
    assert (merge(gated, made).status, runs()) == ("landed", 2)


def test_a_pass_of_another_command_or_set_up_is_not_reused(repo, gated, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(script(tmp_path / "bin/npm", "exit 1").parent), prepend=":")
    bad, _ = worktree(gated, "bad", {"bad": "x\n"})
    assert check(gated, bad, gate="true").status == "passed"
    assert merge(gated, bad).status == "rejected"
    node, _ = worktree(gated, "node", {"package.json": '{"dependencies": {"a": "1"}}'})
    assert check(gated, node, setup="none").status == "passed"
    assert "did not install" in merge(gated, node).message


def test_a_later_failure_withdraws_the_pass(project, tmp_path):
    project = project.variant(gate=f"! test -e a || ! test -e {tmp_path}/broken")
    made, _ = worktree(project, "a", {"a": "a\n"})
    assert check(project, made).ok
    (tmp_path / "broken").touch()
    assert check(project, made, again=True).status == "failed"
    assert merge(project, made).status == "rejected"


def test_passes_are_bounded(project, monkeypatch):
    monkeypatch.setattr(passes, "MOST_PASSES", 2)
    for number in range(4):
        passes.record_pass(
            project, str(number), passes.Pass(time.time() - 9 + number, [], [], [], "")
        )
    assert [key for (key,) in project.store.query("SELECT key FROM gate_passes ORDER BY 1")] == [
        "2",
        "3",
    ]


def test_the_command_shows_each_result_and_ls_remembers(repo, project):
    worktree(project, "good", {"good": "x\n"})
    worktree(project, "bad", {"bad": "x\n"})
    worktree(project, "clash", {"README.md": "theirs\n"})
    worktree(project, "idle")
    repo.commit({"README.md": "ours\n"})
    with pytest.raises(InvalidInput, match="no gate"):
        WorktreeManager(repo.path).check("good")
    done = repo.ramet("check", "--all", "--gate", "! ls bad", code=1)
    assert "good passes the gate" in done.stdout
    assert "  | bad\n" in done.stderr
    states = {it["name"]: it["check"]["state"] for it in repo.ramet_json("ls")}
    assert states == {"good": "passed", "bad": "failed", "clash": "conflict", "idle": "empty"}
    assert "CHECK" in repo.ramet("ls").stdout


def test_a_landing_waits_for_a_running_check_of_the_same_tree(gated, runs, messages, tmp_path):
    gated = gated.variant(
        gate=f"{gated.settings.gate}; until test -e {tmp_path}/go; do sleep .05; done"
    )
    made, _ = worktree(gated, "a", {"a": "a\n"})
    with ThreadPoolExecutor() as pool:
        try:
            checking = pool.submit(check, gated, made)
            wait_until(runs)
            assert state(gated, made) == "running"
            landing = pool.submit(merge, gated, made)
            wait_until(lambda: any("Waiting for a check" in line for line in messages))
        finally:
            (tmp_path / "go").touch()
    assert (checking.result().status, landing.result().status, runs()) == ("passed", "landed", 1)


def test_a_gate_waits_for_a_slot(repo, gated, runs, messages):
    one = gated.variant(gate_slots=1)
    with ThreadPoolExecutor() as pool, Gate(one, one.settings.gate) as gate:
        with gate_slot(one, "another", threading.Event()):
            verdict = pool.submit(gate.check, repo.head)
            wait_until(lambda: any("Waiting for a turn" in line for line in messages))
            assert runs() == 0
        assert verdict.result().passed


@pytest.mark.parametrize("prefix", ["", "env -u RAMET_IN_GATE"])
def test_a_gate_that_runs_ramet_does_not_wait_for_itself(repo, project, monkeypatch, prefix):
    monkeypatch.setenv("RAMET_GATE_SLOTS", "1")
    worktree(project, "a", {"a": "a\n"})
    inner = f"{prefix} {shlex.join(RAMET)} check a --gate true -p {repo.path}"
    with Gate(project.variant(gate_slots=1, gate_timeout=120), inner) as gate:
        assert gate.check(repo.head).passed


def test_auto_check_checks_in_the_background(repo, project, monkeypatch):
    made, _ = worktree(project, "a", {"a": "a\n"})
    monkeypatch.setenv("RAMET_GATE", "test -e a")
    monkeypatch.setenv("RAMET_AUTO_CHECK", "true")
    check_soon(project, made)
    wait_until(lambda: (it := latest_checks(project, [made])[0]) and it.state == "passed")


def test_another_process_can_follow_a_landing(project):
    made, _ = worktree(project, "a", {"a": "a\n"})
    merge(project, made, gate="echo testing; ! test -e a")
    events = [it for it in follow(project, 0, until=lambda: True) if "worktree" not in it.kind]
    assert [it.kind for it in events[:4]] == [
        "landing.start",
        "gate.start",
        "gate.output",
        "gate.end",
    ]
    assert events[2].text == "testing\n"
    assert (events[-1].name, events[-1].outcome["status"]) == ("a", "rejected")


@pytest.mark.parametrize("gate", ['"$HOME"/gate.sh', "${HOME}/gate.sh", "sh ~/gate.sh"])
def test_a_pass_ends_when_the_gates_script_changes(project, home, gate):
    def write(body):
        script(home / "gate.sh", body).chmod(0o644 if gate.startswith("sh") else 0o755)

    made, _ = worktree(project, "a", {"a": "a\n"})
    write("true")
    assert check(project, made, gate=gate).ok and check(project, made, gate=gate).reused
    write("test ! -e a")
    assert merge(project, made, gate=gate).status == "rejected"
