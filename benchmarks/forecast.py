"""`ramet conflicts` on 30 worktrees, against a `git status` in each."""

import json
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.harness import Bench, Result

FILES_PER_WORKTREE = 5
MOST_TIMES = 3


def measure(bench: Bench) -> Iterator[Result]:
    number = 6 if bench.quick else 30
    repository = bench.clone("medium", "forecast")
    (repository / ".ramet.toml").write_text(f"limit = {number}\n")
    sources = bench.run(["git", "ls-files", "*/models/*.py", "*/contrib/*.py"], repository)
    files = [name for name in sources.stdout.split() if (repository / name).stat().st_size]

    trees = []
    for index in range(number):
        made = bench.run([*bench.ramet, "new", f"w{index}", "--setup", "none"], repository)
        trees.append(Path(made.stdout.strip()))
        _work(bench, trees[-1], index, files)
    # The target has moved on, and collides with the first worktree.
    _append(repository / files[0], "target")
    bench.run(["git", "commit", "-qam", "Move on"], repository)

    def statuses() -> float:
        return sum(bench.time(["git", "status", "--porcelain"], tree) for tree in trees)

    command = [*bench.ramet, "conflicts", "--json"]
    bench.settle(*trees)
    found = json.loads(bench.run(command, repository).stdout)
    if len(found) != number // 3 + 1:
        raise RuntimeError(f"The forecast found {len(found)} collisions.")
    rounds = [(bench.time(command, repository), statuses()) for _ in range(bench.rounds)]
    ours, baseline = map(median, zip(*rounds, strict=True))
    yield Result(
        f"conflicts, {number} worktrees of the medium repository",
        ours,
        baseline,
        "git status in each",
        f"at most {MOST_TIMES}×",
        ours <= MOST_TIMES * baseline,
    )


def _work(bench: Bench, tree: Path, index: int, files: list[str]) -> None:
    """Every worktree has a commit. Every third also has uncommitted work that collides."""
    for name in files[index * FILES_PER_WORKTREE :][:FILES_PER_WORKTREE]:
        _append(tree / name, tree.name)
    bench.run(["git", "commit", "-qam", "Work"], tree)
    if index % 3 == 2:
        _append(tree / files[(index - 1) * FILES_PER_WORKTREE], tree.name)
        (tree / f"notes-{index}.txt").write_text("untracked\n")


def _append(file: Path, who: str) -> None:
    with file.open("a") as handle:
        handle.write(f"# Edited by {who}\n")
