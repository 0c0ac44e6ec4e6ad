import subprocess

import pytest

from ramet import WorktreeDirty, WorktreeManager, WorktreeNotFound
from support.repos import Checkout


@pytest.fixture
def manager(repo):
    return WorktreeManager(repo.path)


def test_a_task_without_work_cleans_up_and_is_leased_meanwhile(repo, manager):
    with manager.task("a") as worktree:
        assert repo.ramet_json("rm", "a", code=1)["code"] == "worktree_conflict"
        env = manager.environment(worktree)
        assert subprocess.check_output(["printenv", "RAMET_BRANCH"], env=env) == b"wt/a/work\n"
    assert (manager.list(), repo.branches) == ([], ["main"])


@pytest.mark.parametrize("leave", [Checkout.write, Checkout.commit])
def test_a_task_that_leaves_work_is_kept(manager, leave):
    with manager.task("a") as worktree:
        leave(Checkout(worktree.path), {"work": "x"})
    assert "+x" in manager.diff("a")


def test_a_task_that_raises_is_kept(manager):
    with pytest.raises(ZeroDivisionError), manager.task("a"):
        raise ZeroDivisionError
    assert manager.get("a").path.is_dir()


def test_a_task_may_merge_itself(repo, manager):
    with manager.task("a") as worktree:
        Checkout(worktree.path).write({"work": "x"})
        (outcome,) = manager.merge(worktree, commit=True, gate="test -f work")
    assert (outcome.status, repo.read("work"), manager.list()) == ("landed", "x", [])


def test_the_whole_lifecycle(repo, manager, tmp_path):
    for name in "ab":
        Checkout(manager.create(name).path).write({"README.md": name})
    assert [(it.a, it.b, it.files) for it in manager.conflicts()] == [("a", "b", ["README.md"])]
    assert manager.lock("a", "why").lock_reason == "why"
    moved = manager.move(manager.unlock("a"), tmp_path / "moved")
    with pytest.raises(WorktreeDirty):
        manager.remove(moved.path)
    assert manager.discard(moved).snapshot == manager.snapshots()[0]
    with pytest.raises(WorktreeNotFound):
        manager.get(moved)
    assert manager.status(manager.restore("a")).modified == ["README.md"]
    repo.git("worktree", "add", "-q", tmp_path / "mine")
    assert manager.setup(manager.adopt(tmp_path / "mine")).ok
    assert manager.repair() == []
    assert [worktree.name for worktree in manager.gc(older_than="0s").removed] == ["mine"]
