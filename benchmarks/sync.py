"""`ramet sync --all` on 30 worktrees, against a `git merge` in each."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.harness import Bench, Result, faster

FILES_PER_COMMIT = 5


def measure(bench: Bench) -> Iterator[Result]:
    number = 6 if bench.quick else 30
    repository = bench.clone("medium", "sync")
    (repository / ".ramet.toml").write_text(f"limit = {number}\n")
    sources = iter(bench.run(["git", "ls-files", "*/contrib/*.py"], repository).stdout.split())

    def commit(checkout: Path) -> None:
        for _ in range(FILES_PER_COMMIT):
            with (checkout / next(sources)).open("a") as file:
                file.write("# Edited\n")
        bench.run(["git", "commit", "-qam", "Work"], checkout)

    trees = []
    for index in range(number):
        made = bench.run([*bench.ramet, "new", f"w{index}", "--setup", "none"], repository)
        trees.append(Path(made.stdout.strip()))
        commit(trees[-1])

    def after_the_target_moved(use_ramet: bool) -> float:
        commit(repository)
        bench.settle(*trees)
        if use_ramet:
            seconds = bench.time([*bench.ramet, "sync", "--all"], repository)
        else:
            seconds = sum(bench.time(["git", "merge", "--no-edit", "main"], it) for it in trees)
        for tree in trees:
            bench.run(["git", "merge-base", "--is-ancestor", "main", "HEAD"], tree)
        return seconds

    rounds = [
        (after_the_target_moved(True), after_the_target_moved(False)) for _ in range(bench.rounds)
    ]
    ours, baseline = map(median, zip(*rounds, strict=True))
    work = f"sync, {number} worktrees of the medium repository"
    yield faster(work, ours, baseline, "git merge in each", 1)
