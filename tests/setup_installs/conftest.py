import pytest


@pytest.fixture(autouse=True)
def offline(monkeypatch, home):
    """Every dependency here is local; make sure that no package manager looks elsewhere."""
    for name, value in {
        "npm_config_offline": "true",
        "npm_config_update_notifier": "false",
        "npm_config_audit": "false",
        "YARN_ENABLE_TELEMETRY": "0",
        "UV_OFFLINE": "1",
        "UV_PYTHON_DOWNLOADS": "never",
        "PIP_NO_INDEX": "1",
        "PIP_CONFIG_FILE": "/dev/null",
        "POETRY_KEYRING_ENABLED": "false",
        "CARGO_NET_OFFLINE": "true",
        "GOPROXY": "off",
        "GOTOOLCHAIN": "local",
    }.items():
        monkeypatch.setenv(name, value)
    # Several managers refuse to write a first lockfile when this is set.
    monkeypatch.delenv("CI", raising=False)


def pytest_configure(config):
    config.addinivalue_line("markers", "toolchain: runs only with `-m toolchain`")


def pytest_collection_modifyitems(config, items):
    """Deselected rather than skipped, since CI fails on a test that lacks its program."""
    if "toolchain" not in config.getoption("markexpr"):
        heavy = [it for it in items if it.get_closest_marker("toolchain")]
        config.hook.pytest_deselected(items=heavy)
        items[:] = [it for it in items if it not in heavy]
