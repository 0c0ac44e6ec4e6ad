"""Choosing an agent, handing it the prompt, and waiting for it."""

import json
import os
import threading

import pytest

from ramet.agents.backoff import Backoff
from ramet.agents.catalogue import check_agent
from ramet.agents.results import AgentUnavailable
from ramet.config.settings import Settings
from ramet.errors import InvalidInput, RametError, WorktreeForbidden
from support.agents import CLAUDE_DONE, calls, prints

LONG_PROMPT = "--help é $(touch pwned) {prompt_file}\n" * 30_000
LIMITED = CLAUDE_DONE | {"is_error": True, "api_error_status": 429, "total_cost_usd": 0.25}


def says(text):
    return {"type": "assistant", "message": {"content": [{"type": "text", "text": text}]}}


def arguments(program):
    return program.with_name("args").read_text().splitlines()


@pytest.mark.parametrize("name", ["claude", "gemini", "opencode", "mine"])
def test_a_megabyte_prompt_goes_by_stdin(tree, program, name):
    agent = program(name, ":")
    assert tree.agent([agent], LONG_PROMPT).ok
    assert agent.with_name("stdin").read_text() == LONG_PROMPT


def test_a_prompt_can_go_by_a_file_that_is_removed_afterwards(tree, program):
    agent = program("mine", 'cat "${1#--file=}"')
    assert tree.agent([agent, "--file={prompt_file}"], LONG_PROMPT).text == LONG_PROMPT[:-1]
    assert not os.path.exists(arguments(agent)[0].removeprefix("--file="))
    assert tree.git("status", "--porcelain") == ""


def test_codex_is_pointed_to_a_prompt_that_it_would_refuse(tree, program):
    agent = program("codex", """cat "$(sed 's/Read all of \\(.*\\), and.*/\\1/' "$here/stdin")" """)
    assert tree.agent([agent], LONG_PROMPT).text == LONG_PROMPT[:-1]


def test_a_prompt_as_an_argument_stays_text_and_has_a_limit(tree, program):
    agent = program("mine", ":")
    tree.agent([agent, "{prompt}", "{other}"], "a 'b' $(c) {prompt_file}")
    assert arguments(agent) == ["a 'b' $(c) {prompt_file}", "{other}"]
    with pytest.raises(RametError, match="too long"):
        tree.agent([agent, "{prompt}"], LONG_PROMPT)


@pytest.mark.parametrize(
    ("name", "own", "ours", "absent"),
    [
        ("claude", ["--permission-mode=plan"], "stream-json", "--allowedTools"),
        ("codex", ["exec", "-s", "read-only"], "--json", "workspace-write"),
        ("gemini", ["--approval-mode", "plan"], "stream-json", "yolo"),
    ],
)
def test_configured_permissions_are_not_widened(tree, program, name, own, ours, absent):
    agent = program(name, ":")
    tree.agent([agent, *own])
    given = arguments(agent)
    assert all(given.count(option) == 1 for option in [*own, ours])
    assert absent not in given and "--dangerously-skip-permissions" not in given


def test_unknown_untrusted_and_missing_agents(monkeypatch, tmp_path):
    with pytest.raises(InvalidInput, match="Did you mean 'codex'"):
        check_agent(Settings(), "codx")
    with pytest.raises(WorktreeForbidden, match="agents"):
        check_agent(Settings(untrusted=frozenset({"agents"})), "theirs")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(AgentUnavailable, match="Claude Code is not installed") as raised:
        check_agent(Settings(), "claude")
    assert "npm install" in raised.value.hint


def test_a_relative_program_is_one_of_the_worktree(tree):
    with pytest.raises(AgentUnavailable, match="not installed"):
        tree.agent(["./agent"])
    tree.write({"agent": "#!/bin/sh\necho here"})
    (tree.path / "agent").chmod(0o755)
    assert tree.agent(["./agent"]).text == "here"


def test_activity_and_transcript_arrive_while_the_agent_runs(tree, program, tmp_path):
    transcript, seen = tmp_path / "logs/transcript", []

    def on_activity(line):
        seen.append((line, transcript.read_text()))
        (tree.path / "go").touch()

    waits = f"until [ -e go ]; do sleep 0.02; done\n{prints(CLAUDE_DONE)}"
    agent = program("claude", prints(says("One\n\x1b]0;two"), then=waits))
    assert tree.agent([agent], on_activity=on_activity, transcript=transcript, timeout=60).ok
    assert seen == [("One \\x1b]0;two", json.dumps(says("One\n\x1b]0;two")) + "\n")]
    assert json.loads(transcript.read_text().splitlines()[-1]) == CLAUDE_DONE


def test_secrets_are_masked_before_anything_is_escaped_or_cut(tree, program, tmp_path):
    secret, activity = 'hunter"2é\\' + "x" * 30, []
    failure = CLAUDE_DONE | {"is_error": True, "result": f"bad {secret}"}
    result = tree.agent(
        [program("claude", prints(says("." * 190 + secret), secret, failure))],
        on_activity=activity.append,
        transcript=tmp_path / "transcript",
        mask=lambda text: text.replace(secret, "***"),
    )
    transcript = (tmp_path / "transcript").read_text()
    assert transcript.count("***") == 3 and len(activity) == 2
    assert "hunter" not in f"{transcript}{activity}{result}"


def test_rate_limits_are_waited_out_and_every_attempt_is_paid_for(tree, program, messages):
    agent = program("claude", prints(LIMITED), prints(LIMITED), prints(CLAUDE_DONE))
    result = tree.agent([agent], max_cost=2)
    assert (result.ok, result.usage.cost_usd, calls(agent)) == (True, 0.5, 3)
    assert messages == ["Claude Code is rate limited; trying again in 0 s."] * 2
    assert "1.500000" in arguments(agent)


@pytest.mark.parametrize(
    ("options", "attempts"),
    [
        ({}, 3),
        ({"max_cost": 0.4}, 2),
        ({"timeout": 300, "backoff": Backoff(2, "fixed", 1e3, 1e3)}, 1),
    ],
)
def test_backing_off_ends_with_the_attempts_the_budget_or_the_time(
    tree, program, options, attempts
):
    agent = program("claude", prints(LIMITED))
    result = tree.agent([agent], **options)
    assert (result.ok, calls(agent)) == (False, attempts)
    assert result.over_budget == ("max_cost" in options)


def test_cancelling_ends_the_wait(tree, program):
    cancel = threading.Event()
    tree.project.notify = lambda message: cancel.set()
    agent = program("claude", prints(LIMITED))
    assert tree.agent([agent], cancel=cancel, backoff=Backoff(2, "fixed", 1e3, 1e3)).cancelled
    assert calls(agent) == 1


def test_a_timeout_and_a_cancel_stop_the_agent(tree, program):
    agent, cancel = program("claude", prints(says("Busy"), then="sleep 600")), threading.Event()
    result = tree.agent([agent], timeout=0.1)
    assert (result.ok, result.timed_out) == (False, True)
    result = tree.agent([agent], cancel=cancel, on_activity=lambda line: cancel.set())
    assert (result.ok, result.cancelled, result.text) == (False, True, "Busy")


def test_a_rejected_key_is_not_retried_and_keeps_what_was_spent(tree, program):
    agent = program("claude", prints(LIMITED), prints(LIMITED | {"api_error_status": 401}))
    with pytest.raises(AgentUnavailable) as raised:
        tree.agent([agent])
    assert (calls(agent), raised.value.usage.cost_usd) == (2, 0.5)


def test_only_the_caches_that_aider_adds_are_removed(tree, program):
    tree.write({".aider.tags.cache.v3/old": ""})
    tree.agent([program("aider", "mkdir .aider.tags.cache.v4")])
    assert [path.name for path in tree.path.glob(".aider*")] == [".aider.tags.cache.v3"]


@pytest.mark.parametrize(
    ("strategy", "delays"),
    [
        ("fixed", [2, 2, 2, 2, 2]),
        ("linear", [2, 4, 6, 8, 10]),
        ("exponential", [2, 4, 8, 12, 12]),
        ("fibonacci", [2, 2, 4, 6, 10]),
    ],
)
def test_delays(strategy, delays):
    assert list(Backoff(6, strategy, 2, 12).delays()) == delays


def test_jitter_spreads_delays_below_the_limit():
    delays = list(Backoff(2000, initial_delay=8, max_delay=8, jitter=0.25).delays())
    assert 6 <= min(delays) < max(delays) <= 8
