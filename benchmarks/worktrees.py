"""`new`, `rm`, `ls` and `path` on the large repository, beside git and warmtree."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.harness import Bench, Result, faster, wait_for_spares
from benchmarks.idle import idle_views
from ramet.project import Project
from ramet.worktrees.changes.touched import stop_watcher

Samples = dict[str, list[float]]


def measure(bench: Bench) -> Iterator[Result]:
    repo = bench.clone("large", "worktrees")
    try:
        yield from _measure(bench, repo)
    finally:
        stop_watcher(Project(repo))


def _measure(bench: Bench, repo: Path) -> Iterator[Result]:
    _add_nearby_branch(bench, repo)
    samples: Samples = defaultdict(list)
    for _ in range(min(bench.repeats, 2)):
        _git_round(bench, repo, samples)
    if warmtree := _warmtree(bench):
        (repo / ".warmtree.toml").write_text("[pool]\nsize = 1\n")
        bench.run([*warmtree, "fill"], repo)
    bench.run([*bench.ramet, "pool", "fill"], repo)
    for number in range(bench.repeats):
        _warm_round(bench, repo, samples, "near" if number % 2 == 0 else "main")
        if warmtree:
            _warmtree_round(bench, repo, samples, warmtree, number)
    # The first takes the spare, and the next two are timed as creations without one.
    for number in range(8):
        if timed := number in (1, 2):
            bench.settle()
        seconds = bench.time([*bench.ramet, "new", f"tree-{number}"], repo)
        samples["cold"] += [seconds] * timed
    took = {name: median(values) for name, values in samples.items()}
    new, rm = "`new` from a spare, large, base 30 files away", "`rm` of a clean large tree"
    yield faster(new, took["new"], took["git add"], "`git worktree add`", 35)
    yield faster(rm, took["rm"], took["git remove"], "`git worktree remove`", 60)
    if warmtree:
        yield faster(new, took["new"], took["take"], "`warmtree take`", 2)
        yield faster(rm, took["rm"], took["release"], "`warmtree release`", 1)
    yield faster("`new` with no spare", took["cold"], took["git add"], "`git worktree add`", 1)
    both = took["git add"] + took["git remove"]
    for work, key, baseline, name in (
        ("`rm` until the spare is clean and the disk quiet", "quiet", took["git remove"], "git"),
        ("`rm` followed at once by `new`", "both", both, "git"),
    ):
        yield Result(work, took[key], baseline, name, "", True)
    yield from _looking(bench, repo)
    yield from idle_views(bench, repo)
    removal = bench.time(["env", "RAMET_SPARES=0", *bench.ramet, "rm", "tree-7"], repo)
    work = "`rm` with `spares = 0` until the disk is quiet"
    yield Result(work, removal + _until_quiet(repo), took["git remove"], "git", "", True)


def _warmtree(bench: Bench) -> list[str]:
    """The words that start the peer, with an empty environment and no network."""
    program, isolated = shutil.which("warmtree"), ["unshare", "--map-root-user", "--net"]
    if program and shutil.which("unshare") and not subprocess.run([*isolated, "true"]).returncode:
        kept = [f"{name}={bench.env[name]}" for name in ("HOME", "PATH", "GIT_CONFIG_NOSYSTEM")]
        return ["env", "-i", *kept, *isolated, program]
    print("warmtree or a working unshare is missing, so its rows are left out.", file=sys.stderr)
    return []


def _add_nearby_branch(bench: Bench, repo: Path) -> None:
    paths = bench.run(["git", "ls-files", "*.c", "*.py"], repo).stdout.splitlines()
    bench.run(["git", "switch", "-qc", "near"], repo)
    for path in paths[:: len(paths) // 30][:30]:
        with (repo / path).open("a") as file:
            file.write("\n")
    bench.run(["git", "commit", "-qam", "Change 30 files"], repo)
    bench.run(["git", "switch", "-q", "main"], repo)


def _until_quiet(repo: Path) -> float:
    started = time.perf_counter()
    wait_for_spares(repo)
    os.sync()
    return time.perf_counter() - started


def _git_round(bench: Bench, repo: Path, samples: Samples) -> None:
    tree = repo.parent / "by-git"
    bench.settle()
    samples["git add"].append(bench.time(["git", "worktree", "add", "-q", "--detach", tree], repo))
    bench.settle(tree)
    samples["git remove"].append(bench.time(["git", "worktree", "remove", tree], repo))


def _warm_round(bench: Bench, repo: Path, samples: Samples, base: str) -> None:
    new, rm = [*bench.ramet, "new", "a", "--base", base], [*bench.ramet, "rm", "a"]
    bench.settle()
    samples["new"].append(bench.time(new, repo))
    bench.settle()
    samples["both"].append(bench.time(rm, repo) + bench.time(new, repo))
    bench.settle()
    samples["rm"].append(bench.time(rm, repo))
    samples["quiet"].append(samples["rm"][-1] + _until_quiet(repo))


def _warmtree_round(
    bench: Bench, repo: Path, samples: Samples, peer: list[str], number: int
) -> None:
    # A released slot goes back to main, so `near` is always 30 files away.
    branch = f"warm-{number}"
    bench.settle()
    samples["take"].append(
        bench.time([*peer, "take", branch, "--from", "near", "--no-refill"], repo)
    )
    bench.settle()
    samples["release"].append(bench.time([*peer, "release", branch], repo))


def _looking(bench: Bench, repo: Path) -> Iterator[Result]:
    trees = [
        Path(it["path"])
        for it in json.loads(bench.run([*bench.ramet, "ls", "--json"], repo).stdout)
    ]
    bench.settle(*trees)
    samples: Samples = defaultdict(list)
    # `settle` has had git rewrite every index, so this `ls` can reuse nothing from an earlier one.
    first = bench.time([*bench.ramet, "ls"], repo)
    for _ in range(bench.repeats):
        samples["ls"].append(bench.time([*bench.ramet, "ls"], repo))
        samples["status"].append(sum(bench.time(["git", "status"], tree) for tree in trees))
    for _ in range(4 * bench.repeats):
        samples["path"].append(bench.time([*bench.ramet, "path", "tree-0"], repo))
        samples["python"].append(bench.time([sys.executable, "-c", "pass"], repo))
    took = {name: median(values) for name, values in samples.items()}
    yield faster(
        "`ls` with status, 8 large trees", took["ls"], took["status"], "`git status` in each", 3
    )
    work = "The same, just after git has written all 8 indexes"
    yield Result(work, first, took["status"], "`git status` in each", "", True)
    scanning = ["env", "RAMET_JOURNAL=off", *bench.ramet, "ls"]
    slow = median(bench.time(scanning, repo) for _ in range(bench.rounds))
    yield Result(
        "The same, `journal = off`", slow, took["status"], "`git status` in each", "", True
    )
    met = took["path"] <= 6 * took["python"]
    yield Result(
        "`path`", took["path"], took["python"], "`python -c pass`", "at most 6× as long", met
    )
