"""The commands in the instructions, run as printed. P numbers name the faults of pupt's design."""

import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ramet.prompt.components import GitWorktree, GitWorktreeCleanup
from support.prompts import Agent, wrap_program
from support.repos import Checkout, require

AWKWARD = """my "own" repo's $HOME ```x``` é!"""
CHOICES = [
    ("ask", "Merge"),
    ("ask", "Squash merge"),
    ("ask", "Keep"),
    ("ask", "Discard"),
    ("merge", "Merge"),
    ("squash", "Squash merge"),
    ("keep", "Keep"),
    ("pr", "Open a pull request"),
]


@pytest.fixture
def repo(tmp_path):
    """An awkward path, with staged, edited and untracked work of the user's."""
    files = {"README.md": "hello\n", "src/app.py": "app\n", ".gitignore": ".env\n"}
    repo = Checkout.init(tmp_path / AWKWARD / AWKWARD, files=files)
    repo.write({"staged.txt": "mine\n", "src/app.py": "edited\n", "notes.txt": "notes\n"})
    repo.git("add", "staged.txt")
    return repo


@pytest.fixture
def origin(repo, tmp_path, monkeypatch):
    """A remote, and a `gh` that writes down its arguments."""
    origin = Checkout(tmp_path / "origin.git")
    repo.git("clone", "-q", "--bare", ".", origin.path)
    repo.git("remote", "add", "origin", origin.path)
    wrap_program(monkeypatch, tmp_path / "bin", "gh", f'echo "$@" >{origin.path}/gh; exit')
    return origin


def agent_for(repo, shell="sh", **props):
    start = repo.path / "src"
    return Agent(GitWorktree(**props).render_sync(start), start, shell)


def users_work(repo):
    return repo.git("status", "--porcelain"), repo.git("diff"), repo.git("diff", "--cached")


def subjects(repo, revision="main"):
    return repo.git("log", "--first-parent", "--format=%s", revision, "--").splitlines()


def is_gone(repo, agent):
    known = repo.git("worktree", "list", "--porcelain") + repo.git("for-each-ref")
    return not agent.tree.path.exists() and agent.branch not in known


@pytest.mark.parametrize("detached", [False, True])
@pytest.mark.parametrize(("on_complete", "section"), CHOICES)
def test_every_choice_p2_to_p6(repo, origin, on_complete, section, detached):
    if detached:
        repo.git("checkout", "-q", "--detach")
    before, start = users_work(repo), repo.head
    agent = agent_for(repo, on_complete=on_complete).start()
    agent.work({"src/more.txt": "more\n"})
    agent.cwd /= "src"
    assert agent.tree.path.parent == repo.path.parent / ".pupt-worktrees"
    assert re.fullmatch(r"pupt/\d{4}-\d\d-\d\d-[0-9a-f]{4}", agent.branch)
    tip, lands = agent.tree.head, section in ("Merge", "Squash merge")

    if section == "Keep":
        assert section not in agent.blocks
    else:
        output = agent.run(section, ok=not (lands and detached))

    assert users_work(repo) == before
    if lands and not detached:
        assert repo.git("diff", "--name-only", start, "main").split() == [
            "agent.txt",
            "src/more.txt",
        ]
        assert repo.read("agent.txt") == "agent\n"
        assert len(subjects(repo)) == (2 if section == "Squash merge" else 3)
        assert is_gone(repo, agent)
        return
    assert repo.head == repo.git("rev-parse", "main") == start
    if section == "Discard":
        assert is_gone(repo, agent)
        assert tip[:7] in output
    else:
        assert agent.tree.head == repo.git("rev-parse", agent.branch) == tip
    if on_complete == "pr":
        assert origin.git("rev-parse", agent.branch) == tip
        assert origin.git("rev-parse", "main") == start
        base = "" if detached else " --base main"
        assert origin.read("gh") == f"pr create --fill --head {agent.branch}{base}\n"


@pytest.mark.parametrize("shell", ["bash", "zsh"])
@pytest.mark.parametrize("section", ["Merge", "Squash merge", "Discard"])
def test_other_shells(repo, shell, section):
    require(shell)
    agent = agent_for(repo, shell).start()
    agent.run(section)
    assert is_gone(repo, agent)
    assert (repo.path / "agent.txt").exists() == (section != "Discard")


@pytest.mark.parametrize("section", ["Merge", "Squash merge", "Discard"])
def test_a_git_without_worktree_remove(repo, section, monkeypatch):
    require("git-2.12")
    monkeypatch.setenv("PATH", str(Path(shutil.which("git-2.12")).resolve().parent), os.pathsep)
    assert repo.git("version").startswith("git version 2.12")
    before = users_work(repo)
    agent = agent_for(repo).start()
    agent.run(section)
    assert is_gone(repo, agent)
    assert (repo.path / "agent.txt").exists() == (section != "Discard")
    assert users_work(repo) == before


def test_a_detached_start_lands_on_the_branch_that_the_user_names_p2(repo):
    repo.git("checkout", "-q", "--detach")
    text = GitWorktree(on_complete="merge").render_sync(repo.path)
    assert "detached HEAD" in text and "on branch" not in text
    agent = Agent(text.replace("target='' &&", "target='main' &&"), repo.path).start()
    agent.run("Merge")
    assert repo.git("show", "main:agent.txt") == "agent"


@pytest.mark.parametrize("section", ["Merge", "Squash merge"])
def test_work_lands_on_the_first_branch_after_the_user_switches_p7(repo, section):
    agent = agent_for(repo).start()
    repo.git("checkout", "-q", "-b", "other")
    repo.git("tag", "main")
    before, other = users_work(repo), repo.head
    agent.run(section)
    assert repo.git("show", "refs/heads/main:agent.txt") == "agent"
    assert (repo.head, users_work(repo)) == (other, before)
    assert is_gone(repo, agent)


def test_a_target_checked_out_in_a_third_worktree_is_not_moved(repo, tmp_path):
    agent, start = agent_for(repo).start(), repo.head
    repo.git("checkout", "-q", "-b", "other")
    repo.git("worktree", "add", "-q", tmp_path / "third", "main")
    agent.run("Merge", ok=False)
    assert repo.git("rev-parse", "main") == start
    assert agent.tree.git("branch", "--show-current") == agent.branch


@pytest.mark.parametrize("setting", ["merge.ff=only", "merge.ff=false", "merge.autoStash=true"])
@pytest.mark.parametrize("section", ["Merge", "Squash merge"])
def test_newer_commits_on_the_target_survive(repo, section, setting):
    repo.git("config", *setting.split("="))
    agent = agent_for(repo).start()
    repo.git("commit", "-q", "-m", "Newer", "src/app.py")
    before = users_work(repo)
    agent.run(section)
    assert subjects(repo)[1:] == ["Newer", "Start"]
    assert repo.git("show", "main:src/app.py", "main:agent.txt") == "edited\nagent"
    assert users_work(repo) == before


@pytest.mark.parametrize("section", ["Merge", "Squash merge"])
def test_a_conflict_stays_out_of_the_checkout_and_can_be_resolved_p8(repo, section):
    agent = agent_for(repo).start({"src/app.py": "the agent's\n"})
    repo.git("commit", "-q", "-m", "Newer", "src/app.py")
    before, newer = users_work(repo), repo.head

    assert "src/app.py" in agent.run(section, ok=False)
    assert (repo.head, users_work(repo)) == (newer, before)
    assert agent.tree.git("status", "-sb") == f"## {agent.branch}"

    agent.tree.git("merge", "refs/heads/main", check=False)
    assert "Resolve the conflicts" in agent.run("Commit", ok=False)
    agent.tree.write({"src/app.py": "both\n"})
    agent.tree.git("add", "src/app.py")
    agent.tree.git("commit", "--no-edit")
    agent.run(section)
    assert repo.read("src/app.py") == "both\n"


@pytest.mark.parametrize("name", ["src/app.py", "notes.txt", ".env"])
def test_the_users_unsaved_files_are_never_overwritten(repo, name):
    repo.write({".env": "secret\n"})
    mine, start = repo.read(name), repo.head
    agent = agent_for(repo).start()
    tip = agent.tree.commit({name: "the agent's\n"})
    agent.run("Merge", ok=False)
    assert (repo.read(name), repo.head, agent.tree.head) == (mine, start, tip)


def test_uncommitted_work_stops_a_merge(repo):
    repo.git("config", "status.showUntrackedFiles", "no")
    agent = agent_for(repo).start()
    agent.tree.write({"late.txt": "late\n"})
    assert "Commit first" in agent.run("Merge", ok=False)
    assert agent.tree.read("late.txt") == "late\n"


def test_a_rejecting_hook_keeps_the_squashed_work(repo):
    agent = agent_for(repo).start()
    tip = agent.tree.head
    repo.write({".git/hooks/pre-commit": "#!/bin/sh\nexit 1\n"})
    (repo.path / ".git/hooks/pre-commit").chmod(0o755)
    agent.run("Squash merge", ok=False)
    assert (subjects(repo), agent.tree.head) == (["Start"], tip)


@pytest.mark.parametrize("section", ["Merge", "Squash merge"])
def test_finishing_with_no_changes(repo, section):
    agent = agent_for(repo).start({})
    agent.run(section)
    assert subjects(repo) == ["Start"] and is_gone(repo, agent)


@pytest.mark.parametrize("section", ["Commit", "Merge", "Squash merge", "Discard"])
def test_blocks_refuse_to_run_in_the_users_checkout(repo, section):
    agent = agent_for(repo).start()
    before, start = users_work(repo), repo.head
    agent.cwd = repo.path
    assert "inside your worktree" in agent.run(section, ok=False)
    assert (repo.head, users_work(repo)) == (start, before)
    assert agent.tree.read("agent.txt") == "agent\n"


def test_one_rendering_serves_many_runs_p12(repo):
    text = GitWorktree().render_sync(repo.path)
    first = Agent(text, repo.path).start({"1.txt": "1"})
    second = Agent(text, repo.path).start({"2.txt": "2"})
    third = Agent(text, repo.path).start({"3.txt": "3"})
    assert len({agent.tree.path for agent in (first, second, third)}) == 3
    second.run("Discard")
    third.run("Merge")
    assert first.tree.read("1.txt") == "1"
    # Only the branch of the first run remains.
    repo.git("worktree", "remove", first.tree.path)
    fourth = Agent(text, repo.path).start({"4.txt": "4"})
    assert fourth.tree.read("3.txt") == "3"
    fourth.run("Squash merge")
    assert sorted(path.name for path in repo.path.glob("?.txt")) == ["3.txt", "4.txt"]


def test_a_worktree_directory_inside_the_checkout_stays_out_of_its_status(repo):
    before = users_work(repo)
    agent = agent_for(repo, worktree_dir=".trees", branch_prefix="team/$(x)'y").start()
    assert agent.tree.path.parent == repo.path / ".trees"
    assert agent.branch.startswith("team/$(x)'y/")
    assert users_work(repo) == before
    agent.run("Merge")


def test_a_new_branch_has_no_upstream(repo):
    repo.git("config", "branch.autoSetupMerge", "always")
    agent = agent_for(repo).start()
    assert not repo.git("config", f"branch.{agent.branch}.merge", check=False)


def test_cleanup_commands_lose_nothing(repo):
    merged, unmerged, dirty, locked, missing = (agent_for(repo).start({}) for _ in range(5))
    unmerged.work({"a.txt": "a"})
    dirty.tree.write({"b.txt": "b"})
    repo.git("config", "status.showUntrackedFiles", "no")
    repo.git("worktree", "lock", locked.tree.path)
    shutil.rmtree(missing.tree.path)

    cleaner = Agent(GitWorktreeCleanup().render_sync(repo.path), repo.path)
    assert len(cleaner.blocks) == 4
    for title in cleaner.blocks:
        cleaner.run(title, ok=dirty.tree.path.name not in title)

    assert is_gone(repo, merged) and is_gone(repo, missing)
    assert not unmerged.tree.path.exists()
    assert repo.git("show", f"{unmerged.branch}:a.txt") == "a"
    assert dirty.tree.read("b.txt") == "b" and locked.tree.path.exists()


@pytest.mark.parametrize("section", ["Merge", "Squash merge", "Discard"])
def test_ramets_commands(repo, section):
    before = users_work(repo)
    agent = agent_for(repo, commands="ramet", prompt_name="Fix it").start()
    assert agent.branch.startswith("pupt/fix-it/")
    assert "already in a worktree" in GitWorktree().render_sync(agent.tree.path)
    agent.run(section)
    assert is_gone(repo, agent)
    assert users_work(repo) == before
    assert (repo.path / "agent.txt").exists() == (section != "Discard")


def test_ramets_commands_run_twice_at_once_in_a_chosen_directory_p12(repo):
    text = GitWorktree(commands="ramet", worktree_dir="../trees").render_sync(repo.path)
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda name: Agent(text, repo.path).start({"a": name}), "12")
    assert first.tree.path.parent == second.tree.path.parent == repo.path.parent / "trees"
    first.run("Merge")
    second.run("Merge", ok=False)
    assert second.cwd == second.tree.path
    assert (repo.read("a"), second.tree.read("a")) == ("1", "2")


def test_ramets_pull_request(repo, origin):
    agent = agent_for(repo, commands="ramet", on_complete="pr").start()
    agent.run("Open a pull request")
    assert origin.git("rev-parse", agent.branch) == agent.tree.head
    assert subjects(repo) == ["Start"]
