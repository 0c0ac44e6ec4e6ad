"""A merge gives what `git merge` gives in a clean checkout of the target."""

import pytest

from ramet.landing.forecast import forecast
from ramet.landing.queue import land
from ramet.project import Project
from ramet.worktrees.status import worktree_diff, worktree_status
from support.landing import MAIN, STRATEGIES, branch, script, statuses, worktree

LINES = "".join(f"line {number}\n" for number in range(20))


@pytest.mark.parametrize("attributes", [".gitattributes", ".git/info/attributes"])
def test_no_driver_runs_in_the_users_checkout(repo, attributes):
    repo.write({attributes: "lock merge=regenerate\n"})
    repo.git("add", "-A")
    repo.commit({"lock": "0\n"})
    repo.git("config", "merge.regenerate.driver", "cat %A %B >%P && cp %P %A && touch litter")
    project = Project(repo.path)
    a, _ = worktree(project, "a", {"lock": "a\n"})
    worktree(project, "b", {"lock": "b\n"})
    repo.commit({"lock": "main\n"})
    repo.write({"lock": "my edit\n"})
    assert (forecast(project).collisions, worktree_status(project, a).conflicts) == ([], [])
    assert b" main\n+a\n" in worktree_diff(project, a)
    assert (repo.read("lock"), repo.git("status", "--porcelain")) == ("my edit\n", " M lock")
    assert not (repo.path / ".git/litter").exists()


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_driver_sees_the_files_of_the_target_as_the_queue_has_it(repo, strategy):
    script(repo.path / "relock", 'cat manifests/* >"$1"')
    repo.git("add", "relock")
    repo.commit({".gitattributes": "lock merge=relock\n", "lock": ""})
    repo.git("config", "merge.relock.driver", "./relock %A")
    a = branch(repo, "a", {"manifests/a": "a\n", "lock": "stale a\n"})
    b = branch(repo, "b", {"lock": "stale b\n"})
    repo.git("switch", "-q", "--orphan", "elsewhere")
    assert statuses(land(Project(repo.path), [a, b], MAIN, strategy=strategy)) == ["landed"] * 2
    assert repo.git("show", "main:lock") == "a"


@pytest.mark.parametrize("layout", ["bare", "another branch", "edited"])
def test_the_attributes_are_those_of_the_target(repo, tmp_path, layout):
    repo.commit({"deep/.gitattributes": "*.dat merge=binary\n", "deep/x.dat": LINES, "y": LINES})
    work = [
        branch(repo, name, {path: LINES.replace(f"line {number}\n", "changed\n")})
        for name, path, number in [
            ("a", "deep/x.dat", 1), ("b", "deep/x.dat", 18), ("c", "y", 1), ("d", "y", 18),
        ]
    ]  # fmt: skip
    place = repo.path
    if layout == "bare":
        repo.git("clone", "-q", "--bare", ".", place := tmp_path / "bare.git")
    elif layout == "another branch":
        repo.git("switch", "-qc", "other", "HEAD^")
    repo.write({".gitattributes": "y merge=binary\n", "deep/.gitattributes": ""})
    assert statuses(land(Project(place), work, MAIN)) == ["landed", "conflict", "landed", "landed"]
