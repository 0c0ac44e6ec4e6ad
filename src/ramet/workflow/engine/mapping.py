"""The map phase: each item becomes a job, which `jobs/` schedules, runs and collects.

This module gives `jobs/` all that depends on the workflow: the items, the work, the error policy,
and a recorder that writes to the run's journal.
"""

import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing
from itertools import cycle, islice
from typing import Any

from ramet.errors import missing_extra
from ramet.events import ItemsCounted, Listener
from ramet.jobs.choose import Contest, describe_attempt
from ramet.jobs.collect import Collector
from ramet.jobs.model import (
    COLLECTED,
    SUCCESSFUL,
    UNFINISHED,
    Executor,
    Job,
    JobStatus,
    Owner,
    Rival,
    Tally,
)
from ramet.jobs.pool import LocalExecutor
from ramet.jobs.scheduler import Scheduler
from ramet.landing.gate import Gate
from ramet.landing.terms import decide_terms, protected_patterns
from ramet.text import count, some
from ramet.workflow.engine.context import RunContext
from ramet.workflow.engine.item_work import ItemWork
from ramet.workflow.engine.options import attempt_count, first_agent, named_agents, tries_again
from ramet.workflow.engine.plan import tick_on_branch, with_prompt
from ramet.workflow.engine.referee import RunReferee
from ramet.workflow.engine.sequence import calls_agent
from ramet.workflow.engine.workspace import Workspace, find_provisions
from ramet.workflow.format.models import MapSpec
from ramet.workflow.format.options import Retry
from ramet.workflow.items import item_rows, load_items, max_parallel
from ramet.workflow.runs import Item, ItemCounts, find_run, run_items
from ramet.workflow.steps.executor import retry_delay


def run_map(
    ctx: RunContext, workspace: Workspace, spec: MapSpec, only: int | None = None
) -> list[Item]:
    """Run the unfinished items, or `only` the one of that number. Returns all, as they then are."""
    notes, options = ctx.notes, ctx.options
    if notes.provided is None:
        notes.provided = find_provisions(ctx, workspace.worktree)
    if not notes.items_loaded:
        _load(ctx, workspace, spec)
    owner = Owner(
        ctx.project, ctx.id, workspace.worktree, workspace.context.target, ctx.sandbox,
        ctx.directory, ctx.log_dir, ctx.cancel, ctx.say, ctx.remaining_cost,
    )  # fmt: skip
    gate = _item_gate(ctx, workspace)
    chosen = options.on_conflict or spec.on_conflict or ctx.project.settings.on_conflict
    prover = None
    if not gate and chosen.startswith("auto"):
        final = decide_terms(ctx.project, workspace.run_terms()).gate
        prover = workspace.gate(final) if final else None
    collector = Collector(
        owner, gate, chosen, workspace.resolver, follow=_judges_early(ctx), prover=prover,
        protect=protected_patterns(ctx.project, workspace.run_terms()),
        at_end=gate is not None and _judges_at_end(ctx),
    )  # fmt: skip
    jobs = [job for job in ctx.journal.jobs() if only in (None, job.number)]
    if collector.catch_up(ctx.journal.jobs()):
        workspace.install()
    if not (left := sum(job.status in UNFINISHED for job in jobs)):
        return _wrap_up(ctx, workspace)
    collector.open()
    collector.follow_target()
    tries, contest = attempt_count(options), None
    if tries > 1:
        agents = list(islice(cycle([*named_agents(options)] or [None]), tries))
        contest = Contest(owner, collector, RunReferee(ctx, workspace), agents)
    try:
        with closing(_executor(ctx, owner, workspace, spec, left * tries, gate)) as executor:
            each = f", {tries} attempts each" * (tries > 1)
            if only is None:
                what = "Running" if notes.plan else "Mapping"
                number = count(left, "job" if notes.plan else "item")
                ctx.say(f"{what} {number}{each}, {executor.slots} at a time.")
            elif tries > 1:
                ctx.say(f"Making {tries} attempts, {executor.slots} at a time.")
            scheduler = Scheduler(
                owner, jobs, executor, collector, _MapRecorder(ctx), _MapPolicy(ctx, spec),
                repairs=options.repairs, contest=contest,
            )  # fmt: skip
            if not scheduler.run():
                raise ctx.stopped()
    finally:
        moved = collector.catch_up(ctx.journal.jobs())
        current = _wrap_up(ctx, workspace)
    if moved and ctx.workflow.reduce.steps:
        workspace.install()  # Items may have changed a lock file.
    return current


def _load(ctx: RunContext, workspace: Workspace, spec: MapSpec) -> None:
    filtered_out: list[Any] = []
    try:
        values = load_items(spec, workspace.context, filtered_out)
    finally:
        if ctx.cancel.is_set():
            raise ctx.stopped()
    rows = item_rows(spec, values, workspace.context.mask.item, filtered_out)
    ctx.notes.items_loaded = True
    ctx.journal.add_items(rows, ctx.notes)


def _judges_early(ctx: RunContext) -> bool:
    """Whether each job faces the run's gate and the target as it is now, not only the whole."""
    return bool(ctx.notes.plan) or tries_again(ctx.options)


def _judges_at_end(ctx: RunContext) -> bool:
    """Whether the items face the run's gate together, so that only the bad ones fail.

    Not one by one, since they may pass only as a whole, and not if reduce has yet to add to them.
    """
    spec = ctx.workflow.map
    untrusted = "gate" in ctx.project.settings.untrusted and not ctx.options.gate
    plain = spec and not spec.gate and not ctx.workflow.reduce.steps
    return bool(plain) and not untrusted and not _judges_early(ctx)


def _item_gate(ctx: RunContext, workspace: Workspace) -> Gate | None:
    workspace.note_gate()
    command = workspace.map_gate
    if not command and (_judges_early(ctx) or _judges_at_end(ctx)):
        command = decide_terms(ctx.project, workspace.run_terms()).gate
    return workspace.gate(command) if command else None


def _wrap_up(ctx: RunContext, workspace: Workspace) -> list[Item]:
    """Once the run's worktree holds all that was collected."""
    repo, run = ctx.project.repo, find_run(ctx.project, ctx.id)
    if _judges_early(ctx) and run.target and (target := repo.branch_tip(run.target)):
        # What was taken in from the target is not the run's own work.
        shared = repo.merge_base(target, workspace.worktree.git.head())
        if shared and shared != run.base and repo.is_ancestor(run.base, shared):
            ctx.journal.update(base=shared)
    items = run_items(ctx.project, run)
    tick_on_branch(ctx, workspace.worktree, items)
    return items


def _executor(
    ctx: RunContext, owner: Owner, workspace: Workspace, spec: MapSpec, most: int, gate: Gate | None
) -> Executor:
    context, options, notes = workspace.context, ctx.options, ctx.notes
    work = ItemWork(
        spec.steps, spec.item_timeout, dict(context.variables), context.environment, context.target,
        first_agent(options), ctx.sandbox, notes.ecosystems or [], notes.provided or [],
        id_field=spec.id_field, reserved=notes.plan_path,
        gate=context.mask(gate.command) if gate else None,
    )  # fmt: skip
    slots = min(most, options.parallel or max_parallel(spec, context))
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
        items = run_items(ctx.project, find_run(ctx.project, ctx.id)) if ctx.notes.plan else []
        self._titles = {it.number: f"{it.task} {it.value['title']}" for it in items}
        self._collected = [self._titles[it.number] for it in items if it.status in COLLECTED]

    def value(self, job: int) -> Any:
        value = self._ctx.journal.item_value(job)
        return with_prompt(self._ctx.notes, value, self._collected) if self._titles else value

    def rivals(self, job: Job) -> list[Rival]:
        return self._ctx.journal.rivals(job)

    def save_rivals(self, rivals: Sequence[Rival]) -> None:
        self._ctx.journal.save_rivals(rivals)

    def update(self, job: int, status: JobStatus, **fields: Any) -> None:
        self._ctx.journal.update_item(job, status, **fields)

    def listening(self, job: Job) -> AbstractContextManager[Listener]:
        return self._ctx.working("map", job.label, job.number)

    def counted(self, tally: Tally) -> None:
        self._ctx.project.emit(ItemsCounted(dict(tally)))

    def settled(self, job: Job, tally: Tally) -> None:
        counts = ItemCounts.of(tally)
        how = f"{job.status}. {job.error}" if job.error else job.status
        if self._titles and job.status in COLLECTED:
            self._collected.append(self._titles[job.number])
        if job.status == "uncommitted":
            how = f"not landed, since it made no commit of {some(job.leftovers)}"
        elif job.status == "empty":
            how = "done, nothing to land"
        elif job.status == "landed" and _judges_early(self._ctx):
            how = "collected" + f" after {count(job.repairs, 'repair')}" * bool(job.repairs)
        kind = "plan" if self._titles else "map" if self._ctx.workflow.map else "job"
        self._ctx.say(f"[{kind} {counts.done}/{counts.total}] {job.label}: {how}")
        for rival in self.rivals(job) if attempt_count(self._ctx.options) > 1 else ():
            self._ctx.say(f"  {describe_attempt(rival)}")


class _MapPolicy:
    """The workflow's `error_policy`, with `--fail-fast` and `--max-cost`."""

    def __init__(self, ctx: RunContext, spec: MapSpec) -> None:
        self._ctx, self._policy = ctx, ctx.workflow.error_policy
        self._costs_money = calls_agent(spec.steps)
        self._given_up = 0
        skip = self._policy.on_item_failure == "skip"
        self.failed_status: JobStatus = "skipped" if skip else "failed"
        # A task's edits are always committed, so it can only leave ignored files.
        self.uncommitted_status: JobStatus = "empty" if ctx.notes.plan else "uncommitted"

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
