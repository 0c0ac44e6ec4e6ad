"""The checkout of the target: the user's files, settings and unfinished operations."""

import shutil

import pytest

from ramet.landing.queue import land
from ramet.landing.target import Obstacles
from ramet.project import Project
from support.landing import MAIN, STRATEGIES, adding, branch, files_of, script, statuses
from support.repos import Checkout


@pytest.fixture
def elsewhere(repo):
    """A second checkout, which has taken over `main`."""
    repo.git("switch", "-q", "-c", "parked")
    repo.git("worktree", "add", "-q", "../elsewhere", "main")
    return Checkout(repo.path.parent / "elsewhere")


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_the_users_edits_survive_and_join_no_commit(repo, project, strategy):
    repo.commit({".gitignore": ".env\n", "both": "0\n"})
    work = adding(repo, "a", "b")
    repo.write({"staged": "s\n", "both": "staged\n"})
    repo.git("add", "staged", "both")
    repo.write({"both": "edited again\n", "README.md": "edit\n", ".env": "key\n", "loose": "l\n"})
    before = repo.git("status", "--porcelain", "--ignored"), repo.git("diff"), repo.git("diff", "@")
    assert statuses(land(project, work, MAIN, strategy=strategy)) == ["landed", "landed"]
    after = repo.git("status", "--porcelain", "--ignored"), repo.git("diff"), repo.git("diff", "@")
    assert after == before
    assert files_of(repo) == {"README.md", ".gitignore", "both", "a", "b"}
    assert repo.git("show", "main:both", "main:README.md") == "0\nhello"


IN_THE_WAY = {
    "ignored": ({".env": "mine\n"}, {".env": "theirs\n"}),
    "edited": ({"README.md": "mine\n"}, {"README.md": "theirs\n"}),
    "edited and deleted": ({"README.md": "mine\n"}, {"README.md": None}),
    "untracked": ({"notes": "mine\n"}, {"notes": "theirs\n"}),
    "file for directory": ({".env": "mine\n"}, {".env/inner": "theirs\n"}),
    "directory for file": ({"node_modules/x/y.js": "mine\n"}, {"node_modules": "theirs\n"}),
    "directory for link": ({"node_modules/x/y.js": "mine\n"}, {"node_modules": "-> ../repo/x"}),
}


@pytest.mark.parametrize("case", IN_THE_WAY)
@pytest.mark.parametrize("foreseen", [True, False])
def test_the_users_files_are_never_overwritten(repo, project, monkeypatch, case, foreseen):
    mine, theirs = IN_THE_WAY[case]
    repo.commit({".gitignore": ".env\nnode_modules/\n"})
    work = [branch(repo, "clash", theirs), *adding(repo, "fine")]
    repo.write(mine)
    if not foreseen:  # As if the user had saved them while the gate ran.
        monkeypatch.setattr(Obstacles, "against", lambda *arguments: None)
    outcomes = land(project, work, MAIN)
    assert statuses(outcomes) == ["blocked", "landed" if foreseen else "blocked"]
    assert next(iter(mine)).partition("/")[0] in outcomes[0].message
    assert {path: repo.read(path) for path in mine} == mine


def test_a_link_for_a_directory_is_refused_where_the_target_is_not_checked_out(repo, project):
    repo.git("branch", "other")
    repo.write({"node_modules/x.js": "mine\n"})
    work = branch(repo, "a", {"node_modules": "-> /somewhere/node_modules"})
    (outcome,) = land(project, [work], "refs/heads/other")
    assert (outcome.status, outcome.files) == ("blocked", ("node_modules",))


def test_tracked_files_and_directories_may_trade_places(repo, project):
    repo.commit({"dir/file": "x\n", "file": "y\n", "docs/a": "z\n"})
    swap = {"dir/file": None, "dir": "x\n", "file": None, "file/in": "y\n"}
    work = branch(repo, "a", {**swap, "docs/a": None, "docs": "-> file"})
    assert statuses(land(project, [work], MAIN)) == ["landed"]
    assert repo.read("docs/in") == "y\n"


@pytest.mark.parametrize(
    ("key", "value", "parents"),
    [
        ("merge.autoStash", "true", 1),
        ("merge.ff", "only", 1),
        ("merge.ff", "false", 2),
        ("pull.twohead", "ours", 1),
        ("branch.main.mergeOptions", "--squash --autostash", 1),
        ("branch.main.mergeOptions", "--no-ff --no-commit -s ours", 2),
    ],
)
def test_merge_settings_neither_stash_nor_spoil_a_landing(repo, key, value, parents):
    work = adding(repo, "a", "b")
    repo.git("config", key, value)
    repo.write({"README.md": "staged\n"})
    repo.git("add", "README.md")
    outcomes = land(Project(repo.path), work, MAIN)
    assert (statuses(outcomes), outcomes[1].commit) == (["landed", "landed"], repo.head)
    assert len(repo.git("log", "-1", "--format=%P", outcomes[0].commit).split()) == parents
    # A stash would have brought the edit back unstaged.
    assert repo.git("status", "--porcelain") == "M  README.md"


def test_a_target_in_another_worktree_moves_there(repo, project, elsewhere):
    land(project, adding(repo, "a"), MAIN)
    assert (elsewhere.read("a"), elsewhere.git("status", "--porcelain")) == ("a\n", "")
    assert not (repo.path / "a").exists()


def test_a_target_that_is_checked_out_nowhere_moves_alone(repo, project):
    repo.git("switch", "-q", "-c", "other")
    repo.git("tag", "main")
    land(project, [branch(repo, "a", {"a": "a\n"}, start=MAIN)], MAIN)
    assert files_of(repo, MAIN) == {"README.md", "a"}
    assert (files_of(repo, "HEAD"), repo.git("status", "--porcelain")) == ({"README.md"}, "")


def test_an_alias_of_a_checked_out_branch_moves_its_checkout(repo, project):
    repo.git("symbolic-ref", "refs/heads/master", MAIN)
    land(project, adding(repo, "a"), "refs/heads/master")
    assert (repo.read("a"), repo.git("status", "--porcelain")) == ("a\n", "")


def test_a_checkout_with_a_separate_git_directory_moves(tmp_path):
    repo = Checkout.init(tmp_path / "repo", f"--separate-git-dir={tmp_path}/store")
    land(Project(repo.path), adding(repo, "a"), MAIN)
    assert (repo.read("a"), repo.git("status", "--porcelain")) == ("a\n", "")


def test_a_missing_or_doubled_checkout_blocks(repo, project, elsewhere):
    work = adding(repo, "a")
    repo.git("switch", "-q", "--ignore-other-worktrees", "main")
    assert "all but one" in land(project, work, MAIN)[0].hint
    repo.git("switch", "-q", "parked")
    shutil.rmtree(elsewhere.path)
    assert "missing" in land(project, work, MAIN)[0].message
    assert files_of(repo) == {"README.md"}


@pytest.mark.parametrize(
    ("commands", "word"),
    [
        (["rebase rival"], "rebased"),
        (["rebase --apply rival"], "rebased"),
        (["switch -c above", "commit --allow-empty -m x", "rebase --update-refs rival"], "rebased"),
        (["bisect start HEAD HEAD~2"], "bisected"),
        (["merge rival"], "merge"),
        (["cherry-pick rival"], "cherry-pick"),
    ],
)
def test_a_target_in_the_middle_of_something_blocks(repo, project, elsewhere, commands, word):
    work = adding(repo, "a")
    branch(repo, "rival", {"README.md": "rival\n"})
    elsewhere.commit({"README.md": "one\n"})
    tip = elsewhere.commit({"README.md": "two\n"})
    for command in commands:
        elsewhere.git(*command.split(), check=False)
    (outcome,) = land(project, work, MAIN)
    assert (outcome.status, repo.git("rev-parse", "main")) == ("blocked", tip)
    assert word in outcome.message
    assert str(elsewhere.path) in outcome.message


def test_the_post_merge_hook_runs_and_may_commit(repo, project):
    script(repo.path / ".git/hooks/post-merge", "git commit -q --allow-empty -m Hooked")
    assert statuses(land(project, adding(repo, "a"), MAIN)) == ["landed"]
    assert repo.git("log", "-2", "--format=%s") == "Hooked\nStep 1 of a"
