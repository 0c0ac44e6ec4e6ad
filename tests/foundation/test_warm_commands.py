"""A command that is forked from the warm server behaves like one in a new Python."""

import os

import pytest

PROBE = """\
echo "$GIVEN ${GONE-unset}"; umask
python -c 'import os, signal; print(os.listdir("/dev/fd"), *map(signal.getsignal, range(1, 21)))'
"""


def test_both_give_their_children_the_same(repo, tmp_path, monkeypatch):
    (tmp_path / "probe.sh").write_text(PROBE)
    monkeypatch.setenv("GONE", "set")
    repo.ramet("ls")
    monkeypatch.delenv("GONE")
    seen = []
    for number, cold in enumerate((True, False, False)):
        env = {"GIVEN": "é" + os.fsdecode(b"\xff")}
        step = f"shell: sh {tmp_path}/probe.sh > {tmp_path}/{number}"
        repo.ramet("exec", step, env=env, cold=cold)
        seen.append((tmp_path / str(number)).read_bytes())
    assert seen[0].startswith("é".encode() + b"\xff unset\n")
    assert seen[0] == seen[1] == seen[2]


def test_each_has_its_own_process_tag(repo, tmp_path):
    hook = repo.path / ".git/hooks/reference-transaction"
    hook.write_text(f'#!/bin/sh\necho "$RAMET_PROCESS_TAGS" >> {tmp_path}/tags\n')
    hook.chmod(0o755)
    repo.ramet("new", "a")
    repo.ramet("new", "b")
    tags = {it for it in (tmp_path / "tags").read_text().split() if it.startswith("process-")}
    assert len(tags) == 2


@pytest.mark.parametrize("args", [("path", "nope"), ("ls", "--json"), ("new",), ("hook", "--help")])
def test_both_answer_the_same(repo, args):
    cold, warm = (repo.ramet(*args, code=None, cold=cold) for cold in (True, False))
    assert (warm.returncode, warm.stdout, warm.stderr) == (
        cold.returncode,
        cold.stdout,
        cold.stderr,
    )


def test_both_report_a_kill(repo):
    for cold in (True, False):
        repo.ramet("exec", "shell: kill -9 $PPID", code=-9, cold=cold)
