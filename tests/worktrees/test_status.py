"""Reading a checkout's changed files and its unfinished operation."""

import subprocess

import pytest

from ramet.git.runner import Git
from ramet.git.status import read_status, unfinished_operation
from support.repos import Checkout


def test_each_changed_path_is_listed_once_whatever_its_name(repo):
    repo.commit({"? old": "some lines\n" * 9, "a b": "1\n", ".gitignore": "*.log\n"})
    repo.git("mv", "? old", "# new")
    for name in ("a b", "two\nlines", "x.log"):
        (repo.path / name).write_text("2\n")
    status = read_status(Git(repo.path), ignored=True, renames=True)
    assert (status.head, status.branch) == (Git(repo.path).head(), "main")
    assert {it.path: it.kind for it in status.files} == {
        "# new": "changed",
        "a b": "changed",
        "two\nlines": "untracked",
        "x.log": "ignored",
    }
    assert "? old" in [it.path for it in read_status(Git(repo.path)).files]


@pytest.mark.parametrize("refs", ["files", "reftable"])
@pytest.mark.parametrize(
    ("script", "operation"),
    [
        ("true", None),
        ("git merge side", "merge"),
        ("git rebase side", "rebase"),
        ("git rebase --apply side", "rebase"),
        ("git format-patch -1 --stdout side | git am", "git am"),
        ("git cherry-pick side", "cherry-pick"),
        ("git cherry-pick side main; git commit -am resolved", "cherry-pick"),
        ("git revert --no-edit side", "revert"),
        ("git bisect start", "bisect"),
    ],
)
def test_unfinished_operations(tmp_path, refs, script, operation):
    options = ["--ref-format=reftable"] if refs == "reftable" else []
    usage = subprocess.run(["git", "init", "-h"], capture_output=True)
    if options and "ref-format" not in str(usage):
        pytest.skip("this git has no reftable")
    repo = Checkout.init(tmp_path / "repo", *options, files={"a": "0\n"})
    repo.git("switch", "-c", "side")
    repo.commit({"a": "side\n"})
    repo.git("switch", "main")
    repo.commit({"a": "main\n"})
    repo.git("worktree", "add", "-b", "linked", str(tree := tmp_path / "linked"))
    subprocess.run(script, shell=True, cwd=tree, capture_output=True)
    assert unfinished_operation(Git(tree).git_dir()) == operation
    assert unfinished_operation(repo.path / ".git") is None
