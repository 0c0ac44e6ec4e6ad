"""What cannot work is refused before any item starts."""

import socket

import dask.config
import pytest

from ramet.version import __version__
from support.repos import Checkout, require
from support.runs import WRITE_ITEM

STARTED = 'touch "$MARKS/started"'


@pytest.fixture
def nowhere(monkeypatch):
    """The address of a port that is ours, and on which nothing listens."""
    monkeypatch.setenv("DASK_RAMET__CONNECT_TIMEOUT", "0.5s")
    with socket.socket() as port, dask.config.set({"ramet.connect-timeout": "0.5s"}):
        port.bind(("127.0.0.1", 0))
        yield f"tcp://127.0.0.1:{port.getsockname()[1]}"


def refusal(runner, address, *steps, more=None, **options):
    run = runner.run(
        runner.map_over("a", STARTED, *steps) | (more or {}), cluster=address, **options
    )
    assert run.status == "failed"
    assert [item.attempts for item in runner.items(run).values()] == [0]
    assert not (runner.marks / "started").exists()
    return f"{run.error} {run.hint}"


def test_an_unreachable_scheduler(runner, nowhere):
    file = runner.file(runner.map_over("a", WRITE_ITEM))
    said = runner.repo.ramet("run", file, "-y", "--cluster", nowhere, code=1).stderr
    assert f"Cannot reach a Dask scheduler at {nowhere}" in said
    assert "ramet resume" in said


def test_an_address_that_is_none(runner):
    assert "Cannot reach a Dask scheduler at nonsense://" in refusal(runner, "nonsense://")


def test_a_worker_with_another_version(runner, cluster):
    def set_version(version, dask_worker):
        import ramet.version

        if dask_worker.name == "b":
            ramet.version.__version__ = version

    def claim(version):
        with cluster.client() as client:
            client.run(set_version, version)

    claim("0.0.1")
    try:
        assert "The worker b has Ramet 0.0.1, and this is" in refusal(runner, cluster.address)
    finally:
        claim(__version__)


def test_a_worker_without_the_agent(runner, cluster, home):
    runner.program("only-here", "#!/bin/sh\n")
    (home / ".config/ramet").mkdir(parents=True)
    (home / ".config/ramet/config.toml").write_text('[agents]\nmine = ["only-here"]\n')
    said = refusal(runner, cluster.address, {"agent": "Go"}, agent="mine")
    assert said.startswith("On the worker ")
    assert "there is no program 'only-here'" in said


def test_a_secret_that_the_items_need(runner, cluster, monkeypatch):
    monkeypatch.setenv("TOKEN", "secret-token")
    secrets = {"secrets": {"TOKEN": {"provider": "env", "key": "TOKEN"}}}
    assert "Add --send TOKEN" in refusal(runner, cluster.address, "echo $TOKEN", more=secrets)


def test_a_workers_own_value_stands_in_for_a_secret(runner, cluster, monkeypatch):
    monkeypatch.setenv("WORKER", "secret-token")
    secrets = {"secrets": {"WORKER": {"provider": "env", "key": "WORKER"}}}
    step = 'echo $WORKER | tee "$MARKS/value"'
    run = runner.run(runner.map_over("1", step) | secrets, cluster=cluster.address)
    assert runner.marked("value") in (["a"], ["b"])
    assert runner.items(run)["1"].output.strip() == "***"


def test_a_filter_that_workers_lack(runner, cluster, repo):
    repo.git("config", "filter.upper.clean", "tr a-z A-Z")
    repo.commit({".gitattributes": "*.up filter=upper\n", "a.up": "A\n"})
    assert "The git filter 'upper'" in refusal(runner, cluster.address)


@pytest.mark.parametrize("name", [".evn", "../items.json", ".git/config"])
def test_sending_what_is_not_there(runner, nowhere, name):
    assert f"--send {name} is neither" in refusal(runner, nowhere, send=(name,))


def test_lfs(runner, repo, nowhere):
    require("git-lfs")
    repo.git("lfs", "install", "--local")
    repo.commit({".gitattributes": "*.psd filter=lfs -text\n", "art/a.psd": "picture"})
    assert "LFS files cannot travel to a cluster: art/a.psd" in refusal(runner, nowhere)


def test_submodules(runner, repo, tmp_path, nowhere, monkeypatch):
    repo.git("submodule", "add", "-q", Checkout.init(tmp_path / "library").path, "library")
    repo.git("commit", "-qm", "Add the library")
    assert "Submodules cannot travel to a cluster: library" in refusal(runner, nowhere)
    monkeypatch.setenv("RAMET_SUBMODULES", "false")
    assert "Cannot reach" in refusal(runner, nowhere)


def test_a_partial_clone(runner, repo, tmp_path, nowhere):
    repo.commit({"README.md": "newer\n"})
    repo.git("config", "uploadpack.allowFilter", "true")
    repo.git("clone", "-q", "--filter=blob:none", f"file://{repo.path}", tmp_path / "partial")
    runner.repo = Checkout(tmp_path / "partial")
    assert "A partial clone cannot travel" in refusal(runner, nowhere)
