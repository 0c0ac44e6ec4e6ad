"""A plan whose agents only wait, beside the shortest schedule that its graph allows."""

import json
import random
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Bench, Result

_WIDTH, _SECONDS = 8, 3
_AGENT = f'sleep {_SECONDS}; echo done > "task-$RAMET_TASK_ID.txt"'


def measure(bench: Bench) -> Iterator[Result]:
    layers = 2 if bench.quick else 25
    repo, tasks = bench.clone("medium", "plan"), _graph(layers)
    (repo.parent / "tasks.json").write_text(json.dumps({"tasks": tasks}))
    config = Path(bench.env["HOME"], ".config/ramet/config.toml")
    config.parent.mkdir(parents=True, exist_ok=True)
    config.write_text(f"[agents]\nwaiter = {json.dumps(['sh', '-c', _AGENT])}\n")
    flags = ["--agent", "waiter", "--parallel", str(_WIDTH), "--setup", "none", "-y"]
    seconds = bench.time([*bench.ramet, "plan", "../tasks.json", *flags], repo)
    if (landed := len(list(repo.glob("task-*.txt")))) != len(tasks):
        raise RuntimeError(f"Only {landed} of {len(tasks)} tasks landed in {repo}.")
    ideal = layers * _SECONDS
    work = f"Plan, {len(tasks)} tasks of {_SECONDS} s, {_WIDTH} at a time, medium, cold"
    met = seconds <= 1.15 * ideal
    yield Result(work, seconds, ideal, "the ideal schedule", "at most 1.15× as long", met)


def _graph(layers: int) -> list[dict[str, object]]:
    """Each task needs up to three of the layer before, so no schedule beats one round a layer."""
    chance = random.Random(1)

    def needs(number: int) -> list[int]:
        before = range(number // _WIDTH * _WIDTH - _WIDTH, number // _WIDTH * _WIDTH)
        return chance.sample(before, chance.randint(1, 3)) if number >= _WIDTH else []

    return [
        {"id": number, "title": "Wait", "status": "pending", "dependencies": needs(number)}
        for number in range(layers * _WIDTH)
    ]
