"""Every test runs in its own scratch folder, with a sealed HOME and no inherited settings."""

import errno
import os
import re
import signal
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from ramet import platform
from ramet.project import Project
from ramet.worktrees.changes import touched
from support import macos, warm
from support.macos.skips import why_not_here
from support.repos import SOURCE_ROOT, Checkout
from support.watchers import stop_watchers

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# The core of each layer, which is all that `--quick` imports. Mark a test in these that takes more
# than about two seconds, or starts an installer, with `@pytest.mark.slow`.
_QUICK_FILES = {
    "agent_clis": ("running", "verdicts"),
    "conflicts": ("rules",),
    "foundation": ("git_batches", "settings"),
    "http_api": ("landing_routes", "worktree_routes"),
    "landing": ("committing", "gate_tree", "merging", "queue", "sync", "targets"),
    "mcp_server": ("hooks",),
    "platforms": ("limits", "processes"),
    "product": ("docs", "promises"),
    "prompts": ("components",),
    "runs": ("following", "git_processes", "jobs", "scheduler", "sequential"),
    "setup_detection": ("detection",),
    "setup_provisioning": ("init", "local_files", "ports"),
    "workflow_format": ("handlers", "items", "loading", "mistakes", "plans", "steps", "variables"),
    "worktrees": ("creating", "in_use", "nothing_lost", "status"),
}
_QUICK_PATHS = {
    Path(__file__).parent / folder / f"test_{name}.py"
    for folder, names in _QUICK_FILES.items()
    for name in names
}
_FOREIGN_PREFIXES = (
    *("GIT_", "RAMET_", "MAGSAG_", "PRODIGY_", "XDG_", "OTEL_", "LANGFUSE_", "GH_", "GITHUB_"),
    *("ANTHROPIC_", "CLAUDE", "OPENAI_", "CODEX_", "GEMINI_", "DASK_", "VIRTUAL_ENV", "SSH_"),
    *("PYTHONDONTWRITEBYTECODE", "PYTEST_ADDOPTS"),
)
_GIT_CONFIG = """\
[user]
    name = Test
    email = test@example.invalid
[init]
    defaultBranch = main
[protocol "file"]
    allow = always
"""


def _seal(monkeypatch, scratch):
    home = scratch / "home"
    home.mkdir()
    (home / ".gitconfig").write_text(_GIT_CONFIG)
    for name in list(os.environ):
        if name.startswith(_FOREIGN_PREFIXES) and name != "GIT_SSL_CAINFO":
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(scratch.parent))
    monkeypatch.chdir(scratch)
    return home


@pytest.fixture(scope="session", autouse=True)
def sealed_session(tmp_path_factory, pytestconfig):
    """Covers fixtures that are wider than one test."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        # rustup finds its toolchains through the real HOME.
        monkeypatch.setenv("RUSTUP_HOME", os.environ.get("RUSTUP_HOME", f"{Path.home()}/.rustup"))
        programs = [Path(sys.executable).parent, SOURCE_ROOT / ".tools/bin"]
        monkeypatch.setenv("PATH", os.pathsep.join([*map(str, programs), os.environ["PATH"]]))
        monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{SOURCE_ROOT}/tests/support/bin")
        _seal(monkeypatch, tmp_path_factory.mktemp("session"))
        if not pytestconfig.getoption("--cold"):
            monkeypatch.setattr(Checkout, "warm", warm.Server())
        yield


@pytest.fixture(scope="session", autouse=True)
def signals_reach_children():
    """`nohup` and a shell's `&` ignore these, and children would inherit that."""
    for number in (signal.SIGHUP, signal.SIGINT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    return _seal(monkeypatch, tmp_path)


@pytest.fixture
def repo(tmp_path):
    """A repository on `main` with one commit, which holds README.md."""
    return Checkout.init(tmp_path / "repo")


@pytest.fixture
def messages():
    """What `project` was asked to tell the user."""
    return []


@pytest.fixture
def project(repo, messages):
    return Project(repo.path, messages.append)


@pytest.fixture
def with_journal(home, tmp_path, monkeypatch):
    """Even tiny trees get a journal. Without this, no test's repository is large enough."""
    if not platform.has_inotify():
        pytest.skip("macOS has no journal")
    monkeypatch.setenv("RAMET_JOURNAL", "always")
    monkeypatch.setattr(touched, "PATIENCE_SECONDS", 60)
    yield
    stop_watchers(tmp_path)


@pytest.fixture(params=["scanning", "journal"])
def journal_on_and_off(request):
    if request.param == "journal":
        request.getfixturevalue("with_journal")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    except OSError as error:
        if sys.platform == "darwin" and error.errno == errno.EILSEQ:
            pytest.skip("APFS refuses file names that are not UTF-8")
        raise


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    strict = item.config.getoption("--require-programs")
    if strict and report.skipped and re.search("missing (program|history)", str(report.longrepr)):
        report.outcome = "failed"
        report.longrepr = str(report.longrepr)
    return report


def _is_slow_file(path):
    return path.match("test_*.py") and path not in _QUICK_PATHS


def pytest_configure(config):
    if config.getoption("--as-macos"):
        macos.simulate_from_now_on()
    config.addinivalue_line("markers", "slow: left out by --quick")
    if gone := [str(path) for path in _QUICK_PATHS if not path.exists()]:
        raise pytest.UsageError(f"_QUICK_FILES in tests/conftest.py names what is gone: {gone}")


def pytest_ignore_collect(collection_path, config):
    return (config.getoption("--quick") and _is_slow_file(collection_path)) or None


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects.
def pytest_collection_modifyitems(config, items):
    for item in items:
        if _is_slow_file(item.path):
            item.add_marker("slow")
        if reason := why_not_here(item.nodeid):
            item.add_marker(pytest.mark.skip(reason=reason))
    if config.getoption("--quick"):
        config.hook.pytest_deselected(items=[it for it in items if it.get_closest_marker("slow")])
        items[:] = [it for it in items if not it.get_closest_marker("slow")]


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="test only the core of each layer")
    parser.addoption(
        "--require-programs",
        action="store_true",
        help="fail where a missing program or missing history would skip",
    )
    parser.addoption("--as-macos", action="store_true", help="use .ci/test-as-macos for this")
    parser.addoption("--cold", action="store_true", help="start a new Python for every command")
    parser.addoption(
        "--sweep-points", type=int, help="try this many of each scenario's distinct points"
    )
    parser.addoption(
        "--landing-sequences", type=int, default=20, help="random histories for the landing test"
    )
    parser.addoption("--landing-seed", type=int, default=0, help="the seed of the first of them")
    parser.addoption("--full-sweep", action="store_true", help="try every point of the crash sweep")


@pytest.fixture
def sockets():
    """Not tmux's usual folder, which belongs to whoever first ran a test under that user id."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield folder
