"""A landing has the same terms wherever it is asked for, and its messages say what happened."""

import subprocess

import pytest

from ramet import RunOptions, WorktreeManager, events
from ramet.cli.gate_display import GateRows
from ramet.errors import WorktreeForbidden
from ramet.landing.protect import deleted_tests_warning, protected_changes
from ramet.mcp.hooks import on_remove
from ramet.project import Project
from ramet.service.merge import MergeRequest, merge_worktrees
from ramet.service.project import find_worktree
from ramet.service.repository import trust
from ramet.service.workflows import Questions, StartRequest, exec_workflow, start_run
from ramet.worktrees.remove import remove_worktree
from support.landing import branch, files_of, script, subjects, worktree
from support.repos import Checkout

NO_BAD = 'gate = "! test -e bad"\n'


def merge(place, *names, **options):
    project = Project(place)
    found = [find_worktree(project, name) for name in names]
    return merge_worktrees(project, MergeRequest(found, **options))[0]


def run_file(repo, tmp_path, text, *flags, code=0):
    (tmp_path / "w.yml").write_text(text)
    return repo.ramet_json("run", tmp_path / "w.yml", *flags, code=code)


def step(command):
    return f"steps:\n  - shell: {command}\n    auto_commit: true\n"


@pytest.mark.parametrize("has_checkout", [True, False])
def test_a_bare_layout_has_its_gate_from_every_folder(repo, tmp_path, has_checkout):
    repo.commit({".ramet.toml": NO_BAD})
    bare = Checkout(tmp_path / "layout/.bare")
    repo.git("clone", "-q", "--bare", ".", bare.path)
    if has_checkout:
        bare.git("worktree", "add", "-q", "../main", "main")
    trust(Project(bare.path))
    made, _ = worktree(Project(bare.path), "a", {"bad": "x\n", ".ramet.toml": ""})
    assert [merge(it, "a").status for it in (bare.path, made.path)] == ["rejected"] * 2


def test_work_that_deletes_the_gate_does_not_switch_it_off(repo):
    repo.commit({".ramet.toml": NO_BAD})
    trust(project := Project(repo.path))
    worktree(project, "first", {".ramet.toml": ""})
    worktree(project, "second", {"bad": "x\n"})
    assert [merge(repo.path, it).status for it in ("first", "second")] == ["landed", "rejected"]
    trust(Project(repo.path))
    assert merge(repo.path, "second").status == "landed"


def test_the_targets_terms_hold_while_the_user_is_on_an_older_branch(repo):
    repo.git("branch", "older")
    repo.commit({".ramet.toml": NO_BAD + 'protect = ["README.md"]\n'})
    worktree(Project(repo.path), "a", {"README.md": "weaker\n"})
    repo.git("switch", "-q", "older")
    with pytest.raises(WorktreeForbidden, match="have not trusted"):
        merge(repo.path, "a")
    assert merge(repo.path, "a", gate="true").files == ("README.md",)
    assert merge(repo.path, "a", gate="true", allow_protected=True).status == "landed"


def test_a_workflows_gate_adds_to_the_configured_one_and_stays(repo, tmp_path, monkeypatch):
    monkeypatch.setenv("RAMET_GATE", "! test -e worse")
    run_file(repo, tmp_path, 'gate: "true"\n' + step("touch worse"), "-y", code=1)
    text = 'gate: "echo why; ! test -e bad"\n' + step("touch bad")
    run = run_file(repo, tmp_path, text, "-y", "--name", "tidy", code=1)
    assert run["hint"].startswith("Fix what fails")
    assert "  | why" in repo.ramet("runs", "show", "tidy").stdout
    assert "\nwhy\n" in repo.ramet("runs", "logs", "tidy").stdout
    name = run["worktree_name"]
    assert merge(repo.path, name, extra_gate="true").status == "rejected"
    repo.ramet("discard", name)
    assert repo.ramet_json("runs", "show", "tidy")["ending"] == "discarded"
    repo.ramet("restore", name)
    assert merge(repo.path, name).status == "rejected"
    assert merge(repo.path, name, gate="true").status == "landed"
    assert repo.ramet_json("runs", "show", "tidy")["ending"] == "merged"


def test_a_kept_run_keeps_its_squash_and_message(repo):
    two = "for it in a b; do touch $it; git add $it; git commit -qm $it; done"
    run = repo.ramet_json("exec", two, "--squash", "-m", "Add both")
    assert run["name"].startswith("for it in a b")
    WorktreeManager(repo.path).merge(run["worktree_name"])
    repo.ramet("exec", "touch c", "-m", "Add c", "-y")
    assert subjects(repo) == ["Add c", "Add both", "Start"]


def test_a_kept_run_lands_by_its_merge_steps(repo, tmp_path):
    steps = f"merge:\n  - shell: test -e {tmp_path}/ok && git -C {repo.path} merge $RAMET_BRANCH\n"
    name = run_file(repo, tmp_path, step("touch a") + steps)["worktree_name"]
    assert merge(repo.path, name).status == "blocked"
    assert "--skip-merge-steps" in merge(repo.path, name, strategy="squash").hint
    (tmp_path / "ok").touch()
    assert (merge(repo.path, name).status, "a" in files_of(repo)) == ("landed", True)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"tests/old.py": "weaker\n"}, ("tests/old.py",)),
        ({"tests/old.py": None, "moved.py": "strict\n"}, ("tests/old.py",)),
        ({".ramet.toml": ""}, (".ramet.toml",)),
        ({"tests/new.py": "more\n", "README.md": "other\n"}, ()),
    ],
)
def test_protected_files_need_a_person(repo, project, change, named):
    repo.commit({"tests/old.py": "strict\n", ".ramet.toml": 'protect = ["tests/"]\n'})
    _, tree = worktree(project, "a")
    tree.git("merge", "-q", branch(repo, "change", change).commit)
    outcome = merge(repo.path, "a", keep=True)
    assert (outcome.status, outcome.files) == ("rejected" if named else "landed", named)
    assert merge(repo.path, "a", allow_protected=True).status == "landed"


@pytest.mark.parametrize("pattern", ["tests/", "tests/**", "/tests"])
def test_a_submodule_is_protected_like_a_folder(repo, project, pattern):
    def point_at(commit):
        repo.git("update-index", "--add", "--cacheinfo", f"160000,{commit},tests")
        return repo.git("write-tree")

    trees = point_at("1" * 40), point_at("2" * 40)
    assert protected_changes(project, [pattern], *trees) == ["tests"]


def test_a_run_and_its_items_cannot_weaken_their_tests(repo, tmp_path):
    tip = repo.commit({"a.txt": "a\n", "check.txt": "strict\n"})
    run = run_file(repo, tmp_path, "protect: check.*\n" + step("rm check.txt"), "-y", code=1)
    assert (repo.head, "check.txt" in run["error"]) == (tip, True)
    flags = ("--command", 'echo x >> "${item}"', "--protect", "check.txt", "-y")
    run = repo.ramet_json("batch", "*.txt", *flags, code=3)
    assert (repo.read("a.txt"), repo.read("check.txt")) == ("a\nx\n", "strict\n")
    snapshot = repo.ramet_json("runs", "show")["item_details"][1]["snapshot"]
    restored = repo.ramet_json("restore", snapshot)["name"]
    assert merge(repo.path, restored).files == ("check.txt",)
    repo.ramet("merge", restored, "--allow-protected")
    assert repo.read("check.txt") == "strict\nx\n"


def test_deleted_tests_are_pointed_out_without_the_setting(repo, project):
    names = ["tests/a.py", "b_test.go", "c.spec.ts", "DTest.java", "contest.py", "latest.py"]
    repo.commit({name: f"{name}\n" for name in [*names, "test_moved.py"]})
    work = branch(repo, "a", dict.fromkeys([*names, "test_moved.py"]) | {"x": "test_moved.py\n"})
    assert deleted_tests_warning(project, "main", work.commit) == (
        "It deletes 4 test files: DTest.java, b_test.go, c.spec.ts, tests/a.py."
    )
    assert "1 test file: b_test.go" in repo.ramet("exec", "rm b_test.go", "-y").stderr


@pytest.mark.parametrize(
    ("gate", "landed", "code"),
    [
        ("! grep -q x b.txt", "ac", 3),
        ("test $(cat *.txt | grep -c x) = 3", "abc", 0),  # They pass only together.
        ("false", "", 1),
    ],
)
def test_a_gated_batch_fails_only_the_bad_items(repo, gate, landed, code):
    repo.commit({f"{name}.txt": f"{name}\n" for name in "abc"})
    flags = ("--command", 'echo x >> "${item}"', "--gate", gate, "--parallel", "1", "-y")
    run = repo.ramet_json("batch", "*.txt", *flags, code=code)
    assert "".join(it for it in "abc" if "x" in repo.read(f"{it}.txt")) == landed
    assert run["items"]["failed"] == (code == 3)


def test_resume_commit_collects_uncommitted_items(repo, tmp_path):
    text = (
        "map:\n  input: printf 'a\\nb\\n'\n  agent_template:\n"
        f"    - shell: echo >> {tmp_path}/paid; echo work > ${{item}}\n"
        f"reduce:\n  - shell: ls > {tmp_path}/seen\n"
    )
    run = run_file(repo, tmp_path, text, "-y")
    assert f"ramet resume {run['id']} --commit" in repo.ramet("runs", "show").stdout
    assert "0/2, 2 uncommitted" in repo.ramet("runs").stdout
    assert repo.ramet_json("resume", "--commit", "-y")["ending"] == "merged"
    assert files_of(repo) == set((tmp_path / "seen").read_text().split()) == {"README.md", "a", "b"}
    assert (tmp_path / "paid").read_text() == "\n\n"


def test_the_question_shows_the_diff_and_a_merge_allows_protected_files(repo, project):
    class Person(Questions):
        def decide(self, proposal):
            assert "1 protected file: README.md" in proposal.warnings[0]
            assert b"-hello\n+changed\n" in proposal.diff(False)
            return "merge"

    workflow = exec_workflow("echo changed > README.md", 0, None)
    request = StartRequest(workflow, RunOptions(protect=("*.md",)))
    assert start_run(project, request, Person()).merged


def test_the_display_shows_the_latest_lines_of_a_running_gate():
    rows = GateRows()
    rows.hear(events.GateStarted("1", "main with a", "log"))
    rows.hear(events.GateOutput("1\n2\n3\n4\n5\n10%\r\x1b[32m99%\x1b]0;title\n"))
    title, *lines = (row.plain for row in rows.render())
    assert title.endswith(" Gate on main with a")
    assert lines == [f"  | {text}" for text in (2, 3, 4, 5, "99%\\x1b]0;title")]
    assert "it exited with 1" in rows.hear(events.GateEnded("1", "it exited with 1"))
    assert rows.render() == []


def test_a_run_merged_with_commit_is_recorded_as_merged(repo, tmp_path):
    run = run_file(repo, tmp_path, "- shell: touch a\n")
    assert merge(repo.path, run["worktree_name"], commit=True).status == "landed"
    assert repo.ramet_json("runs", "show")["ending"] == "merged"


def test_missing_dependencies_are_not_blamed_on_the_target(repo, tmp_path, monkeypatch):
    npm = script(tmp_path / "bin/npm", "mkdir -p node_modules/a")
    monkeypatch.setenv("PATH", str(npm.parent), prepend=":")
    repo.commit({"package.json": '{"dependencies": {"a": "1"}}', ".gitignore": "node_modules/\n"})
    gate, flags = "test -e node_modules/a", ("--setup", "none", "-y")
    run = repo.ramet_json("exec", "touch a", "--gate", gate, *flags, code=1)
    assert "without the dependencies of Node.js" in run["error"]
    assert "already fails" not in run["error"]
    assert repo.ramet_json("exec", "touch b", *flags, env={"RAMET_GATE": gate})["merged"]


@pytest.mark.parametrize("kind", ["agent", "user"])
def test_merge_all_leaves_half_written_work_and_rm_names_the_process(repo, project, kind):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as owner:
        made, tree = worktree(project, "a", kind=kind, owner_pid=owner.pid)
        tree.write({"half": "written\n"})
        place = made.path if kind == "user" else repo.path
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE, cwd=place) as inside:
            named = f"cat (pid {(owner if kind == 'agent' else inside).pid})"
            assert named in repo.ramet("merge", "--all", "--commit", code=1).stderr
            assert (files_of(repo), tree.git("status", "-s")) == ({"README.md"}, "?? half")
            assert named in repo.ramet("discard", "a").stderr


def test_the_hook_removes_only_what_its_twin_made(project, messages):
    made, _ = worktree(project, "mine")
    on_remove({"worktree_path": str(made.path)}, messages.append)
    assert made.path.exists()
    assert "Keeping mine" in messages[-1]
    remove_worktree(project, made)


def test_a_dry_run_refuses_what_the_removal_would(repo, project):
    made, tree = worktree(project, "a")
    tree.write({"loose": "x\n"})
    assert "uncommitted" in repo.ramet("clean", "a", "--dry-run", code=1).stderr
    repo.ramet("clean", "a", "--dry-run", "--force")
    repo.ramet("lock", "a")
    assert "locked" in repo.ramet("clean", "a", "--dry-run", "--force", code=1).stderr
    assert made.path.exists()
