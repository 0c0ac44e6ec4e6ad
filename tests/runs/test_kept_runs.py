"""What holds for a run's worktree once the run has left it behind."""

import shutil

import pytest

from ramet.errors import WorktreeConflict
from ramet.worktrees.changes import baseline
from support.repos import Checkout, wait_until
from support.runs import COMMIT, WRITE_ITEM

ADD = f"echo new > new.txt && {COMMIT} Add"


def test_its_gate_holds_for_a_later_merge(runner, repo):
    run = runner.run([ADD], gate="echo too new; test ! -e new.txt")
    assert run.status == "failed" and "  | too new" in runner.said

    assert repo.ramet_json("merge", "--all", code=1)[0]["status"] == "rejected"
    assert runner.files == set()
    repo.ramet("merge", run.worktree_name, "--gate", "true")
    assert runner.files == {"new.txt"}


def test_a_maps_gate_gets_its_values_as_text_also_in_a_later_merge(runner, repo):
    workflow = runner.map_over(["it's", "b"], WRITE_ITEM, gate='test ! -e "${banned}${SUFFIX}"')
    workflow["env"] = {"SUFFIX": ".txt"}
    run = runner.run(workflow, merge=False, params={"banned": "it's"})
    assert runner.statuses(run) == {"it's": "rejected", "b": "landed"}
    assert f"To land it: ramet resume {run.id} -y" in runner.said

    (run.worktree / "it's.txt").touch()
    assert (
        repo.ramet_json("merge", run.worktree_name, "--commit", code=1)[0]["status"] == "rejected"
    )


def test_merging_all_leaves_out_a_run_that_stopped_halfway(runner, repo):
    run = runner.run([ADD, "false"])

    assert "has not finished" in repo.ramet("merge", "--all").stderr
    assert runner.files == set()
    repo.ramet("merge", run.worktree_name)
    assert runner.files == {"new.txt"}


@pytest.mark.parametrize("steps", [[ADD], []], ids=["with a commit", "without"])
def test_a_worktree_deleted_by_hand_can_be_brought_back_and_resumed(runner, repo, steps):
    run = runner.run([*steps, 'test -e "$MARKS/go"', f"touch last && {COMMIT} Last"])
    shutil.rmtree(run.worktree)
    (runner.marks / "go").touch()
    with pytest.raises(WorktreeConflict, match="folder is missing"):
        runner.resume(run)

    repo.ramet("rm", run.worktree_name)
    repo.ramet("restore", run.worktree_name)
    assert runner.resume(run).merged and len(runner.files) == len(steps) + 1
    runner.assert_tidy()


@pytest.mark.parametrize("edit", ["changed", "deleted", "new"])
def test_a_later_edit_is_no_leftover_of_its_steps(runner, repo, edit):
    run = runner.run([ADD, "echo junk > junk"], merge=False)
    wait_until(lambda: baseline.stamp(runner.scratch) / 1e9 > run.finished_at)
    file = run.worktree / ("later" if edit == "new" else "new.txt")
    file.unlink() if edit == "deleted" else file.write_text("mended\n")

    refusal = repo.ramet("merge", run.worktree_name, code=1).stderr
    assert f"uncommitted changes: {file.name}." in refusal and runner.files == set()


def test_a_follow_up_is_not_left_out_of_a_landing(runner, repo):
    runner.install_agent()
    run = runner.run([ADD], merge=False)
    repo.ramet("start", run.worktree_name, "echo mended > new.txt", "--headless")
    repo.ramet("wait", run.worktree_name)

    assert "new.txt" in repo.ramet("merge", run.worktree_name, code=1).stderr
    assert not runner.resume(run).merged
    repo.ramet("merge", run.worktree_name, "--commit")
    assert repo.read("new.txt") == "mended\n"


def test_what_steps_and_hooks_leave_after_a_follow_up_is_still_left_over(runner, repo, home):
    runner.install_agent()
    run = runner.run([ADD, "test -e mended", "echo junk > junk"])
    repo.ramet("start", run.worktree_name, f"touch mended; {COMMIT} Mend", "--headless")
    repo.ramet("wait", run.worktree_name)
    runner.resume(run, merge=False)

    Checkout(home).write({".config/ramet/config.toml": 'pre_merge = "echo more >> junk"'})
    repo.ramet("merge", run.worktree_name)
    assert runner.files == {"new.txt", "mended"}


def test_a_restored_worktree_is_still_its_runs(runner, repo, tmp_path):
    run = runner.run([ADD, "echo junk > junk", 'test -e "$MARKS/go"'])
    repo.ramet("mv", run.worktree_name, tmp_path / "moved")
    repo.ramet("discard", run.worktree_name)
    assert runner.latest.ending == "discarded"
    repo.ramet("restore", run.worktree_name)

    repo.ramet("runs", "clean")
    assert "has not finished" in repo.ramet("merge", "--all", "--commit").stderr
    (runner.marks / "go").touch()
    assert runner.resume(run).merged and runner.files == {"new.txt"}
