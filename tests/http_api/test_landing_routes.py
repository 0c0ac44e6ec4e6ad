from support.killed_merge import kill_a_merge_halfway
from support.repos import Checkout
from support.serving import refusal


def test_merge_lands_the_work_and_removes_the_worktree(api, repo):
    Checkout(api.create("job")["path"]).write({"feature": "done"})
    assert refusal(api.post("/worktrees/job/merge")) == (409, "worktree_dirty")
    body = {"commit": True, "strategy": "squash", "message": "Add $(the) feature"}
    merged = api.post("/worktrees/job/merge", json=body).json()
    assert (merged["status"], merged["commit"], merged["removed"]) == ("landed", repo.head, True)
    assert (repo.read("feature"), repo.git("log", "-1", "--format=%s")) == ("done", body["message"])
    assert api.names() == []


def test_a_conflict_is_forecast_and_then_refused(api, repo):
    for name in "ab":
        Checkout(api.create(name)["path"]).commit({"README.md": f"{name}\n"})
    assert api.read("/conflicts") == [{"a": "a", "b": "b", "files": ["README.md"], "auto": False}]
    assert not api.post("/worktrees/a/merge", json={"keep": True}).json()["removed"]
    refused = api.post("/worktrees/b/merge")
    assert refusal(refused) == (409, "merge_conflict")
    assert refused.json()["files"] == ["README.md"]
    assert (repo.read("README.md"), api.names()) == ("a\n", ["a", "b"])


def test_the_gate_is_the_repositorys_as_it_is_now_and_never_the_callers(api, repo):
    Checkout(api.create("job")["path"]).commit({"broken": ""})
    before = repo.commit({".ramet.toml": 'gate = "echo checking; test ! -e broken"\n'})
    for field in ("gate", "command", "setup"):
        assert refusal(api.post("/worktrees/job/merge", json={field: "true"})) == (
            400,
            "invalid_payload",
        )
    assert refusal(api.post("/worktrees/job/merge")) == (403, "worktree_forbidden")
    repo.ramet("trust")
    rejected = api.post("/worktrees/job/merge")
    assert refusal(rejected) == (409, "merge_rejected")
    assert "checking" in rejected.json()["log"]
    assert repo.head == before


def test_discard_and_restore(api):
    tree = Checkout(api.create("job")["path"])
    head = tree.commit({"committed": "1"})
    tree.write({"unsaved": "2"})
    discarded = api.post("/worktrees/job/discard").json()
    assert (discarded["snapshot"]["files"], discarded["branch_deleted"]) == (["unsaved"], True)
    assert (api.names(), api.read("/snapshots")) == ([], [discarded["snapshot"]])
    restored = api.post(f"/worktrees/{discarded['snapshot']['id']}/restore")
    assert (restored.status_code, restored.json()["head"]) == (201, head)
    assert Checkout(restored.json()["path"]).read("unsaved") == "2"


def test_a_request_takes_back_the_half_written_files_of_a_killed_merge(api, repo):
    kill_a_merge_halfway(repo)
    assert api.names() == ["work"]
    assert repo.git("status", "--porcelain") == ""
