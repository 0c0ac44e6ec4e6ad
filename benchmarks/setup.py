"""Detection against `git ls-files`, and a ready worktree from a spare against a fresh install."""

import json
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.harness import Bench, Result, faster, wait_for_spares
from ramet.setup.detect.scan import detect

# An ordinary web application. Its lockfile is resolved when the benchmark runs.
PACKAGES = {
    "@babel/core": "7",
    "@babel/preset-env": "7",
    "eslint": "8",
    "express": "4",
    "jest": "29",
    "react": "18",
    "react-dom": "18",
    "typescript": "5",
}
FEWEST_PACKAGES = 300


def measure(bench: Bench) -> Iterator[Result]:
    yield _detection(bench)
    yield from _ready_from_a_spare(bench)


def _detection(bench: Bench) -> Result:
    size = "medium" if bench.quick else "large"
    repository = bench.repository(size)
    ours, gits = [], []
    for _ in range(bench.repeats):
        gits.append(bench.time(["git", "ls-files"], repository))
        started = time.perf_counter()
        detect(repository)
        ours.append(time.perf_counter() - started)
    ramet, git = median(ours), median(gits)
    work = f"detect, {size} repository, without start-up"
    return Result(work, ramet, git, "git ls-files", "at most 3× as long", ramet <= 3 * git)


def _ready_from_a_spare(bench: Bench) -> Iterator[Result]:
    repository, packages = _npm_project(bench)
    firsts, ours, theirs = [], [], []
    for number in range(bench.rounds):
        bench.run([*bench.ramet, "pool", "drain"], repository)
        bench.run([*bench.ramet, "pool", "fill", "--setup", "all"], repository)
        firsts.append(_task(bench, repository, f"first-{number}"))
        ours.append(_task(bench, repository, f"task-{number}"))
        plain = repository.parent / f"plain-{number}"
        bench.settle()
        adding = bench.time(["git", "worktree", "add", "--detach", str(plain)], repository)
        install = ["npm", "ci", "--prefer-offline", "--no-audit", "--no-fund"]
        theirs.append(adding + bench.time(install, plain))
    work = f"new --setup all from a spare, {packages} npm packages"
    baseline = "git worktree add, then npm ci with a warm cache"
    first, second = median(firsts), median(ours)
    yield faster(work, second, median(theirs), baseline, 15)
    work, target = "The first such worktree after `pool fill`", "at most 1.2× as long"
    yield Result(work, first, second, "the second", target, first <= 1.2 * second)


def _task(bench: Bench, repository: Path, name: str) -> float:
    """Create a worktree, use it and remove it. Returns how long it took to be ready."""
    bench.settle()
    seconds = bench.time([*bench.ramet, "new", name, "--setup", "all"], repository)
    tree = Path(bench.run([*bench.ramet, "path", name], repository).stdout.strip())
    bench.run(["node", "-e", "require('express'); require('react')"], tree)
    bench.run([*bench.ramet, "rm", name], repository)
    wait_for_spares(repository)
    return seconds


def _npm_project(bench: Bench) -> tuple[Path, int]:
    """The repository, and how many packages it locks."""
    repository = bench.scratch("setup") / "app"
    repository.mkdir()
    manifest = {"name": "app", "private": True, "dependencies": PACKAGES}
    (repository / "package.json").write_text(json.dumps(manifest))
    (repository / ".gitignore").write_text("node_modules/\n")
    for argv in (
        ["npm", "install", "--package-lock-only", "--no-audit", "--no-fund"],
        ["git", "init", "--quiet", "--initial-branch=main"],
        ["git", "add", "--all"],
        ["git", "commit", "--quiet", "--message=Start"],
    ):
        bench.run(argv, repository)
    packages = len(json.loads((repository / "package-lock.json").read_text())["packages"]) - 1
    if packages < FEWEST_PACKAGES:
        raise RuntimeError(f"The project has only {packages} packages.")
    return repository, packages
