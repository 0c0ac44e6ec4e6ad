"""`sync`. It is apart from `merge.py`, so that it loads neither the gate nor runs until it must."""

import threading

from ramet.landing import sync
from ramet.landing.model import RunTerms
from ramet.landing.sync import Synced, SyncRequest
from ramet.project import Project
from ramet.worktrees.model import Worktree

__all__ = ["SyncRequest", "Synced"]


def sync_worktrees(
    project: Project, request: SyncRequest, *, cancel: threading.Event | None = None
) -> list[Synced]:
    """Bring each worktree up to date with its target."""
    return sync.sync_worktrees(project, request, cancel=cancel, terms_of=_run_terms)


def _run_terms(project: Project, worktree: Worktree) -> RunTerms:
    from ramet.workflow.terms import run_terms

    return run_terms(project, worktree)
