"""Only a worktree's own work lands, and all of it, whatever became of either history."""

import pytest

from ramet.landing.forecast import forecast
from ramet.landing.merge import MergeRequest, merge_worktrees
from ramet.project import Project
from ramet.worktrees.gc import collect
from ramet.worktrees.registry import find_worktree
from ramet.worktrees.restore import restore_worktree
from ramet.worktrees.status import worktree_diff, worktree_status
from support.landing import STRATEGIES, files_of, statuses, subjects, with_remote, worktree
from support.repos import Checkout

every_strategy = pytest.mark.parametrize("strategy", STRATEGIES)


def merge(project, *names, **options):
    worktrees = [find_worktree(project, name) for name in names]
    return merge_worktrees(project, MergeRequest(worktrees, **options))


def status_of(project, name):
    return worktree_status(project, find_worktree(project, name))


def shown(project, name):
    lines = worktree_diff(project, find_worktree(project, name), stat=True).decode().splitlines()
    return {line.split()[0] for line in lines[:-1]}


@every_strategy
@pytest.mark.parametrize("taken_in", ["as the base", "merge", "rebase"])
def test_a_commit_that_was_amended_away_stays_away(repo, project, strategy, taken_in):
    if taken_in == "as the base":
        leaked = repo.commit({"key": "secret\n", "feature": "f\n"})
    _, a = worktree(project, "a", {"a": "a\n"})
    if taken_in != "as the base":
        leaked = repo.commit({"key": "secret\n", "feature": "f\n"})
        a.git(taken_in, "main")
    repo.git("rm", "-q", "key")
    repo.git("commit", "-q", "--amend", "--no-edit")
    assert (shown(project, "a"), status_of(project, "a").insertions) == ({"a"}, 1)
    assert statuses(merge(project, "a", strategy=strategy)) == ["landed"]
    assert files_of(repo) == {"README.md", "feature", "a"}
    assert leaked not in repo.git("rev-list", "main")


def test_work_that_needs_a_dropped_commit_conflicts_everywhere(repo, project):
    repo.commit({"dropped": "one\n"})
    worktree(project, "a", {"dropped": "two\n"})
    repo.git("reset", "-q", "--hard", "HEAD^")
    assert status_of(project, "a").conflicts == ["dropped"]
    assert [it.files for it in forecast(project).collisions] == [["dropped"]]
    assert [(it.status, it.files) for it in merge(project, "a")] == [("conflict", ("dropped",))]


@every_strategy
def test_into_leaves_the_old_base_behind(repo, project, strategy):
    repo.git("switch", "-qc", "experiment")
    repo.commit({"unfinished": "x\n"})
    worktree(project, "a", {"a": "a\n"})
    [outcome] = merge(project, "a", into="main", strategy=strategy)
    assert (files_of(repo), subjects(repo, "main")) == ({"README.md", "a"}, ["Work of a", "Start"])
    assert "without the 1 commit" in outcome.message


@every_strategy
def test_published_commits_are_not_copied(repo, strategy):
    colleague = with_remote(repo)
    project = Project(repo.path)
    _, a = worktree(project, "a", {"a": "a\n"})
    colleague.commit({"theirs": "x\n"})
    colleague.git("push", "-q")
    a.git("pull", "-q", "--no-rebase", "origin", "main")
    [outcome] = merge(project, "a", strategy=strategy)
    assert (files_of(repo), subjects(repo)) == ({"README.md", "a"}, ["Work of a", "Start"])
    assert "behind origin/main" in outcome.message


def test_work_that_the_upstream_has_is_merged_and_is_not_landed_again(repo):
    colleague = with_remote(repo)
    project = Project(repo.path)
    worktree(project, "a", {"a": "a\n"})
    worktree(project, "b", {"a": "b\n"})
    colleague.commit({"a": "a\n"})
    colleague.git("push", "-q")
    repo.git("fetch", "-q")
    assert statuses(merge(project, "a", strategy="squash")) == ["blocked"]
    assert [(it.a, it.b) for it in forecast(project).collisions] == [("b", "origin/main")]
    assert status_of(project, "b").conflicts == ["a"]
    assert "main is 1 commit behind origin/main." in repo.ramet("ls").stdout
    assert [it.name for it in collect(project, merged=True).removed] == ["a"]


@every_strategy
@pytest.mark.parametrize("how", ["git revert", "by hand"])
def test_reverted_work_is_unmerged_and_lands_again_whole(repo, project, strategy, how):
    _, a = worktree(project, "a", {"one": "1\n"})
    a.commit({"two": "2\n"})
    before = repo.commit({"other": "x\n"})
    merge(project, "a", strategy=strategy)
    if how == "by hand":
        repo.git("rm", "-q", "one", "two")
        repo.git("commit", "-qm", "Take that out")
    else:
        commits = ["-m1", "HEAD"] if strategy == "merge" else [f"{before}.."]
        repo.git("revert", "--no-edit", *commits)
    a = Checkout(restore_worktree(project, "a").path)
    assert collect(project, merged=True).removed == []
    a.commit({"fix": "3\n"})
    assert shown(project, "a") == {"one", "two", "fix"}
    merge(project, "a", strategy=strategy, keep=True)
    assert files_of(repo) == {"README.md", "other", "one", "two", "fix"}
    assert (status_of(project, "a").merged, shown(project, "a")) == (True, set())


def _text(*changed):
    return "".join(f"{'changed' if n in changed else 'line'} {n}\n" for n in range(20))


@every_strategy
def test_a_squashed_revert_of_some_commits_is_found_despite_later_edits(repo, project, strategy):
    repo.commit({"text": _text()})
    _, a = worktree(project, "a", {"one": "1\n"})
    a.commit({"text": _text(2), "two": "draft\n"})
    a.commit({"two": "final\n"})
    merge(project, "a", strategy=strategy, keep=True)
    repo.git("rm", "-q", "two")
    repo.commit({"text": _text(), "notes": "Taken out for now\n"}, "Back out part of a")
    repo.commit({"text": _text(15), "one": "edited since\n"})
    assert (status_of(project, "a").merged, shown(project, "a")) == (False, {"text", "two"})
    merge(project, "a", strategy=strategy, keep=True)
    assert [repo.read(it) for it in ("one", "two")] == ["edited since\n", "final\n"]
    assert repo.read("text") == _text(2, 15)
    repo.commit({"two": "edited too\n"})
    assert (status_of(project, "a").merged, shown(project, "a")) == (True, set())


def test_a_revert_whose_lines_were_rewritten_since_is_a_conflict(repo, project):
    _, a = worktree(project, "a", {"README.md": "a\n", "feature": "f\n"})
    merge(project, "a", strategy="rebase", keep=True)
    repo.git("revert", "--no-commit", "HEAD")
    repo.git("commit", "-qm", "Back out")
    repo.commit({"README.md": "main\n"})
    a.commit({"fix": "x\n"})
    assert [(it.status, it.files) for it in merge(project, "a")] == [("conflict", ("README.md",))]


def test_work_that_the_target_moved_to_another_file_is_not_reverted(repo, project):
    before = repo.read("README.md")
    worktree(project, "a", {"README.md": f"{before}def feature\n"})
    merge(project, "a", keep=True)
    repo.commit({"README.md": before, "other": "class Other\n    def feature\n"})
    assert (status_of(project, "a").merged, shown(project, "a")) == (True, set())


def test_a_revert_counts_per_commit_and_only_while_it_stands(repo, project):
    _, a = worktree(project, "a", {"one": "1\n"})
    a.commit({"two": "2\n"})
    repo.git("merge", "-q", a.head)
    repo.git("revert", "--no-edit", "HEAD^")
    assert (status_of(project, "a").merged, shown(project, "a")) == (False, {"one"})
    repo.git("revert", "--no-edit", "HEAD")
    repo.commit({"one": "edited since\n"})
    assert (status_of(project, "a").merged, shown(project, "a")) == (True, set())


@every_strategy
def test_what_the_target_did_to_landed_work_later_stands(repo, project, strategy):
    _, a = worktree(project, "a", {"one": "1\n", "two": "2\n"})
    merge(project, "a", strategy=strategy, keep=True)
    repo.git("rm", "-q", "two")
    repo.git("commit", "-qm", "No longer needed")
    assert status_of(project, "a").merged
    a.commit({"one": "more\n"})
    merge(project, "a", strategy=strategy)
    assert (files_of(repo), repo.read("one")) == ({"README.md", "one"}, "more\n")


def test_somebody_elses_reverted_work_does_not_come_back(repo, project):
    _, a = worktree(project, "a", {"a": "a\n"})
    worktree(project, "b", {"b": "b\n"})
    merge(project, "b")
    a.git("rebase", "-q", "main")
    repo.git("revert", "--no-edit", "HEAD")
    merge(project, "a")
    assert files_of(repo) == {"README.md", "a"}


def test_a_squash_that_was_made_elsewhere_is_recognised(repo, project):
    _, a = worktree(project, "a", {"a": "1\n"})
    a.commit({"a": "2\n"})
    repo.commit({"a": "2\n"}, "Squashed by a forge")
    a.commit({"a": "3\n"})
    assert statuses(merge(project, "a", strategy="rebase")) == ["landed"]
    assert (repo.read("a"), len(subjects(repo))) == ("3\n", 3)


@every_strategy
@pytest.mark.parametrize("order", ["abc", "cba"])
def test_a_stack_lands_whole(repo, project, strategy, order):
    worktree(project, "a", {"file": "a\n"})
    worktree(project, "b", {"file": "b\n"}, base="a")
    worktree(project, "c", {"file": "c\n"}, base="b")
    repo.commit({"other": "x\n"})
    outcomes = merge(project, *order, strategy=strategy)
    assert {(it.status, it.target, it.removed) for it in outcomes} == {("landed", "main", True)}
    assert (repo.read("file"), repo.branches) == ("c\n", ["main"])
    assert subjects(repo, "--no-merges", "--", "file") == [f"Work of {it}" for it in "cba"]


def test_a_child_waits_for_a_parent_that_does_not_land(repo, project):
    a, _ = worktree(project, "a", {"README.md": "a\n"})
    worktree(project, "b", {"b": "b\n"}, base="a")
    repo.commit({"README.md": "main\n"})
    assert statuses(merge(project, "b", "a")) == ["blocked", "conflict"]
    assert files_of(repo, a.branch) == {"README.md"}


def test_ls_shows_a_stack_as_a_tree(repo, project):
    for name, base in (("a", None), ("x", None), ("b", "a"), ("c", "b")):
        worktree(project, name, base=base)
    names = [line.partition(" wt/")[0].rstrip() for line in repo.ramet("ls").stdout.splitlines()]
    assert names[1:] == ["a", "└ b", "  └ c", "x"]
    assert [it["parent"] for it in repo.ramet_json("ls")] == [None, None, "a", "b"]


def test_a_child_follows_a_parent_that_was_removed_and_then_merged_by_hand(repo, project):
    a, _ = worktree(project, "a", {"a": "a\n"})
    worktree(project, "b", {"b": "b\n"}, base="a")
    repo.ramet("rm", "a")
    repo.git("merge", "-q", "--squash", a.branch)
    before = repo.commit({"other": "x\n"})
    patch = worktree_diff(project, find_worktree(project, "b")).decode()
    assert [it.target for it in merge(project, "b")] == ["main"]
    assert repo.git("diff-tree", "-p", before, "main") == patch.rstrip("\n")


def test_a_revert_by_hand_is_seen_among_work_on_both_sides_of_a_merge(repo, project):
    _, a = worktree(project, "a", {"first": "1\n"})
    merge(project, "a", keep=True)
    repo.git("revert", "--no-edit", "HEAD")
    merge(project, "a", strategy="squash", keep=True)
    second = a.commit({"second": "2\n"})
    a.git("merge", "-q", "--no-edit", "main")
    merge(project, "a", keep=True)
    repo.git("revert", "--no-commit", second)
    repo.git("commit", "-qm", "Back out")
    assert shown(project, "a") == {"second"}
    assert statuses(merge(project, "a")) == ["landed"]
    assert (repo.read("first"), repo.read("second")) == ("1\n", "2\n")
