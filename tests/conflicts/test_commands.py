"""`auto` as users reach it: in `merge`, `conflicts` and runs."""

import json
import os
from pathlib import Path

import pytest

from ramet.landing.merge import MergeRequest, merge_worktrees
from ramet.worktrees.conversations import record_conversation
from support.agents import CLAUDE_DONE, prints, stand_in
from support.landing import statuses, worktree


def test_the_forecast_offers_what_merge_then_does(repo, project):
    for name, text in (("a", "hello\na\n"), ("b", "hello\nb\n")):
        worktree(project, name, {"README.md": text, "own" + name: name})
    for name in "cd":
        worktree(project, name, {"new": name})
    found = {it["a"] + it["b"]: it["auto"] for it in repo.ramet_json("conflicts")}
    assert found == {"ab": True, "cd": False}
    assert "a and b: README.md (rules can resolve this)" in repo.ramet("conflicts").stdout

    tip = repo.head
    assert "needs a gate" in repo.ramet("merge", "a", "--on-conflict", "auto", code=2).stderr
    assert repo.head == tip
    _, settled = repo.ramet_json("merge", "a", "b", "--on-conflict", "auto", "--gate", "true")
    assert (settled["status"], settled["settled"]) == ("landed", ["README.md"])
    assert "-=======" in Path(settled["resolution"]).read_text()


@pytest.fixture
def flow(tmp_path):
    (tmp_path / "items.json").write_text('["a", "b"]')
    # Each item waits for the other, so that both start from the same commit.
    step = (
        f"echo ${{item}} >>README.md; touch {tmp_path}/${{item}}; for _ in $(seq 600); do "
        f"[ -e {tmp_path}/a -a -e {tmp_path}/b ] || sleep 0.1; done; git commit -qam Add"
    )
    spec = {
        "input": f"{tmp_path}/items.json",
        "max_parallel": 2,
        "agent_template": [{"shell": step}],
    }
    (tmp_path / "flow.yml").write_text(json.dumps({"name": "m", "mode": "mapreduce", "map": spec}))
    return str(tmp_path / "flow.yml")


def test_a_map_is_settled_with_the_final_gate_as_proof(repo, flow):
    assert "needs a gate" in repo.ramet("run", flow, "--on-conflict", "auto", code=2).stderr
    done = repo.ramet("run", flow, "--on-conflict", "auto", "--gate", "true", "-y", "--squash")
    assert sorted(repo.read("README.md").split()) == ["a", "b", "hello"]
    assert "Settled by rule: README.md." in done.stderr
    assert "Settled-by-rule: README.md" in repo.git("log", "-1", "--format=%(trailers)")


def test_what_the_rules_leave_goes_to_the_conversation_that_wrote_it(
    repo, project, tmp_path, monkeypatch
):
    claude = stand_in(tmp_path / "bin", "claude", prints(CLAUDE_DONE, then="echo both >README.md"))
    monkeypatch.setenv("PATH", f"{claude.parent}:{os.environ['PATH']}")
    trees = [worktree(project, name, {"README.md": f"{name}\n"})[0] for name in "ab"]
    record_conversation(project, trees[1], "claude", "its-own")
    request = MergeRequest(trees, gate="true", on_conflict="auto,agent")
    assert statuses(merge_worktrees(project.variant(agent="codex"), request)) == ["landed"] * 2
    assert repo.read("README.md") == "both\n"
    assert "--resume\nits-own\n" in claude.with_name("args").read_text().replace("=", "\n")


def test_sync_names_what_it_settled(repo, project):
    _, checkout = worktree(project, "a", {"README.md": "hello\na\n"})
    repo.commit({"README.md": "hello\nmain\n"})
    done = repo.ramet("sync", "a", "--on-conflict", "auto", env={"RAMET_GATE": "true"})
    assert checkout.read("README.md") == "hello\nmain\na\n"
    assert "Settled by rule: README.md. See how:" in done.stdout
    assert "Settled-by-rule: README.md" in checkout.git("log", "-1", "--format=%(trailers)")
