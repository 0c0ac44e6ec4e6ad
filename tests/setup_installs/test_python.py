"""Real installs with uv, pip and Poetry, and environments that were moved or copied."""

import os
import shutil
import sys

import pytest

from ramet.setup.install.activate import activated
from ramet.setup.install.relocate import relocate
from ramet.setup.local_files import copy_local_files, find_local_files
from support.landing import script
from support.projects import (
    WHEEL,
    installed,
    linked,
    lock,
    moved,
    output,
    python_package,
    set_up,
    wheel,
)
from support.repos import require

IGNORED = {".gitignore": "__pycache__/\n"}
FROM_WHEEL = f'dependencies = ["dep"]\n[tool.uv.sources]\ndep = {{ path = "{WHEEL}" }}'
POETRY = f"""\
[tool.poetry]
name = "app"
version = "1.0"
packages = [{{ include = "app", from = "src" }}]
scripts = {{ app = "app:main" }}
dependencies = {{ python = ">=3.11", dep = {{ path = "{WHEEL}" }} }}
"""


def assert_runs_its_own_code(tree):
    assert output(tree, ".venv/bin/app") == f"{tree.path}/src/app/__init__.py"
    command = ". .venv/bin/activate && python -c 'import sys; print(sys.prefix)'"
    assert output(tree, "bash", "-c", command) == f"{tree.path}/.venv"


@pytest.fixture
def uv_project(repo):
    require("uv")
    repo.commit({**python_package("app", more=FROM_WHEEL), WHEEL: wheel(), **IGNORED})
    lock(repo, "uv lock", "uv.lock")


@pytest.mark.parametrize("manager", ["uv", "pip", "poetry"])
def test_it_installs_into_the_worktree_and_survives_a_move(
    repo, project, manager, request, monkeypatch, tmp_path
):
    if manager == "uv":
        request.getfixturevalue("uv_project")
    else:
        repo.commit({**python_package("app"), WHEEL: wheel(), **IGNORED})
    if manager == "pip":
        repo.commit({"requirements.txt": f"./{WHEEL}\n"})
    if manager == "poetry":
        require("poetry")
        repo.commit({"pyproject.toml": POETRY})
        lock(repo, "poetry lock", "poetry.lock")
    tree = linked(repo)
    for name in ("VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT", "PIP_TARGET"):
        monkeypatch.setenv(name, str(tmp_path / "shared-environment"))

    assert len(installed(project, tree)) == 1
    assert_runs_its_own_code(tree)
    assert output(tree, ".venv/bin/python", "-c", "import dep; print(dep.VALUE)") == "original"
    assert not (tmp_path / "shared-environment").exists()

    tree = moved(repo, tree, "a-" + "long" * 40)
    assert relocate(project, tree.path, [".venv"]) == []
    assert_runs_its_own_code(tree)
    assert installed(project, tree) == []


def test_an_edit_stays_in_its_worktree_and_is_noticed_after_a_move(repo, project, uv_project):
    tree = linked(repo)
    installed(project, tree)
    (module,) = tree.path.glob(".venv/lib/*/site-packages/dep.py")
    module.write_text("VALUE = 'modified'\n")
    tree = moved(repo, tree, "b")

    assert installed(project, tree) == ["Python (uv)"]
    assert output(tree, ".venv/bin/python", "-c", "import dep; print(dep.VALUE)") == "original"


@pytest.mark.parametrize("name", ["with space", "it's", "naïve"])
def test_a_move_to_an_awkward_path_ends_in_a_working_environment(repo, project, uv_project, name):
    tree = linked(repo)
    installed(project, tree)

    for step in (name, f"{name}2", "plain"):
        tree = moved(repo, tree, step)
        installed(project, tree)
        assert_runs_its_own_code(tree)


@pytest.mark.parametrize("how", ["by hand", "as local files"])
def test_a_copy_of_the_main_checkouts_environment_is_repaired(repo, project, uv_project, how):
    output(repo, "uv", "sync")
    tree = linked(repo, "repo-copy")
    if how == "by hand":
        shutil.copytree(repo.path / ".venv", tree.path / ".venv", symlinks=True)
        assert output(tree, ".venv/bin/app") == f"{repo.path}/src/app/__init__.py"
        relocate(project, tree.path, [".venv"])
    else:
        repo.write({".worktreeinclude": ".venv/\n"})
        copy_local_files(project, tree.path, find_local_files(project))

    assert_runs_its_own_code(tree)
    assert_runs_its_own_code(repo)


def test_an_editable_install_of_another_checkout_is_turned_back(repo, project, uv_project):
    tree = linked(repo)
    installed(project, tree)
    output(tree, "uv", "pip", "install", "--no-deps", "-e", repo.path)
    assert output(tree, ".venv/bin/app") == f"{repo.path}/src/app/__init__.py"

    relocate(project, tree.path, [".venv"])

    assert_runs_its_own_code(tree)


def test_environments_inside_tox_are_repaired_too(repo, project, uv_project):
    tree = linked(repo)
    output(tree, "uv", "sync", env={**os.environ, "UV_PROJECT_ENVIRONMENT": ".tox/py"})
    tree = moved(repo, tree, "b")

    assert relocate(project, tree.path, [".tox"]) == []

    assert output(tree, ".tox/py/bin/app") == f"{tree.path}/src/app/__init__.py"


def test_a_local_package_that_was_installed_as_a_copy_follows_edits(repo, project):
    require("uv")
    more = 'dependencies = ["lib"]\n[tool.uv.sources]\nlib = { path = "libs/lib" }'
    repo.commit({**python_package("app", more=more), **python_package("lib", "libs/lib/")})
    tree = linked(repo)
    assert installed(project, tree) == ["Python (uv)"]
    assert installed(project, tree) == []

    tree.write({"libs/lib/src/lib/__init__.py": "def main():\n    print('edited')\n"})

    assert installed(project, tree) == ["Python (uv)"]
    assert output(tree, ".venv/bin/lib") == "edited"


def test_commands_import_the_worktree_even_through_the_users_environment(repo, uv_project):
    output(repo, "uv", "sync")
    tree = linked(repo)
    users = activated(repo.path, os.environ)
    assert output(tree, "app", env=users) == f"{repo.path}/src/app/__init__.py"

    env = activated(tree.path, users)

    assert output(tree, "app", env=env) == f"{tree.path}/src/app/__init__.py"
    assert activated(tree.path, env) == env


def test_pip_gets_a_python_that_the_project_allows(repo, project, tmp_path, monkeypatch):
    script(tmp_path / "bin/python3", "echo 3.8.0")
    script(tmp_path / "bin/python3.99", "echo 'A shim: 3.99.0 is not selected'; exit 127")
    (tmp_path / "bin/python3.98").symlink_to(sys.executable)
    (tmp_path / "bin/git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.defpath}")
    repo.commit({**IGNORED, **python_package("app")})
    tree = linked(repo)

    assert installed(project, tree) == ["Python"]
    assert_runs_its_own_code(tree)

    tree.commit({"pyproject.toml": tree.read("pyproject.toml").replace(">=3.11", ">=4")})
    assert "requires Python >=4" in set_up(project, tree).messages[0]
