"""Worktrees on their way in: what is refused, what is committed, and what is removed."""

import subprocess
import threading

import pytest

from ramet.errors import InvalidInput, WorktreeConflict, WorktreeDirty, WorktreeForbidden
from ramet.landing.merge import MergeRequest, merge_worktrees
from ramet.project import Project
from ramet.worktrees.in_use import lease
from ramet.worktrees.registry import list_worktrees
from ramet.worktrees.snapshots.catalogue import list_snapshots
from support.landing import STRATEGIES, files_of, script, statuses, subjects, worktree
from support.repos import RAMET, Checkout


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_landed_worktree_and_its_branch_go(repo, project, strategy):
    a, checkout = worktree(project, "a", {"a": "1\n"})
    checkout.commit({"a": "2\n"})
    repo.commit({"newer": "x\n"})
    (outcome,) = merge_worktrees(project, MergeRequest([a, a], strategy=strategy))
    assert (outcome.removed, outcome.branch_deleted, outcome.target) == (True, True, "main")
    assert (repo.read("a"), repo.branches, a.path.exists()) == ("2\n", ["main"], False)


def test_the_recorded_target_holds_whatever_the_user_checks_out(repo, project):
    a, _ = worktree(project, "a", {"a": "a\n"})
    repo.git("switch", "-q", "-c", "feature")
    b, _ = worktree(project, "b", {"b": "b\n"})
    merge_worktrees(project, MergeRequest([a, b]))
    assert (files_of(repo), files_of(repo, "feature")) == ({"README.md", "a"}, {"README.md", "b"})


def test_a_detached_start_needs_a_branch_to_land_on(repo, project):
    repo.git("switch", "-q", "--detach")
    a, _ = worktree(project, "a", {"a": "a\n"})
    for into in (None, "nowhere", "HEAD", "*", "--help", a.branch):
        with pytest.raises(InvalidInput):
            merge_worktrees(project, MergeRequest([a], into=into))
    assert statuses(merge_worktrees(project, MergeRequest([a], into="main"))) == ["landed"]


def test_uncommitted_work_is_refused_before_anything_lands(repo, project):
    a, _ = worktree(project, "a", {"a": "a\n"})
    b, checkout = worktree(project, "b")
    checkout.write({"b": "b\n"})
    with pytest.raises(WorktreeDirty):
        merge_worktrees(project, MergeRequest([a, b]))
    assert files_of(repo) == {"README.md"}
    assert statuses(merge_worktrees(project, MergeRequest([a, b], commit=True))) == [
        "landed",
        "landed",
    ]
    assert "Commit the work of b" in subjects(repo)


def test_a_commit_that_fails_keeps_the_worktree(repo, project):
    a, checkout = worktree(project, "a")
    checkout.write({"a": "a\n"})
    script(repo.path / ".git/hooks/pre-commit", "exit 1")
    assert statuses(merge_worktrees(project, MergeRequest([a], commit=True))) == ["blocked"]
    assert checkout.read("a") == "a\n"


def test_a_worktree_without_a_checkout_commits_no_deletions(repo, project):
    a, checkout = worktree(project, "a", no_checkout=True)
    assert statuses(merge_worktrees(project, MergeRequest([a], commit=True))) == ["empty"]
    checkout.write({"a": "a\n"})
    assert statuses(merge_worktrees(project, MergeRequest([a], commit=True))) == ["blocked"]
    assert files_of(repo, a.branch) == {"README.md"}


def test_a_run_lands_its_commits_and_its_leftovers_are_saved(repo, project, messages):
    run, checkout = worktree(project, "session-1", kind="run", run="1")
    checkout.write({"items.json": "[]"})
    with pytest.raises(WorktreeDirty):
        merge_worktrees(project, MergeRequest([run]))
    checkout.commit({"a": "a\n"})
    (outcome,) = merge_worktrees(project, MergeRequest([run]))
    assert (outcome.removed, files_of(repo)) == (True, {"README.md", "a"})
    assert "items.json" in list_snapshots(project)[0].files
    assert "items.json" in messages[-1]


@pytest.mark.parametrize("away", [["--detach"], ["-c", "agents-own"]])
def test_the_real_head_lands(repo, project, away):
    worktree(project, "a", {"a": "a\n"})
    (a,) = list_worktrees(project)
    checkout = Checkout(a.path)
    checkout.git("switch", "-q", *away)
    checkout.commit({"further": "x\n"})
    assert statuses(merge_worktrees(project, MergeRequest(list_worktrees(project)))) == ["landed"]
    assert files_of(repo) == {"README.md", "a", "further"}


@pytest.mark.parametrize("away", [["--detach", "HEAD^"], ["-c", "other", "HEAD^"]])
def test_a_head_that_leaves_the_branchs_work_behind_is_refused(repo, project, away):
    a, checkout = worktree(project, "a", {"a": "a\n"})
    checkout.git("switch", "-q", *away)
    checkout.commit({"other": "x\n"})
    with pytest.raises(WorktreeConflict, match=a.branch):
        merge_worktrees(project, MergeRequest(list_worktrees(project)))


def test_a_half_done_merge_is_neither_committed_nor_landed(repo, project):
    a, checkout = worktree(project, "a", {"README.md": "ours\n"})
    repo.commit({"README.md": "theirs\n"})
    checkout.git("merge", "main", check=False)
    checkout.git("add", "-A")
    with pytest.raises(WorktreeDirty, match="merge is under way"):
        merge_worktrees(project, MergeRequest([a], commit=True))


@pytest.mark.parametrize("reason", ["keep", "lock", "occupant", "empty"])
def test_a_worktree_stays_when_it_is_wanted(repo, project, reason):
    a, _ = worktree(
        project, "a", None if reason == "empty" else {"a": "a\n"}, lock=reason == "lock"
    )
    place = a.path if reason == "occupant" else repo.path
    with subprocess.Popen(["cat"], cwd=place, stdin=subprocess.PIPE):
        (outcome,) = merge_worktrees(project, MergeRequest([a], keep=reason == "keep"))
    assert (outcome.ok, outcome.removed, a.path.exists()) == (True, False, True)
    assert a.branch in repo.branches


@pytest.mark.parametrize("then", ["true", "git add late && git commit -qm Late"])
def test_work_that_arrives_during_the_gate_neither_lands_nor_is_removed(repo, project, then):
    a, checkout = worktree(project, "a", {"a": "a\n"})
    (outcome,) = merge_worktrees(
        project, MergeRequest([a], gate=f"cd {a.path} && echo x > late && {then}")
    )
    assert (outcome.status, outcome.removed) == ("landed", False)
    assert (files_of(repo), checkout.read("late")) == ({"README.md", "a"}, "x\n")


def test_a_worktree_that_was_made_in_another_follows_it_to_its_target(repo, project):
    a, _ = worktree(project, "a", {"a": "a\n"})
    b, _ = worktree(Project(a.path), "b", {"b": "b\n"})
    assert [it.removed for it in merge_worktrees(project, MergeRequest([a, b]))] == [True, True]
    assert files_of(repo) == {"README.md", "a", "b"}


def test_a_worktree_that_a_run_holds_is_refused(project, monkeypatch):
    monkeypatch.setattr("ramet.worktrees.in_use._LEASE_PATIENCE", 0)
    a, _ = worktree(project, "a", {"a": "a\n"})
    outcomes = []
    other = threading.Thread(
        target=lambda: outcomes.extend(
            merge_worktrees(project, MergeRequest([a], skip_unready=True))
        )
    )
    with lease(project, a):
        other.start()
        other.join()
    assert statuses(outcomes) == ["blocked"]


def test_the_hook_judges_each_worktree(repo, project):
    work = [worktree(project, name, {name: "x\n"})[0] for name in ("bad", "good")]
    hooked = project.variant(pre_merge='test "$RAMET_TARGET" = main && test ! -e bad')
    assert statuses(merge_worktrees(hooked, MergeRequest(work))) == ["rejected", "landed"]
    assert files_of(repo) == {"README.md", "good"}


def test_what_the_hook_edits_needs_a_commit(repo, project):
    a, _ = worktree(project, "a", {"a": "a\n"})
    hooked = project.variant(pre_merge="echo formatted > a")
    assert statuses(merge_worktrees(hooked, MergeRequest([a]))) == ["blocked"]
    assert statuses(merge_worktrees(hooked, MergeRequest([a], commit=True))) == ["landed"]
    assert repo.read("a") == "formatted\n"


@pytest.mark.parametrize("setting", ["gate", "pre_merge"])
def test_an_untrusted_command_refuses_the_landing(repo, project, tmp_path, setting):
    a, _ = worktree(project, "a", {"a": "a\n"})
    repo.write({".ramet.toml": f'{setting} = "touch {tmp_path}/ran"\n'})
    with pytest.raises(WorktreeForbidden):
        merge_worktrees(Project(repo.path), MergeRequest([a], skip_unready=True))
    assert (files_of(repo), (tmp_path / "ran").exists()) == ({"README.md"}, False)


def test_submodule_commits_outlive_the_worktree(repo, tmp_path):
    repo.git("submodule", "add", "-q", Checkout.init(tmp_path / "library").path, "library")
    repo.git("commit", "-qm", "Add the library")
    project = Project(repo.path)
    a, checkout = worktree(project, "a")
    Checkout(a.path / "library").commit({"new": "only here\n"})
    checkout.git("commit", "-qam", "Move the library")
    assert merge_worktrees(project, MergeRequest([a], gate="test -e library/new"))[0].removed
    repo.git("submodule", "update", "--no-fetch")
    assert repo.read("library/new") == "only here\n"


def test_a_bare_repository_lands_through_a_gate(repo, tmp_path):
    repo.git("clone", "-q", "--bare", ".", tmp_path / "bare.git")
    project = Project(tmp_path / "bare.git")
    work = [worktree(project, name, {name: "x\n"})[0] for name in "ab"]
    assert statuses(merge_worktrees(project, MergeRequest(work, gate="test -e a"))) == [
        "landed",
        "landed",
    ]
    assert files_of(Checkout(tmp_path / "bare.git")) == {"README.md", "a", "b"}


def test_eight_processes_at_once_all_land(repo, project):
    names = [f"w{number}" for number in range(8)]
    for name in names:
        worktree(project, name, {name: "x\n"})
    repo.write({"staged": "s\n"})
    repo.git("add", "staged")
    processes = [
        subprocess.Popen([*RAMET, "merge", name, *option], cwd=repo.path, stdout=subprocess.DEVNULL)
        for name, option in zip(names, [[], ["--squash"], ["--rebase"]] * 3, strict=False)
    ]
    assert [process.wait(120) for process in processes] == [0] * 8
    assert (files_of(repo), repo.branches) == ({"README.md", *names}, ["main"])
    assert repo.git("status", "--porcelain") == "A  staged"


def test_the_command_lands_all_that_it_can_and_explains_the_rest(repo, project):
    work = {"a": {"README.md": "a\n"}, "b": {"README.md": "b\n"}, "c": {"bad": "!\n"}, "d": None}
    for name, files in work.items():
        worktree(project, name, files)
    worktree(project, "e")[1].write({"loose": "x\n"})
    gate = "test ! -e bad || { echo it broke; exit 1; }"
    done = repo.ramet("worktree", "merge", "--all", "--gate", gate, code=1)
    assert done.stdout.splitlines() == ["Landed a on main.", "d has no commits to land."]
    for words in ("b conflicts with main in README.md", "| it broke", "e has uncommitted"):
        assert words in done.stderr
    assert [it.name for it in list_worktrees(project)] == ["b", "c", "d", "e"]
    (outcome,) = repo.ramet_json("merge", "b", code=1)
    assert (outcome["status"], outcome["files"]) == ("conflict", ["README.md"])
    assert repo.ramet_json("merge", "e", code=1)["code"] == "worktree_dirty"


@pytest.mark.parametrize("arguments", [[], ["a", "--all"], ["a", "--squash", "--rebase"]])
def test_bad_usage_exits_with_2(repo, arguments):
    assert repo.ramet_json("merge", *arguments, code=2)["code"] == "invalid_payload"
