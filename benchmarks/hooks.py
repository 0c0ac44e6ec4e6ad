"""What the hook that warns of collisions adds to an agent's tool call."""

import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.harness import Bench, Result
from ramet.agents.catalogue import find_agent
from ramet.agents.warnings import warning_hooks, warning_of_collisions
from ramet.project import Project

WORKTREES = 8
CALLS = 40
MOST_SECONDS = 0.1


def measure(bench: Bench) -> Iterator[Result]:
    repository = bench.clone("medium", "warnings")
    names = bench.run(["git", "ls-files", "*/db/models/[a-z]*.py"], repository).stdout.split()
    trees = []
    for index in range(WORKTREES):
        made = bench.run([*bench.ramet, "new", f"w{index}", "--setup", "none"], repository)
        trees.append(Path(made.stdout.strip()))
        for name in names[index : index + 5]:
            _append(trees[-1] / name, f"w{index}")
    bench.settle(*trees)
    project = Project(repository)
    git_dir = Path(bench.run(["git", "rev-parse", "--absolute-git-dir"], trees[0]).stdout.strip())
    [hook] = warning_hooks(project, git_dir)["PostToolUse"]

    def call(command: str) -> tuple[float, bytes]:
        started = time.perf_counter()
        done = subprocess.run(command, shell=True, input=b"{}", capture_output=True, check=True)
        return time.perf_counter() - started, done.stdout

    hooked, bare = [], []
    with warning_of_collisions(project, find_agent(project.settings, "claude"), git_dir):
        for number in range(CALLS):
            _append(trees[0] / names[number % 8], f"call {number}")
            hooked.append(call(hook))
            bare.append(call("cat >/dev/null"))
            time.sleep(0.3)  # The model's turn.
    if not any(output for _, output in hooked):
        raise RuntimeError("The hook gave no warning.")
    ours, baseline = (median(seconds for seconds, _ in calls) for calls in (hooked, bare))
    yield Result(
        f"warning hook, {WORKTREES} worktrees of the medium repository",
        ours,
        baseline,
        "a hook that does nothing",
        "under 100 ms",
        ours < MOST_SECONDS,
    )


def _append(file: Path, who: str) -> None:
    with file.open("a") as handle:
        handle.write(f"# Edited by {who}\n")
