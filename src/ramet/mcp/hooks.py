"""Claude Code's WorktreeCreate and WorktreeRemove hooks."""

import json
import os
import re
from pathlib import Path
from typing import IO, Any

from ramet.errors import InvalidInput
from ramet.landing.advance import open_project
from ramet.mcp.preparing import start_worktree
from ramet.project import Notify, Project
from ramet.setup.detect.choose import how_to_install
from ramet.text import decode
from ramet.worktrees.registry import find_worktree, list_worktrees, set_owner, shell_word
from ramet.worktrees.remove import remove_and_prune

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


def create(event: Event, start: Path, owner_pid: int, notify: Notify) -> Path:
    """Like Claude Code's own worktrees, a name that is used again leads to the same one."""
    name = _text(event, "name")
    project = open_project(_text(event, "cwd") if "cwd" in event else start, notify)
    for worktree in list_worktrees(project):
        if worktree.name == name and worktree.kind != "run" and not worktree.prunable:
            if worktree.kind == "agent":
                set_owner(project, worktree, owner_pid)
            return worktree.path

    # A failed install is reported, and the agent still gets its worktree.
    prepared = start_worktree(project, name, notify, kind="agent", owner_pid=owner_pid)
    if prepared.waiting:
        notify(how_to_install(prepared.waiting, f"ramet setup {shell_word(name)}"))
    return prepared.worktree.path


def remove(event: Event, notify: Notify) -> None:
    """The user chose to drop the work, so this is `discard`, which `restore` undoes."""
    path = Path(os.path.realpath(_text(event, "worktree_path")))
    if not path.exists():
        return
    # Claude Code starts the hook inside the worktree, which would keep it from being recycled.
    os.chdir("/")
    project = open_project(Project(path).repo.root, notify)
    worktree = find_worktree(project, str(path))
    if remove_and_prune(project, worktree, discard=True).snapshot:
        notify(f"To bring it back: ramet restore {shell_word(worktree.name)}")


def _text(event: Event, key: str) -> str:
    value = event.get(key)
    if not isinstance(value, str) or not value.strip() or re.search("[\0\ud800-\udfff]", value):
        raise InvalidInput(f"The hook's event has no usable '{key}'.", _HINT)
    return value
