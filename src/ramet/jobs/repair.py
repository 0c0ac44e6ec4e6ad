"""Sending work that the queue has refused back to the agent that wrote it.

1. `repair_of` notes what was refused, with the part of the gate's output that says why.
2. `begin_repair` merges that work with the new tip, in the object store. The result is one commit,
   with markers where files conflict, so that any executor can start an attempt from it.
3. The agent gets `feedback`, and what it changes is committed on top.
4. `end_repair` makes one merge commit of a resolved conflict, so that no markers enter the history.
"""

import re
from pathlib import Path

from ramet import files
from ramet.git.merging import merge_commits
from ramet.jobs.collect import Collector
from ramet.jobs.model import Attempt, Author, Job, Owner, Repair, Result
from ramet.landing.gate import LOG_LIMIT
from ramet.landing.model import Outcome
from ramet.landing.resolve import with_markers
from ramet.project import Project
from ramet.text import some, without_colour

_LAST_LINES, _EARLIER_LINES, _LONGEST_LINE = 100, 60, 400
_TELLING = re.compile(r"error|fail|assert|panic|exception|traceback|^E |✕|✗", re.IGNORECASE)


def repair_of(job: Job, outcome: Outcome) -> Repair:
    gated = outcome.log and outcome.status != "conflict"
    return Repair(str(job.head), outcome.message, telling_output(outcome.log) if gated else "")


def telling_output(log: Path | None) -> str:
    """The end, where tools sum up, and the first lines before that which speak of a failure."""
    text = files.contents(log, 4 * LOG_LIMIT).decode(errors="replace") if log else ""
    lines = [line[:_LONGEST_LINE] for line in without_colour(text).replace("\0", "").splitlines()]
    start, end = lines[:-_LAST_LINES], lines[-_LAST_LINES:]
    if len(start) > _EARLIER_LINES:
        start = [*[line for line in start if _TELLING.search(line)][:_EARLIER_LINES], "[...]"]
    return "\n".join([*start, *end])


def begin_repair(project: Project, job: Job, attempt: Attempt) -> Attempt:
    assert job.repair
    repo, tip, start = project.repo, attempt.base, job.repair.head
    conflicts: list[str] = []
    if not repo.is_ancestor(tip, start):
        merged = merge_commits(repo, tip, start)
        start = repo.commit_tree(merged.tree, [tip, start], f"Merge {job.label}\n")
        conflicts = merged.conflicts
    repair = job.repair._replace(conflicts=conflicts)
    return attempt._replace(base=start, author=job.author or Author(), repair=repair)


def feedback(repair: Repair, directory: Path, gate: str | None) -> str:
    """What the agent is told."""
    parts = [
        f"Your work could not land. {repair.cause}",
        f"It is now in {directory}, merged with the newest work of others. Work only there, and "
        "read files again before you edit them.",
    ]
    if repair.conflicts:
        parts.append(
            f"These files conflict: {some(repair.conflicts, 200)}. Keep what both sides meant to "
            "do, and leave no conflict markers. Your side is the second one in each file, and "
            "HEAD^2 in git."
        )
    if repair.output:
        parts.append(f"The gate{f' (`{gate}`)' if gate else ''} printed:\n\n{repair.output}")
    return "\n\n".join([*parts, "Fix the cause, and do not weaken a test to make it pass."])


def end_repair(
    owner: Owner, collector: Collector, job: Job, attempt: Attempt, result: Result
) -> Result:
    """If conflicts remain, the earlier work is handed in again, and is refused again."""
    assert attempt.repair
    repo, tip, (earlier, _, _, conflicts) = owner.project.repo, str(job.base), attempt.repair
    if result.status != "ok":
        return result._replace(snapshot=result.snapshot or job.snapshot)
    if result.head == tip:  # The agent has thrown its work away, which must not count as done.
        return result._replace(head=earlier, snapshot=job.snapshot)
    if not conflicts:
        return result
    tree = repo.git.tree_of(result.head)
    if result.head == attempt.base or with_markers(repo.git, tree, tip, earlier):
        owner.say(f"{job.label}: Its repair left conflicts in {some(conflicts)}.")
        if result.head != attempt.base:
            tried = job._replace(head=result.head, snapshot=result.snapshot)
            collector.set_aside(tried, "conflict", f"{attempt.name}-repair")
        return result._replace(head=earlier, snapshot=job.snapshot)
    message = f"Merge {job.label}\n\nIts agent resolved conflicts in {some(conflicts, 20)}.\n"
    return result._replace(head=repo.commit_tree(tree, [tip, earlier], message))
