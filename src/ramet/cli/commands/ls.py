"""`ramet ls`, `status` and `diff`."""

import os
import shlex
import sys
import time
from typing import TYPE_CHECKING

import click

from ramet.cli.arguments import complete_worktree, name_or_current
from ramet.cli.invocation import Invocation, command, say
from ramet.cli.table import table
from ramet.cli.watch import NO_WORKTREES, Listing, agent_table, watch
from ramet.text import (
    count,
    for_terminal,
    format_duration,
    format_size,
    printable,
    some,
    without_colour,
)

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
    "passed": "green",
    "failed": "red",
    "running": "cyan",
}


@command("ls", "ramet ls", "ramet ls --watch", "ramet ls --all --json")
@click.option("-a", "--all", "everything", is_flag=True, help="Also trees that Ramet did not make.")
@click.option("-d", "--detailed", is_flag=True, help="Also show size, task, target and path.")
@click.option("-w", "--watch", "live", is_flag=True, help="Stay, and ring when an agent needs you.")
def ls(call: Invocation, everything: bool, detailed: bool, live: bool) -> None:
    """List the worktrees, what each holds, and what their agents do."""
    from ramet.service.status import all_agents

    if live:
        watch(call, lambda: _listing(call, everything, detailed))
    listing, agents = _listing(call, everything, detailed), all_agents(call.project)
    if not listing.worktrees and not call.as_json:
        say(NO_WORKTREES)
    tables = filter(None, [listing.text, agent_table(listing.worktrees, agents)])
    call.result(listing.with_agents(agents), "\n\n".join(tables))
    states = {agents[it.uid].state for it in listing.worktrees if it.uid in agents}
    if call.interactive and "waiting" in states:
        say("\nTo answer the agent that has waited longest: ramet attach")
    elif call.interactive and "stopped" in states:
        say("\nA stopped agent goes on with `ramet attach NAME` or `ramet send NAME TEXT`.")
    if call.interactive:
        _mention_halted_runs(call, [it.run for it in listing.worktrees if it.run])


def _mention_halted_runs(call: Invocation, ids: list[str]) -> None:
    """After a reboot, such a run's worktree looks like any other."""
    if not ids:
        return
    from ramet.service.runs import list_runs

    for run in list_runs(call.project):
        if run.id in ids and run.status in ("interrupted", "paused"):
            say(f"The run '{printable(run.name)}' is {run.status}. To go on: ramet resume {run.id}")


def _listing(call: Invocation, everything: bool, detailed: bool) -> Listing:
    from ramet.service.project import list_worktrees
    from ramet.service.status import in_tree_order, latest_checks, parent_of, statuses

    worktrees = list_worktrees(call.project, all=everything)
    pairs = list(zip(worktrees, statuses(call.project, worktrees), strict=True))
    sizes = {it.path: _size(it) for it in worktrees if detailed}
    rows = [_row(worktree, found, sizes.get(worktree.path)) for worktree, found in pairs]
    checks = latest_checks(call.project, worktrees)
    for row, check in zip(rows, checks, strict=True) if any(checks) else ():
        row["CHECK"] = check.state if check else "-"
    facts = [
        {
            "bytes": sizes.get(it.path),
            "check": check and check.to_dict(),
            "parent": parent and parent.name,
        }
        for it, check in zip(worktrees, checks, strict=True)
        for parent in [parent_of(it, worktrees)]
    ]
    by_path = {it.path: row for it, row in zip(worktrees, rows, strict=True)}
    rows = [
        by_path[it.path] | {"NAME": f"{'  ' * (depth - 1)}└ {it.name}" if depth else it.name}
        for it, depth in in_tree_order(worktrees)
    ]
    notes = {_behind(it, found) for it, found in pairs if found.upstream}
    text = _table(rows, detailed) if rows else ""
    return Listing(
        worktrees,
        [
            {**it.to_dict(), **found.to_dict(), **more}
            for (it, found), more in zip(pairs, facts, strict=True)
        ],
        "\n\n".join([text, *sorted(notes)]),
    )


def _table(rows: list[dict[str, str]], detailed: bool) -> str:
    """A pipe gets every column. A person gets those that say something, as far as they fit."""
    brief = sys.stdout.isatty() and not detailed
    empty = [key for key in ("LOCK", "RUN") if brief and all(row[key] == "-" for row in rows)]
    columns = [key for key in rows[0] if key not in empty]
    cells = [[row[key] for key in columns] for row in rows]
    optional = ("BRANCH", "RUN", "AGE", "LINES") if brief else ()
    return table(columns, cells, _COLOURS, optional=optional)


def _behind(worktree: "Worktree", found: "Status") -> str:
    commits = count(found.target_behind, "commit")
    return printable(f"{worktree.target} is {commits} behind {found.upstream}.")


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
    from ramet.service.status import agent_of, latest_checks, variables, worktree_status

    worktree = find_worktree(call.project, name, foreign=True)
    found = worktree_status(call.project, worktree)
    own = variables(call.project, worktree)
    facts = _row(worktree, found, size := _size(worktree))
    facts |= {
        "LOCK": worktree.lock_reason or facts["LOCK"],
        "PORT": own.get("RAMET_PORT", "-"),
    }
    [check] = latest_checks(call.project, [worktree])
    if check:
        outdated = check.state in ("running", "stale")
        facts["CHECK"] = check.state if outdated else f"{check.state}: {check.message}"
    if agent := agent_of(call.project, worktree):
        since = format_duration(time.time() - agent.since)
        queued = f", {agent.queued} queued" if agent.queued else ""
        facts["AGENT"] = f"{agent.name}, {agent.state} for {since}{queued}"
    lines = [
        f"{key.capitalize():<8}{printable(value)}" for key, value in facts.items() if value != "-"
    ]
    if agent and agent.message:
        said = for_terminal(without_colour(agent.message)).splitlines()
        lines += ["", *(f"  {line}" for line in said)]
    if found.upstream:
        lines += ["", _behind(worktree, found)]
    if found.failed_installs:
        again = f"To try again: ramet setup {printable(shlex.quote(worktree.name))}"
        lines += ["", f"The install of {some(found.failed_installs)} failed. {again}"]
    for title in ("staged", "modified", "untracked", "conflicts"):
        if paths := getattr(found, title):
            lines += ["", f"{title.capitalize()}:", *(f"  {printable(path)}" for path in paths)]
    extra = {"variables": own, "bytes": size, "agent": agent and agent.to_dict()}
    extra["check"] = check and check.to_dict()
    call.result({**worktree.to_dict(), **found.to_dict(), **extra}, "\n".join(lines))


@command("diff", "ramet diff fix-login --stat", "ramet diff first-try second-try")
@name_or_current
@click.argument("other", required=False, shell_complete=complete_worktree)
@click.option("--stat", is_flag=True, help="Only list the files and how much they changed.")
@click.option("--turn", is_flag=True, help="Only what its agent's last turn changed.")
def diff(call: Invocation, name: str, other: str | None, stat: bool, turn: bool) -> None:
    """Show all of a worktree's changes, committed or not; or how OTHER differs from it."""
    from ramet.service.project import find_worktree
    from ramet.service.status import diff

    worktree = find_worktree(call.project, name, foreign=True)
    second = None if other is None else find_worktree(call.project, other, foreign=True)
    ids = {"id": worktree.id} | ({"other": second.id} if second else {})
    colour = sys.stdout.isatty() and not call.as_json
    patch = diff(call.project, worktree, second, stat=stat, turn=turn, colour=colour)
    # Into a pipe it must stay a patch that applies.
    text = for_terminal(os.fsdecode(patch)) if sys.stdout.isatty() else os.fsdecode(patch)
    call.result({**ids, "diff": patch.decode(errors="replace")}, text)
