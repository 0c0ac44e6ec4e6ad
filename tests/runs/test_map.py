"""Setup, items and reduce; failures, conflicts and the gate."""

import json

import pytest

from ramet.events import ItemsCounted
from ramet.project import Project
from ramet.workflow.history import forget_runs
from ramet.workflow.logs import run_logs
from ramet.workflow.runs import list_runs
from support.repos import SHARED, Checkout
from support.runs import COMMIT, WRITE_ITEM, is_alive, until

MARK = 'echo "${item}" >> "$MARKS/ran"'
APPEND = f'echo "${{item}}" >> shared.txt && {COMMIT} "Append ${{item}}"'
B_FAILS = '[ "${item}" != b ] || [ -e "$MARKS/go" ]'


@pytest.mark.skipif(not SHARED.exists(), reason="Prodigy's workflow files are not here")
def test_prodigys_minimal_map_runs_unchanged(runner):
    run = runner.run((SHARED / "workflows/tests-minimal-mapreduce.yml").read_text())

    assert run.merged and run.items[:3] == (3, 3, 0)
    assert runner.files == {f"output-item-{name}.txt" for name in ("one", "two", "three")}
    assert "test-items.json" in runner.said
    runner.assert_tidy()


def test_items_branch_from_the_parent_and_reduce_sees_them_all(runner, repo):
    repo.commit({".gitignore": "*.tmp\n"})
    here = 'pwd -P >> "$MARKS/{}"'.format
    workflow = runner.map_over(
        "abc",
        here("items"),
        f'cat made.txt plain.txt ignored.tmp > "${{item}}.txt" && {COMMIT} "${{item}} ${{word}}"',
        setup=[
            f"echo 1 > made.txt && {COMMIT} Setup && echo 2 > plain.txt && echo 3 > ignored.tmp",
            {"shell": here("parent") + "; echo captured", "capture": "word"},
        ],
        reduce=[here("parent"), 'cat ?.txt > "$MARKS/seen"; echo "${map.results}" > "$MARKS/all"'],
        max_parallel=2,
    )
    run = runner.run(workflow)

    assert runner.marked("parent") == [str(run.worktree)] * 2
    assert len(set(runner.marked("items")) - {str(run.worktree), str(repo.path)}) == 2
    assert runner.marked("seen") == ["1", "2", "3"] * 3
    assert runner.files == {".gitignore", "made.txt", "a.txt", "b.txt", "c.txt"}
    for item, result in zip("abc", json.loads((runner.marks / "all").read_text()), strict=True):
        assert result["status"] == "Success"
        assert repo.git("show", "-s", "--format=%s", *result["commits"]) == f"{item} captured"
    runner.assert_tidy()


def test_awkward_items_arrive_unchanged(runner, repo):
    names = ["a b", "it's", "$(touch x)", "-rf", "日本語"]
    step = (
        "{ printf '%s\\n' ${item} \"${item}\" '${item}'; cat <<END\n${item}\nEND\n} > ${item_id}"
        f" && {COMMIT} Quote"
    )
    assert runner.run(runner.map_over(names, step, max_parallel=2)).merged

    assert len(runner.files) == len(names)
    for number, name in enumerate(names):
        assert repo.read(f"item_{number}") == f"{name}\n" * 4


def test_as_many_items_as_allowed_run_at_once(runner):
    step = (
        'touch "$MARKS/in-${item}"; n=$(ls "$MARKS" | grep -c ^in-); echo $n >> "$MARKS/seen"; '
        f'[ $n -lt 3 ] || touch "$MARKS/go"; {until("go")}; rm "$MARKS/in-${{item}}"'
    )
    run = runner.run(runner.map_over(range(7), step, max_parallel=9), parallel=3)

    assert max(runner.marked("seen")) == "3" and run.ending == "empty"
    runner.assert_tidy()


def test_a_failed_item_keeps_its_work_and_can_be_retried_after_the_merge(runner, repo):
    workflow = runner.map_over(
        "abc",
        f"{MARK}; cat from-setup && {WRITE_ITEM}",
        f"{B_FAILS} || {{ echo half > half.txt; echo it broke; exit 1; }}",
        setup=['echo setup >> "$MARKS/ran"; touch from-setup'],
        reduce=['echo "${map.successful}/${map.total}" >> "$MARKS/reduced"'],
        max_parallel=1,
    )
    run = runner.run(workflow)
    failed = runner.items(run)["b"]

    assert (run.status, run.exit_code, run.merged, run.items[:3]) == ("partial", 3, True, (3, 2, 1))
    assert runner.files == {"a.txt", "c.txt"} and "--retry-failed" in runner.said
    assert "it broke" in run_logs(Project(repo.path), run)["item_1/step-2.log"].read_text()
    restored = Checkout(repo.ramet("restore", failed.snapshot).stdout.strip())
    assert restored.read("half.txt") == "half\n" and restored.git("show", "HEAD:b.txt") == "b"

    in_vain = runner.resume(retry_failed=True)
    assert (in_vain.status, in_vain.merged, in_vain.worktree.exists()) == ("partial", True, False)

    (runner.marks / "go").touch()
    again = runner.resume(retry_failed=True)

    assert (again.id, again.status, again.merged) == (run.id, "completed", True)
    assert runner.files == {"a.txt", "b.txt", "c.txt"}
    assert runner.marked("ran") == ["setup", "a", "b", "c", "b", "b"]
    assert runner.marked("reduced") == ["2/3", "3/3"]


def test_an_item_without_a_commit_is_reported_and_its_files_reach_no_other(runner):
    step = 'test ! -e draft.txt && echo "${item}" > draft.txt'
    run = runner.run(runner.map_over("ab", step, max_parallel=1))

    assert run.items.not_landed == 2 and run.exit_code == 0 and not run.merged
    assert all(it.snapshot and it.leftovers == ["draft.txt"] for it in runner.items(run).values())
    assert "not landed" in runner.said


def test_an_item_that_wrecks_its_worktree_fails_alone(runner):
    step = f'if [ "${{item}}" = a ]; then rm -rf "$RAMET_WORKTREE"; else {WRITE_ITEM}; fi'
    run = runner.run(runner.map_over("ab", step, max_parallel=1))

    assert runner.statuses(run) == {"a": "failed", "b": "landed"} and runner.files == {"b.txt"}


def test_items_may_change_what_setup_left_uncommitted(runner, repo):
    workflow = runner.map_over(
        "a",
        f"echo item > README.md; echo item > notes; git add -f notes && {COMMIT} Both",
        setup=["echo setup > README.md; echo setup > notes; echo setup > other"],
        reduce=['cat README.md notes other > "$MARKS/seen"'],
    )
    assert runner.run(workflow).merged

    assert runner.marked("seen") == ["item", "item", "setup"]
    [told] = [line for line in runner.messages if "replace the uncommitted" in line]
    restored = Checkout(repo.ramet("restore", told.split()[-1]).stdout.strip())
    assert restored.read("README.md") == restored.read("notes") == "setup\n"


def test_no_items_means_no_reduce(runner):
    run = runner.run(runner.map_over([], WRITE_ITEM, reduce=["false"]))

    assert (run.status, run.ending) == ("completed", "empty")


def test_a_conflicting_item_is_set_aside_with_its_commits(runner, repo):
    run = runner.run(runner.map_over("ab", APPEND, max_parallel=2))
    [loser] = [item for item in runner.items(run).values() if item.status == "conflict"]

    assert run.merged and run.exit_code == 3 and "shared.txt" in loser.error
    runner.assert_tidy()

    assert forget_runs(Project(repo.path)) == [run] and list_runs(Project(repo.path)) == []
    restored = Checkout(repo.ramet("restore", loser.snapshot).stdout.strip())
    assert restored.head == loser.head and restored.read("shared.txt") == f"{loser.label}\n"


def test_forgetting_a_run_keeps_the_commits_that_never_landed(runner, repo):
    run = runner.run(runner.map_over("a", WRITE_ITEM, gate="false"))
    assert forget_runs(Project(repo.path)) == []

    repo.ramet("discard", run.worktree_name)
    forget_runs(Project(repo.path))
    [kept] = set(repo.branches) - {"main"}
    assert repo.git("show", f"{kept}:a.txt") == "a"


def test_with_retry_twenty_items_that_append_to_one_file_all_land(runner, repo):
    run = runner.run(runner.map_over(range(20), APPEND, max_parallel=4, on_conflict="retry"))

    assert run.status == "completed"
    assert sorted(map(int, repo.read("shared.txt").split())) == list(range(20))
    runner.assert_tidy()


def test_the_agent_resolves_a_conflict_and_its_cost_counts(runner, repo):
    runner.install_agent(always="grep -x . shared.txt > both; mv both shared.txt; git add -A")
    run = runner.run(runner.map_over("ab", APPEND, max_parallel=2), on_conflict="agent")

    assert run.status == "completed" and run.usage.cost_usd == 1
    assert sorted(repo.read("shared.txt").split()) == ["a", "b"]


def test_items_that_finish_during_a_gate_run_form_the_next_batch(runner):
    class Releasing:
        def __call__(self, event):
            if not isinstance(event, ItemsCounted):
                return
            if list(runner.statuses(runner.latest).values()).count("landing") == 4:
                self.seen = getattr(self, "seen", 0) + 1
            if getattr(self, "seen", 0) > 2:
                (runner.marks / "go").touch()

    gate = f'ls *.txt | wc -l >> "$MARKS/gated"; {until("go")}'
    step = f'[ "${{item}}" = a ] || {{ {until("gated")}; }}; {WRITE_ITEM}'
    run = runner.run(runner.map_over("abcd", step, gate=gate, max_parallel=2), listener=Releasing())

    assert run.merged and runner.marked("gated") == ["1", "4"]
    runner.assert_tidy()


def test_the_gate_rejects_one_item_and_also_judges_reduce(runner):
    workflow = runner.map_over(
        "abc", WRITE_ITEM, gate="echo no b; test ! -e b.txt", reduce=[f"touch b.txt; {COMMIT} B"]
    )
    run = runner.run(workflow)

    assert runner.statuses(run) == {"a": "landed", "b": "rejected", "c": "landed"}
    assert (run.status, runner.files) == ("failed", set())


def test_a_red_base_blames_no_item_and_can_be_fixed_in_the_worktree(runner):
    run = runner.run(runner.map_over("a", MARK, WRITE_ITEM, gate="test -e fixed"))
    assert run.status == "failed" and runner.statuses(run) == {"a": "landing"}

    Checkout(run.worktree).commit({"fixed": ""})
    assert runner.resume().merged
    assert runner.files == {"a.txt", "fixed"} and runner.marked("ran") == ["a"]


@pytest.mark.parametrize(
    "rule",
    [
        {"policy": {"on_item_failure": "stop"}},
        {"policy": {"continue_on_failure": False}},
        {"policy": {"max_failures": 1}},
        {"policy": {"failure_threshold": 0.3}},
        {"fail_fast": True},
    ],
)
def test_the_error_policy_stops_the_map(runner, rule):
    workflow = runner.map_over("bac", MARK, B_FAILS, policy=rule.get("policy"), max_parallel=1)
    run = runner.run(workflow, fail_fast=rule.get("fail_fast", False))

    assert (run.status, runner.marked("ran")) == ("failed", ["b"])


def test_a_stopped_map_resumes_with_the_items_that_never_ran(runner):
    policy = {"max_failures": 1}
    runner.run(runner.map_over("abc", MARK, B_FAILS, WRITE_ITEM, policy=policy, max_parallel=1))

    assert runner.resume().status == "partial"
    assert runner.marked("ran") == ["a", "b", "c"] and runner.files == {"a.txt", "c.txt"}


def test_a_stopped_map_can_be_merged_first_and_finished_later(runner, repo):
    steps = (B_FAILS, f"cat given && {WRITE_ITEM}")
    workflow = runner.map_over("abc", *steps, setup=["touch given"], max_parallel=1)
    run = runner.run(workflow, fail_fast=True)
    repo.ramet("merge", run.worktree_name)
    assert runner.files == {"a.txt"}

    (runner.marks / "go").touch()
    assert runner.resume(run, retry_failed=True).merged
    assert runner.files == {"a.txt", "b.txt", "c.txt"}


def test_the_retry_policy_is_bounded(runner):
    policy = {"on_item_failure": "retry", "retry_config": {"attempts": 3, "initial_delay": "1ms"}}
    step = f'{MARK}; [ "${{item}}" = a ] && [ $(grep -c a "$MARKS/ran") = 2 ]'
    run = runner.run(runner.map_over("ab", step, policy=policy, max_parallel=1))

    assert runner.statuses(run) == {"a": "empty", "b": "failed"}
    assert sorted(runner.marked("ran")) == list("aabbb")


def test_a_skipped_item_is_not_retried(runner):
    run = runner.run(runner.map_over("b", MARK, B_FAILS, policy={"on_item_failure": "skip"}))
    runner.resume(run, retry_failed=True)

    assert runner.statuses(run) == {"b": "skipped"} and runner.marked("ran") == ["b"]


def test_an_item_that_runs_out_of_time_is_stopped(runner):
    step = 'setsid sleep 600 & echo $! > "$MARKS/pid"; wait'
    run = runner.run(runner.map_over("a", step, agent_timeout_secs=1))

    assert "more than its 1s" in runner.items(run)["a"].error
    assert not any(map(is_alive, runner.marked("pid")))
