import sys
import threading

import pytest

from ramet.errors import InvalidInput
from ramet.landing.gate import Gate, Verdict, excerpt
from ramet.landing.queue import land
from ramet.landing.strategies import Builder
from ramet.masking import Masker
from ramet.worktrees.registry import list_worktrees
from ramet.worktrees.snapshots.catalogue import list_snapshots
from support.landing import (
    MAIN,
    STRATEGIES,
    adding,
    branch,
    files_of,
    gated,
    once,
    script,
    statuses,
)
from support.repos import require, wait_until

NO_BAD = "! ls bad* 2>/dev/null"
GOOD = [f"good{number}" for number in range(32)]


def test_32_good_branches_cost_one_run(repo, project, tmp_path):
    outcomes, _ = gated(project, adding(repo, *GOOD), f"git rev-parse HEAD >> {tmp_path}/runs")
    assert statuses(outcomes) == ["landed"] * 32
    assert (tmp_path / "runs").read_text().split() == [repo.head]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_the_target_only_ever_holds_what_passed(repo, project, tmp_path, strategy):
    names = ["good0", "bad0", "good1", "good2", "bad1", "good3"]
    command = f"{NO_BAD} && git rev-parse HEAD >> {tmp_path}/passed"
    outcomes, _ = gated(project, adding(repo, *names), command, strategy=strategy)
    assert statuses(outcomes) == ["rejected" if "bad" in name else "landed" for name in names]
    assert outcomes[4].log.read_text() == "bad1\n"
    assert files_of(repo) == {"README.md", *GOOD[:4]}
    stops = repo.git("reflog", "--format=%H", "main").split()
    assert set(stops) <= set((tmp_path / "passed").read_text().split())


def test_one_bad_branch_among_32_costs_at_most_12_runs(repo, project, tmp_path):
    work = adding(repo, *GOOD[:20], "bad", *GOOD[20:31])
    outcomes, runs = gated(project, work, f"echo >> {tmp_path}/runs; {NO_BAD}")
    assert [it.name for it in outcomes if it.status != "landed"] == ["bad"]
    assert runs == len((tmp_path / "runs").read_text()) <= 12


def test_that_holds_at_every_position(repo, project, monkeypatch):
    class ReadsTheCommit(Gate):
        """Spares 256 checkouts."""

        def _judge(self, commit, log):
            self.runs += 1
            return Verdict("it is bad" if repo.git("ls-tree", commit, "bad") else None)

    build, built = Builder.build, {}

    def build_once(builder, top, entry):
        """The stacks share most of their merges."""
        if (top, entry.source) not in built:
            built[top, entry.source] = build(builder, top, entry)
        return built[top, entry.source]

    monkeypatch.setattr(Builder, "build", build_once)
    *good, bad = adding(repo, *GOOD[:31], "bad")
    for position in range(32):
        target, gate = f"refs/ramet/test/{position}", ReadsTheCommit(project, "unused")
        repo.git("update-ref", target, "main")
        outcomes = land(project, [*good[:position], bad, *good[position:]], target, gate=gate)
        assert statuses(outcomes) == [
            "rejected" if index == position else "landed" for index in range(32)
        ]
        assert files_of(repo, target) == {"README.md", *GOOD[:31]}
        assert gate.runs <= 12


def test_a_rename_and_a_new_caller_are_caught_together(repo, project):
    repo.commit({"lib.py": "def old(): pass\n", "check_lib.py": "import lib\n"})
    rename = branch(repo, "rename", {"lib.py": "def new(): pass\n"})
    caller = branch(repo, "caller", {"check_caller.py": "from lib import old\n"})
    command = f"for file in check_*.py; do {sys.executable} -S $file || exit 1; done"
    with Gate(project, command) as gate:
        assert gate.check(rename.commit).passed
        assert gate.check(caller.commit).passed
        outcomes = land(project, [rename, caller], MAIN, gate=gate)
    assert statuses(outcomes) == ["landed", "rejected"]
    assert "cannot import name 'old'" in outcomes[1].log.read_text()


def test_a_target_that_already_fails_blames_no_branch(repo, project):
    tip = repo.commit({"bad": "x\n"})
    outcomes, runs = gated(project, adding(repo, "a", "b", "c"), NO_BAD)
    assert (statuses(outcomes), runs, repo.head) == (["blocked"] * 3, 2, tip)
    assert "main already fails the gate" in outcomes[0].message
    assert outcomes[0].log.read_text() == "bad\n"
    assert statuses(gated(project, [branch(repo, "fix", {"bad": None})], NO_BAD)[0]) == ["landed"]


def test_a_conflict_with_a_rejected_branch_does_not_count(repo, project):
    bad = branch(repo, "broken", {"README.md": "broken\n", "bad": "x\n"})
    good = branch(repo, "sound", {"README.md": "sound\n"})
    assert statuses(gated(project, [bad, good], NO_BAD)[0]) == ["rejected", "landed"]


@pytest.mark.parametrize("checked_out", [True, False])
def test_a_target_that_moves_is_built_and_tested_again(repo, project, tmp_path, checked_out):
    work = adding(repo, "a")
    branch(repo, "newer", {"newer": "x\n"})
    move = f"git -C {repo.path} merge -q --ff-only newer"
    if not checked_out:
        repo.git("switch", "-q", "--detach")
        move = "git branch -f main newer"
    command = f"{once(tmp_path / 'moved', move)}; git rev-parse HEAD > {tmp_path}/last"
    outcomes, runs = gated(project, work, command)
    assert (statuses(outcomes), runs) == (["landed"], 2)
    assert files_of(repo) == {"README.md", "newer", "a"}
    assert (tmp_path / "last").read_text().strip() == repo.git("rev-parse", "main")


def test_a_commit_that_the_user_drops_meanwhile_stays_dropped(repo, project, tmp_path):
    work = adding(repo, "a")
    repo.commit({"mistake": "x\n"})
    gated(project, work, once(tmp_path / "once", f"git -C {repo.path} reset -q --hard HEAD^"))
    assert files_of(repo) == {"README.md", "a"}


def test_a_branch_that_the_user_switches_to_meanwhile_is_left_alone(repo, project):
    gated(project, adding(repo, "a"), f"git -C {repo.path} switch -q -c other")
    assert (files_of(repo), files_of(repo, "other")) == ({"README.md", "a"}, {"README.md"})


def test_a_target_that_never_rests_is_given_up(repo, project, monkeypatch):
    monkeypatch.setattr("ramet.landing.queue.MOST_REBUILDS", 1)
    command = f"git -C {repo.path} commit -q --allow-empty -m More"
    outcomes, runs = gated(project, adding(repo, "a"), command)
    assert (statuses(outcomes), runs, files_of(repo)) == (["blocked"], 2, {"README.md"})


def test_no_run_sees_what_an_earlier_one_left_and_nothing_remains(repo, project):
    repo.commit({".gitignore": "*.out\n"})
    command = f"test ! -e loose && test ! -e x.out && touch loose x.out && {NO_BAD}"
    outcomes, _ = gated(project, adding(repo, "a", "bad", "b"), command)
    assert statuses(outcomes) == ["landed", "rejected", "landed"]
    assert list_snapshots(project) == []
    assert [it.kind for it in list_worktrees(project, all=True)] == ["foreign"]


@pytest.mark.parametrize("tail", ["", "; git commit -qam Fixed"])
def test_a_gate_that_passes_by_editing_the_work_rejects_it(repo, project, tail):
    command = f"if test -e a; then echo fixed > a{tail}; fi"
    (outcome,), _ = gated(project, adding(repo, "a"), command)
    assert outcome.status == "rejected"
    assert "it changed a" in outcome.message


def test_the_gate_sees_the_whole_commit_as_it_is(repo, project):
    repo.commit({"in/a": "a\n", "out/b": "b\n"})
    repo.git("sparse-checkout", "set", "in")
    work = branch(repo, "a", {"dos.txt": "a\r\n", ".gitattributes": "*.txt text eol=lf\n"})
    hooked = project.variant(post_create="echo spoilt > in/a")
    (outcome,), _ = gated(hooked, [work], "touch in/a; grep -x a in/a && test -e out/b")
    assert outcome.status == "landed", outcome.message


def test_a_gate_that_hangs_fails(repo, project):
    with Gate(project.variant(gate_timeout=0.1), "sleep 600") as gate:
        assert "took more than" in gate.check(repo.head).reason


def test_cancelling_stops_the_gate_and_blames_nobody(repo, project, tmp_path):
    cancel, started = threading.Event(), tmp_path / "started"
    threading.Thread(target=lambda: wait_until(started.exists) and cancel.set()).start()
    with Gate(project, f"touch {started}; sleep 600", cancel=cancel) as gate:
        (outcome,) = land(project, adding(repo, "a"), MAIN, gate=gate, cancel=cancel)
    assert (outcome.status, outcome.message) == ("blocked", "The landing was cancelled.")


def test_variables_reach_the_gate_and_secrets_stay_out_of_its_log(repo, project):
    extra = {"TOKEN": "hunter2", "RAMET_WORKTREE": "elsewhere"}
    command = 'echo "$TOKEN"; echo "$RAMET_WORKTREE" >&2; exit 3'
    with Gate(project, command, env=extra, mask=Masker({"TOKEN": "hunter2"})) as gate:
        verdict = gate.check(repo.head)
    secret, tree = verdict.log.read_text().splitlines()
    assert (verdict.reason, secret) == ("it exited with 3", "***")
    assert tree != "elsewhere"


def test_the_gate_runs_with_the_dependencies_of_the_merged_work(
    repo, project, tmp_path, monkeypatch
):
    installer = "! grep -q broken package.json && mkdir -p node_modules && cp *.json node_modules"
    monkeypatch.setenv("PATH", str(script(tmp_path / "bin/npm", installer).parent), prepend=":")
    manifest = '{"dependencies": {"%s": "1"}}\n'
    repo.commit({"package.json": manifest % "old", ".gitignore": "node_modules/\n"})
    names = ("broken", "new")
    work = [branch(repo, name, {"package.json": manifest % name}) for name in names]
    outcomes, _ = gated(project, work, "cmp package.json node_modules/package.json")
    assert statuses(outcomes) == ["rejected", "landed"]
    assert "did not install" in outcomes[0].message
    with Gate(project, "true", setup="none") as gate:
        assert gate.check(work[0].commit).passed
    hooked = project.variant(post_create="grep old node_modules/package.json > generated")
    with Gate(hooked, "test -s generated") as gate:
        assert gate.check(work[0].base).passed


def test_a_sandboxed_gate_cannot_write_to_the_users_checkout(repo, project):
    require("bwrap")
    command = f"touch {repo.path}/escaped; touch inside && test -e a"
    outcomes, _ = gated(project.variant(sandbox=True), adding(repo, "a"), command)
    assert (statuses(outcomes), (repo.path / "escaped").exists()) == (["landed"], False)


def test_an_empty_command_is_no_gate(project):
    with pytest.raises(InvalidInput):
        Gate(project, " ")


def test_an_excerpt_shows_links_and_thin_spaces_as_plain_text(tmp_path):
    link = "\x1b]8;;file:///a.ts\x1b\\a.ts\x1b]8;;\x1b\\"
    (tmp_path / "log").write_text(f"\x1b[31m\u2009FAIL\u2009\x1b[0m{link}\x1b]0;title\x07\n")
    assert excerpt(tmp_path / "log") == [r"  |  FAIL a.ts\x1b]0;title\x07"]
