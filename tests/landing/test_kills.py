"""Kills inside git's own fast-forward, where a sweep over Ramet's calls cannot reach."""

import json
import subprocess

import pytest

from ramet.landing.queue import land
from ramet.landing.recovery import recover_landings
from support.landing import (
    MAIN,
    STRATEGIES,
    branch,
    once,
    script,
    statuses,
    subjects,
    worktree,
)
from support.repos import RAMET

WORK = {"a": "new\n", "dir/added": "new\n", "m.slow": "new\n", "z": "new\n"}


@pytest.fixture(autouse=True)
def users_edits(repo):
    repo.commit(
        {"a": "old\n", "gone": "old\n", "z": "old\n", ".gitattributes": "*.slow filter=s\n"}
    )
    repo.write({"README.md": "staged\n"})
    repo.git("add", "README.md")
    repo.write({"README.md": "unstaged\n"})


def assert_whole(repo):
    assert repo.git("status", "--porcelain") == "MM README.md"
    assert (repo.read("README.md"), repo.git("show", ":README.md")) == ("unstaged\n", "staged")
    assert list((repo.path / ".git").glob("**/*.lock")) == []


def commit_only(repo, files):
    repo.write(files)
    repo.git("add", *files)
    repo.git("commit", "-qm", "Newer", *files)


def while_writing_files(repo, command):
    repo.git("config", "filter.s.smudge", f"{command}; cat")


def before_moving_the_branch(repo, command):
    hook = f'if grep -q refs/heads/main && test "$1" = prepared; then {command}; fi'
    script(repo.path / ".git/hooks/reference-transaction", hook)


def after_moving_the_branch(repo, command):
    script(repo.path / ".git/hooks/post-merge", command)


def merge_until_killed(repo, project, tmp_path, moment, *options, git_too=True):
    """Run `ramet merge work`, which dies at that moment. With `git_too`, so does its git."""
    _, checkout = worktree(project, "work", WORK)
    checkout.git("rm", "-q", "gone")
    checkout.commit({"z": "new\n"}, "Drop a file")
    commit_only(repo, {"newer": "x\n"})
    ramet = "$(ps -o ppid= -p $PPID)"
    moment(repo, once(tmp_path / "killed", f"kill -9 {ramet} {'$PPID' * git_too}"))
    killed = subprocess.run([*RAMET, "merge", "work", *options], cwd=repo.path, capture_output=True)
    assert killed.returncode == -9, killed.stderr


@pytest.mark.parametrize(
    ("moment", "git_too", "strategy"),
    [
        (while_writing_files, True, "merge"),
        (while_writing_files, False, "squash"),
        (before_moving_the_branch, True, "rebase"),
        *((after_moving_the_branch, True, strategy) for strategy in STRATEGIES),
    ],
)
def test_the_same_command_finishes_a_killed_merge(
    repo, project, tmp_path, moment, git_too, strategy
):
    options = [] if strategy == "merge" else [f"--{strategy}"]
    merge_until_killed(repo, project, tmp_path, moment, *options, git_too=git_too)
    (outcome,) = repo.ramet_json("merge", "work", *options)
    assert (outcome["status"], outcome["removed"], repo.branches) == ("landed", True, ["main"])
    assert_whole(repo)
    assert {path: repo.read(path) for path in WORK} == WORK
    assert subjects(repo).count("Work of work") == 1


def test_recovery_takes_back_gits_writes_but_not_the_users(repo, project, tmp_path):
    merge_until_killed(repo, project, tmp_path, while_writing_files)
    assert (repo.read("a"), repo.read("z")) == ("new\n", "old\n")
    repo.write({"dir/added": "ne", "a": "typed after the crash\n"})
    recover_landings(project)
    assert repo.read("a") == "typed after the crash\n"
    repo.git("restore", "a")
    assert_whole(repo)
    assert not (repo.path / "dir").exists()


def test_a_move_that_format_1_recorded_is_taken_back(repo, project):
    work = branch(repo, "work", {"a": "new\n", "z": "new\n", "added": "new\n"})
    stamps = {"added": None}
    for name in ("a", "z"):
        status = (repo.path / name).lstat()
        stamps[name] = [status.st_ino, status.st_size, status.st_ctime_ns]
    plan = {"old": repo.head, "new": work.commit, "checkout": str(repo.path), "stamps": stamps}
    row = {"target": MAIN, "process": "process-gone", "started_at": 0, "plan": json.dumps(plan)}
    project.store.insert("advances", row)
    repo.write({"a": "ne", "added": "new\n"})
    recover_landings(project)
    assert repo.read("a") == "old\n"
    assert_whole(repo)


def test_recovery_waits_while_a_live_git_could_own_the_lock(repo, project, tmp_path, messages):
    merge_until_killed(repo, project, tmp_path, while_writing_files)
    with subprocess.Popen(["git", "hash-object", "--stdin"], cwd=repo.path, stdin=subprocess.PIPE):
        recover_landings(project)
        assert "still running" in messages[-1]
        assert (repo.path / ".git/index.lock").exists()
    recover_landings(project)
    assert_whole(repo)


@pytest.mark.parametrize("moment", [while_writing_files, before_moving_the_branch])
def test_a_fast_forward_that_fails_halfway_is_taken_back(repo, project, moment):
    tip, work = repo.head, branch(repo, "work", {**WORK, "gone": None})
    repo.git("config", "filter.s.required", "true")
    for direction in ("clean", "smudge"):
        repo.git("config", f"filter.s.{direction}", "cat")
    moment(repo, "exit 1")
    assert (statuses(land(project, [work], MAIN)), repo.head) == (["blocked"], tip)
    assert_whole(repo)


def test_a_taking_back_that_fails_is_finished_by_the_next_command(repo, project):
    commit_only(repo, {"m.slow": "old\n", "z": "old\n" * 2000})
    tip, work = repo.head, branch(repo, "work", {**WORK, "gone": None})
    repo.git("config", "filter.s.required", "true")
    repo.git("config", "filter.s.clean", "cat")
    repo.git("config", "filter.s.smudge", "grep new")
    before_moving_the_branch(repo, "exit 1")
    assert (statuses(land(project, [work], MAIN)), repo.head) == (["blocked"], tip)
    repo.write({"gone": "", "z": "old\n" * 1024})  # As a full disk leaves them.
    repo.git("config", "filter.s.smudge", "cat")
    recover_landings(project)
    assert repo.head == tip
    assert_whole(repo)


def test_a_sparse_checkout_is_sparse_after_a_landing_is_taken_back(repo, project):
    commit_only(repo, {"out/gone": "old\n", "out/changed": "old\n"})
    work = branch(repo, "work", {"a": "new\n", "out/gone": None, "out/changed": "new\n"})
    repo.git("sparse-checkout", "set", "dir")
    before_moving_the_branch(repo, "exit 1")
    assert statuses(land(project, [work], MAIN)) == ["blocked"]
    assert not (repo.path / "out").exists()
    assert_whole(repo)


def test_the_lock_of_somebody_elses_git_is_left_alone(repo, project, monkeypatch):
    monkeypatch.setattr("ramet.landing.advance._PATIENCE_SECONDS", 0)
    work, lock = branch(repo, "work", WORK), repo.path / ".git/index.lock"
    lock.touch()
    (outcome,) = land(project, [work], MAIN)
    recover_landings(project)
    assert (outcome.status, lock.exists()) == ("blocked", True)
    assert "index.lock" in outcome.message
