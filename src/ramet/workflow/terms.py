"""What a run asks of whoever lands its work, then or later, and the record of a later landing."""

import json
import math
import re

from ramet.landing.model import RunTerms
from ramet.masking import Masker
from ramet.project import Project
from ramet.workflow.runs import WORKTREE_PREFIX
from ramet.worktrees.conversations import agent_of
from ramet.worktrees.model import Worktree


def run_terms(project: Project, worktree: Worktree) -> RunTerms:
    """Code that an agent wrote in the sandbox is also tested in it."""
    terms, agent = _recorded_terms(project, worktree), agent_of(project, worktree)
    return terms._replace(sandbox=True) if agent and agent.sandbox else terms


def _recorded_terms(project: Project, worktree: Worktree) -> RunTerms:
    """They also hold for the run's worktree or one of its items once that has been restored."""
    named = re.match(rf"{WORKTREE_PREFIX}([0-9a-f]{{8}})(?:-|$)", worktree.name)
    run_id = worktree.run if worktree.kind == "run" else named and named[1]
    query = "SELECT notes, options, phase, workflow, finished_at FROM runs WHERE id = ?"
    for row in project.store.query(query, (run_id,)) if run_id else ():
        notes, options = json.loads(row["notes"]), Masker().unseal(json.loads(row["options"]))
        terms = RunTerms(
            gate=notes.get("gate"),
            gate_replaces=bool(options["gate"]),
            sandbox=options["sandbox"],
            protect=tuple(notes.get("protect", ())),
            allow_protected=options.get("allow_protected", False),
            holds=tuple(notes.get("holds", ())),
        )
        if worktree.kind != "run" and worktree.name != f"{WORKTREE_PREFIX}{run_id}":
            return terms
        # Runs of the first release have no note of their merge steps.
        has_steps = notes.get("merge_steps") or json.loads(row["workflow"] or "{}").get("merge")
        return terms._replace(
            run=run_id,
            squash=options["squash"],
            message=options.get("message"),
            merge_steps=bool(has_steps),
            unfinished=worktree.kind == "run" and row["phase"] != "merge",
            leftovers_until=row["finished_at"] or math.inf,
        )
    return RunTerms()


def record_merged(project: Project, run_id: str, tip: str) -> None:
    project.store.execute("UPDATE runs SET ending = 'merged', tip = ? WHERE id = ?", (tip, run_id))


def record_undone(project: Project, worktree_name: str) -> None:
    """If that worktree was a run's, the run no longer counts as merged."""
    project.store.execute(
        "UPDATE runs SET ending = 'kept' WHERE ? || id = ? AND ending = 'merged'",
        (WORKTREE_PREFIX, worktree_name),
    )
