"""A workflow's phases, in order. Resuming is doing it all again: finished parts are passed over."""

from collections.abc import Sequence
from dataclasses import replace

from ramet.jobs.model import DEAD_LETTERS, SUCCESSFUL
from ramet.workflow.engine.context import RunContext, RunStopped
from ramet.workflow.engine.mapping import map_results, run_map
from ramet.workflow.engine.sequence import run_sequence
from ramet.workflow.engine.uncommitted import commit_items
from ramet.workflow.engine.workspace import Workspace
from ramet.workflow.format.models import MAX_PARALLEL, MapSpec, Phase
from ramet.workflow.format.step import Step


def run_phases(ctx: RunContext, workspace: Workspace) -> None:
    """Everything up to the merge. Raises RametError where the run cannot go on."""
    if ctx.workflow.map:
        _map_reduce(ctx, workspace, ctx.workflow.map)
        return
    for index, argument in enumerate(ctx.options.args or [None]):
        workspace.use_argument(argument)
        if ctx.notes.items_loaded:
            _as_job(ctx, workspace, index)
        else:
            _iterate(ctx, workspace, index)


def run_phase(
    ctx: RunContext,
    workspace: Workspace,
    phase: str,
    steps: Sequence[Step],
    *,
    timeout: float | None = None,
    bookmark: str | None = None,
    title: str | None = None,
) -> None:
    """Run steps in the run's own worktree. `title` names them in messages and log files."""
    mark, title = ctx.bookmark(bookmark or phase), title or phase
    if (position := mark.read()).finished >= len(steps):
        workspace.context.variables.update(position.variables)
        return
    with ctx.phase(phase) as span, ctx.working(phase, title) as listener:
        context = replace(
            workspace.context.within(timeout),
            project=ctx.project.relayed(listener),
            remaining_cost=ctx.remaining_cost,
        )
        verdict = run_sequence(steps, context, mark, title.replace(" ", "-"))
        span["error.type"] = "failed" if verdict.status == "failed" else None
    if verdict.status == "stopped":
        raise ctx.stopped()
    if verdict.status == "failed":
        log = f"Its log is {ctx.log_dir / verdict.log}" if verdict.log else None
        raise RunStopped("failed", str(verdict.error), log)


def _as_job(ctx: RunContext, workspace: Workspace, index: int) -> None:
    """For attempts and repairs, the steps for one input are a job, as a map's item is."""
    steps = Phase.model_construct(steps=ctx.workflow.steps)
    spec = MapSpec.model_construct(input="", agent_template=steps, max_parallel=MAX_PARALLEL)
    workspace.context.variables["ITERATION"] = 1
    ctx.journal.requeue(DEAD_LETTERS)  # A failure stopped the run, so this is a `resume`.
    with ctx.phase("steps"):
        item = run_map(ctx, workspace, spec, only=index)[index]
    if item.status not in SUCCESSFUL:
        raise RunStopped("failed", str(item.error))


def _iterate(ctx: RunContext, workspace: Workspace, index: int) -> None:
    """Repeat the steps for one input, until an iteration makes no commit."""
    options, starts = ctx.options, ctx.notes.iteration_starts
    for iteration in range(1, options.iterations + 1):
        name = f"steps-{index}-{iteration}"
        if options.iterations > 1 and name not in starts:
            head = workspace.worktree.git.head()
            if head == starts.get(f"steps-{index}-{iteration - 1}"):
                ctx.say(f"Iteration {iteration - 1} made no commit, so it was the last.")
                return
            starts[name] = head
            ctx.journal.save_notes(ctx.notes)
        title = f"input {index + 1} " if len(options.args) > 1 else ""
        title += f"iteration {iteration} " if options.iterations > 1 else ""
        workspace.context.variables["ITERATION"] = iteration
        run_phase(ctx, workspace, "steps", ctx.workflow.steps, bookmark=name, title=f"{title}step")


def _map_reduce(ctx: RunContext, workspace: Workspace, spec: MapSpec) -> None:
    setup, reduce = ctx.workflow.setup, ctx.workflow.reduce
    workspace.use_argument(next(iter(ctx.options.args), None))
    run_phase(ctx, workspace, "setup", setup.steps, timeout=setup.timeout)
    with ctx.phase("map"):
        items = run_map(ctx, workspace, spec)
        if ctx.options.commit and commit_items(ctx, workspace, items):
            items = run_map(ctx, workspace, spec)
    if not items:
        ctx.say("The map has no items" + (", so reduce is skipped." if reduce.steps else "."))
        return
    successful = sum(item.status in SUCCESSFUL for item in items)
    workspace.context.variables["map"] = {
        "total": len(items),
        "successful": successful,
        "failed": len(items) - successful,
        "results": map_results(ctx, items) if reduce.steps else [],
    }
    # Reduce must see every item's work, so it starts afresh when a retry has added some.
    bookmark = f"reduce-{successful}" + (f"-{ctx.notes.committed}" if ctx.notes.committed else "")
    run_phase(ctx, workspace, "reduce", reduce.steps, timeout=reduce.timeout, bookmark=bookmark)
