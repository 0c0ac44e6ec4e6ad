import asyncio
import json
import os
import subprocess
import sys

import mcp

from support.collector import Collector
from support.repos import RAMET
from support.serving import KEY, Api, serve_command

IDENTITY = "path branch id run_id task"
ATTRIBUTES = {
    "add": f"{IDENTITY} detach no_checkout short_sha locked",
    "list": "root repo_root list.count",
    "remove": f"{IDENTITY} force locked short_sha head",
    "lock": f"{IDENTITY} reason locked",
    "unlock": f"{IDENTITY} locked_before locked",
    "prune": "root expire before_count after_count removed_count",
    "repair": "root",
}
AGENT_START = {"type": "system", "subtype": "init", "model": "scripted-model"}
AGENT_RESULT = {
    "type": "result",
    "subtype": "success",
    "is_error": False,
    "result": "Done.",
    "total_cost_usd": 0.25,
    "usage": {"input_tokens": 100, "output_tokens": 20, "cache_read_input_tokens": 7},
}
WORKFLOW = """\
name: letters
mode: mapreduce
setup:
  - shell: echo '["a", "b"]' > items.json
map:
  input: items.json
  json_path: "$[*]"
  max_parallel: 2
  agent_template:
    - claude: Look at ${item}
reduce:
  - shell: "true"
"""


def assert_one_whole_life(collector):
    for operation, names in ATTRIBUTES.items():
        [span] = collector.named(f"git.worktree.{operation}")
        assert span.attributes.keys() >= {f"worktree.{name}" for name in names.split()}, operation
        assert span.attributes["duration_ms"] > 0 and not span.failed
    assert collector.named("git.worktree.list")[0].attributes["worktree.list.count"] == 1
    points = {point.name: point for point in collector.points}
    labels = {"worktree.branch": "wt/job/t", "worktree.locked": False}
    for name, label in (("create", "detached"), ("remove", "force")):
        point = points[f"worktree_{name}_duration_ms"]
        assert (point.kind, point.unit) == ("histogram", "ms") and point.value > 0
        assert point.attributes == {**labels, f"worktree.{label}": False}
    active = points["worktrees_active"]
    assert (active.kind, active.unit, active.attributes) == ("sum", "1", {})


def test_the_command_line_with_magsags_switches(repo):
    with Collector() as collector:
        env = {
            "MAGSAG_OTEL_TRACING_ENABLED": "true",
            "MAGSAG_OTEL_METRICS_ENABLED": "true",
            "MAGSAG_OTLP_ENDPOINT": collector.url,
            "RAMET_OTEL_FLUSH_SECONDS": "60",
        }
        for command in (
            "new job --task t",
            "ls",
            "lock job --reason r",
            "unlock job",
            "rm job",
            "repair",
        ):
            repo.ramet(*command.split(), env=env)
    assert_one_whole_life(collector)
    assert [it.value for it in collector.points if it.name == "worktrees_active"] == [1, -1]
    assert {span.resource["service.name"] for span in collector.spans} == {"magsag"}


def test_http_joins_the_callers_trace_and_delivers_when_terminated(repo):
    with (
        Collector() as collector,
        serve_command(repo.path, env={**collector.env, "RAMET_API_KEY": KEY}) as server,
        Api(server.address.url) as api,
    ):
        api.headers["traceparent"] = f"00-{'a' * 32}-{'b' * 16}-01"
        api.create("job")
        api.names()
        api.get("/worktrees", headers={"X-Ramet-Untraced": "1"})
        api.post("/worktrees/job/lock", json={"reason": "r"})
        api.post("/worktrees/job/unlock")
        api.delete("/worktrees/job")
        api.post("/worktrees/repair")
    assert_one_whole_life(collector)
    assert {span.trace for span in collector.spans} == {"a" * 32}


def test_mcp_and_python(repo):
    async def list_through_mcp(env):
        command = mcp.StdioServerParameters(
            command=RAMET[0], args=[*RAMET[1:], "mcp"], cwd=repo.path, env=env
        )
        async with mcp.Client(command) as client:
            await client.call_tool("worktree_list", {})
            while not collector.named("git.worktree.list"):
                await asyncio.sleep(0.02)

    program = (
        "from ramet.project import Project; from ramet.worktrees.create import *;"
        "create_worktree(Project(), NewRequest('job'))"
    )
    with Collector() as collector:
        env = {**os.environ, **collector.env, "OTEL_BSP_SCHEDULE_DELAY": "20"}
        subprocess.run([sys.executable, "-c", program], cwd=repo.path, env=env, check=True)
        asyncio.run(asyncio.wait_for(list_through_mcp(env), 120))
    assert [span.name for span in collector.spans] == ["git.worktree.add", "git.worktree.list"]


def test_a_run_is_one_trace_with_tokens_and_cost_on_its_agent_steps(repo, tmp_path):
    agent = tmp_path / "bin/claude"
    agent.parent.mkdir()
    events = "\n".join(map(json.dumps, (AGENT_START, AGENT_RESULT)))
    agent.write_text(f"#!/bin/sh\ncat > /dev/null\necho '{events}'\n")
    agent.chmod(0o755)
    repo.commit({"map.yml": WORKFLOW})
    with Collector() as langfuse:
        env = {
            "PATH": f"{agent.parent}{os.pathsep}{os.environ['PATH']}",
            "LANGFUSE_HOST": langfuse.url,
            "LANGFUSE_PUBLIC_KEY": "pk",
            "LANGFUSE_SECRET_KEY": "sk",
            "RAMET_OTEL_FLUSH_SECONDS": "60",
        }
        result = repo.ramet_json("run", "map.yml", "-y", env=env)
    by_id = {span.id: span for span in langfuse.spans}

    def lineage(span):
        return [*lineage(by_id[span.parent]), span.name] if span.parent else [span.name]

    [run] = langfuse.named("ramet.run")
    assert {span.trace for span in langfuse.spans} == {run.trace}
    assert (run.attributes["ramet.run.id"], run.attributes["ramet.cost_usd"]) == (result["id"], 0.5)
    phases = [span.attributes["ramet.phase"] for span in langfuse.named("ramet.phase")]
    assert phases[:3] == ["setup", "map", "reduce"]
    paid = [span for span in langfuse.spans if "gen_ai.usage.cost" in span.attributes]
    assert [lineage(it) for it in paid] == [
        ["ramet.run", "ramet.phase", "ramet.item", "ramet.step", "ramet.agent"]
    ] * 2
    step = paid[0].attributes
    assert (step["gen_ai.usage.output_tokens"], step["gen_ai.usage.cost"]) == (20, 0.25)
    assert step["langfuse.observation.model.name"] == "scripted-model"
    assert json.loads(step["langfuse.observation.cost_details"]) == {"total": 0.25}
    usage = json.loads(step["langfuse.observation.usage_details"])
    assert usage == {"input": 100, "output": 20, "cache_read_input_tokens": 7}
