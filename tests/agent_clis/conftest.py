import pytest

from ramet.agents.sandbox import SandboxUnavailable, require_sandbox
from support.agents import AgentTree, stand_in


@pytest.fixture
def tree(project, tmp_path):
    return AgentTree(project, tmp_path / "trees/a", "wt/a/work")


@pytest.fixture
def program(tmp_path):
    return lambda name, *attempts: stand_in(tmp_path / "stand-in", name, *attempts)


@pytest.fixture
def bubblewrap():
    try:
        require_sandbox()
    except SandboxUnavailable as error:
        pytest.skip(f"missing program: {error.message}")
