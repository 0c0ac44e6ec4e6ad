"""Spares that come with their dependencies."""

import os

import pytest

from ramet.worktrees.pool.spares import all_spares
from support.repos import wait_until
from support.trees import assert_healthy


@pytest.fixture
def installs(repo, tmp_path, monkeypatch):
    """A Node.js project with a script for npm. Gives the number of installs so far."""
    record, npm = tmp_path / "installs", tmp_path / "tools/npm"
    npm.parent.mkdir()
    record.touch()
    npm.write_text(
        "#!/bin/sh\ncase $1 in ci|install) ;; *) echo 10.0.0; exit ;; esac\n"
        '[ -z "$FAIL" ] || exit 1\n'
        f'mkdir -p node_modules/dep; echo 1 > node_modules/dep/index.js; echo >> "{record}"\n'
    )
    npm.chmod(0o755)
    monkeypatch.setenv("PATH", f"{npm.parent}:{os.environ['PATH']}")
    repo.commit({"package.json": '{"dependencies": {"dep": "1"}}', "package-lock.json": "{}"})
    return lambda: record.stat().st_size


def _installed(project):
    ready = [it for it in all_spares(project) if it.state == "ready"]
    return [it for it in ready if (it.tree / "node_modules/dep/index.js").exists()]


def test_the_first_worktrees_need_no_install(repo, project, installs):
    repo.ramet("pool", "fill", "1")
    assert installs() == 0
    repo.ramet("pool", "fill", "2", "--setup", "all")
    assert (installs(), len(_installed(project)), len(all_spares(project))) == (2, 2, 2)
    for name in "ab":
        assert repo.ramet_json("new", name, "--setup", "all")["setup"]["skipped"] == ["Node.js"]
    assert installs() == 2
    assert_healthy(repo)


def test_a_failed_install_is_reported_and_keeps_the_spares(repo, project, installs):
    repo.ramet("pool", "fill", "2", "--setup", "all", env={"FAIL": "1"}, code=1)
    assert [it.state for it in all_spares(project)] == ["ready"] * 2
    assert repo.ramet_json("ls") == []


def test_prefill_installs_as_the_setting_says(repo, project, installs):
    repo.ramet("new", "a", "--setup", "none", env={"RAMET_PREFILL": "1", "RAMET_SETUP": "all"})
    assert wait_until(lambda: _installed(project))
