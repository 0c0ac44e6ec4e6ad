"""The tools that change nothing."""

from typing import Annotated

from pydantic import Field

from ramet.mcp import results
from ramet.mcp.calls import Call, WorktreePath
from ramet.service import status
from ramet.service.merge import forecast
from ramet.service.project import Worktree, list_worktrees
from ramet.text import count, some

# Clients refuse results of more than about 25,000 tokens.
LONGEST_DIFF = 60_000
_DETACHED = "unknown"


def worktree_list(call: Call, include_status: bool = False) -> results.Listing:
    """List the main checkout and all worktrees of this repository."""
    project = call.project
    worktrees = [it for it in list_worktrees(project, all=True) if it.kind != "worker"]
    counts: list[results.Counts | None] = [None] * len(worktrees)
    if include_status:
        comparable = [status.comparable(project, worktree) for worktree in worktrees]
        counts = [_counts(found) for found in status.statuses(project, comparable)]
    return results.Listing(
        worktrees=[
            results.Listed(
                name=worktree.name,
                path=str(worktree.path),
                branch=worktree.branch or _DETACHED,
                is_main=worktree.path == project.repo.main_checkout,
                managed=worktree.kind != "foreign",
                exists=worktree.path.is_dir(),
                commit=worktree.head,
                locked=worktree.locked,
                lock_reason=worktree.lock_reason,
                status=counted,
            )
            for worktree, counted in zip(worktrees, counts, strict=True)
        ]
    )


def worktree_status(call: Call, worktree_path: WorktreePath) -> results.Status:
    """Count a worktree's uncommitted changes, and its commits ahead of and behind its target."""
    worktree = status.comparable(call.project, call.worktree(worktree_path, foreign=True))
    [found] = status.statuses(call.project, [worktree])
    return results.Status(
        worktree_path=str(worktree.path),
        branch=worktree.branch or _DETACHED,
        is_main=worktree.path == call.project.repo.main_checkout,
        exists=worktree.path.is_dir(),
        status=_counts(found),
        summary=_summary(worktree, found),
    )


def worktree_diff(
    call: Call,
    worktree_path: WorktreePath,
    stat: Annotated[bool, Field(description="Only list the files and their line counts.")] = False,
    turn: Annotated[bool, Field(description="Only what its agent's last turn changed.")] = False,
) -> results.Diff:
    """Show all that a worktree changed, uncommitted and untracked files included."""
    worktree = status.comparable(call.project, call.worktree(worktree_path, foreign=True))
    diff = status.diff(call.project, worktree, stat=stat, turn=turn).decode(errors="replace")
    return results.Diff(
        worktree_path=str(worktree.path),
        diff=diff[:LONGEST_DIFF],
        truncated=len(diff) > LONGEST_DIFF,
    )


def worktree_conflicts(call: Call) -> results.Conflicts:
    """Forecast which worktrees would conflict with each other or with their target branch."""
    found = forecast(call.project)
    collisions = [results.Collision(**collision) for collision in found.to_list()]
    return results.Conflicts(conflicts=collisions, order=found.order)


def _counts(found: status.Status) -> results.Counts | None:
    if found.error:
        return None
    return results.Counts(
        uncommitted_changes=len({*found.staged, *found.modified}),
        untracked_files=len(found.untracked),
        ahead=found.ahead,
        behind=found.behind,
    )


def _summary(worktree: Worktree, found: status.Status) -> list[str]:
    if found.error:
        return [f"It cannot be read: {found.error}"]
    changed, target = sorted({*found.staged, *found.modified}), worktree.target or "its base"
    facts = [
        (not found.dirty, "Worktree is clean."),
        (changed, f"{count(len(changed), 'uncommitted change')}: {some(changed)}"),
        (
            found.untracked,
            f"{count(len(found.untracked), 'untracked file')}: {some(found.untracked)}",
        ),
        (found.ahead, f"{count(found.ahead, 'commit')} ahead of {target}."),
        (found.behind, f"{count(found.behind, 'commit')} behind {target}."),
        (found.merged, f"Merged into {target}."),
        (found.conflicts, f"Would conflict with {target} in {some(found.conflicts)}."),
        (found.operation, f"A {found.operation} is under way."),
        (worktree.locked, f"Locked: {worktree.lock_reason or 'no reason given'}"),
    ]
    return [line for holds, line in facts if holds]
