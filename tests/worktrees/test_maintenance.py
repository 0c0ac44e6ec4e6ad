import json
import os
import shutil
import subprocess
import time

import pytest

from ramet.errors import RametError, WorktreeConflict, WorktreeForbidden
from ramet.service import remove as removing
from ramet.worktrees.gc import collect
from ramet.worktrees.manage import (
    adopt_worktree,
    delete_branch,
    lock_worktree,
    move_worktree,
    rename_branch,
    unlock_worktree,
)
from ramet.worktrees.registry import find_worktree, list_worktrees
from ramet.worktrees.remove import remove_worktree
from ramet.worktrees.repair import repair
from ramet.worktrees.restore import restore_worktree
from ramet.worktrees.snapshots.catalogue import list_snapshots
from support.repos import Checkout
from support.trees import assert_healthy, state

DAY = 86400


def age(project, worktree, days):
    then = time.time() - days * DAY
    for name in ("HEAD", "gitdir", "index", "logs/HEAD"):
        os.utime(worktree.git_dir / name, (then, then))
    project.store.execute("UPDATE worktrees SET created_at = ? WHERE uid = ?", (then, worktree.uid))


def names(project):
    return [worktree.name for worktree in list_worktrees(project)]


def test_the_ttl_counts_days_and_rm_prunes_what_has_expired(repo, project, new):
    for name, days in (("young", 13), ("old", 15)):
        worktree, _ = new(name)
        shutil.rmtree(worktree.path)
        age(project, worktree, days)
    removing.remove(project, new()[0])
    assert names(project) == ["young"]
    assert repo.ramet_json("gc", "--expire", "12d")["pruned"][0]["name"] == "young"
    assert restore_worktree(project, "old").path.is_dir()


def test_worktrees_of_others_are_never_touched(repo, project, new, tmp_path):
    for name in ("away", "present"):
        repo.git("worktree", "add", "-q", tmp_path / name)
    (tmp_path / "away").rename(tmp_path / "moved")
    removing.remove(project, new()[0])
    collect(project, expire=0, merged=True, older_than=0)
    assert "adopt" in repo.ramet("rm", "present", code=1).stderr
    repair(project, [tmp_path / "moved"])
    assert Checkout(tmp_path / "moved").git("status", "--porcelain") == ""
    assert len(list_worktrees(project, all=True)) == 3


def test_gc_says_why_it_keeps_each(repo, project, new):
    trees = {name: new(name) for name in ("merged", "dirty", "ahead", "fresh", "locked", "busy")}
    for name in ("merged", "dirty", "ahead", "locked", "busy"):
        trees[name][1].commit({name: ""})
    repo.git(
        "merge", "--no-edit", *(f"wt/{it}/work" for it in ("merged", "dirty", "locked", "busy"))
    )
    trees["dirty"][1].write({"unsaved": ""})
    lock_worktree(project, trees["locked"][0])
    assert collect(project).removed == []
    with subprocess.Popen(["cat"], cwd=trees["busy"][0].path, stdin=subprocess.PIPE) as cat:
        assert [it.name for it in collect(project, merged=True, dry_run=True).removed] == ["merged"]
        assert len(names(project)) == 6
        result = collect(project, merged=True)
    assert {worktree.name: reason for worktree, reason in result.kept} == {
        "dirty": "it has uncommitted changes",
        "ahead": "it has 1 unmerged commit",
        "fresh": "it has no commits of its own yet",
        "locked": "it is locked",
        "busy": f"it is in use by cat (pid {cat.pid})",
    }
    assert "merged" not in names(project)


def test_age_alone_destroys_no_work(repo, project, new):
    (old, tree), (dirty, unsaved) = new("old"), new("dirty")
    new("young")
    tip = tree.commit({"work": ""})
    unsaved.write({"draft": ""})
    for worktree in (old, dirty):
        age(project, worktree, 40)
    collect(project, older_than=30 * DAY)
    assert names(project) == ["dirty", "young"]
    assert repo.git("rev-parse", "wt/old/work") == tip


def test_only_the_snapshots_flag_deletes_unique_work(project, new):
    remove_worktree(project, new("empty")[0])
    for name, save in (("files", Checkout.write), ("commits", Checkout.commit)):
        worktree, tree = new(name)
        save(tree, {"work": "x"})
        remove_worktree(project, worktree, discard=True)
    assert collect(project, snapshots=True).snapshots_deleted == []
    assert [it.name for it in collect(project, expire=0).snapshots_deleted] == ["empty"]
    assert len(collect(project, expire=0, snapshots=True).snapshots_deleted) == 2
    assert project.repo.refs("refs/ramet") == {}


def test_an_agents_tree_goes_once_it_has_ended_and_holds_no_work(project, new):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as agent:
        new("idle", kind="agent", owner_pid=agent.pid)
        new("worked", kind="agent", owner_pid=agent.pid)[1].commit({"work": ""})
        assert collect(project).removed == []
    assert [worktree.name for worktree in collect(project).removed] == ["idle"]


def test_locking_twice_or_unlocking_twice_is_a_conflict(repo, project, new):
    worktree, _ = new()
    assert lock_worktree(project, worktree, "-why\nnot").lock_reason == "-why\nnot"
    with pytest.raises(WorktreeConflict):
        lock_worktree(project, worktree)
    assert not unlock_worktree(project, worktree).locked
    with pytest.raises(WorktreeConflict):
        unlock_worktree(project, worktree)


def test_mv_keeps_everything_and_refuses_a_place_inside_a_checkout(repo, project, new, tmp_path):
    worktree, tree = new()
    tree.write({"draft": "x"})
    before = state(tree.path)
    with pytest.raises(WorktreeForbidden):
        move_worktree(project, worktree, repo.path / "inside")
    moved = move_worktree(project, worktree, tmp_path / "else where/a")
    assert state(moved.path) == before
    remove_worktree(project, moved, discard=True)
    assert state(restore_worktree(project, "a").path) == before
    assert_healthy(repo)


@pytest.mark.parametrize("then", ["nothing", "git worktree prune", "ramet rm"])
def test_repair_after_a_move_by_hand(repo, project, new, tmp_path, then):
    _, tree = new()
    tree.commit({"work": ""})
    tree.write({"draft": "x"})
    before = state(tree.path)
    tree.path.rename(tmp_path / "moved")
    assert collect(project).pruned == []
    if then == "git worktree prune":
        repo.git("worktree", "prune")
    elif then == "ramet rm":
        assert "ramet repair" in repo.ramet("rm", "a").stderr
    assert len(repair(project, [tmp_path / "moved"])) == 1
    assert state(find_worktree(project, "a").path) == before
    assert repair(project) == []


def test_repair_after_the_whole_folder_moved(tmp_path):
    repo = Checkout.init(tmp_path / "old/repo")
    repo.ramet("new", "a")
    (tmp_path / "old").rename(tmp_path / "new")
    moved = Checkout(tmp_path / "new/repo")
    moved.ramet("doctor", code=1)
    moved.ramet("repair")
    assert Checkout(moved.ramet("path", "a").stdout.strip()).head == moved.head
    moved.ramet("doctor")


def test_ramet_follows_gits_own_move_and_remove(repo, project, new, tmp_path):
    repo.git("worktree", "move", new()[0].path, tmp_path / "moved")
    assert find_worktree(project, "a").path == tmp_path / "moved"
    repo.git("worktree", "remove", tmp_path / "moved")
    repo.git("branch", "-d", "wt/a/work")
    assert names(project) == []
    assert new()[0].path.is_dir()


def test_repair_clears_what_a_killed_git_left(repo, new, tmp_path):
    new()
    entry = {"gitdir": f"{tmp_path}/h/.git\n", "locked": "initializing", "commondir": ""}
    Checkout(repo.path / ".git/worktrees/h").write(entry)
    assert "ramet repair" in repo.ramet("ls", code=1).stderr
    assert "half made" in repo.ramet("doctor", code=1).stdout
    repo.ramet("repair")
    assert len(repo.ramet_json("ls")) == 1
    assert_healthy(repo)


def test_repair_rebuilds_a_damaged_database(repo):
    repo.ramet("new", "kept")
    repo.ramet("new", "gone")
    repo.ramet("discard", "gone")
    for file in repo.path.glob(".git/ramet/ramet.db*"):
        file.write_text("rubbish" * 1000)
    assert "ramet repair" in repo.ramet("ls", code=1).stderr
    for file in repo.path.glob(".git/ramet/ramet.db*"):
        file.unlink()
    repo.ramet("repair")
    repo.ramet("restore", "gone")
    assert [worktree["name"] for worktree in repo.ramet_json("ls")] == ["kept", "gone"]


@pytest.mark.parametrize("metadata", [json.dumps({"run_id": "job", "task": "t"}), ""])
def test_adopting_a_magsag_worktree(repo, project, tmp_path, metadata):
    repo.git("worktree", "add", "-q", "-b", "wt/job/t", tmp_path / "theirs")
    Checkout(tmp_path / "theirs").write({".magsag-worktree.json": metadata})
    adopted = adopt_worktree(project, tmp_path / "theirs")
    assert (adopted.name, adopted.task, adopted.target) == ("job", "t", "main")
    assert not remove_worktree(project, adopted).branch_deleted
    assert restore_worktree(project, "job").branch == "wt/job/t"


def test_a_tree_that_took_an_adopted_ones_place_is_somebody_elses(repo, project, tmp_path):
    for _ in range(2):
        repo.git("worktree", "add", "-q", "--detach", tmp_path / "x")
        collect(project, expire=0)
        assert adopt_worktree(project, tmp_path / "x").name == "x"
        repo.git("worktree", "remove", tmp_path / "x")


def test_the_main_checkout_cannot_be_adopted(repo, project):
    with pytest.raises(WorktreeForbidden):
        adopt_worktree(project, repo.path)


def test_a_renamed_branch_is_still_ramets_own(project, new):
    renamed = rename_branch(project, new()[0], "wt/a/work", "feature/a")
    assert remove_worktree(project, renamed).branch_deleted


def test_a_deleted_branch_comes_back(repo, project, new):
    worktree, tree = new()
    tip = tree.commit({"work": ""})
    remove_worktree(project, worktree)
    for branch in ("wt/a/work", "main"):
        with pytest.raises(RametError):
            delete_branch(project, branch)
    snapshot = delete_branch(project.variant(allow_force=True), "wt/a/work", force=True)
    assert repo.branches == ["main"]
    assert snapshot in list_snapshots(project)
    assert restore_worktree(project, snapshot.id).head == tip
