"""Secrets stay out of the store, and other programs' text never controls the terminal."""

import json
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ramet.masking import Masker
from ramet.text import for_terminal
from support.runs import COMMIT, WRITE_ITEM, files_under

KEY = ' -----BEGIN-----\np@ss/w0rd "SEKRET" é\n-----END-----\n'
SPELLINGS = [KEY, KEY.strip(), quote(KEY.strip()), quote_plus(KEY.strip()), json.dumps(KEY)]


@given(st.lists(st.sampled_from([*SPELLINGS, KEY.split("\n")[1], "\0", "KEY", ":url", " "])))
def test_every_spelling_of_a_secret_is_sealed_and_comes_back(parts):
    mask, value = Masker({"KEY": KEY}), {"text": "".join(parts)}
    assert "SEKRET" not in json.dumps([mask.seal(value), mask.data(value)])
    assert mask.unseal(mask.seal(value)) == value


def test_a_step_gets_the_spelling_that_the_store_does_not_hold(runner, repo, monkeypatch):
    monkeypatch.setenv("PW", "p@ss/SEKRET")
    workflow = runner.map_over(["db://p%40ss%2FSEKRET"], 'echo ${item} > "$MARKS/got"')
    runner.run(workflow | {"secrets": {"PW": "PW"}})
    assert runner.marked("got") == ["db://p%40ss%2FSEKRET"]
    assert not [it for it in files_under(repo.path / ".git/ramet") if b"SEKRET" in it.read_bytes()]


def test_a_secret_that_is_a_number_in_an_item_is_not_stored(runner, repo, monkeypatch):
    monkeypatch.setenv("PIN", "73914682")
    items = [{"pin": 73914682, "other": 5}, 73914682]
    workflow = runner.map_over(items[:1], 'echo ${item.pin} ${item.other} > "$MARKS/got"')
    runner.run(workflow | {"secrets": {"PIN": "PIN"}})
    assert runner.marked("got") == ["73914682", "5"]
    stored = files_under(repo.path / ".git/ramet")
    assert not [it for it in stored if b"73914682" in it.read_bytes()]

    mask = Masker({"PIN": "73914682"})
    assert mask.unseal(sealed := mask.seal(items, numbers=True)) == items
    assert Masker().unseal(sealed) == mask.item(items) == [{"pin": "***", "other": 5}, "***"]


def test_a_secret_that_is_captured_as_a_number_is_not_stored(runner, repo, monkeypatch):
    monkeypatch.setenv("PIN", "73914682")
    steps = [
        {"shell": "echo $PIN", "capture": "pin", "capture_format": "number"},
        {"shell": 'echo "[$PIN]"', "capture": "pins", "capture_format": "json"},
        'test -e "$MARKS/go" && echo ${pin} ${pins[0]} > "$MARKS/got"',
    ]
    run = runner.run({"secrets": {"PIN": "PIN"}, "commands": steps})
    stored = files_under(repo.path / ".git/ramet")
    assert not [it for it in stored if b"73914682" in it.read_bytes()]

    (runner.marks / "go").touch()
    assert runner.resume(run).status == "completed" and runner.marked("got") == ["73914682"] * 2


def test_a_secret_in_a_flag_is_neither_stored_nor_committed(runner, repo, monkeypatch):
    monkeypatch.setenv("PIN", "73914682")
    steps = [f"echo ${{pin}} > $MARKS/got; touch {it}; {COMMIT} {it}" for it in "ab"]
    parameters = {"required": [{"name": "pin", "type": "number"}]}
    workflow = {"secrets": {"PIN": "PIN"}, "parameters": parameters, "commands": steps}
    assert runner.run(workflow, params={"pin": 73914682}, message="Use 73914682").merged

    assert runner.marked("got") == ["73914682"]
    assert repo.git("log", "-1", "--format=%s") == "Use ***"
    stored = files_under(repo.path / ".git/ramet")
    assert not [it for it in stored if b"73914682" in it.read_bytes()]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("a\t\x1b[1;31mé\x1b[0m\r\n", "a\t\x1b[1;31mé\x1b[0m\n"),
        ("\x1b]52;c;eA==\x07\x1b[2J", r"\x1b]52;c;eA==\x07\x1b[2J"),
        ("1%\r2%\x08\x9b\u202e", "1%\n2%" + r"\x08\x9b\u202e"),
    ],
)
def test_only_colours_reach_a_terminal(text, shown):
    assert for_terminal(text) == shown


def test_a_steps_controls_are_escaped_in_progress_logs_and_errors(runner, repo):
    (runner.marks / "text").write_text("\x1b]0;title\x07\x1b[2J\n")
    file = runner.file([{"shell": 'cat "$MARKS/text" >&2; exit 1', "name": "\x1b[2J"}])
    commands = [("run", file), ("runs", "logs"), ("runs", "show"), ("rm", "\x1b[2J")]
    for done in (repo.ramet(*command, code=None) for command in commands):
        assert "[2J" in done.stdout + done.stderr
        assert not {"\x1b", "\x07"} & {*done.stdout, *done.stderr}


def test_an_ascii_locale_passes_on_any_text(runner, repo):
    file = runner.file(runner.map_over(["Zoë"], 'echo ${item} > "$MARKS/got"'))
    repo.ramet("run", file, env={"LC_ALL": "C", "PYTHONUTF8": 0, "PYTHONCOERCECLOCALE": 0})
    assert runner.marked("got") == ["Zoë"]


def test_a_number_too_long_for_python_is_refused_in_settings(repo):
    repo.write({".ramet.toml": f"limit = {'9' * 5000}\n"})
    assert "not valid TOML" in repo.ramet("ls", code=2).stderr


@pytest.mark.parametrize(
    "script",
    [
        f"{WRITE_ITEM} && git reset -q --hard HEAD~",
        f"git checkout -q -b side && {WRITE_ITEM} && git checkout -q -",
        f"git switch -qd && {WRITE_ITEM} && git switch -q - && {COMMIT} x --allow-empty",
    ],
)
def test_commits_that_did_not_land_are_named(runner, script):
    run = runner.run(runner.map_over(["a"], script))
    assert "It left commits that are not in its result" in runner.said
    assert f"ramet restore {runner.items(run)['a'].snapshot}" in runner.said
