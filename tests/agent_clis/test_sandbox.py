"""Real bubblewrap, around steps that stray from their worktree."""

import os
import threading

import pytest

from ramet.agents.sandbox import SandboxUnavailable, require_sandbox
from ramet.errors import RametError, WorktreeForbidden
from ramet.process.tracking import occupants
from ramet.project import Project
from support.agents import AgentTree, stand_in
from support.repos import Checkout, require, wait_until

pytestmark = pytest.mark.usefixtures("bubblewrap")

COMMIT = "echo work >>file; git add -A; git commit -qm Work"


def contents(top, *left_out):
    return {
        path: (path.lstat().st_mode, path.is_file() and path.read_bytes())
        for path in top.rglob("*")
        if not any(path.is_relative_to(other) for other in left_out)
    }


@pytest.mark.parametrize("branch", ["wt/a/work", None])
def test_a_step_can_edit_commit_amend_and_reset(project, tmp_path, branch):
    tree = AgentTree(project, tmp_path / "é and space", branch)
    done = tree.confined(
        f"{COMMIT}; {COMMIT}; git reset -q --hard HEAD~; git commit --amend -m New"
    )
    assert done.ok, done.output
    assert tree.git("log", "--format=%s", branch or "HEAD") == "New\nStart"
    assert tree.git("status", "--porcelain") == ""
    assert not list(project.repo.common_dir.rglob("*.lock"))


def test_a_finished_cherry_pick_is_over_and_a_conflicted_one_is_not(repo, tree):
    repo.commit({"other": "main"})
    assert tree.confined("git cherry-pick main").ok
    assert not (tree.git_dir / "CHERRY_PICK_HEAD").exists()
    repo.commit({"file": "main"})
    assert not tree.confined(f"{COMMIT}; git cherry-pick main").ok
    assert (tree.git_dir / "CHERRY_PICK_HEAD").exists()


FORBIDDEN = [
    "echo x >$MAIN/README.md",
    "echo x >$MAIN/new",
    "chmod 777 $MAIN/README.md",
    "ln $MAIN/README.md hard",
    "ln -s $MAIN/README.md soft; echo x >soft",
    "git -C $MAIN commit --allow-empty -m X",
    "echo x >../b/README.md",
    "git -C ../b commit --allow-empty -m X",
    "touch $HOME/.profile",
    "git config user.name X",
    "git config --global user.name X",
    "echo : >$MAIN/.git/hooks/pre-commit",
    "echo '*' >$MAIN/.git/info/exclude",
    "git update-ref refs/heads/main HEAD",
    "git branch -f packed HEAD",
    "git branch -D packed",
    "git update-ref refs/heads/wt/b/work HEAD",
    "git tag v1",
    "git update-ref refs/ramet/x HEAD",
    "echo x >$MAIN/.git/ramet/ramet.db",
    "touch $MAIN/.git/ramet/trusted.json",
    "echo x >.git",
    "rm .git",
    "echo x >$OWN/commondir",
    "echo x >$OWN/gitdir",
    "echo x >$OWN/config.worktree",
    "mv $OWN/config.worktree $OWN/aside",
    "mv $OWN/ramet-sandbox $OWN/aside",
    "echo x >$MAIN/.git/objects/info/alternates",
    "rm -f $MAIN/.git/objects/pack/*",
]


def test_nothing_else_can_be_written(project, repo, tree, tmp_path, home):
    AgentTree(project, tmp_path / "trees/b", "wt/b/work")
    repo.git("branch", "packed")
    repo.git("pack-refs", "--all")
    project.store.close()
    assert tree.confined(COMMIT).ok
    # Ramet itself notes there which processes it has started, until they have all ended.
    records = home / ".local/state/ramet/processes"
    own = (tree.path, tree.git_dir, records, *(repo.path / ".git/objects").glob("??"))
    before = contents(tmp_path, *own)
    assert [script for script in FORBIDDEN if tree.confined(script).ok] == []
    own += tuple((repo.path / ".git/objects").glob("??"))
    assert contents(tmp_path, *own) == before


def test_a_step_has_no_capabilities_even_as_root(tree):
    assert tree.confined("grep CapEff /proc/self/status").output.split()[1] == "0" * 16


def test_history_outlives_a_step_that_deletes_the_loose_objects(repo, tree):
    repo.commit({"recent": "unpushed"})
    repo.write({"staged": "only in the index"})
    repo.git("add", "staged")
    assert tree.confined("rm -rf $MAIN/.git/objects/??").ok
    repo.git("fsck", "--strict")
    assert repo.git("show", ":staged") == "only in the index"


def test_commits_work_although_the_user_packs_refs_meanwhile(repo, tree):
    def pack(stream, chunk):
        repo.git("pack-refs", "--all")
        (tree.path / "go").touch()

    repo.git("pack-refs", "--all")
    script = f"{COMMIT} 2>/dev/null; echo now; until [ -e go ]; do sleep 0.02; done; {COMMIT} 2>&-"
    assert tree.confined(script, on_output=pack, timeout=120).ok
    assert repo.git("rev-list", "--count", tree.branch) == "3"


def test_what_a_killed_step_left_among_the_refs_is_cleared(repo, tree):
    repo.write({".git/refs/heads/wt/gone/ramet-0123456789ab.lock": ""})
    assert tree.confined("ls $MAIN/.git/refs/heads/wt/a/*.lock").ok
    assert os.listdir(repo.path / ".git/refs/heads/wt") == ["a"]


@pytest.mark.parametrize(
    "script",
    [
        "git symbolic-ref HEAD refs/heads/main",
        "git symbolic-ref refs/heads/wt/a/work refs/heads/main",
        "echo nonsense >$MAIN/.git/refs/heads/wt/a/work",
        "ln -sf $MAIN/README.md $OWN/COMMIT_EDITMSG",
        "ln -sf $MAIN/README.md $OWN/logs/HEAD",
    ],
)
def test_a_later_unconfined_commit_stays_in_the_worktree(repo, tree, script):
    start = repo.head
    with pytest.raises(WorktreeForbidden, match="undone"):
        tree.confined(script)
    commit = tree.commit({"file": "work"})
    assert (repo.head, repo.read("README.md")) == (start, "hello\n")
    assert repo.git("rev-parse", tree.branch) == commit


def test_tmp_is_private_and_lasts_from_step_to_step(project, tree, tmp_path):
    name = f"/tmp/ramet-test-{os.urandom(8).hex()}"
    assert tree.confined(f"mktemp; echo kept >{name}").ok
    assert tree.confined(f"cat {name}").output == "kept\n"
    assert not os.path.exists(name)
    assert not AgentTree(project, tmp_path / "b", "wt/b/work").confined(f"cat {name}").ok


def test_processes_end_with_their_step(tree):
    assert tree.confined("setsid env -i sleep 600 >/dev/null 2>&1 &").ok
    wait_until(lambda: not occupants(tree.path))
    cancel = threading.Event()
    done = tree.confined("echo up; sleep 600", cancel=cancel, on_output=lambda *_: cancel.set())
    assert done.cancelled
    wait_until(lambda: not occupants(tree.path))


def test_a_submodule_takes_commits_but_not_settings(repo, tree, tmp_path):
    library = Checkout.init(tmp_path / "library")
    tree.git("submodule", "add", library.path, "vendor/lib")
    done = tree.confined(f"cd vendor/lib; {COMMIT}")
    assert done.ok, done.output
    assert not tree.confined("git -C vendor/lib config user.name X").ok
    assert not tree.confined("touch $OWN/modules/vendor/lib/hooks/pre-commit").ok


def test_large_files_can_be_committed_with_lfs(repo, tmp_path):
    require("git-lfs")
    repo.git("lfs", "install", "--local")
    repo.commit({".gitattributes": "file filter=lfs -text\n"})
    tree = AgentTree(Project(repo.path), tmp_path / "a", "wt/a/work")
    done = tree.confined(COMMIT)
    assert done.ok, done.output
    assert tree.git("show", "HEAD:file").startswith("version https://git-lfs")


def test_an_agent_can_write_its_state_but_not_its_settings(tree, home):
    Checkout(home).write({".claude/settings.json": "{}"})
    script = "touch ~/.claude/session; echo x >~/.claude/settings.json; touch ~/other; pwd"
    agent = stand_in(tree.path / "sub", "claude", script)
    assert tree.agent([agent], sandbox=True, cwd=agent.parent).text == str(agent.parent)
    assert (home / ".claude/session").exists() and not (home / "other").exists()
    assert (home / ".claude/settings.json").read_text() == "{}"


def test_a_relative_agent_directory_opens_nothing_where_ramet_runs(tree, tmp_path):
    env = {**os.environ, "CLAUDE_CONFIG_DIR": "state"}
    assert tree.agent([stand_in(tree.path, "claude", "mkdir state")], sandbox=True, env=env).ok
    assert (tree.path / "state").is_dir() and not (tmp_path / "state").exists()


@pytest.mark.parametrize("branch", ["beside-main", "wt/a/other"])
def test_a_branch_that_shares_its_directory_is_refused(project, tree, tmp_path, branch):
    with pytest.raises(RametError, match="without opening"):
        AgentTree(project, tmp_path / "b", branch).confined("touch ran")
    assert not (tmp_path / "b/ran").exists()


def test_a_flat_branch_template_is_refused_up_front(project):
    with pytest.raises(RametError, match="a directory for each branch"):
        require_sandbox(project.variant(branch_template="wt/{name}"))


def test_nothing_runs_where_there_is_no_sandbox(tree, program, monkeypatch, tmp_path):
    broken = program("bwrap", "echo 'bwrap: No permissions to create new namespace' >&2; exit 1")
    with monkeypatch.context() as patch:
        patch.setenv("PATH", f"{broken.parent}:{os.environ['PATH']}")
        with pytest.raises(SandboxUnavailable, match="No permissions"):
            tree.agent(["touch", "ran"], sandbox=True)
    assert not (tree.path / "ran").exists()
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SandboxUnavailable, match="not installed"):
        require_sandbox()
    monkeypatch.setattr("sys.platform", "darwin")
    with pytest.raises(SandboxUnavailable, match="needs Linux"):
        require_sandbox()
