"""The git processes that stay running answer as new ones would."""

import os

import pytest

from ramet import platform
from ramet.errors import GitError
from ramet.git.changes import changes_between


def _running_gits():
    children = (it for it in map(platform.process, platform.pids()) if it)
    return {
        it.pid
        for it in children
        if it.parent == os.getpid() and platform.program_name(it.pid) == "git"
    }


@pytest.fixture
def kept(project):
    before = _running_gits()
    with project.repo.keep_git_running():
        yield project.repo
    assert _running_gits() <= before


def test_they_see_refs_and_packs_that_came_later(repo, kept):
    for number in range(3):
        old = repo.head
        new = repo.commit({f"d/odd\nname {number}": "1", "README.md": str(number)})
        repo.git("gc", "-q", "--prune=now")
        assert kept.object_ids(["refs/heads/main", "no such", "a\nb"]) == [new, "", ""]
        assert kept.object_types([f"{new}:d", f"{new}:a blob"]) == ["tree", ""]
        assert kept.changes(old, new) == changes_between(kept.git, old, new) != []
        assert kept.changes(new, new) == []
        kept.set_ref("refs/ramet/x", new, expected=old if number else "")
        assert repo.git("rev-parse", "refs/ramet/x") == new


def test_an_answer_may_be_larger_than_a_pipe(repo, kept):
    old = repo.head
    new = repo.commit({f"{number:0200}": "" for number in range(400)})
    assert len(kept.changes(old, new)) == 400


def test_a_failure_is_an_error_and_the_next_request_works(repo, kept):
    old, new = repo.head, repo.commit({"a": "1"})
    kept.set_ref("refs/ramet/x", old)
    for expected in (new, ""):
        with pytest.raises(GitError, match="refs/ramet/x"):
            kept.set_ref("refs/ramet/x", new, expected=expected)
    with pytest.raises(GitError, match="diff-tree"):
        kept.changes(old, "1" * len(old))
    kept.set_ref("refs/ramet/x", new, expected=old)
    assert [it.path for it in kept.changes(old, "refs/ramet/x")] == ["a"]


def test_a_hook_on_refs_runs_in_the_checkout(repo, project):
    repo.write({"hooks/reference-transaction": "#!/bin/sh\ncat >> seen\n"})
    (repo.path / "hooks/reference-transaction").chmod(0o755)
    repo.git("config", "core.hooksPath", "hooks")
    vars(project.repo).pop("config", None)
    with project.repo.keep_git_running():
        project.repo.set_ref("refs/ramet/x", repo.head)
    assert "refs/ramet/x" in repo.read("seen")


def test_a_branch_is_never_mistaken_for_another_revision(repo, kept):
    first, second = repo.head, repo.commit({"a": "1"})
    repo.git("branch", "both", first)
    for name in ("both", "tag"):
        repo.git("tag", f"refs/heads/{name}")
    names = ["main", "both", "tag", "main~1", f"x-g{first[:8]}", "absent"]
    assert list(map(kept.branch_tip, names)) == [second, first, None, None, None, None]
