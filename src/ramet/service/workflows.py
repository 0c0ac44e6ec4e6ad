"""Reading workflows, and starting and resuming their runs."""

from pathlib import Path

from ramet.process.detached import interrupt_once
from ramet.project import Notify
from ramet.workflow.adhoc import batch_workflow, exec_workflow, mapped_arguments, matching_files
from ramet.workflow.engine.detach import detach
from ramet.workflow.engine.driver import (
    ResumeRequest,
    StartRequest,
    check_options,
    resume_run,
    start_run,
)
from ramet.workflow.engine.journal import as_pairs
from ramet.workflow.engine.options import RunOptions
from ramet.workflow.format.loading import load_workflow
from ramet.workflow.format.models import Workflow
from ramet.workflow.format.schema import workflow_schema
from ramet.workflow.items import input_warnings
from ramet.workflow.questions import Choice, Proposal, Questions
from ramet.workflow.steps.parameters import resolve_parameters

__all__ = [
    "Choice",
    "Proposal",
    "Questions",
    "ResumeRequest",
    "RunOptions",
    "StartRequest",
    "Workflow",
    "as_pairs",
    "batch_workflow",
    "check_options",
    "detach",
    "exec_workflow",
    "input_warnings",
    "interrupt_once",
    "mapped_arguments",
    "matching_files",
    "resolve_parameters",
    "resume_run",
    "start_run",
    "workflow_schema",
]


def read_workflow(file: Path | str, notify: Notify | None) -> Workflow:
    """It needs no repository, so that `--dry-run` works anywhere."""
    workflow = load_workflow(file)
    if notify:
        for warning in workflow.warnings:
            notify(f"Warning: {warning}")
    return workflow
