import pytest

from support.mcp_client import in_process
from support.prompts import wrap_program


@pytest.fixture
def call(repo):
    return in_process(repo.path)


@pytest.fixture
def installers(tmp_path, monkeypatch):
    """Stand-in package managers. Returns a function that lists the installs so far."""
    log = tmp_path / "installs"
    log.touch()
    for name in ("go", "cargo", "bundle", "mvn", "npm"):
        script = f"""case $1 in --version|version|-v) echo 1.0; exit;; esac
        echo {name} >>{log}
        [ -e {tmp_path}/hang ] && echo $$ >{tmp_path}/pid && exec sleep 600
        [ ! -e {tmp_path}/broken-{name} ]; exit"""
        wrap_program(monkeypatch, tmp_path / "bin", name, script)
    return lambda: sorted(set(log.read_text().split()))
