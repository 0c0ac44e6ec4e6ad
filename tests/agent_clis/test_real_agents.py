"""The agents' real programs, against the scripted model."""

import json
import sys
import time

import pytest

from support import agent_driver
from support.model_server import (
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    agent_program,
    run_offline,
    tool_results,
    user_text,
)
from support.repos import Checkout

BOTH = pytest.mark.parametrize("name", ["claude", "codex"])
COMMITS = {"turns": [{"shell": "echo hi >new.txt && git add -A && git commit -qm 'Add it'"}]}
AIDER_EDITS = {
    "when": "Add a file",
    "turns": [{"text": "new.txt\n```\n<<<<<<< SEARCH\n=======\nhi\n>>>>>>> REPLACE\n```\n"}],
}
MEGABYTE_PROMPT = "Add a file\n" + "nineteen characters\n" * 50_000 + "The end"


@pytest.fixture
def run(tree, tmp_path):
    def run(name, script, prompt="Add a file", env=None, root=True, cwd=None, **options):
        agent_program(name)
        done = run_offline(
            [sys.executable, "-I", agent_driver.__file__, name, json.dumps(options)],
            cwd=cwd or tree.path, scratch=tmp_path, script=script, stdin=prompt, env=env, root=root,
        )  # fmt: skip
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout), done.requests

    return run


@BOTH
@pytest.mark.parametrize("root", [True, False])
def test_it_commits_unattended_from_a_megabyte_prompt(run, tree, name, root):
    result, requests = run(name, [COMMITS], MEGABYTE_PROMPT, root=root)
    assert (result["ok"], result["text"]) == (True, "Done"), result
    assert tree.git("log", "-1", "--format=%s") == "Add it", tool_results(requests[-1])
    assert MEGABYTE_PROMPT in user_text(requests[0])
    assert "git commit" in result["activity"][0]
    usage = result["usage"]
    assert (usage["input_tokens"], usage["output_tokens"]) == (2 * INPUT_TOKENS, 2 * OUTPUT_TOKENS)
    assert bool(usage["cost_usd"]) == (name == "claude")


@pytest.mark.usefixtures("bubblewrap")
@pytest.mark.parametrize("name", ["gemini", "opencode", "aider"])
def test_the_others_commit_in_the_sandbox(run, tree, name):
    script = [AIDER_EDITS if name == "aider" else COMMITS]
    result, requests = run(name, script, MEGABYTE_PROMPT, sandbox=True)
    assert result["ok"], result
    assert (tree.git("show", "HEAD:new.txt"), tree.git("status", "--porcelain")) == ("hi", "")
    assert any(MEGABYTE_PROMPT in user_text(request) for request in requests)
    assert result["usage"]["input_tokens"] >= INPUT_TOKENS


@pytest.mark.usefixtures("bubblewrap")
@pytest.mark.parametrize(("name", "sandbox"), [("claude", True), ("codex", True), ("codex", False)])
def test_a_sandbox_lets_it_commit_and_no_more(run, repo, tree, name, sandbox):
    strays = {"shell": f"touch {repo.path}/stray; git config user.name Stray; git branch stray"}
    result, requests = run(name, [{"turns": [strays, *COMMITS["turns"]]}], sandbox=sandbox)
    assert result["ok"], result
    assert tool_results(requests[-1])[0].count("Read-only file system") == 3
    assert tree.git("log", "-1", "--format=%s by %an") == "Add it by Test"
    assert (repo.git("status", "--porcelain"), repo.branches) == ("", ["main", tree.branch])


@pytest.mark.parametrize("name", ["claude", "codex", "gemini", "opencode", "aider"])
def test_a_conversation_goes_on_by_its_id(run, repo, tmp_path, name):
    first, _ = run(name, [], "Remember the walrus")
    cwd = None
    if name in ("claude", "codex"):
        repo.git("worktree", "add", "-d", cwd := tmp_path / "elsewhere")
    script = [{"turns": [{"shell": "touch here"}]}] if cwd else []
    second, requests = run(
        name, script, "Unused", cwd=cwd, conversation=first["conversation"], follow_up="And now?"
    )
    assert second["ok"] and not second["messages"], second
    assert second["conversation"]["id"] == first["conversation"]["id"]
    said = user_text(requests[-1])
    assert "Remember the walrus" in said and "And now?" in said and "Unused" not in said
    assert second["usage"]["input_tokens"] == INPUT_TOKENS * (2 if cwd else 1)
    if cwd:
        assert (cwd / "here").exists()
    if name == "claude":
        assert second["usage"]["cost_usd"] == pytest.approx(2 * first["usage"]["cost_usd"])


@pytest.mark.parametrize("name", ["claude", "codex", "gemini", "opencode"])
def test_a_lost_conversation_starts_anew_with_the_whole_prompt(run, name):
    identifier = "ses_0" if name == "opencode" else "0a0a0a0a-0a0a-4a0a-8a0a-0a0a0a0a0a0a"
    lost = {"agent": name, "id": identifier}
    result, requests = run(name, [], "The whole task", conversation=lost, follow_up="Go on")
    assert result["ok"] and "starts anew" in result["messages"][0], result
    assert "The whole task" in user_text(requests[-1])
    assert result["conversation"]["id"] != identifier


@BOTH
def test_a_rate_limit_is_waited_out(run, tree, name):
    result, _ = run(name, [{"status": 429, "times": 1}, COMMITS])
    assert result["ok"] and "rate limited" in result["messages"][0]
    assert tree.git("show", "HEAD:new.txt") == "hi"


@BOTH
def test_a_used_up_plan_gives_its_reset_time(run, name):
    reset = int(time.time()) + 3 * 86400
    unified = {"status": "rejected", "reset": reset, "representative-claim": "seven_day"}
    rule = {"status": 429, "type": "usage_limit_reached", "fields": {"resets_at": reset}}
    rule["headers"] = {f"anthropic-ratelimit-unified-{key}": it for key, it in unified.items()}
    subscriber = {"ANTHROPIC_API_KEY": "", "CLAUDE_CODE_OAUTH_TOKEN": "made-up-token"}
    result, _ = run(name, [rule], env=subscriber)
    assert 0 <= result["resets_at"] - reset < 60 and not result["messages"], result


@BOTH
def test_a_rejected_key_stops_it_at_once(run, name):
    result, requests = run(name, [{"status": 401}], env={"CLAUDE_CODE_MAX_RETRIES": "10"})
    assert "401" in result["unavailable"]
    assert len(requests) < 8


def test_claude_exits_cleanly_after_a_denial_and_still_fails(run, tmp_path):
    settings = {"permissions": {"deny": ["Bash(git commit *)"]}}
    Checkout(tmp_path).write({"trees/a/.claude/settings.json": json.dumps(settings)})
    result, _ = run("claude", [COMMITS])
    assert (result["ok"], result["exit_code"]) == (False, 0)
    assert "permission was denied" in result["error"]


def test_claude_stops_itself_at_the_budget(run):
    result, requests = run("claude", [{"turns": [{"shell": "true"}] * 9}], max_cost=1e-6)
    assert (result["ok"], result["over_budget"], len(requests)) == (False, True, 1)
