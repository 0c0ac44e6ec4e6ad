"""What a person must know when a run stops: what failed, what was set aside, and what to do."""

import json
import re
from pathlib import Path

from ramet.jobs.model import DEAD_LETTERS
from ramet.project import Project
from ramet.text import count, some
from ramet.workflow.runs import Item, Run, run_items

_LINES, _LINES_PER_ITEM = 15, 5


def summary(project: Project, run: Run, most: int = 10) -> list[str]:
    """`most` limits how many items are described."""
    items = run_items(project, run)
    lines = []
    if items:
        counts = run.items
        parts = {
            "collected": sum(item.status == "landed" for item in items),
            "changed nothing": sum(item.status == "empty" for item in items),
            "not landed": counts.not_landed,
            "failed": counts.failed,
            "held back" if run.status == "partial" else "unfinished": counts.total - counts.done,
        }
        told = ", ".join(f"{number} {what}" for what, number in parts.items() if number)
        lines.append(f"{count(counts.total, 'item')}: {told}.")
    notable = [item for item in items if item.error or item.leftovers or item.snapshot]
    notable.sort(key=lambda item: not item.error)
    for item in notable[:most]:
        lines.append(f"  {item.label} ({item.id}): {describe_remains(item)}")
        lines += (f"  {line}" for line in _gate_output(item.error, _LINES_PER_ITEM))
    if len(notable) > most:
        lines.append(f"  and {len(notable) - most} more; see: ramet runs show {run.id}")
    waiting = [item.label for item in items if item.status == "pending"]
    if waiting and run.status == "partial":
        lines.append(f"  Held back, since what they need was not collected: {some(waiting, most)}")
    if run.usage:
        lines.append(f"Agents used {run.usage.describe()}.")
    lines += (f"Warning: {text}" for text in _warnings(project, run))
    if run.error:
        lines += _gate_output(run.error, _LINES)
        lines.append(f"{'Error: ' * (run.status == 'failed')}{run.error}")
    if run.hint:
        lines.append(f"Hint: {run.hint}")
    if run.error and run.worktree and run.worktree.exists():
        lines.append(f"The worktree is kept at {run.worktree}")
        lines.append(f"To drop it: ramet discard {run.worktree_name}")
        if run.phase != "merge" and run.tip not in (None, run.base):
            lines.append(f"To land what it has so far: ramet merge {run.worktree_name}")
    if run.error or run.status == "interrupted":
        lines.append(f"To go on: ramet resume {run.id}")
    if run.ending != "discarded" and any(item.status in DEAD_LETTERS for item in items):
        lines.append(f"To run the failed items again: ramet resume {run.id} --retry-failed")
    if run.ending != "discarded" and run.items.not_landed:
        lines.append(f"To commit and collect what was left: ramet resume {run.id} --commit")
    return lines


def _warnings(project: Project, run: Run) -> list[str]:
    [(stored,)] = project.store.query("SELECT notes FROM runs WHERE id = ?", (run.id,))
    notes = json.loads(stored)
    holds = (hold for hold in notes.get("holds", ()) if hold not in (run.error or ""))
    return list(filter(None, (notes.get("warning"), *holds)))


def _gate_output(error: str | None, most: int) -> list[str]:
    """The end of the gate's log, if the error names one."""
    named = re.search(r" Output: (.*/gate-[^/]*\.log)$", error or "")
    if not named:
        return []
    from ramet.landing.gate import excerpt

    return excerpt(Path(named[1]), most)


def describe_remains(item: Item) -> str:
    """Why an item did not land, and where its work is."""
    parts = [item.error.removesuffix(".") + "."] if item.error else []
    if item.status == "uncommitted":
        parts.append("Not landed: it made no commit.")
    if item.leftovers:
        parts.append(f"It left {some(item.leftovers)}.")
    if item.snapshot and not parts:
        parts.append("It left commits that are not in its result, or a git operation unfinished.")
    if item.snapshot:
        parts.append(f"To get its work: ramet restore {item.snapshot}")
    return " ".join(parts)
