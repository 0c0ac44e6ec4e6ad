from contextlib import closing

import dask.config
import pytest

from support.clusters import DaskCluster
from support.runs import Runner


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    with closing(DaskCluster(folder, tmp_path_factory.getbasetemp())) as cluster:
        cluster.start_scheduler()
        yield cluster


@pytest.fixture
def cluster(shared_cluster, monkeypatch):
    """With the workers `a` and `b`, of one thread each. A test may kill them."""
    for file in (*shared_cluster.marks.iterdir(), *shared_cluster.bin.iterdir()):
        file.unlink()
    shared_cluster.start_workers("a", "b")
    # On a loaded machine, a new worker may take long over its first answer.
    monkeypatch.setenv("DASK_RAMET__CONNECT_TIMEOUT", "60s")
    with dask.config.set({"ramet.connect-timeout": "60s"}):
        yield shared_cluster


@pytest.fixture
def own_cluster(tmp_path):
    """Nothing of it runs yet."""
    with closing(DaskCluster(tmp_path / "cluster", tmp_path)) as cluster:
        yield cluster


@pytest.fixture
def runner(repo, tmp_path, monkeypatch, request):
    """Its marks are those of the test's cluster, if it has one."""
    runner = Runner(repo, tmp_path, monkeypatch)
    for name in {"cluster", "own_cluster"}.intersection(request.fixturenames):
        runner.marks = request.getfixturevalue(name).marks
        monkeypatch.setenv("MARKS", str(runner.marks))
    yield runner
    (runner.marks / "go").touch()  # Lets any step that a failed test left waiting come to an end.
