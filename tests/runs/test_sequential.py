"""A list of steps, from the file to the merge."""

import pytest

from ramet.api import run_workflow
from ramet.errors import InvalidInput, NotFound, RametError
from ramet.project import Project
from ramet.service.workflows import ResumeRequest, resume_run
from ramet.workflow.logs import run_logs
from ramet.workflow.questions import Questions
from ramet.workflow.runs import list_runs, run_steps
from support.repos import Checkout
from support.runs import COMMIT, is_alive

ADD = f"echo new > new.txt && {COMMIT} 'Add a file'"


class Answering(Questions):
    def __init__(self, answer):
        self.answer = answer

    def decide(self, proposal):
        self.proposal = proposal
        return self.answer


def test_steps_run_in_a_worktree_and_leave_the_checkout_alone(runner, repo):
    head = repo.head
    where = 'echo "$(pwd -P) $RAMET_WORKTREE $RAMET_BRANCH $RAMET_RUN_ID" > "$MARKS/where"'
    run = runner.run([where, ADD], merge=False)

    assert runner.marked("where") == [str(run.worktree), str(run.worktree), run.branch, run.id]
    assert runner.messages[1] == f"Worktree: {run.worktree}"
    assert (run.status, run.ending, run.merged) == ("completed", "kept", False)
    assert repo.head == head and not (repo.path / "new.txt").exists()
    assert f"{run.branch} → main" in runner.said
    assert f"ramet merge session-{run.id}" in runner.said


def test_a_merged_run_cleans_up_and_stops_what_its_steps_left(runner, repo):
    run = runner.run(['sleep 600 > /dev/null 2>&1 & echo $! > "$MARKS/pid"', ADD])

    assert run.merged and repo.read("new.txt") == "new\n"
    assert not run.worktree.exists() and not is_alive(*runner.marked("pid"))
    runner.assert_tidy()


def test_the_printed_merge_command_lands_a_kept_run_with_leftovers(runner, repo):
    run = runner.run([ADD, "echo scratch > scratch.txt"], merge=False)
    repo.ramet("merge", run.worktree_name)

    assert runner.files == {"new.txt"} and runner.latest.merged


def test_an_empty_run_cleans_up(runner):
    assert runner.run(["true"], merge=False).ending == "empty"
    runner.assert_tidy()


def test_edits_without_a_commit_are_kept_and_reported(runner):
    run = runner.run(["echo draft > draft.txt"])

    assert (run.status, run.merged) == ("completed", False)
    assert (run.worktree / "draft.txt").exists()
    assert "Not landed" in runner.said and "draft.txt" in runner.said


@pytest.mark.parametrize(("answer", "commits"), [("merge", 3), ("squash", 2), ("keep", 1)])
def test_the_answer_decides_how_it_lands(runner, repo, answer, commits):
    observer = Answering(answer)
    run = runner.run(
        [ADD, f"echo more >> new.txt && {COMMIT} More"], merge=False, questions=observer
    )

    assert repo.git("rev-list", "--count", "HEAD") == str(commits)
    assert (observer.proposal.commit_count, observer.proposal.target) == (2, "main")
    assert "new.txt | 2 ++" in observer.proposal.diffstat
    assert run.worktree.exists() == (answer == "keep")


def test_a_discarded_run_can_be_restored(runner, repo):
    run = runner.run([ADD], merge=False, questions=Answering("discard"))
    assert run.ending == "discarded"
    runner.assert_tidy()
    with pytest.raises(RametError, match="has been removed"):
        runner.resume(run)

    repo.ramet("restore", run.worktree_name)
    assert runner.resume(run).merged and runner.files == {"new.txt"}


def test_merging_keeps_the_users_edits_and_goes_to_the_original_branch(runner, repo):
    repo.write({"README.md": "unsaved\n"})
    run = runner.run([ADD, f"git -C '{repo.path}' switch -q -c elsewhere"])

    assert run.merged and repo.read("README.md") == "unsaved\n"
    assert repo.git("show", "main:new.txt") == "new" and runner.files == set()


def test_a_conflict_leaves_the_checkout_untouched_and_names_the_next_step(runner, repo):
    theirs = f"cd '{repo.path}' && echo theirs > new.txt && {COMMIT} Theirs"
    run = runner.run([ADD, theirs])

    assert (run.status, run.exit_code, run.merged) == ("failed", 1, False)
    assert "new.txt" in run.error and run.hint and run.worktree.exists()
    assert repo.read("new.txt") == "theirs\n" and repo.git("status", "--porcelain") == ""


def test_a_detached_start_has_no_target(runner, repo):
    repo.git("switch", "-q", "--detach")
    run = runner.run([ADD])

    assert run.status == "failed" and "--into" in run.hint and run.worktree.exists()


def test_a_failed_run_resumes_at_the_failed_step_with_its_variables(runner, repo):
    run = runner.run(
        [
            {"shell": 'echo one >> "$MARKS/ran"; echo captured', "capture": "value"},
            'echo two >> "$MARKS/ran"; echo not yet; test -e "$MARKS/go"',
            f'echo "${{value}}" > value.txt && {COMMIT} Value',
        ]
    )
    project = Project(repo.path)
    assert (run.status, run.exit_code) == ("failed", 1) and "Step 2" in run.error
    assert "not yet" in run_logs(project, run)["step-2.log"].read_text()

    (runner.marks / "go").touch()
    assert runner.resume().merged

    assert runner.marked("ran") == ["one", "two", "two"]
    assert repo.read("value.txt").strip() == "captured"
    assert [step.status for step in run_steps(project, run)] == ["ok", "failed", "ok", "ok"]
    with pytest.raises(NotFound):
        runner.resume()
    assert runner.resume(run).merged and "already finished" in runner.said


def test_a_step_that_failed_its_check_runs_again_in_full(runner):
    step = {"shell": f'test ! -e "$MARKS/go" || ({ADD})', "commit_required": True}
    assert runner.run([step]).status == "failed"
    (runner.marks / "go").touch()

    assert runner.resume().merged


def test_resume_uses_an_edited_file_only_when_forced(runner, repo):
    run = runner.run(['echo one >> "$MARKS/ran"', "false"])
    runner.file(['echo one >> "$MARKS/ran"', ADD])

    assert runner.resume(run).status == "failed" and "has changed" in runner.said
    assert resume_run(Project(repo.path), ResumeRequest(run.id, reload=True, accept=True)).merged
    assert runner.marked("ran") == ["one"]


def test_inputs_run_in_turn_and_iterations_stop_without_a_commit(runner):
    step = (
        'echo "${ARG}${ITERATION}" >> "$MARKS/ran"; '
        f'[ "${{ITERATION}}" = 2 ] || (echo "${{ARG}}" >> log && {COMMIT} Log)'
    )
    assert runner.run([step], args=("a", "b"), iterations=5).merged
    assert runner.marked("ran") == ["a1", "a2", "b1", "b2"]


def test_a_timeout_stops_the_step_and_its_descendants(runner):
    run = runner.run([{"shell": 'setsid sleep 600 & echo $! > "$MARKS/pid"; wait', "timeout": 1}])

    assert run.status == "failed" and not any(map(is_alive, runner.marked("pid")))


def test_the_gate_guards_the_final_merge(runner, repo):
    run = runner.run([ADD], gate="echo no new files; test ! -e new.txt")
    assert (run.status, runner.files) == ("failed", set()) and run.worktree.exists()

    changes = {"gate": "test -e new.txt", "squash": True}
    assert resume_run(Project(repo.path), ResumeRequest(changes=changes, accept=True)).merged


def test_an_untrusted_gate_refuses_the_landing_until_it_is_trusted(runner, repo):
    repo.commit({".ramet.toml": 'gate = "echo gated > $MARKS/ran"\n'})
    run = runner.run([ADD])
    assert run.status == "failed" and "ramet trust" in run.hint and not runner.marked("ran")

    repo.ramet("trust")
    assert runner.resume().merged and runner.marked("ran") == ["gated"]


def test_merge_steps_run_only_after_consent(runner, repo):
    merge = f"echo ${{merge.file_list}} > \"$MARKS/ran\"; git -C '{repo.path}' merge -q "
    workflow = {"commands": [ADD], "merge": [merge + '"${merge.source_branch}"']}
    run = runner.run(workflow, merge=False)
    assert run.ending == "kept" and not runner.marked("ran")
    assert "its own `merge:` steps" in runner.said

    assert runner.resume(run).merged and runner.marked("ran") == ["new.txt"]
    runner.assert_tidy()


def test_merge_steps_that_do_not_merge_fail_the_run(runner):
    run = runner.run({"commands": [ADD], "merge": ["true"]})

    assert (run.status, run.merged) == ("failed", False) and run.worktree.exists()


@pytest.mark.parametrize(
    "options",
    [
        {"gate": "true"},
        {"sandbox": True},
        {"agent": "nobody"},
        {"iterations": 0},
        {"max_cost": float("nan")},
        {"cluster": "local"},
        {"profile": "none"},
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_made(runner, repo, options):
    with pytest.raises(InvalidInput):
        runner.run({"commands": [ADD], "merge": ["true"]}, **options)

    assert list_runs(Project(repo.path)) == []
    runner.assert_tidy()


def test_a_run_that_gets_no_worktree_leaves_no_record(runner, repo, monkeypatch):
    monkeypatch.setenv("RAMET_WT_MAX_CONCURRENCY", "1")
    repo.ramet("new", "taken")
    with pytest.raises(RametError) as refused:
        runner.run([ADD])

    assert refused.value.code == "worktree_limit" and list_runs(Project(repo.path)) == []


def test_a_repository_without_commits_is_refused(runner, tmp_path):
    (tmp_path / "new").mkdir()
    Checkout(tmp_path / "new").git("init", "-q")
    with pytest.raises(RametError, match="no commits"):
        run_workflow(runner.file([ADD]), tmp_path / "new")
