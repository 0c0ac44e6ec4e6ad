"""Running workflows from Python."""

import threading
from dataclasses import replace
from pathlib import Path

from ramet.landing.advance import open_project
from ramet.project import Notify
from ramet.workflow.engine import driver
from ramet.workflow.engine.journal import as_pairs
from ramet.workflow.engine.options import RunOptions
from ramet.workflow.format.loading import load_workflow
from ramet.workflow.runs import Run
from ramet.workflow.steps.parameters import resolve_parameters


def run_workflow(
    file: Path | str,
    repository: Path | str = ".",
    options: RunOptions | None = None,
    *,
    merge: bool = False,
    notify: Notify | None = None,
    cancel: threading.Event | None = None,
) -> Run:
    """Run a workflow file to its end, as `ramet run` does; `merge` is its `-y`.

    Raises RametError when the run is refused. A run that fails is returned, with its `status` and
    `error`. `notify` receives the progress lines, and setting `cancel` stops the run.
    """
    workflow = load_workflow(file)
    project, options = open_project(repository, notify), options or RunOptions()
    for warning in workflow.warnings:
        project.notify(f"Warning: {warning}")
    # Text gets the type that the workflow declares; other values have theirs already.
    checked = resolve_parameters(workflow, as_pairs(options.params))
    options = replace(
        options,
        params=checked
        | {name: value for name, value in options.params.items() if not isinstance(value, str)},
    )
    run = driver.start(project, workflow, options, source=Path(file), accept=merge, cancel=cancel)
    return _unless_interrupted(run)


def resume_run(
    run_id: str | None = None,
    repository: Path | str = ".",
    *,
    retry_failed: bool = False,
    max_cost: float | None = None,
    merge: bool = False,
    notify: Notify | None = None,
    cancel: threading.Event | None = None,
) -> Run:
    """Go on with a run, by default the latest unfinished one, as `ramet resume` does."""
    run = driver.resume(
        open_project(repository, notify),
        run_id,
        retry_failed=retry_failed,
        changes={} if max_cost is None else {"max_cost": max_cost},
        accept=merge,
        cancel=cancel,
    )
    return _unless_interrupted(run)


def _unless_interrupted(run: Run) -> Run:
    if run.status == "interrupted":
        raise KeyboardInterrupt
    return run
