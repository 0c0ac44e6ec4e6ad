import os
from pathlib import Path

import pytest

from ramet.errors import RametError, WorktreeForbidden
from ramet.setup.hooks import run_hook, warn_if_git_hooks_missing
from support.projects import linked


def test_a_hook_runs_in_the_worktree_with_its_tools(repo, project, messages):
    tree = linked(repo)
    tree.write({"node_modules/.bin/tool": '#!/bin/sh\necho "$RAMET_PORT"; printf "$PWD"'})
    (tree.path / "node_modules/.bin/tool").chmod(0o755)

    env = {**os.environ, "RAMET_PORT": "20010"}
    run_hook(project.variant(post_create="tool"), "post_create", tree.path, env)

    assert messages == ["post_create: 20010", f"post_create: {tree.path}"]


def test_an_untrusted_hook_is_refused_and_not_run(repo, project):
    repo.write({".ramet.toml": '[hooks]\npre_merge = "touch ran"\n'})

    with pytest.raises(WorktreeForbidden):
        run_hook(project, "pre_merge", repo.path, os.environ)
    run_hook(project, "pre_remove", repo.path, os.environ)

    assert not (repo.path / "ran").exists()


def test_a_failure_says_why_and_where_the_log_is(repo, project):
    failing = project.variant(pre_remove="echo still running >&2; exit 3")

    with pytest.raises(RametError, match=r"pre_remove hook .* code 3: still running") as raised:
        run_hook(failing, "pre_remove", repo.path, os.environ)

    assert Path(raised.value.details["log"]).read_text() == "still running\n"


def test_a_hook_that_hangs_is_stopped(repo, project):
    slow = project.variant(post_create="sleep 600", setup_timeout=0.2)
    with pytest.raises(RametError, match="was stopped"):
        run_hook(slow, "post_create", repo.path, os.environ)


@pytest.mark.parametrize("kind", ["ignored", "committed", "absolute", "default"])
def test_a_warning_comes_exactly_when_git_would_skip_the_hooks(repo, project, messages, kind):
    directory = ".git/hooks" if kind == "default" else ".husky/_"
    repo.write({f"{directory}/pre-commit": "#!/bin/sh\nexit 1\n"})
    (repo.path / directory / "pre-commit").chmod(0o755)
    if kind == "committed":
        repo.git("add", "-A")
        repo.git("commit", "-qm", "Add a hook")
    if kind != "default":
        repo.git(
            "config", "core.hooksPath", repo.path / directory if kind == "absolute" else directory
        )
    tree = linked(repo)

    warn_if_git_hooks_missing(project, tree.path)

    tree.git("commit", "--allow-empty", "-m", "Try", check=False)
    assert bool(messages) == (tree.head != repo.head) == (kind == "ignored")
