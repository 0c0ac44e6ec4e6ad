"""`merge`, `check` and `conflicts`."""

import threading

from ramet.errors import RametError
from ramet.landing import check, merge
from ramet.landing.check import Checked, CheckRequest
from ramet.landing.forecast import Collision, Forecast, forecast
from ramet.landing.gate import excerpt
from ramet.landing.merge import MergeRequest, RunHooks
from ramet.landing.model import Outcome, Strategy
from ramet.landing.terms import decide_terms
from ramet.landing.upstream import fast_forward, targets_behind
from ramet.project import Project
from ramet.workflow.runs import find_run, is_plan
from ramet.workflow.terms import record_merged, run_terms
from ramet.worktrees.model import Worktree

__all__ = [
    "CheckRequest",
    "Checked",
    "Collision",
    "Forecast",
    "MergeRequest",
    "Outcome",
    "Strategy",
    "excerpt",
    "fast_forward",
    "forecast",
    "targets_behind",
]


def merge_worktrees(
    project: Project,
    request: MergeRequest,
    *,
    cancel: threading.Event | None = None,
    agent_steps: bool = True,
) -> list[Outcome]:
    """Land each worktree. The work of a run keeps that run's terms.

    Without `agent_steps`, a run whose `merge:` steps may call an agent is blocked.
    """

    def by_steps(run_id: str, worktree: Worktree) -> Outcome:
        if not agent_steps and _merge_steps_call_agent(project, run_id):
            message = f"{worktree.name} lands by merge steps that call an agent."
            hint = f"Use a token with agents:write, or run: ramet merge {worktree.name}"
            return Outcome(worktree.name, "blocked", message, hint)
        return _merge_by_steps(project, request, run_id, worktree, cancel)

    hooks = RunHooks(run_terms, _after_run_merged, by_steps)
    return merge.merge_worktrees(project, request, cancel=cancel, runs=hooks)


def _after_run_merged(project: Project, run_id: str, commit: str) -> None:
    record_merged(project, run_id, commit)
    if is_plan(project, run_id):
        from ramet.workflow.engine.plan import tick_after_merge  # It loads the whole engine.

        tick_after_merge(project, run_id, commit)


def check_worktrees(
    project: Project, request: CheckRequest, *, cancel: threading.Event | None = None
) -> list[Checked]:
    """Run the gate on what each worktree would land, and record a pass for its landing."""
    return check.check_worktrees(project, request, cancel=cancel, terms_of=run_terms)


def gate_of(project: Project, worktree: Worktree, given: str | None = None) -> str | None:
    """The command that the worktree must pass. Raises if it is not trusted."""
    quiet = project.relayed(lambda event: None)
    return decide_terms(quiet, run_terms(project, worktree), gate=given).gate


def _merge_steps_call_agent(project: Project, run_id: str) -> bool:
    from ramet.masking import Masker
    from ramet.workflow.engine.journal import Journal, saved_workflow
    from ramet.workflow.engine.sequence import calls_agent

    journal = Journal(project, run_id, Masker())
    merge = saved_workflow(project, find_run(project, run_id), journal, reload=False).merge
    return bool(merge and calls_agent([it for step in merge.steps for it in step.walk()]))


def _merge_by_steps(
    project: Project, request: MergeRequest, run_id: str, worktree: Worktree,
    cancel: threading.Event | None,
) -> Outcome:  # fmt: skip
    """The run is resumed, since only it can give its `merge:` steps their variables."""
    from ramet.workflow.engine.driver import ResumeRequest, resume_run

    changes = {"allow_protected": True} if request.allow_protected else None
    resuming = ResumeRequest(run_id, changes=changes, accept=True)
    try:
        run = resume_run(project, resuming, cancel=cancel)
    except RametError as error:
        return Outcome.of_error(worktree.name, error)
    if run.status == "interrupted":
        raise KeyboardInterrupt
    if not run.merged or not run.target:
        status = run.error or f"Run {run.id} has nothing to merge."
        return Outcome(worktree.name, "blocked" if run.error else "empty", status, run.hint)
    return Outcome(
        worktree.name, "landed", f"Landed {worktree.name} on {run.target}, by its merge steps.",
        commit=project.repo.branch_tip(run.target), target=run.target,
        removed=not worktree.path.exists(),
        branch_deleted=not project.repo.branch_tip(worktree.own_branch or run.target),
    )  # fmt: skip
