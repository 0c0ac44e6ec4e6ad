"""Operations that format 1 left half done, spelled as it stored them."""

import json
from pathlib import Path

import pytest

from ramet.project import Project
from ramet.worktrees import registry
from ramet.worktrees.create import NewRequest, create_worktree
from ramet.worktrees.model import Creating, Moving, Removing, SpareState

CREATING = {"process": "p", "staging": "/s", "head": "a", "new_tip": None}
REMOVING = {"process": "p", "slot": "/t", "head": "b", "becomes": "trash", "doomed_tip": "c"}
CREATION = Creating(Path("/s"), "a", None)
REMOVAL = Removing(Path("/t"), "b", SpareState.TRASH, "c", None)


@pytest.mark.parametrize(
    ("state", "stored", "intent"),
    [
        ("creating", CREATING, CREATION),
        ("removing", {**REMOVING, "creation": None}, REMOVAL),
        ("removing", {**REMOVING, "creation": CREATING}, REMOVAL._replace(creation=CREATION)),
        ("moving", {"process": "p", "destination": "/d"}, Moving(Path("/d"))),
        ("ready", CREATING, None),
    ],
)
def test_it_is_read_and_written_back_whole(repo, state, stored, intent):
    project = Project(repo.path)
    worktree = create_worktree(project, NewRequest("one"))
    project.store.execute("UPDATE worktrees SET state = ?, intent = ?", (state, json.dumps(stored)))
    assert registry.read_intent(project, worktree.uid)[1:] == (intent, "p")
    if intent:
        registry.begin(project, worktree, intent)
        assert registry.read_intent(project, worktree.uid)[1] == intent
