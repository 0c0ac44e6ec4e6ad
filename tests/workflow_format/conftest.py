import pytest

from support.steps import Bench, Programs


@pytest.fixture
def programs(home, monkeypatch):
    return Programs(home, monkeypatch)


@pytest.fixture
def bench(repo, project, programs, tmp_path):
    return Bench(repo, project, tmp_path)
