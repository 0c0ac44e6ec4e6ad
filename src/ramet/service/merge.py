"""`merge` and `conflicts`."""

import threading

from ramet.landing import merge
from ramet.landing.forecast import Collision, Forecast, forecast
from ramet.landing.gate import configured_gate, gate_excerpt
from ramet.landing.merge import MergeRequest
from ramet.landing.model import Outcome, Strategy
from ramet.project import Project
from ramet.workflow.runs import run_terms

__all__ = [
    "Collision",
    "Forecast",
    "MergeRequest",
    "Outcome",
    "Strategy",
    "configured_gate",
    "forecast",
    "gate_excerpt",
]


def merge_worktrees(
    project: Project, request: MergeRequest, *, cancel: threading.Event | None = None
) -> list[Outcome]:
    """Land each worktree. That of a run keeps the run's gate and sandbox."""
    return merge.merge_worktrees(project, request, cancel=cancel, terms_of=run_terms)
