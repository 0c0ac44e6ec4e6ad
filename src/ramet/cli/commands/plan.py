"""`ramet plan`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click import option

from ramet.cli.commands.run import start
from ramet.cli.invocation import Invocation, command, say
from ramet.cli.run_flags import command_flags, map_flags, run_flags
from ramet.text import count, printable, some

if TYPE_CHECKING:
    from ramet.service.plans import Grouping, PreparedPlan

_TITLE_WIDTH = 60


@command(
    "plan",
    "ramet plan specs/001-login/tasks.md --dry-run",
    "ramet plan TODO.md --gate 'make test' --repairs 2 -y",
)
@click.argument("file", type=click.Path(path_type=Path))
@option(
    "--group", type=click.Choice(["task", "story", "phase"]), default="task",
    help="What one agent gets. By default, one task.",
)  # fmt: skip
@option("--tag", metavar="NAME", help="Which list of a Task Master file to run.")
@command_flags
@run_flags
@map_flags
@option("--dry-run", is_flag=True, help="Draw the graph; create and execute nothing.")
def plan(
    call: Invocation, file: Path, group: "Grouping", tag: str | None, retry: int,
    timeout: float | None, dry_run: bool, **flags: Any,
) -> int:  # fmt: skip
    """Have agents do the open tasks of a plan, each after those that it needs.

    FILE is a Markdown checklist, spec-kit's tasks.md or Task Master's tasks.json. Exits like run.
    """
    from ramet.service.plans import plan_workflow, prepare_plan

    if not os.path.exists(file) and os.path.exists(call.path / file):
        file = call.path / file
    prepared = prepare_plan(file, group, tag)
    workflow = plan_workflow(prepared, retry, timeout)
    for warning in prepared.warnings:
        say(f"Warning: {warning}")
    if dry_run or not prepared.assignments:
        call.result(prepared.to_dict(), _drawing(prepared))
        return 0
    return start(call, workflow, plan=prepared, dry_run=False, **flags)


def _drawing(prepared: "PreparedPlan") -> str:
    tasks, rounds = prepared.plan.tasks, prepared.rounds()
    width = max((len(job.id) for job in prepared.assignments), default=0)
    lines = []
    for number, jobs in enumerate(rounds, 1):
        corners = "─" if len(jobs) == 1 else "┬" + "├" * (len(jobs) - 2) + "└"
        for corner, job in zip(corners, jobs, strict=True):
            title = job.title + f" ({len(job.tasks)} tasks)" * (len(job.tasks) > 1)
            title = title if len(title) <= _TITLE_WIDTH else f"{title[: _TITLE_WIDTH - 1]}…"
            waits = f"  ← {some(job.needs, 4)}" * bool(job.needs)
            waits += f"  (same file as {some(job.after, 4)})" * bool(job.after)
            stem = f"{number:>3} ─" if job is jobs[0] else " " * 5
            lines.append(f"{stem}{corner}─ {printable(f'{job.id:<{width}}  {title}')}{waits}")
    tag = f" in the tag {printable(prepared.plan.tag)}" if prepared.plan.tag else ""
    total = f"{count(len(tasks), 'task')}{tag}, {sum(task.done for task in tasks)} done."
    if not rounds:
        return f"{total} There is nothing to run."
    calls, widest = count(len(prepared.assignments), "job"), max(map(len, rounds))
    pace = f"{calls} in {count(len(rounds), 'round')}; up to {widest} can run at once."
    return "\n".join([*lines, f"{total} {pace}"])
