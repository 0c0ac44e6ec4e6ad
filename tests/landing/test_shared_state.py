"""Git's config, hooks and stash are shared with the user's checkout."""

import pytest

from ramet import WorktreeManager
from ramet.landing.queue import land
from ramet.service.repository import examine
from ramet.setup.shared.watch import SharedWatch, undoing_changes
from support.landing import MAIN, adding, branch, gated, script, statuses, worktree

HOOK = '"$(git rev-parse --git-path hooks)/pre-commit"'


def stash(repo):
    repo.write({"README.md": "unfinished\n"})
    repo.git("stash", "push", "-qm", "mine")
    return repo.git("stash", "list", "--format=%H %gs")


def test_an_installs_changes_are_put_back(repo, project, tmp_path, monkeypatch):
    damage = f"echo $PWD > {HOOK}; git config core.hooksPath .husky; git config --unset my.key"
    npm = script(tmp_path / "bin/npm", f"mkdir -p node_modules; {damage}")
    monkeypatch.setenv("PATH", str(npm.parent), prepend=":")
    repo.commit({"package.json": '{"dependencies": {"a": "1"}}', ".gitignore": "node_modules/\n"})
    repo.git("config", "my.key", "-1")
    hook = script(repo.path / ".git/hooks/pre-commit", "true")
    before = sorted(repo.git("config", "-l").splitlines()), hook.read_text(), hook.stat().st_mode
    assert statuses(gated(project, adding(repo, "a"), "true")[0]) == ["landed"]
    after = sorted(repo.git("config", "-l").splitlines()), hook.read_text(), hook.stat().st_mode
    assert after == before


def test_overlapping_installs_go_back_to_before_the_first(repo, project):
    (one, _), (two, _) = worktree(project, "one"), worktree(project, "two")
    hook, watch = repo.path / ".git/hooks/pre-commit", SharedWatch(project)
    first, second = undoing_changes(project, one.path), undoing_changes(project, two.path)
    first.__enter__()
    script(hook, "one")
    second.__enter__()
    assert watch.check("a step") == []
    first.__exit__(None, None, None)
    script(hook, "two")
    second.__exit__(None, None, None)
    assert not hook.exists()


def test_an_install_in_the_users_checkout_keeps_its_hooks(repo, project):
    with undoing_changes(project, repo.path):
        hook = script(repo.path / ".git/hooks/pre-commit", "true")
    assert hook.exists()


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        ("git stash pop", "stash entry 'On main: mine'"),
        ("git stash clear", "stash entry 'On main: mine'"),
        ("git config core.bare true", "core.bare"),
        ("git config user.name Robot", "user.name"),
        (f"echo $PWD > {HOOK}", "pre-commit"),
    ],
)
def test_a_run_that_changes_it_lands_only_for_a_person(repo, damage, named):
    entries, tip = stash(repo), repo.head
    run = repo.ramet_json("exec", f"touch a; {damage}", "-y", code=1)
    assert named in run["error"]
    assert (repo.head, repo.git("status", "-s")) == (tip, "")
    assert repo.git("stash", "list", "--format=%H %gs") == entries
    assert not (repo.path / ".git/hooks/pre-commit").exists()
    assert WorktreeManager(repo.path).merge(run["worktree_name"])[0].status == "blocked"
    assert named in repo.ramet("merge", run["worktree_name"]).stderr


@pytest.mark.parametrize("where", ["RAMET_GATE", "RAMET_PRE_MERGE", "RAMET_POST_CREATE"])
def test_so_does_one_whose_gate_or_hook_changes_it(repo, where):
    run = repo.ramet_json("exec", "touch a", "-y", env={where: "git config my.key 1"}, code=1)
    assert "does not land unattended" in run["error"]


def test_what_the_user_does_meanwhile_is_left_alone(repo, project):
    stash(repo)
    watch = SharedWatch(project)
    repo.git("stash", "pop", "-q")
    repo.git("remote", "add", "origin", "../elsewhere")
    repo.git("config", "branch.main.remote", "origin")
    assert (watch.check("a step"), repo.git("stash", "list")) == ([], "")


def test_doctor_finds_hooks_that_lead_into_a_worktree(repo, project):
    made, _ = worktree(project, "a")
    script(repo.path / ".git/hooks/pre-commit", f"{made.path}/lint")
    [problem] = [it for it in examine(project) if it.level == "problem"]
    assert "pre-commit" in problem.message


def test_doctor_and_resume_know_what_a_killed_run_took(repo, project):
    entries = stash(repo)
    SharedWatch(project, name="run 12345678")
    repo.git("stash", "drop", "-q")
    assert any("'On main: mine' went" in it.message for it in examine(project))
    SharedWatch(project, name="run 12345678").check("the run")
    assert repo.git("stash", "list", "--format=%H %gs") == entries


def test_a_resolution_with_the_users_stash_in_it_does_not_land(repo, project, tmp_path):
    rivals = [branch(repo, name, {"file": f"{name}\n"}) for name in "ab"]
    entries = stash(repo)
    agent = script(tmp_path / "agent", "echo both > file; git add file; git stash pop")
    project = project.variant(agent="mine", agents={"mine": (str(agent),)})
    assert statuses(land(project, rivals, MAIN, on_conflict="agent")) == ["landed", "conflict"]
    assert repo.git("stash", "list", "--format=%H %gs") == entries


@pytest.mark.parametrize("message", ["lint-staged automatic backup", "lefthook auto backup"])
@pytest.mark.parametrize("is_old", [False, True])
def test_a_hook_may_drop_the_backup_that_it_has_just_made(
    repo, project, monkeypatch, message, is_old
):
    if is_old:
        monkeypatch.setenv("GIT_COMMITTER_DATE", "2020-01-01T00:00:00Z")
    repo.write({"README.md": "unfinished\n"})
    repo.git("stash", "store", "-m", message, repo.git("stash", "create"))
    watch = SharedWatch(project)
    repo.write({"README.md": "formatted\n"})
    repo.git("stash", "drop")
    assert len(watch.check("a step")) == len(repo.git("stash", "list").splitlines()) == is_old


def test_a_refused_commit_says_how_to_send_it_back(repo):
    repo.commit({".ramet.toml": "agents.mine = ['sh']"})
    repo.ramet("trust")
    repo.ramet("start", "a", "touch new", "--agent", "mine", "--headless")
    repo.ramet("wait", "a")
    script(
        repo.path / ".git/hooks/pre-commit",
        r"printf '\033]8;;file:///x\007x\033]8;;\007 is bad'; false",
    )
    said = repo.ramet("merge", "a", "--commit", code=1).stderr
    assert "failed: x is bad" in said and "ramet send a 'Commit your work" in said


def test_what_a_started_agent_takes_is_put_back_after_its_turn(repo):
    repo.commit({".ramet.toml": "agents.mine = ['sh']"})
    repo.ramet("trust")
    entries = stash(repo)
    repo.ramet("start", "a", f"git stash pop; echo $PWD > {HOOK}", "--agent", "mine", "--headless")
    repo.ramet("wait", "a")
    assert "stash entry 'On main: mine'" in repo.ramet_json("status", "a")["agent"]["message"]
    assert repo.git("stash", "list", "--format=%H %gs") == entries
    assert not (repo.path / ".git/hooks/pre-commit").exists()
