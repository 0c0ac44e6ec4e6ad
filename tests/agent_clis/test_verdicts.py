"""Success, failure and usage are read from what an agent prints."""

from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ramet.agents.catalogue import BUILT_IN
from ramet.agents.failures import classify, reset_time
from ramet.agents.output import AgentOutput
from ramet.agents.results import AgentUnavailable, Usage
from support.agents import CLAUDE_DONE, calls, prints


def claude_calls(identifier, tool="Bash", **message):
    block = {"type": "tool_use", "id": identifier, "name": tool, "input": {"command": "git commit"}}
    return {"type": "assistant", "message": {"id": identifier, "content": [block], **message}}


def claude_gets(identifier, failed):
    block = {"type": "tool_result", "tool_use_id": identifier, "is_error": failed}
    return {"type": "user", "message": {"content": [block]}}


DENIAL = {"tool_name": "Bash", "tool_use_id": "1", "tool_input": {"command": "grep rate_limit"}}
DENIED = CLAUDE_DONE | {"permission_denials": [DENIAL]}


@pytest.mark.parametrize(
    ("name", "events", "cause"),
    [
        ("claude", [CLAUDE_DONE | {"is_error": True, "result": "API Error: 400"}], "400"),
        ("claude", [{"type": "result", "subtype": "error_during_execution"}], "during execution"),
        ("claude", [{"type": "result", "subtype": "error_max_turns"}], "max turns"),
        ("claude", [DENIED], "permission was denied for Bash: grep rate_limit"),
        ("claude", [claude_calls("1"), claude_calls("2", "Read"), claude_gets("2", False), DENIED],
         "denied"),
        ("claude", [claude_calls("1")], "without a result"),
        ("codex", [{"type": "turn.failed", "error": {"message": "too long"}}], "too long"),
        ("codex", [{"type": "turn.started"}], "without a result"),
        ("codex", [{"type": "error", "message": "stream closed"}], "stream closed"),
        ("gemini", [{"type": "result", "status": "error", "error": {"message": "loop"}}], "loop"),
        ("opencode", [{"type": "error", "error": {"name": "UnknownError"}}], "UnknownError"),
        ("opencode", [{"type": "step_finish", "part": {"reason": "tool-calls"}}], "without a"),
        ("aider", ["litellm.BadRequestError: no such model"], "no such model"),
    ],
)  # fmt: skip
def test_a_failure_counts_despite_exit_code_zero(tree, program, name, events, cause):
    agent = program(name, prints(*events))
    result = tree.agent([agent])
    assert (result.ok, result.exit_code, calls(agent)) == (False, 0, 1)
    assert cause in result.error


@pytest.mark.parametrize(
    ("name", "events"),
    [
        ("claude", ["A wrapper's banner", "[1]", CLAUDE_DONE]),
        ("claude", [claude_calls("1"), claude_calls("2"), claude_gets("2", False), DENIED]),
        ("claude", [CLAUDE_DONE | {"result": "Fixed the invalid API key and rate limit bugs"}]),
        ("codex", [{"type": "error", "message": "Reconnecting"}, {"type": "turn.completed"}]),
        ("aider", ["litellm.RateLimitError: wait", "Tokens: 10 sent, 2 received."]),
    ],
)
def test_trouble_that_the_agent_overcame_is_no_failure(tree, program, name, events):
    result = tree.agent([program(name, prints(*events))])
    assert (result.ok, result.error) == (True, None)


def test_a_bad_exit_overrules_a_good_result(tree, program):
    result = tree.agent([program("claude", prints(CLAUDE_DONE, then="echo crashed >&2; exit 3"))])
    assert result.error == "Claude Code failed: exit code 3: crashed"


def test_a_wrapper_that_prints_no_events_is_judged_by_its_exit_code(tree, program):
    result = tree.agent([program("claude", prints("All done"))])
    assert (result.ok, result.text) == (True, "All done")


CLAUDE_USAGE = {
    "total_cost_usd": 0.5,
    "usage": {
        "input_tokens": 1,
        "cache_creation_input_tokens": 20,
        "cache_read_input_tokens": 300,
        "output_tokens": 7,
    },
}
MODELS = {"big": {"inputTokens": 5, "outputTokens": 7}, "small": {"cacheReadInputTokens": 9}}
OPENCODE_STEP = {
    "type": "step_finish",
    "part": {
        "cost": 0.1,
        "tokens": {"input": 5, "output": 2, "reasoning": 1, "cache": {"read": 4}},
    },
}
CODEX_USAGE = {"input_tokens": 50, "cached_input_tokens": 30, "output_tokens": 4}


@pytest.mark.parametrize(
    ("name", "events", "usage"),
    [
        ("claude", [CLAUDE_DONE | CLAUDE_USAGE], Usage(321, 7, 300, 0.5)),
        ("claude", [CLAUDE_DONE | CLAUDE_USAGE | {"modelUsage": MODELS}], Usage(14, 7, 9, 0.5)),
        ("claude", [claude_calls("1", usage={"input_tokens": 8})] * 2, Usage(8)),
        ("codex", [{"type": "turn.completed", "usage": CODEX_USAGE}], Usage(50, 4, 30)),
        ("opencode", [OPENCODE_STEP] * 3, Usage(27, 9, 12, 0.3)),
        (
            "aider",
            [
                "Tokens: 2.3k sent, 1k cache hit, 120 received.",
                "Cost: $0.01 message, $0.5 session.",
            ],
            Usage(2300, 120, 1000, 0.01),
        ),
    ],
)
def test_usage(tree, program, name, events, usage):
    assert tree.agent([program(name, prints(*events))]).usage == usage


def test_usage_adds_up_without_inventing_a_cost():
    assert (Usage(1, 2) + Usage(3, 4)).describe() == "4 tokens in, 6 out"
    total = Usage(1000, 2, model="m") + Usage(200, 0, 50, 0.0123)
    assert total.describe() == "1,200 tokens in, 2 out, $0.0123"
    assert Usage.from_dict(total.to_dict()) == Usage(1200, 2, 50, 0.0123, "m")


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        ("API Error: Request rejected (status 429)", "rate_limited"),
        ('API Error: 529 {"type":"overloaded_error"}', "rate_limited"),
        ("RESOURCE_EXHAUSTED", "rate_limited"),
        ("Invalid API key · Please run /login", "unavailable"),
        ("API key not valid. Please pass a valid API key.", "unavailable"),
        ("status 429: insufficient_quota", "unavailable"),
        ("You've hit your usage limit. Try again at 3 PM", "used_up"),
        ("You've hit your 5-hour limit · resets 11:36am (UTC) (status 429)", "used_up"),
        ("You're out of extra usage (status 429)", "used_up"),
        ("You've hit your channel's monthly spend limit. (status 429)", "used_up"),
        ("Your workspace is out of credits. Add credits to continue.", "used_up"),
        ("You hit your spend cap set in your workspace.", "used_up"),
        ("5-hour limit reached ∙ resets 3pm", "used_up"),
        ("Context limit reached", "other"),
        ("Your access token could not be refreshed. Please log out.", "unavailable"),
        ("Selected model is at capacity. Please try a different model.", "rate_limited"),
        ("You have reached your rate limit", "rate_limited"),
        ("Credit balance is too low", "unavailable"),
        ("app.py:429: 401 tests failed", "other"),
        ("Prompt is too long (status 400)", "other"),
    ],
)
def test_classifying_errors(error, kind):
    assert classify(error) == kind


@pytest.mark.parametrize(
    ("words", "moment"),
    [
        ("Try again at 3:05 PM.", "2026-12-26 15:05:59"),
        ("try again at 12:10 AM.", "2026-12-27 00:10:59"),
        ("try again at Jan 2nd, 2027 9:00 AM.", "2027-01-02 09:00:59"),
        ("resets Jan 3, 10am (Asia/Tokyo)", "2027-01-03 10:00:59+09:00"),
        ("resets Feb 31, 10am", None),
        ("resets 3pm (No/Where)", None),
        ("try again later", None),
    ],
)
def test_reading_when_a_plan_resets(words, moment):
    expected = moment and datetime.fromisoformat(moment).timestamp()
    assert reset_time(words, datetime(2026, 12, 26, 11).timestamp()) == expected


def test_what_a_plain_command_said_about_its_task_does_not_stop_the_map(tree, program):
    said = prints("Testing the invalid API key page", "a", "b", "1 test failed", then="exit 1")
    assert not tree.agent([program("mine", said)]).ok
    with pytest.raises(AgentUnavailable):
        tree.agent([program("mine", "echo 'Error: invalid API key' >&2; exit 1")])


_FIELDS = """message content item part usage modelUsage permission_denials error errors stats tokens
    cost id name text result total_cost_usd input_tokens changes type role status reason"""
_TYPES = """system assistant user result item.started item.completed turn.completed turn.failed
    error message init tool_use text step_finish agent_message file_change"""
_NAMES, _KINDS = st.sampled_from(_FIELDS.split()), st.sampled_from(_TYPES.split())
_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | _KINDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_NAMES, inner, max_size=3),
    max_leaves=8,
)


@given(_KINDS, st.dictionaries(_NAMES, _VALUES, max_size=4))
def test_events_of_any_shape_are_survived(kind, fields):
    for name, kind_of_cli in BUILT_IN.items():
        cli = kind_of_cli([name])
        assert all(isinstance(line, str) for line in cli.read_event(fields | {"type": kind}))
        assert isinstance(cli.text, str)
        assert cli.usage.input_tokens >= 0 and (cli.usage.cost_usd or 0) >= 0


@given(st.lists(st.text("ab é\r", max_size=6), min_size=1, max_size=5), st.integers(1, 7))
def test_lines_do_not_depend_on_how_output_is_cut(lines, size):
    output = AgentOutput(BUILT_IN["aider"](["aider"]), None, None, None)
    data = "".join(f"{line}\n" for line in lines).encode()
    for start in range(0, len(data), size):
        output.feed("stdout", data[start : start + size])
    output.close()
    assert output.plain_text == "\n".join(line.removesuffix("\r") for line in lines)
