"""The gate's verdict on work as merged with its target, without landing it. No ref moves."""

from typing import NamedTuple

from ramet.landing.gate import Gate
from ramet.landing.model import Candidate, Outcome
from ramet.landing.protect import protection_refusal
from ramet.landing.strategies import Builder, Entry, Tip
from ramet.landing.target import Target
from ramet.project import Project


class Trial(NamedTuple):
    start: Tip
    """The target's tip."""
    merged: Tip | None
    """What the target would become. None after a conflict, or if the work adds nothing."""
    refusal: Outcome | None
    """What a landing would answer in place of landing it. None if it would land."""


def try_landing(
    project: Project, candidate: Candidate, target_ref: str, gate: Gate | None
) -> Trial:
    """Merge in the object store, look at the protected files, and run the gate.

    If the gate fails, it also runs on the target alone, to see which of the two is at fault.
    """
    target, name = Target(project, target_ref), candidate.name
    start = target.tip()
    entry = Entry(0, candidate, Tip(candidate.commit, project.repo.git.tree_of(candidate.commit)))
    merged = Builder(project, target.ref, target.label, "merge").build(start, entry)
    if isinstance(merged, Outcome):
        nothing = merged._replace(status="empty", commit=None)
        return Trial(start, None, nothing if merged.ok else merged)
    refusal = protection_refusal(project, name, candidate.protect, start.commit, merged.commit)
    if refusal or not gate:
        return Trial(start, merged, refusal)
    if (verdict := gate.check(merged.commit, f"{target.label} with {name}")).passed:
        return Trial(start, merged, None)
    if not (alone := gate.check(start.commit, f"{target.label} alone")).passed:
        return Trial(start, merged, alone.blocking(name, target.label)._replace(log=verdict.log))
    behind = not project.repo.is_ancestor(start.commit, candidate.commit)
    return Trial(start, merged, verdict.rejecting(candidate, target.label, behind))
