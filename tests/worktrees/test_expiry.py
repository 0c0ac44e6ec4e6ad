"""Age means idle time, sizes are true, and only unique work is kept for ever."""

import os
import time

import pytest

from ramet.config.settings import DAY
from ramet.errors import GitError
from ramet.service.manage import collect
from ramet.worktrees.snapshots.catalogue import delete_snapshot, import_snapshot, list_snapshots
from support.repos import Checkout, wait_until
from support.trees import collect_garbage


def test_an_old_worktree_that_is_still_worked_in_is_young(project, new):
    trees = {name: new(name) for name in ("idle", "committed", "edited")}
    then = time.time() - 40 * DAY
    project.store.execute("UPDATE worktrees SET created_at = ?", (then,))
    for worktree, _ in trees.values():
        for name in ("HEAD", "logs/HEAD"):
            os.utime(worktree.git_dir / name, (then, then))
    trees["committed"][1].commit({"work": ""})
    (project.repo.common_dir / "info/exclude").write_text("notes\n")
    trees["edited"][1].write({"notes": "ignored, but somebody wrote it"})

    assert [it.name for it in collect(project, older_than=30 * DAY).removed] == ["idle"]


def test_gc_frees_what_its_dry_run_promised(repo, project, new):
    repo.commit({"big": b"x" * (1 << 20)})
    new("a")
    assert repo.ramet_json("ls", "-d")[0]["bytes"] > 1 << 20
    promised = collect(project, older_than=0, dry_run=True).freed_bytes
    assert collect(project, older_than=0).freed_bytes == promised > 1 << 20
    assert not list((repo.path.parent / ".worktrees").rglob("big"))


def test_logs_and_the_output_of_landed_items_expire_unasked(repo, project):
    repo.commit({".gitignore": "*.out\n"})
    script = "echo x > ${item}.out; [ ${item} = idle ] || { touch a; git add a; git commit -qm a; }"
    steps = f"  input: printf 'busy\\nidle\\n'\n  agent_template:\n    - shell: {script}\n"
    repo.commit({"w.yml": f"name: w\nmode: mapreduce\nmap:\n{steps}"})
    repo.ramet("run", "w.yml", "-y")
    (logs,) = project.state_dir.glob("runs/*/logs")

    def saved():
        return sorted(name for it in list_snapshots(project) for name in it.files)

    assert collect(project).logs_deleted == []
    assert saved() == ["busy.out", "idle.out"]
    os.utime(project.state_dir / "expired-at", (0, 0))
    repo.ramet("new", "a", env={"RAMET_WT_TTL": "0"})
    wait_until(lambda: saved() == ["idle.out"])
    assert not logs.exists()


def test_the_record_of_a_landing_lasts_as_long_as_its_commit(repo, project, new):
    def rows():
        return [
            len(project.store.query(f"SELECT * FROM {it}")) for it in ("landed_tips", "work_marks")
        ]

    new()[1].commit({"work": ""})
    # With the same message and within the same second, the squash would be that very commit.
    repo.ramet("merge", "a", "--squash", "-m", "Squashed")
    before = rows()
    collect_garbage(repo)
    collect(project)
    assert rows() == before
    assert before[0] == 1
    collect(project, expire=0)
    collect_garbage(repo)
    collect(project)
    assert rows() == [0, 0]


def test_a_snapshot_comes_back_whole_while_its_deletion_is_cut_off(repo, project):
    Checkout(repo.ramet("new", "a").stdout.strip()).write({"work.txt": "work\n"})
    repo.ramet("discard", "a")
    [snapshot] = list_snapshots(project)
    lock = repo.path / f".git/{snapshot.ref}.lock"
    lock.touch()
    with pytest.raises(GitError):
        delete_snapshot(project, snapshot)
    lock.unlink()
    import_snapshot(project, snapshot.commit)
    repo.ramet("gc")
    assert Checkout(repo.ramet("restore", "a").stdout.strip()).read("work.txt") == "work\n"
