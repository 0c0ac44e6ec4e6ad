"""Worktrees in unusual repositories, beside other git commands and an operating system's litter."""

import os
import subprocess

import pytest

from ramet.errors import WorktreeConflict
from ramet.git.commit import commit_all
from ramet.git.runner import Git
from ramet.project import Project
from ramet.worktrees.create import NewRequest, create_worktree
from ramet.worktrees.pool import spares
from ramet.worktrees.remove import remove_worktree
from ramet.worktrees.restore import restore_worktree
from ramet.worktrees.snapshots.catalogue import list_snapshots
from ramet.worktrees.status import worktree_status
from support.repos import Checkout, require
from support.trees import assert_healthy, contents


def test_git_crypt_works_cold_recycled_and_restored(repo, project, new):
    require("git-crypt")
    repo.git("crypt", "init")
    repo.commit({".gitattributes": "secret filter=git-crypt\n", "secret": "plain"})
    worktree, tree = new()
    tree.commit({"secret": "edited"})
    assert "GITCRYPT" in tree.git("cat-file", "blob", "HEAD:secret")
    remove_worktree(project, worktree)
    assert new("b")[1].read("secret") == "plain"
    assert (restore_worktree(project, "a").path / "secret").read_text() == "edited"


def test_a_submodules_worktrees_lie_outside_the_superproject(repo, tmp_path):
    repo.git("submodule", "-q", "add", Checkout.init(tmp_path / "sub").path, "libs/sub")
    repo.git("commit", "-qm", "Add")
    worktree = create_worktree(Project(repo.path / "libs/sub"), NewRequest("a"))
    assert worktree.path.parent == tmp_path / ".worktrees/repo-sub"
    assert Checkout(worktree.path).git("status", "--porcelain") == ""


def test_a_clone_inside_another_checkout_leaves_that_clean(repo):
    repo.commit({".gitignore": "inner/\n"})
    create_worktree(Project(Checkout.init(repo.path / "inner").path), NewRequest("a"))
    assert repo.git("status", "--porcelain") == ""


def test_a_bare_layout_works_where_bare_repositories_must_be_explicit(repo, tmp_path):
    top = Checkout(tmp_path / "layout")
    repo.git("clone", "-q", "--bare", ".", top.path / ".bare")
    top.write({".git": "gitdir: ./.bare\n"})
    repo.git("config", "--global", "safe.bareRepository", "explicit")
    Checkout(top.ramet("new", "a").stdout.strip()).commit({"work": ""})
    assert top.ramet_json("ls")[0]["ahead"] == 1
    top.ramet("merge", "a", "--gate", "test -f work")
    top.ramet("doctor")
    assert top.git("ls-tree", "--name-only", "main").split() == ["README.md", "work"]


@pytest.mark.parametrize(
    ("manifest", "text"),
    [
        ("package.json", '{"dependencies": {"lib": "file:../lib"}}'),
        ("go.mod", "replace lib => ../lib"),
        ("link", "../lib"),
        ("api/Cargo.toml", 'lib = { path = "../../lib" }'),
    ],
)
def test_a_neighbour_that_is_out_of_reach_is_named(repo, new, messages, tmp_path, manifest, text):
    (tmp_path / "lib").mkdir()
    if manifest == "link":
        (repo.path / manifest).symlink_to(text)
        repo.git("add", manifest)
    repo.commit({manifest: text} if manifest != "link" else {"other": ""})
    new("a")
    assert "../lib" in messages[0]
    assert 'root = ".."' in messages.pop()
    repo.commit({".ramet.toml": 'root = ".."'})
    assert new("b")[0].path.parent == tmp_path
    assert messages == []


def test_the_dot_in_the_root_is_named_once(repo, new, messages):
    repo.commit({"package.json": '{"dependencies": {"express": "5"}}'})
    new("a")
    new("b")
    assert len(messages) == 1
    assert "dot in .worktrees" in messages[0]


def test_litter_is_neither_work_nor_committed(project, new):
    worktree, tree = new()
    tree.write({".DS_Store": "x", "a/Thumbs.db": "x", "._README.md": b"\0\5\x16\7", "._mine": "x"})
    tree.write({"README.md:Zone.Identifier": "x", ".nfs000000000a1b2c3d": "x"})
    assert worktree_status(project, worktree).untracked == ["._mine"]
    commit_all(tree_git := worktree.git, "Work")
    assert tree_git.tracked_files() == ["._mine", "README.md"]
    remove_worktree(project, worktree)
    (spares.all_spares(project)[0].tree / ".DS_Store").write_text("x")
    assert list(contents(new("b")[1].path)) == ["README.md"]
    assert [it.name for it in list_snapshots(project)] == ["a"]


def test_git_never_sees_half_a_registration(repo, new, monkeypatch):
    rename, seen = os.rename, []

    def watched(source, destination):
        seen.append(list(repo.path.glob(".git/worktrees/*")))
        rename(source, destination)
        repo.git("worktree", "prune")
        repo.git("fetch", "-q", ".", "main")

    monkeypatch.setattr(os, "rename", watched)
    assert new()[1].git("branch", "--show-current") == "wt/a/work"
    assert seen[0] == []


def test_a_branch_that_is_being_rebased_is_not_checked_out_again(repo, new):
    repo.git("switch", "-qc", "topic")
    repo.commit({"a": ""})
    repo.git("rebase", "--exec", "false", "main", check=False)
    with pytest.raises(WorktreeConflict, match="checked out"):
        new(branch="topic")


@pytest.mark.parametrize("before", ["write-tree", "commit-tree", "update-ref"])
def test_a_gc_during_the_saving_loses_nothing(repo, project, new, monkeypatch, before):
    worktree, tree = new()
    tree.write({"unsaved": "text"})
    run, waiting = Git.run, [before]

    def beside_gc(git, *args, **options):
        if args[0] in waiting:
            waiting.clear()
            repo.git("prune", "--expire=now")
        return run(git, *args, **options)

    (repo.path / ".git/gc.pid").touch()
    monkeypatch.setattr(Git, "run", beside_gc)
    snapshot = remove_worktree(project, worktree, discard=True).snapshot
    # As a gc would that started before the ref existed.
    for oid in (snapshot.commit, repo.git("rev-parse", f"{snapshot.commit}:files/unsaved")):
        (repo.path / ".git/objects" / oid[:2] / oid[2:]).unlink()
    assert (restore_worktree(project, "a").path / "unsaved").read_text() == "text"
    assert_healthy(repo)


def test_a_snapshot_pruned_after_its_check_is_saved_again(repo, project, new, monkeypatch):
    worktree, tree = new()
    tree.commit({"work": "committed"})
    tree.write({"unsaved": "text"})
    (tree.path / "README.md").unlink()
    before = contents(tree.path)
    with monkeypatch.context() as patch:
        patch.setattr(spares, "tidy_soon", lambda project: None)
        snapshot = remove_worktree(project, worktree, discard=True).snapshot
    oid = repo.git("rev-parse", f"{snapshot.commit}:manifest.json")
    (repo.path / ".git/objects" / oid[:2] / oid[2:]).unlink()

    spares.tidy(project)
    subprocess.run(["git", "gc", "-q", "--prune=now"], cwd=repo.path, check=True)
    assert contents(restore_worktree(project, "a").path) == before
