import os
import shutil
import subprocess

import pytest

from ramet.errors import GitError
from ramet.project import Project
from ramet.worktrees.create import NewRequest, create_worktree
from ramet.worktrees.manage import move_worktree
from ramet.worktrees.registry import list_worktrees
from ramet.worktrees.remove import remove_worktree
from ramet.worktrees.restore import restore_worktree
from ramet.worktrees.status import worktree_status
from ramet.worktrees.workers import Worker
from support.repos import Checkout, require
from support.trees import collect_garbage, contents, state

FILES = {"README.md": "hello\n", "in/a": "a\n", "out/b": "b\n"}


def whole_lifecycle(path, **options):
    project = Project(path)
    worktree = create_worktree(project, NewRequest("a", **options))
    tree = Checkout(worktree.path)
    fresh = contents(tree.path)
    tree.commit({"in/work": "work\n"})
    tree.write({"README.md": "staged\n"})
    tree.git("add", "README.md")
    tree.write({"README.md": "unstaged\n", "out/new": "new\n"})
    before = state(tree.path)
    status = worktree_status(project, worktree)
    assert (status.ahead, status.untracked) == (1, ["out/new"])
    remove_worktree(project, worktree, discard=True)
    assert contents(create_worktree(project, NewRequest("b", **options)).path) == fresh
    assert state(restore_worktree(project, "a").path) == before
    with Worker(project, "w", worktree.head) as worker:
        worker.switch(tree.head)
        assert Checkout(worker.worktree.path).head == tree.head
    tree.git("fsck", "--no-dangling")
    return tree


@pytest.mark.parametrize(
    "option", ["--object-format=sha256", "--ref-format=reftable", "--separate-git-dir=../store"]
)
def test_other_formats(tmp_path, option):
    if option.startswith("--ref-format") and "ref-format" not in str(
        subprocess.run(["git", "init", "-h"], capture_output=True)
    ):
        pytest.skip("this git has no reftable")
    whole_lifecycle(Checkout.init(tmp_path / "repo", option, files=FILES).path)


@pytest.mark.parametrize("option", ["--bare", "--depth=1", "--filter=blob:none", "--sparse"])
def test_unusual_clones(repo, tmp_path, option):
    repo.commit(FILES)
    repo.git("config", "uploadpack.allowFilter", "true")
    repo.git("clone", "-q", option, f"file://{repo.path}", tmp_path / "clone")
    if option == "--sparse":
        Checkout(tmp_path / "clone").git("sparse-checkout", "set", "in")
    whole_lifecycle(tmp_path / "clone")


def test_a_sparse_worktree(repo):
    repo.commit(FILES)
    tree = whole_lifecycle(repo.path, sparse=["in"])
    assert not (tree.path / "out/b").exists()
    assert tree.git("sparse-checkout", "list") == "in"
    assert (repo.path / "out/b").exists()


def test_awkward_paths_and_settings(tmp_path):
    repo = Checkout.init(tmp_path / "my 'dépôt' {x} [1] 日本語", files=FILES)
    for key in ("core.splitIndex", "core.untrackedCache", "commit.gpgSign"):
        repo.git("config", key, "true")
    repo.git("config", "index.version", "4")
    repo.git("config", "gpg.format", "ssh")
    require("ssh-keygen")
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", tmp_path / "key"], check=True)
    repo.git("config", "user.signingKey", tmp_path / "key")
    whole_lifecycle(repo.path)


def test_a_broken_signer_and_no_identity_do_not_stop_a_snapshot(repo, new, home):
    new()[1].write({"draft": "x"})
    (home / ".gitconfig").write_text(
        "[commit]\ngpgSign\n[gpg]\nprogram=false\n[user]\nuseConfigOnly"
    )
    assert repo.ramet_json("discard", "a")["snapshot"]["files"] == ["draft"]


def test_lfs(repo):
    require("git-lfs")
    repo.git("lfs", "install", "--local")
    repo.git("lfs", "track", "*.bin")
    repo.commit({**FILES, ".gitattributes": repo.read(".gitattributes"), "big.bin": "one"})
    whole_lifecycle(repo.path)
    repo.commit({"big.bin": "two"})
    assert (
        Checkout(create_worktree(Project(repo.path), NewRequest("c")).path).read("big.bin") == "two"
    )


@pytest.mark.parametrize("cause", ["filter", "remote"])
def test_a_failed_checkout_leaves_nothing(repo, tmp_path, cause):
    repo.commit({".gitattributes": "*.md filter=missing"})
    repo.git("config", "uploadpack.allowFilter", "true")
    repo.git("clone", "-qn", "--filter=blob:none", f"file://{repo.path}", tmp_path / "clone")
    clone = Checkout(tmp_path / "clone")
    if cause == "filter":
        clone.git("config", "filter.missing.required", "true")
        clone.git("config", "filter.missing.smudge", "not-installed")
    else:
        shutil.rmtree(repo.path)
    project = Project(clone.path)
    with pytest.raises(GitError):
        create_worktree(project, NewRequest("a"))
    assert (clone.branches, len(list_worktrees(project, all=True))) == (["main"], 1)
    assert os.listdir(tmp_path / ".worktrees/clone") == [".ramet"]


def test_post_checkout_runs_for_cold_and_recycled_trees_and_may_fail(repo, project, new, messages):
    hook = repo.path / ".git/hooks/post-checkout"
    hook.write_text('#!/bin/sh\necho "$2 $3" >> ../calls; echo broken >&2; exit 1\n')
    hook.chmod(0o755)
    remove_worktree(project, new()[0])
    assert (new()[0].path.parent / "calls").read_text() == f"{repo.head} 1\n" * 2
    assert "broken" in messages[0]


def test_inherited_git_variables_are_ignored(repo, tmp_path):
    other = Checkout.init(tmp_path / "other")
    before = contents(other.path, skip=())
    env = {"GIT_DIR": f"{other.path}/.git", "GIT_INDEX_FILE": f"{other.path}/.git/index"}
    repo.ramet("new", "a", env=env)
    repo.ramet("discard", "a", env=env)
    assert contents(other.path, skip=()) == before


@pytest.fixture
def with_submodule(repo, tmp_path):
    repo.git("submodule", "add", "-q", Checkout.init(tmp_path / "library").path, "vendor/lib")
    repo.git("commit", "-qm", "Add the library")


@pytest.mark.usefixtures("with_submodule")
@pytest.mark.parametrize("initialised_in_main", [True, False])
@pytest.mark.parametrize("deleted", [False, True])
def test_a_submodules_commit_outlives_the_worktree(
    repo, project, new, initialised_in_main, deleted
):
    if not initialised_in_main:
        repo.git("submodule", "deinit", "-f", "vendor/lib")
        shutil.rmtree(repo.path / ".git/modules")
    worktree, tree = new()
    commit = Checkout(tree.path / "vendor/lib").commit({"fix": "x"})
    tree.git("commit", "-qam", "Use the fix")
    if deleted:
        shutil.rmtree(tree.path)
    remove_worktree(project, worktree)
    repo.git("merge", "-q", "wt/a/work")
    repo.git("submodule", "update", "--init")
    assert Checkout(repo.path / "vendor/lib").head == commit


@pytest.mark.usefixtures("with_submodule")
def test_work_inside_a_submodule_survives_mv_and_discard(repo, project, new, tmp_path):
    worktree, tree = new()
    inner = Checkout(tree.path / "vendor/lib")
    inner.commit({"fix": "x"})
    inner.write({"README.md": "edited", "draft": "x"})
    before = state(inner.path)
    moved = move_worktree(project, worktree, tmp_path / "moved")
    assert state(moved.path / "vendor/lib") == before
    assert "vendor/lib" in repo.ramet("rm", "a", code=1).stderr
    remove_worktree(project, moved, discard=True)
    collect_garbage(repo)
    assert state(restore_worktree(project, "a").path / "vendor/lib") == before
    assert not (new("b")[0].path / "vendor/lib/draft").exists()


@pytest.mark.usefixtures("with_submodule")
def test_a_submodule_that_left_the_index_comes_back_as_a_repository(project, new):
    worktree, tree = new()
    tree.git("rm", "-q", "--cached", "vendor/lib")
    before = state(tree.path / "vendor/lib")
    remove_worktree(project, worktree, discard=True)
    assert state(restore_worktree(project, "a").path / "vendor/lib") == before


@pytest.mark.usefixtures("with_submodule")
def test_an_untouched_submodule_is_not_copied_into_the_snapshot(project, new):
    assert remove_worktree(project, new()[0]).snapshot.header["bytes"] == 0
    assert new()[1].read("vendor/lib/README.md") == "hello\n"
