import pytest

from support.runs import Runner


@pytest.fixture
def runner(repo, tmp_path, monkeypatch):
    runner = Runner(repo, tmp_path, monkeypatch)
    yield runner
    (runner.marks / "go").touch()  # Lets any step that a failed test left waiting come to an end.
