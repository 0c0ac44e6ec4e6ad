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
    from playwright.sync_api import sync_playwright

    require("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)


@pytest.fixture
def page(browser):
    """Fails its test on a script error, or on a request that leaves this machine."""
    from support.dashboard import PATIENCE_MS  # Importing Playwright would slow the other tests.

    faults = []
    with browser.new_context(color_scheme="dark", reduced_motion="reduce") as context:
        page = context.new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", faults.append)
        page.on("request", lambda it: it.url.startswith("http://127.0.0.1:") or faults.append(it))
        yield page
    assert faults == []
