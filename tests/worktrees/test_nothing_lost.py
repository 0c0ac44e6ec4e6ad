import os
import shutil
import subprocess

import pytest

from ramet.errors import RametError, WorktreeConflict, WorktreeDirty, WorktreeForbidden
from ramet.process.command import run_command
from ramet.process.tracking import tagged
from ramet.project import Project
from ramet.worktrees.changes import baseline
from ramet.worktrees.changes.inventory import take_inventory
from ramet.worktrees.environment import worktree_environment
from ramet.worktrees.manage import lock_worktree
from ramet.worktrees.pool import spares
from ramet.worktrees.registry import find_worktree, list_worktrees
from ramet.worktrees.remove import remove_worktree
from ramet.worktrees.restore import restore_worktree
from ramet.worktrees.snapshots.catalogue import holds_unique_work, list_snapshots
from ramet.worktrees.workers import Worker
from support.repos import RAMET, Checkout, require
from support.trees import assert_healthy, collect_garbage, state


@pytest.fixture(autouse=True)
def files(repo):
    ignored = ".env\n*.log\nnode_modules/\n"
    repo.commit({".gitignore": ignored, "lib/a.py": "a\n", "lib/deep/b.py": "b\n", "c.txt": "c\n"})
    shutil.copytree(repo.path / "lib", repo.path.parent / "older")
    (repo.path.parent / "older/deep/extra").write_text("x")


def shell(tree, script):
    subprocess.run(["sh", "-ec", script], cwd=tree.path, check=True, capture_output=True)


DIVERGE = "git checkout -qb side; echo 1 >c.txt; git commit -qam 1; git checkout -q -;"
DIVERGE += "echo 2 >c.txt; git commit -qam 2;"

UNCOMMITTED = {
    "edit": "echo x >>c.txt",
    "same size and time": "touch -r c.txt ../t; sleep 1; echo d >c.txt; touch -r ../t c.txt",
    "staged, edited again": "echo 1 >c.txt; git add c.txt; echo 2 >c.txt",
    "staged, deleted again": "echo 1 >n; git add n; rm n",
    "deleted": "rm -r lib",
    "renamed": "git mv lib src; echo x >src/deep/new",
    "untracked by index": "git rm -q --cached lib/deep/b.py; echo x >>lib/deep/b.py",
    "untracked by commit": "git rm -q --cached lib/deep/b.py; git commit -qm x",
    "hidden by config": "git config status.showUntrackedFiles no; echo x >lib/deep/new",
    "assume-unchanged": "git update-index --assume-unchanged c.txt; echo x >>c.txt",
    "skip-worktree": "git update-index --skip-worktree c.txt; echo x >>c.txt",
    "intent to add": "echo x >n; git add -N n",
    "beside an intent to add": "mkdir -p new/sub; touch new/sub/a new/sub/b; git add -N new/sub/a",
    "modes": "chmod +x c.txt; chmod 600 lib/a.py; echo x >n; chmod 400 n; mkdir -m 700 d e; :>d/f",
    "links": "ln -s c.txt l; ln -s /nowhere dangling; rm -r lib; ln -s .. lib",
    "file to directory": "rm c.txt; mkdir c.txt; echo x >c.txt/in; rm -r lib; echo x >lib",
    "odd names": r"""for n in -rf ':(top)x' '*' 'a b' '"q' 'b\s' 日本語 .GIT git~1 .gitmodules \
        "$(printf 'n\nl')" "$(printf '\377')"; do echo x >"./$n"; done""",
    "raw bytes": r"echo '* text=auto' >.gitattributes; printf 'a\r\n' >crlf; printf '\0' >c.txt",
    "mode that git is told to overlook": "git config core.fileMode false; chmod +x c.txt; :>n",
    "empty repository": "git init -q inner; echo x >inner/f",
    "repository": "git init -q inner; cd inner; echo x >f; git add f; git commit -qm x; echo y >f",
    "repository in a tracked directory": "git init -q lib/deep",
    "added repository": "git init -q inner; git -C inner commit -qm x --allow-empty; git add inner",
    "unignored build directory": "mkdir build; echo x >build/notes",
    "directory swapped for an older copy": "rm -r lib; mv ../../../older lib",
    "exception to an ignore rule": "printf 'dist/*\\n!dist/*.md' >.gitignore; git commit -qam x;"
    "mkdir dist; echo x >dist/notes.md",
    "conflict": f"{DIVERGE} git merge side || true",
}
COMMITTED = {
    "ignored": "echo S >.env; mkdir logs; echo x >logs/run.log; echo S >lib/deep/.env",
    "commit": "echo x >c.txt; git commit -qam x",
    "detached commit": "git checkout -q --detach; echo x >c.txt; git commit -qam x",
    "another branch": "git checkout -qb other; echo x >c.txt; git commit -qam x",
    "stripped by a filter": "git config filter.strip.clean 'sed /^OUT/d'; printf 'in\\nOUT\\n' >n;"
    "echo 'n filter=strip' >.gitattributes; git add -A; git commit -qm x",
    "editable clone": "echo .venv >>.gitignore; git commit -qam x; git init -q .venv/src/pkg",
    "flag alone": "git update-index --assume-unchanged c.txt",
    "committed repository": "git init -q in; git -C in commit -qm x --allow-empty; git add in;"
    "git commit -qm x",
}
INDEX_ONLY = ["git reset -q HEAD~", "git update-index --chmod=+x c.txt; git commit -qm x"]


@pytest.mark.parametrize("case", UNCOMMITTED)
def test_rm_refuses_and_discard_gives_back_every_byte(repo, project, new, case):
    worktree, tree = new()
    shell(tree, UNCOMMITTED[case])
    before = state(tree.path)
    with pytest.raises(WorktreeDirty):
        remove_worktree(project, worktree)
    assert state(tree.path) == before
    remove_worktree(project, worktree, discard=True)
    assert not tree.path.exists()
    collect_garbage(repo)
    assert state(restore_worktree(project, "a").path) == before
    assert_healthy(repo)


@pytest.mark.slow
@pytest.mark.parametrize("script", [*UNCOMMITTED.values(), *COMMITTED.values(), *INDEX_ONLY])
def test_a_workers_shortcut_finds_what_a_full_look_finds(repo, project, script):
    with Worker(project, "w", repo.head, disposable=True) as worker:
        tree = worker.worktree
        shell(tree, script.replace("sleep 1;", ""))
        quick = take_inventory(tree, (), worker._survey().touched)
        baseline.forget(tree.git_dir)
        full = take_inventory(tree)
        assert (quick.uncommitted, quick.staged) == (full.uncommitted, full.staged)
        assert sorted(quick.precious) == sorted(full.precious)


@pytest.mark.parametrize("case", COMMITTED)
def test_rm_saves_what_git_would_drop(repo, project, new, case):
    worktree, tree = new()
    shell(tree, COMMITTED[case])
    before, branch = state(tree.path), tree.git("branch", "--show-current")
    remove_worktree(project, worktree)
    collect_garbage(repo)
    assert state(restore_worktree(project, "a").path) == before
    assert tree.git("branch", "--show-current") == branch


@pytest.mark.parametrize("name_taken", [False, True])
def test_a_paused_rebase_goes_on_after_restore(repo, project, new, name_taken):
    worktree, tree = new()
    tree.commit({"one": "1"}, "One")
    tree.commit({"two": "2"}, "Two")
    shell(tree, "GIT_SEQUENCE_EDITOR='sed -i.bak 1s/pick/edit/' git rebase -i main")
    tree.git("commit", "--amend", "-qm", "Amended")
    remove_worktree(project, worktree, discard=True)
    collect_garbage(repo)
    if name_taken:
        new()
    restored = restore_worktree(project, "a")
    Checkout(restored.path).git("rebase", "--continue")
    assert repo.git("log", "--format=%s", f"main..{restored.own_branch}").split() == [
        "Two",
        "Amended",
    ]


def test_commits_that_only_the_reflog_or_a_private_ref_knew_are_pinned(repo, project, new):
    worktree, tree = new()
    tree.git("checkout", "-q", "--detach")
    left = tree.commit({"left": ""})
    tree.git("checkout", "-q", "wt/a/work")
    private = tree.git("commit-tree", "-m", "Private", "HEAD^{tree}")
    tree.git("update-ref", "refs/worktree/mine", private)
    remove_worktree(project, worktree)
    collect_garbage(repo)
    restore_worktree(project, "a")
    assert (repo.git("cat-file", "-t", left), tree.git("rev-parse", "worktree/mine")) == (
        "commit",
        private,
    )


def test_an_orphan_branch_comes_back(project, new):
    worktree, tree = new()
    shell(tree, "git switch -q --orphan fresh; echo x >n; git add n")
    remove_worktree(project, worktree, discard=True)
    restore_worktree(project, "a")
    assert tree.git("status", "--short", "--branch") == "## No commits yet on fresh\nA  n"


def test_only_a_merged_branch_goes_with_its_worktree(repo, project, new):
    worktree, tree = new()
    tree.commit({"work": "x"})
    assert not remove_worktree(project, worktree).branch_deleted
    repo.git("merge", "-q", "wt/a/work")
    assert remove_worktree(project, restore_worktree(project, "a")).branch_deleted


def test_dependencies_are_left_out_and_no_push_sends_a_snapshot(repo, project, new, tmp_path):
    worktree, tree = new()
    tree.write({".env": "S", "node_modules/x/index.js": "x"})
    assert remove_worktree(project, worktree).snapshot.files == [".env"]
    repo.git("init", "-q", "--bare", tmp_path / "remote")
    repo.git("push", "-q", "--all", tmp_path / "remote")
    assert repo.git("ls-remote", "--refs", tmp_path / "remote").split()[1:] == ["refs/heads/main"]
    assert repo.git("stash", "list") == ""


def test_an_unchanged_local_file_is_saved_but_is_no_work(repo, project, new):
    repo.write({".env": "S=1"})
    snapshot = remove_worktree(project, new()[0]).snapshot
    assert (snapshot.files, holds_unique_work(project, snapshot)) == ([], False)
    (repo.path / ".env").unlink()
    assert (restore_worktree(project, "a").path / ".env").read_text() == "S=1"


def test_an_unreadable_folder_stops_only_the_removal(repo, new):
    _, tree = new()
    (tree.path / "data.log").mkdir(mode=0)
    limited = []
    if os.geteuid() == 0:
        require("setpriv")
        limited = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]

    def ramet(*args):
        return subprocess.run([*limited, *RAMET, *args], cwd=repo.path, capture_output=True)

    assert [ramet(*it).returncode for it in (["diff", "a"], ["mv", "a", "../b"])] == [0, 0]
    assert b"data.log" in ramet("discard", "a").stderr
    (repo.path.parent / "b/data.log").chmod(0o700)


def test_restore_beside_a_newer_worktree_of_the_same_name(project, new):
    worktree, tree = new()
    old = tree.commit({"old": ""})
    remove_worktree(project, worktree, discard=True)
    newer = new()[1].commit({"newer": ""})
    restored = restore_worktree(project, "a")
    assert (restored.name, restored.head, find_worktree(project, "a").head) == ("a-2", old, newer)


def test_a_folder_deleted_by_hand_still_gives_back_its_commits_and_staged_files(project, new):
    worktree, tree = new()
    shell(
        tree, "git checkout -q --detach; git commit -qm x --allow-empty; echo s >c.txt; git add -u"
    )
    before = state(tree.path)
    shutil.rmtree(tree.path)
    remove_worktree(project, worktree)
    assert state(restore_worktree(project, "a").path) == before


def test_a_lost_git_file_neither_hides_work_nor_exposes_the_main_checkout(repo, new, monkeypatch):
    monkeypatch.setenv("RAMET_WORKTREES_ROOT", ".wt")
    worktree, tree = new()
    project = Project(repo.path)
    repo.write({"c.txt": "the user's edit"})
    shell(tree, "echo work >n; rm .git")
    env = worktree_environment(project, worktree)
    assert not run_command(["git", "reset", "--hard"], cwd=tree.path, env=env).ok
    assert remove_worktree(project, worktree, discard=True).snapshot.files == ["n"]
    assert repo.read("c.txt") == "the user's edit"


def test_no_snapshot_no_deletion_unless_forced(project, new):
    worktree, tree = new()
    tree.write({"big.log": b"x" * (2 << 20)})
    small = project.variant(snapshot_limit_mb=1)
    with pytest.raises(RametError, match=r"big\.log"):
        remove_worktree(small, worktree, discard=True)
    with pytest.raises(WorktreeForbidden):
        remove_worktree(small, worktree, force=True)
    assert tree.path.exists()
    assert remove_worktree(small.variant(allow_force=True), worktree, force=True).snapshot is None
    assert not tree.path.exists()


def test_a_damaged_object_does_not_pass_for_a_saved_file(repo, project, new):
    worktree, tree = new()
    tree.write({"n": "precious"})
    oid = tree.git("hash-object", "n")
    repo.write({f".git/objects/{oid[:2]}/{oid[2:]}": b""})
    with pytest.raises(RametError):
        remove_worktree(project, worktree, discard=True)
    assert tree.read("n") == "precious"


def test_force_never_beats_a_lock_and_a_refusal_changes_nothing(project, new):
    worktree = lock_worktree(project, new()[0], "cost $5 in $HOME")
    with pytest.raises(WorktreeConflict, match=r"cost \$5 in \$HOME"):
        remove_worktree(project.variant(allow_force=True), worktree, force=True)
    assert list_worktrees(project) == [worktree]


def test_a_repository_cannot_allow_force(repo, new):
    new()
    repo.write({".ramet.toml": "allow_force = true"})
    assert repo.ramet_json("rm", "a", "--force", code=1)["code"] == "worktree_forbidden"
    repo.ramet("rm", "a", "--force", env={"MAGSAG_WT_ALLOW_FORCE": "Yes"})


def test_a_commit_made_during_the_removal_stops_it(repo, project, new):
    worktree, tree = new()
    hook = repo.path / ".git/hooks/reference-transaction"
    hook.write_text(
        f'#!/bin/sh\n[ "$1" = committed ] && grep -q snapshots || exit 0\n'
        f'cd "{tree.path}" && env -u GIT_DIR git commit -qm Late --allow-empty\n'
    )
    hook.chmod(0o755)
    with pytest.raises(WorktreeConflict, match="committed"):
        remove_worktree(project, worktree)
    assert find_worktree(project, "a").head == tree.head != repo.head


def test_a_file_written_during_the_removal_is_saved(repo, project, new):
    worktree, tree = new()
    hook = repo.path / ".git/hooks/reference-transaction"
    hook.write_text(f'#!/bin/sh\ngrep -q snapshots && echo late >"{tree.path}/n"\nexit 0\n')
    hook.chmod(0o755)
    remove_worktree(project, worktree)
    hook.unlink()
    spares.tidy(project)
    assert Checkout(restore_worktree(project, "a-late-edits").path).read("n") == "late\n"


def test_an_escaped_child_is_stopped_before_the_snapshot(project, new):
    worktree, tree = new()
    loop = "setsid sh -c 'while :; do mkdir -p \"$RAMET_WORKTREE\"; sleep 0.05; done' &"
    run_command(["sh", "-c", loop], cwd=tree.path, env=worktree_environment(project, worktree))
    assert tagged(worktree.process_tag)
    remove_worktree(project, worktree)
    assert not tagged(worktree.process_tag)
    assert not tree.path.exists()


def test_a_link_to_the_main_checkout_is_not_followed(repo, project, new):
    repo.write({"node_modules/x/index.js": "x"})
    worktree, tree = new()
    os.symlink(repo.path / "node_modules", tree.path / "node_modules")
    remove_worktree(project, worktree, discard=True)
    spares.tidy(project, drain=True)
    assert repo.read("node_modules/x/index.js") == "x"


def test_a_checkout_inside_the_tree_stops_its_removal(repo, project, new):
    worktree, tree = new()
    repo.git("worktree", "add", "-q", tree.path / "node_modules/inner")
    with pytest.raises(WorktreeConflict, match="inside"):
        remove_worktree(project, worktree, discard=True)


def test_a_copy_of_the_repository_leaves_the_originals_trees_alone(repo, project, new, tmp_path):
    worktree, _ = new()
    remove_worktree(project, new("b")[0])
    project.store.close()
    shutil.copytree(repo.path, tmp_path / "copy")
    copy = Checkout(tmp_path / "copy")
    copy.ramet("discard", "a", code=1)
    copy.ramet("pool", "drain")
    assert worktree.path.is_dir()
    assert os.path.isdir(repo.ramet_json("pool", "status")[0]["path"])


def test_restore_without_a_name_lists_the_snapshots(repo, project, new):
    worktree, tree = new()
    tree.write({"draft.md": "x"})
    assert "ramet restore a" in repo.ramet("discard", "a").stderr
    assert "draft.md" in repo.ramet("restore").stdout
    assert repo.ramet("restore", "a").stdout == f"{worktree.path}\n"
    assert list_snapshots(project) == []
    assert "already been restored" in repo.ramet("restore", "a", code=1).stderr


@pytest.mark.parametrize("place", ["study", "lib/study"])
def test_a_folder_that_was_moved_in_keeps_what_git_does_not_store(repo, tmp_path, place):
    repo.git("config", "filter.strip.clean", "sed /^OUT/d")
    repo.commit({".gitattributes": "*.nb filter=strip\n", "lib/other.nb": "code\n"})
    Checkout(tmp_path).write({"study/a.nb": "code\nOUT\n", "study/private": "1\n"})
    (tmp_path / "study/private").chmod(0o600)
    tree = Checkout(repo.ramet("new", "a").stdout.strip())
    (tmp_path / "study").rename(tree.path / place)
    tree.git("add", "--all")
    tree.git("commit", "-qm", "Study")
    before = state(tree.path)
    repo.ramet("discard", "a")
    assert state(repo.ramet("restore", "a").stdout.strip()) == before
