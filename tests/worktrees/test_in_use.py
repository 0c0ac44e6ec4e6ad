"""Who is working in a tree."""

import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ramet.process.command import run_command
from ramet.project import Project
from ramet.worktrees.create import NewRequest, create_worktree
from ramet.worktrees.environment import stop_processes, worktree_environment
from ramet.worktrees.in_use import lease, who_is_working
from ramet.worktrees.pool import spares
from ramet.worktrees.pool.fill import fill


@pytest.fixture
def project(repo):
    repo.commit({"a": "old\n"})
    return Project(repo.path)


def test_a_process_is_named_unless_ramet_started_it_for_the_tree(project):
    worktree = create_worktree(project, NewRequest("one"))
    env = worktree_environment(project, worktree)
    run_command(["sh", "-c", "sleep 120 &"], cwd=worktree.path, env=env)
    try:
        assert who_is_working(project, worktree) is None
        with subprocess.Popen(["cat"], cwd=worktree.path, stdin=subprocess.PIPE) as cat:
            assert who_is_working(project, worktree) == ("process", f"cat (pid {cat.pid})", cat.pid)
    finally:
        assert stop_processes(worktree) == 1


def test_the_git_of_a_ramet_that_only_looks_is_nobody(project):
    worktree = create_worktree(project, NewRequest("one"))
    looks, writes = ("cat-file", "--batch"), ("git", "hash-object", "-w", "--stdin")
    config = {"core.fsmonitor": "false"}
    with worktree.git.start(*looks, config=config, stdin=subprocess.PIPE, own_session=False):
        assert who_is_working(project, worktree) is None
        with subprocess.Popen(writes, cwd=worktree.path, stdin=subprocess.PIPE) as users:
            assert who_is_working(project, worktree).pid == users.pid


def test_rm_names_a_program_in_the_tree_and_leaves_it_running(repo, project):
    worktree = create_worktree(project, NewRequest("one"))
    with subprocess.Popen(["cat"], cwd=worktree.path, stdin=subprocess.PIPE) as cat:
        assert f"cat (pid {cat.pid}) was still working" in repo.ramet("rm", "one").stderr
        assert cat.poll() is None


def test_a_lease_counts_for_all_but_its_holder(project):
    worktree = create_worktree(project, NewRequest("one"))._replace(run="12ab")
    with lease(project, worktree), ThreadPoolExecutor() as other:
        assert who_is_working(project, worktree) is None
        assert other.submit(who_is_working, project, worktree).result().name == "run 12ab"


def test_an_agent_owns_its_worktree_from_outside(project):
    worktree = create_worktree(project, NewRequest("one"))
    owned = worktree._replace(kind="agent", owner_pid=os.getpid(), created_at=time.time())
    assert who_is_working(project, owned).pid == os.getpid()
    assert who_is_working(project, owned, ignore=[owned.owner_pid]) is None
    assert who_is_working(project, owned._replace(created_at=0)) is None


@pytest.mark.parametrize("count", [1, 2])
def test_no_file_of_a_spare_is_switched_under_a_process(repo, project, count, monkeypatch):
    monkeypatch.setattr(spares, "tidy_soon", lambda project: None)
    fill(project, count)
    trees = [spare.tree for spare in spares.all_spares(project)]
    repo.commit({"a": "new\n"})
    cats = [subprocess.Popen(["cat"], cwd=tree, stdin=subprocess.PIPE) for tree in trees]
    try:
        worktree = create_worktree(project, NewRequest("one"))
    finally:
        for cat in cats:
            cat.communicate()
    assert (worktree.path / "a").read_text() == "new\n"
    assert [(tree / "a").read_text() for tree in trees] == ["old\n"] * count
