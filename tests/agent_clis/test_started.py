"""Started agents, with shell scripts as the agents. `test_real_terminals.py` has the real ones."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ramet import (
    InvalidInput,
    NotFound,
    RametError,
    WorktreeConflict,
    WorktreeLimit,
    WorktreeManager,
    files,
    platform,
)
from ramet.agents.live import control
from ramet.agents.live.control import clean_prompt
from ramet.mcp.calls import Call
from ramet.mcp.tools import agents as tools
from ramet.project import Project
from ramet.service import agents
from ramet.service.create import NewRequest, new
from ramet.workflow.runs import run_conversation
from ramet.worktrees import conversations, turns
from support.agents import CLAUDE_DONE, prints
from support.repos import RAMET, Checkout, require, wait_until
from support.serving import running, wait_for_file

SHELL = 'stty -echo; echo ready; while read -r line; do eval "$line"; done'

BEGINS = {"type": "system", "subtype": "init", "session_id": "first"}
ANSWERS = prints(BEGINS, CLAUDE_DONE)


@pytest.fixture
def configure(home):
    def configure(*lines):
        file = home / ".config/ramet/config.toml"
        file.parent.mkdir(parents=True, exist_ok=True)
        commands = {
            "script": ["sh"],
            "echo": ["cat"],
            "shell": ["sh", "-c", SHELL],
            "once": ["sh", "-c", "{prompt}"],
        }
        entries = [f"agents.{name} = {json.dumps(it)}" for name, it in commands.items()]
        file.write_text("\n".join(['agent = "script"', *entries, *lines]))

    configure()
    return configure


@pytest.fixture
def manager(repo, project, configure):
    yield (manager := WorktreeManager(repo.path))
    for worktree in manager.list():
        conversations.stop_agent(project, worktree)


@pytest.fixture
def settled(manager):
    def settled(name="a"):
        status = manager.wait(name, timeout=60)[name]
        if status.headless:
            wait_until(lambda: not manager.agent(name).running)
        return status

    return settled


def test_headless_turns_run_in_order_and_each_is_a_checkpoint(manager, repo, settled, tmp_path):
    manager.start("a", f"until [ -e {tmp_path}/go ]; do sleep .05; done; echo 1 >f", headless=True)
    manager.send("a", "echo 2 >f; echo new >g; git add g; git commit -qm G")
    manager.send("a", "echo 3 >f; echo Finished")
    with pytest.raises(RametError, match="Still working: a"):
        manager.wait("a", timeout=0)
    (tmp_path / "go").touch()
    assert (settled().state, manager.peek("a")) == ("done", "Finished")
    patch = manager.diff("a", turn=True)
    assert "-2\n+3\n" in patch and "new" not in patch

    repo.git("gc", "-q", "--prune=now")
    assert manager.diff("a", turn=True) == patch
    first = manager.restore("a@1")
    assert (Checkout(first.path).read("f"), (first.path / "g").exists()) == ("1\n", False)
    assert Checkout(manager.get("a").path).read("f") == "3\n"
    assert manager.agent(first) is None and manager.agent("a")


def test_checkpoints_are_bounded_and_expire(project, repo, manager, monkeypatch):
    monkeypatch.setattr(turns, "KEPT", 2)
    tree = new(project, NewRequest("a")).worktree
    conversations.record_conversation(project, tree, "script", "id")
    for content in "1233":
        turns.begin(project, tree, content, turns.files_now(project, tree))
        (tree.path / "f").write_text(content)
        turns.end(project, tree, "done", None)
    assert [it.name for it in manager.snapshots()] == ["a@3"]
    assert manager.diff("a", turn=True) == ""
    manager.gc(expire=0)
    assert repo.git("for-each-ref", "refs/ramet") == ""
    with pytest.raises(NotFound, match="no checkpoint"):
        manager.diff("a", turn=True)
    assert manager.agent("a").conversation == "id"

    manager.discard("a")
    manager.gc(expire="1d")
    assert manager.agent(manager.restore("a")).conversation == "id"
    manager.discard("a")
    manager.gc(expire=0, snapshots=True)
    assert project.store.query("SELECT * FROM conversations") == []


def test_a_checkpoint_is_never_mistaken_for_its_removed_worktree(project, manager):
    (manager.create("a").path / "f").write_text("discarded")
    manager.discard("a")
    tree = new(project, NewRequest("a")).worktree
    conversations.record_conversation(project, tree, "script", "id")
    turns.begin(project, tree, "Write", turns.files_now(project, tree))
    (tree.path / "f").write_text("checkpoint")
    turns.end(project, tree, "done", None)
    older = manager.restore("a")
    assert Checkout(older.path).read("f") == "discarded"
    manager.discard(older)

    manager.discard(tree)
    assert manager.agent(manager.restore("a@1")) is None
    restored = manager.restore("a")
    assert manager.agent(restored).conversation == "id"
    assert (restored.branch, restored.path) == (tree.branch, tree.path)


@pytest.mark.parametrize("headless", [True, False])
def test_a_prompt_that_is_too_long_does_not_block_the_queue(manager, settled, headless):
    require("tmux")
    manager.start("a", "x" * 200_000, agent="once", headless=headless)
    assert "too long" in settled().message
    wait_until(lambda: not manager.agent("a").running)
    manager.send("a", "echo Short")
    assert settled().message == "Short"


def test_a_prompt_stays_queued_if_the_program_is_missing(manager, configure, settled, tmp_path):
    (program := tmp_path / "mine").write_text("#!/bin/sh\nexec sh\n")
    program.chmod(0o755)
    configure(f"agents.mine = {json.dumps([str(program)])}")
    vanish = f"until [ -e {tmp_path}/go ]; do sleep .05; done; mv {program} {program}.away"
    tree = manager.start("a", vanish, agent="mine", headless=True)
    manager.send("a", "echo 1 >>f")
    (tmp_path / "go").touch()
    wait_until(lambda: not manager.agent("a").running)
    assert (settled().state, manager.agent("a").queued) == ("failed", 1)
    (tmp_path / "mine.away").rename(program)
    manager.send("a", "echo 2 >>f")
    assert settled().state == "done" and Checkout(tree.path).read("f") == "1\n2\n"


def test_a_live_agent_protects_its_worktree(manager, repo, settled, tmp_path):
    require("tmux")
    work = "echo hi >f; git add f; git commit -qm F; echo 'Go on? [y/n]'; read answer; echo over"
    manager.start("a", work, agent="shell")
    wait_until(lambda: manager.agent("a").state == "waiting")
    assert manager.agent("a").message == "Go on? [y/n]"
    with pytest.raises(WorktreeConflict, match="middle of a turn"):
        manager.merge("a")
    with pytest.raises(WorktreeConflict, match="already running"):
        manager.start("a", "again")
    subprocess.run(["tmux", "-S", (socket := manager.agent("a").socket), "send-keys", "y", "Enter"])
    wait_until(lambda: manager.agent("a").state == "done")
    for action in (manager.remove, manager.discard, lambda it: manager.move(it, tmp_path / "b")):
        with pytest.raises(WorktreeConflict) as refusal:
            action("a")
        assert "ramet stop a" in refusal.value.hint
    assert not manager.gc(older_than=0).removed
    [outcome] = manager.merge("a")
    assert (outcome.removed, repo.read("f")) == (True, "hi\n")
    wait_until(lambda: not os.path.exists(socket))


def test_a_long_line_is_typed_whole(manager, settled):
    require("tmux")
    manager.start("a", f"echo {'é' * 6000} >f", agent="shell")
    assert settled().state == "done"
    assert Checkout(manager.get("a").path).read("f") == "é" * 6000 + "\n"


def test_waiting_for_an_agent_without_hooks_prints_its_screen(manager, repo):
    require("tmux")
    manager.start("a", agent="shell")
    assert repo.ramet("send", "a", "expr 6 '*' 7", "--wait").stdout.split() == ["ready", "42"]


def test_a_command_that_ends_with_its_task_is_started_for_each_prompt(manager, settled):
    require("tmux")
    manager.start("a", "echo 1 >>f", agent="once")
    manager.send("a", "echo 2 >>f; echo Both")
    assert settled().state == "done"
    assert Checkout(manager.get("a").path).read("f") == "1\n2\n"
    manager.send("a", "echo Broken; exit 7")
    assert "exit code 7: Broken" in settled().message


def test_a_killed_keeper_reads_as_stopped_and_loses_no_prompt(manager, project, settled, tmp_path):
    tree = manager.start("a", f"echo $$ >{tmp_path}/pid; echo on; exec sleep 600", headless=True)
    wait_until(lambda: manager.agent("a").queued == 0)
    manager.send("a", "echo 1 >>f")
    orphan = platform.identify(int((tmp_path / "pid").read_text()))
    conversations.signal_keeper(project, tree.uid, signal.SIGKILL)
    assert settled()[1:2] == ("stopped",) and manager.agent("a").queued == 1
    manager.send("a", "echo 2 >>f")
    assert settled().state == "done" and not platform.is_alive(orphan)
    assert Checkout(tree.path).read("f") == "1\n2\n"


@pytest.mark.parametrize("again", ["send", "start"])
def test_an_agent_that_was_cut_off_while_starting_can_go_on(manager, project, settled, again):
    tree = manager.create("a")
    conversations.record_conversation(project, tree, "script", None, state="starting")
    assert manager.agent("a").state == "stopped"
    getattr(manager, again)("a", "echo 1 >f", **({"headless": True} if again == "start" else {}))
    assert settled().state == "done" and Checkout(tree.path).read("f") == "1\n"


@pytest.mark.parametrize("headless", [True, False])
def test_a_keeper_that_dies_at_once_fails_the_start(manager, monkeypatch, settled, headless):
    require("tmux")
    with monkeypatch.context() as patch:
        patch.setattr(control, "_KEEPER", "no_such_module")
        patch.setattr(control, "_START_SECONDS", 86_400)
        with pytest.raises(RametError, match="did not start"):
            manager.start("a", "echo 1 >>f", agent="once", headless=headless)
    assert manager.agent("a").state == "failed"
    manager.send("a", "echo 2 >>f")
    assert settled().state == "done" and Checkout(manager.get("a").path).read("f") == "1\n2\n"


def test_an_agent_that_outlived_its_keeper_is_in_the_way_until_stopped(
    manager, project, repo, settled, tmp_path
):
    prompt = f"echo half >f; echo $$ >{tmp_path}/pid; echo on; exec sleep 600"
    tree = manager.start("a", prompt, headless=True)
    wait_until(lambda: manager.agent("a").queued == 0)
    orphan = platform.identify(int((tmp_path / "pid").read_text()))
    conversations.signal_keeper(project, tree.uid, signal.SIGKILL)
    assert settled().state == "stopped"
    assert "ramet stop a" in repo.ramet("merge", "--all", "--commit", code=1).stderr
    assert repo.ramet_json("sync", "a")[0]["status"] == "skipped"
    repo.ramet("stop", "--all")
    assert not platform.is_alive(orphan) and not (repo.path / "f").exists()


def test_a_headless_agent_outlives_the_program_that_started_it(manager, repo, settled, tmp_path):
    task = f"{wait_for_file(tmp_path / 'go')}; echo 1 >f"
    (tmp_path / "lead.py").write_text(
        f"import ramet, time; ramet.WorktreeManager().start('b', {task!r}, headless=True)\n"
        "print('on', flush=True); time.sleep(600)"
    )
    manager.start("a", f"{sys.executable} {tmp_path}/lead.py", headless=True)
    wait_until(lambda: "on" in manager.peek("a").split())
    manager.stop("a")
    (tmp_path / "go").touch()
    assert settled("b").state == "done" and Checkout(manager.get("b").path).read("f") == "1\n"


@pytest.fixture
def claude(program, home):
    """Configures a stand-in that runs the nth script at its nth call."""

    def claude(*attempts):
        made = program("claude", *attempts)
        Checkout(home).write({".config/ramet/config.toml": f'agents.claude = ["{made}"]'})
        return made

    return claude


def test_a_prompt_stays_queued_if_the_program_fails_as_it_starts(
    manager, claude, settled, tmp_path
):
    claude("echo Bad settings >&2; exit 1", f'cat "$here/stdin" >>{tmp_path}/heard; {ANSWERS}')
    manager.start("a", "one,", headless=True)
    status = settled()
    assert (status.state, status.queued) == ("failed", 1)
    manager.send("a", "two")
    assert settled().state == "done" and (tmp_path / "heard").read_text() == "one,two"


@pytest.mark.parametrize("how", ["moved", "restored"])
def test_an_agent_is_told_of_its_new_folder(manager, repo, claude, settled, tmp_path, how):
    heard = claude(ANSWERS).with_name("stdin")
    former = manager.start("a", "Begin", headless=True).path
    settled()
    if how == "moved":
        now = manager.move("a", tmp_path / "moved")
    else:
        manager.discard("a")
        manager.create("a")
        now = manager.restore("a")
    manager.send(now, "Go on")
    settled(now.name)
    assert heard.read_text() == f"Go on\n\nYour files are now in {now.path}. Do not touch {former}."


def test_send_takes_over_from_a_run_that_was_resumed_and_killed(manager, repo, claude, tmp_path):
    later = prints({**BEGINS, "session_id": "later"}, then=f"echo $$ >{tmp_path}/pid; sleep 600")
    program = claude(ANSWERS, later, ANSWERS)
    (flow := tmp_path / "flow.yml").write_text(
        f"- agent: One\n- shell: test -e {tmp_path}/go\n- agent: Three\n"
    )
    run = repo.ramet_json("run", flow, code=1)
    (tmp_path / "go").touch()
    with running(repo, "resume") as process:
        wait_until(lambda: run_conversation(Project(repo.path), run["id"]).id == "later")
        pid = wait_until(lambda: files.read(tmp_path / "pid"))
        process.kill()
    orphan = platform.identify(int(pid))
    repo.ramet("send", f"session-{run['id']}", "Go on", "--wait")
    assert not platform.is_alive(orphan) and "later" in program.with_name("args").read_text()


def test_stop_ends_what_the_agent_started(manager, tmp_path):
    manager.start("a", f"sleep 600 & echo $! >{tmp_path}/pid; echo on; wait", headless=True)
    wait_until(lambda: "on" in manager.peek("a").split())
    child = platform.identify(int((tmp_path / "pid").read_text()))
    assert manager.stop("a").state == "stopped" and not platform.is_alive(child)


def test_all_covers_the_agents_that_idle_at_their_prompts(manager, repo, settled):
    require("tmux")
    manager.create("plain")
    for name in "ab":
        manager.start(name, f"echo 1 >{name}.txt", agent="shell")
        wait_until((manager.get(name).path / f"{name}.txt").exists)
    assert [it["name"] for it in repo.ramet_json("wait", "--all")] == ["a", "b"]
    assert "text to send is missing" in repo.ramet("send", "a", code=2).stderr
    repo.ramet("merge", "--all", "--commit", "--keep")
    assert (repo.read("a.txt"), repo.read("b.txt")) == ("1\n", "1\n")
    repo.ramet("stop", "--all")
    assert not any(manager.agent(name).running for name in "ab")


def test_notify_and_the_bell_and_harmless_output(manager, repo, configure, settled, tmp_path):
    said = tmp_path / "said"
    configure(f"""notify = 'echo "$RAMET_AGENT_STATE $RAMET_AGENT_MESSAGE" >>{said}'""")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*RAMET, "ls", "--watch"], cwd=repo.path, **pipes) as watch:
        guard = threading.Timer(60, watch.kill)
        guard.start()
        try:
            watch.stdout.readline()
            manager.start("a", r"printf '$(touch x) \033]52;c;aGk=\007'", headless=True)
            assert watch.stderr.read(1) == b"\a"
        finally:
            guard.cancel()
            watch.terminate()
    wait_until(lambda: said.exists() and said.read_text())
    assert said.read_text() == "done $(touch x) \\x1b]52;c;aGk=\\x07\n"
    for command in (["ls"], ["status", "a"], ["peek", "a"], ["wait", "a"]):
        shown = repo.ramet(*command).stdout
        assert "aGk=" in shown and "\x1b" not in shown and "\a" not in shown
    manager.send("a", "exit 3")
    assert "exit code 3" in repo.ramet("wait", "a", code=1).stdout
    wait_until(lambda: "failed" in said.read_text())


def test_the_command_line_takes_any_text(manager, repo):
    started = repo.ramet_json("start", "a", "- please help", "--agent", "echo", "--headless")
    assert {"name", "state", "since", "message", "conversation"} <= started["agent"].keys()
    assert repo.ramet_json("wait", "a")[0]["agent"]["message"] == "- please help"
    assert repo.ramet("send", "a", "--force", "--wait").stdout == "--force\n"
    assert repo.ramet("send", "a", "-", "--wait", stdin="\ufeffa\r\nb\r\n").stdout == "a\nb\n"
    assert "needs a terminal" in repo.ramet("attach", code=2).stderr
    repo.ramet("new", "b")
    assert [it["agent"] and it["agent"]["state"] for it in repo.ramet_json("ls")] == ["done", None]
    assert "ramet start b" in repo.ramet("send", "b", "Hello", code=1).stderr


def test_a_refused_start_makes_no_worktree(manager):
    for prompt, options in ((" \n", {}), ("x" * (1 << 20) + "x", {}), ("Hi", {"agent": "clod"})):
        with pytest.raises(InvalidInput):
            manager.start("a", prompt, **options)
    assert manager.list() == []
    manager.create("a")
    with pytest.raises(InvalidInput, match="exists"):
        manager.start("a", "Hi", base="main")


@pytest.mark.parametrize("how", ["merge", "check"])
def test_work_that_fails_the_gate_can_be_sent_back_as_the_hint_says(manager, repo, settled, how):
    manager.start("a", "Hello", agent="echo", headless=True)
    settled()
    Checkout(manager.get("a").path).commit({"wrong": ""})
    gate = "test ! -e wrong || { echo Not right; exit 1; }"
    told = repo.ramet(how, "a", "--gate", gate, code=1).stderr
    command = told.partition("To send it back: ")[2].replace("ramet sync", "r sync")
    script = f'r() {{ {shlex.join(RAMET)} "$@"; }}; {command.replace("ramet send", "r send")}'
    subprocess.run(["sh", "-c", script], cwd=repo.path, check=True)
    assert re.search("(?s)Fix it: .*Not right", settled().message)


def test_attach_goes_to_the_oldest_question(project):
    for name, state in (("a", "done"), ("b", "waiting"), ("c", "waiting")):
        tree = new(project, NewRequest(name)).worktree
        conversations.record_conversation(project, tree, "script", None, state=state)
        conversations.keeper_lock(project, tree.uid).acquire()
    assert agents.longest_waiting(project).name == "b"


def test_mcp_leads_agents_only_if_the_user_allows_it(manager, repo, configure):
    def call(tool, **arguments):
        return Call(repo.path, lambda line: None).answer(tool, arguments).structured_content

    start = {"name": "a", "prompt": "echo one", "headless": True}
    repo.write({".ramet.toml": "mcp_agents = true"})
    assert call(tools.agent_start, **start)["code"] == "worktree_forbidden"
    configure("mcp_agents = true", "limit = 1")
    assert call(tools.agent_start, **start)["success"]
    assert call(tools.agent_start, **start | {"name": "b"})["code"] == WorktreeLimit.code
    assert call(tools.agent_send, worktree_path="a", text="echo two")["success"]
    [waited] = call(tools.agent_wait, worktree_paths=["a"])["agents"]
    assert waited["agent"]["message"] == "two"
    assert waited["agent"].items() <= repo.ramet_json("status", "a")["agent"].items()
    assert call(tools.agent_stop, worktree_path="a")["success"]


@given(st.text(st.characters(max_codepoint=0xDFFF), min_size=1))
def test_no_prompt_can_press_a_key(text):
    cleaned = clean_prompt(f"{text}.")
    assert not any(ord(it) < 32 or 127 <= ord(it) < 160 for it in cleaned if it not in "\n\t")
    assert clean_prompt(cleaned) == cleaned
