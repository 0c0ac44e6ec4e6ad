"""Work that the queue refuses goes back to its agent."""

import pytest

from ramet.jobs.repair import telling_output
from support.runs import COMMIT

GATE = "if grep -r wrong *.txt; then exit 1; fi"
STEPS = [{"agent": "Write the answer"}]


@pytest.fixture
def agent(runner):
    """One without conversations. It runs `first`, or `repair` once it is told of a refusal."""

    def install(first, repair):
        runner.program(
            "claude",
            '#!/bin/sh\necho . >> "$MARKS/calls"; prompt=$(cat)\n'
            f'case "$prompt" in *"could not land"*) echo "$prompt" > "$MARKS/told"; {repair};;\n'
            f"*) {first};; esac\n",
        )

    return install


def test_the_agent_gets_its_prompt_and_the_gates_output(runner, repo, agent):
    agent("echo wrong > a.txt; echo kept > b.txt", "echo right > a.txt")
    steps = [{"shell": "echo 42", "capture": "n"}, {"agent": "Write ${n}"}]
    run = runner.run(steps, gate=GATE, repairs=2)

    assert run.merged and (repo.read("a.txt"), repo.read("b.txt")) == ("right\n", "kept\n")
    told = (runner.marks / "told").read_text()
    assert told.startswith("Write 42") and "a.txt:wrong" in told
    assert len(runner.marked("calls")) == 2
    runner.assert_tidy()


def test_repairs_run_out_and_the_work_can_be_restored(runner, repo, agent):
    agent("echo wrong > a.txt", "echo wrong >> a.txt")
    run = runner.run(STEPS, gate=GATE, repairs=2)

    assert (run.status, len(runner.marked("calls")), runner.files) == ("failed", 3, set())
    [item] = runner.items(run).values()
    assert (item.status, item.repairs) == ("rejected", 2)
    tree = repo.ramet_json("restore", item.snapshot)["path"]
    assert repo.git("-C", tree, "show", "HEAD:a.txt").count("wrong") == 3


def test_nothing_is_repaired_when_the_target_alone_fails(runner, repo, agent):
    repo.commit({"old.txt": "wrong\n"})
    agent("echo fine > a.txt", "true")
    run = runner.run(STEPS, gate=GATE, repairs=2)
    assert run.status == "failed" and "already fails the gate" in run.error

    repo.commit({"old.txt": "mended\n"})
    assert runner.resume(run).merged and len(runner.marked("calls")) == 1


def test_a_conflict_with_a_target_that_moved_is_repaired_on_its_new_tip(runner, repo, agent):
    meanwhile = f"(cd '{repo.path}'; echo theirs > a.txt; {COMMIT} Meanwhile)"
    # The first repair leaves the markers in.
    repair = "grep -q half a.txt || test -e $MARKS/half && echo both > a.txt || echo half >> a.txt"
    agent(f"echo mine > a.txt; {meanwhile}", f"{repair}; touch $MARKS/half")
    run = runner.run(STEPS, repairs=2)

    assert run.merged and repo.read("a.txt") == "both\n" and len(runner.marked("calls")) == 3
    assert "These files conflict: a.txt" in (runner.marks / "told").read_text()
    assert "<<<<" not in repo.git("log", "-p", "-m") and "Meanwhile" not in runner.said
    runner.assert_tidy()


def test_items_that_fail_only_together_are_repaired(runner, repo, agent):
    agent('echo 80 > "$item_id.txt"', 'echo 81 > "$item_id.txt"')
    gate = 'test -z "$(cat *.txt | sort | uniq -d)"'
    run = runner.run(runner.map_over("ab", *STEPS), gate=gate, repairs=1)

    assert run.status == "completed"
    assert sorted(repo.read(f"item_{n}.txt") for n in (0, 1)) == ["80\n", "81\n"]


@pytest.mark.parametrize("mends", [True, False])
def test_a_gate_that_fails_only_at_the_final_merge_is_repaired(runner, repo, agent, mends):
    agent("true", "cat new.txt > a.txt" if mends else "true")
    meanwhile = f"(cd '{repo.path}'; echo right > new.txt; {COMMIT} Meanwhile)"
    reduce = [f"echo wrong > a.txt; {COMMIT} Sum; {meanwhile}"]
    run = runner.run(runner.map_over("a", "true", reduce=reduce), gate=GATE, repairs=2)

    assert "a.txt:wrong" in (runner.marks / "told").read_text() and "Meanwhile" not in runner.said
    assert (run.merged, len(runner.marked("calls"))) == (mends, 1 if mends else 2)
    assert repo.read("a.txt") == "right\n" if mends else runner.files == {"new.txt"}


def test_a_conflict_at_the_final_merge_is_repaired(runner, repo):
    runner.install_agent(always="echo both > a.txt")
    meanwhile = f"(cd '{repo.path}'; echo theirs > a.txt; {COMMIT} Meanwhile)"
    reduce = [f"echo mine > a.txt; {COMMIT} Sum; {meanwhile}"]
    run = runner.run(runner.map_over("a", "true", reduce=reduce), repairs=1)

    assert run.merged and repo.read("a.txt") == "both\n" and run.usage.cost_usd == 1
    runner.assert_tidy()


def test_a_paused_repair_goes_on_without_repeating_the_work(runner, repo):
    runner.install_agent(always="test -e a.txt && echo right > a.txt || echo wrong > a.txt")
    run = runner.run(STEPS, gate=GATE, repairs=1, max_cost=1)
    assert run.status == "paused"
    assert runner.resume(run).usage.cost_usd == 2 and repo.read("a.txt") == "right\n"


def test_a_long_output_keeps_its_early_errors_and_its_end(tmp_path):
    (log := tmp_path / "log").write_text("\x1b[31mERROR: first\n" + "ok\n" * 5000 + "1 failed\n")
    lines = telling_output(log).splitlines()
    assert (lines[0], lines[-1], len(lines)) == ("ERROR: first", "1 failed", 102)
