"""`in`, `env` and `cd`, and the project's own variables for ports."""

import json
import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ramet import WorktreeManager
from ramet.errors import InvalidInput
from ramet.process.applied import noting_changes, taken_back
from support.repos import require


@pytest.fixture
def trees(repo):
    repo.commit({".ramet.toml": 'ports = ["PORT", "API_PORT"]\nroot = "../it\'s $a tree"\n'})
    manager = WorktreeManager(repo.path)
    return {name: manager.create(name, setup="none") for name in "ab"}


def port(repo, name):
    return WorktreeManager(repo.path).environment(name)["RAMET_PORT"]


def test_a_command_gets_the_ports_and_tools_and_keeps_its_exit_code(repo, trees):
    tool = trees["a"].path / "node_modules/.bin/tool"
    tool.parent.mkdir(parents=True)
    tool.write_text('#!/bin/sh\necho "$PORT $API_PORT $(pwd) ${RAMET_PROCESS_TAGS-}$1"; exit 7\n')
    tool.chmod(0o755)
    done = repo.ramet("in", "a", "--", "tool", "--json", code=7, cold=True)
    first = int(port(repo, "a"))
    assert done.stdout == f"{first} {first + 1} {trees['a'].path} --json\n"
    assert "no program 'tool'" in repo.ramet("in", "b", "--", "tool", code=1).stderr


def test_all_runs_everywhere_at_once_and_names_the_failures(repo, trees, tmp_path):
    script = (
        f"cd {tmp_path}; touch $RAMET_WORKTREE_NAME.up; until [ -e a.up -a -e b.up ]; do"
        " sleep 0.02; done; printf $PORT; [ $RAMET_WORKTREE_NAME = a ]"
    )
    done = repo.ramet("in", "--all", "--", "sh", "-c", script, code=1)
    assert sorted(done.stdout.splitlines()) == [f"{it} | {port(repo, it)}" for it in "ab"]
    assert "b (exit code 1)" in done.stderr


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_cd_applies_the_variables_and_takes_them_back(repo, trees, shell):
    require(shell)
    show = "sh -c 'echo \"$PORT|${API_PORT-unset}|$PATH|$(pwd)\"'"
    start = (
        "ramet shell-init fish | source"
        if shell == "fish"
        else f'eval "$(ramet shell-init {shell})"'
    )
    prompt = '; eval "$PROMPT_COMMAND"' * (shell == "bash")
    moves = ["ramet cd a", "ramet cd b", "ramet cd", "ramet cd a", f"cd .{prompt}", f"cd /{prompt}"]
    script = "\n".join([start, *(f"{move}; {show}" for move in moves)])
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    done = subprocess.run(
        [shell, "-c", script], cwd=repo.path, capture_output=True, text=True,
        env={**os.environ, "PORT": "3000", "PATH": path},
    )  # fmt: skip
    a, b, main, again, inside, outside = (line.split("|") for line in done.stdout.splitlines())
    assert (a[0], b[0], b[3]) == (port(repo, "a"), port(repo, "b"), str(trees["b"].path))
    assert b[2].startswith(str(trees["b"].path)) and str(trees["a"].path) not in b[2]
    assert a == again == inside
    assert (main, outside) == (
        ["3000", "unset", path, str(repo.path)],
        ["3000", "unset", path, "/"],
    )


def test_another_worktree_does_not_inherit_what_cd_applied(repo, trees, monkeypatch):
    script = (
        repo.ramet("env", "a").stdout
        + f"{sys.executable} -c 'import os, json; print(json.dumps(dict(os.environ)))'"
    )
    for name, value in json.loads(subprocess.check_output(["sh", "-c", script])).items():
        monkeypatch.setenv(name, value)
    assert os.environ["PORT"] == repo.ramet_json("env", "a")["PORT"] == port(repo, "a")
    assert str(trees["a"].path) not in str(WorktreeManager(repo.path).environment("b"))


_VARIABLES = st.dictionaries(st.sampled_from(["A", "B", "PATH"]), st.text("x:'é", max_size=4))


@given(_VARIABLES, _VARIABLES)
def test_taking_back_undoes_applying(before, after):
    assert taken_back(noting_changes(before, after)) == before


def test_what_the_user_changed_meanwhile_stays():
    applied = noting_changes({"PATH": "/bin"}, {"PATH": "/tree:/bin", "PORT": "1"})
    mine = applied | {"PATH": "/mine:/tree:/bin", "PORT": "2"}
    assert taken_back(mine) == {"PATH": "/mine:/bin", "PORT": "2"}


@pytest.mark.parametrize("name", ["PATH", "BASH_ENV", "MY PORT", "RAMET_PORT_1"])
def test_a_repository_can_set_only_port_variables(repo, name):
    repo.commit({".ramet.toml": f'ports = ["{name}"]\n'})
    with pytest.raises(InvalidInput, match="PORT in its name"):
        WorktreeManager(repo.path).create("a")
