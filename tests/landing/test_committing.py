import pytest

from ramet.errors import GitError, WorktreeDirty
from ramet.git.commit import commit_all
from ramet.git.runner import Git
from support.landing import branch, files_of, script
from support.repos import Checkout


@pytest.fixture
def git(repo):
    return Git.at_root(repo.path)


def test_a_clean_tree_gives_no_commit(repo, git):
    before = repo.head
    assert (commit_all(git, "Nothing"), repo.head) == (None, before)


def test_everything_is_committed_under_the_message_as_given(repo, git):
    repo.commit({"gone": "x\n", ".gitignore": ".env\n"})
    (repo.path / "gone").unlink()
    repo.write({"new/é *": "x\n", ".env": "secret\n"})
    assert commit_all(git, "#12 --amend $(x)") == repo.head
    assert repo.git("status", "--porcelain", "--ignored") == "!! .env"
    assert repo.git("log", "-1", "--format=%B") == "#12 --amend $(x)"


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
def test_an_edit_behind_an_index_flag_is_committed(repo, git, flag):
    repo.git("update-index", flag, "README.md")
    repo.write({"README.md": "hidden\n"})
    commit_all(git, "Work")
    assert repo.git("show", "HEAD:README.md") == "hidden"


def test_a_sparse_checkout_adds_outside_its_cone_and_deletes_nothing(repo, git):
    repo.commit({"in/a": "a\n", "out/b": "b\n"})
    repo.git("sparse-checkout", "set", "in")
    repo.write({"far/c": "c\n"})
    commit_all(git, "Work")
    assert files_of(repo) == {"README.md", "in/a", "out/b", "far/c"}


def test_conflict_markers_are_never_committed(repo, git):
    branch(repo, "rival", {"README.md": "theirs\n"})
    tip = repo.commit({"README.md": "ours\n"})
    repo.git("merge", "rival", check=False)
    with pytest.raises(WorktreeDirty, match=r"README\.md"):
        commit_all(git, "Work")
    assert (repo.head, repo.git("status", "--porcelain")) == (tip, "UU README.md")


def test_a_link_in_place_of_an_ignored_directory_stays_out(repo, git, tmp_path):
    repo.commit({"web/.gitignore": "node_modules/\n"})
    (repo.path / "web/node_modules").symlink_to(tmp_path)
    assert commit_all(git, "Work") is None
    (repo.path / "web/latest").symlink_to("../README.md")
    commit_all(git, "Work")
    assert files_of(repo) == {"README.md", "web/.gitignore", "web/latest"}


def test_a_refusing_hook_is_quoted_and_sees_the_environment(repo, git):
    script(repo.path / ".git/hooks/pre-commit", 'echo "no, $WHO"; exit 1')
    repo.write({"new": "x\n"})
    with pytest.raises(GitError, match="no, step"):
        commit_all(git, "Work", env={"WHO": "step"})
    assert repo.read("new") == "x\n"


def test_a_nested_repository_is_committed_only_as_a_submodule(repo, git, tmp_path):
    Checkout.init(repo.path / "inner")
    assert commit_all(git, "Work") is None
    repo.git("submodule", "add", "-q", Checkout.init(tmp_path / "library").path, "library")
    commit_all(git, "Work")
    assert files_of(repo) == {"README.md", ".gitmodules", "library"}
