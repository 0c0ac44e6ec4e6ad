"""Running workflows and plans from Python."""

import threading
from dataclasses import replace
from pathlib import Path
from typing import Literal

from ramet.service import plans, workflows
from ramet.service.project import Notify, open_project
from ramet.service.runs import Run
from ramet.service.workflows import ResumeRequest, RunOptions, StartRequest


def run_workflow(
    file: Path | str,
    repository: Path | str = ".",
    options: RunOptions | None = None,
    *,
    merge: bool = False,
    detach: bool = False,
    notify: Notify | None = None,
    cancel: threading.Event | None = None,
) -> Run:
    """Run a workflow file to its end, as `ramet run` does; `merge` is its `-y`.

    Raises RametError when the run is refused. A run that fails is returned, with its `status` and
    `error`. `notify` receives the progress lines, and setting `cancel` stops the run. With `detach`
    it returns as soon as the run is going in a process of its own, and `cancel` does not apply.
    """
    workflow = workflows.read_workflow(file, notify)
    project, options = open_project(repository, notify), options or RunOptions()
    # Text gets the type that the workflow declares; other values have theirs already.
    checked = workflows.resolve_parameters(workflow, workflows.as_pairs(options.params))
    options = replace(
        options,
        params=checked
        | {name: value for name, value in options.params.items() if not isinstance(value, str)},
    )
    request = StartRequest(workflow, options, Path(file), accept=merge)
    if detach:
        return workflows.detach(project, workflows.start_run, request)
    return _unless_interrupted(workflows.start_run(project, request, cancel=cancel))


def run_plan(
    file: Path | str,
    repository: Path | str = ".",
    options: RunOptions | None = None,
    *,
    group: Literal["task", "story", "phase"] = "task",
    tag: str | None = None,
    merge: bool = False,
    detach: bool = False,
    notify: Notify | None = None,
    cancel: threading.Event | None = None,
) -> Run:
    """Have agents do a plan's open tasks, as `ramet plan` does. It ends as `run_workflow` does."""
    prepared = plans.prepare_plan(Path(file), group, tag)
    project = open_project(repository, notify)
    for warning in prepared.warnings:
        project.notify(f"Warning: {warning}")
    workflow = plans.plan_workflow(prepared, retries=0, timeout=None)
    request = StartRequest(workflow, options or RunOptions(), accept=merge, plan=prepared)
    if detach:
        return workflows.detach(project, workflows.start_run, request)
    return _unless_interrupted(workflows.start_run(project, request, cancel=cancel))


def resume_run(
    run_id: str | None = None,
    repository: Path | str = ".",
    *,
    retry_failed: bool = False,
    max_cost: float | None = None,
    wait_for_reset: bool = False,
    merge: bool = False,
    detach: bool = False,
    notify: Notify | None = None,
    cancel: threading.Event | None = None,
) -> Run:
    """Go on with a run, by default the latest unfinished one, as `ramet resume` does."""
    changes = {} if max_cost is None else {"max_cost": max_cost}
    changes |= {"wait_for_reset": True} if wait_for_reset else {}
    request = ResumeRequest(run_id, retry_failed, changes=changes, accept=merge)
    project = open_project(repository, notify)
    if detach:
        return workflows.detach(project, workflows.resume_run, request)
    return _unless_interrupted(workflows.resume_run(project, request, cancel=cancel))


def _unless_interrupted(run: Run) -> Run:
    if run.status == "interrupted":
        raise KeyboardInterrupt
    return run
