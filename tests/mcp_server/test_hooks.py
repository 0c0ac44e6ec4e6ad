"""`ramet hook`, given the events that Claude Code sends."""

import json
import os
import subprocess

import pytest

from support.repos import Checkout


def create(repo, name, *options, cwd=None):
    event = json.dumps(
        {"hook_event_name": "WorktreeCreate", "cwd": str(cwd or repo.path), "name": name}
    )
    [path] = repo.ramet("hook", "worktree-create", *options, stdin=event).stdout.splitlines()
    return Checkout(path)


def remove(cwd, path, code=0):
    event = json.dumps({"hook_event_name": "WorktreeRemove", "worktree_path": str(path)})
    return cwd.ramet("hook", "worktree-remove", stdin=event, code=code)


def test_a_tree_is_set_up_reused_saved_and_recycled(repo, call, installers, monkeypatch):
    repo.commit({"go.mod": "module a\n", ".gitignore": ".env\n"})
    repo.write({".env": "A=1"})
    monkeypatch.setenv("RAMET_SETUP", "all")
    monkeypatch.setenv("RAMET_WT_MAX_CONCURRENCY", "1")
    call("start", feature_name="fills the limit", auto_run_setup=False)
    tree = create(repo, "fix/é")
    assert tree.read(".env") == "A=1" and installers() == ["go"]
    tip = tree.commit({"a.txt": "a"})
    tree.write({"draft.txt": "draft"})
    assert create(repo, "fix/é").path == tree.path

    with (tree.path / "README.md").open() as file:
        before = os.fstat(file.fileno())
    assert "ramet restore 'fix/é'" in remove(tree, tree.path).stderr
    assert not tree.path.exists()
    remove(repo, tree.path)
    after = (create(repo, "next").path / "README.md").stat()
    assert (after.st_ino, after.st_mtime_ns) == (before.st_ino, before.st_mtime_ns)

    monkeypatch.delenv("RAMET_WT_MAX_CONCURRENCY")
    restored = Checkout(call("restore", name="fix/é")["worktree_path"])
    assert (restored.head, restored.read("draft.txt")) == (tip, "draft")


def test_gc_releases_a_tree_once_its_agent_has_ended_unless_it_holds_work(repo, call):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as agent:
        idle, busy = (create(repo, name, "--owner-pid", agent.pid) for name in ("idle", "busy"))
        busy.write({"draft.txt": "draft"})
        call("prune")
        assert idle.path.exists()
    call("prune")
    assert busy.path.exists() and not idle.path.exists()


def test_a_subagent_starts_from_its_parents_worktree(repo):
    parent = create(repo, "parent")
    tip = parent.commit({"a.txt": "a"})
    assert create(repo, "child", cwd=parent.path).head == tip


def test_only_ramets_own_unlocked_trees_are_removed(repo, call, tmp_path):
    tree = create(repo, "a")
    call("lock", worktree_path="a")
    (tree.path / "inner").mkdir()
    repo.git("worktree", "add", "-q", tmp_path / "foreign")
    for path in (
        repo.path,
        tmp_path / "foreign",
        tmp_path / "home",
        tree.path / "inner",
        tree.path,
    ):
        remove(repo, path, code=1)
        assert path.is_dir()


@pytest.mark.parametrize(
    "event", ["[]", '{"name": 7}', r'{"name": "a", "cwd": "\ud800"}', "[" * 100_000], ids=range(4)
)
def test_bad_events_are_refused(repo, event):
    assert "event" in repo.ramet("hook", "worktree-create", stdin=event, code=2).stderr
