"""The stream of events, as another process sees it."""

import pickle

import pytest

from ramet import events
from ramet.project import Project
from ramet.service.events import follow, last_event_id
from support.runs import COMMIT, WRITE_ITEM, until

SECRET = "hunter2-swordfish"


def text_of(seen, kind, item=None):
    return "".join(it.text for it in seen if isinstance(it, kind) and it.item == item)


def test_a_run_and_its_gate_are_followed_from_another_process(runner, repo, monkeypatch):
    monkeypatch.setenv("TOKEN", SECRET)
    # Each command waits until the follower has seen its output, so that output must be live.
    step = f'echo "step $KEY"; {until("step")}; {WRITE_ITEM}'
    workflow = runner.map_over("a", step) | {"secrets": {"KEY": "TOKEN"}}
    gate = f'echo "gate $KEY"; {until("gate")}'
    project, seen = Project(repo.path), []

    with runner.started("run", runner.file(workflow), "--gate", gate, "-y") as child:
        for event in follow(project, 0, until=lambda: child.poll() is not None):
            seen.append(event)
            if "step ***\n" in text_of(seen, events.Output, "item_0"):
                (runner.marks / "step").touch()
            if text_of(seen, events.GateOutput) == "gate ***\n":
                (runner.marks / "gate").touch()

    assert child.returncode == 0
    story = [
        events.RunStarted,
        events.StepStarted,
        events.Output,
        events.StepEnded,
        events.GateStarted,
        events.GateOutput,
        events.GateEnded,
        events.RunEnded,
    ]
    assert list(dict.fromkeys(type(it) for it in seen if type(it) in story)) == story
    assert {it.run for it in seen if type(it) in story} == {runner.latest.id}
    assert [it.reason for it in seen if isinstance(it, events.GateEnded)] == [None]
    assert "[map 1/1] a: landed" in text_of(seen, events.Message)
    assert "merge" in [it.what for it in seen if isinstance(it, events.WorktreeChanged)]
    assert SECRET not in repr(seen)


def test_a_follower_of_one_run_gets_a_repeated_steps_output_once(runner, repo):
    failed = runner.run(['echo "try $((1 + 1))"; test -e "$MARKS/go"'])
    project = Project(repo.path)
    position = last_event_id(project.store)
    runner.run(["echo other"])
    (runner.marks / "go").touch()
    runner.resume(failed)

    seen = list(follow(project, position, run=failed.id, until=lambda: True))

    assert {it.run for it in seen} == {failed.id}
    assert text_of(seen, events.Output).count("try 2") == 1


def test_floods_of_output_stay_out_of_the_store(runner, repo):
    repo.write({".git/flood": "#!/bin/sh\nseq 20000\n"})
    config = runner.scratch / "home/.config/ramet/config.toml"
    config.parent.mkdir(parents=True)
    config.write_text(f'[agents]\nflood = ["sh", "{repo.path}/.git/flood"]\n')
    steps = ["seq 200000", {"agent": "talk"}, f"touch a && {COMMIT} A"]

    assert runner.run(steps, agent="flood", gate="seq 200000").merged

    assert last_event_id(Project(repo.path).store) < 2000


def test_a_warning_outside_a_run_is_not_stored(repo):
    heard = []
    project = Project(repo.path, heard.append)
    project.notify("Careful.")
    assert heard == ["Careful."] and not project.state_dir.exists()


@pytest.mark.parametrize("kind", events.Event.__subclasses__())
def test_every_event_survives_the_store_and_a_cluster(kind):
    event = kind(*kind._fields)
    if kind is not events.WorktreeChanged:
        event = event.but(run="r", item="item_0")
    assert vars(events.decode(*event.encode())) == vars(event)
    assert vars(pickle.loads(pickle.dumps(event))) == vars(event)


def test_an_event_of_a_newer_ramet_is_skipped():
    assert events.decode("agent.unheard_of", {}) is None
