"""Keeping a worktree up to date, and taking back a landing or a sync."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field

from ramet.mcp import results
from ramet.mcp.calls import Call, Text
from ramet.service.project import list_worktrees
from ramet.service.sync import Synced, SyncRequest, sync_worktrees
from ramet.service.undo import Undone, undo


def worktree_sync(
    call: Call,
    worktree_path: Annotated[
        Text | None, Field(description="Its path or name. Default: all worktrees.")
    ] = None,
    rebase: Annotated[bool, Field(description="Replay its commits in place of a merge.")] = False,
    fetch: Annotated[bool, Field(description="Fetch the target's remote first.")] = False,
    resolve: Annotated[
        bool, Field(description="Start a conflicting merge in the worktree, for you to finish.")
    ] = False,
    commit: Annotated[bool, Field(description="Commit uncommitted changes first.")] = False,
) -> results.SyncResults:
    """Bring a worktree up to date with its target branch. Uncommitted work stays. After a conflict
    the worktree is as it was, unless `resolve` is set.
    """
    everything = worktree_path is None
    chosen = (
        list_worktrees(call.project) if worktree_path is None else [call.worktree(worktree_path)]
    )
    request = SyncRequest(
        chosen, rebase, fetch, resolve=resolve, skip_unready=everything, commit=commit
    )
    done = sync_worktrees(call.project, request, cancel=call.cancel)
    synced = [results.Synced(**it.to_dict()) for it in done]
    return results.SyncResults(worktrees=synced, **_verdict("sync", done))


def worktree_undo(
    call: Call,
    name: Annotated[
        Text | None, Field(description="A worktree's name. Default: the latest landing or sync.")
    ] = None,
) -> results.UndoResults:
    """Take back a landing with a revert commit that must pass the gate, and bring its worktree
    back; or take back a sync. Pass `name` unless the user means whatever happened last.
    """
    done = undo(call.project, name, cancel=call.cancel)
    undone = [results.Undone(**it.to_dict()) for it in done]
    return results.UndoResults(undone=undone, **_verdict("undo", done))


def _verdict(verb: str, done: Sequence[Synced | Undone]) -> dict[str, Any]:
    verdict: dict[str, Any] = {"messages": [it.message for it in done]}
    if failed := next((it for it in done if not it.ok), None):
        why = {"code": f"{verb}_{failed.status}", "error": failed.message, "hint": failed.hint}
        verdict |= {"success": False, **why}
    return verdict
