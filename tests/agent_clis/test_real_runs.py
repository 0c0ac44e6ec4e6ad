"""Whole runs with the real Claude Code and Codex, against the scripted model."""

import json
import time

import pytest

from support.model_server import agent_program, run_offline, user_text
from support.repos import RAMET


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_a_paused_run_and_its_kept_worktree_go_on_in_one_conversation(repo, tmp_path, name):
    agent_program(name)
    subscriber = {"ANTHROPIC_API_KEY": "", "CLAUDE_CODE_OAUTH_TOKEN": "made-up-token"}

    def ramet(*args, script=()):
        argv = [*RAMET, *args, "--json"]
        done = run_offline(argv, cwd=repo.path, scratch=tmp_path, script=script, env=subscriber)
        assert done.stdout, done.stderr
        return json.loads(done.stdout), done.requests

    reset = int(time.time()) + 7200
    unified = {"status": "rejected", "reset": reset, "representative-claim": "five_hour"}
    used_up = {"status": 429, "type": "usage_limit_reached", "fields": {"resets_at": reset}}
    used_up["headers"] = {f"anthropic-ratelimit-unified-{key}": it for key, it in unified.items()}
    half = {"times": 1, "turns": [{"shell": "echo the-walrus | tee half.txt"}]}
    run, _ = ramet("exec", "--agent", name, "agent: Mend the roof", script=[half, used_up])
    assert (run["status"], bool(run["resets_at"])) == ("paused", True), run

    run, requests = ramet("resume")
    assert (run["status"], run["ending"]) == ("completed", "kept"), run
    assert "the-walrus" in json.dumps(requests[-1])
    assert repo.git("show", f"{run['branch']}:half.txt") == "the-walrus"

    _, requests = ramet("send", run["worktree_name"], "Now the gutter", "--wait")
    assert "Mend the roof" in user_text(requests[-1]) and "the gutter" in user_text(requests[-1])
