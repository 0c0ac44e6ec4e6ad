"""Whatever the user does during a landing, only the target moves, and their checkout stays true."""

import pytest

from ramet.git.runner import Git
from ramet.landing import advance
from ramet.landing.merge import MergeRequest, merge_worktrees
from ramet.landing.queue import land
from ramet.landing.recovery import Advance
from support.landing import MAIN, adding, branch, files_of, once, script, statuses, worktree


def just_before(monkeypatch, command, action):
    """The user acts once, after all of Ramet's checks."""
    run, actions = Git.run, [action]

    def interrupted(git, *args, **options):
        if args[0] == command and actions:
            actions.pop()()
        return run(git, *args, **options)

    monkeypatch.setattr(Git, "run", interrupted)


@pytest.mark.parametrize("away", [["side"], ["-c", "new"], ["--detach"]])
def test_leaving_the_target(repo, project, monkeypatch, away):
    start, work = repo.head, adding(repo, "a")
    repo.git("branch", "side")
    just_before(monkeypatch, "merge", lambda: repo.git("switch", "-q", *away))
    assert statuses(land(project, work, MAIN)) == ["landed"]
    assert (repo.head, repo.git("status", "--porcelain")) == (start, "")
    assert files_of(repo) == {"README.md", "a"}


@pytest.mark.parametrize("returns", [False, True])
@pytest.mark.parametrize("has_more", [False, True])
def test_leaving_for_a_branch_that_has_the_work(repo, project, monkeypatch, has_more, returns):
    work = adding(repo, "a")
    side = branch(repo, "side", {"more": "m\n"}, start="a").commit if has_more else work[0].commit
    repo.git("branch", "--force", "side", side)
    just_before(monkeypatch, "merge", lambda: repo.git("switch", "-q", "side"))
    if returns:
        merge = Advance.fast_forward
        monkeypatch.setattr(
            Advance, "fast_forward", lambda *it: (merge(*it), repo.git("switch", "-q", "main"))[0]
        )
    assert statuses(land(project, work, MAIN)) == ["landed"]
    assert (repo.git("rev-parse", "side"), repo.git("status", "--porcelain")) == (side, "")
    assert files_of(repo) == {"README.md", "a"}


@pytest.mark.parametrize("noticed", [True, False])
def test_coming_to_the_target(repo, project, monkeypatch, noticed):
    work = adding(repo, "a")
    repo.git("switch", "-qc", "side")
    just_before(monkeypatch, "update-ref", lambda: repo.git("switch", "-q", "main"))
    if not noticed:  # As if the switch had ended just after the last look.
        monkeypatch.setattr(advance, "_is_checked_out", lambda *_: False)
    assert statuses(land(project, work, MAIN)) == ["landed"]
    assert (repo.read("a"), repo.git("status", "--porcelain")) == ("a\n", "")


def test_a_reset_is_not_undone(repo, project, monkeypatch):
    repo.commit({"key": "secret\n"})
    a, _ = worktree(project, "a", {"a": "a\n"})
    just_before(monkeypatch, "merge", lambda: repo.git("reset", "-q", "--hard", "HEAD^"))
    assert statuses(merge_worktrees(project, MergeRequest([a]))) == ["landed"]
    assert (files_of(repo), repo.git("status", "--porcelain")) == ({"README.md", "a"}, "")


def test_a_switch_that_ends_while_git_writes_the_files(repo, project, tmp_path):
    start, work = repo.head, adding(repo, "a")
    repo.git("branch", "side")
    switch = once(tmp_path / "switched", "git symbolic-ref HEAD refs/heads/side")
    script(repo.path / ".git/hooks/post-index-change", f'if test "$1" = 1; then {switch}; fi')
    assert statuses(land(project, work, MAIN)) == ["landed"]
    assert (repo.git("branch", "--show-current"), repo.head) == ("side", start)
    assert (files_of(repo), repo.git("status", "--porcelain")) == ({"README.md", "a"}, "")
