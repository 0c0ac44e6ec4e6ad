import json
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from ramet.service import tokens
from support.repos import Checkout, require
from support.serving import KEY, running, wait_for_file

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
PATIENCE_MS = 120_000
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    require("chromium")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)


@pytest.fixture
def page(browser, api):
    """Fails its test on a script error, or on a request to anywhere but the server."""
    faults = []
    with browser.new_context(color_scheme="dark") as context:
        page = context.new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", faults.append)
        page.on("request", lambda it: it.url.startswith(api.url) or faults.append(it.url))
        yield page
    assert faults == []


def sign_in(page, api, secret=KEY):
    page.goto(f"{api.url}/#token={secret}")
    expect(page.locator(".connection")).to_have_text("Live")


def confirm(page, button, verb):
    page.get_by_role("button", name=button).click()
    page.get_by_role("dialog").get_by_role("button", name=verb, exact=True).click()


def test_a_run_from_the_command_line_is_watched_live_and_merged(page, api, repo, tmp_path):
    step = (
        f"echo first ${{item}}; {wait_for_file(tmp_path / 'go')}; echo second ${{item}};"
        " echo made > ${item}.txt"
    )
    template = [{"shell": step, "auto_commit": True}]
    mapping = {"input": "items.json", "json_path": "$[*]", "agent_template": template}
    workflow = {"name": "letters", "mode": "mapreduce", "map": {**mapping, "max_parallel": 2}}
    repo.commit({"map.yml": json.dumps(workflow), "items.json": '["a", "b"]'})
    sign_in(page, api)
    assert KEY not in page.url

    with running(repo, "run", "map.yml") as process:
        page.get_by_role("navigation").get_by_role("link", name="letters").click()
        expect(page.locator(".bar.busy")).to_have_count(2)
        page.get_by_role("button", name="b: running").click()
        expect(page.locator(".log")).to_contain_text(re.compile("^first b$", re.MULTILINE))
        (tmp_path / "go").touch()
        expect(page.locator(".log")).to_contain_text(re.compile("^second b$", re.MULTILINE))
        expect(page.locator(".bar.good")).to_have_count(2)
        assert process.wait(120) == 0

    expect(page.locator(".diff .added .code")).to_have_text(["+made", "+made"])
    assert not (repo.path / "a.txt").exists()
    confirm(page, "Merge session-", "Merge")
    expect(page.get_by_role("status")).to_contain_text("into main")
    assert repo.read("a.txt") == repo.read("b.txt") == "made\n"
    expect(page.locator(".heading .pill")).to_have_text(["completed", "merged"])


def test_markup_stays_text_and_a_run_can_be_cancelled(page, api, repo, tmp_path):
    tree = Checkout(api.create(MARKUP, lock_reason=MARKUP)["path"])
    tree.write({f"{MARKUP} é": f"{MARKUP}\n-- b\n"})
    sign_in(page, api)
    page.get_by_role("navigation").get_by_role("link", name=MARKUP).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    expect(page.locator(".file summary code")).to_have_text(f"{MARKUP} é")
    expect(page.locator(".diff .added .code")).to_have_text([f"+{MARKUP}", "+-- b"])
    expect(page.locator("main img, nav img")).to_have_count(0)

    step = f"shell: printf '\\033[31m%s\\n' '{MARKUP}'; {wait_for_file(tmp_path / 'never')}"
    with running(repo, "exec", step):
        page.get_by_role("navigation").get_by_role("link", name="running").click()
        expect(page.locator(".log")).to_contain_text(
            re.compile(f"^{re.escape(MARKUP)}", re.MULTILINE)
        )
        expect(page.locator("main img, nav img")).to_have_count(0)
        confirm(page, "Cancel", "Cancel run")
        expect(page.locator(".heading .pill")).to_have_text(["cancelled"])


def test_conflicts_then_discard_and_restore_by_keyboard(page, api, repo):
    for name in "ab":
        Checkout(api.create(name)["path"]).commit({"README.md": f"{name}\n"})
    repo.commit({"README.md": "main\n"})
    sign_in(page, api)
    expect(page.locator(".matrix .hit")).to_have_count(4)
    confirm(page, "Merge a", "Merge")
    expect(page.get_by_role("alert")).to_contain_text("README.md")
    page.keyboard.press("Escape")

    def press_on(label):
        expect(page.get_by_role("button", name=label)).to_be_enabled()
        for _ in range(30):
            if page.locator(f"[aria-label='{label}']:focus").count():
                break
            page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(page.get_by_role("dialog")).to_contain_text(label)
        page.keyboard.press("Enter")
        expect(page.get_by_role("dialog")).to_be_hidden()

    page.keyboard.press("j")
    expect(page.get_by_role("heading", level=1)).to_have_text("a")
    press_on("Discard a")
    assert api.names() == ["b"]
    press_on("Restore a")
    expect(page.locator(".diff .added .code")).to_have_text("+a")


def test_signing_in_scopes_and_themes(page, api, project):
    api.create("job")
    page.goto(f"{api.url}/#token=wrong")
    expect(page.get_by_role("alert")).to_contain_text("wrong, expired or revoked")
    _, secret = tokens.create_token(project.store, "reader", ["worktrees:read,runs:read"])
    page.get_by_label("Token").fill(secret)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Merge job")).to_be_disabled()

    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 20, 18)")
    page.keyboard.press("t")
    page.reload()
    expect(page.get_by_role("button", name="Dark theme")).to_be_visible()
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 244)")

    tokens.revoke_token(project.store, "reader")
    expect(page.get_by_label("Token")).to_be_visible()
