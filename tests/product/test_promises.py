"""What was released keeps working."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import generate
from ramet.store.database import SCHEMA_VERSION
from support.repos import SOURCE_ROOT, Checkout
from support.trees import assert_healthy

HERE = Path(__file__).parent


def test_the_recorded_surface_is_still_there_and_additions_are_recorded():
    recorded, current = set(generate.SURFACE.read_text().splitlines()), set(generate.surface())
    assert recorded - current == set(), "programs rely on these"
    assert current - recorded == set(), "if these are meant to stay, run scripts/generate.py"


def released_source(version, into):
    """The source as it was when that format was released; today's where there is no history."""
    history = Checkout(SOURCE_ROOT)
    marker = HERE / f"store_v{version}.released"
    commit = history.git("log", "-1", "--format=%H", "--", marker, check=False)
    if not commit:
        return SOURCE_ROOT / "src"
    history.git("archive", "--output", into / "released.tar", commit, "src")
    subprocess.run(["tar", "xf", "released.tar"], cwd=into, check=True)
    return into / "src"


@pytest.mark.parametrize("version", range(1, SCHEMA_VERSION + 1))
def test_a_released_store_opens_whole(version, tmp_path):
    env = {**os.environ, "PYTHONPATH": str(released_source(version, tmp_path))}
    subprocess.run([sys.executable, HERE / f"store_v{version}.py", tmp_path], env=env, check=True)
    repo = Checkout(tmp_path / "repo")

    worktrees = {it["name"]: it for it in repo.ramet_json("ls")}
    assert (worktrees["live"]["lock_reason"], worktrees["live"]["ahead"]) == ("in review", 1)
    assert [token["name"] for token in repo.ramet_json("token", "list")] == ["reader"]

    restored = Checkout(repo.ramet("restore", "dropped").stdout.strip())
    assert restored.git("status", "--porcelain") == "MM README.md\n?? draft.txt"
    assert (restored.git("show", ":README.md"), restored.read(".env")) == ("staged", "SECRET=1\n")

    (tmp_path / "fixed").touch()
    run = repo.ramet_json("resume", "--retry-failed", "-y")
    assert (run["merged"], run["items"]["successful"]) == (True, 2)
    assert (tmp_path / "gate-ran").exists(), "the trusted gate still runs"
    assert json.loads(repo.ramet("doctor", "--json").stdout)["ok"]
    assert_healthy(repo)
