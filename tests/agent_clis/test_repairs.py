"""A real agent mends what the gate refused, in the conversation that wrote it."""

import json

from support.model_server import agent_program, run_offline, tool_results, user_text
from support.repos import RAMET

SCRIPT = [
    # The turn that follows one tool result. Only a continued conversation has that result.
    {"when": "could not land", "turns": [{"text": "Lost"}, {"shell": "echo right >answer.txt"}]},
    {"turns": [{"shell": "echo wrong >answer.txt; echo first-turn"}]},
]


def test_claude_code_repairs_a_failed_gate_within_one_conversation(repo, tmp_path):
    agent_program("claude")
    repo.commit({"todo.md": "- [ ] Write the answer\n", "answer.txt": "none\n"})
    gate = "if grep -q wrong answer.txt; then echo expected $((6 * 7)); exit 1; fi"
    done = run_offline(
        [*RAMET, "plan", "todo.md", "--gate", gate, "--repairs", "1", "-y", "--json"],
        cwd=repo.path, scratch=tmp_path, script=SCRIPT,
    )  # fmt: skip

    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["merged"] and repo.read("answer.txt") == "right\n"
    last = done.requests[-1]
    assert "expected 42" in user_text(last) and "first-turn" in tool_results(last)[0]
    assert user_text(last).count("Your task, from the plan") == 1
    assert len(list(tmp_path.glob("agent-home/.claude/projects/*/*.jsonl"))) == 1
