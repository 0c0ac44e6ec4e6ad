import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ramet.errors import InvalidInput, RametError, WorktreeConflict, WorktreeForbidden
from ramet.service import remove as removing
from ramet.store.events import events_after, get_event_bus
from ramet.worktrees.names import slug
from ramet.worktrees.registry import find_worktree, list_worktrees
from ramet.worktrees.remove import remove_worktree
from support.repos import Checkout
from support.trees import assert_healthy, state


def test_new_prints_only_the_path_and_keeps_its_records_outside_the_tree(repo):
    path = repo.ramet("new", "Fix Login").stdout
    expected = repo.path.parent / f".worktrees/repo/wt-fix-login-work-{repo.head[:7]}"
    assert path == f"{expected}\n"
    assert sorted(os.listdir(expected)) == [".git", "README.md"]
    (record,) = repo.ramet_json("ls")
    assert (record["run_id"], record["branch"]) == ("Fix Login", "wt/fix-login/work")
    assert (record["id"], record["target"], record["dirty"]) == (expected.name, "main", False)


def test_commands_work_from_a_subdirectory_another_worktree_and_elsewhere(repo, new, tmp_path):
    repo.commit({"lib/a.py": ""})
    worktree, tree = new()
    expected = f"{worktree.path}\n"
    assert Checkout(repo.path / "lib").ramet("path", "a").stdout == expected
    assert Checkout(tree.path / "lib").ramet("wt", "path", "a").stdout == expected
    assert Checkout(tmp_path).ramet("-p", repo.path, "worktree", "path", "a").stdout == expected
    assert Checkout(tmp_path).ramet("path", "a", "--path", repo.path).stdout == expected


def test_the_target_is_the_branch_of_the_start(repo, new):
    repo.git("branch", "develop")
    repo.git("tag", "develop", repo.commit({"later": ""}))
    worktree, _ = new(base="develop")
    assert (worktree.target, worktree.head) == ("develop", repo.git("rev-parse", "HEAD~"))
    repo.git("checkout", "-q", "--detach")
    assert new("b")[0].target is None


def test_a_branch_from_a_remote_does_not_track_it(repo, tmp_path):
    repo.git("clone", "-q", ".", tmp_path / "clone")
    clone = Checkout(tmp_path / "clone")
    config = clone.read(".git/config")
    assert clone.ramet_json("new", "a", "--base", "origin/main")["target"] == "main"
    assert clone.read(".git/config") == config


@pytest.mark.parametrize("base", [None, "HEAD", "main", "refs/heads/main", "release/1", "master"])
def test_a_protected_branch_is_no_base_for_detach(repo, new, base):
    repo.git("branch", "release/1")
    repo.git("branch", "master")
    with pytest.raises(WorktreeForbidden):
        new(detach=True, base=base)
    assert new(detach=True, base=repo.head)[0].detached


def test_a_protected_branch_is_never_checked_out(repo, new):
    repo.git("branch", "release/1")
    with pytest.raises(WorktreeForbidden):
        new(branch="release/1")


def test_an_existing_branch_is_used_as_it_is_and_never_deleted(repo, project, new):
    repo.git("branch", "mine")
    tip = repo.head
    repo.commit({"later": ""})
    worktree, tree = new(branch="mine")
    assert tree.head == tip
    remove_worktree(project, worktree, discard=True)
    assert "mine" in repo.branches


def test_awkward_names_work_and_stay_apart(repo, project, new, monkeypatch):
    monkeypatch.setenv("RAMET_WT_MAX_CONCURRENCY", "20")
    names = ["feat/x", "feat-x", "Feat-X", "v1..2", "日本語", "中文", "!!", "??", "-rf", "$(x) 'y'"]
    for name in names:
        new(name, task="deps.lock")
    assert [find_worktree(project, name).name for name in names] == names
    remove_worktree(project, find_worktree(project, "feat-x"))
    assert find_worktree(project, "feat/x").path.is_dir()


@given(st.text(st.characters(exclude_categories=["Cs"]), min_size=1, max_size=120))
def test_any_name_gives_a_valid_branch(name):
    assert subprocess.run(["git", "check-ref-format", f"wt/{slug(name)}/x"]).returncode == 0


@pytest.mark.parametrize("name", ["", "  ", "a\nb", "x" * 201, "\udcff"])
def test_impossible_names_are_refused(new, name):
    with pytest.raises(InvalidInput):
        new(name)


def test_a_name_is_never_matched_by_prefix_and_an_ambiguous_one_lists_the_matches(project, new):
    new("job-1")
    one, two = new("job", task="one")[0], new("job", task="two")[0]
    with pytest.raises(WorktreeConflict, match=f"{one.id}, {two.id}"):
        find_worktree(project, "job")
    with pytest.raises(RametError, match="No worktree"):
        find_worktree(project, "jo")
    assert {find_worktree(project, it).uid for it in (two.id, two.branch, two.path)} == {two.uid}


@pytest.mark.parametrize("taken", ["wt/a", "wt/a/work/more", "wt/A/work", "wt/a/work"])
def test_a_clashing_branch_is_refused_and_left_alone(repo, project, new, taken):
    repo.git("branch", taken)
    with pytest.raises(WorktreeConflict):
        new()
    assert (repo.branches, list_worktrees(project)) == (["main", taken], [])


def test_rm_then_the_same_new(project, new):
    remove_worktree(project, new()[0])
    assert new()[0].branch == "wt/a/work"


def test_uncommitted_changes_stay_behind_unless_carried(repo, new, messages):
    repo.commit({"gone": "x"})
    repo.write({"README.md": "staged\n"})
    repo.git("add", "README.md")
    repo.write({"README.md": "unstaged\n", "new file": "new\n"})
    (repo.path / "gone").unlink()
    before = state(repo.path)
    assert new()[1].read("README.md") == "hello\n"
    assert "3 uncommitted changes will stay behind" in messages[0]
    assert state(new("b", carry=True)[0].path) == before == state(repo.path)


def test_no_checkout_is_clean_and_removable(project, new):
    worktree, _ = new(no_checkout=True)
    assert os.listdir(worktree.path) == [".git"]
    assert remove_worktree(project, worktree).branch_deleted


def test_an_unwritable_root_falls_back_to_the_data_directory(repo, new, home, messages):
    (repo.path.parent / ".worktrees").write_text("in the way")
    assert new()[0].path.is_relative_to(home / ".local/share/ramet")
    assert len([message for message in messages if "Cannot write" in message]) == 1


def test_a_root_inside_the_checkout_stays_out_of_its_commits(repo, new, monkeypatch):
    monkeypatch.setenv("MAGSAG_WORKTREES_ROOT", ".wt")
    assert new()[0].path.parent == repo.path / ".wt"
    assert repo.git("status", "--porcelain") == ""


def test_events_reach_subscribers_and_the_store(project, new):
    subscriber = get_event_bus().register()
    worktree, _ = new()
    removing.remove(project, worktree)
    new("b", lock_reason="why")
    get_event_bus().unregister(subscriber)
    names = [f"worktree.{name}" for name in ("create", "remove", "prune", "create", "lock")]
    assert [subscriber.get_nowait().name for _ in names] == names
    assert [event.name for event in events_after(project.store, "worktree", 0)] == names


def test_the_limit_holds_under_parallel_creation(repo):
    def create(name):
        return repo.ramet_json("new", name, code=None, env={"RAMET_WT_MAX_CONCURRENCY": "3"})

    with ThreadPoolExecutor(6) as pool:
        codes = [result.get("code", "made") for result in pool.map(create, "abcdef")]
    assert sorted(codes) == ["made"] * 3 + ["worktree_limit"] * 3


@pytest.mark.slow
def test_160_parallel_pairs_of_new_and_rm(repo, tmp_path):
    repo.git("clone", "-q", ".", tmp_path / "clone")
    clone = Checkout(tmp_path / "clone")

    def pair(number):
        env = {"RAMET_WT_MAX_CONCURRENCY": "32"}
        path = clone.ramet("new", f"w{number}", "--base", "origin/main", env=env).stdout.strip()
        assert Checkout(path).read("README.md") == "hello\n"
        clone.ramet("rm", f"w{number}")

    with ThreadPoolExecutor(32) as pool:
        assert len(list(pool.map(pair, range(160)))) == 160
    assert (clone.branches, clone.ramet_json("ls")) == (["main"], [])
    assert [it["name"] for it in clone.ramet_json("restore") if it["file_count"]] == []
    assert_healthy(clone)
