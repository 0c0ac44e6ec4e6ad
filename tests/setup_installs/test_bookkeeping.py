"""When installs are skipped, and how failures end. Scripts play the package managers."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

from support.projects import installed, linked, moved, package_json, set_up
from support.repos import wait_until

INSTALL = "mkdir -p node_modules/dep && echo original > node_modules/dep/index.js"


@pytest.fixture
def tool(tmp_path, monkeypatch):
    def write(name, script, directory="tools"):
        file = tmp_path / directory / name
        file.parent.mkdir(exist_ok=True)
        file.write_text(f"#!/bin/sh\n{script}\n")
        file.chmod(0o755)

    monkeypatch.setenv("PATH", f"{tmp_path}/shims:{tmp_path}/tools:{os.environ['PATH']}")
    return write


@pytest.fixture
def tree(repo, tool):
    tool("npm", INSTALL)
    repo.commit(
        {
            "package.json": package_json(workspaces=["lib"]),
            "package-lock.json": "{}",
            "lib/package.json": package_json("lib"),
        }
    )
    return linked(repo)


def has_ended(pid_file):
    pid = int(pid_file.read_text())
    return not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    "change",
    [
        "echo >> package.json",
        "echo >> package-lock.json",
        "echo >> lib/package.json",
        "echo omit=dev > .npmrc",
        "echo 22 > .nvmrc",
        "mkdir patches && echo x > patches/dep.patch",
        "echo '# newer' >> ../tools/npm",
        "rm node_modules/dep/index.js",
        "mv node_modules/dep node_modules/other",
        "touch node_modules/dep/new && chmod a-w node_modules/dep",
        "chmod +x node_modules/dep/index.js",
        "mkdir node_modules/extra && touch node_modules/extra/index.js",
        "mkdir -p lib/node_modules/extra && touch lib/node_modules/extra/index.js",
        "cd node_modules/dep && cp -p index.js /$TMP/was && echo modified > index.js"
        " && touch -r /$TMP/was index.js",
        "echo '[1]' > node_modules/.ramet-installed",
    ],
)
def test_a_change_causes_a_clean_install(project, tree, change, tmp_path):
    installed(project, tree)
    subprocess.run(change.replace("/$TMP", str(tmp_path)), shell=True, cwd=tree.path, check=True)

    assert installed(project, tree) == ["Node.js"]

    packages = tree.path.glob("**/node_modules/[!.]*")
    assert [path.name for path in packages] == ["dep"]
    assert tree.read("node_modules/dep/index.js") == "original\n"
    assert installed(project, tree) == []


def test_ordinary_work_and_a_move_cause_none(repo, project, tree):
    installed(project, tree)
    tree.write({"index.js": "", "node_modules/.cache/a": "", "lib/node_modules/.vite/a": ""})
    os.utime(tree.path / "package.json")

    result = set_up(project, moved(repo, tree, "b"))

    assert (result.ran, result.skipped, result.ok) == ([], ["Node.js"], True)


def test_a_version_managers_stand_in_is_asked_for_its_version(project, tree, tool, home):
    tool("node", 'cat "$HOME/version"', "shims")
    (home / "version").write_text("20")
    installed(project, tree)
    assert installed(project, tree) == []

    (home / "version").write_text("22")

    assert installed(project, tree) == ["Node.js"]


def test_a_requirements_file_that_another_includes_counts(repo, project, tool):
    tool("python3", "mkdir -p .venv/bin && ln -s $(which true) .venv/bin/python")
    repo.commit(
        {"requirements.txt": "-r needs/base.txt\n", "needs/base.txt": "-r ../needs/base.txt"}
    )
    tree = linked(repo)
    installed(project, tree)
    assert installed(project, tree) == []

    tree.write({"needs/base.txt": "six\n"})

    assert installed(project, tree) == ["Python"]


@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGINT])
def test_an_interrupted_install_never_counts(project, tree, tool, home, sent):
    hang = "echo $$ > draft; mv draft pid; exec sleep 600"
    tool("npm", f"{INSTALL}; cd; if [ -e slow ]; then rm slow; {hang}; fi")
    (home / "slow").touch()
    program = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "from ramet.project import Project; from support import projects, repos;"
        "projects.set_up(Project(), repos.Checkout('.'))"
    )
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}
    child = subprocess.Popen([sys.executable, "-c", program], cwd=tree.path, env=env)
    wait_until((home / "pid").exists)

    child.send_signal(sent)
    child.wait(120)

    assert has_ended(home / "pid") == (sent == signal.SIGINT)
    assert installed(project, tree) == ["Node.js"]
    assert has_ended(home / "pid")


def test_a_failure_does_not_stop_the_rest_and_never_counts(project, tree, tool):
    tool("npm", f"{INSTALL}; echo first; printf '\\033[31mno such package\\033[0m' >&2; exit 7")
    tool("go", "true")
    tree.commit({"go.mod": "", "Package.swift": "", "Gemfile": ""})
    tool("bundle", "true")
    tool("swift", "exit 1")

    result = set_up(project, tree)

    assert (result.ran, result.failed) == (["Ruby", "Go"], ["Node.js", "Swift"])
    assert result.to_dict()["success"] is False
    assert "failed with exit code 7.\n  first\n  no such package" in result.messages[0]
    log = Path(result.messages[0].rpartition("Log: ")[2])
    assert log.read_text().startswith("$ npm ci\n")
    assert "Node.js" in set_up(project, tree).failed


def test_a_missing_tool_is_named_and_nothing_is_deleted(project, tree, monkeypatch, tmp_path):
    installed(project, tree)
    git = subprocess.check_output(["which", "git"], text=True).strip()
    (tmp_path / "only-git").mkdir()
    (tmp_path / "only-git/git").symlink_to(git)
    monkeypatch.setenv("PATH", str(tmp_path / "only-git"))

    result = set_up(project, tree)

    assert result.failed == ["Node.js"]
    assert "'npm' is not installed" in result.messages[0]
    assert tree.read("node_modules/dep/index.js") == "original\n"


def test_independent_installs_run_at_the_same_time(project, tree, tool):
    meet = 'touch "$HOME/{}"; until [ -e "$HOME/{}" ]; do sleep 0.02; done'
    tool("npm", meet.format("npm", "go"))
    tool("go", meet.format("go", "npm"))
    tree.commit({"api/go.mod": ""})
    states = []

    result = set_up(
        project.variant(setup_timeout=60).heard_by(lambda it: states.append(it.state)), tree
    )

    assert result.ran == ["Node.js", "Go in api"]
    assert states == ["started", "started", "ran", "ran"]


def test_a_timeout_stops_the_install(project, tree, tool):
    tool("npm", "sleep 600")

    result = set_up(project.variant(setup_timeout=0.2), tree)

    assert "was stopped" in result.messages[0]
    assert not result.ok


def test_cancelling_stops_the_install(project, tree, tool):
    tool("npm", "sleep 600")
    cancel = threading.Event()

    result = set_up(project.heard_by(lambda _: cancel.set()), tree, cancel=cancel)

    assert "was cancelled" in result.messages[0]
    assert not result.ok


def test_changes_that_cannot_be_tidied_are_named_and_kept(project, tree, tool, messages):
    tool("npm", "echo new > package-lock.json; touch stray build/generated")
    tree.write({"build/mine": "unsaved"})

    assert set_up(project, tree).ok

    assert messages[0].endswith("build/generated, package-lock.json, stray")
    assert "?? build/mine" in tree.git("status", "--porcelain", "-uall")


def test_committed_dependencies_are_never_deleted_or_marked(project, tree):
    tree.commit({"node_modules/kept/index.js": "mine", "node_modules/dep/index.js": "original\n"})

    assert installed(project, tree) == ["Node.js"]
    assert tree.read("node_modules/kept/index.js") == "mine"


def test_the_main_checkouts_dependencies_are_left_to_the_package_manager(repo, project, tree):
    repo.write({".git/info/exclude": "node_modules\n", "node_modules/mine/index.js": "mine"})

    assert installed(project, repo) == ["Node.js"]
    assert repo.read("node_modules/mine/index.js") == "mine"


def test_the_main_checkouts_broken_environment_is_named_and_not_deleted(repo, project, tool):
    tool("python3", "true")
    repo.commit({"requirements.txt": "", ".gitignore": ".venv\n"})
    repo.write({".venv/pyvenv.cfg": "", ".venv/lib/patched.py": "mine"})

    result = set_up(project, repo)

    assert result.failed == ["Python"] and ".venv was made for another" in result.messages[0]
    assert repo.read(".venv/lib/patched.py") == "mine"


def test_the_users_new_file_in_vendor_is_neither_deleted_nor_hidden(repo, project, tool):
    tool("composer", "mkdir -p vendor && touch vendor/autoload.php")
    repo.commit({"composer.json": "{}"})
    tree, other = linked(repo), linked(repo, "b")
    tree.write({"vendor/mine.js": "unsaved"})

    assert set_up(project, tree).ran == installed(project, other) == ["PHP"]

    assert "?? vendor/mine.js" in tree.git("status", "--porcelain", "-uall")
    assert other.git("status", "--porcelain") == "" and installed(project, other) == []


def test_an_ios_project_gets_a_hint_and_no_claim_of_an_install(repo, project):
    repo.commit({"ios/App.swift": ""})

    result = set_up(project, repo)

    assert (result.ran, result.skipped) == ([], ["iOS"])
    assert "Xcode" in result.messages[0]
