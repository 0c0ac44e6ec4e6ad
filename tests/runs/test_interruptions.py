"""Ctrl-C, SIGTERM, cancelling and kill -9, and what `resume` makes of them."""

import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ramet.errors import NotFound, WorktreeConflict
from ramet.project import Project
from ramet.workflow.runs import cancel_run, list_runs
from support.repos import SHARED, Checkout, wait_until
from support.runs import COMMIT, WRITE_ITEM, is_alive, until

STUBBORN = f'setsid sleep 600 & echo $$ $! >> "$MARKS/pids"; {until("go")}'
STEPS = [
    'echo one >> "$MARKS/ran"; echo one > file',
    f'[ -e "$MARKS/go" ] || {{ {STUBBORN}; }}',
    f"echo two >> file && {COMMIT} File",
]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_stops_the_step_and_the_run_resumes(runner, repo, number):
    with runner.started("run", runner.file(STEPS), "-y") as child:
        pids = runner.wait_for("pids", 2)
        child.send_signal(number)
        assert child.wait(120) == 130

    assert not any(map(is_alive, pids))
    assert runner.latest.status == "interrupted" and (runner.latest.worktree / "file").exists()
    (runner.marks / "go").touch()
    assert runner.resume().merged
    assert repo.read("file") == "one\ntwo\n" and runner.marked("ran") == ["one"]
    runner.assert_tidy()


def test_a_step_that_outlived_a_kill_is_stopped_before_it_runs_again(runner):
    alive = 'for pid in $(cat "$MARKS/pids"); do ps -o stat= -p $pid | grep -v Z; done'
    step = f'if [ -e "$MARKS/pids" ]; then {alive} > "$MARKS/alive"; true; else {STUBBORN}; fi'
    with runner.started("run", runner.file([step])):
        pids = runner.wait_for("pids", 2)
        with pytest.raises(WorktreeConflict):
            runner.resume(runner.latest)

    assert all(map(is_alive, pids)) and runner.latest.status == "interrupted"
    assert runner.resume().status == "completed"
    assert (runner.marks / "alive").read_text() == ""


def test_cancelling_a_killed_run_stops_its_step(runner, repo):
    with runner.started("run", runner.file([STUBBORN])):
        pids = runner.wait_for("pids", 2)

    assert cancel_run(Project(repo.path), runner.latest).status == "cancelled"
    assert not any(map(is_alive, pids))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_item_goes_on_at_its_next_step(runner, repo, number):
    workflow = runner.map_over(
        "abc",
        {"shell": f'echo "${{item}}" >> "$MARKS/ran"; {WRITE_ITEM}; echo kept', "capture": "word"},
        'echo draft > "${item}.md"',
        f'[ "${{item}}" = a ] || [ -e "$MARKS/go" ] || {{ {STUBBORN}; }}',
        f'echo ${{word}} >> "${{item}}.md" && {COMMIT} Finish',
        setup=["echo given > provided"],
        max_parallel=2,
    )
    with runner.started("run", runner.file(workflow), "-y") as child:
        pids = runner.wait_for("pids", 4)
        child.send_signal(number)
        child.wait()
    assert runner.statuses(runner.latest) == {"a": "landed", "b": "pending", "c": "pending"}

    (runner.marks / "go").touch()
    assert runner.resume().merged

    assert not any(map(is_alive, pids)) and sorted(runner.marked("ran")) == ["a", "b", "c"]
    assert [repo.read(f"{item}.md").split() for item in "abc"] == [["draft", "kept"]] * 3
    assert repo.git("rev-list", "--count", "--no-merges", "HEAD") == "7"
    assert not any(item.leftovers for item in runner.items(runner.latest).values())
    runner.assert_tidy()


@pytest.fixture
def killed_map(runner, repo):
    """It has collected the item `a`, and was cancelled after a kill in `b`."""
    wait = f'[ "${{item}}" = a ] || {{ echo $$ > "$MARKS/pids"; {until("go")}; }}'
    workflow = runner.map_over("ab", wait, WRITE_ITEM, max_parallel=1)
    with runner.started("run", runner.file(workflow)):
        runner.wait_for("pids")
        wait_until(lambda: runner.statuses(runner.latest)["a"] == "landed")
    repo.ramet("runs", "cancel", runner.latest.id)
    return runner.latest


def test_a_killed_map_outlasts_cleaning_up(runner, repo, killed_map):
    name = killed_map.worktree_name
    repo.ramet("gc", "--older-than", "0")
    repo.ramet("discard", name)
    repo.ramet("gc", "--expire", "0")
    tree = Checkout(repo.ramet("restore", name).stdout.strip())
    assert "a.txt" in repo.ramet("diff", name, "--stat").stdout

    Path(tree.git("rev-parse", "--git-path", "index.lock")).touch()
    (runner.marks / "go").touch()
    assert runner.resume(killed_map).merged and runner.files == {"a.txt", "b.txt"}


def test_a_killed_maps_work_is_shown_and_not_left_out_of_a_landing(repo, killed_map):
    run, before = killed_map, repo.head
    name, tree = run.worktree_name, Checkout(run.worktree)
    tree.commit({"mine": "1"})
    tree.write({"loose": "1"})

    shown = repo.ramet("diff", name, "--stat").stdout.splitlines()[:-1]
    assert [line.split()[0] for line in shown] == ["a.txt", "loose", "mine"]
    [checked] = repo.ramet_json("check", name, "--gate", "true", code=1)
    assert checked["status"] == "blocked"
    assert f"ramet resume {run.id}" in repo.ramet("merge", name, code=1).stderr
    assert repo.head == before

    subprocess.run(checked["hint"].rpartition(": ")[2], shell=True, check=True)
    repo.ramet("merge", name, "--commit")
    assert repo.git("diff", "--name-only", before).split() == ["a.txt", "loose", "mine"]


def test_an_items_step_that_finishes_after_a_kill_takes_effect_once(runner, repo):
    step = f'echo $$ > "$MARKS/pids"; {until("go")}; echo two >> file && {COMMIT} File'
    with runner.started("run", runner.file(runner.map_over("a", "echo one >> file", step))):
        [pid] = runner.wait_for("pids")
    (runner.marks / "go").touch()
    wait_until(lambda: not is_alive(pid))

    assert runner.resume().merged and repo.read("file") == "one\ntwo\n"


def test_a_run_can_be_followed_and_cancelled_from_another_process(runner, repo):
    with runner.started("run", runner.file([f"echo working; {STUBBORN}"])) as child:
        pids = runner.wait_for("pids", 2)
        with runner.started("runs", "logs", runner.latest.id, "-f") as follower:
            wait_until(lambda: "==> step-1.log" in (runner.scratch / "output").read_text())
            assert repo.ramet_json("runs", "cancel", runner.latest.id)["status"] == "cancelled"
            assert (child.wait(120), follower.wait(120)) == (130, 0)

    assert not any(map(is_alive, pids))


def test_an_event_cancels_a_map(runner):
    cancel = threading.Event()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(runner.run, runner.map_over("a", STUBBORN), cancel=cancel)
        pids = runner.wait_for("pids", 2)
        cancel.set()

    assert running.result().status == "cancelled" and not any(map(is_alive, pids))


def test_two_runs_at_once_both_land(runner):
    meet = 'touch "$MARKS/${item}"; ' + until("a") + "; " + until("c")
    first = runner.file(runner.map_over([], meet, WRITE_ITEM, input="echo a; echo b"), "1.yml")
    second = runner.file(runner.map_over([], meet, WRITE_ITEM, input="echo c; echo d"), "2.yml")
    with runner.started("run", first, "-y") as one, runner.started("run", second, "-y") as other:
        assert (one.wait(120), other.wait(120)) == (0, 0)

    assert runner.files == {"a.txt", "b.txt", "c.txt", "d.txt"}
    runner.assert_tidy()


@pytest.mark.skipif(not SHARED.exists(), reason="Prodigy's workflow files are not here")
def test_prodigys_sequential_workflow_resumes(runner):
    text = (SHARED / "workflows/tests-test-sequential-resume.yml").read_text()
    file = runner.file(text.replace("/tmp/prodigy-resume-test.txt", f"{runner.marks}/steps"))
    waiting = f'touch "$MARKS/asleep"; {until("go")}'
    runner.program("sleep", f'#!/bin/sh\n[ "$1" = 2 ] || exec /bin/sleep "$1"\n'
                   f'if grep -q step2 "$MARKS/steps"; then {waiting}; fi\n')  # fmt: skip
    with runner.started("run", file) as child:
        wait_until((runner.marks / "asleep").exists)
        child.send_signal(signal.SIGINT)
        assert child.wait(120) == 130

    (runner.marks / "go").touch()
    output = runner.repo.ramet("run", "--resume", runner.latest.id, "-y").stderr
    assert "All steps completed!" in output and "Step 1" not in output
    runner.assert_tidy()


# Kills itself just before or after the first git call whose arguments include some words.
_DOOMED = """\
import os, signal, sys
from ramet.__main__ import main
from ramet.git.batch import Batch
from ramet.git.runner import Git

when, *words = sys.argv.pop(1).split()

def doomed(real):
    def call(self, *args, **options):
        fatal = all(any(word in str(arg) for arg in args) for word in words)
        if fatal and when == "before":
            os.kill(os.getpid(), signal.SIGKILL)
        result = real(self, *args, **options)
        if fatal:
            os.kill(os.getpid(), signal.SIGKILL)
        return result
    return call

Git.run, Batch.ask = doomed(Git.run), doomed(Batch.ask)
main()
"""


@pytest.mark.parametrize(
    "moment",
    [
        "before check-ref-format",
        "before update item_1-1",
        "after update /landed commit",
        "before --ff-only",
        "after --ff-only",
        "before --stat-count",
    ],
)
def test_after_a_kill_at_a_git_call_nothing_runs_or_merges_twice(runner, repo, moment):
    mark = 'echo {} >> "$MARKS/ran"'.format
    workflow = runner.map_over(
        ["item-a", "item-b"],
        mark("${item}") + '; echo x >> "${item}"; git add -A',
        {"shell": "git commit -q -m ${item}", "commit_required": True},
        setup=[mark("setup")],
        reduce=[{"shell": mark("reduce") + "; echo x >> total", "auto_commit": True}],
        max_parallel=1,
    )
    command = [sys.executable, "-c", _DOOMED, moment, "run", runner.file(workflow), "-y"]
    killed = subprocess.run(command, cwd=repo.path, capture_output=True, text=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr

    assert runner.resume().merged
    assert runner.marked("ran") == ["setup", "item-a", "item-b", "reduce"]
    assert [repo.read(name) for name in ("item-a", "item-b", "total")] == ["x\n"] * 3
    assert repo.git("rev-list", "--count", "HEAD") == "4"
    assert len(list_runs(Project(repo.path))) == 1
    with pytest.raises(NotFound):
        runner.resume()
    runner.assert_tidy()
