import os
import pty
import subprocess

import pytest

from ramet.errors import NotFound
from ramet.landing.merge import MergeRequest, merge_worktrees
from ramet.landing.sync import SyncRequest, sync_worktrees
from ramet.service.undo import UndoRequest, undo
from ramet.worktrees.registry import list_worktrees
from support.landing import STRATEGIES, files_of, statuses, subjects, worktree
from support.repos import RAMET, Checkout
from support.trees import state


def merge_all(project, **options):
    return merge_worktrees(project, MergeRequest(list_worktrees(project), **options))


def sync_all(project, **options):
    return sync_worktrees(project, SyncRequest(list_worktrees(project), **options))


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_landing_is_reverted_and_lands_again_whole(repo, project, strategy):
    _, a = worktree(project, "a", {"a": "1\n"})
    a.commit({"a": "2\n", "more": "m\n"})
    worktree(project, "b", {"b": "b\n"})
    merge_all(project, strategy=strategy)
    tip = repo.commit({"later": "l\n"})
    [undone] = undo(project, "a")
    assert (files_of(repo), repo.git("rev-parse", "HEAD^")) == ({"README.md", "b", "later"}, tip)
    Checkout(undone.path).commit({"a": "mended\n"})
    assert statuses(merge_all(project, strategy=strategy)) == ["landed"]
    assert (repo.read("a"), repo.read("more")) == ("mended\n", "m\n")
    assert [undo(project)[0].name for _ in "ab"] == ["a", "b"]
    assert files_of(repo) == {"README.md", "later"}
    with pytest.raises(NotFound):
        undo(project)


def test_a_kept_worktree_keeps_its_undone_work_through_syncs(repo, project):
    _, a = worktree(project, "a", {"a": "a\n"})
    repo.commit({"other": "x\n"})
    merge_all(project, strategy="squash", keep=True)
    sync_all(project)
    assert [it.kind for _ in range(2) for it in undo(project)] == ["sync", "landing"]
    sync_all(project)
    assert (a.read("a"), "a" in files_of(repo)) == ("a\n", False)
    merge_all(project)
    assert repo.read("a") == "a\n"


def test_an_undo_whose_worktree_cannot_come_back_is_finished_later(repo, monkeypatch):
    monkeypatch.setenv("RAMET_WT_MAX_CONCURRENCY", "1")
    Checkout(repo.ramet("new", "a").stdout.strip()).commit({"a": "a\n"})
    repo.ramet("merge", "a")
    repo.ramet("new", "other")
    [half] = repo.ramet_json("undo", code=1)
    assert (half["status"], half["commit"]) == ("blocked", repo.head)
    assert "limit of 1" in half["message"] and "ramet undo a" in half["hint"]
    repo.ramet("rm", "other")
    [undone] = repo.ramet_json("undo", "a")
    assert (Checkout(undone["path"]).read("a"), repo.head) == ("a\n", half["commit"])


def test_it_finds_its_worktree_when_the_name_has_been_used_again(repo, project):
    _, a = worktree(project, "a", {"one": "1\n"})
    merge_all(project, keep=True)
    a.commit({"two": "2\n"})
    merge_all(project)
    other, _ = worktree(project, "a")
    [second], [first] = undo(project), undo(project)
    assert first.path == second.path != str(other.path)


def test_a_revert_that_conflicts_or_fails_the_gate_changes_nothing(repo, project):
    worktree(project, "a", {"a": "a\n"})
    merge_all(project)
    assert statuses(undo(project.variant(gate="test -e a"))) == ["rejected"]
    assert statuses(undo(project.variant(protect=("a",)))) == ["rejected"]
    tip = repo.commit({"a": "built on it\n"})
    [result] = undo(project, None, UndoRequest(gate="true"))
    assert (result.status, result.files, repo.head) == ("conflict", ("a",), tip)
    assert list_worktrees(project) == []


def test_a_landing_is_found_after_the_target_was_rebased(repo, project):
    worktree(project, "a", {"a": "a\n"})
    merge_all(project)
    repo.git("commit", "-q", "--amend", "-m", "Reworded")
    assert (statuses(undo(project)), files_of(repo)) == (["undone"], {"README.md"})
    merge_all(project)
    assert repo.read("a") == "a\n"


@pytest.mark.parametrize("rebase", [False, True])
def test_a_sync_is_taken_back_and_later_work_stays(repo, project, rebase):
    _, a = worktree(project, "a", {"a": "a\n"})
    _, b = worktree(project, "b", {"b": "b\n"})
    a.write({"a": "edited\n", "loose": "l\n"})
    before = a.head, a.git("status", "--porcelain"), a.read("a")
    repo.commit({"new": "n\n"})
    sync_all(project, rebase=rebase)
    b.commit({"later": "l\n"}, "Later")
    assert statuses(undo(project)) == ["undone"] * 2
    assert (a.head, a.git("status", "--porcelain"), a.read("a")) == before
    assert subjects(b) == ["Later", "Work of b", "Start"]


def test_work_that_builds_on_a_sync_keeps_it(repo, project):
    _, a = worktree(project, "a")
    repo.commit({"new": "n\n"})
    sync_all(project)
    a.write({"new": "edited\n"})
    before = state(a.path)
    assert (statuses(undo(project)), state(a.path)) == (["conflict"], before)


def test_on_a_terminal_it_shows_the_plan_and_asks(repo, project):
    worktree(project, "a", {"a": "a\n"})
    merge_all(project)
    ours, theirs = pty.openpty()
    os.write(ours, b"n\n")
    done = subprocess.run([*RAMET, "undo"], cwd=repo.path, stdin=theirs, stderr=theirs)
    os.close(theirs)
    shown = b""
    while b"Go on?" not in shown:
        shown += os.read(ours, 4096)
    os.close(ours)
    assert b"reverts the landing of a" in shown
    assert (done.returncode, files_of(repo)) == (1, {"README.md", "a"})


def _run_with_merge_steps(repo, tmp_path, landing):
    work = "touch a && git add a && git commit -qm Work"
    steps = f"commands:\n  - shell: {work}\nmerge:\n  - shell: cd {repo.path} && {landing}\n"
    (tmp_path / "flow.yml").write_text(steps)
    repo.ramet("run", tmp_path / "flow.yml", "-y")


@pytest.mark.parametrize("how", ["", "--squash && git commit -qm Squashed"])
def test_a_landing_by_merge_steps_is_reverted(repo, project, tmp_path, how):
    _run_with_merge_steps(repo, tmp_path, f"git merge $RAMET_BRANCH {how}")
    assert (statuses(undo(project)), files_of(repo)) == (["undone"], {"README.md"})
    assert [it["ending"] for it in repo.ramet_json("runs", "ls")] == ["kept"]
    merge_all(project)
    assert "a" in files_of(repo)


def test_merge_steps_that_did_more_are_refused_and_not_skipped(repo, project, tmp_path):
    worktree(project, "earlier", {"earlier": "e\n"})
    merge_all(project)
    more = "touch b && git add b && git commit -qm More"
    _run_with_merge_steps(repo, tmp_path, f"git merge $RAMET_BRANCH && {more}")
    tip, [refused] = repo.head, undo(project)
    assert (refused.status, repo.head) == ("blocked", tip)
    assert "merge steps" in refused.message
