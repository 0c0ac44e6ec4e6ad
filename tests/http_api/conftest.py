import shutil

import pytest

from support.repos import require
from support.serving import serving

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
PATIENCE_MS = 120_000


@pytest.fixture
def api(project):
    with serving(project) as client:
        yield client


@pytest.fixture
def owner(project):
    """A server whose key is that of the sign-in link."""
    with serving(project, signs_in=True) as client:
        yield client


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    require("chromium")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)


@pytest.fixture
def page(browser):
    """Fails its test on a script error, or on a request that leaves this machine."""
    faults = []
    with browser.new_context(color_scheme="dark", reduced_motion="reduce") as context:
        page = context.new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", faults.append)
        page.on("request", lambda it: it.url.startswith("http://127.0.0.1:") or faults.append(it))
        yield page
    assert faults == []
