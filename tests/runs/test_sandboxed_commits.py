"""Under the sandbox, a hook that a run sets off can do no more than a step."""

import subprocess

import pytest

from ramet.agents.sandbox import SandboxUnavailable, require_sandbox
from support.repos import require

EDIT = {"shell": "echo work > work.txt", "auto_commit": True}


@pytest.fixture(autouse=True)
def _bubblewrap():
    try:
        require_sandbox()
    except SandboxUnavailable as error:
        pytest.skip(f"missing program: {error.message}")


def add_hook(repo, name, script):
    hook = repo.path / ".git/hooks" / name
    hook.parent.mkdir(exist_ok=True)
    hook.write_text(f"#!/bin/sh\n{script}\n")
    hook.chmod(0o755)


def test_hooks_run_confined_or_not_at_all(runner, repo):
    stray = repo.path / "stray"
    for name in ("post-commit", "post-merge"):
        add_hook(repo, name, f"touch {stray}")
    add_hook(repo, "commit-msg", f'touch {stray}; echo "\nChecked" >> "$1"')
    repo.commit({"items.json": '["a"]'})
    stray.unlink()
    workflow = runner.map_over([], EDIT, input="items.json")
    run = runner.run(workflow, sandbox=True, merge=False)

    assert runner.statuses(run) == {"a": "landed"} and not stray.exists()
    assert repo.git("log", "-1", "--format=%b", run.branch).strip() == "Checked"


def test_a_hook_can_still_refuse(runner, repo):
    add_hook(repo, "pre-commit", "echo not tidy; exit 1")
    run = runner.run([EDIT], sandbox=True)

    assert run.status == "failed" and "not tidy" in run.error


def test_the_commit_is_signed_or_not_made(runner, repo, tmp_path):
    require("ssh-keygen")
    key = tmp_path / "key"
    for name, value in {
        "commit.gpgsign": "true",
        "gpg.format": "ssh",
        "user.signingkey": key,
    }.items():
        repo.git("config", name, str(value))
    run = runner.run([EDIT], sandbox=True)
    assert run.status == "failed" and run.tip == run.base

    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    assert runner.resume(run).merged and "gpgsig" in repo.git("cat-file", "commit", "HEAD")
