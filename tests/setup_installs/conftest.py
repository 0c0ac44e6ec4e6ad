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
