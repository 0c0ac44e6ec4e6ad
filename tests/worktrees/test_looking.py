import shutil
import subprocess

import pytest

from ramet.worktrees.changes import index
from ramet.worktrees.registry import list_worktrees
from ramet.worktrees.status import statuses, worktree_diff, worktree_status
from support.repos import require


def test_ls_at_a_glance(repo, new):
    _, tree = new(lock=True)
    tree.commit({"README.md": "theirs\n"})
    tree.write({"new.txt": "1\n2\n"})
    repo.commit({"README.md": "ours\n"})
    header, row = repo.ramet("ls").stdout.splitlines()
    assert header.split()[:3] == ["NAME", "BRANCH", "STATE"]
    assert " ".join(row.split()[:9]) == "a wt/a/work dirty 1 1 +3 -1 conflict locked"


def test_looking_never_writes_the_index(project, new):
    worktree, tree = new()
    tree.commit({"one": "1\n"})
    (tree.path / "README.md").touch()
    tree.write({"one": "edited\n", "untracked": "new\n"})
    before = (worktree.git_dir / "index").stat()
    (worktree.git_dir / "index.lock").touch()
    status, patch = worktree_status(project, worktree), worktree_diff(project, worktree)
    after = (worktree.git_dir / "index").stat()
    assert (after.st_ino, after.st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    assert (status.modified, status.untracked) == (["one"], ["untracked"])
    assert b"+edited" in patch
    assert b"+new" in patch


def test_a_remembered_listing_hides_nothing(project, new, monkeypatch):
    monkeypatch.setattr(index, "LARGE_INDEX_BYTES", 0)
    worktree, tree = new()
    memory = worktree.git_dir / "ramet-listing"

    def look():
        first = worktree_status(project, worktree)
        written = memory.stat().st_ino
        assert worktree_status(project, worktree) == first and memory.stat().st_ino == written
        return first.modified, first.untracked

    assert look() == ([], [])
    tree.commit({"é/one": "1\n"})
    tree.write({"é/two": "2\n"})
    assert look() == ([], ["é/two"])
    tree.git("update-index", "--assume-unchanged", "README.md")
    tree.write({"README.md": "hidden from git\n"})
    assert look() == (["README.md"], ["é/two"])
    memory.write_bytes(memory.read_bytes()[:-3])
    assert look() == (["README.md"], ["é/two"])


@pytest.mark.parametrize("landing", ["merge", "squash", "squash, then edit", "cherry-pick"])
def test_merged_is_recognised(repo, project, new, landing):
    worktree, tree = new()
    assert not worktree_status(project, worktree).merged
    tree.commit({"README.md": "one\n"})
    tree.commit({"README.md": "two\n"})
    repo.commit({"other": ""})
    assert not worktree_status(project, worktree).merged
    if landing == "cherry-pick":
        repo.git("cherry-pick", "main..wt/a/work")
    elif landing == "merge":
        repo.git("merge", "--no-edit", "wt/a/work")
    else:
        repo.git("merge", "--squash", "wt/a/work")
        repo.git("commit", "-m", "Squash")
    if landing == "squash, then edit":
        repo.commit({"README.md": "three\n"})
    assert worktree_status(project, worktree).merged
    tree.commit({"more": ""})
    assert not worktree_status(project, worktree).merged


def test_catching_up_with_the_target_is_not_being_merged(repo, project, new):
    worktree, tree = new()
    repo.commit({"other": ""})
    tree.git("merge", "main")
    assert not worktree_status(project, worktree).merged


def test_a_tag_named_like_the_branch_hides_no_commit(repo, project, new):
    worktree, tree = new()
    repo.git("tag", "wt/a/work")
    repo.git("tag", "main", tree.commit({"work": ""}))
    assert worktree_status(project, worktree).ahead == 1


def test_one_broken_worktree_does_not_fail_the_listing(project, new):
    shutil.rmtree(new("missing")[0].path)
    (new("corrupt")[0].git_dir / "index").write_text("rubbish")
    new("fine")
    assert [bool(it.error) for it in statuses(project, list_worktrees(project))] == [
        True,
        True,
        False,
    ]


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_cd_changes_the_shells_directory(repo, new, shell):
    require(shell)
    worktree, _ = new()
    load = (
        "ramet shell-init fish | source"
        if shell == "fish"
        else f'eval "$(ramet shell-init {shell})"'
    )
    script = f"{load}; ramet cd a; pwd; ramet cd; pwd"
    done = subprocess.run([shell, "-c", script], cwd=repo.path, capture_output=True, text=True)
    assert done.stdout.split() == [str(worktree.path), str(repo.path)], done.stderr


@pytest.mark.parametrize(
    ("shell", "script"),
    [
        ("fish", "ramet shell-init fish | source; complete -C 'ramet rm al'"),
        (
            "bash",
            'eval "$(ramet shell-init bash)"; COMP_WORDS=(ramet rm al); COMP_CWORD=2;'
            '_ramet_completion ramet; echo "${COMPREPLY[@]}"',
        ),
        (
            "zsh",
            'eval "$(ramet shell-init zsh)"; compadd() { print -l ${(P)@[-1]} };'
            "words=(ramet rm al); CURRENT=3; _ramet_completion",
        ),
    ],
)
def test_names_are_completed(repo, new, shell, script):
    require(shell)
    new("alpha")
    new("beta")
    done = subprocess.run([shell, "-c", script], cwd=repo.path, capture_output=True, text=True)
    assert done.stdout.split() == ["alpha"], done.stderr
