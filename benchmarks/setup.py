"""Detection against `git ls-files`, and a ready worktree from a spare against a fresh install."""

import json
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.harness import Bench, Result

from ramet.setup.detection import detect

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
    yield _ready_from_a_spare(bench)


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


def _ready_from_a_spare(bench: Bench) -> Result:
    repository, packages = _npm_project(bench)
    new = [*bench.ramet, "new", "task", "--setup", "all"]
    remove = [*bench.ramet, "rm", "task"]
    bench.run(new, repository)
    bench.run(remove, repository)
    ours, theirs = [], []
    for number in range(bench.repeats):
        # Each task gets another path, as in real use.
        new[-3] = remove[-1] = f"task-{number}"
        ours.append(bench.time(new, repository))
        tree = Path(bench.run([*bench.ramet, "path", remove[-1]], repository).stdout.strip())
        bench.run(["node", "-e", "require('express'); require('react')"], tree)
        bench.run(remove, repository)

        plain = repository.parent / f"plain-{number}"
        adding = bench.time(["git", "worktree", "add", "--detach", str(plain)], repository)
        install = ["npm", "ci", "--prefer-offline", "--no-audit", "--no-fund"]
        theirs.append(adding + bench.time(install, plain))
        bench.run(["git", "worktree", "remove", str(plain)], repository)
    ramet, baseline = median(ours), median(theirs)
    work = f"new --setup all from a spare, {packages} npm packages"
    name = "git worktree add, then npm ci with a warm cache"
    return Result(work, ramet, baseline, name, "15× faster", baseline >= 15 * ramet)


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
