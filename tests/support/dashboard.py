"""Driving the dashboard in Chromium, and the agents and terminals that it is to show."""

import json
import os
import pty
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from playwright import sync_api

from support.repos import RAMET
from support.serving import KEY

PATIENCE_MS = 120_000
SPENT = {"total_cost_usd": 0.0125, "usage": {"input_tokens": 1000, "output_tokens": 200}}


class _Patient:
    """Playwright waits for an element, but fails at once if several match, as they may briefly."""

    def __init__(self, assertions):
        self._assertions = assertions

    def __getattr__(self, name):
        def check(*args, **options):
            deadline = time.monotonic() + PATIENCE_MS / 1000
            while True:
                try:
                    return getattr(self._assertions, name)(*args, **options, timeout=PATIENCE_MS)
                except AssertionError as error:
                    if "strict mode violation" not in str(error) or time.monotonic() > deadline:
                        raise
                time.sleep(0.05)

        return check


def expect(subject):
    return _Patient(sync_api.expect(subject))


def sign_in(page, api, secret=KEY):
    page.goto(f"{api.url}/#token={secret}")
    expect(page.locator(".connection")).to_have_text("Live")


def visit(page, name):
    page.get_by_role("navigation").get_by_role("link", name=name).first.click()


def visit_run(page, name):
    """Its worktree has the same name in the sidebar."""
    page.locator("nav a[href^='#/runs/']", has_text=name).click()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def confirm(page, button, verb):
    page.get_by_role("button", name=button).click()
    page.get_by_role("dialog").get_by_role("button", name=verb, exact=True).click()


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def configure(text):
    """Write the user's own settings, which need no trust."""
    config = Path.home() / ".config/ramet/config.toml"
    config.parent.mkdir(parents=True, exist_ok=True)
    config.write_text(text)


def scripted_agent(folder, script):
    """Make the default agent a shell script, which has its prompt in $prompt and spends `SPENT`."""
    result = {"type": "result", "subtype": "success", "result": "All done", "session_id": "one"}
    program = folder / "claude"
    program.write_text(
        f"#!/bin/sh\nprompt=$(cat)\nprintf '%s' \"$prompt\" >'{folder}/prompt'\n{script}\n"
        f"echo '{json.dumps(result | SPENT)}'\n"
    )
    program.chmod(0o755)
    configure(f'agents.claude = ["{program}"]\n')


@contextmanager
def at_a_terminal(repo, *arguments):
    """A Ramet command whose user has walked away."""
    ours, theirs = pty.openpty()

    def drain():
        with suppress(OSError):
            while os.read(ours, 4096):
                pass

    with subprocess.Popen(
        [*RAMET, *arguments], cwd=repo.path, stdin=theirs, stderr=theirs, stdout=subprocess.DEVNULL
    ) as process:
        os.close(theirs)
        threading.Thread(target=drain, daemon=True).start()
        try:
            yield process
        finally:
            process.terminate()
            process.wait(120)
            os.close(ours)
