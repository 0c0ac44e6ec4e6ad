"""`ramet detect`, `ramet setup` and `ramet new --setup`."""

import os
import pty
import select
import shutil
import subprocess
from pathlib import Path

import pytest

from support.projects import lock, node_project, output, python_package
from support.repos import RAMET, Checkout, require, wait_until


@pytest.fixture
def ran(repo, tmp_path, monkeypatch):
    """A Go and a Rust project, with scripts for tools. Gives the names of those that ran."""
    record = tmp_path / "ran"
    (tmp_path / "tools").mkdir()
    for name in ("go", "cargo"):
        tool = tmp_path / "tools" / name
        tool.write_text(f'#!/bin/sh\necho {name} >> "{record}"\n[ "$FAIL" != {name} ]\n')
        tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/tools:{os.environ['PATH']}")
    repo.commit({"go.mod": "", "engine/Cargo.toml": ""})

    def take():
        names = record.read_text().split() if record.exists() else []
        record.unlink(missing_ok=True)
        return sorted(names)

    return take


def test_detect_reports_the_whole_checkout_or_the_named_directory(repo, ran):
    report = Checkout(repo.path / "engine").ramet_json("detect")

    assert report["count"] == 2
    assert report["ecosystems"][1] == {
        "name": "Rust",
        "package_manager": "cargo",
        "command": "cargo fetch",
        "description": "Fetch crates",
        "directory": "engine",
        "label": "Rust in engine",
    }
    rows = repo.ramet("detect", "engine").stdout.splitlines()[1:]
    assert [row.split() for row in rows] == [["Rust", ".", "cargo", "cargo", "fetch"]]
    assert repo.ramet_json("detect", "missing", code=2)["code"] == "invalid_payload"


@pytest.mark.parametrize(
    ("mode", "expected"), [("all", ["cargo", "go"]), ("true", ["go"]), ("false", [])]
)
def test_new_installs_what_the_mode_says(repo, ran, mode, expected):
    done = repo.ramet("new", "a", "--setup", mode)

    assert Path(done.stdout.strip()).is_dir()
    assert ran() == expected


def test_without_a_terminal_new_gives_a_hint_that_works(repo, ran):
    repo.write({".ramet.toml": 'setup = "all"'})

    done = repo.ramet("new", "a")

    assert "until you run: ramet trust" in done.stderr
    assert "Not installed: Go, Rust in engine. To install: ramet setup a" in done.stderr
    assert ran() == []
    result = repo.ramet_json("setup", "a", env={"FAIL": "go"}, code=1)
    assert (result["ran"], result["failed"]) == (["Rust in engine"], ["Go"])


def test_setup_says_what_to_type_next(repo, ran):
    path = repo.ramet("new", "a b").stdout.strip()
    assert "ramet setup 'a b' --setup all" in repo.ramet("setup", "a b", "--setup", "prompt").stderr

    shutil.rmtree(path)

    assert "ramet repair" in repo.ramet("setup", "a b", code=1).stderr


def test_setup_takes_names_and_refuses_unknown_ones(repo, ran):
    assert repo.ramet("setup", "--only", "go").stdout == "Installed: Go\n"
    assert ran() == ["go"]

    assert "'rust'" in repo.ramet("setup", "--only", "go", "--only", "Rsut", code=2).stderr
    assert "not a set-up mode" in repo.ramet("new", "a", "--setup", "some", code=2).stderr
    assert ran() == []


@pytest.mark.parametrize(
    ("several", "question", "keys", "expected"),
    [
        (True, b"Set up which?", b" \r", ["cargo"]),
        (False, b"Set up Go", b"y", ["go"]),
        (False, b"Set up Go", b"n", []),
    ],
)
def test_a_terminal_is_asked_while_stdout_stays_the_path(
    repo, ran, several, question, keys, expected
):
    if not several:
        repo.git("rm", "-rq", "engine")
        repo.git("commit", "-qm", "Leave one")
    keyboard, terminal = pty.openpty()
    env = {**os.environ, "TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    screen = bytearray()

    def shown():
        while select.select([keyboard], [], [], 0)[0]:
            screen.extend(os.read(keyboard, 4096))
        return screen

    streams = {"stdin": terminal, "stderr": terminal, "stdout": subprocess.PIPE}
    child = subprocess.Popen([*RAMET, "new", "a"], cwd=repo.path, env=env, text=True, **streams)
    try:
        wait_until(lambda: question in shown())
        os.write(keyboard, keys)
        wait_until(lambda: shown() and child.poll() is not None)
        assert Path(child.communicate()[0].strip()).is_dir(), screen
    finally:
        child.kill()
        os.close(keyboard)
        os.close(terminal)
    assert ran() == expected


def test_a_recycled_worktree_is_ready_without_an_install(repo):
    require("npm", "uv")
    repo.commit({**node_project(), **python_package("app", more="[tool.uv]")})
    repo.commit({".gitignore": "__pycache__\n.env\n"})
    lock(repo, "npm install", "package-lock.json")
    repo.write({".env": "KEY=1"})
    first = repo.ramet_json("new", "a", "--setup", "all")
    assert first["setup"]["ran"] == ["Node.js", "Python (uv)"]
    output(Checkout(first["path"]), ".venv/bin/app")
    repo.ramet("rm", "a")

    second = repo.ramet_json("new", "b", "--setup", "all")

    assert second["setup"]["skipped"] == ["Node.js", "Python (uv)"]
    tree = Checkout(second["path"])
    assert output(tree, ".venv/bin/app") == f"{tree.path}/src/app/__init__.py"
    assert tree.read(".env") == "KEY=1"

    tree.write({"node_modules/dep/index.js": "module.exports = 'modified'"})
    repo.ramet("rm", "b")
    third = repo.ramet_json("new", "c", "--setup", "all")

    assert (third["setup"]["ran"], third["setup"]["skipped"]) == (["Node.js"], ["Python (uv)"])
    tree = Checkout(repo.path.parent / "elsewhere")
    repo.ramet("mv", "c", tree.path)
    assert output(tree, "node", "-p", "require('dep')") == "original"
    assert output(tree, ".venv/bin/app") == f"{tree.path}/src/app/__init__.py"
