"""Claude Code's WorktreeCreate and WorktreeRemove hooks."""

import json
import os
import re
import shlex
from pathlib import Path
from typing import IO, Any

from ramet.errors import InvalidInput
from ramet.service.agent_worktrees import new_for_agent, take_over
from ramet.service.create import NewRequest
from ramet.service.project import Notify, Project, find_worktree, open_project
from ramet.service.remove import remove
from ramet.text import decode, printable, some

_LARGEST_EVENT = 1 << 20
_HINT = "Claude Code calls this command, with its event as a JSON object on standard input."

Event = dict[str, Any]


def read_event(source: IO[bytes]) -> Event:
    try:
        event = json.loads(decode(source.read(_LARGEST_EVENT)))
    except (ValueError, RecursionError):
        event = None
    if not isinstance(event, dict):
        raise InvalidInput("The hook's event is not a JSON object of up to 1 MiB.", _HINT)
    return event


def on_create(event: Event, start: Path, owner_pid: int, notify: Notify) -> Path:
    """Like Claude Code's own worktrees, a name that is used again leads to the same one."""
    name = _text(event, "name")
    project = open_project(_text(event, "cwd") if "cwd" in event else start, notify)
    if existing := take_over(project, name, owner_pid):
        return existing.path
    # A failed install is reported, and the agent still gets its worktree.
    made = new_for_agent(project, NewRequest(name, kind="agent", owner_pid=owner_pid), notify)
    if labels := [it.label for it in made.left_out]:
        notify(f"Not installed: {some(labels)}. To install: ramet setup {shlex.quote(name)}")
    return made.worktree.path


def on_remove(event: Event, notify: Notify) -> None:
    """The user chose to drop the work, so this is `discard`, which `restore` undoes."""
    path = Path(os.path.realpath(_text(event, "worktree_path")))
    if not path.exists():
        return
    # Claude Code starts the hook inside the worktree, which would keep it from being recycled.
    os.chdir("/")
    project = open_project(Project(path).repo.root, notify)
    worktree = find_worktree(project, str(path))
    if worktree.kind != "agent":  # Only `on_create` makes that kind; it also hands out others.
        notify(f"Keeping {printable(worktree.name)}, which Claude Code did not make.")
    elif remove(project, worktree, discard=True).snapshot:
        notify(f"To bring it back: ramet restore {shlex.quote(worktree.name)}")


def _text(event: Event, key: str) -> str:
    value = event.get(key)
    if not isinstance(value, str) or not value.strip() or re.search("[\0\ud800-\udfff]", value):
        raise InvalidInput(f"The hook's event has no usable '{key}'.", _HINT)
    return value
