"""`ramet rm`, `discard` and `restore`."""

import shlex
import time

import click

from ramet.cli.arguments import complete_snapshot, name_argument
from ramet.cli.invocation import Invocation, command, say
from ramet.cli.table import table
from ramet.text import format_duration, format_size, some


@command("rm", "ramet rm fix-login")
@name_argument
@click.option("-f", "--force", is_flag=True, help="Go on even if unsaved work cannot be saved.")
def rm(call: Invocation, name: str, force: bool) -> None:
    """Remove a worktree that has no uncommitted changes.

    Its branch goes too if Ramet created it and it is merged. `ramet restore` undoes this.
    """
    remove_and_report(call, name, force=force)


@command("discard", "ramet discard spike")
@name_argument
def discard(call: Invocation, name: str) -> None:
    """Save a snapshot, then drop a worktree and its branch."""
    remove_and_report(call, name, discard=True)


def remove_and_report(
    call: Invocation, name: str, *, force: bool = False, discard: bool = False
) -> None:
    from ramet.service.project import find_worktree
    from ramet.service.remove import remove

    found = find_worktree(call.project, name)
    removal = remove(call.project, found, force=force, discard=discard)
    worktree, snapshot = removal.worktree, removal.snapshot
    branch = worktree.own_branch
    say(
        f"Removed '{worktree.name}'"
        + (f" and its branch {branch}." if removal.branch_deleted else ".")
    )
    if worktree.branch and not (removal.branch_deleted and worktree.owns_branch):
        why = "it is not merged" if worktree.owns_branch else "Ramet did not create it"
        say(f"The branch {worktree.branch} stays: {why}.")
    if worktree.prunable:
        say("Its folder was missing. If you moved it, get it back with: ramet repair NEW_PATH")
    if snapshot:
        saved = f"Saved {some(snapshot.files)}. " if snapshot.files else ""
        say(f"{saved}To undo: ramet restore {shlex.quote(name if name != '.' else worktree.name)}")
    if call.project.repo.checkout == worktree.path:
        say(f"You were inside it. Leave with: cd {shlex.quote(str(call.project.repo.root))}")
    call.result(removal.to_dict())


@command("restore", "ramet restore", 'cd "$(ramet restore spike)"')
@click.argument("name", required=False, shell_complete=complete_snapshot)
def restore(call: Invocation, name: str | None) -> None:
    """Bring back a removed worktree; without NAME, list them.

    NAME may also be a snapshot's id, to get an older one of the same name.
    """
    from ramet.service.manage import restore_worktree
    from ramet.service.remove import list_snapshots

    if name is not None:
        worktree = restore_worktree(call.project, name)
        call.result(worktree.to_dict(), str(worktree.path))
        return
    snapshots = list_snapshots(call.project)
    rows = [
        (
            it.name,
            it.id,
            format_duration(time.time() - it.created_at),
            it.reason,
            format_size(it.header["bytes"]),
            some(it.files, 3) or "-",
        )
        for it in snapshots
    ]
    if not rows and not call.as_json:
        say("There is nothing to restore.")
    text = table(("NAME", "ID", "AGE", "WHY", "SIZE", "UNCOMMITTED FILES"), rows) if rows else None
    call.result([snapshot.to_dict() for snapshot in snapshots], text)
