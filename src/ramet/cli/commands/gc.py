"""`ramet gc` and `ramet pool`."""

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from ramet.cli.arguments import complete_worktree
from ramet.cli.commands.setup import asker, setup_option, showing_installs
from ramet.cli.invocation import Invocation, command, examples_epilog, path_option, say
from ramet.cli.table import table
from ramet.config.settings import SetupMode
from ramet.files import disk_usage
from ramet.text import count, format_duration, format_size, parse_duration

if TYPE_CHECKING:
    from ramet.service.manage import Collection


def _duration(_: click.Context, __: click.Parameter, value: str | None) -> float | None:
    return None if value is None else parse_duration(value)


older_than_option = click.option(
    "--older-than", metavar="AGE", callback=_duration, help="Remove clean worktrees idle this long."
)
dry_run_option = click.option("--dry-run", is_flag=True, help="Only say what would happen.")


@command("gc", "ramet gc --merged", "ramet gc --older-than 30d --dry-run")
@click.option(
    "--expire", metavar="AGE", callback=_duration, help="Use this age in place of the TTL."
)
@click.option("--merged", is_flag=True, help="Remove clean worktrees that are merged.")
@older_than_option
@click.option("--snapshots", is_flag=True, help="Delete expired snapshots even if they hold work.")
@dry_run_option
def gc(
    call: Invocation,
    expire: float | None,
    merged: bool,
    older_than: float | None,
    snapshots: bool,
    dry_run: bool,
) -> None:
    """Drop stale entries and expired spares, and more on request."""
    from ramet.service.manage import collect

    result = collect(
        call.project,
        expire=expire,
        merged=merged,
        older_than=older_than,
        snapshots=snapshots,
        dry_run=dry_run,
    )
    call.result(result.to_dict(), "\n".join(_summary(result)))


@command("clean", "ramet clean --merged-only")
@click.argument("name", required=False, shell_complete=complete_worktree)
@click.option("-a", "--all", "everything", is_flag=True, help="Remove every clean worktree.")
@click.option("-f", "--force", is_flag=True, help="With NAME: discard it, after a snapshot.")
@click.option("--merged-only", is_flag=True, help="Remove clean worktrees that are merged.")
@older_than_option
@dry_run_option
def clean(
    call: Invocation,
    name: str | None,
    everything: bool,
    force: bool,
    merged_only: bool,
    older_than: float | None,
    dry_run: bool,
) -> None:
    """Prodigy's spelling of `gc` and `rm`."""
    from ramet.cli.commands import rm
    from ramet.service.manage import collect
    from ramet.service.project import find_worktree
    from ramet.service.remove import rehearse_removal

    if name is None:
        age = 0.0 if everything and older_than is None else older_than
        result = collect(call.project, merged=merged_only, older_than=age, dry_run=dry_run)
        call.result(result.to_dict(), "\n".join(_summary(result)))
    elif dry_run:
        worktree = find_worktree(call.project, name)
        rehearse_removal(call.project, worktree, discard=force)
        call.result(worktree.to_dict(), f"Would remove '{worktree.name}'.")
    else:
        rm.remove_and_report(call, name, discard=force)


def _summary(result: "Collection") -> Iterator[str]:
    prune, remove, delete, free = (
        ("Would prune", "Would remove", "Would delete", "Would free")
        if result.dry_run
        else ("Pruned", "Removed", "Deleted", "Freed")
    )
    yield from (f"{prune} '{it.name}': its folder is gone." for it in result.pruned)
    yield from (f"{remove} '{it.name}'." for it in result.removed)
    yield from (f"Kept '{it.name}': {reason}." for it, reason in result.kept)
    if result.spares_deleted:
        yield f"{delete} {count(result.spares_deleted, 'spare')}."
    if result.snapshots_deleted:
        yield f"{delete} {count(len(result.snapshots_deleted), 'snapshot')}."
    if result.logs_deleted:
        yield f"{delete} the logs of {count(len(result.logs_deleted), 'run')}."
    yield f"{free} {format_size(result.freed_bytes)}."
    if result.spares_kept:
        yield f"Keeping {count(result.spares_kept, 'spare')} for reuse; see `ramet pool status`."
    if held := result.to_dict()["snapshots"]["count"]:
        totals = result.to_dict()["snapshots"]
        files = f"{count(totals['files'], 'uncommitted file')} ({format_size(totals['bytes'])})"
        yield f"Holding {count(held, 'snapshot')} with {files}; see `ramet restore`."


@click.group(epilog=examples_epilog("ramet pool fill 4", "ramet pool status"))
@path_option
def pool() -> None:
    """Manage the spare trees that make `new` instant."""


@command("fill", "ramet pool fill 4", "ramet pool fill 2 --setup all", group=pool)
@click.argument("number", metavar="[N]", type=click.IntRange(min=0), default=1)
@setup_option
def fill(call: Invocation, number: int, setup: SetupMode | None) -> None:
    """Check out spares until there are N, and install their dependencies."""
    from ramet.service.manage import fill_pool

    with showing_installs(call) as project:
        fill_pool(project, number, setup, ask=asker(call, "add --setup all"))
    _show_spares(call)


@command("status", "ramet pool status", group=pool)
def status(call: Invocation) -> None:
    """List the spares and their sizes."""
    _show_spares(call)


@command("drain", "ramet pool drain", group=pool)
def drain(call: Invocation) -> None:
    """Delete every spare."""
    from ramet.service.manage import drain_pool

    freed = drain_pool(call.project)
    call.result({"freed_bytes": freed}, f"Freed {format_size(freed)}.")


def _show_spares(call: Invocation) -> None:
    from ramet.service.manage import all_spares

    records: list[dict[str, Any]] = [
        it.to_dict() | {"bytes": disk_usage(it.slot)} for it in all_spares(call.project)
    ]
    rows = [
        (
            it["state"],
            it["head"][:7],
            format_duration(time.time() - it["created_at"]),
            format_size(it["bytes"]),
            it["path"],
        )
        for it in records
    ]
    if not rows and not call.as_json:
        say("There are no spares. A removed worktree becomes one, or run: ramet pool fill")
    call.result(records, table(("STATE", "COMMIT", "AGE", "SIZE", "PATH"), rows) if rows else None)
