"""What was released keeps working."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import generate
from ramet.store.database import SCHEMA_VERSION
from ramet.store.migrations import SCHEMA
from support.mcp_client import connect
from support.releases import RELEASES, from_history
from support.repos import RAMET, Checkout, wait_until
from support.serving import Api, serve_command, wait_for_file
from support.trees import assert_healthy, state

HERE = Path(__file__).parent
KILLED_AFTER_A_RENAME = """\
import os, pathlib, ramet.__main__
rename = pathlib.Path.rename
pathlib.Path.rename = lambda *paths: (rename(*paths), os.kill(os.getpid(), 9))
ramet.__main__.main()
"""

every_release = pytest.mark.parametrize("version", RELEASES)


@pytest.fixture
def old(release, version):
    return release(version)


def store_format(repo):
    with closing(sqlite3.connect(repo.path / ".git/ramet/ramet.db")) as db:
        return db.execute("PRAGMA user_version").fetchone()[0]


def kill_halfway(repo, env, *args):
    command = [sys.executable, "-c", KILLED_AFTER_A_RENAME, *args]
    assert subprocess.run(command, cwd=repo.path, env={**os.environ, **env}).returncode == -9


def assert_all_is_well(repo):
    assert repo.ramet_json("doctor")["ok"]
    assert store_format(repo) == SCHEMA_VERSION
    assert_healthy(repo)


def test_the_recorded_surface_is_still_there_and_additions_are_recorded():
    recorded, current = set(generate.SURFACE.read_text().splitlines()), set(generate.surface())
    assert recorded - current == set(), "programs rely on these"
    assert current - recorded == set(), "if these are meant to stay, run scripts/generate.py"


@every_release
def test_the_recorded_surface_has_lost_no_released_line(version):
    released = from_history("show", f"{RELEASES[version]}:tests/product/surface.txt").decode()
    assert set(released.splitlines()) - set(generate.SURFACE.read_text().splitlines()) == set()


def test_every_earlier_format_is_tested():
    assert set(range(1, SCHEMA_VERSION)) <= RELEASES.keys()


@every_release
def test_the_steps_of_a_released_format_are_unchanged(version, old):
    released = Path(old["PYTHONPATH"], "ramet/store/schema", str(version) if version > 1 else "")
    then, now = (
        {file.name: file.read_text() for file in folder.glob("*.sql")}
        for folder in (released, SCHEMA / str(version))
    )
    assert now == then != {}


@pytest.mark.slow
@every_release
def test_a_released_store_opens_whole(version, old, tmp_path):
    script = HERE / f"store_v{version}.py"
    subprocess.run([sys.executable, script, tmp_path], env={**os.environ, **old}, check=True)
    repo = Checkout(tmp_path / "repo")
    spares = {it["path"] for it in repo.ramet_json("pool", "status", env=old)}
    kill_halfway(repo, old, "discard", "halfway")
    assert store_format(repo) == version

    worktrees = {it["name"]: it for it in repo.ramet_json("ls")}
    assert (worktrees["live"]["lock_reason"], worktrees["live"]["ahead"]) == ("in review", 1)
    assert "halfway" not in worktrees
    assert len(spares) == 2
    assert spares <= {it["path"] for it in repo.ramet_json("pool", "status")}

    assert [token["name"] for token in repo.ramet_json("token", "list")] == ["reader"]
    token = (tmp_path / "token").read_text().strip()
    with serve_command(repo.path) as server, Api(server.address.url, token) as api:
        assert "live" in api.names()
        assert api.try_create("b").status_code == 403

    restored = Checkout(repo.ramet("restore", "dropped").stdout.strip())
    assert restored.git("status", "--porcelain") == "MM README.md\n?? draft.txt"
    assert (restored.git("show", ":README.md"), restored.read(".env")) == ("staged", "SECRET=1\n")
    restored = Checkout(repo.ramet("restore", "halfway").stdout.strip())
    assert restored.read("unsaved.txt") == "unsaved\n"

    (tmp_path / "fixed").touch()
    runs = {run["name"]: run["id"] for run in repo.ramet_json("runs", "ls")}
    run = repo.ramet_json("resume", runs["two"], "--retry-failed", "-y")
    assert (run["merged"], run["items"]["successful"]) == (True, 2)
    assert (tmp_path / "gate-ran").exists(), "the trusted gate still runs"
    assert repo.ramet_json("resume", runs["killed"], "-y")["merged"]
    assert (repo.read("first.txt"), repo.read("second.txt")) == ("once\n", "done\n")
    assert_all_is_well(repo)


@every_release
def test_a_released_spare_is_used(repo, old):
    repo.ramet("pool", "fill", 1, env=old)
    (spare,) = repo.ramet_json("pool", "status", env=old)
    with Path(spare["path"], "README.md").open() as file:  # Open, so that its inode is not reused.
        made = Path(repo.ramet_json("new", "a")["path"], "README.md")
        assert made.stat().st_ino == os.fstat(file.fileno()).st_ino
    assert_all_is_well(repo)


@every_release
def test_a_move_that_a_release_left_half_done_is_finished(repo, old):
    tree = Checkout(repo.ramet("new", "a", env=old).stdout.strip())
    tree.write({"unsaved.txt": "unsaved\n"})
    before = state(tree.path)
    kill_halfway(repo, old, "mv", "a", "../moved")
    assert state(repo.ramet("path", "a").stdout.strip()) == before
    assert_all_is_well(repo)


@every_release
def test_a_creation_that_a_release_left_half_done_is_undone(repo, old):
    repo.ramet("pool", "fill", 1, env=old)
    kill_halfway(repo, old, "new", "a")
    assert (repo.ramet_json("ls"), repo.branches) == ([], ["main"])
    assert Checkout(repo.ramet("new", "a").stdout.strip()).read("README.md") == "hello\n"
    assert_all_is_well(repo)


@every_release
def test_a_landing_that_a_release_left_half_done_is_put_right(repo, old):
    repo.commit({"a": "old\n", ".gitattributes": "z filter=kill\n"})
    Checkout(repo.ramet("new", "work", env=old).stdout.strip()).commit({"a": "new\n", "z": "new\n"})
    repo.git("config", "filter.kill.smudge", "kill -9 $(ps -o ppid= -p $PPID) $PPID; cat")
    repo.ramet("merge", "work", env=old, code=-9)
    repo.git("config", "--unset", "filter.kill.smudge")
    assert repo.read("a") == "new\n"
    repo.ramet("ls")
    assert repo.git("status", "--porcelain") == ""
    repo.ramet("merge", "work")
    assert (repo.read("a"), repo.read("z")) == ("new\n", "new\n")
    assert_all_is_well(repo)


every_older_release = pytest.mark.parametrize("version", range(1, SCHEMA_VERSION))


def assert_refused(repo, version, process):
    said = repo.ramet("ls", code=1).stderr
    assert f"while an older Ramet is using it (process {process.pid})" in said
    assert store_format(repo) == version


@pytest.mark.slow
@every_older_release
@pytest.mark.parametrize("work", ["run", "landing"])
def test_no_upgrade_happens_under_an_older_ramet_at_work(repo, version, old, work, tmp_path):
    pause = f"touch {tmp_path}/started; {wait_for_file(tmp_path / 'go')}"
    if work == "run":
        command = ["exec", "-y", f"shell: {pause}; echo work > work.txt"]
    else:
        Checkout(repo.ramet("new", "a", env=old).stdout.strip()).commit({"work.txt": "work\n"})
        command = ["merge", "a", "--gate", pause]
    with subprocess.Popen([*RAMET, *command], cwd=repo.path, env={**os.environ, **old}) as process:
        try:
            wait_until((tmp_path / "started").exists)
            assert_refused(repo, version, process)
        finally:
            (tmp_path / "go").touch()
    assert (process.returncode, repo.read("work.txt")) == (0, "work\n")
    assert_all_is_well(repo)


@pytest.mark.slow
@every_older_release
def test_no_upgrade_happens_under_an_idle_older_server(repo, version, old):
    env = {**old, "RAMET_API_KEY": "key-for-tests"}
    with serve_command(repo.path, env=env) as server, Api(server.address.url) as api:
        assert_refused(repo, version, server)
        api.create("a")
    assert [it["name"] for it in repo.ramet_json("ls")] == ["a"]
    assert_all_is_well(repo)


@pytest.mark.slow
@every_older_release
def test_an_idle_older_mcp_server_refuses_the_upgraded_store(repo, version, old, monkeypatch):
    """It connects anew for each call, so between calls there is nothing to wait for."""
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", old["PYTHONPATH"])
        with connect(repo.path) as call:
            patch.undo()
            call("list")
            assert store_format(repo) == version
            repo.ramet("new", "a")
            refusal = call("cleanup", ok=False, worktree_path="a")
    assert refusal["error"].startswith("A newer Ramet wrote")
    assert [it["name"] for it in repo.ramet_json("ls")] == ["a"]
    assert_all_is_well(repo)
