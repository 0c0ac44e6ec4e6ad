"""Starting and resuming runs.

1. Check all that can refuse the run (`preflight`), so that a refusal leaves nothing behind.
2. Take the run's lock, and hold it to the end. Only one process drives a run, and a run that is
   recorded as running while nobody holds its lock was killed.
3. Write the run's record, or load it. A resume first waits for the git calls of the process that
   drove the run before, because they may still be writing.
4. Make or find the worktree (`workspace`), run the phases, and merge, keep or discard (`finish`).
   A used-up plan pauses the run, or has it wait and then repeat this step, as `resume` would.
5. Record how it ended. A failure is raised only while the run has no worktree. After that it goes
   into the record, so that the run can be resumed.
"""

import math
import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from ramet import telemetry
from ramet.agents.catalogue import check_agent, find_agent
from ramet.agents.results import PlanUsedUp
from ramet.agents.sandbox import require_sandbox
from ramet.errors import (
    InvalidInput,
    NotFound,
    RametError,
    WorktreeConflict,
    from_os_error,
    missing_extra,
)
from ramet.events import RunEnded, RunStarted
from ramet.jobs.model import DEAD_LETTERS, UNFINISHED
from ramet.landing.gate import require_proof
from ramet.landing.protect import matching
from ramet.masking import Masker
from ramet.process.environment import PROCESS_TAG
from ramet.process.tracking import wait_for_tagged
from ramet.project import Project
from ramet.text import format_duration
from ramet.workflow.engine.context import RunContext, RunStopped
from ramet.workflow.engine.finish import CUSTOM_MERGE_WARNING, conclude
from ramet.workflow.engine.journal import (
    Journal,
    Notes,
    first_mask,
    saved_columns,
    saved_options,
    saved_workflow,
)
from ramet.workflow.engine.options import RunOptions, attempt_count, named_agents, tries_again
from ramet.workflow.engine.phases import run_phases
from ramet.workflow.engine.plan import plan_notes, tick_in_place
from ramet.workflow.engine.referee import MOST_ATTEMPTS
from ramet.workflow.engine.workspace import Workspace, find_workspace
from ramet.workflow.format.models import MAX_PARALLEL, Workflow
from ramet.workflow.history import erase_run
from ramet.workflow.items import item_rows
from ramet.workflow.plans.assignments import PreparedPlan
from ramet.workflow.questions import Questions
from ramet.workflow.runs import (
    Ending,
    Run,
    cancel_marker,
    conversation_to_keep,
    dead_letters,
    find_run,
    list_runs,
    run_items,
    run_lock,
)
from ramet.workflow.steps.environment import check_environment
from ramet.workflow.summary import summary
from ramet.worktrees.conversations import WITH_ITS_RUN, record_conversation, set_state, stop_agent
from ramet.worktrees.in_use import require_turn_over
from ramet.worktrees.names import check_name
from ramet.worktrees.recovery import recover
from ramet.worktrees.registry import require_present

MOST_ITERATIONS = 10_000
MOST_REPAIRS = 20
_CANCEL_POLL_SECONDS = 0.1
# For a plan whose reset time has passed in vain, and for one whose agent names no time.
_SHORTEST_WAIT_SECONDS, _BLIND_WAIT_SECONDS = 60, 15 * 60


class StartRequest(NamedTuple):
    workflow: Workflow
    options: RunOptions
    source: Path | None = None
    """The workflow's file."""
    items: Sequence[Any] | None = None
    """Used in place of the map's input."""
    accept: bool = False
    """Merge without asking."""
    plan: PreparedPlan | None = None
    """Its tasks are the items of the workflow, which is `plan_workflow`'s."""


class ResumeRequest(NamedTuple):
    reference: str | None = None
    """By default, the latest unfinished run."""
    retry_failed: bool = False
    reload: bool = False
    """Use the workflow's file as it is now."""
    changes: dict[str, Any] | None = None
    """New values for some of the run's options."""
    param_pairs: Sequence[str] = ()
    accept: bool = False


def start_run(
    project: Project,
    request: StartRequest,
    questions: Questions | None = None,
    cancel: threading.Event | None = None,
) -> Run:
    """Run a workflow to its end. The result tells how it ended, also after Ctrl-C."""
    workflow, options, source, items, accept, plan = request
    name = workflow.name or Path(workflow.source or "workflow").stem
    if plan:
        items = [assignment._asdict() for assignment in plan.assignments]
    elif not workflow.map and tries_again(options):
        items = [f"input {n + 1}" for n in range(len(options.args))] if options.args[1:] else [name]
    repo = project.repo
    preflight(project, workflow, options)
    if not (base := repo.resolve("HEAD", repo.here)):
        raise RametError("This repository has no commits yet.", "Make a first commit.")
    run_id = os.urandom(4).hex()
    journal = Journal(project, run_id, first_mask(workflow))
    about_plan = plan_notes(project, plan.source) if plan else {}
    notes = Notes(base, PROCESS_TAG, items_loaded=items is not None, **about_plan)
    columns = {
        "name": options.name or name,
        "mode": workflow.mode,
        "source": source and str(source.resolve()),
        "target": repo.current_branch(),
        "base": base,
        **saved_columns(workflow, options, notes),
    }
    with run_lock(project, run_id).held():
        with project.store.transaction():
            journal.create(**columns)
            journal.add_items(item_rows(workflow.map, items or ()), notes)
        ctx = RunContext(project, run_id, workflow, options, journal, questions or Questions())
        return _drive(ctx, find_run(project, run_id), accept, cancel)


def resume_run(
    project: Project,
    request: ResumeRequest,
    questions: Questions | None = None,
    cancel: threading.Event | None = None,
) -> Run:
    """Go on with a run. Finished steps and items do not run again."""
    reference, retry_failed, reload, changes, param_pairs, accept = request
    commit = bool(changes and changes.get("commit"))
    run = find_run(project, reference) if reference else _latest(project, retry_failed, commit)
    journal = Journal(project, run.id, Masker())
    with run_lock(project, run.id).held(timeout=0.5) as ours:
        if not ours or run.status == "running" or journal.read("finished_at") != run.finished_at:
            raise WorktreeConflict(
                f"Another process is driving run {run.id}.",
                f"Follow it with: ramet runs logs {run.id} -f",
            )
        notes = Notes(**journal.read("notes"))
        if notes.process != PROCESS_TAG:
            wait_for_tagged(notes.process)
        recover(project)
        retry_failed = retry_failed and bool(dead_letters(project, run))
        if _is_over(project, run) and not (retry_failed or (commit and run.items.not_landed)):
            if run.status not in ("completed", "partial"):
                _record_end(journal, _success(run))
            tick_in_place(project, run, notes)
            project.notify(f"Run {run.id} has already finished.")
            return find_run(project, run.id)
        if workspace := find_workspace(project, run):
            require_present(workspace)
            require_turn_over(project, workspace)
        elif run.ending == "discarded":
            raise RametError(
                f"The worktree of run {run.id} has been removed.",
                f"Bring it back first: ramet restore {run.worktree_name}",
            )
        cancel_marker(project, run.id).unlink(missing_ok=True)
        workflow = saved_workflow(project, run, journal, reload)
        journal.mask = first_mask(workflow)
        lifted = {"max_cost": None} if run.status == "paused" and not notes.plan_used_up else {}
        options = saved_options(journal, workflow, lifted | (changes or {}), param_pairs)
        preflight(project, workflow, options)
        if tries_again(options) and not (workflow.map or notes.items_loaded):
            raise InvalidInput(
                f"Run {run.id} began without --attempts and --repairs, so they cannot be added.",
                "Resume it without them, or start a new run.",
            )
        if workspace:
            stop_agent(project, workspace)  # The run may go on with the same conversation.
            if conversation_to_keep(project, run.id):
                set_state(project, workspace.uid, "stopped", WITH_ITS_RUN)
        notes.process, notes.plan_used_up = PROCESS_TAG, False
        if changes and "setup" in changes:
            notes.ecosystems = None
        with project.store.transaction():
            journal.update(
                status="running", error=None, hint=None, finished_at=None, resets_at=None,
                **saved_columns(workflow, options, notes),
            )  # fmt: skip
            journal.requeue(DEAD_LETTERS if retry_failed else ())
        ctx = RunContext(project, run.id, workflow, options, journal, questions or Questions())
        return _drive(ctx, run, accept, cancel)


def _latest(project: Project, retry_failed: bool, commit: bool) -> Run:
    runs = [run for run in list_runs(project) if run.status != "running"]
    runs = [run for run in runs if run.ending != "discarded"]
    unfinished = [
        run
        for run in runs
        if run.status not in ("completed", "partial")
        or (retry_failed and run.items.failed)
        or (commit and run.items.not_landed)
    ]
    for run in unfinished or [run for run in runs if run.ending == "kept"]:
        return run
    raise NotFound("There is no run to resume.", "List them with: ramet runs")


def _is_over(project: Project, run: Run) -> bool:
    if run.phase != "merge" or run.ending not in ("merged", "empty"):
        return False
    return not any(item.status in UNFINISHED for item in run_items(project, run))


def _success(run: Run) -> dict[str, Any]:
    whole = run.items.successful == run.items.total
    return {"status": "completed" if whole else "partial", "error": None, "hint": None}


def _record_end(journal: Journal, result: dict[str, Any]) -> None:
    result = {**result, "finished_at": time.time()}
    journal.update(RunEnded(**result), **result)


def _drive(ctx: RunContext, run: Run, accept: bool, cancel: threading.Event | None) -> Run:
    project, notes = ctx.project, ctx.notes
    ctx.accept = accept
    about = {
        "ramet.run.id": run.id,
        "ramet.workflow": run.name,
        "langfuse.trace.name": run.name,
        "session.id": run.id,
    }
    with telemetry.continue_trace(notes.trace), telemetry.span("ramet.run", about) as span:
        notes.trace = notes.trace or telemetry.current_trace()
        if ctx.options.gate:
            notes.gate = ctx.journal.mask(ctx.options.gate)
        result: dict[str, Any] = {"status": "interrupted", "error": "It was interrupted."}
        try:
            name = ctx.options.name or run.name
            ctx.journal.update(RunStarted(name), name=name, notes=vars(notes))
            ctx.say(f"{'Resuming run' if run.worktree else 'Run'} {run.id}: {name}")
            ending = _work(ctx, run, accept, cancel)
            if ending in ("merged", "empty"):
                tick_in_place(project, run, notes)
            result = {**_success(find_run(project, run.id)), "ending": ending}
        except KeyboardInterrupt:
            pass
        except (RametError, OSError) as caught:
            error = from_os_error(caught) if isinstance(caught, OSError) else caught
            status = error.status if isinstance(error, RunStopped) else "failed"
            result = {"status": status, "error": error.message, "hint": error.hint}
            if not ctx.journal.read("worktree"):
                erase_run(project, run.id)
                raise
        with suppress(RametError, OSError):  # A step that was stopped has not been looked at.
            ctx.check_shared_state("the run")
            ctx.shared.close()
        _record_end(ctx.journal, result)
        run = find_run(project, run.id)
        _leave_conversation(ctx, run)
        span |= {f"ramet.items.{name}": n for name, n in run.items._asdict().items()}
        span |= {"ramet.run.status": run.status, "ramet.cost_usd": run.usage.cost_usd}
        span["error.type"] = run.status if run.error else None
    for line in summary(project, run):
        ctx.say(line)
    return run


def _work(ctx: RunContext, run: Run, accept: bool, cancel: threading.Event | None) -> Ending:
    while True:
        try:
            with _watching_for_cancel(ctx, cancel), ExitStack() as stack:
                workspace = Workspace(ctx, run, stack)
                run_phases(ctx, workspace)
                if ctx.cancel.is_set():
                    raise ctx.stopped()
                return conclude(ctx, workspace, accept)
        except PlanUsedUp as used_up:
            ctx.journal.update(resets_at=used_up.resets_at)
            if not ctx.options.wait_for_reset:
                raise _paused(ctx, used_up) from None
            ctx.cancel.clear()  # The scheduler set it, to stop the other items.
            with _watching_for_cancel(ctx, cancel):
                _wait_for_reset(ctx, used_up)
            ctx.journal.update(resets_at=None)
            run = find_run(ctx.project, ctx.id)


def _paused(ctx: RunContext, used_up: PlanUsedUp) -> RunStopped:
    ctx.notes.plan_used_up = True
    ctx.journal.save_notes(ctx.notes)
    when = f" It resets at {_moment(used_up.resets_at)}." if used_up.resets_at else ""
    return RunStopped(
        "paused",
        f"The agent's plan is used up.{when} {used_up.message}",
        f"To have it wait and go on by itself: ramet resume {ctx.id} --wait-for-reset --detach",
    )


def _wait_for_reset(ctx: RunContext, used_up: PlanUsedUp) -> None:
    now = time.time()
    until = max(used_up.resets_at or now + _BLIND_WAIT_SECONDS, now + _SHORTEST_WAIT_SECONDS)
    ctx.say(f"{used_up.message}\nThe agent's plan is used up. Waiting until {_moment(until)}.")
    # By the wall clock and in short waits, because timers stand still while a laptop sleeps.
    while (left := until - time.time()) > 0:
        if ctx.cancel.wait(min(left, 30)):
            raise ctx.stopped()


def _moment(seconds: float) -> str:
    clock = time.strftime("%H:%M on %a %d %b", time.localtime(seconds))
    return f"{clock}, in {format_duration(max(0, seconds - time.time()))}"


def _leave_conversation(ctx: RunContext, run: Run) -> None:
    """Let `ramet send` go on with the run's last agent, in the worktree that stays."""
    conversation = conversation_to_keep(ctx.project, run.id)
    if conversation and (worktree := find_workspace(ctx.project, run)):
        record_conversation(
            ctx.project, worktree, conversation.agent, conversation.id, sandbox=ctx.sandbox,
            state="failed" if run.status == "failed" else "stopped" if run.error else "done",
            message=run.error, moved_from=conversation.directory,
        )  # fmt: skip


@contextmanager
def _watching_for_cancel(ctx: RunContext, cancel: threading.Event | None) -> Iterator[None]:
    marker, over = cancel_marker(ctx.project, ctx.id), threading.Event()

    def watch() -> None:
        while not (marker.exists() or (cancel and cancel.is_set())):
            if over.wait(_CANCEL_POLL_SECONDS):
                return
        ctx.cancel.set()

    threading.Thread(target=watch, name="cancel", daemon=True).start()
    try:
        yield
    finally:
        over.set()


def check_options(workflow: Workflow, options: RunOptions) -> None:
    """What can be checked without a repository."""
    if not 1 <= options.iterations <= MOST_ITERATIONS:
        raise InvalidInput("-n is out of range.", f"Give 1 to {MOST_ITERATIONS:,} iterations.")
    if options.parallel is not None and not 1 <= options.parallel <= MAX_PARALLEL:
        raise InvalidInput("--parallel is out of range.", f"Give 1 to {MAX_PARALLEL:,}.")
    if options.max_cost is not None and not 0 < options.max_cost < math.inf:
        raise InvalidInput("--max-cost must be above zero.", "Give dollars, such as 2.50.")
    if options.gate is not None and not options.gate.strip():
        raise InvalidInput("--gate is empty.", "Give a command, such as 'make test'.")
    if options.name is not None:
        check_name(options.name, "run's name")
    if patterns := (*workflow.protect, *options.protect):
        matching(patterns)
    if workflow.map and options.iterations > 1:
        raise InvalidInput("-n does not apply to a map/reduce workflow.", "Leave it out.")
    if options.cluster is not None and not workflow.map:
        raise InvalidInput("--cluster spreads a map, and this workflow has none.", "Leave it out.")
    if options.send and options.cluster is None:
        raise InvalidInput("--send names what a cluster may receive.", "Add --cluster ADDRESS.")
    _check_tries(options)


def _check_tries(options: RunOptions) -> None:
    tries, agents = attempt_count(options), named_agents(options)
    if options.attempts == 0 or not 1 <= tries <= MOST_ATTEMPTS:
        raise InvalidInput("--attempts is out of range.", f"Give 1 to {MOST_ATTEMPTS}.")
    if not 0 <= options.repairs <= MOST_REPAIRS:
        raise InvalidInput("--repairs is out of range.", f"Give 0 to {MOST_REPAIRS}.")
    if len(agents) > tries:
        raise InvalidInput(
            f"--agent names {len(agents)} agents, but --attempts is {tries}.",
            "Leave --attempts out, and each agent gets one.",
        )
    for flag, value in (("--score", options.score), ("--judge", options.judge)):
        if value is not None and not value.strip():
            raise InvalidInput(f"{flag} is empty.", "Give it a value, or leave it out.")
        if value and tries == 1:
            raise InvalidInput(f"{flag} chooses among attempts.", "Add --attempts 2, or more.")
    if options.iterations > 1 and tries_again(options):
        raise InvalidInput("-n cannot be combined with --attempts or --repairs.", "Leave it out.")


def preflight(project: Project, workflow: Workflow, options: RunOptions) -> None:
    settings = project.settings
    check_options(workflow, options)
    check_environment(workflow, options.profile)
    if options.cluster is not None and not find_spec("distributed"):
        raise missing_extra("cluster", "--cluster")
    sandbox = options.sandbox or settings.sandbox
    untrusted = settings.untrusted & ({"pre_merge"} if options.gate else {"pre_merge", "gate"})
    for name in sorted(untrusted):
        project.notify(f"Warning: .ramet.toml sets '{name}', so nothing lands until: ramet trust")
    gates = (options.gate, settings.gate, workflow.gate, workflow.map and workflow.map.gate)
    gated = any(gates) or "gate" in untrusted
    in_map = workflow.map.on_conflict if workflow.map else None
    require_proof(options.on_conflict or in_map or settings.on_conflict, gated)
    if workflow.merge:
        clashes = {"a gate": gated, "the sandbox": sandbox, "--squash": options.squash}
        if clash := next((name for name, given in clashes.items() if given), None):
            raise InvalidInput(
                f"The workflow's own `merge:` steps cannot be combined with {clash}.",
                "They merge by themselves. Remove the `merge:` block, and Ramet does the merge.",
            )
        project.notify(CUSTOM_MERGE_WARNING)
    if sandbox:
        require_sandbox(project)
    _check_agents(project, workflow, options)


def _check_agents(project: Project, workflow: Workflow, options: RunOptions) -> None:
    """An agent that only a handler or a condition may call need not be installed."""
    settings = project.settings
    named = named_agents(options)
    for name in filter(None, [*named, options.judge]):
        find_agent(settings, name)
    kinds = {step.kind for step in workflow.walk()}
    if not named and ("agent" in kinds or (options.repairs and "claude" not in kinds)):
        settings.require_trust("agent")
        find_agent(settings, settings.agent)
    # The workflow may put the program on PATH itself, and a cluster's workers have their own.
    if "PATH" in workflow.env or workflow.env_files or not os.environ.get("PATH"):
        return
    if options.judge:
        check_agent(settings, options.judge)
    local = [workflow, workflow.setup, workflow.reduce, None if options.cluster else workflow.map]
    for step in (step for phase in local if phase for step in phase.steps):
        if step.kind in ("claude", "agent") and step.when is None and "PATH" not in step.env:
            for name in named or [settings.agent if step.agent else "claude"]:
                check_agent(settings, name)
