"""Work of which the target holds a copy, and commits that only look like a worktree's own."""

import pytest

from ramet import WorktreeManager
from support.landing import STRATEGIES, branch, files_of, statuses, with_remote, worktree
from support.repos import Checkout

every_strategy = pytest.mark.parametrize("strategy", STRATEGIES)


@pytest.fixture
def manager(repo):
    return WorktreeManager(repo.path)


def land(manager, *names, **options):
    assert statuses(manager.merge(*names, **options)) == ["landed"] * len(names)


def delete(tree, path):
    tree.git("rm", "-q", path)
    tree.git("commit", "-qm", f"Drop {path}")


@pytest.mark.parametrize("synced", [False, True])
@pytest.mark.parametrize("copied_by", ["squash", "cherry-pick", "pull --rebase"])
def test_later_work_can_take_back_what_git_copied(repo, project, manager, copied_by, synced):
    repo.commit({"debug": "off\n"})
    colleague = with_remote(repo)
    made, a = worktree(project, "a", {"feature": "f\n"})
    a.commit({"debug": "on\n", "scratch": "s\n"})
    if copied_by == "squash":
        repo.git("merge", "--squash", made.branch)
        repo.git("commit", "-qm", "All of it")
    elif copied_by == "cherry-pick":
        repo.git("cherry-pick", a.head)
    else:
        colleague.git("commit", "--allow-empty", "-m", "Meanwhile")
        colleague.git("push")
        land(manager, "a", keep=True)
        repo.git("pull", "--rebase")
    a.commit({"debug": "off\n"})
    delete(a, "scratch")

    assert not manager.status("a").merged
    if synced:
        assert statuses(manager.sync("a")) == ["synced"] and a.read("debug") == "off\n"
    land(manager, "a")
    assert (files_of(repo), repo.read("debug")) == ({"README.md", "debug", "feature"}, "off\n")


@pytest.mark.parametrize("synced", [False, True])
def test_the_same_edit_at_another_place_is_no_copy(repo, project, manager, synced):
    def jobs(*versions):
        return {
            "ci": "".join(f"job {at}\n1\n2\n3\n{it}\n4\n5\n6\n" for at, it in enumerate(versions))
        }

    repo.commit(jobs("old", "old"))
    worktree(project, "a", jobs("new", "old"))
    worktree(project, "b", jobs("old", "new"))
    land(manager, "a")
    if synced:
        manager.sync("b")
    land(manager, "b")
    assert repo.read("ci") == jobs("new", "new")["ci"]


def test_a_copy_is_found_far_back(repo, project, manager):
    _, a = worktree(project, "a", {"scratch": "s\n"})
    repo.commit({"other": "o\n"})
    repo.git("cherry-pick", a.head)
    repo.git("merge", branch(repo, "later", *({"other": f"{n}\n"} for n in range(30))).commit)
    delete(a, "scratch")
    land(manager, "a")
    assert files_of(repo) == {"README.md", "other"}


def test_a_sync_only_merges_if_a_copy_makes_no_difference(repo, project, manager):
    _, a = worktree(project, "a", {"one": "1\n"})
    repo.commit({"other": "o\n"})
    repo.git("cherry-pick", a.head)
    before = a.commit({"two": "2\n"})
    [synced] = manager.sync("a")
    assert (a.git("rev-parse", "HEAD^"), synced.message) == (before, "Synced a with main.")


def test_a_squash_of_a_squash_still_holds_the_work(repo, project, manager):
    _, api = worktree(project, "api", {"api": "1\n"})
    _, ui = worktree(project, "ui", {"ui": "1\n", "scratch": "s\n"}, base="api")
    land(manager, "ui", strategy="squash", keep=True)
    delete(api, "scratch")
    land(manager, "api", strategy="squash")
    ui.commit({"more": "1\n"})
    land(manager, "ui", strategy="squash")
    assert files_of(repo) == {"README.md", "api", "ui", "more"}


@every_strategy
@pytest.mark.parametrize("restored", [False, True])
def test_a_rebase_does_not_bring_back_what_the_target_dropped(
    repo, project, manager, strategy, restored
):
    repo.commit({"key": "secret\n"}, "Leak")
    _, a = worktree(project, "a", {"a": "a\n"})
    repo.git("reset", "--hard", "HEAD^")
    repo.commit({"other": "o\n"})
    a.git("rebase", "main")
    if restored:
        manager.discard("a")
        manager.restore("a")
    assert "key" not in manager.diff("a")
    land(manager, "a", strategy=strategy)
    assert files_of(repo) == {"README.md", "other", "a"}
    assert "Leak" not in repo.git("log", "--format=%s")


def test_own_work_that_was_tried_on_the_target_survives_a_rebase(repo, project, manager):
    _, a = worktree(project, "a", {"a": "a\n"})
    repo.commit({"other": "o\n"})
    repo.git("cherry-pick", a.head)
    repo.git("reset", "--hard", "HEAD^")
    a.git("rebase", "main")
    land(manager, "a")
    assert files_of(repo) == {"README.md", "other", "a"}


def test_a_rebase_onto_the_upstream_adopts_no_commit_of_main(repo, project, manager):
    with_remote(repo)
    _, a = worktree(project, "a", {"a": "a\n"})
    bad = repo.commit({"bad": "b\n"}, "Bad")
    a.git("merge", "--no-edit", "main")
    a.git("rebase", "origin/main")
    repo.git("revert", "--no-edit", bad)
    land(manager, "a")
    assert files_of(repo) == {"README.md", "a"}


def test_a_commit_of_the_same_second_and_subject_is_no_copy(repo, project, manager, monkeypatch):
    monkeypatch.setenv("GIT_AUTHOR_DATE", "@1700000000 +0000")
    repo.git("switch", "-qc", "mine")
    repo.commit({"a": "a\n"}, "Work")
    repo.git("switch", "-q", "main")
    repo.commit({"other": "o\n"}, "Work")
    _, a = worktree(project, "a", branch="mine")
    a.git("rebase", "main")
    land(manager, "a")
    assert files_of(repo) == {"README.md", "other", "a"}


def test_a_commit_that_was_moved_off_the_target_is_its_branchs_work(repo, project, manager):
    repo.commit({"fix": "f\n"})
    repo.git("branch", "fix")
    repo.git("reset", "--hard", "HEAD^")
    worktree(project, "a", {"more": "m\n"}, branch="fix")
    repo.commit({"other": "o\n"})
    manager.sync("a")
    land(manager, "a")
    assert files_of(repo) == {"README.md", "other", "fix", "more"}


def test_a_sync_names_the_commits_that_it_drops(repo, project, manager):
    dropped = repo.commit({"key": "secret\n"})
    worktree(project, "a", {"a": "a\n"})
    repo.git("reset", "--hard", "HEAD^")
    assert dropped[:10] in manager.sync("a")[0].message


@pytest.mark.parametrize("child_landed", [False, True])
def test_what_a_child_merged_from_main_is_not_its_work(repo, project, manager, child_landed):
    worktree(project, "api", {"api": "1\n"})
    _, ui = worktree(project, "ui", {"ui": "1\n"}, base="api")
    bad = repo.commit({"bad": "b\n"})
    ui.git("merge", "--no-edit", "main")
    if child_landed:
        land(manager, "ui", keep=True)
        ui.commit({"ui": "2\n"})
    land(manager, "api")
    repo.git("revert", "--no-edit", bad)
    land(manager, "ui")
    assert files_of(repo) == {"README.md", "api", "ui"}


def test_a_stack_takes_no_commit_of_main_into_another_branch(repo, project, manager):
    repo.git("branch", "release")
    worktree(project, "api", {"api": "1\n"})
    _, ui = worktree(project, "ui", {"ui": "1\n"}, base="api")
    repo.commit({"later": "l\n"})
    ui.git("merge", "--no-edit", "main")
    land(manager, "api", "ui", into="release")
    assert files_of(repo, "release") == {"README.md", "api", "ui"}


def test_a_reverted_commit_is_no_copy_of_its_replay(repo, project, manager, monkeypatch):
    monkeypatch.setenv("GIT_COMMITTER_DATE", "@1700000000 +0000")
    repo.git("branch", "release")
    _, a = worktree(project, "a", {"a": "a\n"})
    first = a.head
    land(manager, "a", keep=True)
    repo.git("revert", "--no-edit", first)
    manager.sync("a")
    land(manager, "a", into="release", strategy="rebase", keep=True)
    assert repo.git("rev-parse", "release") == first
    land(manager, "a")
    assert files_of(repo) == {"README.md", "a"}


def test_its_own_revert_is_work_and_lands_once(repo, project, manager):
    _, a = worktree(project, "a", {"x": "x\n"})
    land(manager, "a", strategy="rebase", keep=True)
    repo.commit({"other": "o\n"})
    a.git("revert", "--no-edit", "HEAD")
    land(manager, "a", strategy="rebase", keep=True)
    before = repo.head
    a.commit({"y": "y\n"})
    land(manager, "a", strategy="rebase")
    assert (repo.git("rev-parse", "HEAD^"), files_of(repo)) == (before, {"README.md", "other", "y"})


@pytest.mark.parametrize("by", ["undo", "a worktree"])
def test_an_upstream_does_not_hold_the_removal_of_what_it_never_had(repo, project, manager, by):
    colleague = with_remote(repo)
    worktree(project, "a", {"a": "a\n"})
    land(manager, "a")
    colleague.commit({"theirs": "t\n"})
    colleague.git("push")
    repo.git("fetch")
    if by == "undo":
        assert statuses(manager.undo()) == ["undone"]
    else:
        delete(Checkout(manager.create("b").path), "a")
        assert not manager.status("b").merged
        land(manager, "b")
    assert files_of(repo) == {"README.md"}


def test_a_child_is_checked_where_it_would_land(repo, project, manager):
    api, _ = worktree(project, "api", {"api": "1\n"})
    worktree(project, "ui", {"ui": "1\n"}, base="api")
    repo.git("merge", api.branch)
    repo.commit({"strict": ""})
    [checked] = manager.check("ui", gate="! ls strict ui")
    assert (checked.status, checked.target) == ("failed", "main")


def test_a_link_to_dependencies_is_neither_shown_nor_landed(repo, project, manager):
    repo.commit({".gitignore": "node_modules/\n"})
    _, a = worktree(project, "a")
    (a.path / "node_modules").symlink_to(repo.path)
    (a.path / "link").symlink_to("README.md")
    shown, before = manager.diff("a"), repo.head
    land(manager, "a", commit=True)
    assert shown.strip() == repo.git("diff", before) and "link" in files_of(repo)
