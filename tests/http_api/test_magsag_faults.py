"""Faults of MAGSAG's server that this one must not have. M16, M17 and M19 are with their topics."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

from support.repos import Checkout
from support.serving import refusal


def test_m1_an_id_matches_exactly(api, monkeypatch):
    monkeypatch.setenv("MAGSAG_WT_ALLOW_FORCE", "true")
    tree = api.create("job-1")
    Checkout(tree["path"]).write({"unsaved": "work"})
    for near in ("job", "wt-job-1", tree["id"][:-1], quote(f"{tree['path']}/unsaved", safe="")):
        assert refusal(api.delete(f"/worktrees/{near}?force=true")) == (404, "worktree_not_found")
    api.create("job")
    assert api.delete("/worktrees/job?force=true").status_code == 204
    assert api.names() == ["job-1"]
    assert Checkout(tree["path"]).read("unsaved") == "work"


def test_m2_m3_removal_keeps_detached_commits_and_ignored_files(api, repo):
    repo.git("checkout", "-qb", "topic")
    repo.commit({".gitignore": ".env\n"})
    tree = Checkout(api.create("job", base="topic", detach=True)["path"])
    head = tree.commit({"work": "done"})
    tree.write({".env": "A=1"})
    assert api.delete("/worktrees/job").status_code == 204
    restored = api.post("/worktrees/job/restore").json()
    assert (restored["head"], Checkout(restored["path"]).read(".env")) == (head, "A=1")


def test_m4_expire_is_an_age(api):
    shutil.rmtree(api.create("job")["path"])
    for age in ("60d", "14d", "1h", "14.days.ago"):
        assert api.post("/worktrees/gc", json={"expire": age}).status_code == 202
        assert api.names() == ["job"], age
    api.post("/worktrees/gc", json={"expire": "now"})
    assert api.names() == []


def test_m5_repair_finds_a_moved_worktree(api):
    old = Path(api.create("job")["path"])
    moved = old.rename(old.with_name("moved"))
    api.post("/worktrees/repair")
    api.post("/worktrees/gc", json={"expire": "now"})
    tree = api.read("/worktrees/job")
    assert (tree["path"], tree["prunable"]) == (str(moved), False)
    assert Checkout(moved).git("status", "--porcelain") == ""


def test_m6_gc_never_takes_a_live_worktree_for_its_age(api, project):
    """Removing by age is `ramet gc --older-than`; the scope to maintain cannot remove."""
    api.create("old")
    project.store.execute("UPDATE worktrees SET created_at = created_at - 40 * 86400")
    assert api.post("/worktrees/gc", json={"expire": "now"}).status_code == 202
    assert api.names() == ["old"]


def test_m7_m10_no_metadata_lies_in_a_worktree(api):
    tree = api.create("job")
    checkout = Checkout(tree["path"])
    assert checkout.git("status", "--porcelain", "--ignored") == ""
    checkout.write({".magsag-worktree.json": ""})
    assert api.read("/worktrees") == [tree]


def test_m8_a_refused_removal_changes_nothing(api):
    tree = api.create("job", lock=True)
    assert refusal(api.delete("/worktrees/job")) == (409, "worktree_conflict")
    assert api.read("/worktrees") == [tree]


def test_m9_the_limit_holds_for_parallel_creates(api, monkeypatch):
    monkeypatch.setenv("MAGSAG_WT_MAX_CONCURRENCY", "3")
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(api.try_create, "abcdef"))
    assert [refusal(it) for it in answers if not it.is_success] == [(429, "worktree_limit")] * 3
    assert len(api.names()) == 3


def test_m11_m12_an_empty_checkout_can_be_removed_and_its_name_used_again(api):
    assert api.create("job", no_checkout=True)["no_checkout"]
    assert api.delete("/worktrees/job").status_code == 204
    assert Checkout(api.create("job")["path"]).read("README.md") == "hello\n"


def test_m13_awkward_names_get_their_own_branches(api):
    names = [("v1..2", "deps.lock"), ("日本", "語"), ("中文", "語"), ("--force", "-x")]
    assert len({api.create(name, task=task)["branch"] for name, task in names}) == 4


def test_m14_an_ambiguous_name_removes_nothing(api):
    first, second = api.create("job", task="a"), api.create("job", task="b")
    answer = api.delete("/worktrees/job")
    assert refusal(answer) == (409, "worktree_conflict")
    assert first["id"] in answer.text and second["id"] in answer.text
    assert api.delete(f"/worktrees/{second['id']}").status_code == 204
    assert api.read("/worktrees") == [first]


def test_m15_a_protected_base_is_known_under_other_spellings(api):
    for base in ("main", "HEAD", "refs/heads/main"):
        assert refusal(api.try_create("job", base=base, detach=True)) == (403, "worktree_forbidden")


def test_m18_a_callers_mistake_is_a_4xx(api):
    api.create("locked", lock=True)
    api.create("free")
    mistakes = [
        *(
            api.try_create("a", base=base)
            for base in ("nowhere", "--help", "@{", "main:README.md", "\n")
        ),
        api.post("/worktrees/locked/lock", json={}),
        api.post("/worktrees/free/unlock"),
        api.post("/worktrees/gc", json={"expire": "soon"}),
        api.delete("/worktrees/free?force=perhaps"),
        *(api.post("/worktrees/free/merge", json={"into": it}) for it in ("nowhere", "a..b", "-x")),
    ]
    for answer in mistakes:
        assert 400 <= refusal(answer)[0] < 500, answer.text
    assert api.create("n" * 200, task="t" * 200)["run_id"] == "n" * 200
