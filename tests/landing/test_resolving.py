"""The agent is a shell script, configured as users configure their own."""

import pytest

from ramet.landing.queue import MOST_RESOLUTIONS, land
from ramet.worktrees.snapshots.catalogue import list_snapshots
from support.landing import (
    MAIN,
    STRATEGIES,
    adding,
    branch,
    files_of,
    gated,
    once,
    script,
    statuses,
)

KEEP_BOTH = "sed -i.bak -e '/^[<=>]\\{7\\}/d' README.md && rm README.md.bak"


@pytest.fixture
def with_agent(project, tmp_path):
    def configured(body):
        agent = script(tmp_path / "agent", f'echo "$@" >> {tmp_path}/prompts\n{body}')
        return project.variant(agent="scripted", agents={"scripted": (str(agent), "{prompt}")})

    return configured


@pytest.fixture
def rivals(repo):
    return [branch(repo, name, {"README.md": f"hello\n{name}\n"}) for name in ("a", "b", "c")]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_conflict_is_resolved_in_turn(repo, with_agent, rivals, tmp_path, strategy):
    project, work = with_agent(KEEP_BOTH), [*rivals, *adding(repo, "d")]
    outcomes = land(project, work, MAIN, strategy=strategy, on_conflict="agent")
    assert statuses(outcomes) == ["landed"] * 4
    assert repo.read("README.md") == "hello\na\nb\nc\n"
    assert (tmp_path / "prompts").read_text().count("- README.md") == 2
    assert bool(repo.git("rev-list", "--merges", "main")) == (strategy == "merge")
    tip = repo.head
    assert statuses(land(project, work, MAIN, strategy=strategy)) == ["landed"] * 4
    assert (repo.head, list_snapshots(project)) == (tip, [])


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("true", "left README.md unresolved"),
        ("git add -A", "markers in README.md"),
        ("git commit -qam Done", "markers in README.md"),
        ("git mv -k README.md x; cp README.md copy; echo ok > README.md", "markers in copy"),
        ("git merge --abort", "abandoned"),
        (f"{KEEP_BOTH}; exit 1", "exit code 1"),
    ],
)
def test_a_bad_resolution_is_tried_a_few_times_only(
    repo, with_agent, rivals, tmp_path, body, problem
):
    _, outcome = land(with_agent(body), rivals[:2], MAIN, on_conflict="agent")
    assert (outcome.status, outcome.files) == ("conflict", ("README.md",))
    assert problem in outcome.message
    assert (tmp_path / "prompts").read_text().count("- README.md") == MOST_RESOLUTIONS
    assert repo.head == rivals[0].commit


def test_a_second_attempt_may_succeed_and_may_commit(repo, with_agent, rivals, tmp_path):
    body = f"{once(tmp_path / 'once', 'exit 0')}; {KEEP_BOTH}; git commit -qam Done"
    outcomes = land(with_agent(body), rivals[:2], MAIN, on_conflict="agent")
    assert (statuses(outcomes), repo.read("README.md")) == (["landed"] * 2, "hello\na\nb\n")


def test_lines_that_only_look_like_markers_may_stay(repo, with_agent):
    repo.commit({"README.md": "Title\n=======\n\n\n\n"})
    work = [branch(repo, it, {"README.md": f"Title\n=======\n\n\n\n{it}\n"}) for it in "ab"]
    project = with_agent("git checkout --theirs README.md && echo a >> README.md")
    assert statuses(land(project, work, MAIN, on_conflict="agent")) == ["landed"] * 2


def test_a_resolution_must_pass_the_gate(repo, with_agent, rivals):
    project = with_agent(f"{KEEP_BOTH}; touch bad")
    outcomes, _ = gated(project, rivals[:2], "test ! -e bad", on_conflict="agent")
    assert (statuses(outcomes), files_of(repo)) == (["landed", "rejected"], {"README.md"})


def test_a_resolution_brings_back_nothing_that_was_reset_meanwhile(repo, with_agent, rivals):
    repo.commit({"README.md": "hello\nmistake\n"})
    project = with_agent(f"{KEEP_BOTH}; git -C {repo.path} reset -q --hard HEAD^")
    assert statuses(land(project, rivals[:1], MAIN, on_conflict="agent")) == ["landed"]
    assert repo.read("README.md") == "hello\na\n"


def test_a_missing_agent_leaves_the_conflict(project, rivals):
    missing = project.variant(agent="gone", agents={"gone": ("no-such-agent", "{prompt}")})
    _, outcome = land(missing, rivals[:2], MAIN, on_conflict="agent")
    assert outcome.status == "conflict"
    assert "no-such-agent" in outcome.message
