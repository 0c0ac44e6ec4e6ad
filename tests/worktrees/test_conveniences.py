"""Several names at once, comparing two worktrees, the picker and the pager."""

import os
import pty
import select
import shlex
import subprocess

import pytest

from ramet import WorktreeManager
from support.landing import with_remote
from support.repos import RAMET, Checkout


@pytest.fixture
def trees(repo):
    manager = WorktreeManager(repo.path)
    return {name: Checkout(manager.create(name).path) for name in ("one", "two", "three")}


def on_terminal(repo, *args, prompt=None, keys=b"", **env):
    """What the command shows on a terminal. The keys are typed once the prompt is there."""
    master, slave = pty.openpty()
    child = subprocess.Popen(
        [*RAMET, *args], cwd=repo.path, stdin=slave, stdout=slave, stderr=slave,
        env={**os.environ, "TERM": "xterm", "LINES": "20", "PROMPT_TOOLKIT_NO_CPR": "1", **env},
    )  # fmt: skip
    os.close(slave)
    shown = b""
    try:
        while select.select([master], [], [], 120)[0] and (chunk := os.read(master, 4096)):
            shown += chunk
            if prompt and prompt in shown:
                prompt = None
                os.write(master, keys)
    except OSError:  # Linux's way of saying that the other side has closed.
        child.wait()
    finally:
        child.kill()
        child.wait()
        os.close(master)
    return shown.decode()


def test_one_that_is_refused_stays_and_the_others_go(repo, trees):
    trees["two"].write({"unsaved": "x"})
    repo.ramet("rm", "one", "typo", code=1)
    results = trees["one"].ramet_json("rm", "one", "two", "three", "three", code=1)
    assert {it["name"]: it["error"] and it["error"]["code"] for it in results} == {
        "one": None,
        "two": "worktree_dirty",
        "three": None,
    }
    assert isinstance(repo.ramet_json("discard", "two"), dict)
    assert repo.branches == ["main"]


def test_two_worktrees_are_compared_with_their_uncommitted_work(repo, trees):
    trees["one"].commit({"same": "x\n", "differs": "first\n"})
    trees["two"].write({"same": "x\n", "differs": "second\n"})
    patch = repo.ramet("diff", "one", "two").stdout
    assert "-first\n+second\n" in patch and "same" not in patch
    assert WorktreeManager(repo.path).diff("one", "two") == patch


def test_a_setting_gives_the_default_strategy(repo, trees):
    for name, tree in trees.items():
        tree.commit({name: "1\n"})
        tree.commit({name: "2\n"})
    before, setting = repo.head, {"RAMET_STRATEGY": "squash"}
    repo.ramet("merge", "one", env=setting)
    assert repo.git("rev-list", "--count", f"{before}..") == "1"
    repo.ramet("merge", "two", "--merge", env=setting)
    assert repo.git("rev-list", "--count", f"{before}..") == "4"


def test_a_missing_name_is_picked_on_a_terminal_and_an_error_elsewhere(repo, trees):
    assert "Missing argument" in repo.ramet("path", code=2).stderr
    shown = on_terminal(repo, "path", prompt=b"three", keys=b"thr\r")
    assert str(trees["three"].path) in shown
    on_terminal(repo, "rm", prompt=b"three", keys=b" \x1b[B \r")
    assert len(WorktreeManager(repo.path).list()) == 1


def test_mv_and_send_ask_for_the_name_if_their_one_argument_is_none(repo, trees, tmp_path):
    on_terminal(repo, "mv", str(tmp_path / "moved"), prompt=b"three", keys=b"two\r")
    manager = WorktreeManager(repo.path)
    assert manager.get("two").path == tmp_path / "moved"
    assert "Missing argument" in on_terminal(repo, "mv", "one")
    repo.write({".ramet.toml": "agents.echo = ['cat']"})
    repo.ramet("trust")
    manager.start("three", agent="echo", headless=True)
    shown = on_terminal(repo, "send", "Hello", "--wait", prompt=b"three", keys=b"\r")
    assert manager.agent("three").message == "Hello" and "wt/one" not in shown


def test_an_attempt_can_be_read_before_it_is_picked(repo):
    step = "shell: echo try-$RAMET_ATTEMPT > a.txt && git add a.txt && git commit -qm Try"
    shown = on_terminal(
        repo, "exec", step, "--attempts", "2", prompt=b"Which one", keys=b"v2\n2\nm\n",
        GIT_PAGER="cat", PAGER="cat", NO_COLOR="1",
    )  # fmt: skip
    assert "+try-2" in shown and "+try-1" not in shown and "SCORE" not in shown
    assert repo.read("a.txt") == "try-2\n"


def test_ls_points_to_a_run_that_was_cut_off(repo, tmp_path):
    (tmp_path / "killed.yml").write_text("- shell: kill -9 $(cat ~/pid)\n")
    script = f"echo $$ > ~/pid; exec {shlex.join(RAMET)} run {tmp_path}/killed.yml"
    subprocess.run(["sh", "-c", script], cwd=repo.path, stdin=subprocess.DEVNULL)
    [run] = repo.ramet_json("runs")
    assert f"is interrupted. To go on: ramet resume {run['id']}" in on_terminal(repo, "ls")


def test_ls_fits_the_terminal_and_a_pipe_gets_every_column(repo):
    WorktreeManager(repo.path).create("fix-the-parsing-of-options", lock=True)
    header, row = on_terminal(repo, "ls", COLUMNS="80").splitlines()
    assert len(header) <= 80 and "locked" in row and "RUN" not in header
    assert "BRANCH" in on_terminal(repo, "ls", COLUMNS="120")
    assert {"BRANCH", "RUN"} < set(repo.ramet("ls", env={"COLUMNS": "80"}).stdout.split())


def test_merge_offers_to_fast_forward_a_target_that_is_behind(repo, trees):
    colleague = with_remote(repo)
    colleague.commit({"theirs": "1\n"})
    colleague.git("push", "-q")
    repo.git("fetch", "-q")
    trees["one"].commit({"one": "1\n"})
    repo.write({"theirs": "unsaved\n"})
    shown = on_terminal(repo, "merge", "one", prompt=b"first?", keys=b"\r")
    assert "would overwrite" in shown and repo.read("theirs") == "unsaved\n"
    (repo.path / "theirs").unlink()
    assert "Landed one" in on_terminal(repo, "merge", "one", prompt=b"first?", keys=b"\r")
    assert repo.git("rev-list", "main..origin/main") == "" and repo.read("theirs") == "1\n"


def test_only_long_output_is_paged(repo, trees):
    trees["one"].write({"long": "line\n" * 50})
    trees["two"].write({"short": "line\n"})
    pager = {"GIT_PAGER": "sed s/^/paged:/"}
    assert on_terminal(repo, "diff", "one", **pager).count("paged:") > 50
    assert "paged:" not in on_terminal(repo, "diff", "two", **pager)
    assert on_terminal(repo, "diff", "one", GIT_PAGER="no-such-pager").count("line") == 50
    repo.ramet("exec", "seq 50")
    assert on_terminal(repo, "runs", "logs", **pager).count("paged:") > 50


@pytest.mark.parametrize("diverged", [False, True])
def test_merge_speaks_of_a_target_that_lacks_fetched_commits(repo, diverged):
    colleague = with_remote(repo)
    colleague.commit({"theirs": ""})
    colleague.git("push", "-q")
    repo.git("fetch", "-q")
    if diverged:
        repo.commit({"mine": ""})
    Checkout(repo.ramet("new", "a").stdout.strip()).commit({"work": ""})
    shown = on_terminal(repo, "merge", "a", prompt=b"first?", keys=b"y\n")
    assert ("main and origin/main have diverged" in shown) == diverged
    assert ((repo.path / "theirs").exists(), (repo.path / "work").exists()) == (not diverged, True)
