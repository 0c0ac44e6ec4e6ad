"""The map phase: each item becomes a job, which `jobs/` schedules, runs and collects.

This module gives `jobs/` all that depends on the workflow: the items, the work, the error policy,
and a recorder that writes to the run's journal.
"""

import time
from contextlib import AbstractContextManager, closing
from typing import Any

from ramet.errors import missing_extra
from ramet.events import ItemsCounted, Listener
from ramet.jobs.collect import Collector
from ramet.jobs.model import SUCCESSFUL, UNFINISHED, Executor, Job, JobStatus, Owner, Tally
from ramet.jobs.pool import LocalExecutor
from ramet.jobs.scheduler import Scheduler
from ramet.text import count, some
from ramet.workflow.engine.context import RunContext
from ramet.workflow.engine.sequence import ItemWork, calls_agent
from ramet.workflow.engine.workspace import Workspace, find_provisions
from ramet.workflow.format.models import MapSpec
from ramet.workflow.format.options import Retry
from ramet.workflow.items import item_label, load_items, max_parallel
from ramet.workflow.runs import Item, ItemCounts, find_run, run_items, run_refs
from ramet.workflow.steps.executor import retry_delay


def run_map(ctx: RunContext, workspace: Workspace, spec: MapSpec) -> list[Item]:
    """Run the unfinished items, and return all items as they then are."""

    def items() -> list[Item]:
        return run_items(ctx.project, find_run(ctx.project, ctx.id))

    notes = ctx.notes
    if notes.provided is None:
        notes.provided = find_provisions(ctx, workspace.worktree)
    if not notes.items_loaded:
        try:
            values = load_items(spec, workspace.context)
        finally:
            if ctx.cancel.is_set():
                raise ctx.stopped()
        notes.items_loaded = True
        mask = workspace.context.mask
        ctx.journal.add_items(((item_label(mask.data(it)), it) for it in values), notes)
    gate = workspace.gate(workspace.map_gate) if workspace.map_gate else None
    if gate and not (ctx.options.gate or ctx.project.settings.gate):
        notes.gate = workspace.context.mask(gate.command)
        ctx.journal.save_notes(notes)
    owner = Owner(
        ctx.project, ctx.id, workspace.worktree, workspace.context.target, ctx.sandbox,
        run_refs(ctx.id), ctx.directory, ctx.log_dir, ctx.cancel, ctx.say,
        ctx.remaining_cost,
    )  # fmt: skip
    chosen = ctx.options.on_conflict or spec.on_conflict or ctx.project.settings.on_conflict
    collector = Collector(owner, gate, chosen, workspace.resolver)
    jobs = [_as_job(item) for item in items()]
    if collector.catch_up(jobs):
        workspace.install()
    if not (left := sum(job.status in UNFINISHED for job in jobs)):
        return items()
    collector.open()
    try:
        with closing(_executor(ctx, owner, workspace, spec, left)) as executor:
            ctx.say(f"Mapping {count(left, 'item')}, {executor.slots} at a time.")
            recorder, policy = _MapRecorder(ctx), _MapPolicy(ctx, spec)
            if not Scheduler(owner, jobs, executor, collector, recorder, policy).run():
                raise ctx.stopped()
    finally:
        moved = collector.catch_up(map(_as_job, current := items()))
    if moved and ctx.workflow.reduce.steps:
        workspace.install()  # Items may have changed a lock file.
    return current


def _as_job(item: Item) -> Job:
    return Job(**{name: getattr(item, name) for name in Job._fields if name != "needs"})


def _executor(
    ctx: RunContext, owner: Owner, workspace: Workspace, spec: MapSpec, items: int
) -> Executor:
    context, options, notes = workspace.context, ctx.options, ctx.notes
    work = ItemWork(
        spec.steps, spec.item_timeout, dict(context.variables), context.environment, context.target,
        options.agent, ctx.sandbox, notes.ecosystems or [], notes.provided or [],
    )  # fmt: skip
    slots = min(items, options.parallel or max_parallel(spec, context))
    if options.cluster is None:
        return LocalExecutor(owner, work, slots)
    try:
        from ramet.workflow.engine.cluster import cluster_executor
    except ModuleNotFoundError:
        raise missing_extra("cluster", "--cluster") from None
    return cluster_executor(ctx, owner, work, slots, options.cluster)


class _MapRecorder:
    def __init__(self, ctx: RunContext) -> None:
        self._ctx = ctx

    def value(self, job: int) -> Any:
        return self._ctx.journal.item_value(job)

    def update(self, job: int, status: JobStatus, **fields: Any) -> None:
        self._ctx.journal.update_item(job, status, **fields)

    def listening(self, job: Job) -> AbstractContextManager[Listener]:
        return self._ctx.working("map", job.label, job.number)

    def counted(self, tally: Tally) -> None:
        self._ctx.project.emit(ItemsCounted(dict(tally)))

    def settled(self, job: Job, tally: Tally) -> None:
        counts, how = (
            ItemCounts.of(tally),
            f"{job.status}. {job.error}" if job.error else job.status,
        )
        if job.status == "uncommitted":
            how = f"not landed, since it made no commit of {some(job.leftovers)}"
        elif job.status == "empty":
            how = "done, nothing to land"
        self._ctx.say(f"[map {counts.done}/{counts.total}] {job.label}: {how}")


class _MapPolicy:
    """The workflow's `error_policy`, with `--fail-fast` and `--max-cost`."""

    def __init__(self, ctx: RunContext, spec: MapSpec) -> None:
        self._ctx, self._policy = ctx, ctx.workflow.error_policy
        self._costs_money = calls_agent(spec.steps)
        self._given_up = 0
        skip = self._policy.on_item_failure == "skip"
        self.failed_status: JobStatus = "skipped" if skip else "failed"

    def may_start(self) -> bool:
        left = self._ctx.remaining_cost() if self._costs_money else None
        return left is None or left > 0

    def retry_delay(self, failures: int) -> float | None:
        retry = self._policy.retry_config or Retry()
        if self._policy.on_item_failure != "retry" or failures >= retry.attempts:
            return None
        return retry_delay(retry, failures)

    def gave_up(self, tally: Tally) -> str | None:
        self._given_up += 1
        counts = ItemCounts.of(tally)
        rule = self._broken_rule(counts.total)
        return rule and f"The map stopped after {count(counts.failed, 'failed item')} ({rule})."

    def _broken_rule(self, total: int) -> str | None:
        policy = self._policy
        if policy.on_item_failure == "stop":
            return "on_item_failure: stop"
        if not policy.continue_on_failure:
            return "continue_on_failure: false"
        if policy.max_failures is not None and self._given_up >= policy.max_failures:
            return f"max_failures: {policy.max_failures}"
        threshold = policy.failure_threshold
        if threshold is not None and self._given_up / total >= threshold:
            return f"failure_threshold: {threshold:g}"
        return "--fail-fast" if self._ctx.options.fail_fast else None


def map_results(ctx: RunContext, items: list[Item]) -> list[dict[str, Any]]:
    """`${map.results}`, in Prodigy's shape."""
    commits = _commits_by_item(ctx, items)
    results = []
    for item in items:
        seconds = (item.finished_at or time.time()) - (item.started_at or time.time())
        results.append(
            {
                "item_id": item.id,
                "item": ctx.journal.mask.unseal(item.value),
                "status": "Success" if item.status in SUCCESSFUL else {"Failed": item.error},
                "commits": commits.get(item.number, []),
                "duration": {"secs": int(seconds), "nanos": int(seconds % 1 * 1e9)},
                "output": item.output,
                "error": item.error,
            }
        )
    return results


def _commits_by_item(ctx: RunContext, items: list[Item]) -> dict[int, list[str]]:
    """Each landed item's own commits, oldest first, from one walk of the history."""
    landed = [item for item in items if item.status == "landed"]
    git, first = ctx.project.repo.git, ctx.notes.origin
    parents = git.commit_parents(f"^{first}", heads=(str(item.head) for item in landed))
    found: dict[int, list[str]] = {}
    for item in landed:
        chain, commit = found.setdefault(item.number, []), item.head
        while commit and commit != item.base and commit in parents:
            chain.insert(0, commit)
            commit = next(iter(parents[commit]), None)
    return found
