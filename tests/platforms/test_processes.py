"""All of Ramet's processes are found, and no others, on both sides."""

import os
import subprocess
import sys
import threading

import pytest

from ramet import platform
from ramet.git.runner import Git
from ramet.process import records
from ramet.process.command import run_command
from ramet.process.environment import PROCESS_TAG, with_tag
from ramet.process.tracking import occupants, stop_tagged, tagged
from support.repos import require, wait_until
from support.runs import is_alive, until

# As nginx and redis do: it leaves its parent, its session and its directory, and sets a title that
# overwrites its environment.
DAEMON = """use POSIX; exit if fork; setsid; exit if fork; chdir "/"; $0 = "server: " . "x" x 4000;
open F, ">$ARGV[0].new"; print F $$; close F; rename "$ARGV[0].new", $ARGV[0]; sleep 120"""


@pytest.fixture
def tag():
    return f"test-{os.urandom(8).hex()}"


@pytest.fixture
def stranger(tmp_path):
    """The user's own program, which leads a session and sits where Ramet's commands run."""
    options = {"cwd": tmp_path, "stdin": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen(["cat"], **options) as process:
        yield process


def leave_behind(script, cwd, tag):
    return int(run_command(["sh", "-c", script], cwd=cwd, env=with_tag(os.environ, tag)).stdout)


def test_an_identity_fits_one_process_of_one_boot(either_side, stranger, monkeypatch):
    identity, found = platform.identify(stranger.pid), platform.process(stranger.pid)
    assert (
        platform.find(identity) == found == (stranger.pid, os.getpid(), stranger.pid, found.start)
    )
    assert not platform.is_alive(platform.identity_of(found._replace(start=found.start - 1)))
    with monkeypatch.context() as after_a_reboot:
        after_a_reboot.setattr(platform.side, "boot_id", lambda: "another")
        assert not platform.is_alive(identity)
    stranger.stdin.close()
    wait_until(lambda: not platform.is_alive(identity))  # A zombie, as nothing has waited for it.
    assert not any(map(platform.is_alive, ["", "0:0:", "-1:0:", "9" * 30, "x"]))


def test_no_question_about_any_process_raises(either_side, stranger, tmp_path):
    assert 0 not in platform.pids() and platform.process(0) is None
    for pid in [*platform.pids(), 2**22 + 1]:
        assert isinstance(platform.arguments(pid), list)
        assert platform.variable(pid, "NO_SUCH_VARIABLE") == ""
    assert set(occupants(tmp_path, open_files=True)) == {os.getpid(), stranger.pid}


def test_only_the_commands_own_processes_are_signalled(
    either_side, signalled, stranger, tag, tmp_path
):
    other = leave_behind("sleep 120 & echo $!", tmp_path, f"{tag}-other")
    ours = leave_behind('env -i HOME="$HOME" sleep 120 & echo $!', tmp_path, tag)
    assert tagged(tag) == {ours}
    assert (stop_tagged(tag), signalled) == (1, [ours])
    assert (stop_tagged(f"{tag}-other"), signalled) == (1, [ours, other])
    assert not [record for record in records.load() if tag in record.tags]


def test_a_recorded_number_that_another_process_has_taken_proves_nothing(
    either_side, signalled, stranger, tag
):
    found = platform.process(stranger.pid)
    record = records.begin([tag], records.new_mark(), stranger.pid)
    assert tagged(tag) == {stranger.pid}
    earlier = platform.identity_of(found._replace(start=found.start - 1))
    records._save(record._replace(members=[earlier]))
    assert (stop_tagged(tag), signalled) == (0, [])
    records.drop(record)


def test_a_tagged_process_in_our_own_session_does_not_bring_the_session(either_side, tag):
    def start(env):
        program = [sys.executable, "-S", "-c", "print(flush=True); input()"]
        return subprocess.Popen(program, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    with start(with_tag(os.environ, tag)) as ours, start(os.environ) as neighbour:
        assert ours.stdout.readline() and neighbour.stdout.readline()
        record = records.begin([tag], records.new_mark(), ours.pid, leads_session=False)
        assert tagged(tag) == {ours.pid}
        records.drop(record)


def test_a_home_that_cannot_be_written_costs_only_the_recovery(
    either_side, signalled, tag, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_STATE_HOME", os.devnull)
    ours = leave_behind("sleep 120 & echo $!", tmp_path, tag)
    assert (stop_tagged(tag), signalled) == (1, [ours])


def test_a_git_call_that_writes_can_be_waited_for(either_side, repo):
    alias = {"alias.hold": "!touch held; until [ -e go ]; do sleep 0.02; done"}
    call = threading.Thread(target=lambda: Git(repo.path).run("hold", config=alias))
    call.start()
    try:
        wait_until(lambda: "git" in map(platform.program_name, tagged(PROCESS_TAG)))
    finally:
        (repo.path / "go").touch()
        call.join()


def test_a_daemon_is_stopped_with_its_own_command_and_not_with_another(tag, tmp_path):
    require("perl", "prlimit")
    pids = []
    for name in "ab":
        file = tmp_path / name
        run_command(
            ["perl", "-e", DAEMON, file], cwd=tmp_path, env=with_tag(os.environ, tag + name)
        )
        pids.append(int(wait_until(lambda file=file: file.exists() and file.read_text())))
    assert platform.variable(pids[0], "RAMET_PROCESS_TAGS") == ""
    records._own.clear()  # As for a later Ramet.
    assert [tagged(tag + name) for name in "ab"] == [{pids[0]}, {pids[1]}]
    stop_tagged(tag + "a")
    assert list(map(is_alive, pids)) == [False, True]
    stop_tagged(tag + "b")


def test_a_child_that_leaves_the_session_is_recorded_before_it_is_orphaned(
    either_side, signalled, runner, tag
):
    script = f'setsid sleep 120 & echo $! > "$MARKS/pid"; {until("go")}'
    call = threading.Thread(target=leave_behind, args=(f"{script}; echo 0", runner.marks, tag))
    call.start()
    pid = int(runner.wait_for("pid")[0])
    wait_until(lambda: any(platform.identify(pid) in it.members for it in records.load()))
    (runner.marks / "go").touch()
    call.join()
    assert (stop_tagged(tag), signalled) == (1, [pid])


@pytest.mark.slow
def test_a_step_that_outlives_a_killed_ramet_is_stopped_before_it_runs_again(runner):
    step = f'echo $$ >> "$MARKS/pids"; {until("go")}; echo $$ >> "$MARKS/ended"'
    with runner.started("run", runner.file([step])):
        [first] = runner.wait_for("pids")
    assert is_alive(first)
    with runner.started("resume") as resumed:
        second = runner.wait_for("pids", 2)[1]
        assert not is_alive(first)
        (runner.marks / "go").touch()
        assert resumed.wait() == 0
    assert runner.marked("ended") == [second]


def test_a_folder_counts_only_while_it_stays_open(tmp_path, monkeypatch):
    if not platform.has_inotify():
        pytest.skip("macOS lists no open folders")
    (tree := tmp_path / "tree").mkdir()
    folder = os.open(tree, os.O_RDONLY)
    assert occupants(tree, open_files=True) == [os.getpid()]
    monkeypatch.setattr("ramet.process.tracking.time.sleep", lambda _: os.close(folder))
    assert occupants(tree, open_files=True) == []
