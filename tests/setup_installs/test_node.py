"""Real installs with npm, pnpm, Yarn and Bun."""

import json
import os
import shutil
from pathlib import Path

import pytest

from ramet.setup.install.relocate import relocate
from support.projects import (
    installed,
    linked,
    lock,
    moved,
    node_project,
    output,
    package_json,
    set_up,
)
from support.repos import require

MANAGERS = {
    "npm": ("npm install", "package-lock.json", "*"),
    "pnpm": ("pnpm install", "pnpm-lock.yaml", "workspace:*"),
    "yarn": ("yarn install", "yarn.lock", "*"),
    "yarn-berry": ("yarn install", "yarn.lock", "workspace:*"),
    "bun": ("bun install", "bun.lock", "workspace:*"),
}


@pytest.mark.parametrize("manager", MANAGERS)
def test_a_workspace_installs_once_and_follows_its_tree(repo, project, manager, monkeypatch, home):
    require("node", manager)
    command, lockfile, version = MANAGERS[manager]
    files = node_project(workspaces=["packages/*"], dependencies={"lib": version})
    files["packages/lib/package.json"] = package_json(
        "lib", dependencies={"dep": "file:../../dep.tgz"} if manager == "pnpm" else {}
    )
    files["packages/lib/index.js"] = "module.exports = __filename\n"
    if manager == "pnpm":
        files["pnpm-workspace.yaml"] = "packages:\n  - packages/*\n"
    if manager == "yarn-berry":
        (home / "yarn").symlink_to(shutil.which(manager))
        monkeypatch.setenv("PATH", f"{home}:{os.environ['PATH']}")
        files[".yarnrc.yml"] = "nodeLinker: node-modules\n"
    repo.commit(files)
    lock(repo, command, lockfile)
    tree = linked(repo)

    assert installed(project, tree) == ["Node.js"]
    assert (tree.path / "node_modules/dep/index.js").stat().st_nlink == 1

    old, tree = tree.path, moved(repo, tree, "b")
    assert installed(project, tree) == []
    assert output(tree, "node", "-p", "require('lib')") == f"{tree.path}/packages/lib/index.js"
    assert output(tree, "node_modules/.bin/dep").startswith(f"{tree.path}/node_modules/")
    for command in tree.path.glob("**/.bin/dep"):
        assert f"{old}/" not in command.read_text()


@pytest.mark.parametrize("manager", ["npm", "pnpm", "yarn"])
def test_no_lockfile_is_left_and_an_edited_dependency_is_replaced(repo, project, manager):
    require("node", manager)
    files = node_project()
    if manager != "npm":
        version = output(repo, manager, "--version")
        files = node_project(packageManager=f"{manager}@{version}")
    repo.commit(files)
    tree = linked(repo)
    assert installed(project, tree) == ["Node.js"]

    tree.write({"node_modules/dep/index.js": "module.exports = 'modified'\n"})

    assert installed(project, tree) == ["Node.js"]
    assert output(tree, "node", "-p", "require('dep')") == "original"


def test_a_project_that_a_pnpm_workspace_leaves_out_gets_its_own_install(repo, project):
    require("pnpm")
    files = node_project(packageManager=f"pnpm@{output(repo, 'pnpm', '--version')}")
    repo.commit({f"site/{name}": content for name, content in files.items()})
    repo.commit({"package.json": package_json(), "pnpm-workspace.yaml": "packages: []\n"})
    tree = linked(repo)

    assert installed(project, tree) == ["Node.js", "Node.js in site"]
    assert (tree.path / "site/node_modules/dep/index.js").exists()


def test_a_stale_lockfile_fails_and_is_left_alone(repo, project):
    require("npm")
    repo.commit({"package.json": package_json()})
    lock(repo, "npm install", "package-lock.json")
    repo.commit(node_project())
    tree = linked(repo)

    result = set_up(project, tree)

    assert result.failed == ["Node.js"]
    assert "`npm ci` failed" in result.messages[0]
    assert tree.git("status", "--porcelain") == ""


def test_what_an_install_script_generates_is_no_work_and_reaches_every_tree(repo, tmp_path):
    require("npm")
    script = "mkdir -p .husky/_ && touch .husky/_/pre-commit && echo >> ~/prepared"
    repo.commit({**node_project(scripts={"prepare": script}), ".gitignore": ".husky/_\n"})
    work = "test -e .husky/_/pre-commit && touch ${item} && git add ${item} && git commit -qm Work"
    phase = {"input": "seq 3", "max_parallel": 1, "agent_template": [{"shell": work}]}
    (tmp_path / "map.yml").write_text(json.dumps({"mode": "mapreduce", "map": phase}))

    done = repo.ramet("run", tmp_path / "map.yml", "--setup", "all", "-y")

    assert "It left" not in done.stderr + done.stdout
    assert (tmp_path / "home/prepared").read_text().count("\n") == 2  # The run and its worker.
    for name in "ab":
        tree = Path(repo.ramet("new", name, "--setup", "all").stdout.strip())
        assert (tree / ".husky/_/pre-commit").exists()


def test_what_an_install_script_generated_comes_back_without_a_new_install(repo, project):
    require("npm")
    script = "mkdir -p .husky/_ && touch .husky/_/pre-commit"
    repo.commit({**node_project(scripts={"prepare": script}), ".gitignore": ".husky/_\n"})
    tree = linked(repo)
    installed(project, tree)
    dependency = (tree.path / "node_modules/dep/index.js").stat()
    assert installed(project, tree) == []

    shutil.rmtree(tree.path / ".husky")
    installed(project, tree)

    assert (tree.path / ".husky/_/pre-commit").exists()
    assert (tree.path / "node_modules/dep/index.js").stat().st_ctime_ns == dependency.st_ctime_ns
    assert installed(project, tree) == []


def test_links_into_other_checkouts_are_turned_to_this_one(repo, project, tmp_path):
    repo.commit({"packages/lib/index.js": "", "packages/ui/index.js": ""})
    tree = linked(repo)
    modules = tree.path / "node_modules"
    (modules / "@scope").mkdir(parents=True)
    (tmp_path / "outside").mkdir()
    (modules / "@scope/lib").symlink_to(repo.path / "packages/lib")
    (modules / "ui").symlink_to(tmp_path / "a-tree-that-is-gone/packages/ui")
    (modules / "outside").symlink_to(tmp_path / "outside")

    assert relocate(project, tree.path, ["node_modules"]) == []

    assert (modules / "@scope/lib").resolve() == tree.path / "packages/lib"
    assert (modules / "ui").resolve() == tree.path / "packages/ui"
    assert (modules / "outside").resolve() == tmp_path / "outside"


def test_a_node_modules_that_links_to_the_main_checkout_is_only_unlinked(repo, project):
    repo.write({"node_modules/dep/index.js": "mine"})
    tree = linked(repo)
    (tree.path / "node_modules").symlink_to(repo.path / "node_modules")

    assert relocate(project, tree.path, ["node_modules"]) == ["node_modules"]

    assert not os.path.lexists(tree.path / "node_modules")
    assert repo.read("node_modules/dep/index.js") == "mine"
