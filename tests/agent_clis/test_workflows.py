"""Agents and the sandbox as `ramet run` uses them."""

import json

import pytest

from support.agents import CLAUDE_DONE, calls, prints
from support.model_server import INPUT_TOKENS, agent_program, run_offline
from support.repos import RAMET, Checkout

NAMES = ["ash", "elm", "oak"]
MAP = """\
name: plant
mode: mapreduce
map:
  input: items.json
  max_parallel: {parallel}
  agent_template:
    - claude: Plant ${{item.name}}
      commit_required: true
"""
PLANTS = {
    "when": r"Plant (\w+)",
    "turns": [{"shell": "echo grown ><1>.txt && git add -A && git commit -qm 'Add <1>'"}],
}
COMMITS = 'echo grown >"$(cut -d" " -f2 "$here/stdin").txt"; git add -A; git commit -qm Plant'


@pytest.fixture
def grove(repo):
    items = json.dumps([{"name": name} for name in NAMES])
    files = {"map.yml": MAP.format(parallel=3), "serial.yml": MAP.format(parallel=1)}
    repo.commit({"items.json": items, **files})
    return repo


@pytest.fixture
def configure(home):
    def configure(command):
        table = f"[agents]\nmine = {json.dumps(list(map(str, command)))}\n"
        Checkout(home).write({".config/ramet/config.toml": table})

    return configure


def planted(repo):
    return sorted(path.stem for path in repo.path.glob("*.txt"))


@pytest.mark.parametrize("flags", [[], ["--sandbox"]], ids=["plain", "sandbox"])
@pytest.mark.parametrize("name", ["claude", "codex"])
def test_a_real_agent_completes_a_map(grove, tmp_path, name, flags, request):
    agent_program(name)
    if flags:
        request.getfixturevalue("bubblewrap")
    done = run_offline(
        [*RAMET, "run", "map.yml", "-y", "--json", "--agent", name, *flags],
        cwd=grove.path, scratch=tmp_path, script=[PLANTS],
    )  # fmt: skip
    assert done.returncode == 0, done.stderr
    run = json.loads(done.stdout)
    assert run["merged"] and (run["items"]["successful"], run["items"]["failed"]) == (3, 0)
    assert planted(grove) == NAMES
    assert {f"Add {one}" for one in NAMES} <= set(grove.git("log", "--format=%s").splitlines())
    assert run["usage"]["input_tokens"] == len(done.requests) * INPUT_TOKENS
    assert "Outside the worktree" not in done.stderr
    assert (grove.branches, grove.git("status", "--porcelain")) == (["main"], "")


def test_a_rejected_key_stops_the_map_until_it_is_resumed(grove, program, configure):
    rejected = CLAUDE_DONE | {"is_error": True, "result": "Invalid API key"}
    agent = program("claude", prints(rejected), prints(CLAUDE_DONE, then=COMMITS))
    configure([agent])
    done = grove.ramet("run", "serial.yml", "-y", "--agent", "mine", code=1)
    assert "Invalid API key" in done.stderr and calls(agent) == 1
    grove.ramet("resume", "-y")
    assert planted(grove) == NAMES


def test_a_missing_program_refuses_the_run(grove, configure):
    configure(["no-such-agent"])
    assert "not installed" in grove.ramet("run", "map.yml", "--agent", "mine", code=1).stderr
    assert grove.branches == ["main"]


def test_the_cost_limit_stops_a_run_that_can_be_resumed(grove, program, configure):
    agent = program("claude", prints(CLAUDE_DONE | {"total_cost_usd": 0.75}, then=COMMITS))
    configure([agent])
    run = grove.ramet_json("run", "serial.yml", "-y", "--agent", "mine", "--max-cost", "1", code=1)
    assert (calls(agent), run["usage"]["cost_usd"], run["merged"]) == (2, 1.5, False)
    run = grove.ramet_json("resume", "-y", "--max-cost", "5")
    assert (calls(agent), run["usage"]["cost_usd"], planted(grove)) == (3, 2.25, NAMES)


@pytest.mark.usefixtures("bubblewrap")
def test_straying_is_reported_and_the_sandbox_prevents_it(repo, configure):
    script = f"echo x >>{repo.path}/README.md; git config stray.key 1; echo work >work.txt"
    configure(["sh", "-c", script])
    repo.commit({"one.yml": "- agent: Work\n"})
    done = repo.ramet("run", "one.yml", "--agent", "mine", "-y", "--sandbox")
    assert "Outside the worktree" not in done.stderr
    assert (repo.read("README.md"), repo.read("work.txt")) == ("hello\n", "work\n")
    done = repo.ramet("run", "one.yml", "--agent", "mine")
    assert "config changed: stray.key" in done.stderr
    assert "checkout changed: README.md" in done.stderr


@pytest.mark.usefixtures("bubblewrap")
def test_sandboxed_steps_cannot_change_ramets_records_or_write_outside(repo):
    outside = repo.path / "README.md"
    steps = [
        {"shell": 'cd "$(git rev-parse --git-dir)"; test -s ramet-id && ! touch ramet-id'},
        {"shell": f"ln -s {outside} link"},
        {"write_file": {"path": "link", "content": "overwritten"}},
    ]
    repo.commit({"steps.yml": json.dumps(steps)})
    stderr = repo.ramet("run", "steps.yml", "--sandbox", code=1).stderr
    assert "Will not write" in stderr, stderr
    assert outside.read_text() == "hello\n"
