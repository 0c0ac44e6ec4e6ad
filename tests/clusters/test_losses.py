"""Whatever stops, the remote processes stop too, and every item lands exactly once."""

import signal
from contextlib import contextmanager

import dask.config
import pytest

from support.repos import wait_until
from support.runs import COMMIT, WRITE_ITEM, is_alive, until

APPEND = f'echo once >> "${{item}}.txt" && {COMMIT} "Add ${{item}}"'
HOLD = f'echo "$WORKER:$$" >> "$MARKS/held"; {until("go")}'


@contextmanager
def holding(runner, cluster, items, *options, held=1):
    """The command, and the worker and process of each item that is held after its commit."""
    file = runner.file(runner.map_over(items, APPEND, HOLD))
    with runner.started("run", file, "-y", "--cluster", cluster.address, *options) as child:
        yield child, dict(mark.split(":") for mark in runner.wait_for("held", held))


def assert_stopped(steps):
    wait_until(lambda: not any(map(is_alive, steps.values())), 45)


def assert_landed_once(runner, items):
    assert runner.latest.status == "completed"
    assert {name: runner.repo.read(name) for name in runner.files} == {
        f"{item}.txt": "once\n" for item in items
    }
    subjects = runner.repo.git("log", "--no-merges", "--format=%s").split("\n")
    assert sorted(subjects) == [*(f"Add {item}" for item in items), "Start"]
    runner.assert_tidy()


def test_a_killed_workers_item_runs_elsewhere(runner, cluster, repo):
    repo.write({".env": "sent-to-a", ".git/info/exclude": ".env\n"})
    with holding(runner, cluster, "wxyz", "--send", ".env", held=2) as (child, steps):
        cluster.kill("a")
        assert_stopped({"a": steps["a"]})
        assert is_alive(steps["b"])
        (cluster.marks / "go").touch()
        assert child.wait(120) == 0
    assert_landed_once(runner, "wxyz")
    assert "lost the worker a. It will run again." in (runner.scratch / "output").read_text()
    wait_until(lambda: not list(cluster.home("a").glob(".cache/**/sites/*")))


def test_a_worker_that_comes_back_from_silence_lands_nothing(runner, cluster, monkeypatch):
    monkeypatch.setenv("DASK_RAMET__PATIENCE", "6s")
    with holding(runner, cluster, "x") as (child, steps):
        frozen = cluster.process(*steps)
        frozen.suspend()
        try:
            runner.wait_for("held", 2)
        finally:
            frozen.resume()
        assert_stopped(steps)
        (cluster.marks / "go").touch()
        assert child.wait(120) == 0
    assert_landed_once(runner, "x")


def test_ctrl_c_stops_the_steps_and_brings_their_work_back(runner, cluster):
    with holding(runner, cluster, "xyz", held=2) as (child, steps):
        child.send_signal(signal.SIGINT)
        assert child.wait(120) == 130
    assert not any(map(is_alive, steps.values()))
    assert set(runner.statuses(runner.latest).values()) == {"pending"}
    assert len(runner.repo.ramet_json("restore")) == 2
    (cluster.marks / "go").touch()
    runner.resume()
    assert_landed_once(runner, "xyz")


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "silent"])
def test_steps_stop_by_themselves_when_the_client_is_gone(runner, cluster, monkeypatch, how):
    # A killed client's connection closes, which must be noticed without waiting for silence.
    with monkeypatch.context() as patch:
        patch.setenv("DASK_RAMET__PATIENCE", "6s" if how == signal.SIGSTOP else "1h")
        with holding(runner, cluster, "x") as (child, steps):
            child.send_signal(how)
            assert_stopped(steps)
    (cluster.marks / "go").touch()
    runner.resume()
    assert_landed_once(runner, "x")


def test_a_lost_scheduler_leaves_a_run_that_resume_finishes(runner, own_cluster):
    own_cluster.start_scheduler()
    own_cluster.start_workers("a")
    with holding(runner, own_cluster, "xy") as (child, steps):
        own_cluster.kill("scheduler")
        assert child.wait(120) == 1
    assert "connection to the Dask scheduler" in runner.latest.error
    assert_stopped(steps)
    (runner.marks / "go").touch()
    runner.repo.ramet("resume", "-y", "--cluster", "local")
    assert_landed_once(runner, "xy")


def test_an_item_that_kills_its_workers_is_given_up(runner, own_cluster):
    own_cluster.start_scheduler()
    own_cluster.start_workers("a", "b", "c")
    for name in "abc":
        (runner.marks / name).write_text(str(own_cluster.process(name).pid))
    workflow = runner.map_over("x", 'kill -9 $(cat "$MARKS/$WORKER")')
    run = runner.run(workflow, cluster=own_cluster.address)
    assert "lost its worker 3 times" in runner.items(run)["x"].error

    with dask.config.set({"ramet.patience": "2s"}):
        run = runner.resume(run, retry_failed=True)
    assert "has had no workers for 2s" in run.error


def test_a_worker_that_joins_late_is_checked_too(runner, cluster, home):
    (home / ".config/ramet").mkdir(parents=True)
    (home / ".config/ramet/config.toml").write_text('agent = "x"\nagents.x = ["only-on-some"]\n')
    (cluster.bin / "only-on-some").symlink_to("/bin/true")
    file = runner.file(runner.map_over("xyz", HOLD, {"agent": "Go"}))
    with runner.started("run", file, "--cluster", cluster.address) as child:
        runner.wait_for("held", 2)
        (cluster.bin / "only-on-some").unlink()
        cluster.start_workers("late")
        try:
            assert child.wait(120) == 1
        finally:
            cluster.kill("late")
    assert runner.latest.error.startswith("On the worker late: ")
    assert "there is no program 'only-on-some'" in runner.latest.error


def test_a_timeout_stops_the_step_and_what_it_detached(runner, cluster):
    detached = f"setsid sh -c 'echo $$ >> \"$MARKS/pids\"; {until('go')}' &"
    slow = f'if [ ${{item}} = slow ]; then {detached} echo $$ >> "$MARKS/pids"; {until("go")}; fi'
    workflow = runner.map_over(["slow", "quick"], {"shell": slow, "timeout": 2}, WRITE_ITEM)
    run = runner.run(workflow, cluster=cluster.address)
    assert runner.statuses(run) == {"slow": "failed", "quick": "landed"}
    assert runner.marked("pids")
    assert not any(map(is_alive, runner.marked("pids")))
