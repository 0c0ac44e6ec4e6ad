"""Several attempts at one job, of which the best lands."""

import signal

import pytest

from ramet.errors import InvalidInput
from ramet.workflow.questions import Questions
from support.repos import Checkout
from support.runs import until

GATE = "! grep -r wrong *.txt"


def attempts(*scripts):
    cases = "".join(f"{number}) {it};; " for number, it in enumerate(scripts, 1))
    return [{"shell": f'case "$RAMET_ATTEMPT" in {cases}esac', "auto_commit": True}]


def statuses(run):
    return [(it.status, it.chosen) for it in run.attempts]


@pytest.fixture
def agents(home):
    def configure(**scripts):
        lines = "".join(f"{name} = ['sh', '-c', '''{it}''']\n" for name, it in scripts.items())
        Checkout(home).write({".config/ramet/config.toml": f"[agents]\n{lines}"})

    return configure


def test_the_unfit_drop_out_and_the_smaller_diff_wins(runner, repo):
    scripts = ("true", "echo wrong > a.txt", "seq 9 > a.txt", "seq 2 > a.txt", "seq 2 > a.txt")
    steps = attempts(*scripts, "exit 1", "rm README.md")
    run = runner.run(steps, attempts=7, gate=GATE, protect=("README.md",))

    assert [it.status for it in run.attempts] == [
        *("empty", "rejected", "passed", "passed", "duplicate", "failed", "protected")
    ]
    assert [it.rival for it in run.attempts if it.chosen] == [4]
    assert repo.read("a.txt") == "1\n2\n"
    runner.assert_tidy()
    shown = run.to_dict()["attempts"][2]
    assert (shown["gate"], shown["files"], shown["added"]) == ("passed", 1, 9)
    assert (
        Checkout(repo.ramet_json("restore", shown["name"])["path"]).read("a.txt").count("\n") == 9
    )
    assert "chosen. It has the smallest diff." in repo.ramet("runs", "show").stdout


def test_agents_take_turns_and_the_judge_sees_only_the_best_scored(runner, repo, agents):
    agents(
        ash='seq "$RAMET_ATTEMPT" > a.txt; echo 7,000 > score',
        elm="echo lowest > a.txt; echo -3.5 > score",
        wise="cat > $MARKS/asked; touch stray; echo It counts to three.\n"
        'grep -E "^=== |^[+]3" $MARKS/asked | grep -B1 "^[+]3" | head -1 | sed "s/===/Winner:/"',
    )
    run = runner.run(
        [{"agent": "Count"}], agent="ash,elm", attempts=3, judge="wise",
        score=r"printf '1 of 1\n\033[1m%s\033[0m' $(cat score); echo 99 >&2",
    )  # fmt: skip

    assert [(it.agent, it.score) for it in run.attempts] == [
        ("ash", 7e3),
        ("elm", -3.5),
        ("ash", 7e3),
    ]
    assert run.attempts[2].reason == "The judge chose it. It counts to three."
    assert (repo.read("a.txt"), runner.files) == ("1\n2\n3\n", {"a.txt", "score"})
    asked = (runner.marks / "asked").read_text()
    assert "Count" in asked and not any(it in asked for it in ("lowest", "ash", "attempt"))


def test_a_judge_or_a_score_without_an_answer_leaves_it_to_the_size(runner, agents):
    agents(vague="echo A good question")
    steps = attempts("seq 3 > a.txt", "seq 2 > a.txt")
    run = runner.run(steps, attempts=2, judge="vague", score="exit 1")
    assert statuses(run) == [("passed", False), ("passed", True)]
    assert "did not decide" in runner.said and "has no score" in runner.said


def test_a_person_can_pick_another(runner, repo):
    class Picky(Questions):
        def pick(self, label, attempts):
            return attempts[1].name

        def decide(self, proposal):
            return "merge"

    steps = attempts("seq 3 > a.txt", "seq 2 > a.txt")
    run = runner.run(steps, attempts=2, merge=False, questions=Picky())
    assert statuses(run) == [("passed", True), ("passed", False)]
    assert repo.read("a.txt") == "1\n2\n3\n" and run.attempts[1].snapshot


@pytest.mark.parametrize(("files", "status"), [({}, "rejected"), ({"b.txt": "wrong"}, "blocked")])
def test_if_none_passes_nothing_lands(runner, repo, files, status):
    repo.commit({"c.txt": "", **files})
    before = repo.head
    run = runner.run(attempts("echo wrong > a.txt", "echo wrong! > a.txt"), attempts=2, gate=GATE)

    assert (run.status, repo.head, statuses(run)) == ("failed", before, [(status, False)] * 2)
    assert all(it.snapshot for it in run.attempts)


@pytest.mark.parametrize(("second", "status"), [("true", "completed"), ("false", "failed")])
def test_a_job_is_done_without_a_change_only_if_all_attempts_agree(runner, second, status):
    assert runner.run(attempts("true", second), attempts=2).status == status


def test_the_best_failure_is_repaired_by_its_own_agent(runner, repo, agents):
    agents(
        ash="seq 5 > b.txt; echo wrong > a.txt",
        elm="test -e a.txt && echo right > a.txt || echo wrong > a.txt",
    )
    run = runner.run([{"agent": "Answer"}], agent="ash,elm", repairs=1, gate=GATE)
    assert run.merged and (repo.read("a.txt"), runner.files) == ("right\n", {"a.txt"})


def test_each_item_of_a_map_has_its_own_attempts_and_costs(runner, repo):
    runner.install_agent(always='seq $((3 - RAMET_ATTEMPT)) > "$item_id.txt"')
    run = runner.run(runner.map_over("ab", {"agent": "Count"}), attempts=2, parallel=3)

    assert statuses(run) == [("passed", False), ("passed", True)] * 2
    assert [it.usage.cost_usd for it in run.attempts] == [1] * 4 and run.usage.cost_usd == 4
    runner.assert_tidy()


def test_finished_attempts_do_not_run_again_after_a_kill(runner, repo):
    note = 'echo "$RAMET_ATTEMPT" >> "$MARKS/calls"'
    steps = attempts(f"{note}; seq 1 > a.txt", f"{note}; {until('go')}; seq 2 > a.txt")
    with runner.started("run", runner.file(steps), "--attempts", 2, "--parallel", 1) as child:
        runner.wait_for("calls", 2)
        child.send_signal(signal.SIGKILL)
    (runner.marks / "go").touch()

    assert statuses(runner.resume()) == [("passed", True), ("passed", False)]
    assert (runner.marked("calls"), repo.read("a.txt")) == (["1", "2", "2"], "1\n")
    runner.assert_tidy()


@pytest.mark.parametrize(
    "options",
    [
        {"attempts": 0}, {"attempts": 27}, {"repairs": -1}, {"score": "true"},
        {"agent": "claude,codex", "attempts": 1}, {"attempts": 2, "judge": "nobody"},
        {"attempts": 2, "iterations": 2},
    ],
    ids=str,
)  # fmt: skip
def test_flags_that_cannot_work_are_refused(runner, options):
    with pytest.raises(InvalidInput):
        runner.run(["true"], **options)
