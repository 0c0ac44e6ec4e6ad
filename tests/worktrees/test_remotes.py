"""Colleagues' branches, pull requests, and a target whose upstream has moved."""

import pytest

from ramet import RametError, WorktreeManager
from support.prompts import wrap_program
from support.repos import Checkout


@pytest.fixture
def colleague(repo, tmp_path):
    repo.git("clone", "-q", "--bare", ".", tmp_path / "origin.git")
    repo.git("clone", "-q", tmp_path / "origin.git", tmp_path / "colleague")
    repo.git("remote", "add", "origin", tmp_path / "origin.git")
    repo.git("fetch", "-q")
    repo.git("branch", "-qu", "origin/main")
    return Checkout(tmp_path / "colleague")


@pytest.fixture
def manager(repo, said):
    return WorktreeManager(repo.path, notify=said.append)


@pytest.fixture
def said():
    return []


def push(colleague, files, *refs):
    colleague.commit(files)
    colleague.git("push", "-q", "origin", *(f"HEAD:refs/{ref}" for ref in refs))
    return colleague.git("rev-parse", "HEAD")


@pytest.mark.parametrize("spelling", ["alice/fix", "origin/alice/fix"])
def test_a_remote_branch_is_checked_out_and_tracked(repo, colleague, manager, spelling):
    tip = push(colleague, {"theirs": "1\n"}, "heads/alice/fix")
    repo.git("fetch", "-q")
    tree = manager.create("review", branch=spelling)
    assert (tree.branch, tree.head, tree.target) == ("alice/fix", tip, "main")
    assert Checkout(tree.path).git("rev-parse", "--abbrev-ref", "@{u}") == "origin/alice/fix"
    assert "theirs" in manager.diff(tree)
    manager.discard(tree)
    assert repo.branches == ["main"]


def test_nothing_is_made_that_would_hide_or_replace_a_branch(repo, colleague, manager, tmp_path):
    push(colleague, {"theirs": "1"}, "heads/fix", "heads/mine")
    repo.git("remote", "add", "fork", tmp_path / "origin.git")
    repo.git("fetch", "-q", "--all")
    repo.git("branch", "mine")
    refusals = {"fix": "Several remotes", "origin/no": "been fetched", "fork/mine": "not track"}
    for branch, words in refusals.items():
        with pytest.raises(RametError, match=words):
            manager.create("review", branch=branch)
    assert repo.branches == ["main", "mine"]
    repo.git("config", "checkout.defaultRemote", "fork")
    manager.create("review", branch="fix")
    assert repo.git("config", "branch.fix.remote") == "fork"


@pytest.mark.parametrize(
    ("refs", "branch"),
    [
        (["pull/7/head"], "pr/7"),
        (["merge-requests/7/head"], "pr/7"),
        (["pull/7/head", "heads/topic"], "topic"),
    ],
)
def test_a_pull_request_is_fetched_and_can_be_pulled(repo, colleague, refs, branch):
    tip = push(colleague, {"theirs": "1"}, *refs)
    made = repo.ramet_json("new", "--pr", "7")
    assert (made["name"], made["branch"], made["head"]) == ("pr-7", branch, tip)
    push(colleague, {"theirs": "2"}, *refs)
    Checkout(made["path"]).git("pull", "-q", "--ff-only")
    assert Checkout(made["path"]).read("theirs") == "2"


@pytest.mark.parametrize(
    ("host", "program", "field"),
    [("github.invalid", "gh", "baseRefName"), ("gitlab.invalid", "glab", "target_branch")],
)
def test_a_pull_request_targets_its_own_base(
    repo, colleague, manager, monkeypatch, tmp_path, host, program, field
):
    push(colleague, {"old": "1\n"}, "heads/release")
    push(colleague, {"theirs": "1\n"}, "pull/7/head")
    repo.git("remote", "set-url", "origin", url := f"https://{host}/team/app")
    repo.git("config", f"url.{tmp_path}/origin.git.insteadOf", url)
    wrap_program(
        monkeypatch, tmp_path / "bin", program, f"""echo '{{"{field}":"release"}}'; exit"""
    )
    assert manager.create("review", pr=7).target == "release"
    assert "theirs" in manager.diff("review", stat=True)
    assert manager.status("review").ahead == 1
    assert repo.git("rev-parse", "--abbrev-ref", "release@{upstream}") == "origin/release"


def test_an_unknown_pull_request_is_named(colleague, manager):
    with pytest.raises(RametError, match="no pull request 8"):
        manager.create("review", pr=8)


def test_the_fetched_upstream_counts_before_it_is_pulled(repo, colleague, manager):
    done, clashing = manager.create("done"), manager.create("clashing")
    Checkout(done.path).commit({"done": "1\n"})
    Checkout(clashing.path).commit({"shared": "mine\n"})
    colleague.commit({"done": "1\n"}, "Squashed on the service")
    push(colleague, {"shared": "theirs\n"}, "heads/main")
    repo.git("fetch", "-q")
    assert manager.status(done).merged and list(manager.status(clashing).conflicts) == ["shared"]
    assert "shared" in repo.ramet("conflicts", code=None).stdout
    manager.gc(merged=True)
    assert [it.name for it in manager.list()] == ["clashing"]
