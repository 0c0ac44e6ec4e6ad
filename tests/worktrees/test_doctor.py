"""Each fault is reported with a command, and that command mends it."""

import os
import shutil
import subprocess

import pytest

from ramet import platform
from ramet.project import Project
from ramet.service.repository import examine
from ramet.worktrees.remove import remove_worktree
from support.repos import RAMET, Checkout, require


def problems(repo, levels=("problem",)):
    return [it for it in examine(Project(repo.path)) if it.level in levels]


def mend(repo, words, level="problem", typed=""):
    (problem,) = problems(repo, [level])
    assert words in problem.message
    subprocess.run(["sh", "-c", problem.command], cwd=repo.path, check=True, input=typed.encode())
    assert problems(repo, [level]) == []


def lose(repo, name):
    oid = repo.git("rev-parse", name)
    (repo.path / ".git/objects" / oid[:2] / oid[2:]).unlink()


def test_a_repository_turned_bare(repo):
    repo.git("config", "core.bare", "true")
    mend(repo, "core.bare")
    assert repo.git("status", "--porcelain") == ""


@pytest.mark.parametrize("name", ["packed-refs.lock", "refs/heads/main.lock", "index.lock"])
def test_a_lock_that_a_power_cut_left(repo, name):
    (lock := repo.path / ".git" / name).touch()
    assert problems(repo) == []
    os.utime(lock, (0, 0))
    mend(repo, name)


def test_the_index_lock_of_a_running_git_is_fine(repo):
    (lock := repo.path / ".git/index.lock").touch()
    os.utime(lock, (0, 0))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
    with subprocess.Popen(["git", "cat-file", "--batch"], cwd=repo.path, **pipes):
        assert problems(repo) == []


@pytest.mark.parametrize("content", [None, "", "1" * 40 + "\n"])
def test_a_branch_that_is_gone_or_leads_nowhere(repo, new, content):
    worktree, tree = new()
    work, ref = tree.commit({"work": "committed"}), repo.path / ".git/refs/heads" / worktree.branch
    ref.unlink()
    if content is not None:
        ref.write_text(content)
    problem = problems(repo)[0]
    assert worktree.branch in problem.message
    subprocess.run(["sh", "-c", problem.command], cwd=repo.path, check=True)
    assert problems(repo) == [] and tree.git("rev-parse", "HEAD") == work


@pytest.mark.parametrize("folder", ["objects", "ramet"])
def test_a_folder_that_sudo_left_in_the_git_directory(repo, new, folder):
    require("setpriv")
    if os.geteuid():
        pytest.skip("only root can give a folder away")
    new()
    subprocess.run(["chown", "-R", "65534", repo.path / ".git" / folder], check=True)
    command = ["setpriv", "--bounding-set", "-all", "--inh-caps", "-all", *RAMET, "doctor"]
    done = subprocess.run(command, cwd=repo.path, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert f"sudo chown -hR 0 {repo.path}/.git" in done.stdout + done.stderr


def test_a_damaged_index(repo, new):
    worktree, tree = new()
    tree.write({"README.md": "edited"})
    (worktree.git_dir / "index").write_text("junk")
    mend(repo, "index")
    assert tree.git("status", "--porcelain").strip() == "M README.md"


def test_a_fault_in_the_settings_is_reported_once(repo):
    for text, words in (('agent = "codexx"', "Did you mean 'codex'"), ("gate =", "not valid")):
        repo.write({".ramet.toml": text})
        assert [words in it.message for it in problems(repo)] == [True]


def test_a_repository_made_bare_on_purpose_is_fine(repo):
    repo.git("config", "core.bare", "true")
    (repo.path / "README.md").unlink()
    assert problems(repo) == []


@pytest.mark.parametrize("part", ["", ":files/unsaved"])
def test_a_snapshot_that_git_pruned(repo, project, new, part):
    worktree, tree = new()
    work = tree.commit({"work": "committed"})
    tree.write({"unsaved": "text"})
    snapshot = remove_worktree(project, worktree, discard=True).snapshot
    lose(repo, snapshot.commit + part)
    mend(repo, snapshot.ref)
    repo.git("gc", "--quiet", "--prune=now")
    assert "ramet-kept/" in repo.git("branch", "--contains", work)


def test_a_dangling_ref_of_a_run(repo):
    repo.git(
        "update-ref", "refs/ramet/runs/x/tip", repo.git("commit-tree", "-m", "x", "HEAD^{tree}")
    )
    lose(repo, "refs/ramet/runs/x/tip")
    mend(repo, "refs/ramet/runs/x/tip")
    repo.git("gc", "--quiet")


def test_a_snapshot_without_its_ref(repo, project, new):
    snapshot = remove_worktree(project, new()[0]).snapshot
    repo.git("update-ref", "-d", snapshot.ref)
    mend(repo, "lost the ref")
    assert repo.git("rev-parse", snapshot.ref) == snapshot.commit


def test_a_folder_that_was_deleted_by_hand(repo, new):
    shutil.rmtree(new()[0].path)
    mend(repo, "its folder is missing")


def test_a_hooks_path_into_a_worktree(repo, new):
    repo.git("config", "core.hooksPath", new()[0].path / "hooks")
    mend(repo, "core.hooksPath")


def test_a_hook_that_leads_into_a_worktree(repo, new):
    hook = f"#!/bin/sh\nexec {new()[0].path}/check\n"
    repo.write({".git/hooks/pre-push": hook})
    mend(repo, "pre-push")
    assert repo.read(".git/ramet/replaced/pre-push") == hook


def test_an_unknown_identity(repo, home, monkeypatch):
    monkeypatch.delenv("EMAIL", raising=False)
    (home / ".gitconfig").write_text("[user]\nuseConfigOnly = true\n")
    mend(repo, "does not know you", "warning", typed="Ann O'Nym\nann@example.invalid\n")
    assert repo.git("config", "user.name") == "Ann O'Nym"


def test_a_target_that_is_gone(repo, new):
    new()
    repo.git("branch", "-m", "other")
    mend(repo, "is gone", "warning")


def test_a_file_system_without_reliable_locks(repo, home, monkeypatch):
    monkeypatch.setattr(platform, "unfit_file_system", lambda it: home not in it.parents and "NFS")
    (problem,) = problems(repo)
    subprocess.run(["sh", "-c", problem.command], check=True)
    assert problems(Checkout(home / "repo-local")) == []


def test_a_failed_install_shows_until_it_works(repo, tmp_path, monkeypatch):
    tools = Checkout(tmp_path / "tools")
    tools.write({"go": "#!/bin/sh\nexit 1\n"})
    (tools.path / "go").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tools.path}:{os.environ['PATH']}")
    repo.commit({"go.mod": "module x\n"})
    repo.ramet("new", "my tree", "--setup", "all")
    assert "install-failed" in repo.ramet("ls").stdout
    assert "ramet setup 'my tree'" in repo.ramet("status", "my tree").stdout

    tools.write({"go": "#!/bin/sh\n"})
    mend(repo, "The install of Go failed")
    assert repo.ramet_json("ls")[0]["failed_installs"] == []


@pytest.mark.parametrize("folder", ["node_modules", "node_modules/dep/.cache", "output"])
def test_a_tree_with_another_users_folder_is_stuck_and_never_handed_out(
    repo, tmp_path, monkeypatch, folder
):
    require("setpriv")
    if os.geteuid():
        pytest.skip("only root can give a folder away")

    def without_powers(*args):
        command = ["setpriv", "--bounding-set", "-all", "--inh-caps", "-all", *RAMET, *args]
        return subprocess.run(command, cwd=repo.path, capture_output=True, text=True, check=True)

    repo.commit({".gitignore": "node_modules/\noutput/\n"})
    tree = Checkout(repo.ramet("new", "a").stdout.strip())
    tree.write({f"{folder}/file": ""})
    os.chown(tree.path / folder, 65534, 65534)
    assert "sudo chown" in without_powers("rm", "a").stderr
    second = without_powers("new", "b")
    assert not os.path.exists(f"{second.stdout.strip()}/{folder}")
    assert "Could not delete" not in second.stderr

    # The test is root already.
    Checkout(tmp_path / "tools").write({"sudo": '#!/bin/sh\nexec "$@"\n'})
    (tmp_path / "tools/sudo").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/tools:{os.environ['PATH']}")
    mend(repo, f"{folder} belongs to another user")
    assert repo.ramet_json("pool", "status") == []
