"""The agents' real interfaces in real tmux, against the scripted model."""

import sys

import pytest

from support import live_agents
from support.model_server import agent_program, run_offline
from support.repos import require

BOTH = pytest.mark.parametrize("agent", ["claude", "codex"])


@pytest.fixture
def play(repo, tmp_path, sockets):
    def play(scenario, agent, root=True):
        require("tmux")
        agent_program(agent)
        done = run_offline(
            [sys.executable, "-I", live_agents.__file__, scenario, agent],
            cwd=repo.path, scratch=tmp_path, script=live_agents.script(agent), root=root,
            env={"AIDER_CHECK_UPDATE": "false", "AIDER_ANALYTICS": "false",
                 "AIDER_SHOW_RELEASE_NOTES": "false", "TMUX_TMPDIR": sockets},
            timeout=600,
        )  # fmt: skip
        assert done.returncode == 0, done.stderr

    return play


@pytest.mark.parametrize(("agent", "root"), [("claude", False), ("codex", True)])
def test_the_daily_loop(play, agent, root):
    play("daily_loop", agent, root)


@BOTH
def test_the_state_is_right_after_a_denial_escape_an_error_and_a_kill(play, agent):
    play("mishaps", agent)


@BOTH
def test_a_trust_dialog_is_left_to_the_user(play, agent):
    play("untrusted_folder", agent)


@BOTH
def test_a_headless_conversation_goes_on_in_the_foreground(play, agent):
    play("headless", agent)


@pytest.mark.usefixtures("bubblewrap")
@BOTH
def test_hooks_report_from_the_sandbox(play, agent):
    play("sandbox", agent)


@pytest.mark.parametrize("agent", ["gemini", "opencode", "aider"])
def test_the_others_take_turns_and_resume(play, agent):
    play("plain_turns", agent)
