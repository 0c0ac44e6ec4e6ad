"""Started agents: how fast `start` returns, how soon a state shows, and what idle ones cost."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import psutil

from benchmarks.harness import Bench, Result

# Draws Claude Code's input box and title, runs its hooks, and notes when each turn ends.
_STAND_IN = """
import json, subprocess, sys, time

hooks = json.loads(sys.argv[sys.argv.index("--settings") + 1])["hooks"]

def fire(name):
    event = json.dumps({"hook_event_name": name, "session_id": "one"}).encode()
    for hook in hooks[name][0]["hooks"]:
        subprocess.run(hook["command"], shell=True, input=event)

while True:
    print("\\033]0;✳\\007\\033[2J\\033[H────\\n> ", end="", flush=True)
    input()
    print("\\033]0;◐\\007Working", flush=True)
    fire("UserPromptSubmit")
    time.sleep(1)
    with open("ended", "w") as file:
        file.write(str(time.time()))
    fire("Stop")
"""


def measure(bench: Bench) -> Iterator[Result]:
    agents = 2 if bench.quick else 8
    repository = bench.clone("medium", "agents")
    program = repository.with_name("claude")
    program.write_text(f"#!{sys.executable}{_STAND_IN}", encoding="utf-8")
    program.chmod(0o755)
    (repository / ".ramet.toml").write_text(f'agents.claude = ["{program}"]\nsetup = "none"\n')
    bench.run([*bench.ramet, "trust"], repository)
    bench.run([*bench.ramet, "pool", "fill", str(agents)], repository)
    bench.settle(repository)
    names = [f"a{number}" for number in range(agents)]
    try:
        start = median(bench.time([*bench.ramet, "start", it], repository) for it in names)
        yield Result("`start`, medium repository", start, None, "", "within 1 s", start <= 1)
        bench.run([*bench.ramet, "wait", *names], repository)
        delay = median(_delays(bench, repository, names[0]))
        work = "From the end of a turn to `done` in `ls --watch`"
        yield Result(work, delay, None, "", "within 1 s", delay <= 1)
        share = _idle_share(bench, repository)
        work = f"{agents} idle agents: their keepers and tmux servers"
        yield Result(work, share, None, "", "under 1%", share < 1, "% of a core")
    finally:
        for name in names:
            subprocess.run(
                [*bench.ramet, "stop", name], cwd=repository, env=bench.env, capture_output=True
            )


def _delays(bench: Bench, repository: Path, name: str) -> list[float]:
    command, delays = [*bench.ramet, "ls", "--watch", "--json"], []
    with subprocess.Popen(command, cwd=repository, env=bench.env, stdout=subprocess.PIPE) as watch:
        assert watch.stdout
        views = (it for line in watch.stdout for it in json.loads(line) if it["name"] == name)
        try:
            ended = Path(next(views)["path"], "ended")
            for _ in range(bench.repeats):
                bench.run([*bench.ramet, "send", name, "Go on"], repository)
                for state in ("working", "done"):
                    next(it for it in views if it["agent"]["state"] == state)
                delays.append(time.time() - float(ended.read_text()))
        finally:
            watch.terminate()
    return delays


def _idle_share(bench: Bench, repository: Path) -> float:
    """All processes of the tmux servers but the agents, with the children that have ended."""
    processes = []
    for worktree in json.loads(bench.run([*bench.ramet, "ls", "--json"], repository).stdout):
        ask = ["tmux", "-S", worktree["agent"]["socket"], "display-message", "-p", "#{pid}"]
        server = psutil.Process(int(bench.run(ask, repository).stdout))
        processes += [server, *server.children()]

    def used() -> float:
        return sum(sum(process.cpu_times()[:4]) for process in processes)

    time.sleep(5)
    seconds, before = 2 if bench.quick else 30, used()
    time.sleep(seconds)
    return 100 * (used() - before) / seconds
