import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

from ramet.server.routes import status as inspecting
from ramet.worktrees.status import worktree_diff
from support.repos import Checkout, wait_until
from support.serving import refusal, serving, wait_for_file


def test_the_whole_life_of_a_worktree(api, repo):
    tree = api.create("Job 1", task="Fix Login")
    short = tree["short_sha"]
    assert repo.head.startswith(short)
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z", tree["created_at"])
    assert tree == {
        "id": f"wt-job-1-fix-login-{short}",
        "path": str(repo.path.parent / f".worktrees/repo/wt-job-1-fix-login-{short}"),
        "run_id": "Job 1",
        "task": "Fix Login",
        "branch": "wt/job-1/fix-login",
        "head": repo.head,
        "base": "main",
        "short_sha": short,
        "lock_reason": None,
        "prunable_reason": None,
        "created_at": tree["created_at"],
        "locked": False,
        "detached": False,
        "no_checkout": False,
        "prunable": False,
    }
    assert api.read("/worktrees") == [tree] == [api.read(f"/worktrees/{tree['id']}")]
    locked = api.post("/worktrees/Job 1/lock", json={"reason": "costs $5 in $HOME"})
    assert locked.json() == {**tree, "locked": True, "lock_reason": "costs $5 in $HOME"}
    assert api.post("/worktrees/Job 1/unlock").json() == tree
    removed = api.delete(f"/worktrees/{tree['id']}")
    assert (removed.status_code, removed.content) == (204, b"")
    assert not Path(tree["path"]).exists()
    for action, status in (("gc", "pruned"), ("repair", "repaired")):
        answer = api.post(f"/worktrees/{action}")
        assert (answer.status_code, answer.json()) == (202, {"status": status})


def test_the_options_of_create(api, repo):
    repo.git("checkout", "-qb", "topic")
    repo.commit({"a": "a"})
    tree = api.create("a", base="topic", detach=True, lock_reason="busy")
    assert (tree["detached"], tree["branch"], tree["locked"]) == (True, None, True)
    assert api.create("b", lock_reason="")["locked"]


def test_a_bad_body_is_a_400_that_says_where(api):
    good = b'"run_id": "a", "task": "t", "base": "main"'
    for body in (
        b"",
        b"{",
        b"[]",
        b'{"run_id": "a"}',
        b'{%s, "gate": "true"}' % good,
        b'{%s, "lock": NaN}' % good,
        b'{%s, "lock_reason": "\\u0000"}' % good,
        b'{%s, "lock_reason": "\\ud800"}' % good,
        b'{%s, "\\ud800": 1}' % good,
        b'{%s, "lock_reason": "%s"}' % (good, b"x" * 100_000),
    ):
        answer = api.post("/worktrees", content=body)
        assert refusal(answer) == (400, "invalid_payload"), body
        assert answer.json()["details"]["validation_errors"][0].keys() == {
            "type",
            "loc",
            "msg",
            "input",
        }
        assert len(answer.content) < 5000
    for body in (b'{"a": "\xff"}', b"[" * 100_000, b"1" * 10_000):
        assert refusal(api.post("/worktrees", content=body)) == (400, "invalid_payload")
    assert api.names() == []
    assert api.post("/worktrees", content=b"\xef\xbb\xbf{%s}\r\n" % good).status_code == 201


def test_unknown_routes_methods_and_worktrees(api):
    assert refusal(api.get("/nothing")) == (404, "not_found")
    wrong_method = api.put("/worktrees")
    assert refusal(wrong_method) == (405, "method_not_allowed")
    assert wrong_method.headers["allow"] == "GET, POST"
    for name in ("nothing", "%00", "%ff", "x" * 5000):
        assert refusal(api.delete(f"/worktrees/{name}")) == (404, "worktree_not_found")
        assert refusal(api.post(f"/worktrees/{name}/restore"))[0] == 404


def test_any_name_fits_in_a_path(api):
    for name in ("fix/login", "50%2F", "日本語?"):
        tree = api.create(name)
        assert api.read(f"/worktrees/{quote(name, safe='')}") == tree


def test_removal_guards(api, monkeypatch):
    tree = Checkout(api.create("job")["path"])
    assert refusal(api.try_create("job")) == (409, "worktree_conflict")
    assert refusal(api.delete("/worktrees/job?force=true")) == (403, "worktree_forbidden")
    tree.write({"new": "unsaved"})
    assert refusal(api.delete("/worktrees/job")) == (409, "worktree_dirty")
    monkeypatch.setenv("MAGSAG_WT_ALLOW_FORCE", "1")
    api.post("/worktrees/job/lock", json={})
    assert refusal(api.delete("/worktrees/job?force=true")) == (409, "worktree_conflict")
    api.post("/worktrees/job/unlock")
    assert api.delete("/worktrees/job?force=true").status_code == 204


def test_a_worktree_whose_folder_is_gone_fails_no_route(api):
    api.create("sound")
    shutil.rmtree(api.create("gone")["path"])
    assert api.read("/worktrees/gone")["prunable"]
    assert api.read("/worktrees/gone/status")["status"] is None
    statuses = {it["name"]: it["status"] for it in api.read("/overview")["worktrees"]}
    assert (statuses["gone"], statuses["sound"]["dirty"]) == (None, False)
    assert api.read("/conflicts") == []
    assert api.get("/worktrees/gone/diff").status_code == 409
    assert api.post("/worktrees/gone/merge").status_code < 500
    assert api.delete("/worktrees/gone").status_code == 204


def test_status_and_diff_include_uncommitted_work_under_any_file_name(api):
    tree = Checkout(api.create("job")["path"])
    tree.commit({"README.md": "hello\nagain\n"})
    tree.write({"caf\udce9.txt": b"caf\xe9\n"})
    details = api.read("/worktrees/job/status")
    assert details == api.read("/overview")["worktrees"][0]
    assert (details["target"], details["status"]["ahead"], details["status"]["untracked"]) == (
        "main",
        1,
        1,
    )
    diff = api.read("/worktrees/job/diff")
    assert "+again\n" in diff["diff"] and "+caf" in diff["diff"] and not diff["truncated"]
    assert len(api.post("/worktrees/job/discard").json()["snapshot"]["files"]) == 1


def test_a_worktree_that_goes_while_its_diff_is_made_is_a_404(api, monkeypatch):
    def after_a_discard(project, worktree):
        api.post("/worktrees/job/discard")
        return worktree_diff(project, worktree)

    api.create("job")
    monkeypatch.setattr(inspecting, "diff", after_a_discard)
    assert refusal(api.get("/worktrees/job/diff")) == (404, "worktree_not_found")


def test_a_long_diff_is_cut_at_a_line(api):
    Checkout(api.create("job")["path"]).write({"long": f"{'x' * 99}\n" * 60_000})
    diff = api.read("/worktrees/job/diff")
    assert diff["truncated"] and diff["diff"].endswith(f"+{'x' * 99}\n")
    assert len(diff["diff"]) <= inspecting.LARGEST_DIFF


def test_reads_go_on_while_checkouts_are_stuck(api, repo, tmp_path, monkeypatch):
    monkeypatch.setenv("RAMET_WT_MAX_CONCURRENCY", "2")
    repo.commit({".gitattributes": "README.md filter=slow\n"})
    smudge = f"touch '{tmp_path}/began'; {wait_for_file(tmp_path / 'go')}; cat"
    repo.git("config", "filter.slow.smudge", smudge)
    with ThreadPoolExecutor(2) as pool:
        creating = [pool.submit(api.create, name) for name in "ab"]
        try:
            wait_until((tmp_path / "began").exists)
            assert api.read("/worktrees") == api.read("/overview")["worktrees"] == api.read("/runs")
            assert not any(it.done() for it in creating)
        finally:
            (tmp_path / "go").touch()
    assert api.names() == ["a", "b"]


def test_another_prefix(project):
    with serving(project, prefix="/v2") as api:
        assert api.names() == []
        assert 'content="/v2"' in api.get(api.url).text
