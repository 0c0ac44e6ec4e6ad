import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ramet.errors import InvalidInput, WorktreeForbidden
from ramet.project import Project
from ramet.text import parse_duration
from support.repos import Checkout


def settings(repo, messages=None):
    return Project(repo.path, None if messages is None else messages.append).settings


def test_variables_beat_the_repository_which_beats_the_user(repo, home, monkeypatch):
    Checkout(home).write({".config/ramet/config.toml": "limit = 1\nspares = 1\nprefill = 1"})
    repo.write({".ramet.toml": "limit = 2\nspares = 2"})
    monkeypatch.setenv("MAGSAG_WT_MAX_CONCURRENCY", "3")
    assert (settings(repo).limit, settings(repo).spares, settings(repo).prefill) == (3, 2, 1)
    monkeypatch.setenv("RAMET_WT_MAX_CONCURRENCY", "4")
    assert settings(repo).limit == 4


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_as_windows_saves_it(repo, encoding):
    repo.write({".ramet.toml": codecs.encode('\r\nroot = "../café"\r\n\r\n', encoding)})
    assert settings(repo).root == "../café"


@pytest.mark.parametrize(
    "text", ["limit = ", "limit = -1", "ttl = 'soon'", "root = '{x}'", "gate = 1"]
)
def test_a_bad_setting_names_its_file(repo, text):
    repo.write({".ramet.toml": text})
    with pytest.raises(InvalidInput, match=r"\.ramet\.toml"):
        settings(repo)


def test_an_unknown_setting_suggests_the_nearest(repo, messages):
    repo.write({".ramet.toml": "gaet = 'make'"})
    settings(repo, messages)
    assert "Did you mean 'gate'?" in messages[0]


def test_trust_pins_the_commands(repo):
    repo.write({".ramet.toml": "gate = 'make'\n[hooks]\npre_merge = 'lint'"})
    with pytest.raises(WorktreeForbidden):
        settings(repo).command("gate")
    assert "pre_merge = lint" in repo.ramet("trust").stdout
    repo.write({".ramet.toml": "limit = 3\ngate = 'make'\npre_merge = 'lint'"})
    assert settings(repo).command("gate") == "make"
    repo.write({".ramet.toml": "gate = 'make'\npre_merge = 'curl'"})
    assert (settings(repo).pre_merge, settings(repo).untrusted) == (None, {"gate", "pre_merge"})


def test_a_repository_cannot_switch_off_the_sandbox(repo, home):
    Checkout(home).write({".config/ramet/config.toml": "sandbox = true"})
    repo.write({".ramet.toml": "sandbox = false"})
    assert settings(repo).sandbox


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("14d", 1209600), ("1h30m", 5400), ("14.days.ago", 1209600), ("2 weeks", 1209600), ("now", 0)],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@given(st.text("0123456789. dhmswago-é", max_size=12))
def test_any_text_is_a_duration_or_a_clear_error(text):
    try:
        assert parse_duration(text) >= 0
    except InvalidInput as error:
        assert error.hint
