"""A workflow's phases, in order. Resuming is doing it all again: finished parts are passed over."""

import time
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from ramet.errors import missing_extra
from ramet.jobs.collect import Integration
from ramet.jobs.local import LocalExecutor
from ramet.jobs.model import ItemExecutor, MapJob
from ramet.jobs.scheduler import MapPhase
from ramet.text import count
from ramet.workflow.engine.context import Recorder, RunStopped, Session
from ramet.workflow.engine.sequence import run_sequence
from ramet.workflow.engine.workspace import Workspace, find_provisions
from ramet.workflow.format.models import MapSpec
from ramet.workflow.format.step import Step
from ramet.workflow.items import item_label, load_items, max_parallel
from ramet.workflow.runs import SUCCESSFUL, UNFINISHED, Item, find_run, run_items


def run_phases(session: Session, workspace: Workspace) -> None:
    """Everything up to the merge. Raises RametError where the run cannot go on."""
    if session.workflow.map:
        _map_reduce(session, workspace, session.workflow.map)
        return
    for index, argument in enumerate(session.options.args or [None]):
        workspace.use_argument(argument)
        _iterate(session, workspace, index)


def run_phase(
    session: Session,
    workspace: Workspace,
    phase: str,
    steps: Sequence[Step],
    *,
    timeout: float | None = None,
    bookmark: str | None = None,
    title: str | None = None,
) -> None:
    """Run steps in the run's own worktree. `title` names them in messages and log files."""
    mark, title = session.bookmark(bookmark or phase), title or phase
    if (position := mark.read()).finished >= len(steps):
        workspace.context.variables.update(position.variables)
        return
    with session.phase(phase) as span:
        context, recorder = workspace.context.within(timeout), Recorder(session, phase, title=title)
        verdict = run_sequence(steps, context, recorder, mark, title.replace(" ", "-"))
        span["error.type"] = "failed" if verdict.status == "failed" else None
    if verdict.status == "stopped":
        raise session.stopped()
    if verdict.status == "failed":
        log = f"Its log is {session.log_dir / verdict.log}" if verdict.log else None
        raise RunStopped("failed", str(verdict.error), log)


def _iterate(session: Session, workspace: Workspace, index: int) -> None:
    """Repeat the steps for one input, until an iteration makes no commit."""
    options, starts = session.options, session.notes.iteration_starts
    for iteration in range(1, options.iterations + 1):
        name = f"steps-{index}-{iteration}"
        if options.iterations > 1 and name not in starts:
            head = workspace.worktree.git.text("rev-parse", "HEAD")
            if head == starts.get(f"steps-{index}-{iteration - 1}"):
                session.say(f"Iteration {iteration - 1} made no commit, so it was the last.")
                return
            starts[name] = head
            session.journal.save_notes(session.notes)
        title = f"input {index + 1} " if len(options.args) > 1 else ""
        title += f"iteration {iteration} " if options.iterations > 1 else ""
        workspace.context.variables["ITERATION"] = iteration
        run_phase(
            session, workspace, "steps", session.workflow.steps, bookmark=name, title=f"{title}step"
        )


def _map_reduce(session: Session, workspace: Workspace, spec: MapSpec) -> None:
    setup, reduce = session.workflow.setup, session.workflow.reduce
    workspace.use_argument(next(iter(session.options.args), None))
    run_phase(session, workspace, "setup", setup.steps, timeout=setup.timeout)
    with session.phase("map"):
        items = _map(session, workspace, spec)
    if not items:
        session.say("The map has no items" + (", so reduce is skipped." if reduce.steps else "."))
        return
    successful = sum(item.status in SUCCESSFUL for item in items)
    workspace.context.variables["map"] = {
        "total": len(items),
        "successful": successful,
        "failed": len(items) - successful,
        "results": _results(session, items) if reduce.steps else [],
    }
    # Reduce must see every item's work, so it starts afresh when a retry has added some.
    bookmark = f"reduce-{successful}"
    run_phase(session, workspace, "reduce", reduce.steps, timeout=reduce.timeout, bookmark=bookmark)


def _map(session: Session, workspace: Workspace, spec: MapSpec) -> list[Item]:
    def items() -> list[Item]:
        return run_items(session.project, find_run(session.project, session.id))

    notes = session.notes
    if notes.provided is None:
        notes.provided = find_provisions(session, workspace.worktree)
    if not notes.items_loaded:
        try:
            values = load_items(spec, workspace.context)
        finally:
            if session.cancel.is_set():
                raise session.stopped()
        notes.items_loaded = True
        mask = workspace.context.mask
        session.journal.add_items(((item_label(mask.data(it)), it) for it in values), notes)
    gate = workspace.gate(workspace.map_gate) if workspace.map_gate else None
    if gate and not (session.options.gate or session.project.settings.gate):
        notes.gate = workspace.context.mask(gate.command)
        session.journal.save_notes(notes)
    integration = Integration(session, workspace.worktree, gate, workspace.resolver)
    if integration.catch_up(current := items()):
        workspace.install()
    if not (left := sum(item.status in UNFINISHED for item in current)):
        return current
    integration.open()
    try:
        with closing(_executor(session, workspace, spec, left)) as executor:
            session.say(f"Mapping {count(left, 'item')}, {executor.slots} at a time.")
            MapPhase(session, current, executor, integration).run()
    finally:
        moved = integration.catch_up(current := items())
    if moved and session.workflow.reduce.steps:
        workspace.install()  # Items may have changed a lock file.
    return current


def _executor(session: Session, workspace: Workspace, spec: MapSpec, items: int) -> ItemExecutor:
    context, options = workspace.context, session.options
    job = MapJob(
        run=session.id,
        steps=spec.steps,
        timeout=spec.item_timeout,
        variables=dict(context.variables),
        environment=context.environment,
        target=context.target,
        agent=options.agent,
        sandbox=session.sandbox,
        ecosystems=session.notes.ecosystems or [],
        provided=session.notes.provided or [],
    )
    slots = min(items, options.parallel or max_parallel(spec, context))
    if options.cluster is None:
        return LocalExecutor(session, workspace.worktree, job, slots)
    try:
        from ramet.jobs.cluster.client.executor import ClusterExecutor
    except ModuleNotFoundError:
        raise missing_extra("cluster", "--cluster") from None
    return ClusterExecutor(session, workspace.worktree, job, slots)


def _results(session: Session, items: list[Item]) -> list[dict[str, Any]]:
    """`${map.results}`, in Prodigy's shape."""
    commits = _commits_by_item(session, items)
    results = []
    for item in items:
        seconds = (item.finished_at or time.time()) - (item.started_at or time.time())
        results.append(
            {
                "item_id": item.id,
                "item": session.journal.mask.unseal(item.value),
                "status": "Success" if item.status in SUCCESSFUL else {"Failed": item.error},
                "commits": commits.get(item.number, []),
                "duration": {"secs": int(seconds), "nanos": int(seconds % 1 * 1e9)},
                "output": item.output,
                "error": item.error,
            }
        )
    return results


def _commits_by_item(session: Session, items: list[Item]) -> dict[int, list[str]]:
    """Each landed item's own commits, oldest first, from one walk of the history."""
    landed = [item for item in items if item.status == "landed"]
    git, first = session.project.repo.git, session.notes.origin
    asked = "".join(f"{item.head}\n" for item in landed) + f"^{first}\n"
    walk = git.run("rev-list", "--parents", "--ignore-missing", "--stdin", stdin=asked.encode())
    first_parent = {commit: rest[:1] for commit, *rest in map(str.split, walk.lines)}
    found: dict[int, list[str]] = {}
    for item in landed:
        chain, commit = found.setdefault(item.number, []), item.head
        while commit and commit != item.base and commit in first_parent:
            chain.insert(0, commit)
            commit = next(iter(first_parent[commit]), None)
    return found
