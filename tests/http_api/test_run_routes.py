import json

from hypothesis import given
from hypothesis import strategies as st

from ramet.workflow.logs import read_part
from support.repos import wait_until
from support.serving import refusal, running, wait_for_file

MAP = """\
name: letters
mode: mapreduce
map:
  input: items.json
  json_path: "$[*]"
  agent_template:
    - shell: echo "at ${item.name}"; test ${item.name} != b
"""


def test_a_finished_map_with_its_items_steps_logs_and_events(api, repo):
    repo.commit({"map.yml": MAP, "items.json": json.dumps([{"name": "a"}, {"name": "b"}])})
    repo.ramet("run", "map.yml", code=3)
    [run] = api.read("/runs")
    at = f"/runs/{run['id']}"
    assert api.read(at) == run
    assert (run["status"], run["items"]["successful"], run["items"]["failed"]) == ("partial", 1, 1)
    items = api.read(f"{at}/items")
    assert [(it["value"]["name"], it["status"]) for it in items] == [
        ("a", "empty"),
        ("b", "failed"),
    ]
    assert all(it["started_at"] <= it["finished_at"] for it in items)
    assert {step["item"] for step in api.read(f"{at}/steps")} == {it["id"] for it in items}
    names = [
        log["name"] for log in api.read(f"{at}/logs") if log["name"].startswith(items[1]["id"])
    ]
    assert "at b" in api.read(f"{at}/logs/{names[0]}")["text"]
    with api.events("runs", after=0) as stream:
        assert next(stream).name == "run.start"
        assert next(it for it in stream if it.name == "run.end").payload["run"] == run["id"]

    assert refusal(api.get(at[:-1])) == (404, "not_found")
    assert refusal(api.post(f"{at}/cancel")) == (409, "conflict")
    for name in ("..%2F..%2F..%2Framet.db", str(repo.path / "README.md"), "%00"):
        assert refusal(api.get(f"{at}/logs/{name}")) == (404, "not_found")


def test_a_running_run_keeps_its_worktree_until_it_is_cancelled(api, repo, tmp_path):
    step = f"shell: echo began; {wait_for_file(tmp_path / 'never')}"
    with running(repo, "exec", step) as process:
        [run] = wait_until(lambda: api.read("/runs"))
        at = f"/runs/{run['id']}"
        wait_until(
            lambda: any(it["size"] for it in api.read(f"{at}/logs") if it["name"] != "run.log")
        )
        for action in ("merge", "discard"):
            answer = api.post(f"/worktrees/{run['worktree_name']}/{action}")
            assert refusal(answer) == (409, "worktree_conflict")
        assert api.post(f"{at}/cancel").status_code == 202
        process.wait(120)
    assert api.read(at)["status"] == "cancelled"


def test_an_interrupted_run_can_be_cancelled(api, repo, tmp_path):
    began = tmp_path / "began"
    step = f"shell: touch {began}; {wait_for_file(tmp_path / 'never')}"
    with running(repo, "exec", step) as process:
        wait_until(began.exists)
        process.kill()
        process.wait()
        [run] = api.read("/runs")
        answer = api.post(f"/runs/{run['id']}/cancel")
    assert run["status"] == "interrupted"
    assert (answer.status_code, answer.json()["status"]) == (202, "cancelled")


@given(st.text(max_size=20), st.data())
def test_a_log_read_while_it_grows_adds_up_to_its_text(tmp_path, text, data):
    log, written, seen, offset = tmp_path / "log", text.encode(), "", 0
    for size in [*sorted(data.draw(st.lists(st.integers(0, len(written)), max_size=4))), None]:
        log.write_bytes(written[:size])
        part = read_part(log, offset)
        seen, offset = seen + part.text, part.next_offset
    assert seen == text
    assert text.endswith(read_part(log, -data.draw(st.integers(1, 100))).text)
