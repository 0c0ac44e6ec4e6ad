"""The interface behind which items run, and the running of one item, wherever that is."""

import threading
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from ramet.agents.results import AgentUnavailable
from ramet.errors import RametError
from ramet.project import Project
from ramet.text import format_duration
from ramet.workflow.engine.readiness import ready_environment
from ramet.workflow.engine.sequence import Bookmark, Reporter, Verdict, run_sequence
from ramet.workflow.format.step import Step
from ramet.workflow.items import item_variables
from ramet.workflow.runs import item_name
from ramet.workflow.steps.context import RunEnvironment, StepContext
from ramet.worktrees.workers import Worker


class MapJob(NamedTuple):
    """What all items of a map share. It can be pickled, and its `environment` holds secrets."""

    run: str
    steps: list[Step]
    timeout: float | None
    variables: dict[str, Any]
    environment: RunEnvironment
    target: str | None
    agent: str | None
    sandbox: bool
    ecosystems: list[str]
    """The labels of those to install."""
    provided: list[str]
    """Untracked files of the run's worktree, which items may read."""


class ItemTask(NamedTuple):
    number: int
    value: Any
    attempt: int
    """From 1. An interrupted attempt comes again with the same number and base."""
    base: str


class ItemResult(NamedTuple):
    """Its commit and snapshot are in the run's repository."""

    status: Literal["ok", "failed", "stopped"]
    head: str
    snapshot: str | None = None
    """The id of the one that holds the leftovers and, unless the status is `ok`, the commits."""
    leftovers: list[str] = []  # noqa: RUF012 (never changed)
    output: str = ""
    error: str | None = None
    fatal: RametError | None = None
    """No other item can succeed either, so the map must stop."""


class ItemExecutor(Protocol):
    slots: int
    """How many threads may be in `run` at once."""

    def run(self, task: ItemTask, reporter: Reporter) -> ItemResult:
        """Run an item to its end, or until the run is cancelled. A RametError stops the map."""

    def close(self) -> None: ...


def run_item(
    project: Project,
    worker: Worker,
    job: MapJob,
    task: ItemTask,
    reporter: Reporter,
    *,
    cancel: threading.Event,
    log_dir: Path,
    bookmark: Bookmark | None = None,
) -> ItemResult:
    """Run the steps in a worker that stands at the task's base, and save what they leave."""
    tree, name = worker.worktree, item_name(job.run, task.number)
    worker.start_job(name)
    env = ready_environment(project, tree.path, worker.environment(), job.ecosystems, cancel)
    context = StepContext(
        project,
        tree.path,
        tree.git_dir,
        tree.branch,
        env,
        log_dir,
        job.variables | item_variables(task.value, task.number),
        job.environment,
        base=task.base,
        target=job.target,
        agent=job.agent,
        sandbox=job.sandbox,
        cancel=cancel,
    ).within(job.timeout)
    fatal = None
    try:
        verdict = run_sequence(job.steps, context, reporter, bookmark or Bookmark())
    except AgentUnavailable as error:
        verdict, fatal = Verdict("stopped"), error
    if verdict.status == "ok" and not (tree.path / ".git").exists():
        verdict = Verdict("failed", "It deleted its own worktree.", verdict.output)
    cause = verdict.error
    if cause and job.timeout and context.out_of_time:
        cause = f"It took more than its {format_duration(job.timeout)}. {cause}"
    snapshot = worker.save(name, keep_commits=verdict.status != "ok")
    return ItemResult(
        verdict.status,
        worker.head(),
        snapshot.id if snapshot else None,
        snapshot.files if snapshot else [],
        verdict.output,
        cause,
        fatal,
    )
