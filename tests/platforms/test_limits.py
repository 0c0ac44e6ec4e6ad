"""Clocks, open files, file systems, git settings and an old bash."""

import os
import resource
import shutil
import subprocess
import time
from types import SimpleNamespace

import psutil
import pytest

from ramet import platform
from ramet.process.threads import affordable
from ramet.project import Project
from ramet.worktrees.changes import baseline
from ramet.worktrees.create import NewRequest, create_worktree
from ramet.worktrees.workers import Worker
from support.repos import SOURCE_ROOT, Checkout, require


def test_drift_keeps_a_baseline_and_setting_the_clock_back_does_not(project, monkeypatch):
    git_dir = create_worktree(project, NewRequest("one")).git_dir
    counter, wall = time.monotonic_ns, time.time_ns
    monkeypatch.setattr(time, "monotonic_ns", lambda: counter() + 10**9)
    assert baseline.load(git_dir)
    monkeypatch.setattr(time, "time_ns", lambda: wall() - 10**9)
    assert baseline.load(git_dir) is None


@pytest.mark.parametrize(
    ("hard", "wanted", "soft", "possible"),
    [
        (resource.RLIM_INFINITY, 4, 256, 4),
        (resource.RLIM_INFINITY, 64, 1088, 64),
        (resource.RLIM_INFINITY, 1000, 8032, 498),
        (256, 64, 256, 12),
    ],
)
def test_the_open_file_limit_rises_or_fewer_jobs_run(monkeypatch, hard, wanted, soft, possible):
    limits, said = [256, hard], []

    def set_as_macos_does(_, new):
        if new[0] > 10_240:
            raise ValueError
        limits[:] = new

    monkeypatch.setattr(resource, "getrlimit", lambda _: limits)
    monkeypatch.setattr(resource, "setrlimit", set_as_macos_does)
    assert (affordable(wanted, said.append), limits) == (possible, [soft, hard])
    assert ("ulimit -n" in "".join(said)) == (possible < wanted)


def test_a_network_file_system_is_unfit(tmp_path, monkeypatch):
    assert platform.file_system(tmp_path)
    kinds = {"/": "apfs", "/net": "nfs", "/net/local": "ext4", "/far": "fuse.sshfs"}
    mounts = [SimpleNamespace(mountpoint=at, fstype=kind) for at, kind in kinds.items()]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    places = ("/net/a", "/net/local/a", "/network", "/far")
    assert list(map(platform.unfit_file_system, places)) == ["nfs", None, None, "fuse.sshfs"]


@pytest.mark.parametrize("setting", ["rerere", "fsmonitor", "reftable"])
def test_a_worker_is_reused_whatever_git_keeps_for_its_settings(tmp_path, monkeypatch, setting):
    if setting == "reftable":
        monkeypatch.setenv("PATH", f"{SOURCE_ROOT}/.tools/newest/bin:{os.environ['PATH']}")
        if subprocess.run(["git", "init", "-q", "--ref-format=reftable", "probe"]).returncode:
            pytest.skip("missing program: git 2.45")
    repo = Checkout.init(tmp_path / "repo", *["--ref-format=reftable"] * (setting == "reftable"))
    repo.git("config", "rerere.enabled", setting == "rerere")
    with Worker(Project(repo.path), "worker", repo.head) as worker:
        first, tree = worker.worktree, Checkout(worker.worktree.path)
        if setting == "fsmonitor":  # What the daemon makes, which older gits lack on Linux.
            (first.git_dir / "fsmonitor--daemon/cookies").mkdir(parents=True)
        tree.commit({"a": "a\n"})
        tree.git("reset", "-q", "--hard")
        worker.save("one", keep_commits=False)
        worker.switch(repo.head)
        assert (worker.worktree.uid, tree.head) == (first.uid, repo.head)
        assert worker.save("two", keep_commits=True) is None
        tree.git("update-ref", "refs/worktree/left", "HEAD")
        worker.switch(repo.head)
        assert worker.worktree.uid != first.uid


def test_completion_needs_nothing_that_bash_3_lacks(repo, project):
    """macOS has the real one. Elsewhere a newer bash refuses what came with 4.0 and 4.4."""
    create_worktree(project, NewRequest("alpha"))
    script = """
        set -eu; BASH_COMPAT=32; enable -n compopt mapfile readarray 2>/dev/null || true
        complete() { case "$*" in *nosort*) return 2 ;; esac; builtin complete "$@"; }
        eval "$(ramet shell-init bash)"; complete -p ramet
        COMP_WORDS=(ramet rm al); COMP_CWORD=2; _ramet_completion ramet; echo "${COMPREPLY[*]}"
        COMP_WORDS=(ramet run RE); _ramet_completion ramet; echo "${#COMPREPLY[@]}"
    """
    bash = shutil.which("bash", path="/bin") or "bash"
    done = subprocess.run([bash, "-c", script], cwd=repo.path, capture_output=True, text=True)
    assert done.stderr == ""
    assert done.stdout == "complete -o default -F _ramet_completion ramet\nalpha\n0\n"


def test_a_program_that_cannot_run_counts_as_missing(runner):
    runner.program("cargo", "#!/bin/sh\necho 'no default toolchain' >&2; exit 1\n")
    with pytest.raises(pytest.skip.Exception, match="missing program: cargo"):
        require("cargo")
