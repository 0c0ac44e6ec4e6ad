"""Speed must not leak: a recycled tree equals a fresh one."""

import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ramet.errors import WorktreeConflict
from ramet.project import Project
from ramet.worktrees.changes.touched import stop_watcher
from ramet.worktrees.create import NewRequest, create_worktree
from ramet.worktrees.pool import spares
from ramet.worktrees.pool.spares import all_spares
from ramet.worktrees.pool.switch import Files
from ramet.worktrees.remove import remove_worktree
from ramet.worktrees.restore import restore_worktree
from ramet.worktrees.snapshots.catalogue import list_snapshots
from ramet.worktrees.workers import Worker
from support.repos import RAMET, Checkout, wait_until
from support.trees import state

pytestmark = pytest.mark.usefixtures("journal_on_and_off")

FILES = {
    ".gitignore": ".env\n*.log\nnode_modules/\n__pycache__/\n",
    ".gitattributes": "*.txt text\n",
    "a/sub/one.py": "1\n",
    "b/sub/two.py": "2\n",
    "c.txt": "c\n",
    "untouched": "u\n",
}
DIRT = [
    "echo x >>c.txt",
    r"printf 'c\r\n' >c.txt; git add c.txt",
    "chmod 600 c.txt; chmod 700 a/sub",
    "chmod +x a/sub/one.py; git add -u",
    "ln c.txt ../hard-link",
    "rm -r a",
    "rm -rf b; ln -s a b",
    "rm c.txt; mkdir c.txt; :>c.txt/in",
    ":>a/sub/stray; mv a t; mv b a; mv t b",
    "echo S >.env; :>a/sub/x.log; mkdir -p __pycache__ empty/deeper; :>__pycache__/x.pyc",
    "rm -r b; mv ../../../older b",
    "mkfifo pipe",
    "git init -q a/sub",
    "git update-index --assume-unchanged c.txt; echo x >>c.txt",
    "git update-index --skip-worktree a/sub/one.py; rm a/sub/one.py",
    "git update-index --split-index",
    ":>n; git add -N n",
    "git rm -q --cached b/sub/two.py; git commit -qm x",
    "git mv a moved; git commit -qm x",
    "git checkout -q --detach; git commit -qm x --allow-empty",
    "git update-ref refs/worktree/x HEAD",
    "git bisect start",
    "git sparse-checkout set a",
    "git config extensions.worktreeConfig true; git config --worktree user.name Other",
    "git commit -qm x --allow-empty; GIT_SEQUENCE_EDITOR='echo break >>' git rebase -i HEAD~",
    "echo '* eol=crlf' >a/.gitattributes; rm a/sub/one.py; git checkout -- a",
]
NEXT_COMMITS = [
    "true",
    "echo new >c.txt; echo n >a/new; git rm -rq b",
    "echo new >c.txt; chmod +x a/sub/one.py; ln -s a link; mkdir d; :>'d/[*]'",
    "git rm -rq a c.txt; echo file >a; mkdir c.txt; :>c.txt/in; ln -s a link",
    "echo '*.py eol=crlf' >>.gitattributes; chmod +x c.txt",
    "mkdir many; for n in $(seq 210); do echo $n >many/$n; done",
]


def shell(path, script):
    subprocess.run(["sh", "-c", script], cwd=path, capture_output=True)


def whole_state(path):
    tree = Checkout(path)
    return {
        **state(path),
        "links": [it.stat().st_nlink for it in sorted(path.glob("c.txt")) if it.is_file()],
        "refs": tree.git("for-each-ref", "refs/worktree", "refs/bisect"),
        "name": tree.git("config", "user.name"),
        "operation": tree.git("status").partition("\n")[2],
    }


def check_recycling(dirt, next_commit, in_place):
    with tempfile.TemporaryDirectory(dir=".") as folder:
        repo = Checkout.init(Path(folder).resolve() / "repo", files=FILES)
        shell(folder, "cp -r repo/b older; cd older/sub; :>stray; :>x.log; chmod 600 two.py")
        project, first = Project(repo.path), repo.head
        shell(repo.path, f"{next_commit}; git add -A; git commit -qm Next --allow-empty")
        worker = Worker(project, "w", first) if in_place else None
        old = worker.worktree if worker else create_worktree(project, NewRequest("old", base=first))
        written = (old.path / "untouched").stat().st_mtime_ns
        for script in dirt:
            shell(old.path, script)
        if worker:
            worker.switch(repo.head)
            recycled = worker.worktree
            assert recycled.path == old.path
        else:
            remove_worktree(project, old, discard=True)
            recycled = create_worktree(project, NewRequest("new"))
        repo.git("worktree", "add", "-q", "--detach", "../fresh")
        assert whole_state(recycled.path) == whole_state(repo.path.parent / "fresh")
        reused = (recycled.path / "untouched").stat().st_mtime_ns == written
        if worker:
            worker.close()
        stop_watcher(project)
        return reused


@pytest.mark.parametrize("in_place", [False, True])
def test_every_kind_of_dirt_at_once_is_cleaned_without_a_new_checkout(in_place):
    assert check_recycling(DIRT[:-1], NEXT_COMMITS[1], in_place)


@settings(max_examples=40)
@given(st.lists(st.sampled_from(DIRT), max_size=4), st.sampled_from(NEXT_COMMITS), st.booleans())
@example([DIRT[8]], "true", True)
@example([DIRT[10]], "true", False)
@example([DIRT[-1]], "true", False)
def test_a_recycled_tree_equals_a_fresh_one(dirt, next_commit, in_place):
    check_recycling(dirt, next_commit, in_place)


@pytest.fixture
def spare(repo, project, new):
    repo.commit(FILES)
    worktree, tree = new("earlier")
    tree.write({"node_modules/x/index.js": "x"})
    remove_worktree(project, worktree)
    (ready,) = all_spares(project)
    return ready


def test_dependencies_survive_only_where_they_are_still_ignored(repo, project, spare, new):
    worktree, tree = new()
    assert tree.read("node_modules/x/index.js") == "x"
    remove_worktree(project, worktree)
    repo.commit({".gitignore": ""})
    assert not (new("b")[0].path / "node_modules").exists()


@pytest.mark.parametrize("path", ["c.txt", "untouched", "top", "a/sub/new", "a/sub/x.log"])
def test_an_edited_spare_is_saved_and_not_handed_out(repo, project, spare, new, messages, path):
    repo.commit({"c.txt": "newer\n"})
    (spare.tree / path).write_text("somebody's edit")
    assert state(new()[0].path) == state(repo.path)
    assert any("spare tree was edited" in message for message in messages)
    rescued = restore_worktree(project, "earlier-late-edits")
    assert (rescued.path / path).read_text() == "somebody's edit"


def test_a_folder_moved_into_a_spare_is_saved(repo, project, new):
    worktree, _ = new("earlier")
    Checkout(repo.path.parent).write({"notes/deep/idea": "x"})
    remove_worktree(project, worktree)
    (repo.path.parent / "notes").rename(all_spares(project)[0].tree / "notes")
    spares.tidy(project, drain=True)
    assert list_snapshots(project)[0].files == ["notes/deep/idea"]


@pytest.mark.parametrize("path", ["", "a", "c.txt"])
def test_a_deleted_spare_is_noticed(repo, project, spare, new, path):
    subprocess.run(["rm", "-r", spare.tree / path], check=True)
    assert state(new()[0].path) == state(repo.path)
    assert wait_until(lambda: not all_spares(project))


def test_a_spare_shaped_by_other_settings_is_not_used(repo, spare, new):
    repo.git("config", "core.autocrlf", "true")
    assert (new()[0].path / "untouched").read_bytes() == b"u\r\n"


def test_a_tree_checked_out_under_another_umask_is_not_reused(repo):
    subprocess.run([*RAMET, "new", "private"], cwd=repo.path, umask=0o077, check=True)
    repo.ramet("rm", "private")
    assert state(repo.ramet("new", "a").stdout.strip()) == state(repo.path)


@pytest.mark.parametrize("enters", ["the worktree", "the spare"])
def test_a_process_never_follows_a_tree_into_the_next_task(project, new, enters):
    worktree, _ = new("earlier")
    if enters == "the spare":
        remove_worktree(project, worktree)
    place = worktree.path if enters == "the worktree" else all_spares(project)[0].tree
    with subprocess.Popen(
        ["sh", "-c", "read x; echo x >stray"], cwd=place, stdin=subprocess.PIPE
    ) as sitting:
        if enters == "the worktree":
            remove_worktree(project, worktree)
        following, _ = new()
        assert sitting.poll() is None
        sitting.communicate(b"go\n")
    assert not (following.path / "stray").exists()


def test_spares_are_bounded_in_number_and_age(project, new):
    for worktree in [new(name)[0] for name in "abc"]:
        remove_worktree(project.variant(spares=2), worktree)
    kept = all_spares(project)
    assert [spare.name for spare in kept] == ["c", "b"]
    assert spares.tidy(project.variant(spare_ttl=0)) > 0
    assert os.listdir(kept[0].slot.parent) == []


def test_pool_commands(repo):
    assert [it["state"] for it in repo.ramet_json("pool", "fill", "2")] == ["ready", "ready"]
    assert repo.git("worktree", "list").count("\n") == 0
    repo.ramet("new", "a")
    assert len(repo.ramet_json("pool", "status")) == 1
    repo.ramet("pool", "drain")
    assert repo.ramet_json("pool", "status") == []


def test_prefill_works_in_the_background(repo, project):
    repo.ramet("new", "a", env={"RAMET_PREFILL": "1"})
    assert wait_until(lambda: [it for it in all_spares(project) if it.state == "ready"])


def test_git_need_not_reread_the_files_of_a_filled_spare(repo, project):
    repo.commit({f"file-{number}": "text" for number in range(1000)})
    repo.ramet("pool", "fill", 1)
    (spare,) = all_spares(project)
    newest = max(int(file.stat().st_mtime) for file in spare.tree.glob("file-*"))
    assert int((spare.slot / "index").stat().st_mtime) > newest
    assert Checkout(repo.ramet("new", "a").stdout.strip()).git("status", "--porcelain") == ""
    assert all_spares(project) == []


@pytest.mark.parametrize("edited", [False, True])
def test_a_cold_checkout_is_vouched_for_only_if_nothing_touched_it(repo, project, edited):
    repo.commit({f"file-{number}": "text" for number in range(1000)})
    with Worker(project, "w", repo.head) as worker:
        path, git_dir = worker.worktree.path, worker.worktree.git_dir
        tree, written = Files(project, path, git_dir, git_dir), (git_dir / "index").stat().st_mtime
        if edited:
            (path / "file-999").write_text("same")
        wait_until(lambda: time.time() > int(written) + 1.1)
        tree.vouch_for_checkout()
        assert (tree.index_file.stat().st_mtime == written) == edited
        assert (
            Checkout(path).git("--no-optional-locks", "diff", "--name-only") == "file-999" * edited
        )
        worker.switch(repo.head)
        assert tree.index_file.stat().st_mtime > written
        assert (path / "file-999").read_text() == "text"


def test_the_folder_of_a_provided_file_is_recycled_with_it(repo, project, tmp_path):
    repo.commit({"lib/code": ""})
    Checkout(tmp_path / "source").write({"lib/given/data": "data\n"})
    with Worker(project, "w", repo.head) as worker:
        worker.provide(tmp_path / "source", ["lib/given/data"])
        worker.switch(repo.head)
        Checkout(worker.worktree.path).write({"lib/given/stray": ""})
        worker.switch(repo.head)
        assert os.listdir(worker.worktree.path / "lib/given") == ["data"]
    assert os.listdir(create_worktree(project, NewRequest("a")).path / "lib") == ["code"]


def test_a_large_tree_is_cleaned_in_the_background(repo, project, new, monkeypatch):
    monkeypatch.setattr(spares, "_QUICK_INDEX_BYTES", 0)
    worktree, tree = new()
    tree.write({"stray": ""})
    remove_worktree(project, worktree, discard=True)
    (ready,) = wait_until(lambda: [it for it in all_spares(project) if it.state == "ready"])
    assert not (ready.tree / "stray").exists()


def test_a_worker_stays_fresh_over_many_jobs(repo, project):
    commits = [repo.commit(FILES)]
    for script in NEXT_COMMITS:
        shell(repo.path, f"{script}; git add -A; git commit -qm Next --allow-empty")
        commits.append(repo.head)
    with Worker(project, "w", commits[0]) as worker:
        for commit in (*commits, *commits[::-2]):
            shell(worker.worktree.path, "for f in $(git ls-files); do echo x >>$f; done; :>d/new")
            worker.switch(commit)
            repo.git("worktree", "add", "-q", "--detach", "../fresh", commit)
            assert state(worker.worktree.path) == state(repo.path.parent / "fresh")
            repo.git("worktree", "remove", "--force", "../fresh")


def test_a_refused_creation_leaves_the_spare_for_the_next(repo, project, spare, new):
    repo.git("branch", "wt/taken/work")
    written = (spare.tree / "untouched").stat().st_mtime_ns
    with pytest.raises(WorktreeConflict):
        new("taken")
    assert (new()[0].path / "untouched").stat().st_mtime_ns == written


def test_a_spare_runs_the_post_checkout_hook_once(repo, spare, new, tmp_path):
    repo.commit({"c.txt": "newer\n"})
    hook = repo.path / ".git/hooks/post-checkout"
    hook.write_text(f'#!/bin/sh\npwd >>"{tmp_path}/calls"\n')
    hook.chmod(0o755)
    worktree, _ = new()
    assert (tmp_path / "calls").read_text() == f"{worktree.path}\n"


def test_provided_files_are_no_leftovers_and_come_back_when_changed(repo, project, tmp_path):
    Checkout(tmp_path).write({"given/data/list [1].json": "[]"})
    with Worker(project, "w", repo.head) as worker:
        worker.provide(tmp_path / "given", ["data/list [1].json"])
        tree = Checkout(worker.worktree.path)
        subprocess.run(["git", "add", "-A"], cwd=tree.path, env=worker.environment(), check=True)
        assert worker.save("first", keep_commits=True) is None
        worker.switch(repo.head)
        tree.write({"data/list [1].json": "changed"})
        assert worker.save("second", keep_commits=True).files == ["data/list [1].json"]
        worker.switch(repo.head)
        assert tree.read("data/list [1].json") == "[]"
    assert [snapshot.name for snapshot in list_snapshots(project)] == ["second"]
    assert repo.branches == ["main"]


def test_a_worker_survives_a_job_that_deletes_its_tree(repo, project):
    with Worker(project, "w", repo.head) as worker:
        shutil.rmtree(worker.worktree.path)
        worker.switch(repo.head)
        assert state(worker.worktree.path) == state(repo.path)
