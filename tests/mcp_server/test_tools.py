"""What the tools do and refuse. W numbers name the faults of worktree-manager."""

import os
import shutil

import pytest

from ramet.mcp.tools.status import LONGEST_DIFF
from support.killed_merge import kill_a_merge_halfway
from support.mcp_client import in_process
from support.repos import Checkout, require

GO_AND_RUST = {"go.mod": "module a\n", "Cargo.toml": '[package]\nname = "a"\n'}


@pytest.fixture
def tree(repo, call):
    repo.commit({".gitignore": ".env\n", "old.txt": "old\n"})
    return Checkout(call("start", feature_name="a")["worktree_path"])


def test_status_counts_every_kind_of_change_without_an_upstream_w1(repo, tree, call):
    assert call("status", worktree_path="a")["summary"] == ["Worktree is clean."]
    tree.commit({"mine.txt": "x"})
    repo.commit({"theirs.txt": "x"})
    tree.write({"README.md": "edited", "added.txt": "x", "untracked.txt": "x"})
    tree.git("add", "added.txt")
    tree.git("rm", "-q", "old.txt")
    found = call("status", worktree_path=str(tree.path))
    counts = {"uncommitted_changes": 3, "untracked_files": 1, "ahead": 1, "behind": 1}
    assert found["status"] == counts and "clean" not in str(found["summary"])


def test_list_has_one_main_checkout_and_survives_odd_trees_w13(repo, tree, call, tmp_path):
    repo.git("worktree", "add", "-q", "--detach", tmp_path / "loose")
    Checkout(tmp_path / "loose").commit({"a.txt": "a"})
    shutil.rmtree(tree.path)
    listed = call("list", include_status=True)["worktrees"]
    assert [(it["branch"], it["is_main"], it["managed"], it["exists"]) for it in listed] == [
        ("main", True, False, True),
        ("unknown", False, False, True),
        ("wt/a/work", False, True, False),
    ]
    assert [it["status"] and it["status"]["ahead"] for it in listed] == [0, 1, None]
    assert call("status", worktree_path=str(tree.path))["exists"] is False
    assert "a.txt" in call("diff", worktree_path="../loose", stat=True)["diff"]
    assert "adopt" in call("cleanup", ok=False, worktree_path="../loose")["hint"]


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        *((tool, {}) for tool in ("status", "diff", "merge", "cleanup", "lock", "unlock")),
        ("repair", {}),
        ("detect_ecosystems", {}),
        ("run_setup", {"ecosystems": ["Go"]}),
        ("rename_branch", {"old_name": "wt/a/work", "new_name": "b"}),
        ("move", {"new_path": "../elsewhere"}),
    ],
)
def test_paths_outside_this_repositorys_worktrees_are_refused(
    tree, call, tmp_path, installers, tool, arguments
):
    other = Checkout.init(tmp_path / "other", files=GO_AND_RUST)
    theirs = Checkout(in_process(other.path)("start", feature_name="a")["worktree_path"])
    (tree.path / "link").symlink_to(theirs.path)
    key = "current_path" if tool == "move" else "worktree_path"
    for path in (other.path, theirs.path, tmp_path, "../other", tree.path / "link", "~"):
        refusal = call(tool, ok=False, **{key: str(path)}, **arguments)
        assert refusal["code"] == "worktree_not_found"
    assert theirs.git("status", "-sb") == "## wt/a/work" and not installers()


def test_start_options_and_refusals(repo, tree, call, tmp_path):
    repo.git("branch", "topic")
    started = call("start", feature_name="b", existing_branch="topic", worktree_path="~/b")
    assert (started["branch"], started["worktree_path"]) == ("topic", f"{tmp_path}/home/b")
    for arguments, code in [
        ({"feature_name": "a"}, "worktree_conflict"),
        ({"worktree_path": str(tree.path)}, "worktree_conflict"),
        ({"worktree_path": "inside"}, "worktree_forbidden"),
        ({"existing_branch": "typo"}, "not_found"),
    ]:
        assert call("start", ok=False, **{"feature_name": "c"} | arguments)["code"] == code
    call("start", ok=False, feature_name="c", existing_branch="main")
    call("start", ok=False, feature_name="c", base_branch="--orphan")
    assert repo.branches == ["main", "topic", "wt/a/work"]


def test_the_limit_applies(tree, call, monkeypatch):
    monkeypatch.setenv("RAMET_WT_MAX_CONCURRENCY", "1")
    assert call("start", ok=False, feature_name="b")["code"] == "worktree_limit"


@pytest.mark.parametrize("name", ["my feature", "fix(auth)", "$(touch x); 'é\"", "--help"])
def test_text_never_meets_a_shell_w7(repo, call, name):
    path = call("start", feature_name=name)["worktree_path"]
    reason = "costs $5 in $HOME `id`"
    assert call("lock", worktree_path=name, reason=reason)["reason"] == reason
    assert f"worktree {path}\n" in repo.git("worktree", "list", "--porcelain")
    assert f"locked {reason}" in repo.git("worktree", "list", "--porcelain")


def test_a_default_branch_of_another_name_w8(repo, call):
    repo.git("branch", "-m", "master")
    Checkout(call("start", feature_name="a")["worktree_path"]).commit({"a.txt": "a"})
    done = call("cleanup", worktree_path="a", auto_merge=True)
    assert done["merged"] and done["removed"] and done["branch_deleted"]
    assert repo.git("show", "master:a.txt") == "a"


def test_auto_merge_leaves_the_users_checkout_where_it_is_w3(repo, tree, call):
    tree.commit({"a.txt": "a"})
    repo.git("checkout", "-q", "-b", "other")
    done = call("cleanup", worktree_path="a", auto_merge=True, delete_branch=False)
    assert done["merged"] and not done["branch_deleted"] and "wt/a/work" in repo.branches
    assert repo.git("status", "-sb") == "## other" and repo.git("show", "main:a.txt") == "a"


@pytest.mark.parametrize("obstacle", ["dirty", "conflict", "locked", "force", "gate"])
def test_a_cleanup_that_fails_has_merged_nothing_w3(repo, tree, call, obstacle, monkeypatch):
    tree.commit({"README.md": "mine\n"})
    if obstacle == "dirty":
        tree.write({"late.txt": "x"})
    if obstacle == "conflict":
        repo.commit({"README.md": "theirs\n"})
    if obstacle == "locked":
        call("lock", worktree_path="a")
    if obstacle == "gate":
        monkeypatch.setenv("RAMET_GATE", "false")
    head = repo.head
    done = call("cleanup", ok=False, worktree_path="a", auto_merge=True, force=obstacle == "force")
    assert not done.get("merged") and tree.path.exists()
    assert (repo.head, repo.git("status", "--porcelain")) == (head, "")


def test_force_works_but_only_where_the_user_allows_it_w4(repo, tree, call, monkeypatch):
    tree.write({"draft.txt": "draft"})
    assert call("cleanup", ok=False, worktree_path="a")["code"] == "worktree_dirty"
    repo.write(
        {
            ".ramet.toml": "allow_force = true",
            ".claude/worktree-manager.local.md": "---\nallow_force: true\nforce: true\n---\n",
        }
    )
    assert "ignoring 'allow_force'" in str(call("start", feature_name="b")["messages"])
    assert call("cleanup", ok=False, worktree_path="a", force=True)["code"] == "worktree_forbidden"
    monkeypatch.setenv("RAMET_WT_ALLOW_FORCE", "1")
    call("lock", worktree_path="a")
    call("cleanup", ok=False, worktree_path="a", force=True)
    call("unlock", worktree_path="a")
    assert call("cleanup", worktree_path="a", force=True)["removed"]
    assert Checkout(call("restore", name="a")["worktree_path"]).read("draft.txt") == "draft"


def test_ignored_files_are_saved_and_announced_w5(tree, call):
    tree.write({".env": "SECRET=1"})
    assert "Saved in a snapshot: .env." in call("cleanup", worktree_path="a")["messages"]
    call("restore", name="a")
    assert tree.read(".env") == "SECRET=1"


def test_its_own_set_up_does_not_block_cleanup_w6(repo, call, tmp_path):
    library = Checkout.init(tmp_path / "library")
    repo.git("submodule", "add", "-q", library.path, "library")
    repo.commit({"package.json": '{"name": "a", "version": "1.0.0"}'})
    repo.write({".claude/worktree-manager.local.md": "---\ncreate_learnings_file: true\n---\n"})
    require("npm")
    started = call("start", feature_name="a", auto_run_setup="all")
    tree = Checkout(started["worktree_path"])
    assert started["setup_complete"] and tree.read("library/README.md") == "hello\n"
    tree.write({"LEARNINGS.md": tree.read("LEARNINGS.md") + "A lesson\n"})
    call("cleanup", worktree_path="a")
    call("restore", name="a")
    assert tree.read("LEARNINGS.md").endswith("A lesson\n")


def test_only_what_was_picked_runs_w9_w10_w11(repo, call, installers):
    repo.commit(GO_AND_RUST | {"Gemfile": "", "pom.xml": "<project/>"})
    call("start", feature_name="a")
    found = call("detect_ecosystems", worktree_path="a")
    assert [it["name"] for it in found["ecosystems"]] == ["Ruby", "Go", "Rust", "Java (Maven)"]
    assert found["count"] == 4
    for names in (["Node.js"], ["Go", "Rsut"], None):
        call("run_setup", ok=False, worktree_path="a", ecosystems=names)
    assert call("run_setup", worktree_path="a", ecosystems=[])["ran"] == installers() == []
    assert call("run_setup", worktree_path="a", ecosystems=["Go"])["ran"] == ["Go"]
    assert installers() == ["go"]
    call("run_setup", worktree_path="a", ecosystem_names=["Java"])
    assert installers() == ["go", "mvn"]


def test_an_id_picks_one_of_several_namesakes(repo, call, installers):
    repo.commit({"go.mod": "module a\n", "tools/go.mod": "module b\n"})
    call("start", feature_name="a")
    ran = [
        call("run_setup", worktree_path="a", ecosystems=[it["id"]])["ran"]
        for it in call("detect_ecosystems", worktree_path="a")["ecosystems"]
    ]
    assert ran == [["Go"], ["Go in tools"]]


@pytest.mark.parametrize(
    ("setting", "mode", "reported", "installed"),
    [
        ("", "prompt", "prompt", []),
        ("prompt", "prompt", "prompt", []),
        ("auto", "auto", "auto", ["go"]),
        ("true # comment", "auto", "auto", ["go"]),
        ("'all'", "all", "all", ["cargo", "go"]),
        ("false", "none", False, []),
    ],
)
def test_set_up_modes_w12_w15_w16(repo, call, installers, setting, mode, reported, installed):
    repo.commit(GO_AND_RUST)
    repo.write({".claude/worktree-manager.local.md": f"---\nauto_run_setup: {setting}\n---\n"})
    started = call("start", feature_name="a")
    assert (started["setup_mode"], started["auto_run_setup"]) == (mode, reported)
    assert installers() == installed and started["setup_complete"] == bool(installed)
    assert sum(": installed" in line for line in started["setup_messages"]) == len(installed)


def test_a_failed_install_keeps_the_worktree_and_the_other_installs(
    repo, call, installers, tmp_path
):
    repo.commit(GO_AND_RUST)
    (tmp_path / "broken-go").touch()
    assert call("start", feature_name="a", auto_run_setup=True)["setup_complete"] is False
    done = call("run_setup", ok=False, worktree_path="a", ecosystems=["Go", "Rust"])
    assert (done["ran"], done["failed"]) == (["Rust"], ["Go"])


def test_an_agents_gate_adds_to_the_users_and_never_replaces_it(repo, tree, call):
    tree.commit({"broken": "x"})
    head = repo.head
    repo.write({".ramet.toml": 'gate = "echo checking; test ! -e broken # a comment"'})
    assert call("merge", ok=False, worktree_path="a", gate="true")["code"] == "worktree_forbidden"
    repo.ramet("trust")
    for gate in (None, "true", "x) || (true"):
        refusal = call("merge", ok=False, worktree_path="a", gate=gate)
        assert not refusal["merged"] and "checking" in refusal["messages"][0]
    tree.git("mv", "broken", "fixed")
    options = {"worktree_path": "a", "commit": True, "strategy": "squash", "message": "Fix"}
    assert call("merge", ok=False, gate="test ! -e fixed", **options)["status"] == "rejected"
    assert repo.head == head
    assert not call("merge", keep=True, **options)["removed"]
    assert repo.git("log", "--format=%s", f"{head}..") == "Fix"


def test_a_conflict_names_its_files(repo, tree, call):
    tree.commit({"README.md": "mine\n"})
    repo.commit({"README.md": "theirs\n"})
    refusal = call("merge", ok=False, worktree_path="wt/a/work")
    assert (refusal["status"], refusal["files"]) == ("conflict", ["README.md"])
    assert refusal["code"] == "merge_conflict"


def test_a_call_takes_back_the_half_written_files_of_a_killed_merge(repo, call):
    kill_a_merge_halfway(repo)
    call("list")
    assert repo.git("status", "--porcelain") == ""


def test_set_up_of_a_missing_folder_says_how_to_get_it_back(tree, call):
    shutil.rmtree(tree.path)
    assert "repair" in call("detect_ecosystems", ok=False, worktree_path="a")["hint"]
    assert "repair" in call("run_setup", ok=False, worktree_path="a", ecosystems=["go"])["hint"]


def test_a_long_diff_is_cut_and_odd_bytes_travel(tree, call):
    tree.write({"big.txt": b"\xff line\n" * LONGEST_DIFF, os.fsdecode(b"caf\xe9"): "x"})
    found = call("diff", worktree_path="a")
    assert found["truncated"] and len(found["diff"]) == LONGEST_DIFF
    assert not call("diff", worktree_path="a", stat=True)["truncated"]
    assert call("status", worktree_path="a")["status"]["untracked_files"] == 2


def test_prune_keeps_live_trees_locked_entries_and_commits(repo, tree, call):
    tip = tree.commit({"a.txt": "a"})
    live, locked = (Checkout(call("start", feature_name=it)["worktree_path"]) for it in "bc")
    call("lock", worktree_path="c")
    shutil.rmtree(tree.path)
    shutil.rmtree(locked.path)
    done = call("prune")
    assert len(done["pruned"]) == 1 and done["errors"] == ["Kept c: it is locked."]
    assert repo.git("rev-parse", "wt/a/work") == tip and live.path.exists()


def test_deleting_branches(repo, tree, call, tmp_path, monkeypatch):
    tip = tree.commit({"a.txt": "a"})
    repo.git("branch", "unmerged", tip)
    for name in ("shared", "advanced"):
        repo.git("branch", name)
    origin = Checkout(tmp_path / "origin.git")
    repo.git("clone", "-q", "--bare", ".", origin.path)
    repo.git("remote", "add", "origin", origin.path)
    origin.git("branch", "-f", "advanced", tip)

    for name in ("main", "wt/a/work", "unmerged", "absent", "--all"):
        call("delete_branch", ok=False, branch_name=name)
    call("delete_branch", ok=False, branch_name="unmerged", force=True)
    assert call("delete_branch", branch_name="shared", delete_remote=True)["deleted_remote"]
    partly = call("delete_branch", branch_name="advanced", delete_remote=True)
    assert partly["warnings"] and not partly["deleted_remote"]
    monkeypatch.setenv("RAMET_WT_ALLOW_FORCE", "1")
    call("delete_branch", ok=False, branch_name="main", force=True)
    call("delete_branch", branch_name="unmerged", force=True)
    assert repo.branches == ["main", "wt/a/work"]
    assert origin.branches == ["advanced", "main", "unmerged", "wt/a/work"]
    assert Checkout(call("restore", name="unmerged")["worktree_path"]).head == tip


def test_the_post_create_hook_runs_after_the_install(repo, call, installers, tmp_path, monkeypatch):
    repo.commit(GO_AND_RUST)
    monkeypatch.setenv("RAMET_POST_CREATE", f"cp {tmp_path}/installs seen")
    started = call("start", feature_name="a", auto_run_setup="auto")
    assert Checkout(started["worktree_path"]).read("seen") == "go\n"
