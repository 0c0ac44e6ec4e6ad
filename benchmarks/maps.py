"""Map runs, beside a script that gives every item a worktree of its own."""

import json
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil

from benchmarks.harness import Bench, Result, faster

_WORK = 'echo "$n" > "item-$n.txt" && git add -f "item-$n.txt" && git commit -qm "Item $n"'
_SCRIPT = f"""\
set -e
n=$1
flock ../lock git worktree add -q --no-checkout -b "item-$n" "../item-$n"
(cd "../item-$n" && git reset -q --hard && {_WORK})
flock ../lock git merge -q --no-ff --no-edit "item-$n"
git worktree remove "../item-$n"
flock ../lock git branch -qD "item-$n"
"""


def measure(bench: Bench) -> Iterator[Result]:
    some, many, few = (8, 80, 4) if bench.quick else (100, 1000, 16)
    cold = median(
        _ramet(bench, bench.clone("medium", "map"), some)[0] for _ in range(min(3, bench.repeats))
    )
    script = _script(bench, bench.clone("medium", "map"), some)
    yield faster(f"Map, {some} items, 4 at a time, medium, cold", cold, script, "the script", 5)

    seconds, memory = _ramet(bench, bench.clone("medium", "map"), many)
    work = f"Map, {many:,} items, medium, cold"
    yield Result(work, seconds, cold, f"{some} items", "at most 11× as long", seconds <= 11 * cold)
    yield Result(f"{work}: peak memory", memory, None, "", "under 150 MB", memory < 150, "MB")

    small, large = (_printing(bench, size) for size in ("1M", "50M" if bench.quick else "1G"))
    work = "A step that prints 1 GB: peak memory"
    yield Result(work, large, small, "1 MB printed", "flat", large < small + 10, "MB")

    yield _warm_and_large(bench, few)


def _warm_and_large(bench: Bench, few: int) -> Result:
    repo = bench.clone("large", "map")
    script = _script(bench, repo, few)
    bench.run(["git", "reset", "-q", "--hard", "origin/main"], repo)
    bench.run([*bench.ramet, "pool", "fill", "5"], repo)
    bench.run(["du", "-s", repo.parent], repo)  # Some machines evict idle inodes within a minute.
    bench.settle(repo)
    warm, _ = _ramet(bench, repo, few)
    return faster(f"Map, {few} items, 4 at a time, large, warm", warm, script, "the script", 15)


def _script(bench: Bench, repo: Path, items: int) -> float:
    (repo.parent / "item.sh").write_text(_SCRIPT)
    seconds = bench.time(["sh", "-c", f"seq {items} | xargs -P4 -n1 sh ../item.sh"], repo)
    _require_landed(repo, items)
    return seconds


def _ramet(bench: Bench, repo: Path, items: int) -> tuple[float, float]:
    steps = [{"shell": f"n=${{item}}; {_WORK}"}]
    phase = {"input": f"seq {items}", "max_parallel": 4, "agent_template": steps}
    measured = _run(bench, repo, {"name": "map", "mode": "mapreduce", "map": phase})
    _require_landed(repo, items)
    return measured


def _printing(bench: Bench, size: str) -> float:
    steps = [{"shell": f"yes 'a line of output' | head -c {size}; sleep 0.5"}]
    return _run(bench, bench.clone("medium", "map"), steps)[1]


def _run(bench: Bench, repo: Path, workflow: object) -> tuple[float, float]:
    """The seconds that the run takes, and the most megabytes that Ramet's own process holds."""
    (repo.parent / "workflow.yml").write_text(json.dumps(workflow))
    quiet, peak, started = subprocess.DEVNULL, 0, time.perf_counter()
    argv = [*bench.ramet, "run", "../workflow.yml", "-y"]
    with psutil.Popen(
        argv, cwd=repo, env=bench.env, stdin=quiet, stdout=quiet, stderr=quiet
    ) as run:
        while run.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, run.memory_info().rss)
            time.sleep(0.02)
    if run.returncode:
        raise RuntimeError(f"The run in {repo} failed; see `ramet runs`.")
    return time.perf_counter() - started, peak / 1e6


def _require_landed(repo: Path, items: int) -> None:
    if (landed := len(list(repo.glob("item-*.txt")))) != items:
        raise RuntimeError(f"Only {landed} of {items} items landed in {repo}.")
