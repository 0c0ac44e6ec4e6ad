from concurrent.futures import ThreadPoolExecutor

from ramet.server import idempotency
from ramet.service import tokens
from support.serving import refusal, serving

BODY = {"run_id": "job", "task": "t", "base": "main"}
ONCE = {"Idempotency-Key": "once"}


def test_a_repeat_gets_the_first_answer_even_after_a_restart(project):
    with serving(project) as api:
        first = api.post("/worktrees", json=BODY, headers=ONCE)
    with serving(project) as api:
        again = api.post("/worktrees", json=dict(reversed(BODY.items())), headers=ONCE)
        assert api.names() == ["job"]
    assert (again.status_code, again.content) == (201, first.content)
    assert again.headers["x-idempotency-replay"] == "true"
    assert "x-idempotency-replay" not in first.headers


def test_simultaneous_repeats_act_once(api):
    with ThreadPoolExecutor(6) as pool:
        answers = list(
            pool.map(lambda _: api.post("/worktrees", json=BODY, headers=ONCE), range(6))
        )
    assert {(it.status_code, it.content) for it in answers} == {(201, answers[0].content)}
    assert sum("x-idempotency-replay" in it.headers for it in answers) == 5


def test_a_key_stands_for_one_request(api):
    api.post("/worktrees/gc", json={}, headers=ONCE)
    for path, body in (("/worktrees/gc", {"expire": "1d"}), ("/worktrees/repair", {})):
        assert refusal(api.post(path, json=body, headers=ONCE)) == (409, "conflict")
    too_long = api.post("/worktrees/gc", headers={"Idempotency-Key": "k" * 256})
    assert refusal(too_long) == (400, "invalid_payload")


def test_a_failure_is_not_remembered(api, repo):
    body = {**BODY, "base": "later"}
    assert api.post("/worktrees", json=body, headers=ONCE).status_code == 400
    repo.git("branch", "later")
    assert api.post("/worktrees", json=body, headers=ONCE).status_code == 201


def test_no_caller_gets_anothers_answer(api, project):
    api.post("/worktrees", json=BODY, headers=ONCE)
    _, secret = tokens.create_token(project.store, "other", ["all"])
    other = api.post("/worktrees", json=BODY, headers={**ONCE, "Authorization": f"Bearer {secret}"})
    assert refusal(other) == (409, "worktree_conflict")


def test_answers_are_bounded_in_age_and_number(api, project, monkeypatch):
    api.post("/worktrees/repair", headers=ONCE)
    project.store.execute("UPDATE idempotent_answers SET created_at = created_at - 24 * 3600")
    assert "x-idempotency-replay" not in api.post("/worktrees/repair", headers=ONCE).headers
    monkeypatch.setattr(idempotency, "MOST_ANSWERS", 2)
    for key in "abc":
        api.post("/worktrees/repair", headers={"Idempotency-Key": key})
    assert len(project.store.query("SELECT id FROM idempotent_answers")) == 2
