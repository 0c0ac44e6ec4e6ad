import os
import sys

import pytest

from ramet import platform
from ramet.platform import linux
from support import macos
from support.runs import Runner


@pytest.fixture(params=["this system", "simulated macOS"])
def either_side(request, monkeypatch):
    if request.param == "simulated macOS":
        if sys.platform != "linux" or not platform.shows_environments():
            pytest.skip("the macOS side is in use already")
        macos.simulate(monkeypatch.setattr)


@pytest.fixture
def signalled(monkeypatch):
    """The pids that were to be signalled. Only this test's own processes really are."""
    pids, kill = [], os.kill
    home = os.environ["HOME"]

    def record(pid, number):
        pids.append(pid)
        if pid > 0 and (sys.platform != "linux" or linux.variable(pid, "HOME") == home):
            kill(pid, number)

    monkeypatch.setattr(os, "kill", record)
    return pids


@pytest.fixture
def runner(repo, tmp_path, monkeypatch):
    runner = Runner(repo, tmp_path, monkeypatch)
    yield runner
    (runner.marks / "go").touch()
