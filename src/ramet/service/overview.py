"""What a person who steers agents needs to know beside a worktree's status."""

from typing import NamedTuple

from ramet.agents.catalogue import BUILT_IN
from ramet.landing.forecast import forecast
from ramet.landing.history import Move, moves
from ramet.project import Project
from ramet.worktrees.changes.inventory import take_inventory
from ramet.worktrees.model import Worktree
from ramet.worktrees.registry import list_worktrees

__all__ = ["Move"]


class Comparison(NamedTuple):
    """How one worktree merges. What is left out was not compared, and an empty list is clean."""

    id: str
    name: str
    targets: dict[str, list[str]]
    """The conflicting files for its target branch, and for that branch's upstream."""
    worktrees: dict[str, list[str]]
    """The same for each other worktree, by its id."""


def comparisons(project: Project) -> list[Comparison]:
    found, everyone = forecast(project), list_worktrees(project)
    # The forecast names a worktree by its id where several share its name.
    labels = {it.id: it.id if it.id in found.names else it.name for it in everyone}
    read = [it for it in everyone if labels[it.id] in found.names and not it.prunable]
    branches = project.repo.refs("refs/heads")
    targets = {it.id: it.target for it in read if f"refs/heads/{it.target}" in branches}
    rows = {it.id: Comparison(it.id, it.name, {}, {}) for it in everyone}
    for one in read:
        if target := targets.get(one.id):
            rows[one.id].targets[target] = []
        for other in read:
            if other is not one and (not target or targets.get(other.id) in (None, target)):
                rows[one.id].worktrees[other.id] = []
    ids = {labels[it.id]: it.id for it in read}
    for hit in found.collisions:
        a, b, files = ids.get(hit.a), ids.get(hit.b), hit.files or ["(a renamed folder)"]
        if a and hit.with_target:
            rows[a].targets[hit.b] = files
        elif a and b:
            rows[a].worktrees[b] = rows[b].worktrees[a] = files
    return list(rows.values())


def undoable(project: Project) -> dict[str, Move]:
    """What `undo NAME` would take back, by that name."""
    return {move.name: move for move in reversed(list(moves(project)))}


def not_saved(project: Project, worktree: Worktree) -> list[str]:
    """The folders that a removal deletes without a snapshot, because they can be rebuilt."""
    return sorted(take_inventory(worktree, project.settings.caches).caches)


def agent_names(project: Project) -> list[str]:
    """The default comes first."""
    settings = project.settings
    return list(dict.fromkeys([settings.agent, *settings.agents, *BUILT_IN]))
