"""`ramet runs`, and Prodigy's names for it: `sessions` and `dlq`."""

import codecs
import io
import os
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ramet.cli.attempts import attempt_table
from ramet.cli.invocation import PATH_KEY, Invocation, command, examples_epilog, path_option, say
from ramet.cli.table import table
from ramet.errors import InvalidInput, NotFound
from ramet.text import (
    count,
    for_terminal,
    format_duration,
    parse_duration,
    printable,
    some,
    with_colours_reset,
)

if TYPE_CHECKING:
    from ramet.service.runs import Item, Run, StepRecord, Usage

_COLOURS = {
    **dict.fromkeys(("completed", "landed", "ok"), "green"),
    **dict.fromkeys(("failed", "conflict", "rejected"), "red"),
    **dict.fromkeys(("partial", "paused", "interrupted", "cancelled", "uncommitted"), "yellow"),
    "running": "cyan",
}
_LARGEST_PAGED = 16 << 20
_CANCEL_SECONDS = 30


@click.group(
    "runs",
    invoke_without_command=True,
    epilog=examples_epilog("ramet runs", "ramet runs logs 3fa85f64 -f"),
)
@path_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.pass_context
def runs(context: click.Context, as_json: bool) -> None:
    """List, inspect, follow and cancel runs."""
    if context.invoked_subcommand is None:
        _list(Invocation(context.meta.get(PATH_KEY, Path()), as_json))
    elif as_json:
        context.default_map = {context.invoked_subcommand: {"as_json": True}}


@command("ls", "ramet runs ls --json", group=runs)
def list_command(call: Invocation) -> None:
    """List the runs, newest first."""
    _list(call)


@command("show", "ramet runs show 3fa85f64", group=runs)
@click.argument("reference", metavar="[RUN]", required=False)
def show(call: Invocation, reference: str | None) -> None:
    """Show a run's steps and items, with their times, costs and errors.

    Without RUN, it shows the latest.
    """
    from ramet.service import runs as service

    project = call.project
    run = service.get_run(call.project, reference)
    steps, items = service.run_steps(project, run), service.run_items(project, run)
    facts = {
        "Run": f"{run.id} ({run.name})",
        "Status": run.status + (f", {run.ending}" if run.ending else f" in {run.phase or 'start'}"),
        "Worktree": run.worktree if run.worktree and run.worktree.exists() else None,
        "Branch": f"{run.branch} → {run.target or 'no branch'}" if run.branch else None,
        "Logs": service.log_directory(project, run.id),
    }
    parts = ["\n".join(f"{k + ':':<10}{printable(str(v))}" for k, v in facts.items() if v)]
    own = [step for step in steps if step.item is None]
    rows = [
        (f"{it.phase} {it.number}", it.status, _took(it), _cost(it.usage), it.label) for it in own
    ]
    if rows:
        parts.append(table(("STEP", "STATUS", "TIME", "COST", "WHAT"), rows, _COLOURS))
    if items:
        parts.append(_item_table(items))
    if run.attempts:
        parts.append(attempt_table(run.attempts, {it.number: it.label for it in items}))
    parts.append("\n".join(service.summary(project, run, most=len(items))))
    details = {
        "logs": str(facts["Logs"]),
        "steps": [step.to_dict() for step in steps],
        "item_details": [item.to_dict() for item in items],
    }
    call.result(run.to_dict() | details, "\n\n".join(filter(None, parts)))


@command("logs", "ramet runs logs 3fa85f64 -f", "ramet runs logs 3fa85f64 item_7", group=runs)
@click.argument("reference", metavar="[RUN]", required=False)
@click.argument("part", metavar="[LOG]", required=False)
@click.option("-f", "--follow", is_flag=True, help="Go on printing until the run ends.")
def logs(call: Invocation, reference: str | None, part: str | None, follow: bool) -> None:
    """Print a run's logs, or just those of one item or step.

    Without RUN, it prints those of the latest.
    """
    from ramet.service import runs as service

    if follow and call.as_json:
        raise InvalidInput("--follow prints text, not JSON.", "Leave one of them out.")
    run = service.get_run(call.project, reference)
    if not (files := service.select_logs(call.project, run, part)) and not follow:
        raise NotFound(f"The run has no log '{printable(part or '')}'.", "Leave the name out.")
    if call.as_json:
        call.result([{"name": name, "path": str(path)} for name, path in files.items()])
        return
    paged = not follow and call.interactive and sys.stdout.isatty()
    paged = paged and sum(path.stat().st_size for path in files.values()) <= _LARGEST_PAGED
    page = io.BytesIO()
    out, heading, at_line_start = page if paged else sys.stdout.buffer, None, True
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    for name, chunk in service.stream_logs(call.project, run, part, follow):
        if name != heading:
            out.write(b"\n" * (not at_line_start) + f"==> {printable(name)} <==\n".encode())
        heading, at_line_start = name, chunk.endswith(b"\n")
        text = for_terminal(decoder.decode(chunk))
        out.write(os.fsencode(with_colours_reset(text) if out.isatty() else text))
        out.flush()
    call.result(None, os.fsdecode(page.getvalue()))


@command("cancel", "ramet runs cancel 3fa85f64", group=runs)
@click.argument("reference", metavar="RUN")
def cancel(call: Invocation, reference: str) -> int:
    """Stop a run and its steps. It can be resumed."""
    from ramet.service import runs as service

    run = service.cancel_run(
        call.project, service.get_run(call.project, reference), _CANCEL_SECONDS
    )
    if run.status == "running":
        call.result(run.to_dict(), f"Run {run.id} has been asked to stop, but has not yet.")
        return 1
    call.result(run.to_dict(), f"Run {run.id} is {run.status}.")
    return 0


@command("clean", "ramet runs clean --older-than 30d", group=runs)
@click.option(
    "--older-than", metavar="AGE", default="0", help="Only runs that ended this long ago."
)
@click.option("--dry-run", is_flag=True, help="Only say which.")
def clean(call: Invocation, older_than: str, dry_run: bool) -> None:
    """Delete the records and logs of runs whose worktree is gone."""
    from ramet.service import runs as service

    gone = service.forget_runs(call.project, older_than=parse_duration(older_than), dry_run=dry_run)
    verb, ids = "Would delete" if dry_run else "Deleted", [run.id for run in gone]
    call.result(ids, f"{verb} {count(len(ids), 'run')}{': ' * bool(ids)}{some(ids)}.")


sessions = runs


@click.group("dlq", epilog=examples_epilog("ramet dlq list", "ramet dlq retry 3fa85f64"))
@path_option
def dlq() -> None:
    """Failed items. `ramet runs show` and `ramet resume --retry-failed` do the same."""


@command("list", "ramet dlq list 3fa85f64", group=dlq)
@click.argument("reference", metavar="[RUN]", required=False)
@click.option("--job-id", hidden=True)
def dead_list(call: Invocation, reference: str | None, job_id: str | None) -> None:
    """List the failed items of one run, or of all."""
    from ramet.service import runs as service

    found = service.failed_items(call.project, reference or job_id)
    rows = [(run.id, it.id, it.label, it.status, it.error or "") for run, it in found]
    if not rows and not call.as_json:
        say("No item has failed.")
    call.result(
        [{"run": run.id, **item.to_dict()} for run, item in found],
        table(("RUN", "ID", "ITEM", "STATUS", "ERROR"), rows, _COLOURS) if rows else None,
    )


@command("inspect", "ramet dlq inspect item_3 --job-id 3fa85f64", group=dlq)
@click.argument("name", metavar="ITEM")
@click.option("--job-id", metavar="RUN", help="By default the latest run in which it failed.")
def dead_inspect(call: Invocation, name: str, job_id: str | None) -> None:
    """Show why an item failed, and where its work is."""
    from ramet.service import runs as service

    for run, item in service.failed_items(call.project, job_id):
        if name in (item.id, item.label):
            lines = [_item_table([item]), service.describe_remains(item), item.output or ""]
            lines.append(f"Its logs: ramet runs logs {run.id} {item.id}")
            call.result({"run": run.id, **item.to_dict()}, "\n".join(filter(None, lines)))
            return
    raise NotFound(f"No failed item is named '{printable(name)}'.", "See: ramet dlq list")


@command("retry", "ramet dlq retry 3fa85f64 -y", group=dlq)
@click.argument("reference", metavar="[RUN]", required=False)
@click.option("-y", "--yes", is_flag=True, help="Merge the result without asking.")
@click.option("--parallel", "--max-parallel", type=int, metavar="N", help="Run N items at once.")
def dead_retry(call: Invocation, reference: str | None, yes: bool, parallel: int | None) -> int:
    """Run a run's failed items again."""
    from ramet.cli.commands.run import resume_with

    return resume_with(call, reference, yes=yes, retry_failed=True, parallel=parallel)


def _alias(group: click.Group, name: str, original: click.Command) -> None:
    group.add_command(
        click.Command(
            name, callback=original.callback, params=original.params, help=original.help,
            epilog=original.epilog, hidden=True,
        )
    )  # fmt: skip


_alias(runs, "list", list_command)
for _name in ("ls", "analyze", "export", "stats"):
    _alias(dlq, _name, dead_list)
for _name in ("clear", "purge"):
    _alias(dlq, _name, clean)


def _list(call: Invocation) -> None:
    from ramet.service import runs as service

    found = service.list_runs(call.project)
    rows = [
        (
            run.id,
            run.name,
            run.status,
            run.ending or "",
            _items_done(run),
            _cost(run.usage),
            f"{format_duration(time.time() - run.created_at)} ago",
        )
        for run in found
    ]
    if not rows and not call.as_json:
        say("There are no runs yet. Start one with: ramet run FILE")
    header = ("RUN", "WHAT", "STATUS", "RESULT", "ITEMS", "COST", "STARTED")
    text = table(header, rows, _COLOURS, clipped="WHAT") if rows else None
    call.result([run.to_dict() for run in found], text)


def _items_done(run: "Run") -> str:
    items = run.items
    left = f", {items.not_landed} uncommitted" if items.not_landed else ""
    return f"{items.successful - items.not_landed}/{items.total}{left}" if items.total else ""


def _item_table(items: "list[Item]") -> str:
    rows = [
        (it.id, it.status, str(it.attempts), _took(it), _cost(it.usage), it.label) for it in items
    ]
    return table(("ID", "STATUS", "TRIES", "TIME", "COST", "ITEM"), rows, _COLOURS)


def _took(work: "Item | StepRecord") -> str:
    started, finished = work.started_at, work.finished_at
    if started is None or finished is None:
        return ""
    return (
        f"{finished - started:.1f}s"
        if finished - started < 120
        else format_duration(finished - started)
    )


def _cost(usage: "Usage") -> str:
    return usage.describe() if usage else ""
