"""`ramet merge` of work that `ramet check` has passed, against the same merge without a check."""

import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.harness import Bench, Result, wait_for_spares

MOST_SECONDS = 1.0
# Django's wheel has no tests, so the gate compiles all of its code.
_GATE = f"{sys.executable} -m compileall -q django"


def measure(bench: Bench) -> Iterator[Result]:
    repository = bench.clone("medium", "landing")
    files = bench.run(["git", "ls-files", "django/db/models/*.py"], repository).stdout.split()
    (repository / ".git/info/exclude").write_text("__pycache__/\n")

    def merge(number: int, *, checked: bool) -> float:
        name = f"w{number}"
        tree = Path(bench.run([*bench.ramet, "new", name], repository).stdout.strip())
        # The target moves too, so that the landing is a true merge.
        for checkout, file in ((tree, files[2 * number]), (repository, files[2 * number + 1])):
            with (checkout / file).open("a") as handle:
                handle.write(f"# Edited for {name}\n")
            bench.run(["git", "commit", "-qam", "Work"], checkout)
        if checked:
            bench.run([*bench.ramet, "check", name, "--gate", _GATE], repository)
        wait_for_spares(repository)
        bench.settle(repository, tree)
        return bench.time([*bench.ramet, "merge", name, "--gate", _GATE], repository)

    rounds = [
        (merge(2 * turn, checked=True), merge(2 * turn + 1, checked=False))
        for turn in range(bench.rounds)
    ]
    ours, baseline = map(median, zip(*rounds, strict=True))
    yield Result(
        "`merge` of checked work, medium",
        ours,
        baseline,
        "without a check",
        f"under {MOST_SECONDS:g} s",
        ours < MOST_SECONDS,
    )
