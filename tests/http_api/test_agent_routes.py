import json
import random
import subprocess

import pytest

from ramet.agents.live import tmux
from ramet.git.patches import changed_files, changed_lines
from ramet.server.colours import code_lines, terminal_lines
from ramet.server.markdown import formatted
from ramet.service.tokens import create_token
from support.dashboard import scripted_agent
from support.releases import unpack_release
from support.repos import Checkout, wait_until
from support.serving import Api, refusal, serve_command

START = {"name": "job", "prompt": "Do it", "headless": True}


def test_only_the_sign_in_link_and_new_tokens_may_start_agents(repo, tmp_path):
    scripted_agent(tmp_path, "")
    (tmp_path / "released").mkdir()
    create = ("token", "create", "--scope", "all")
    released = unpack_release(1, tmp_path / "released")
    old = repo.ramet(*create, "old", env=released, cold=True).stdout.strip()
    new = repo.ramet(*create, "new").stdout.strip()
    with serve_command(repo.path, env={"RAMET_API_KEY": "from-the-environment"}) as server:
        for secret in (old, "from-the-environment"):
            with Api(server.address.url, secret) as client:
                assert "worktrees:merge" in client.read("/token")["scopes"]
                refused = client.post("/agents", json=START)
                assert refusal(refused) == (403, "insufficient_permissions")
                assert client.names() == []
        with Api(server.address.url, new) as client:
            assert "agents:write" in client.read("/token")["scopes"]
    with serve_command(repo.path) as server:
        url, _, key = server.address.sign_in_url.partition("/#token=")
        with Api(url, key) as client:
            started = client.post("/agents", json=START)
            assert (started.status_code, started.json()["agent"]["name"]) == (201, "claude")
            wait_until(lambda: not client.read("/agents/job")["agent"]["running"])
            [turn] = client.read("/agents/job")["turns"]
    assert (turn["prompt"], turn["answer"]) == ("Do it", "All done")


def test_an_agent_is_a_name_and_never_a_program(owner):
    for agent in ("/bin/true", "true", "./agent"):
        answer = owner.post("/agents", json=START | {"agent": agent})
        assert (answer.status_code, "no agent named" in answer.text) == (400, True)
    assert "'nowhere'" in owner.post("/agents", json=START | {"base": "nowhere"}).text
    assert refusal(owner.post("/agents", json=START | {"command": "x"})) == (400, "invalid_payload")
    assert owner.names() == []


def test_a_weaker_token_gets_no_agent_through_a_sync_or_merge_steps(api, project, repo, tmp_path):
    scripted_agent(tmp_path, "echo both >README.md; git add README.md")
    asked = tmp_path / "prompt"
    merge = [{"shell": "false", "on_failure": {"agent": "Merge it"}}]
    steps = [{"shell": "touch made", "auto_commit": True}]
    Checkout(api.create("job")["path"]).commit({"README.md": "ours"})
    repo.commit({"README.md": "theirs", ".ramet.toml": 'on_conflict = "agent"'})
    repo.commit({"flow.yml": json.dumps({"commands": steps, "merge": merge})})
    repo.ramet("trust")
    repo.ramet("run", "flow.yml")
    run = api.read("/runs")[0]["worktree_name"]

    for name, action, status in (("job", "sync", "conflict"), (run, "merge", "blocked")):
        assert refusal(api.post(f"/worktrees/{name}/{action}")) == (409, f"{action}_{status}")
        assert api.post(f"/operations/{name}/{action}").status_code == 202
        wait_until(lambda name=name: api.read(f"/operations/{name}")["outcome"])
        assert api.read(f"/operations/{name}")["outcome"]["status"] == status
    assert not asked.exists()

    with Api(api.url, create_token(project.store, "strong", ["all"])[1]) as strong:
        assert strong.post("/worktrees/job/sync").json()["status"] == "synced"
        assert "README.md" in asked.read_text()
        strong.post(f"/worktrees/{run}/merge")
        assert "Merge it" in asked.read_text()


def test_comments_are_drafts_until_they_are_sent(owner, tmp_path, monkeypatch):
    monkeypatch.setattr(tmux, "is_installed", lambda: False)  # The stand-in has no screen.
    scripted_agent(tmp_path, "")
    Checkout(owner.create("job")["path"]).write({"a.md": "one\r\n``` two\r\n"})
    url, comment = "/worktrees/job/comments", {"path": "a.md", "line": 2, "text": "First"}
    assert owner.post("/worktrees/job/review").status_code == 400
    for wrong in ({"line": 3}, {"path": "b.md"}, {"side": "old"}, {"text": " "}):
        assert owner.post(url, json=comment | wrong).status_code == 400
    kept, dropped = (owner.post(url, json=comment).json() for _ in range(2))
    assert owner.delete(f"{url}/{dropped['id']}").status_code == 204
    assert owner.patch(f"{url}/{kept['id']}", json={"text": "Second"}).status_code == 200

    assert owner.post("/worktrees/job/review", json={"note": "Nearly"}).status_code == 202
    wait_until(lambda: not owner.read("/agents/job")["agent"]["running"])
    assert "Nearly\n\n1. a.md:2\n````\n``` two\n````\nSecond" in (tmp_path / "prompt").read_text()
    assert [bool(it["sent_at"]) for it in owner.read(url)] == [True]
    assert owner.delete(f"{url}/{kept['id']}").status_code == 404


def test_an_operation_whose_server_was_killed_is_not_running(api, project):
    tree = api.create("job")
    row = {"worktree": tree["id"], "name": "job", "kind": "merge", "started_at": 2e9}
    project.store.insert("operations", row)
    assert api.read("/worktrees/job/status")["operation"]["outcome"]["status"] == "interrupted"


def test_a_files_lines_agree_with_its_counts_and_both_versions(repo, project):
    chance = random.Random(1)
    names = ["plain", "with space", 'quo"te', "é\tb", "[glob]*", ":(top)x"]
    words = ["a", "-- b", "++ c", "@@ -1 +1 @@", "diff --git a b", "", "\\ d", "e\x0cf"]

    def version():
        return {name: chance.choices(words, k=chance.randint(1, 30)) for name in names}

    old, new = version(), version()
    span = [repo.commit({k: "\n".join(v) + "\n" for k, v in it.items()}) for it in (old, new)]
    files = changed_files(project.repo.git, *span)
    assert sorted(it.path for it in files) == sorted(names)
    for file in files:
        lines = changed_lines(project.repo.git, *span, file, 1000)
        kinds = [line.kind for line in lines]
        assert (kinds.count("added"), kinds.count("removed")) == (file.insertions, file.deletions)
        assert all(old[file.path][it.old - 1] == it.text for it in lines if it.old)
        assert all(new[file.path][it.new - 1] == it.text for it in lines if it.new)


def test_a_rename_keeps_the_counts_of_its_neighbours(api, repo):
    repo.commit({"b": "same\n" * 20})
    tree = Checkout(api.create("job")["path"])
    subprocess.run(["mv", "b", "c"], cwd=tree.path, check=True)
    tree.write({"a": "1\n", "d": "1\n2\n"})
    files = api.read("/worktrees/job/changes")["files"]
    found = [(it["old_path"], it["path"], it["insertions"]) for it in files]
    assert found == [("a", "a", 1), ("b", "c", 0), ("d", "d", 2)]


@pytest.mark.parametrize(
    ("output", "shown"),
    [
        ("a\r\n\r\nb\r\n", ["a", "", "b"]),
        ("10%\r100%\r\x1b[0m\n", ["100%"]),
        ("\x1b[1ma\x1b(B\x1b[m\x1b[?25l\x1b7b\x1b]0;title\x07", ["ab"]),
        ("wait |\b/\b-\bok", ["wait ok"]),
        ("a 1\nb 1\n\x1b[2Aa 2\nb 2\n", ["a 2", "b 2"]),
        ("a 1\nb 1\n\x1b[2A\x1b[2Ka 2\r\x1b[2Bend\n", ["a 2", "b 1", "end"]),
        ("building\r\x1b[Kdone\nbar\x1b[2K\r", ["done"]),
    ],
)
def test_output_reads_as_in_a_terminal(output, shown):
    assert ["".join(text for text, _ in line) for line in terminal_lines(output)] == shown


def test_an_answer_is_formatted_and_its_markup_and_links_stay_text():
    unread = "<b>x</b> &amp; [a](b) ![c](d) <http://e> C:\\_f"
    assert formatted(f"## Done\n{unread}") == [["h3", "Done"], ["p", unread]]
    item = ["p", ["strong", "a"], " ", ["code", "b"], " ", "__", "init", "__", ".py"]
    assert formatted("3. **a** `b` __init__.py\n```py\n*c*\n```") == [
        ["ul", ["li", ["span", "3."], ["div", item]]],
        ["pre", "*c*"],
    ]


def test_colours_last_across_lines():
    assert terminal_lines("\x1b[31ma\nb\x1b[0m c") == [[["a", "red"]], [["b", "red"], [" c", ""]]]
    assert code_lines("a.py", '\n"""\nif\n"""\n', 3)[2] == [["if", "string"]]
