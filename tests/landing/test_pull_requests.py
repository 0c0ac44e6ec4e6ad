"""The push is real. The service is not: a script stands in for `gh`, whose help is real."""

import subprocess

import pytest

from ramet.errors import InvalidInput
from ramet.git.remotes import Address
from ramet.landing.merge import MergeRequest, merge_worktrees
from ramet.landing.pull_requests import Request
from ramet.project import Project
from support.landing import script, statuses, worktree
from support.repos import Checkout, require

URL = "https://forge.invalid/team/repo/pull/7"


def bare_remote(repo, name, path):
    repo.git("clone", "-q", "--bare", ".", path)
    repo.git("remote", "add", name, path)
    return Checkout(path)


@pytest.fixture
def origin(repo, tmp_path):
    return bare_remote(repo, "origin", tmp_path / "team/repo.git")


@pytest.fixture
def gh(tmp_path, monkeypatch):
    """The arguments of the last call. `$REPLY` is shell that answers it."""
    script(tmp_path / "bin/gh", f'printf \'%s\\0\' "$@" > {tmp_path}/arguments; eval "$REPLY"')
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    monkeypatch.setenv("REPLY", f"echo {URL}")
    return lambda: (tmp_path / "arguments").read_text().split("\0")[:-1]


def propose(repo, tree, **options):
    return merge_worktrees(Project(repo.path), MergeRequest([tree], pull_request=True, **options))[
        0
    ]


def test_the_branch_is_pushed_and_nothing_local_changes(repo, project, origin, gh):
    tip, (a, checkout) = repo.head, worktree(project, "a")
    checkout.commit({"a": "a\n"}, "--web $(title)\n\nThe body.")
    config = repo.read(".git/config")
    (outcome,) = repo.ramet_json("merge", "a", "--pr")
    assert (outcome["status"], outcome["url"]) == ("proposed", URL)
    assert gh() == [
        *("pr", "create", "--repo=team/repo", f"--head={a.branch}", "--base=main"),
        *("--title=--web $(title)", "--body=The body."),
    ]
    assert origin.git("rev-parse", a.branch, "main").split() == [checkout.head, tip]
    assert (repo.head, a.path.exists(), repo.read(".git/config")) == (tip, True, config)


def test_a_second_push_updates_the_request_but_never_forces(repo, project, origin, gh, monkeypatch):
    a, checkout = worktree(project, "a", {"a": "a\n"})
    propose(repo, a)
    monkeypatch.setenv("REPLY", f"echo 'a pull request already exists: {URL}' >&2; exit 1")
    pushed = checkout.commit({"a": "more\n"})
    assert propose(repo, a).message == f"Updated the pull request for a: {URL}"
    checkout.git("commit", "-q", "--amend", "-m", "Rewritten")
    assert (propose(repo, a).status, origin.git("rev-parse", a.branch)) == ("blocked", pushed)


def test_a_fork_receives_the_push(repo, project, origin, gh, tmp_path):
    fork = bare_remote(repo, "mine", tmp_path / "ada/repo.git")
    repo.git("config", "remote.pushDefault", "mine")
    a, _ = worktree(project, "a", {"a": "a\n"})
    propose(repo, a)
    assert f"--head=ada:{a.branch}" in gh()
    assert (a.branch in fork.branches, origin.branches) == (True, ["main"])


@pytest.mark.parametrize("tracked", ["origin", "upstream"])
def test_in_a_clone_of_a_fork_the_request_goes_upstream(repo, project, gh, tmp_path, tracked):
    fork = bare_remote(repo, "origin", tmp_path / "ada/repo.git")
    upstream = bare_remote(repo, "upstream", tmp_path / "team/repo.git")
    repo.git("fetch", "-q", "--all")
    repo.git("branch", "-qu", f"{tracked}/main")
    a, _ = worktree(project, "a", {"a": "a\n"})
    propose(repo, a)
    assert gh()[2:4] == ["--repo=team/repo", f"--head=ada:{a.branch}"]
    assert (a.branch in fork.branches, upstream.branches) == (True, ["main"])


@pytest.mark.parametrize(
    ("url", "host", "path"),
    [
        ("git@forge.invalid:group/sub/repo.git", "forge.invalid", "group/sub/repo"),
        ("ssh://git@forge.invalid:2222/group/sub/repo", "forge.invalid", "group/sub/repo"),
        ("https://me:token@forge.invalid:8443/team/repo.git/", "forge.invalid:8443", "team/repo"),
        ("git@forge.invalid-work:team/repo.git", None, "team/repo"),
        ("file:///srv/team/repo.git", None, "team/repo"),
    ],
)
def test_a_repository_is_named_in_full(url, host, path):
    assert Address.of(url) == (host, path)


def test_a_refusal_of_the_service_says_that_the_push_happened(
    repo, project, origin, gh, monkeypatch
):
    monkeypatch.setenv("REPLY", "echo log in first >&2; exit 4")
    outcome = propose(repo, worktree(project, "a", {"a": "a\n"})[0])
    assert outcome.status == "blocked"
    assert "was pushed to origin, but gh opened no pull request: log in first" in outcome.message


def test_nothing_is_pushed_that_is_empty_protected_or_fails_the_gate(repo, project, origin, gh):
    a, checkout = worktree(project, "a")
    outcomes = [propose(repo, a)]
    checkout.commit({"bad": "x\n"})
    outcomes += [propose(repo, a, gate="test ! -e bad"), propose(repo, a, gate="false")]
    checkout.git("switch", "-q", "-c", "release/1")
    assert statuses([*outcomes, propose(repo, a)]) == ["empty", "rejected", "blocked", "blocked"]
    assert origin.branches == ["main"]


def test_it_needs_a_remote_and_takes_no_strategy(repo, project):
    a, _ = worktree(project, "a", {"a": "a\n"})
    assert "no remote" in propose(repo, a).message
    with pytest.raises(InvalidInput):
        propose(repo, a, strategy="squash")


@pytest.mark.parametrize("program", ["gh", "glab"])
def test_the_real_program_knows_every_option(program, monkeypatch):
    require(program)
    # Both would otherwise call home.
    for name in ("GLAB_CHECK_UPDATE", "GLAB_SEND_TELEMETRY", "GH_TELEMETRY"):
        monkeypatch.setenv(name, "false")
    monkeypatch.setenv("GH_NO_UPDATE_NOTIFIER", "1")
    base = Address("forge.invalid", "team/repo")
    argv = Request("wt/a/work", "main", "Title", "Body", base, fork="ada/repo").argv(program)
    # With --help it still parses the other options, and refuses an unknown one.
    assert subprocess.run([*argv, "--no-such", "--help"], capture_output=True).returncode != 0
    manual = subprocess.run([*argv, "--help"], capture_output=True, text=True, check=True).stdout
    assert all(f"{word.partition('=')[0]} " in manual for word in argv[3:])
