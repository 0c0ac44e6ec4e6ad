"""What a run asked of its landing. That holds whichever command lands its worktree later."""

import json
from typing import NamedTuple

from ramet.project import Project
from ramet.worktrees.model import Worktree


class RunTerms(NamedTuple):
    gate: str | None = None
    """The run's own, from `--gate` or `map.gate`."""
    sandbox: bool = False
    unfinished: bool = False
    """Whether it stopped before its last step."""


def run_terms(project: Project, worktree: Worktree) -> RunTerms:
    if worktree.kind != "run":
        return RunTerms()
    query = "SELECT notes, options, phase FROM runs WHERE id = ?"
    for notes, options, phase in project.store.query(query, (worktree.run,)):
        gate, sandbox = json.loads(notes).get("gate"), json.loads(options)["sandbox"]
        return RunTerms(gate, sandbox, unfinished=phase != "merge")
    return RunTerms()
