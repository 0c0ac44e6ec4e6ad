"""`ramet ls`, `status` and `diff`."""

import os
import shlex
import sys
import time
from typing import TYPE_CHECKING

import click

from ramet.cli.arguments import name_or_current
from ramet.cli.invocation import Invocation, command, say
from ramet.cli.table import table
from ramet.text import format_duration, format_size, printable, some

if TYPE_CHECKING:
    from ramet.service.project import Worktree
    from ramet.service.status import Status

_COLOURS = {
    "clean": "green",
    "dirty": "yellow",
    "missing": "red",
    "conflict": "red",
    "install-failed": "red",
    "dirty,install-failed": "red",
    "merged": "cyan",
}


@command("ls", "ramet ls", "ramet ls --all --json")
@click.option("-a", "--all", "everything", is_flag=True, help="Also trees that Ramet did not make.")
@click.option("-d", "--detailed", is_flag=True, help="Also show size, task, target and path.")
def ls(call: Invocation, everything: bool, detailed: bool) -> None:
    """List the worktrees and what each holds."""
    from ramet.service.project import list_worktrees
    from ramet.service.status import statuses

    worktrees = list_worktrees(call.project, all=everything)
    pairs = list(zip(worktrees, statuses(call.project, worktrees), strict=True))
    sizes = {it.path: _size(it) for it in worktrees if detailed}
    rows = [_row(worktree, found, sizes.get(worktree.path)) for worktree, found in pairs]
    if not rows and not call.as_json:
        say("No worktrees yet. Create one with: ramet new NAME")
    call.result(
        [{**it.to_dict(), **found.to_dict(), "bytes": sizes.get(it.path)} for it, found in pairs],
        table(list(rows[0]), [list(row.values()) for row in rows], _COLOURS) if rows else None,
    )


def _size(worktree: "Worktree") -> int:
    from ramet.files import disk_usage

    return disk_usage(worktree.path)


def _row(worktree: "Worktree", found: "Status", size: int | None) -> dict[str, str]:
    """A size is given for the detailed form."""
    standing = "conflict" if found.conflicts else "merged" if found.merged else "-"
    managed = worktree.kind != "foreign"
    row = {
        "NAME": worktree.name,
        "BRANCH": worktree.branch or "(detached)",
        "STATE": _state(worktree, found),
        "AHEAD": str(found.ahead),
        "BEHIND": str(found.behind),
        "LINES": f"+{found.insertions} -{found.deletions}",
        "MERGE": "unmerged" if standing == "-" and found.ahead else standing,
        "LOCK": "locked" if worktree.locked else "-",
        "AGE": format_duration(time.time() - max(found.active_at, worktree.created_at))
        if managed
        else "-",
        "RUN": worktree.run or "-",
    }
    if size is not None:
        row |= {
            "SIZE": format_size(size),
            "TASK": worktree.task or "-",
            "TARGET": worktree.target or "-",
            "PATH": str(worktree.path),
        }
    return row


def _state(worktree: "Worktree", found: "Status") -> str:
    if found.error:
        return "missing" if worktree.prunable else "unreadable"
    states = [
        found.operation or "dirty" * found.dirty,
        "install-failed" * bool(found.failed_installs),
    ]
    return ",".join(filter(None, states)) or "clean"


@command("status", "ramet status fix-login")
@name_or_current
def status(call: Invocation, name: str) -> None:
    """Show one worktree in full; without NAME, the one you are in."""
    from ramet.service.project import find_worktree
    from ramet.service.status import variables, worktree_status

    worktree = find_worktree(call.project, name, foreign=True)
    found = worktree_status(call.project, worktree)
    own = variables(call.project, worktree)
    facts = _row(worktree, found, size := _size(worktree))
    facts |= {
        "LOCK": worktree.lock_reason or facts["LOCK"],
        "PORT": own.get("RAMET_PORT", "-"),
    }
    lines = [
        f"{key.capitalize():<8}{printable(value)}" for key, value in facts.items() if value != "-"
    ]
    if found.failed_installs:
        again = f"To try again: ramet setup {printable(shlex.quote(worktree.name))}"
        lines += ["", f"The install of {some(found.failed_installs)} failed. {again}"]
    for title in ("staged", "modified", "untracked", "conflicts"):
        if paths := getattr(found, title):
            lines += ["", f"{title.capitalize()}:", *(f"  {printable(path)}" for path in paths)]
    call.result(
        {**worktree.to_dict(), **found.to_dict(), "variables": own, "bytes": size}, "\n".join(lines)
    )


@command("diff", "ramet diff fix-login --stat")
@name_or_current
@click.option("--stat", is_flag=True, help="Only list the files and how much they changed.")
def diff(call: Invocation, name: str, stat: bool) -> None:
    """Show all of a worktree's changes, committed or not."""
    from ramet.service.project import find_worktree
    from ramet.service.status import worktree_diff

    worktree = find_worktree(call.project, name, foreign=True)
    patch = worktree_diff(
        call.project, worktree, stat, colour=sys.stdout.isatty() and not call.as_json
    )
    call.result({"id": worktree.id, "diff": patch.decode(errors="replace")}, os.fsdecode(patch))
