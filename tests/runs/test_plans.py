"""Running plans, and maps whose items need each other."""

import json
import re
import signal
from pathlib import Path

import pytest

from ramet import RunOptions, run_plan
from ramet.errors import RametError
from support.runs import WRITE_ITEM, until

PLAN = """\
# Garden

Use peat-free soil.

- [x] T1 Buy seeds
- [ ] T2 Dig
- [ ] T3 [P] Sow in beds.txt
- [ ] T4 [P] Label in beds.txt
- [ ] T5 [P] Water (depends on T3)
- [ ] T6 [P] Rest
"""
DOES_ITS_TASK = """\
cat > "$MARKS/prompt-$RAMET_TASK_ID"; echo "$RAMET_TASK_ID" >> "$MARKS/calls"
ls *.done > "$MARKS/saw-$RAMET_TASK_ID"; echo work > "$RAMET_TASK_ID.done"
"""


def ticks(text):
    return re.findall(r"\[[xX]\] (\w+)", text)


def plan(runner, file, script=DOES_ITS_TASK, merge=True, **options):
    runner.install_agent(always=script)
    return run_plan(
        file, runner.repo.path, RunOptions(**options), merge=merge, notify=runner.messages.append
    )


def test_tasks_see_what_they_need_and_ramet_alone_ticks_the_boxes(runner, repo):
    repo.commit({"tasks.md": PLAN.replace("\n", "\r\n")})
    run = plan(runner, repo.path / "tasks.md", DOES_ITS_TASK + 'echo "$RAMET_TASK_ID" >> tasks.md')

    assert (run.status, run.merged, run.usage.cost_usd) == ("completed", True, 5)
    assert sorted(runner.marked("calls")) == ["T2", "T3", "T4", "T5", "T6"]
    assert {"T2.done", "T3.done"} <= {*runner.marked("saw-T4")} & {*runner.marked("saw-T5")}
    prompt = (runner.marks / "prompt-T5").read_text()
    assert all(it in prompt for it in ("T5 [P] Water", "peat-free", "T1 Buy seeds", "T3 Sow"))
    expected = PLAN.replace("[ ]", "[x]").replace("\n", "\r\n")
    assert (repo.path / "tasks.md").read_bytes() == expected.encode()
    runner.assert_tidy()


def test_a_failure_holds_back_only_those_that_need_it(runner, repo):
    repo.commit({"tasks.md": PLAN})
    fails_once = f'test "$RAMET_TASK_ID" != T3 -o -e "$MARKS/mended" || exit 1\n{DOES_ITS_TASK}'
    run = plan(runner, repo.path / "tasks.md", fails_once)

    assert (run.exit_code, ticks(repo.read("tasks.md"))) == (3, ["T1", "T2", "T4", "T6"])
    assert "1 held back" in runner.said
    (runner.marks / "mended").touch()
    assert runner.resume(run, retry_failed=True).status == "completed"
    assert len(ticks(repo.read("tasks.md"))) == 6 and len(runner.marked("calls")) == 5
    runner.assert_tidy()


def test_tasks_whose_landing_was_undone_land_again_with_the_rest(runner, repo):
    repo.commit({"tasks.md": "- [ ] T1 Dig\n- [ ] T2 Sow\n"})
    fails_once = f'test "$RAMET_TASK_ID" != T2 -o -e "$MARKS/mended" || exit 1\n{DOES_ITS_TASK}'
    run = plan(runner, repo.path / "tasks.md", fails_once)
    repo.ramet("undo", "--yes")
    assert ticks(repo.read("tasks.md")) == []

    (runner.marks / "mended").touch()
    assert runner.resume(run, retry_failed=True).merged
    assert ticks(repo.read("tasks.md")) == ["T1", "T2"]
    assert repo.read("T1.done") == repo.read("T2.done") == "work\n"


@pytest.mark.parametrize("place", ["untracked", "edited", "outside"])
def test_a_plan_that_is_not_committed_is_ticked_in_place_once_it_lands(runner, repo, place):
    file = (runner.scratch if place == "outside" else repo.path) / "todo.md"
    if place == "edited":
        repo.commit({"todo.md": "- [ ] One\n"})
    file.write_text("- [ ] One\n- [ ] Two\n")
    run = plan(runner, file, merge=False)
    assert ticks(file.read_text()) == []

    file.write_text("- [ ] Added\n- [ ] One\n- [ ] Two\n")
    if place == "outside":
        repo.ramet("merge", run.worktree_name)
    else:
        assert runner.resume(run).merged
    assert file.read_text() == "- [ ] Added\n- [x] One\n- [x] Two\n"


def test_a_plan_that_the_user_extends_meanwhile_does_not_conflict(runner, repo):
    repo.commit({"todo.md": "- [ ] One\n"})
    extends = f"cd '{repo.path}'; echo '- [ ] Two' >> todo.md; git commit -qam More"
    assert plan(runner, repo.path / "todo.md", DOES_ITS_TASK + extends).merged
    assert repo.read("todo.md") == "- [x] One\n- [ ] Two\n"
    runner.assert_tidy()


def test_a_protected_plan_does_not_keep_the_work_from_landing(runner, repo):
    repo.commit({"specs/todo.md": "- [ ] One\n"})
    assert plan(runner, repo.path / "specs/todo.md", protect=("specs/",)).merged
    assert ticks(repo.read("specs/todo.md")) == ["One"]


def test_a_task_that_leaves_only_ignored_files_holds_nothing_back(runner, repo):
    repo.commit({"todo.md": "- [ ] Check\n- [ ] Check again\n", ".gitignore": "report\n"})
    assert plan(runner, repo.path / "todo.md", "echo fine > report").status == "completed"
    assert ticks(repo.read("todo.md")) == ["Check", "Check"]


def test_the_cost_limit_pauses_a_plan(runner, repo):
    repo.commit({"tasks.md": PLAN})
    run = plan(runner, repo.path / "tasks.md", max_cost=1)
    assert (run.status, runner.marked("calls")) == ("paused", ["T2"])
    assert runner.resume(run).merged and len(runner.marked("calls")) == 5


def fifty_tasks():
    lines = [
        f"## Phase {n // 10 + 1}\n" * (n % 10 == 0) + f"- [ ] T{n:03} {'[P] ' * (n % 5 > 0)}Do it\n"
        for n in range(50)
    ]
    return "# Tasks\n" + "".join(lines)


def test_a_killed_plan_calls_the_agent_again_only_for_tasks_in_flight(runner, repo):
    repo.commit({"tasks.md": fifty_tasks()})
    waits = f'case "$RAMET_TASK_ID" in T026|T027) echo . >> "$MARKS/waiting"; {until("go")};; esac'
    runner.program("claude", f"#!/bin/sh\n{DOES_ITS_TASK}{waits}\n")
    with runner.started("plan", "tasks.md", "-y", "--parallel", 2) as child:
        runner.wait_for("waiting", 2)
        child.send_signal(signal.SIGKILL)
    (runner.marks / "go").touch()

    assert runner.resume().merged
    assert sorted(runner.marked("calls")) == [f"T{n:03}" for n in sorted([*range(50), 26, 27])]
    assert repo.read("tasks.md") == fifty_tasks().replace("[ ]", "[x]")
    assert len(runner.files) == 51
    runner.assert_tidy()


def test_a_dry_run_draws_the_graph_and_creates_nothing(repo):
    repo.write({"tasks.md": PLAN})
    drawing = repo.ramet("plan", "tasks.md", "--dry-run").stdout
    assert "5 jobs in 3 rounds; up to 2 can run at once" in drawing
    tasks = repo.ramet_json("plan", "tasks.md", "--dry-run")["tasks"]
    shown = {"id": "T4", "title": "Label in beds.txt", "needs": ["T2", "T3"], "done": False}
    assert len(tasks) == 6 and tasks[3].items() >= shown.items()
    assert repo.ramet_json("runs") == []


def test_a_maps_items_can_need_each_other(runner, repo):
    items = [
        {"key": "b", "on": [1, "old"]},
        {"key": 1},
        {"key": "old", "done": True},
    ]
    step = 'test "$RAMET_TASK_ID" = 1 -o -e 1.txt && ' + WRITE_ITEM.replace("item", "item.key")
    run = runner.run(runner.map_over(items, step, id="key", needs="on", filter="done != true"))

    assert runner.files == {"1.txt", "b.txt"}
    assert runner.items(run)["b"].to_dict()["needs"] == ["item_1"]


def test_a_map_with_a_cycle_runs_nothing(runner):
    items = [{"id": "a", "needs": "b"}, {"id": "b", "needs": "a"}]
    run = runner.run(runner.map_over(items, "false", needs="needs"))
    assert run.error == "Item 1 of the map: There is a cycle: a needs b needs a."


def test_a_refused_plan_starts_no_run(runner, repo):
    repo.write({"tasks.json": json.dumps({"tasks": [{"id": 1, "dependencies": [2]}]})})
    with pytest.raises(RametError, match="unknown id"):
        plan(runner, repo.path / "tasks.json")
    assert repo.ramet_json("runs") == []


def test_the_example_has_the_agent_write_and_mend_a_plan(runner, repo):
    example = Path(__file__).parents[2] / "examples/plan-from-goal.yml"
    runner.install_agent(
        always="test -e PLAN.md && need=T1 || need=T9\n"
        'printf -- "- [ ] T1 A\\n- [ ] T2 B (depends on $need)\\n" > PLAN.md'
    )
    assert runner.run(example.read_text(), args=("Grow",)).usage.cost_usd == 2
    assert plan(runner, repo.path / "PLAN.md").items.successful == 2
