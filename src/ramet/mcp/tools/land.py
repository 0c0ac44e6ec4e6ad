"""Landing a worktree, removing it, and bringing it back."""

from typing import Annotated, Any

from pydantic import Field

from ramet.errors import RametError
from ramet.mcp import results
from ramet.mcp.calls import Call, Text, WorktreePath
from ramet.service.manage import restore_worktree
from ramet.service.merge import (
    Checked,
    CheckRequest,
    MergeRequest,
    Outcome,
    Strategy,
    check_worktrees,
    gate_of,
    merge_worktrees,
)
from ramet.service.remove import list_snapshots, remove, require_removable
from ramet.text import some

_MOST_SNAPSHOTS = 50
_LOG_TAIL_BYTES = 4000

_Target = Annotated[Text | None, Field(description="Default: the branch that it started from.")]


def worktree_merge(
    call: Call,
    worktree_path: WorktreePath,
    strategy: Annotated[Strategy | None, Field(description="Default: the user's setting.")] = None,
    target_branch: _Target = None,
    gate: Annotated[
        Text | None,
        Field(description="A shell command that must pass too, besides the user's own gate."),
    ] = None,
    commit: Annotated[bool, Field(description="Commit uncommitted changes first.")] = False,
    keep: Annotated[bool, Field(description="Keep the worktree afterwards.")] = False,
    message: Annotated[Text | None, Field(description="For the commits that this makes.")] = None,
) -> results.Merged:
    """Land a worktree's commits on its target branch, if the merged result passes the gate, and
    then remove the worktree. After a conflict or a failing gate, nothing has landed.
    """
    worktree = call.worktree(worktree_path)
    gated = bool(gate_of(call.project, worktree) or gate)
    [outcome] = merge_worktrees(
        call.project,
        MergeRequest(
            [worktree],
            strategy=strategy,
            into=target_branch,
            extra_gate=gate,
            commit=commit,
            keep=keep,
            message=message,
        ),
        cancel=call.cancel,
    )
    return results.Merged(
        worktree_path=str(worktree.path),
        status=outcome.status,
        merged=outcome.status == "landed",
        gated=gated,
        target_branch=outcome.target,
        commit=outcome.commit,
        files=list(outcome.files),
        log=str(outcome.log) if outcome.log else None,
        removed=outcome.removed,
        branch_deleted=outcome.branch_deleted,
        **_verdict(outcome),
    )


def worktree_check(
    call: Call, worktree_path: WorktreePath, target_branch: _Target = None
) -> results.Checked:
    """Run the user's gate, such as the tests, on a worktree as merged with its target, uncommitted
    changes included. Nothing lands. After a pass, merging the same work is instant.
    """
    worktree = call.worktree(worktree_path)
    request = CheckRequest([worktree], into=target_branch)
    [check] = check_worktrees(call.project, request, cancel=call.cancel)
    return results.Checked(
        worktree_path=str(worktree.path),
        status=check.status,
        passed=check.status == "passed",
        reused=check.reused,
        target_branch=check.target,
        files=list(check.files),
        log=str(check.log) if check.log else None,
        **_verdict(check, "check"),
    )


def _verdict(outcome: Outcome | Checked, action: str = "merge") -> dict[str, Any]:
    if outcome.ok:
        return {"messages": [outcome.message]}
    log = outcome.log.read_bytes() if outcome.log and outcome.log.is_file() else b""
    tail = log[-_LOG_TAIL_BYTES:].decode(errors="replace")
    return {
        "success": False,
        "code": f"{action}_{outcome.status}",
        "error": outcome.message,
        "hint": outcome.hint,
        "messages": [f"The log ends:\n{tail}"] if tail else [],
    }


def worktree_cleanup(
    call: Call,
    worktree_path: WorktreePath,
    auto_merge: Annotated[bool, Field(description="Merge it first, through the gate.")] = False,
    target_branch: _Target = None,
    force: Annotated[
        bool, Field(description="Remove uncommitted changes too, if the user's settings allow it.")
    ] = False,
    delete_branch: Annotated[bool, Field(description="Delete its branch if it is merged.")] = True,
) -> results.CleanedUp:
    """Remove a worktree, after a snapshot from which worktree_restore brings it back. Refuses
    uncommitted changes and locks, and keeps an unmerged branch.
    """
    project, worktree = call.project, call.worktree(worktree_path)
    answer = results.CleanedUp(worktree_path=str(worktree.path), branch=worktree.branch)
    if auto_merge:
        # What would stop the removal must stop the merge too.
        require_removable(project, worktree, force=force)
        [outcome] = merge_worktrees(
            project, MergeRequest([worktree], into=target_branch, keep=True), cancel=call.cancel
        )
        answer = answer.model_copy(update=_verdict(outcome))
        answer.merged = outcome.status == "landed"
        if not outcome.ok:
            return answer
    try:
        removal = remove(project, worktree, force=force, keep_branch=not delete_branch)
    except RametError as error:
        return answer.failing(error)
    answer.removed, answer.branch_deleted = True, removal.branch_deleted
    answer.messages.append(f"Removed {worktree.path}.")
    if removal.snapshot:
        if removal.snapshot.files:
            answer.messages.append(f"Saved in a snapshot: {some(removal.snapshot.files)}.")
        answer.next_steps.append(f"To undo this, call worktree_restore with {worktree.name!r}.")
    if worktree.branch and not removal.branch_deleted:
        answer.next_steps.append(f"The branch {worktree.branch} was kept.")
    return answer


def worktree_restore(
    call: Call,
    name: Annotated[
        Text | None, Field(description="A removed worktree's name, or a snapshot's id.")
    ] = None,
) -> results.Restored:
    """Bring back a removed worktree with its commits and files. Without `name`, list the snapshots
    that can be restored, newest first.
    """
    if name is None:
        newest = list_snapshots(call.project)[:_MOST_SNAPSHOTS]
        return results.Restored(snapshots=[results.Snapshot(**it.to_dict()) for it in newest])
    worktree = restore_worktree(call.project, name)
    return results.Restored(worktree_path=str(worktree.path), branch=worktree.branch)
