"""Map runs, beside a plain loop, a script that gives every item a worktree, and ralphy."""

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil

from benchmarks.harness import Bench, Result, faster, wait_for_spares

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
# Stands in for Claude Code: it commits one new file at once.
_AGENT = """\
#!/bin/sh
file=$(mktemp item-XXXXXXXX) && mv "$file" "$file.txt" && echo "$file" > "$file.txt"
git add -f "$file.txt" && git commit -qm "Add $file" || exit 1
echo '{"type": "result", "subtype": "success", "is_error": false, "result": "Done"}'
"""
_PARALLEL = 4


def measure(bench: Bench) -> Iterator[Result]:
    some, many, few, agents = (8, 80, 4, 4) if bench.quick else (100, 1000, 16, 20)
    rounds = bench.rounds
    cold = median(_ramet(bench, bench.clone("medium", "map"), some)[0] for _ in range(rounds))
    script = _script(bench, bench.clone("medium", "map"), some)
    yield faster(f"Map, {some} items, 4 at a time, medium, cold", cold, script, "the script", 8)
    yield _warm(bench, "medium", some, rounds, 1.3)
    yield _git_processes(bench, some)
    if ralphy := shutil.which("ralphy"):
        yield _beside_ralphy(bench, ralphy, agents, rounds)
    else:
        print("ralphy is not on PATH, so its row is left out.", file=sys.stderr)

    seconds, memory = _ramet(bench, bench.clone("medium", "map"), many)
    work = f"Map, {many:,} items, medium, cold"
    yield Result(work, seconds, cold, f"{some} items", "at most 11× as long", seconds <= 11 * cold)
    yield Result(f"{work}: peak memory", memory, None, "", "under 150 MB", memory < 150, "MB")

    repo = bench.clone("medium", "map")
    small, large = (_printing(bench, repo, it) for it in ("1M", "50M" if bench.quick else "1G"))
    work = f"A step that prints {'50 MB' if bench.quick else '1 GB'}: peak memory"
    yield Result(work, large, small, "1 MB printed", "flat", large < small + 10, "MB")

    yield _warm(bench, "large", few, 1, 1.4)


def _warm(bench: Bench, size: str, items: int, rounds: int, most: float) -> Result:
    """Spares are ready for the run and its workers. The loop runs the same steps in turn."""
    repo, loops, maps = bench.clone(size, "map"), [], []
    bench.run([*bench.ramet, "pool", "fill", str(_PARALLEL + 1)], repo)
    for _ in range(rounds):
        _start_again(bench, repo)
        loops.append(bench.time(["sh", "-ec", f"for n in $(seq {items}); do {_WORK}; done"], repo))
        _require_landed(repo, items)
        _start_again(bench, repo)
        if wait_for_spares(repo) <= _PARALLEL:
            raise RuntimeError(f"{repo} has lost a spare, so the map would not be warm.")
        maps.append(_ramet(bench, repo, items)[0])
    warm, loop = median(maps), median(loops)
    work, target = f"Map, {items} items, 4 at a time, {size}, warm", f"at most {most}× as long"
    return Result(work, warm, loop, "the plain loop", target, warm <= most * loop)


def _start_again(bench: Bench, repo: Path) -> None:
    bench.run(["git", "reset", "-q", "--hard", "origin/main"], repo)
    bench.run(["du", "-s", repo.parent], repo)  # Some machines evict idle inodes within a minute.
    bench.settle(repo)


def _git_processes(bench: Bench, items: int) -> Result:
    """All that a cold run starts, apart from those of its steps, divided by its items."""
    repo, programs = bench.clone("medium", "map"), bench.scratch("programs")
    counting = f'[ "$RAMET_WORKTREE" ] || echo >> "{programs}/started"'
    _program(programs / "git", f'#!/bin/sh\n{counting}\nexec "{shutil.which("git")}" "$@"\n')
    _ramet(bench, repo, items, {"PATH": f"{programs}:{bench.env['PATH']}"})
    each = (programs / "started").stat().st_size / items
    work = f"Git processes that Ramet starts per item, in a map of {items}"
    return Result(work, each, None, "", "at most 6", each <= 6, "processes")


def _beside_ralphy(bench: Bench, ralphy: str, agents: int, rounds: int) -> Result:
    """Both run the scripted agent with an empty environment, a scratch home and no network."""
    programs = bench.scratch("programs")
    _program(programs / "claude", _AGENT)
    for name in ("git", "node"):
        (programs / name).symlink_to(shutil.which(name) or name)
    offline = ["unshare", "--map-root-user", "--net", "env", "-i", f"HOME={bench.env['HOME']}"]
    offline += [f"PATH={programs}:/usr/bin:/bin", "GIT_CONFIG_NOSYSTEM=1"]
    tasks = "".join(f"  - title: Task {it}\n    parallel_group: 1\n" for it in range(agents))
    inputs = {"tasks.yaml": f"tasks:\n{tasks}"} | {f"{it}.task": "" for it in range(agents)}

    def seconds(*argv: str) -> float:
        repo = bench.clone("medium", "map")
        for name, text in inputs.items():
            (repo / name).write_text(text)
        bench.run(["sh", "-c", "git add -A && git commit -qm Tasks"], repo)
        took = bench.time([*offline, *argv, "--max-parallel", str(_PARALLEL)], repo)
        _require_landed(repo, agents)
        wait_for_spares(repo)
        return took

    ours = (*bench.ramet, "batch", "*.task", "--command", "claude: Do", "--setup", "none", "-y")
    theirs = (ralphy, "--yaml", "tasks.yaml", "--parallel", "--fast")
    pairs = [(seconds(*ours), seconds(*theirs)) for _ in range(rounds)]
    ramet, peer = map(median, zip(*pairs, strict=True))
    work = f"`batch`, {agents} instant agents, 4 at a time, medium, cold"
    return faster(work, ramet, peer, "`ralphy --parallel`", 3)


def _program(path: Path, script: str) -> None:
    path.write_text(script)
    path.chmod(0o755)


def _script(bench: Bench, repo: Path, items: int) -> float:
    (repo.parent / "item.sh").write_text(_SCRIPT)
    seconds = bench.time(["sh", "-c", f"seq {items} | xargs -P4 -n1 sh ../item.sh"], repo)
    _require_landed(repo, items)
    return seconds


def _ramet(
    bench: Bench, repo: Path, items: int, env: dict[str, str] | None = None
) -> tuple[float, float]:
    steps = [{"shell": f"n=${{item}}; {_WORK}"}]
    phase = {"input": f"seq {items}", "max_parallel": _PARALLEL, "agent_template": steps}
    measured = _run(bench, repo, {"name": "map", "mode": "mapreduce", "map": phase}, env)
    _require_landed(repo, items)
    return measured


def _printing(bench: Bench, repo: Path, size: str) -> float:
    steps = [{"shell": f"yes 'a line of output' | head -c {size}; sleep 0.5"}]
    return _run(bench, repo, steps)[1]


def _run(
    bench: Bench, repo: Path, workflow: object, env: dict[str, str] | None = None
) -> tuple[float, float]:
    """The seconds that the run takes, and the most megabytes that Ramet's own process holds."""
    (repo.parent / "workflow.yml").write_text(json.dumps(workflow))
    log, peak, started = repo.parent / "run.log", 0, time.perf_counter()
    argv, env = [*bench.ramet, "run", "../workflow.yml", "-y"], bench.env | (env or {})
    with (
        log.open("wb") as output,
        psutil.Popen(
            argv, cwd=repo, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        ) as run,
    ):
        while run.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, run.memory_info().rss)
            time.sleep(0.02)
    if run.returncode:
        raise RuntimeError(f"The run in {repo} failed: {log.read_text()[-2000:]}")
    seconds = time.perf_counter() - started
    wait_for_spares(repo)
    return seconds, peak / 1e6


def _require_landed(repo: Path, items: int) -> None:
    if (landed := len(list(repo.glob("item-*.txt")))) != items:
        raise RuntimeError(f"Only {landed} of {items} items landed in {repo}.")
