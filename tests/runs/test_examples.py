"""The workflows in examples/."""

import os
import shutil
import sys

import pytest

from ramet.api import run_workflow
from ramet.project import Project
from ramet.workflow.format.loading import load_workflow
from ramet.workflow.runs import run_steps
from support.repos import SOURCE_ROOT, Checkout

EXAMPLES = SOURCE_ROOT / "examples"


@pytest.mark.parametrize("file", sorted(EXAMPLES.glob("*.yml")), ids=lambda file: file.name)
def test_the_examples_load_without_a_warning(file):
    assert load_workflow(file).warnings == []


def test_the_code_map_needs_no_identity_and_can_be_repeated(tmp_path, home):
    for package in ("git", "store"):
        source, ignore = SOURCE_ROOT / "src/ramet" / package, shutil.ignore_patterns("__pycache__")
        shutil.copytree(source, tmp_path / "clone/src/ramet" / package, ignore=ignore)
    clone = Checkout.init(tmp_path / "clone", files={"src/ramet/__init__.py": '"""All of it."""'})
    clone.git("add", "-A")
    clone.git("commit", "-q", "-m", "Add")
    (home / ".gitconfig").write_text("[user]\n\tuseConfigOnly = true\n")

    first = run_workflow(EXAMPLES / "code-map.yml", clone.path, merge=True)
    second = run_workflow(EXAMPLES / "code-map.yml", clone.path, merge=True)

    assert (first.merged, first.items.successful, second.ending) == (True, 3, "empty")
    assert "| [ramet.git](ramet.git.md) | The only door to git. |" in clone.read(
        "codemap/README.md"
    )
    assert "- `Store` " in clone.read("codemap/ramet.store.md")


def test_the_agent_examples_run_with_a_stand_in(runner, repo):
    verdict = '{"completion_percentage": 100, "status": "complete"}'
    runner.install_agent(always=f"echo $$ >> work; echo '{verdict}'")
    examples = {
        name: (EXAMPLES / f"{name}.yml").read_text() for name in ("fix-tests", "implement-spec")
    }

    assert runner.run(examples["fix-tests"], params={"test": "test -e work"}).merged
    assert runner.run(examples["implement-spec"], args=("spec.md",)).merged


@pytest.fixture
def own_tools(monkeypatch):
    """The Python and ruff of the environment that runs the tests."""
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)


@pytest.mark.usefixtures("own_tools")
def test_type_hints_land_only_where_the_tests_still_pass(runner, repo, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    test = "from src import good, bad\ndef test():\n    assert good.f(1) == bad.f(1) == 1\n"
    code = "def f(x): return x\n"
    repo.commit({"src/good.py": code, "src/bad.py": code, "test_it.py": test})
    runner.install_agent(
        always="""case "$item_json" in
            *good*) echo 'def f(x: int) -> int: return x' > src/good.py;;
            *) echo 'def f(x: int) -> int: return 0' > src/bad.py;;
        esac"""
    )
    run = runner.run((EXAMPLES / "type-hints.yml").read_text(), params={"folder": "src"})

    assert runner.statuses(run) == {"src/good.py": "landed", "src/bad.py": "rejected"}
    assert "int" in repo.read("src/good.py") and repo.read("src/bad.py") == code


@pytest.mark.usefixtures("own_tools")
def test_ruffs_fixes_land_as_one_commit(runner, repo):
    repo.commit({f"src/{name}/code.py": "import os\nx = 1\n" for name in "abc"})
    before = repo.head
    run = runner.run((EXAMPLES / "ruff-fix.yml").read_text(), params={"folder": "src"}, squash=True)

    assert [repo.read(f"src/{name}/code.py").strip() for name in "abc"] == ["x = 1"] * 3
    assert repo.git("log", "--format=%s", f"{before}..").endswith(" (and 2 more)")
    labels = {step.label for step in run_steps(Project(repo.path), run)}
    assert labels == {f"Apply ruff's fixes to src/{name}" for name in "abc"}
