"""`ramet sync` and `ramet undo`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ramet.cli.arguments import complete_snapshot, complete_worktree, pick_worktrees
from ramet.cli.invocation import Invocation, command, say
from ramet.config.settings import OnConflict
from ramet.errors import InvalidInput

if TYPE_CHECKING:
    from ramet.service.project import Worktree
    from ramet.service.sync import Synced
    from ramet.service.undo import Undone


@command("sync", "ramet sync --all --fetch", "ramet sync fix-login --rebase")
@click.argument("names", nargs=-1, metavar="[NAME]...", shell_complete=complete_worktree)
@click.option("--all", "everything", is_flag=True, help="Sync every worktree that is ready.")
@click.option("--rebase", is_flag=True, help="Replay its commits on the target.")
@click.option("--fetch", is_flag=True, help="Fetch the targets' remotes first.")
@click.option(
    "--on-conflict",
    type=click.Choice(["keep", "auto", "agent", "auto,agent"]),
    help="Leave it as it is, or have rules or the configured agent resolve the conflict.",
)
@click.option("--resolve", is_flag=True, help="Start a conflicting merge there, for you to finish.")
@click.option("--commit", is_flag=True, help="Commit uncommitted changes first.")
def sync(
    call: Invocation,
    names: tuple[str, ...],
    everything: bool,
    rebase: bool,
    fetch: bool,
    on_conflict: OnConflict | None,
    resolve: bool,
    commit: bool,
) -> int:
    """Bring worktrees up to date with their targets; without NAME, the one you are in.

    Uncommitted work stays. A worktree that would conflict is left exactly as it was, and the
    others go on. `ramet undo` takes a sync back.
    """
    from ramet.service.project import list_worktrees
    from ramet.service.sync import SyncRequest, sync_worktrees

    if names and everything:
        raise InvalidInput("Names and --all exclude each other.", "Leave one out.")
    worktrees = list_worktrees(call.project) if everything else _named(call, names)
    request = SyncRequest(
        worktrees, rebase, fetch, on_conflict, resolve, skip_unready=everything, commit=commit
    )
    results = sync_worktrees(call.project, request)
    if not results:
        say("There are no worktrees to sync.")
    return _report(call, results)


def _named(call: Invocation, names: tuple[str, ...]) -> "list[Worktree]":
    from ramet.service.project import find_worktree, list_worktrees

    project = call.project
    if not names:
        if here := [it for it in list_worktrees(project) if it.path == project.repo.checkout]:
            return here
        names = pick_worktrees(click.get_current_context(), several=True)
    if not names:
        raise InvalidInput("Name the worktrees to sync, or pass --all.", "See them with: ramet ls")
    return [find_worktree(project, name) for name in names]


@command("undo", "ramet undo", "ramet undo fix-login --yes")
@click.argument("name", required=False, shell_complete=complete_snapshot)
@click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
@click.option("--dry-run", is_flag=True, help="Only show what it would do.")
@click.option("--gate", metavar="CMD", help="The revert must pass this, not the configured gate.")
@click.option("--allow-protected", is_flag=True, help="Let it change or delete protected files.")
def undo(
    call: Invocation,
    name: str | None,
    yes: bool,
    dry_run: bool,
    gate: str | None,
    allow_protected: bool,
) -> int:
    """Take back the latest landing or sync, or that of NAME.

    A landing is reverted by a new commit, which goes through the gate, and its worktree comes
    back. The work can then land again, mended or not.
    """
    from ramet.cli.gate_display import showing_gates
    from ramet.service.merge import excerpt
    from ramet.service.undo import UndoRequest, describe, find_moves, undo_moves

    moves = find_moves(call.project, name)
    if dry_run or (call.interactive and not yes):
        plans = [
            {"name": it.name, "kind": it.kind, "message": describe(call.project, it)}
            for it in moves
        ]
        text = "\n".join(plan["message"] for plan in plans)
        if dry_run:
            call.result(plans, text)
            return 0
        say(text)
        if not click.confirm("Go on?", err=True):
            say("Nothing has changed.")
            return 1
    with showing_gates() as listener:
        request = UndoRequest(gate, allow_protected)
        results = undo_moves(call.project.heard_by(listener), moves, request)
    code = _report(call, results)
    for log in filter(None, (result.log for result in results)):
        say("\n".join([*excerpt(Path(log)), f"  Output: {log}"]))
    return code


def _report(call: Invocation, results: "Sequence[Synced | Undone]") -> int:
    done = [result.message for result in results if result.ok]
    call.result([result.to_dict() for result in results], "\n".join(done))
    failed = [result for result in results if not result.ok]
    for result in failed:
        say(result.message + f"\n  Hint: {result.hint}" * bool(result.hint))
    return 1 if failed else 0
