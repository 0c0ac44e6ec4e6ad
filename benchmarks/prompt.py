"""Rendering GitWorktree on the large repository: its time, and how often it starts git."""

import sys
from collections.abc import Iterator
from statistics import median

from benchmarks.harness import Bench, Result

MOST_SECONDS = 0.2
MOST_CALLS = 3

# In a new process, so that the time includes the imports that rendering triggers.
_RENDER = """
import time
from ramet.prompt.components import GitWorktree
started = time.perf_counter()
text = GitWorktree().render_sync()
print(time.perf_counter() - started)
assert "worktree add" in text
"""


def measure(bench: Bench) -> Iterator[Result]:
    size = "medium" if bench.quick else "large"
    repository = bench.repository(size)
    command = [*bench.ramet, "prompt"]

    trace = bench.scratch("prompt") / "trace"
    trace.unlink(missing_ok=True)
    bench.run(["env", f"GIT_TRACE={trace}", *command], repository)
    calls = trace.read_text().count("trace: built-in: git ")
    yield Result(
        f"git calls of ramet prompt, {size} repository",
        calls,
        None,
        "",
        f"at most {MOST_CALLS}",
        0 < calls <= MOST_CALLS,
        unit="calls",
    )

    rounds = [
        (
            float(bench.run([sys.executable, "-c", _RENDER], repository).stdout),
            bench.time(command, repository),
            bench.time(["git", "--no-optional-locks", "status", "--porcelain"], repository),
        )
        for _ in range(bench.repeats)
    ]
    rendering, whole, status = map(median, zip(*rounds, strict=True))
    target = f"under {MOST_SECONDS} s"
    for work, seconds in (("GitWorktree().render_sync()", rendering), ("ramet prompt", whole)):
        yield Result(
            f"{work}, {size} repository",
            seconds,
            status,
            "git status",
            target,
            seconds < MOST_SECONDS,
        )
