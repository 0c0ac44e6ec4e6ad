import os

import pytest

from ramet.landing.merge import MergeRequest, merge_worktrees
from ramet.landing.sync import SyncRequest, sync_worktrees
from ramet.project import Project
from ramet.service.undo import undo
from ramet.worktrees.conversations import keeper_lock, record_conversation
from ramet.worktrees.registry import find_worktree, list_worktrees
from support.landing import files_of, script, statuses, subjects, with_remote, worktree
from support.prompts import wrap_program
from support.repos import Checkout
from support.trees import state

LINES = "".join(f"line {number}\n" for number in range(20))


def edited(*numbers):
    return "".join("changed\n" if it in numbers else f"line {it}\n" for it in range(20))


def sync(project, **options):
    return sync_worktrees(project, SyncRequest(list_worktrees(project), **options))


def test_a_conflict_in_uncommitted_work_can_be_committed_and_resolved(repo, project):
    repo.commit({"text": "base\n"})
    _, a = worktree(project, "a")
    a.write({"text": "mine\n"})
    repo.commit({"text": "theirs\n"})
    [refused] = sync(project, resolve=True)
    assert refused.hint.endswith("ramet sync a --commit --resolve")
    [started] = sync(project, resolve=True, commit=True)
    assert "git merge --continue" in started.hint
    assert a.git("show", "HEAD:text") == "mine" and "<<<<<<<" in a.read("text")


@pytest.mark.parametrize("rebase", [False, True])
@pytest.mark.parametrize("same_file", [False, True])
def test_uncommitted_work_survives_without_the_stash(repo, project, rebase, same_file):
    repo.commit({"text": LINES, "doomed": "x\n", ".gitignore": ".env\n"})
    _, a = worktree(project, "a", {"a": "a\n"})
    a.write({"text": edited(1), "staged": "s\n", "later": "l\n"})
    a.git("add", "text", "staged")
    a.git("add", "-N", "later")
    a.write({"text": edited(1, 10), "loose": "l\n", ".env": "KEY\n"})
    (a.path / "doomed").unlink()
    before = a.git("status", "--porcelain", "--ignored")
    repo.commit({"new": "n\n", **({"text": edited(18)} if same_file else {})})
    theirs = [18] * same_file
    assert statuses(sync(project, rebase=rebase)) == ["synced"]
    assert a.git("status", "--porcelain", "--ignored") == before
    assert (a.git("show", ":text") + "\n", a.read("text")) == (
        edited(1, *theirs),
        edited(1, 10, *theirs),
    )
    assert (a.read("new"), bool(a.git("rev-list", "--merges", "HEAD"))) == ("n\n", not rebase)
    assert repo.git("for-each-ref", "refs/stash", "refs/ramet") == ""
    assert statuses(sync(project, rebase=rebase)) == ["current"]


@pytest.mark.parametrize("path", ["committed", "README.md", "untracked", ".env"])
def test_a_conflict_changes_nothing_and_the_others_go_on(repo, project, path):
    repo.commit({".gitignore": ".env\n"})
    _, a = worktree(project, "a", {"committed": "mine\n"})
    _, b = worktree(project, "b")
    a.write(dict.fromkeys(["README.md", "untracked", ".env"], "mine\n"))
    repo.commit({path: "theirs\n", "other": "x\n"})
    before = state(a.path)
    results = repo.ramet_json("sync", "--all", code=1)
    assert [(it["status"], it["files"]) for it in results] == [("conflict", [path]), ("synced", [])]
    assert (state(a.path), b.head) == (before, repo.head)


def test_a_file_that_was_only_touched_is_no_obstacle(repo, project):
    _, a = worktree(project, "a")
    os.utime(a.path / "README.md", (1, 1))
    repo.commit({"README.md": "newer\n"})
    a.ramet("sync")
    assert (a.read("README.md"), a.git("status", "--porcelain")) == ("newer\n", "")


@pytest.mark.parametrize("operation", ["merge", "rebase"])
def test_resolve_leaves_the_conflict_to_a_person(repo, project, operation):
    repo.commit({"key": "secret\n"})
    _, a = worktree(project, "a", {"README.md": "mine\n"})
    if operation == "rebase":  # A merge would keep the dropped commit in its history.
        repo.git("reset", "-q", "--hard", "HEAD^")
    repo.commit({"README.md": "theirs\n"})
    [result] = sync(project, resolve=True)
    assert (result.files, f"git {operation} --continue" in result.hint) == (("README.md",), True)
    a.write({"README.md": "both\n"})
    a.git("add", "README.md")
    a.git("-c", "core.editor=true", operation, "--continue")
    merge_worktrees(project, MergeRequest(list_worktrees(project)))
    assert (repo.read("README.md"), "key" in files_of(repo)) == ("both\n", operation == "merge")


@pytest.mark.parametrize("rebase", [False, True])
def test_rules_resolve_a_conflict_if_the_gate_proves_it(repo, project, rebase):
    repo.commit({"CHANGELOG.md": "# Changes\n\n- Old\n"})
    _, a = worktree(project, "a", {"CHANGELOG.md": "# Changes\n\n- Old\n- Mine\n"})
    tip, head = repo.commit({"CHANGELOG.md": "# Changes\n\n- Old\n- Theirs\n"}), a.head
    failing = project.variant(gate="! grep -q Mine CHANGELOG.md")
    assert statuses(sync(failing, rebase=rebase, on_conflict="auto")) == ["conflict"]
    passing = project.variant(gate="true")
    assert statuses(sync(passing, rebase=rebase, on_conflict="auto")) == ["synced"]
    assert {"- Mine", "- Theirs"} < set(a.read("CHANGELOG.md").splitlines())
    assert a.git("log", "-1", "--format=%P").split() == [*[head] * (not rebase), tip]
    assert (repo.head, repo.git("for-each-ref", "refs/ramet/sync")) == (tip, "")


def test_children_follow_an_amended_parent_with_only_their_own_commits(repo, project):
    _, a = worktree(project, "a", {"a": "a\n", "key": "secret\n"})
    worktree(project, "b", {"b": "b\n"}, base="a")
    _, c = worktree(project, "c", {"c": "c\n"}, base="b")
    a.git("rm", "-q", "key")
    a.git("commit", "-q", "--amend", "--no-edit")
    repo.commit({"new": "n\n"})
    children_first = list_worktrees(project)[::-1]
    assert statuses(sync_worktrees(project, SyncRequest(children_first))) == ["synced"] * 3
    assert files_of(c, "HEAD") == {"README.md", "new", "a", "b", "c"}
    assert subjects(c).count("Work of a") == 1


def test_a_stack_goes_through_pull_requests(repo, tmp_path, monkeypatch):
    forge, log = with_remote(repo), tmp_path / "requests"
    script(tmp_path / "bin/gh", f'echo "$@" >>{log}')
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    project, start = Project(repo.path), repo.head
    a, _ = worktree(project, "a", {"file": "a\n"})
    b, child = worktree(project, "b", {"file": "b\n"}, base="a")

    def propose(*worktrees):
        return statuses(merge_worktrees(project, MergeRequest(worktrees, pull_request=True)))

    def bases():
        return [word for word in log.read_text().split() if word.startswith("--base=")]

    assert (propose(b), propose(b, a)) == (["blocked"], ["proposed"] * 2)
    assert bases() == ["--base=main", f"--base={a.branch}"]
    forge.commit({"file": "a\n"}, "Squashed")
    forge.git("push", "-q")
    assert statuses(sync(project)) == ["current"] * 2  # Nothing else ever fetches.
    repo.git("fetch", "-q")
    assert statuses(merge_worktrees(project, MergeRequest([b]))) == ["blocked"]
    assert statuses(sync(project, fetch=True)) == ["synced"] * 2
    assert (subjects(child), repo.head) == (["Work of b", "Squashed", "Start"], start)
    assert (propose(find_worktree(project, "b")), bases()[-1]) == (["proposed"], "--base=main")
    assert repo.git("rev-parse", f"origin/{b.branch}") == child.head


def test_a_bare_clone_fetches_too(repo, tmp_path):
    repo.git("clone", "-q", "--bare", ".", tmp_path / "bare.git")
    project, start = Project(tmp_path / "bare.git"), repo.head
    _, a = worktree(project, "a")
    repo.commit({"new": "n\n"})
    assert [it.target for it in sync(project, fetch=True)] == ["origin/main"]
    assert (a.head, Checkout(tmp_path / "bare.git").head) == (repo.head, start)


def test_an_agent_in_the_middle_of_a_turn_is_left_alone(repo, project):
    a, checkout = worktree(project, "a")
    start = checkout.head
    repo.commit({"new": "n\n"})
    record_conversation(project, a, "claude", None, state="working")
    with keeper_lock(project, a.uid).held():
        assert "middle of a turn" in repo.ramet("sync", "a").stdout
    assert checkout.head == start


def test_dependencies_are_installed_again_only_if_their_files_changed(repo, tmp_path, monkeypatch):
    log = tmp_path / "installs"
    wrap_program(monkeypatch, tmp_path / "bin", "go", f"test $1 = version || echo >>{log}; exit 0")
    repo.commit({"go.mod": "module example.invalid/app\n"})
    project = Project(repo.path).variant(setup="all")
    worktree(project, "a")
    repo.commit({"main.go": "package main\n"})
    assert (statuses(sync(project)), log.exists()) == (["synced"], False)
    repo.commit({"go.sum": "changed\n"})
    assert (statuses(sync(project)), log.exists()) == (["synced"], True)


def test_a_submodule_follows(repo, tmp_path):
    repo.git("submodule", "add", "-q", Checkout.init(tmp_path / "library").path, "library")
    repo.git("commit", "-qm", "Add the library")
    project = Project(repo.path)
    _, a = worktree(project, "a")
    Checkout(repo.path / "library").commit({"new": "n\n"})
    repo.git("commit", "-qam", "Move the library")
    sync(project)
    assert (a.read("library/new"), a.git("status", "--porcelain")) == ("n\n", "")


@pytest.mark.parametrize("rebase", [False, True])
@pytest.mark.parametrize("resolution", ["both", "main"])
def test_an_agent_resolves_a_conflict_and_uncommitted_work_stays(
    repo, project, tmp_path, rebase, resolution
):
    _, a = worktree(project, "a", {"README.md": "a\n"})
    a.write({"loose": "l\n"})
    tip = repo.commit({"README.md": "main\n"})
    agent = script(tmp_path / "agent", f"echo {resolution} > README.md")
    project = project.variant(agent="mine", agents={"mine": (str(agent),)})
    assert statuses(sync(project, rebase=rebase, on_conflict="agent")) == ["synced"]
    assert (a.read("README.md"), a.git("status", "-s")) == (f"{resolution}\n", "?? loose")
    assert (a.git("merge-base", "HEAD", "main"), repo.head) == (tip, tip)


def test_a_resolution_that_fails_the_gate_leaves_the_worktree(repo, project, tmp_path):
    _, a = worktree(project, "a", {"README.md": "a\n"})
    repo.commit({"README.md": "main\n"})
    agent, before = script(tmp_path / "agent", "echo bad > README.md"), state(a.path)
    project = project.variant(agent="mine", agents={"mine": (str(agent),)}, gate="! grep bad *.md")
    [result] = sync(project, on_conflict="agent")
    assert (result.status, state(a.path)) == ("conflict", before)
    assert "fails the gate" in result.message


def test_a_sparse_worktree_loses_nothing_outside_its_patterns(repo, project):
    repo.commit({"in/text": LINES, "out/text": LINES})
    _, a = worktree(project, "a")
    a.git("sparse-checkout", "set", "in")
    a.write({"in/text": edited(1), "out/notes": "mine\n"})
    repo.commit({"in/text": edited(18), "out/text": edited(18), "out/new": "n\n"})
    assert statuses(sync(project)) == ["synced"]
    assert a.git("status", "--porcelain") == " M in/text\n?? out/notes"
    assert (a.read("in/text"), os.listdir(a.path / "out")) == (edited(1, 18), ["notes"])


@pytest.mark.parametrize("flag", ["--skip-worktree", "--assume-unchanged"])
def test_edits_that_are_hidden_from_git_survive_and_stay_hidden(repo, project, flag):
    repo.commit({"config": LINES})
    _, a = worktree(project, "a")
    a.git("update-index", flag, "config")
    a.write({"config": edited(1)})
    repo.commit({"config": edited(18)})
    assert statuses(sync(project)) == ["synced"]
    assert (a.read("config"), a.git("status", "--porcelain")) == (edited(1, 18), "")


def test_a_rebase_keeps_a_commit_that_was_made_empty(repo, project):
    _, a = worktree(project, "a", {"a": "a\n"})
    a.git("commit", "-q", "--allow-empty", "-m", "A note")
    repo.commit({"new": "n\n"}, "New")
    sync(project, rebase=True)
    assert subjects(a) == ["A note", "Work of a", "New", "Start"]


def finish(tree, files):
    tree.write(files)
    tree.git("add", *files)
    operation = "rebase" if "rebas" in tree.git("status") else "merge"
    tree.git("-c", "core.editor=true", operation, "--continue")


@pytest.mark.parametrize("rebase", [False, True])
def test_resolving_overwrites_no_ignored_file(repo, project, rebase):
    repo.commit({".gitignore": "local\n", "text": "base\n"})
    _, a = worktree(project, "a", {"text": "mine\n"})
    a.write({"local": "precious\n"})
    repo.write({"local": "shared\n"})
    repo.git("add", "--force", "local")
    repo.commit({"text": "theirs\n"})
    before = state(a.path)
    assert "would overwrite local" in sync(project, resolve=True, rebase=rebase)[0].hint
    assert state(a.path) == before


def test_resolving_by_rebase_keeps_what_was_edited_in_a_merge(repo, project):
    repo.commit({"text": "base\n"})
    _, a = worktree(project, "a", {"text": "mine\n"})
    repo.commit({"other": "o\n"})
    a.git("merge", "--no-commit", "main")
    a.commit({"adapter": "a\n"})
    repo.commit({"text": "theirs\n"})
    sync(project, resolve=True, rebase=True)
    finish(a, {"text": "both\n"})
    assert (a.read("adapter"), a.read("text")) == ("a\n", "both\n")
    assert subjects(a, "main..HEAD")[-1] == "Work of a"


@pytest.mark.parametrize("rebase", [False, True])
def test_a_sync_that_a_person_finished_is_what_undo_takes_back(repo, project, rebase):
    repo.commit({"text": "base\n"})
    first, _ = worktree(project, "a", {"text": "theirs\n"})
    _, b = worktree(project, "b", {"text": "mine\n"})
    merge_worktrees(project, MergeRequest([first]))
    before, landed = b.head, repo.head
    sync(project, resolve=True, rebase=rebase)
    finish(b, {"text": "both\n"})
    assert [it.name for it in undo(project) if it.ok] == ["b"]
    assert (b.head, repo.head) == (before, landed)
    assert [it.name for it in undo(project) if it.ok] == ["a"]


def test_a_sync_that_a_person_gave_up_is_not_undone(repo, project):
    repo.commit({"text": "base\n"})
    first, _ = worktree(project, "a", {"text": "theirs\n"})
    _, b = worktree(project, "b", {"text": "mine\n"})
    merge_worktrees(project, MergeRequest([first]))
    sync(project, resolve=True)
    b.git("reset", "--hard", "main")
    assert [it.name for it in undo(project) if it.ok] == ["a"]


def test_a_conflict_that_was_resolved_does_not_return_after_an_undo(repo, project):
    repo.commit({"text": "base\n"})
    made, a = worktree(project, "a", {"text": "mine\n"})
    repo.commit({"text": "theirs\n"})
    sync(project, resolve=True)
    finish(a, {"text": "both\n"})
    merge_worktrees(project, MergeRequest([made], keep=True))
    undo(project)
    assert (statuses(sync(project)), a.read("text")) == (["synced"], "both\n")
