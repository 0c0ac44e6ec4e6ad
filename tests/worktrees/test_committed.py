"""A worker skips `git status` only where the full inventory would find nothing either."""

import subprocess

import pytest

from ramet.worktrees.changes import inventory
from ramet.worktrees.workers import Worker

_COMMIT = "echo new > a && echo new > d/new && git add -A && git commit -qm Work"


@pytest.fixture
def after_job(repo, project, monkeypatch):
    """Runs a script in a worker. Gives its leftovers, and whether git was asked for the status."""
    asked, read_status = [], inventory.read_status
    monkeypatch.setattr(
        inventory, "read_status", lambda *it, **more: asked.append(1) or read_status(*it, **more)
    )

    def run(script):
        start = repo.commit({"a": "a\n", "b": "b\n", "d/c": "c\n", ".gitignore": "*.log\n"})
        with project.repo.keep_git_running(), Worker(project, "w", start) as worker:
            subprocess.run(["sh", "-ec", script], cwd=worker.worktree.path, check=True)
            saved = worker.save("job", keep_commits=False)
            used_status = bool(asked)
            full = inventory.take_inventory(worker.worktree)
            assert worker.head() == full.head
            assert sorted(saved.files if saved else []) == sorted(full.leftovers)
            return sorted(full.leftovers), used_status

    return run


@pytest.mark.parametrize(
    ("script", "left"),
    [
        (_COMMIT, []),
        ("touch a", []),
        ("git rm -qr d && ln -s a d && chmod +x b && git add -A && git commit -qm Work", []),
        (f"{_COMMIT} && echo 1 > d/notes && echo 2 > out.log", ["d/notes", "out.log"]),
        ("git rm -q --cached d/c && git commit -qm Work", ["d/c"]),
    ],
)
def test_committed_work_needs_no_status(after_job, script, left):
    assert after_job(script) == (left, False)


@pytest.mark.parametrize(
    ("then", "left"),
    [
        ("echo old > a", ["a"]),
        ("chmod +x b", ["b"]),
        ("rm d/c", ["d/c"]),
        ("echo staged > b && git add b && echo b > b", ["b"]),
        ("git update-index --cacheinfo 100644,$(git rev-parse HEAD:a),b && git write-tree", ["b"]),
        ("git update-index --assume-unchanged b && echo hidden > b", ["b"]),
        ("echo 1 > e && git add -N e", ["e"]),
        ("git reset -q --soft HEAD~", ["a", "d/new"]),
        ("git checkout -q HEAD~ -- a && git commit -qm Back && git reset -q HEAD~", ["a"]),
    ],
)
def test_any_other_change_is_saved(after_job, then, left):
    assert after_job(f"{_COMMIT} && {then}") == (left, True)
