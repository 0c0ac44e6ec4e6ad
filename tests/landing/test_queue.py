import threading

import pytest

from ramet.errors import InvalidInput
from ramet.landing.model import Candidate
from ramet.landing.queue import land
from ramet.landing.recovery import queue_lock
from ramet.project import Project
from support.landing import (
    MAIN,
    STRATEGIES,
    adding,
    branch,
    files_of,
    script,
    statuses,
    subjects,
)
from support.repos import Checkout, require, wait_until

every_strategy = pytest.mark.parametrize("strategy", STRATEGIES)
LINES = "".join(f"line {number}\n" for number in range(20))


@every_strategy
def test_a_conflict_is_set_aside_and_the_rest_land(repo, project, strategy):
    first = branch(repo, "first", {"README.md": "one\n"})
    second = branch(repo, "second", {"README.md": "two\n", "extra": "x\n"})
    (third,) = adding(repo, "third")
    outcomes = land(project, [first, second, third], MAIN, strategy=strategy)
    assert statuses(outcomes) == ["landed", "conflict", "landed"]
    assert outcomes[1].files == ("README.md",)
    assert outcomes[2].commit == repo.head
    assert files_of(repo) == {"README.md", "third"}
    assert (repo.read("README.md"), repo.git("status", "--porcelain")) == ("one\n", "")


@every_strategy
def test_nothing_lands_twice_even_after_the_same_lines_changed(repo, project, strategy):
    work = branch(repo, "a", {"a": "1\n"}, {"a": "2\n"})
    repo.commit({"newer": "kept\n"})
    land(project, [work], MAIN, strategy=strategy)
    tip = repo.commit({"a": "later\n"})
    for again in STRATEGIES:
        assert statuses(land(project, [work], MAIN, strategy=again)) == ["landed"]
    assert (repo.head, repo.read("newer")) == (tip, "kept\n")


@pytest.mark.parametrize("strategy", ["squash", "rebase"])
def test_a_rewritten_branch_can_go_on_and_land_its_new_commits(repo, project, strategy):
    work = branch(repo, "a", {"a": "1\n"}, {"a": "2\n"})
    repo.commit({"newer": "x\n"})
    land(project, [work], MAIN, strategy=strategy)
    before = repo.head
    more = branch(repo, "more", {"a": "3\n"}, start="a")
    assert statuses(land(project, [more], MAIN, strategy=strategy)) == ["landed"]
    assert (repo.read("a"), subjects(repo, f"{before}..")) == ("3\n", ["Step 1 of more"])


def test_a_squash_that_was_reset_away_lands_again(repo, project):
    (work,) = adding(repo, "a")
    land(project, [work], MAIN, strategy="squash")
    repo.git("reset", "--hard", "HEAD^")
    land(project, [work], MAIN, strategy="squash")
    assert repo.read("a") == "a\n"


def test_a_merge_fast_forwards_when_it_can(repo, project):
    a, b = adding(repo, "a", "b")
    land(project, [a, b], MAIN)
    assert repo.git("log", "-1", "--format=%P %s") == (
        f"{a.commit} {b.commit} Merge branch 'b' into main"
    )


def test_a_squash_keeps_every_message_and_author(repo, project):
    branch(repo, "start", {"a": "1\n"}, author="Ada <ada@example.invalid>")
    work = branch(repo, "a", {"a": "2\n"}, start="start", author="Bé <be@example.invalid>")
    land(project, [work], MAIN, strategy="squash")
    assert repo.git("log", "-1", "--format=%an|%cn|%B").splitlines() == [
        "Ada|Test|Step 1 of start",
        "",
        "The commits of a:",
        "",
        "* Step 1 of start",
        "",
        "* Step 1 of a",
        "",
        "Co-authored-by: Bé <be@example.invalid>",
    ]
    assert len(subjects(repo)) == 2


def test_a_rebase_gives_what_git_rebase_gives(repo, project):
    repo.commit({"text": LINES})
    edits = [{"text": LINES.replace("line 1\n", "one\n")}, {"picked": "p\n"}, {"new": "n\n"}]
    work = branch(repo, "a", *edits, author="Ada <ada@example.invalid>")
    repo.git("cherry-pick", "a^")
    repo.git("mv", "text", "renamed")
    repo.commit({"picked": "edited since\n"})
    repo.git("worktree", "add", "-q", "--detach", "../oracle", "a")
    oracle = Checkout(repo.path.parent / "oracle")
    oracle.git("rebase", "main")
    # As a whole, the branch adds a file that the target has too.
    assert statuses(land(project, [work], MAIN, strategy="rebase")) == ["landed"]
    history = ("log", "--format=%T %an %ae %ad %B")
    assert repo.git(*history) == oracle.git(*history)


def test_a_rebase_keeps_what_was_edited_in_a_merge_commit(repo, project):
    adding(repo, "a")
    repo.commit({"newer": "x\n"})
    repo.git("switch", "-q", "a")
    repo.git("merge", "--no-commit", "main")
    work = Candidate("a", repo.commit({"fix": "made while merging\n"}))
    repo.git("switch", "-q", "main")
    land(project, [work], MAIN, strategy="rebase")
    assert files_of(repo) == {"README.md", "a", "newer", "fix"}
    assert repo.git("rev-list", "--merges", "main") == ""


def test_a_rebase_that_conflicts_only_on_the_way_suggests_a_squash(repo, project):
    work = branch(repo, "a", {"README.md": "detour\n"}, {"README.md": "hello\n", "a": "a\n"})
    tip = repo.commit({"README.md": "moved on\n"})
    (outcome,) = land(project, [work], MAIN, strategy="rebase")
    assert (outcome.status, repo.head) == ("conflict", tip)
    assert "--squash" in outcome.hint


def test_work_that_adds_nothing_is_empty(repo, project):
    idle = Candidate("idle", repo.head, base=repo.head)
    undone = branch(repo, "undone", {"a": "a\n"}, {"a": None})
    assert statuses(land(project, [idle, undone], MAIN, strategy="squash")) == ["empty", "empty"]
    assert len(subjects(repo)) == 1


def test_unrelated_history_is_blocked_with_a_hint(repo, project):
    root = repo.git("commit-tree", "-m", "Other", "HEAD^{tree}")
    outcomes = land(project, [Candidate("other", root), *adding(repo, "a")], MAIN)
    assert statuses(outcomes) == ["blocked", "landed"]
    assert "--unshallow" in outcomes[0].hint


def test_bad_arguments_are_refused(repo, project):
    with pytest.raises(InvalidInput, match="not a commit"):
        land(project, [Candidate("x", "0" * 40)], MAIN)
    with pytest.raises(InvalidInput, match="not a strategy"):
        land(project, adding(repo, "a"), MAIN, strategy="octopus")
    (outcome,) = land(project, adding(repo, "b"), "refs/heads/gone")
    assert (outcome.status, "gone" in repo.branches) == ("blocked", False)


@every_strategy
def test_commits_are_signed_when_the_config_says_so(repo, tmp_path, strategy):
    require("ssh-keygen")
    script(tmp_path / "keygen", f"ssh-keygen -q -t ed25519 -N '' -f {tmp_path}/key")
    repo.git("-c", f"alias.keygen=!{tmp_path}/keygen", "keygen")
    (work,) = adding(repo, "a")
    repo.commit({"newer": "x\n"})
    for key, value in (("gpg.format", "ssh"), ("user.signingkey", tmp_path / "key")):
        repo.git("config", key, value)
    repo.git("config", "commit.gpgsign", "true")
    land(Project(repo.path), [work], MAIN, strategy=strategy)
    assert repo.read("a") == "a\n"
    assert "BEGIN SSH SIGNATURE" in repo.git("cat-file", "commit", "main")


def test_nothing_lands_unsigned_when_signing_fails(repo):
    (work,) = adding(repo, "a")
    tip = repo.commit({"newer": "x\n"})
    repo.git("config", "commit.gpgsign", "true")
    repo.git("config", "gpg.program", "false")
    (outcome,) = land(Project(repo.path), [work], MAIN)
    assert (outcome.status, repo.head) == ("blocked", tip)
    assert "sign" in outcome.message


def test_threads_land_in_turn_on_a_private_ref(repo, project):
    ref, names = "refs/ramet/test/tip", [f"item{number}" for number in range(8)]
    repo.git("update-ref", ref, "main")
    threads = [
        threading.Thread(target=land, args=(project, [candidate], ref))
        for candidate in adding(repo, *names)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert files_of(repo, ref) == {"README.md", *names}
    assert files_of(repo) == {"README.md"}


def test_waiting_for_the_queue_can_be_cancelled(repo, project, messages):
    cancel, outcomes, work = threading.Event(), [], adding(repo, "a")
    waiter = threading.Thread(
        target=lambda: outcomes.extend(land(project, work, MAIN, cancel=cancel))
    )
    with queue_lock(project, MAIN).held():
        waiter.start()
        wait_until(lambda: messages)
        cancel.set()
        waiter.join()
    assert statuses(outcomes) == ["blocked"]
    assert messages == ["Waiting for another landing on main."]
