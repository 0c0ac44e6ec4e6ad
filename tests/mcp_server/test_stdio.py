"""The official client against `ramet mcp`."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import psutil

from support.mcp_client import connect
from support.repos import SOURCE_ROOT, Checkout, wait_until

GO = {"go.mod": "module a\n"}


def test_every_tool(repo, tmp_path, installers):
    repo.commit(GO)
    with connect(repo.path) as call:
        started = call("start", feature_name="a", base_branch="main", task_description="A task")
        path, tree = started["worktree_path"], Checkout(started["worktree_path"])
        assert started["branch"] == tree.git("branch", "--show-current") == "wt/a/work"
        assert started["ports"]["RAMET_PORT"].isdigit() and started["next_steps"]

        [found] = call("detect_ecosystems", worktree_path=path)["ecosystems"]
        assert (found["name"], found["command"]) == ("Go", "go mod download")
        call.progress.clear()
        assert call("run_setup", worktree_path=path, ecosystems=[found["id"]])["ran"] == ["Go"]
        assert wait_until(lambda: call.progress[1:]) and installers() == ["go"]
        assert call.progress[0] == (1, "Go: go mod download")

        tree.commit({"README.md": "from a\n"})
        assert call("status", worktree_path=path)["status"]["ahead"] == 1
        assert "+from a" in call("diff", worktree_path=path)["diff"]
        rival = Checkout(call("start", feature_name="b")["worktree_path"])
        rival.write({"README.md": "from b\n"})
        collision = {"a": "a", "b": "b", "files": ["README.md"], "auto": False}
        assert call("conflicts")["conflicts"] == [collision]

        repo.commit({".ramet.toml": 'gate = "test -e go.mod"\n'})
        repo.ramet("trust")
        assert call("sync", worktree_path=path)["worktrees"][0]["commit"] == tree.head
        assert (tree.path / ".ramet.toml").exists()
        assert call("undo", name="a")["undone"][0]["kind"] == "sync"
        assert not (tree.path / ".ramet.toml").exists()
        assert call("check", worktree_path=path)["passed"]

        assert call("lock", worktree_path=path, reason="busy")["locked"]
        listed = call("list", include_status=True)["worktrees"]
        assert [it["lock_reason"] for it in listed] == [None, "busy", None]
        assert call("unlock", worktree_path=path)["unlocked"]

        assert (
            call("move", current_path=path, new_path="../moved")["new_path"] == f"{tmp_path}/moved"
        )
        path = str((tmp_path / "moved").rename(tmp_path / "by hand"))
        assert call("repair", worktree_path=path)["repaired"]
        call("rename_branch", worktree_path=path, old_name="wt/a/work", new_name="renamed")
        assert Checkout(path).git("branch", "--show-current") == "renamed"

        cleaned = call("cleanup", worktree_path=path)
        assert cleaned["removed"] and not cleaned["branch_deleted"] and not Path(path).exists()
        assert [it["name"] for it in call("restore")["snapshots"]] == ["a"]
        assert call("restore", name="a")["worktree_path"] == path
        merged = call("merge", worktree_path=path, gate="grep -q 'from a' README.md")
        assert merged["commit"] == repo.head and merged["gated"] and merged["removed"]

        shutil.rmtree(rival.path)
        assert re.fullmatch(r"worktrees/[^/]+", *call("prune")["pruned"])
        repo.git("branch", "spent")
        assert call("delete_branch", branch_name="spent")["deleted_local"]
        assert repo.branches == ["main"]
        assert call.called == set(call.tools)


def test_schemas_annotations_and_bad_arguments_on_the_older_protocol(tmp_path):
    (tmp_path / "plain").mkdir()
    with connect(tmp_path, "--path", "plain", mode="legacy") as call:
        # Outside a repository the server stays up, since the user may yet run `git init`.
        assert "not in a git repository" in call("list", ok=False)["error"]
        Checkout.init(tmp_path / "plain")
        for arguments in (
            {},
            {"feature_name": 7},
            {"feature_name": ""},
            {"feature_name": "a\0"},
            {"feature_name": "a" * 100_000},
            {"feature_name": "a", "base": "main"},
            {"feature_name": "a", "auto_run_setup": "maybe"},
        ):
            assert call("start", ok=False, **arguments)["code"] == "invalid_payload"
        assert call("status", ok=False, worktree_path="absent")["code"] == "worktree_not_found"
        assert [it["is_main"] for it in call("list")["worktrees"]] == [True]
        tools = call.tools

    # The manual's table is the contract.
    manual = (SOURCE_ROOT / "docs/mcp.md").read_text()
    rows = re.findall(r"^\| `(worktree_\w+)` \|(.*)\|(.*)\|(.*)\|$", manual, re.M)
    assert {row[0] for row in rows} == set(tools) and len(tools) == 20
    for name, arguments, fields, kind in rows:
        tool = tools[name]
        assert re.findall(r"`(\w+)`", arguments) == list(tool.input_schema["properties"])
        assert re.findall(r"\*\*`(\w+)", arguments) == tool.input_schema.get("required", [])
        common = {"success", "error", "code", "hint", "messages"}
        assert {*re.findall(r"`(\w+)`", fields), *common} == set(tool.output_schema["properties"])
        assert tool.annotations.read_only_hint == ("read-only" in kind)
        assert tool.annotations.destructive_hint == ("destructive" in kind)
        assert tool.description


def test_other_calls_go_on_during_an_install_and_cancelling_stops_it(repo, tmp_path, installers):
    repo.commit(GO)
    (tmp_path / "hang").touch()
    with connect(repo.path) as call:
        starts = [call.start("start", feature_name=name) for name in "abc"]
        assert not any(start.result(300).is_error for start in starts)
        install = call.start("run_setup", worktree_path="a", ecosystems=["Go"])
        pid = int(
            wait_until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
        )
        assert len(call("list")["worktrees"]) == 4
        install.cancel()
        wait_until(lambda: not psutil.pid_exists(pid))
        assert call("cleanup", worktree_path="a")["removed"]


def test_a_server_outlives_the_worktree_that_it_started_in(repo, call):
    tree = Checkout(call("start", feature_name="a")["worktree_path"])
    tree.commit({"a.txt": "a"})
    with connect(tree.path) as inside:
        assert inside("merge", worktree_path=".")["removed"]
        assert [it["path"] for it in inside("list")["worktrees"]] == [str(repo.path)]


def test_a_missing_extra_is_named():
    script = "import sys; sys.modules['mcp'] = None; from ramet.__main__ import main; main()"
    done = subprocess.run([sys.executable, "-c", script, "mcp"], capture_output=True, text=True)
    assert done.returncode == 1 and '".[mcp]"' in done.stderr
