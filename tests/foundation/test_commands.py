import os
import threading

import pytest

from ramet import platform
from ramet.process.command import MissingProgram, run_command
from ramet.process.environment import inherited_environment, with_tag
from ramet.process.tracking import stop_tagged, tagged
from support.repos import Checkout, wait_until

ESCAPING = "setsid sleep 300 & env -i sleep 300 & echo $!; sleep 300"


def test_cancelling_stops_children_that_left_the_group_or_cleared_their_environment(tmp_path):
    cancel, tag = threading.Event(), f"test-{os.getpid()}"
    result = run_command(
        ["sh", "-c", ESCAPING],
        cwd=tmp_path,
        env=with_tag(os.environ, tag),
        cancel=cancel,
        on_output=lambda stream, chunk: cancel.set(),
    )
    assert (result.cancelled, result.ok, tagged(tag)) == (True, False, set())
    assert wait_until(lambda: not platform.process(int(result.stdout)))


def test_a_background_child_neither_blocks_its_command_nor_dies_with_it(tmp_path):
    tag = f"test-{os.getpid()}"
    env = with_tag(os.environ, tag)
    assert (
        run_command(["sh", "-c", "sleep 300 & echo done"], cwd=tmp_path, env=env).stdout
        == b"done\n"
    )
    assert wait_until(lambda: stop_tagged(tag)) == 1


def test_only_the_tail_stays_in_memory_and_the_log_has_all(tmp_path):
    log = tmp_path / "log"
    result = run_command(
        ["cat"], cwd=tmp_path, env=os.environ, stdin=b"x" * 500_000 + b"end", log=log, keep=3
    )
    assert (result.stdout, result.truncated, log.stat().st_size) == (b"end", True, 500_003)


def test_a_missing_program_is_named(tmp_path):
    with pytest.raises(MissingProgram, match="no-such-program"):
        run_command(["no-such-program"], cwd=tmp_path, env=os.environ)


def test_every_variable_that_ties_git_to_a_repository_is_dropped(repo, monkeypatch):
    names = set(repo.git("rev-parse", "--local-env-vars").split())
    for name in names:
        monkeypatch.setenv(name, "x")
    assert names & inherited_environment().keys() == {"GIT_CONFIG_COUNT", "GIT_CONFIG_PARAMETERS"}


@pytest.mark.parametrize("command", [["new", "a"], ["exec", "shell: true"]])
def test_each_missing_precondition_gets_one_clear_message(repo, tmp_path, command):
    def error(where, **env):
        return Checkout(where).ramet(*command, code=1, env=env).stderr

    old = tmp_path / "old/git"
    Checkout(tmp_path).write({"old/git": "#!/bin/sh\necho git version 2.30.1\n"})
    old.chmod(0o755)
    repo.git("init", "-q", tmp_path / "empty")
    assert "not in a git repository" in error(tmp_path)
    assert "no commits" in error(tmp_path / "empty")
    assert "git is not installed" in error(repo.path, PATH=str(tmp_path / "empty"))
    assert "2.30.1 is too old" in error(repo.path, PATH=str(old.parent))


def test_errors_are_structured_under_json(repo):
    assert repo.ramet_json("rm", "nobody", code=1).keys() == {"code", "message", "hint"}
    assert repo.ramet_json("rm", code=2)["code"] == "invalid_payload"
    assert "Did you mean 'merge'?" in repo.ramet("mrege", code=2).stderr
