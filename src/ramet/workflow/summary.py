"""What a person must know when a run stops: what failed, what was set aside, and what to do."""

from ramet.jobs.model import DEAD_LETTERS
from ramet.project import Project
from ramet.text import count, some
from ramet.workflow.runs import Item, Run, run_items


def summary(project: Project, run: Run, most: int = 10) -> list[str]:
    """`most` limits how many items are described."""
    items = run_items(project, run)
    lines = []
    if items:
        counts = run.items
        parts = {
            "landed": sum(item.status == "landed" for item in items),
            "changed nothing": sum(item.status == "empty" for item in items),
            "not landed": counts.not_landed,
            "failed": counts.failed,
            "unfinished": counts.total - counts.done,
        }
        told = ", ".join(f"{number} {what}" for what, number in parts.items() if number)
        lines.append(f"{count(counts.total, 'item')}: {told}.")
    notable = [item for item in items if item.error or item.leftovers or item.snapshot]
    notable.sort(key=lambda item: not item.error)
    for item in notable[:most]:
        lines.append(f"  {item.label} ({item.id}): {describe_remains(item)}")
    if len(notable) > most:
        lines.append(f"  and {len(notable) - most} more; see: ramet runs show {run.id}")
    if run.usage:
        lines.append(f"Agents used {run.usage.describe()}.")
    if run.error:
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
    return lines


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
