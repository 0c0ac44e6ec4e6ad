import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support.repos import Checkout, wait_until
from support.serving import KEY, Api, refusal, serve_command, wait_for_file


def test_m17_m19_serve_is_for_the_named_repository_and_is_never_open(repo, tmp_path):
    reader = repo.ramet("token", "create", "reader").stdout.strip()
    with serve_command(tmp_path, "--path", repo.path) as server:
        url, _, key = server.address.sign_in_url.partition("/#token=")
        assert url == server.address.url and url.startswith("http://127.0.0.1:")
        with Api(url, key) as owner, Api(url, reader) as limited, Api(url, None) as stranger:
            assert owner.create("job")["head"] == repo.head
            assert limited.names() == ["job"]
            assert refusal(limited.delete("/worktrees/job")) == (403, "insufficient_permissions")
            assert refusal(stranger.get("/worktrees")) == (401, "unauthorized")
            with owner.events() as stream:
                server.send_signal(signal.SIGINT)
                assert list(stream) == []
        assert server.wait(120) == 130


def test_a_given_key_is_neither_printed_nor_handed_to_hooks(repo):
    start = repo.ramet("new", "start").stdout.strip()
    env = {"MAGSAG_API_KEY": "clé secrète", "RAMET_POST_CREATE": "env > seen"}
    with serve_command(start, env=env) as server, Api(server.address.url, None) as api:
        api.headers = {"x-api-key": "clé secrète".encode()}
        assert server.address.sign_in_url is None
        # The server outlives the worktree in which it was started.
        assert api.delete("/worktrees/start").status_code == 204
        assert not Path(start).exists()
        seen = Checkout(api.create("job")["path"]).read("seen")
        assert "RAMET_WORKTREE" in seen and "secrète" not in seen
    assert server.returncode == 0


def test_a_taken_port_is_a_plain_error(repo):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = repo.ramet("serve", "--port", taken.getsockname()[1], code=1)
    assert "Cannot listen" in done.stderr and done.stdout == ""


def test_a_missing_extra_names_itself(repo, tmp_path):
    (tmp_path / "uvicorn.py").write_text("raise ModuleNotFoundError(name='uvicorn')")
    done = repo.ramet("serve", "--port", "0", code=1, env={"PYTHONPATH": str(tmp_path)})
    assert ".[server]" in done.stderr


def test_tokens_are_created_listed_and_revoked(repo):
    made = repo.ramet_json("token", "create", "ci", "--scope", "runs:*", "--expires", "30d")
    secret = made.pop("token")
    assert repo.ramet_json("token") == [made]
    listing = repo.ramet("token", "ls").stdout
    assert "runs:read,runs:cancel" in listing and "in 29d" in listing and secret not in listing
    repo.ramet("token", "revoke", made["id"])
    assert repo.ramet_json("token", "revoke", "ci", code=1)["code"] == "not_found"


def test_stopping_the_server_cancels_a_gate_and_lands_nothing(repo, tmp_path):
    gate = f"touch '{tmp_path}/began'; {wait_for_file(tmp_path / 'never')}"
    with (
        serve_command(repo.path, env={"RAMET_API_KEY": KEY, "RAMET_GATE": gate}) as server,
        Api(server.address.url) as api,
        ThreadPoolExecutor(1) as pool,
    ):
        Checkout(api.create("job")["path"]).commit({"work": "done"})
        merging = pool.submit(api.post, "/worktrees/job/merge")
        wait_until((tmp_path / "began").exists)
        server.terminate()
        assert "cancelled" in merging.result().json()["message"]
        assert server.wait(120) == 0
    assert not (repo.path / "work").exists()
    assert [tree["name"] for tree in repo.ramet_json("ls")] == ["job"]


def test_json_may_come_before_the_token_command(repo):
    assert json.loads(repo.ramet("token", "--json", "create", "ci").stdout)["name"] == "ci"
