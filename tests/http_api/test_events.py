import asyncio
import os
import time
from itertools import islice

import mcp

from ramet.server import streams
from ramet.service import tokens
from ramet.store import events
from ramet.store.events import publish
from support.repos import RAMET, wait_until
from support.serving import Api, refusal, serving


def publish_many(project, number, name="worktree.lock", **payload):
    with project.store.transaction():
        return [publish(project.store, name, payload).id for _ in range(number)]


def test_m16_what_the_command_line_does_reaches_the_stream(api, repo):
    with api.events() as stream:
        for command in ("new job --lock", "unlock job", "rm job", "repair"):
            repo.ramet(*command.split())
        create, lock, unlock, remove, prune, repair = seen = list(islice(stream, 6))
    kinds = ["create", "lock", "unlock", "remove", "prune", "repair"]
    assert [event.name for event in seen] == [f"worktree.{kind}" for kind in kinds]
    assert [event.id for event in seen] == sorted({event.id for event in seen})
    assert 0 < time.time() - create.timestamp < 600
    assert (create.payload["run_id"], create.payload["is_ephemeral"]) == ("job", True)
    assert (lock.payload["locked"], unlock.payload["locked"]) == (True, False)
    assert (remove.payload["force"], remove.payload["path"]) == (False, create.payload["path"])
    assert prune.payload.keys() >= {"expire", "root", "before", "after", "removed"}
    assert (repair.payload["status"], repair.payload["root"]) == ("ok", prune.payload["root"])


def test_what_the_mcp_server_does_reaches_the_stream(api, repo):
    async def prune():
        command = mcp.StdioServerParameters(
            command=RAMET[0], args=[*RAMET[1:], "mcp"], cwd=repo.path, env=dict(os.environ)
        )
        async with mcp.Client(command) as client:
            await client.call_tool("worktree_prune", {})

    with api.events() as stream:
        asyncio.run(prune())
        assert next(stream).name == "worktree.prune"


def test_a_new_reader_gets_only_new_events_of_its_topic(api, project):
    publish(project.store, "worktree.lock", {})
    with api.events() as of_worktrees, api.events("runs") as of_runs:
        publish(project.store, "run.start", {"run": "a\n\nevent: forged"})
        publish(project.store, "worktree.unlock", {})
        assert next(of_worktrees).name == "worktree.unlock"
        assert next(of_runs).payload == {"run": "a\n\nevent: forged"}


def test_replay_runs_into_live_events_without_loss_or_repeat(project):
    stored = publish_many(project, 1200)
    with serving(project) as api, api.events(after=stored[9]) as stream:
        expected = stored[10:] + publish_many(project, 1200)
        assert [event.id for event in islice(stream, len(expected))] == expected


def test_the_answer_says_where_its_stream_starts(api, project):
    publish_many(project, 3)
    with api.stream("GET", "/worktrees/events") as response:
        start = response.headers["last-event-id"]
    [missed] = publish_many(project, 1)
    with api.events(after=start) as stream:
        assert next(stream).id == missed


def test_a_reader_is_told_when_its_events_are_gone(api, project, monkeypatch):
    monkeypatch.setattr(events, "KEPT_PER_TOPIC", 600)
    published = publish_many(project, 1500)
    with api.events(after=1) as stream:
        gap, *kept = islice(stream, 601)
    assert gap.name == "stream.gap"
    assert [event.id for event in kept] == published[-600:]
    with api.events(after=10**9) as stream:
        assert next(stream).name == "stream.gap"


def test_a_bad_last_event_id_is_refused(api):
    for value in ("x", "-1", "9" * 30):
        answer = api.get("/worktrees/events", headers={"Last-Event-ID": value})
        assert refusal(answer) == (400, "invalid_payload")


def test_an_idle_stream_has_heartbeats_and_ends_when_its_token_is_revoked(project):
    _, secret = tokens.create_token(project.store, "reader", ["runs:read"])
    with (
        serving(project, heartbeat_seconds=0.05) as api,
        Api(api.url, secret) as reader,
        reader.stream("GET", "/runs/events") as response,
    ):
        lines = filter(None, response.iter_lines())
        assert list(islice(lines, 2)) == [": connected", ": heartbeat"]
        tokens.revoke_token(project.store, "reader")
        assert len(list(islice(lines, 1000))) < 1000


def test_a_reader_that_stops_reading_holds_up_nobody_and_loses_nothing(api, project):
    with api.events() as stalled, api.events() as prompt:
        # Far more than the sockets' buffers hold.
        published = publish_many(project, 2000, padding="x" * 8000)
        assert [event.id for event in islice(prompt, 2000)] == published
        assert [event.id for event in islice(stalled, 2000)] == published


def test_nothing_piles_up_for_a_stalled_reader(project):
    async def allowed():
        return True

    async def scenario():
        feed = streams.Feed(project.store, "worktree", 60)
        stalled, prompt = (feed.follow(0, b"", allowed) for _ in "12")
        await anext(stalled)
        last = publish_many(project, 5000)[-1]
        while f"id: {last}\n".encode() not in await anext(prompt):
            pass
        feed.close()
        return len(feed._recent)

    assert asyncio.run(scenario()) <= 500


def test_streams_are_limited_and_a_closed_one_frees_its_place(project):
    def opens():
        with api.stream("GET", "/runs/events") as response:
            return response.is_success

    with serving(project, most_streams=2) as api:
        with api.events(), api.events("runs"):
            assert refusal(api.get("/runs/events")) == (429, "rate_limit_exceeded")
        assert wait_until(opens)
