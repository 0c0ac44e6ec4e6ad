"""By default this tries a spread of the points, and `--full-sweep -rP` tries every one.

In between, `--sweep-points 1000` tries each point before which something on disk has changed.
Every scenario runs without the journal. A few also run with it, and with either option all do.
"""

import json
import os
import subprocess
import sys

import pytest

from support.repos import SOURCE_ROOT, require
from support.scenarios import SCENARIOS

MOST_POINTS = {"kill": 12, "disk": 5}
CHANGED_BY_JOURNAL = ("new_from_spare", "rm", "map_run")
ON_A_SMALL_DISK = 'mount -t tmpfs -o size=8m none "$0/disk" && exec "$@"'


def pytest_generate_tests(metafunc):
    option = metafunc.config.getoption
    thorough = option("--full-sweep") or option("--sweep-points")
    watched = SCENARIOS if thorough else CHANGED_BY_JOURNAL
    cases = [*((it, "off") for it in SCENARIOS), *((it, "always") for it in watched)]
    metafunc.parametrize(("scenario", "journal"), cases)


@pytest.mark.parametrize("fault", MOST_POINTS)
def test_the_next_command_recovers(scenario, journal, fault, tmp_path, sockets, request):
    if scenario.endswith("tmux"):
        require("tmux")
    (tmp_path / "disk").mkdir()
    option = request.config.getoption
    most = 0 if option("--full-sweep") else option("--sweep-points") or MOST_POINTS[fault]
    command = [sys.executable, "-m", "support.sweep", scenario, fault, tmp_path, str(most)]
    if fault == "disk":
        require("unshare", "mount")
        if subprocess.run(["unshare", "-rm", "true"]).returncode:
            pytest.skip("missing program: an unshare that may make a mount namespace")
        command = ["unshare", "-rm", "sh", "-c", ON_A_SMALL_DISK, tmp_path, *command]
    env = {**os.environ, "PYTHONPATH": str(SOURCE_ROOT / "tests"), "RAMET_JOURNAL": journal}
    env["TMPDIR"] = str(tmp_path)  # A killed command leaves its temporary folders behind.
    env["TMUX_TMPDIR"] = sockets
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    print(scenario, fault, report)
    assert report["struck"] > report["tried"] / 3
