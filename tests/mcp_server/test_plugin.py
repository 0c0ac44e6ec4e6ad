"""The plugin's files, and real agent programs that load it against the scripted model."""

import json
import re
import tomllib
from pathlib import Path

import pytest

from ramet.mcp.server import TOOLS
from ramet.version import __version__
from support.model_server import agent_program, run_offline, tool_results, user_text
from support.repos import SOURCE_ROOT, Checkout

PLUGIN = SOURCE_ROOT / "src/ramet/mcp/plugin"
PREFIX = "mcp__plugin_ramet_worktree__"


@pytest.fixture
def claude(repo, tmp_path):
    def run(*arguments, prompt="", turns=()):
        argv = [agent_program("claude"), *arguments]
        script = [{"turns": list(turns)}]
        done = run_offline(argv, cwd=repo.path, scratch=tmp_path, script=script, stdin=prompt)
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    return run


def test_the_commands_cover_the_tools_and_allow_those_that_they_name(repo):
    named = set()
    for file in PLUGIN.glob("commands/*.md"):
        _, front, body = file.read_text().split("---\n")
        tools = set(re.findall(r"[Cc]all\s+`(worktree_\w+)`", body))
        assert tools == set(re.findall(f"{PREFIX}(\\w+)", front)), file.name
        assert f"`/ramet:{file.stem}`" in (SOURCE_ROOT / "docs/mcp.md").read_text()
        named |= tools
    assert named == {tool.__name__ for tool in TOOLS}
    start, create = ((PLUGIN / f"commands/{it}.md").read_text() for it in ("start", "create"))
    assert start.partition("argument-hint")[2] == create.partition("argument-hint")[2]
    assert json.loads((PLUGIN / ".claude-plugin/plugin.json").read_text())["version"] == __version__
    assert repo.ramet("mcp", "--plugin-path").stdout == f"{PLUGIN}\n"


@pytest.mark.parametrize("target", [PLUGIN, SOURCE_ROOT], ids=["plugin", "marketplace"])
def test_strict_validation(claude, target):
    assert "Validation passed" in claude("plugin", "validate", "--strict", target).stdout


def test_installed_from_the_marketplace_its_command_creates_a_worktree(repo, claude):
    repo.commit({"go.mod": "module a\n"})
    claude("plugin", "marketplace", "add", SOURCE_ROOT)
    claude("plugin", "install", "ramet@ramet")
    turns = [
        {"tool": f"{PREFIX}worktree_start", "input": {"feature_name": "login"}},
        {"tool": f"{PREFIX}worktree_detect_ecosystems", "input": {"worktree_path": "login"}},
    ]
    # No tool is allowed here, so the command's own list has to allow them.
    done = claude("-p", "--permission-mode", "dontAsk", prompt="/ramet:start login", turns=turns)
    assert "Arguments: login" in user_text(done.requests[-1])
    started, detected = tool_results(done.requests[-1])
    assert "setup_mode" in started and "go mod download" in detected
    [record] = repo.ramet_json("ls")
    assert record["path"] in started and Checkout(record["path"]).head == repo.head


def test_the_worktree_flag_uses_ramet(repo, claude):
    repo.commit({".gitignore": ".env\n"})
    repo.write({".env": "A=1"})
    options = ("-p", "--plugin-dir", PLUGIN, "--worktree", "fix")
    options += ("--allowedTools", "Bash,ExitWorktree")
    collect = f"(cd / && ramet gc -p {repo.path})"

    done = claude(*options, prompt="go", turns=[{"shell": f"{collect}; pwd; cat .env"}])
    [record] = repo.ramet_json("ls")
    assert (record["name"], record["kind"]) == ("fix", "agent")
    assert f"{record['path']}\\nA=1" in tool_results(done.requests[-1])[0]

    # The first agent has ended, and gc must still leave the tree to the second.
    leave = {"tool": "ExitWorktree", "input": {"action": "remove", "discard_changes": True}}
    claude(*options, prompt="go", turns=[{"shell": f"{collect}; echo draft >draft.txt"}, leave])
    assert not Path(record["path"]).exists() and repo.branches == ["main"]
    assert Checkout(repo.ramet("restore", "fix").stdout.strip()).read("draft.txt") == "draft\n"


def settings_in_the_manual(agent):
    manual = (SOURCE_ROOT / "docs/mcp.md").read_text()
    return re.search(rf"\*\*{agent}\*\*.*?```\w+\n(.*?)```", manual, re.S)[1]


def test_the_manuals_settings_give_codex_the_tools(repo, tmp_path):
    table = tomllib.loads(settings_in_the_manual("Codex"))["mcp_servers"]["worktree"]
    # On a busy machine, the first turn has to wait for the server.
    table |= {"required": True, "startup_timeout_sec": 120}
    options = [f"-cmcp_servers.worktree.{key}={json.dumps(it)}" for key, it in table.items()]
    argv = [agent_program("codex"), "exec", *options, "-"]
    done = run_offline(argv, cwd=repo.path, scratch=tmp_path, stdin="go")
    offered = json.dumps(done.requests[0]["tools"])
    assert all(tool.__name__ in offered for tool in TOOLS)


def test_the_manuals_settings_let_gemini_create_a_worktree(repo, tmp_path):
    repo.write({".gemini/settings.json": settings_in_the_manual("Gemini CLI")})
    turn = {"tool": "mcp_worktree_worktree_start", "input": {"feature_name": "a"}}
    done = run_offline(
        [agent_program("gemini"), "-p", "go", "--approval-mode", "yolo"],
        cwd=repo.path,
        scratch=tmp_path,
        script=[{"turns": [turn]}],
        env={"GEMINI_CLI_TRUST_WORKSPACE": "true"},
    )
    assert [record["name"] for record in repo.ramet_json("ls")] == ["a"], done.stderr
