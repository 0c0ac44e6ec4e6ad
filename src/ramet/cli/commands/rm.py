"""`ramet rm`, `discard` and `restore`."""

import shlex
import time
from typing import TYPE_CHECKING

import click

from ramet.cli.arguments import complete_snapshot, names_argument
from ramet.cli.invocation import Invocation, command, say
from ramet.cli.table import table
from ramet.errors import RametError
from ramet.text import format_duration, format_size, some

if TYPE_CHECKING:
    from ramet.service.remove import Removal


@command("rm", "ramet rm fix-login", "ramet rm a b c")
@names_argument
@click.option("-f", "--force", is_flag=True, help="Go on even if unsaved work cannot be saved.")
def rm(call: Invocation, names: tuple[str, ...], force: bool) -> int:
    """Remove worktrees that have no uncommitted changes.

    A branch goes too if Ramet created it and it is merged. `ramet restore` undoes this.
    """
    return _remove_all(call, names, force=force)


@command("discard", "ramet discard spike")
@names_argument
def discard(call: Invocation, names: tuple[str, ...]) -> int:
    """Save a snapshot of each worktree, then drop it and its branch."""
    return _remove_all(call, names, discard=True)


def _remove_all(call: Invocation, names: tuple[str, ...], **options: bool) -> int:
    """One name gives one JSON object, and several give a list."""
    from ramet.service.project import find_worktree
    from ramet.service.remove import remove_each

    if len(names) == 1:
        remove_and_report(call, names[0], **options)
        return 0
    worktrees = [find_worktree(call.project, name) for name in names]
    results: list[dict[str, object]] = []
    for worktree, outcome in remove_each(call.project, worktrees, **options):
        if isinstance(outcome, RametError):
            say(f"'{worktree.name}' stays. {outcome.message} {outcome.hint or ''}".strip())
            results.append({"name": worktree.name, "error": outcome.to_dict()})
        else:
            _report(call, outcome, worktree.name)
            results.append({**outcome.to_dict(), "name": worktree.name, "error": None})
    call.result(results)
    return int(any(it["error"] for it in results))


def remove_and_report(
    call: Invocation, name: str, *, force: bool = False, discard: bool = False
) -> None:
    from ramet.service.project import find_worktree
    from ramet.service.remove import remove

    found = find_worktree(call.project, name)
    removal = remove(call.project, found, force=force, discard=discard)
    _report(call, removal, name)
    call.result(removal.to_dict())


def _report(call: Invocation, removal: "Removal", name: str) -> None:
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


@command("restore", "ramet restore", 'cd "$(ramet restore spike)"')
@click.argument("name", required=False, shell_complete=complete_snapshot)
def restore(call: Invocation, name: str | None) -> None:
    """Bring back a removed worktree; without NAME, list them.

    NAME may also be a snapshot's id, to get an older one of the same name. `NAME@3` is the
    checkpoint after an agent's third turn, and comes back as a worktree of that name.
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
