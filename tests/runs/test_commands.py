"""The command line of runs: its flags, its output and its exit codes."""

import os
import pty
import subprocess

import pytest

from ramet.errors import InvalidInput
from ramet.project import Project
from ramet.workflow.adhoc import batch_workflow, exec_workflow, mapped_arguments, matching_files
from support.repos import RAMET
from support.runs import COMMIT, WRITE_ITEM


def test_a_map_with_a_failed_item_from_run_to_retry(runner, repo):
    fails = '[ "${item}" = a ] || [ -e "$MARKS/go" ] || { echo it broke; false; }'
    run = repo.ramet_json(
        "run", runner.file(runner.map_over("ab", fails, WRITE_ITEM)), "-y", code=3
    )

    assert run.keys() >= {"id", "status", "branch", "worktree"} and run["merged"] is True
    assert run["items"].items() >= {"total": 2, "successful": 1, "failed": 1}.items()
    assert [it["id"] for it in repo.ramet_json("sessions", "list")] == [run["id"]]
    assert "partial" in repo.ramet("runs").stdout
    assert "--retry-failed" in repo.ramet("runs", "show", run["id"]).stdout
    assert "it broke" in repo.ramet("runs", "logs", run["id"], "item_1").stdout
    assert [it["value"] for it in repo.ramet_json("dlq", "list")] == ["b"]

    assert "it broke" in repo.ramet("dlq", "inspect", "b").stdout

    (runner.marks / "go").touch()
    repo.ramet("dlq", "retry", run["id"], "-y")
    assert runner.files == {"a.txt", "b.txt"}


def test_without_a_terminal_nothing_asks(runner, repo):
    done = repo.ramet("run", runner.file([f"echo working; touch a; {COMMIT} A"]), stdin="m\n")

    assert runner.files == set() and "kept" in done.stdout
    assert "\n  working\n" in done.stderr and "\x1b" not in done.stderr


@pytest.mark.parametrize("flags", [[], ["--squash"]])
def test_on_a_terminal_progress_is_live_and_the_question_is_asked(runner, repo, flags):
    file = runner.file(runner.map_over("ab", WRITE_ITEM))
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [*RAMET, "run", file, *flags], env={**os.environ, "TERM": "xterm", "COLUMNS": "200"},
        cwd=repo.path, stdin=theirs, stderr=theirs, stdout=subprocess.DEVNULL,
    ) as child:  # fmt: skip
        os.close(theirs)
        screen = b""
        while b"(Enter keeps it)" not in screen:
            screen += os.read(ours, 4096)
        os.write(ours, b"nonsense\ns\n")
    os.close(ours)

    assert child.returncode == 0 and repo.git("rev-list", "--count", "HEAD") == "2"
    assert b"2/2 done" in screen and "/work → main" in screen.decode()
    assert (b"[m]erge" in screen) == (not flags)
    runner.assert_tidy()


def test_a_flood_of_output_goes_to_the_log_alone(runner, repo):
    done = repo.ramet("run", runner.file(["head -c 5000000 /dev/zero | tr '\\0' x"]))

    assert len(done.stderr) < 500_000 and "in the step's log" in done.stderr


def test_the_worktree_flag_is_gone(runner, repo):
    assert "always on" in repo.ramet("run", "--worktree", "any.yml", code=2).stderr
    assert "--worktree" not in repo.ramet("run", "--help").stdout


def test_a_dry_run_and_an_invalid_file_create_nothing(runner, repo):
    workflow = runner.map_over("a", "one", "two", setup=['touch "$MARKS/ran"'])
    plan = repo.ramet_json("run", runner.file(workflow), "--dry-run")
    error = repo.ramet_json("run", runner.file("- shell: ok\n- shell: [\n"), code=2)

    assert [len(plan[phase]) for phase in ("setup", "agent_template", "reduce")] == [1, 2, 0]
    assert "workflow.yml:" in error["message"] and error["code"] == "invalid_payload"
    assert not (repo.path / ".git/ramet").exists() and not (runner.marks / "ran").exists()


def test_exec_commits_what_a_program_changes(runner, repo):
    repo.ramet("exec", "-y", "--", "touch", "$(echo a) ${HOME}")

    assert runner.files == {"$(echo a) ${HOME}"}


def test_batch_runs_a_command_for_each_file(runner, repo):
    repo.commit({"a b.md": "", "sub/-c.md": "", "other.txt": ""})
    run = repo.ramet_json("batch", "*.md", "--command", "echo edited >>", "--parallel", 2, "-y")

    assert run["items"]["successful"] == 3
    assert repo.git("grep", "-lz", "edited").split("\0") == ["README.md", "a b.md", "sub/-c.md", ""]


@pytest.mark.parametrize(
    ("command", "kind", "text"),
    [
        ("claude: /lint", "claude", "/lint"),
        ("/lint all", "claude", "/lint all"),
        ("agent:fix it", "agent", "fix it"),
        ("/bin/true", "shell", "/bin/true"),
        ("shell: /lint", "shell", "/lint"),
    ],
)
def test_a_prefix_chooses_the_kind_of_step(command, kind, text):
    [step] = exec_workflow(command, retries=2, timeout=5).steps

    assert (getattr(step, kind), step.retry.attempts, step.timeout) == (text, 3, 5)


def test_batch_adds_the_file_only_where_it_is_not_mentioned():
    assert batch_workflow("cat ${item} | wc", 0, None).map.steps[0].shell == "cat ${item} | wc"
    assert batch_workflow("/lint", 0, None).map.steps[0].claude == "/lint ${item}"


def test_patterns_choose_files_and_inputs(repo):
    repo.commit({"-x.py": "", "src/a.py": "", "src/deep/12-b.py": ""})

    assert matching_files(Project(repo.path), "*.py") == ["./-x.py", "src/a.py", "src/deep/12-b.py"]
    assert matching_files(Project(repo.path), "./src/*.py") == ["src/a.py"]
    assert matching_files(Project(repo.path / "src/deep"), "*.py") == ["src/deep/12-b.py"]
    assert mapped_arguments(repo.path, ["src/**/*.py"]) == ["a", "12"]
    with pytest.raises(InvalidInput):
        matching_files(Project(repo.path), "*.rs")
    with pytest.raises(InvalidInput):
        mapped_arguments(repo.path, ["*.rs"])


def test_mistakes_on_the_command_line_name_the_way_out(runner, repo):
    assert "put -- before" in repo.ramet("exec", "ruff", "--fix", code=2).stderr
    assert "Quote the pattern" in repo.ramet("batch", "a", "b", "--command", "x", code=2).stderr
    run = runner.run(["echo the cause; false"])
    assert f"ramet discard {run.worktree_name}" in runner.said
    assert "the cause" in repo.ramet("runs", "logs").stdout
    assert f"Did you mean '{run.id}'" in repo.ramet("runs", "show", run.id[:6], code=1).stderr


def test_exec_says_where_it_runs_and_names_its_commit_after_the_command(runner, repo):
    repo.commit({"sub/file": ""})
    done = repo.ramet("exec", "-y", "-p", "sub", "--", "touch", "a b")

    assert "not in sub/" in done.stderr and "a b" in runner.files
    assert repo.git("log", "-1", "--format=%s") == "touch 'a b'"


def test_batch_adds_the_file_unless_the_command_names_the_item():
    def command(text):
        return batch_workflow(text, 0, None).map.steps[0].shell

    assert command("cp -t $items_dir") == 'cp -t $items_dir "${item}"'
    assert command("touch $item_id") == "touch $item_id"


def test_a_prompt_without_its_prefix_is_not_run_by_the_shell(repo, tmp_path):
    text = f"touch {tmp_path}/ran"
    said = repo.ramet("exec", text, "--attempts", "2", "--agent", "claude", code=2).stderr
    assert "'agent: '" in said and not (tmp_path / "ran").exists()
