"""A worktree's conversation with an agent: its id, its state, and the prompts that wait for it.

The agent's keeper (`agents/live/`) writes the state, and holds a lock for as long as the agent
runs. A kill or a reboot frees that lock, so a state that was left behind reads as `stopped`.
"""

import os
import sqlite3
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ramet.errors import RametError
from ramet.project import Project
from ramet.store.locks import FileLock
from ramet.worktrees.model import Worktree, timestamp

State = Literal["starting", "working", "waiting", "done", "failed", "stopped"]

MID_TURN = ("starting", "working", "waiting")
NEEDS_USER = ("waiting", "done", "failed")
WITH_ITS_RUN = "Its run was resumed."
"""The message of a conversation that the run will replace with its latest one."""
FOLDER = "agents"
_STOP_SECONDS = 30
_CUT_OFF = "It was cut off in the middle of a turn."
_SELECT = (
    "SELECT *, (SELECT count(*) FROM queued_prompts q WHERE q.worktree = c.worktree) AS queued"
    " FROM conversations c"
)


class AgentStatus(NamedTuple):
    """A worktree's agent at the moment that it was looked up."""

    name: str
    """Of the agent, such as `claude`."""
    state: State
    since: float
    message: str | None
    """Its question, its last answer, or what went wrong."""
    conversation: str | None
    headless: bool
    sandbox: bool
    running: bool
    """Whether its program runs. A headless agent has none between turns."""
    queued: int
    """How many prompts it has yet to get."""
    socket: str | None
    """Of its tmux server."""

    @property
    def mid_turn(self) -> bool:
        return self.state in MID_TURN

    def to_dict(self) -> dict[str, Any]:
        return {**self._asdict(), "since": timestamp(self.since)}


class Prompt(NamedTuple):
    id: int
    text: str
    literal: bool
    """False if the agent may read it as one of its own commands, such as `/review`."""
    moved_from: str
    """The folder of the conversation's earlier turns, if the agent has yet to hear of the move."""


def keeper_lock(project: Project, uid: str) -> FileLock:
    """Held for as long as the agent runs."""
    return project.store.lock(f"agent-{uid}")


def launch_lock(project: Project, uid: str) -> FileLock:
    """Held while a keeper is being started, and while one decides that it has no more to do."""
    return project.store.lock(f"agent-launch-{uid}")


def agent_of(project: Project, worktree: Worktree) -> AgentStatus | None:
    rows = project.store.query(f"{_SELECT} WHERE worktree = ?", (worktree.uid,))
    return _status(project, rows[0]) if rows else None


def settle_launch(project: Project, uid: str) -> None:
    """Call with the launch lock, which would make a launch that was cut off look like a new one."""
    query = "SELECT 1 FROM conversations WHERE worktree = ? AND state = 'starting'"
    if not keeper_lock(project, uid).is_held() and project.store.query(query, (uid,)):
        set_state(project, uid, "stopped", _CUT_OFF)


def let_keeper_end(project: Project, worktree: Worktree) -> None:
    """A headless keeper ends a moment after its last turn. `wait` and then `rm` must still work."""
    deadline = time.monotonic() + 3
    while (agent := agent_of(project, worktree)) and time.monotonic() < deadline:
        if not (agent.running and agent.headless) or agent.mid_turn:
            return
        time.sleep(0.02)


def all_agents(project: Project) -> dict[str, AgentStatus]:
    """By the worktree's uid."""
    rows = project.store.query(f"{_SELECT} WHERE worktree IN (SELECT uid FROM worktrees)")
    return {row["worktree"]: _status(project, row) for row in rows}


def _status(project: Project, row: sqlite3.Row) -> AgentStatus:
    uid = row["worktree"]
    # In this order, since a launch ends only once its keeper has the other lock.
    launching = row["state"] == "starting" and launch_lock(project, uid).is_held()
    running = launching or keeper_lock(project, uid).is_held()
    if not running:
        # The keeper may have written its last state since the row was read.
        latest = project.store.query(f"{_SELECT} WHERE worktree = ?", (uid,))
        if latest and tuple(latest[0]) != tuple(row):
            return _status(project, latest[0])
    state, message = row["state"], row["message"]
    if not running and state in MID_TURN:
        state, message = "stopped", _CUT_OFF
    elif not running and state == "done" and row["socket"]:
        state = "stopped"
    elif running and row["queued"] and state in ("done", "failed"):
        state, message = "working", None
    return AgentStatus(
        row["agent"], state, row["since"], message, row["id"], bool(row["headless"]),
        bool(row["sandbox"]), running, row["queued"], row["socket"],
    )  # fmt: skip


def record_conversation(
    project: Project,
    worktree: Worktree,
    agent: str,
    conversation: str | None,
    *,
    sandbox: bool = False,
    headless: bool = True,
    state: State = "done",
    message: str | None = None,
    moved_from: str | None = None,
) -> None:
    """Make this the conversation that `ramet send` and `ramet attach` go on with."""
    project.store.execute(
        "INSERT INTO conversations VALUES (:uid, :agent, :id, :headless, :sandbox, :state, :since,"
        " :message, NULL, NULL, coalesce(:moved_from, '')) ON CONFLICT (worktree) DO UPDATE SET"
        " agent = :agent, id = :id, headless = :headless, sandbox = :sandbox, state = :state,"
        " since = :since, message = :message,"
        " moved_from = coalesce(:moved_from, CASE id WHEN :id THEN moved_from END, '')",
        {
            "uid": worktree.uid,
            "agent": agent,
            "id": conversation,
            "headless": headless,
            "sandbox": sandbox,
            "state": state,
            "since": time.time(),
            "moved_from": moved_from,
            "message": message and storable(message),
        },
    )


def set_state(project: Project, uid: str, state: State, message: str | None) -> None:
    project.store.execute(
        "UPDATE conversations SET since = CASE state WHEN :state THEN since ELSE :now END,"
        " state = :state, message = :message WHERE worktree = :uid",
        {"uid": uid, "state": state, "message": message and storable(message), "now": time.time()},
    )


def set_id(project: Project, uid: str, conversation: str | None) -> None:
    project.store.execute("UPDATE conversations SET id = ? WHERE worktree = ?", (conversation, uid))


def set_keeper(project: Project, uid: str, identity: str | None, socket: str | None) -> None:
    project.store.execute(
        "UPDATE conversations SET keeper = ?, socket = ? WHERE worktree = ?",
        (identity, socket, uid),
    )


def keeper_of(project: Project, uid: str) -> str | None:
    """The identity of a keeper that runs or was killed."""
    rows = project.store.query("SELECT keeper FROM conversations WHERE worktree = ?", (uid,))
    return rows[0][0] if rows else None


def is_orphaned(project: Project, uid: str) -> bool:
    """Whether its program lives on although its keeper was killed."""
    if not keeper_of(project, uid) or keeper_lock(project, uid).is_held():
        return False
    from ramet.process.tracking import tagged

    return bool(tagged(process_tag(uid)))


def signal_keeper(project: Project, uid: str, number: int) -> None:
    from ramet import platform

    if (identity := keeper_of(project, uid)) and (process := platform.find(identity)):
        with suppress(ProcessLookupError, PermissionError):
            os.kill(process.pid, number)


def stop_agent(project: Project, worktree: Worktree) -> None:
    """End its program and all that this started, even if its keeper was killed."""
    import signal

    from ramet.process.tracking import stop_tagged

    uid = worktree.uid
    if not exists(project, uid):
        return
    with launch_lock(project, uid).held():
        signal_keeper(project, uid, signal.SIGTERM)
    deadline = time.monotonic() + _STOP_SECONDS
    while keeper_lock(project, uid).is_held():
        if time.monotonic() > deadline:
            raise RametError(
                f"The agent in '{worktree.name}' has not stopped yet.",
                "It may still be saving a checkpoint. Try again.",
            )
        time.sleep(0.02)
    with launch_lock(project, uid).held():
        if not keeper_lock(project, uid).is_held():
            stop_tagged(process_tag(uid))


def process_tag(uid: str) -> str:
    """Marks the agent's program and all that it starts."""
    return f"agent-{uid}"


def folder(project: Project, uid: str) -> Path:
    """For the keeper's log, and the last screen."""
    return project.state_dir / FOLDER / uid


def exists(project: Project, uid: str) -> bool:
    return bool(project.store.query("SELECT 1 FROM conversations WHERE worktree = ?", (uid,)))


def without_worktree(project: Project) -> set[str]:
    rows = project.store.query(
        "SELECT worktree FROM conversations WHERE worktree NOT IN (SELECT uid FROM worktrees)"
    )
    return {row[0] for row in rows}


def forget(project: Project, uid: str) -> None:
    project.store.execute("DELETE FROM conversations WHERE worktree = ?", (uid,))


def hand_over(project: Project, former_uid: str, worktree: Worktree) -> None:
    """Give a restored worktree the conversation of the removed one that it was."""
    project.store.execute(
        "UPDATE conversations SET worktree = :new WHERE worktree = :old"
        " AND :old NOT IN (SELECT uid FROM worktrees)",
        {"new": worktree.uid, "old": former_uid},
    )


def note_move(project: Project, uid: str, former: Path) -> None:
    """Its next prompt then tells the agent, whose history is full of paths into that folder."""
    project.store.execute(
        "UPDATE conversations SET moved_from = ? WHERE worktree = ? AND id IS NOT NULL"
        " AND moved_from = ''",
        (str(former), uid),
    )


def enqueue(project: Project, uid: str, text: str, *, literal: bool) -> None:
    project.store.insert("queued_prompts", {"worktree": uid, "text": text, "literal": literal})


def next_prompt(project: Project, uid: str) -> Prompt | None:
    """It stays in the queue until `dequeue`, so that a kill cannot lose it."""
    rows = project.store.query(
        "SELECT q.id, text, literal, moved_from FROM queued_prompts q JOIN conversations"
        " USING (worktree) WHERE worktree = ? ORDER BY q.id LIMIT 1",
        (uid,),
    )
    return Prompt(*rows[0]) if rows else None


def dequeue(project: Project, prompt: Prompt) -> None:
    if prompt.moved_from:
        project.store.execute(
            "UPDATE conversations SET moved_from = ''"
            " WHERE worktree = (SELECT worktree FROM queued_prompts WHERE id = ?)",
            (prompt.id,),
        )
    project.store.execute("DELETE FROM queued_prompts WHERE id = ?", (prompt.id,))


def storable(text: str) -> str:
    """An agent's JSON can hold half of a surrogate pair, which SQLite refuses."""
    return text.encode(errors="replace").decode()
