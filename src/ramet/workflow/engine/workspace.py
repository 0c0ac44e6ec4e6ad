"""The run's own worktree: making it or finding it again, and the context of its steps."""

from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

from ramet.errors import RametError, WorktreeNotFound
from ramet.landing.gate import Gate
from ramet.landing.resolving import Resolver
from ramet.setup.choosing import choose
from ramet.setup.detection import detect
from ramet.workflow.engine.provisions import bring_back_provisions
from ramet.workflow.engine.readiness import ready_environment
from ramet.workflow.engine.session import Session
from ramet.workflow.runs import Run, run_refs
from ramet.workflow.steps.context import StepContext
from ramet.workflow.steps.environment import argument_variables, resolve_environment
from ramet.worktrees.creation import create_worktree
from ramet.worktrees.environment import stop_processes, worktree_environment
from ramet.worktrees.model import Worktree
from ramet.worktrees.registry import find_worktree, lease


class Workspace:
    """Holds the worktree's lease, and stops what its steps left running, until `stack` closes."""

    def __init__(self, session: Session, run: Run, stack: ExitStack) -> None:
        self._session, self._stack = session, stack
        self._gates: dict[str, Gate] = {}
        project = session.project
        self.worktree = worktree = _find(session, run) or _create(session, run)
        stack.enter_context(lease(project, worktree))
        stack.callback(stop_processes, worktree)
        if run.worktree:
            stop_processes(worktree)
        if run.status == "interrupted":
            _remove_stale_locks(session, worktree)
        session.journal.update(
            "run.worktree", worktree=str(worktree.path), branch=worktree.branch,
            base=worktree.base_sha or run.base, tip=None, ending=None,
        )  # fmt: skip
        session.say(f"Worktree: {worktree.path}")
        bring_back_provisions(session, worktree)
        self.context = StepContext(
            project,
            worktree.path,
            worktree.git_dir,
            worktree.branch,
            self._environment(),
            session.log_dir,
            dict(session.options.params),
            base=worktree.base_sha or run.base,
            target=run.target,
            agent=session.options.agent,
            sandbox=session.sandbox,
            cancel=session.cancel,
        )

    def use_argument(self, argument: str | None) -> None:
        """Set the input for the steps that follow; the workflow's env may depend on it."""
        session, context = self._session, self.context
        context.variables.update(argument_variables(argument, list(session.options.args)))
        environment = resolve_environment(session.workflow, context, session.options.profile)
        self.context = replace(context, environment=environment)
        session.journal.mask = environment.mask

    def gate(self, command: str) -> Gate:
        """The same command gets the same Gate, which remembers what it has judged."""
        if command not in self._gates:
            session = self._session
            gate = Gate(
                session.project, command, ecosystems=session.notes.ecosystems,
                cancel=session.cancel, **self._as_steps_run(),
            )  # fmt: skip
            self._gates[command] = self._stack.enter_context(gate)
        return self._gates[command]

    @property
    def resolver(self) -> Resolver:
        session = self._session
        return Resolver(
            session.project, session.options.agent, on_usage=session.spend, **self._as_steps_run()
        )

    def _as_steps_run(self) -> dict[str, Any]:
        session, context = self._session, self.context
        env = {**session.project.repo.identity_fallback, **context.environment.values}
        return {"env": env, "run": session.id, "sandbox": session.sandbox, "mask": context.mask}

    def _environment(self) -> dict[str, str]:
        session, project, tree = self._session, self._session.project, self.worktree.path
        if session.notes.ecosystems is None:
            mode = session.options.setup or project.settings.setup
            if mode in (None, "prompt"):
                chosen = session.observer.choose_ecosystems(tree)
            else:
                chosen = [] if mode == "none" else choose(detect(tree), mode)
            if chosen is not None:
                session.notes.ecosystems = [ecosystem.label for ecosystem in chosen]
                session.journal.save_notes(session.notes)
        return ready_environment(
            project,
            tree,
            worktree_environment(project, self.worktree),
            session.notes.ecosystems or (),
            session.cancel,
            lambda progress: session.say(progress.message),
        )


def _find(session: Session, run: Run) -> Worktree | None:
    with suppress(WorktreeNotFound):
        return find_worktree(session.project, run.worktree_name)
    return None


def _remove_stale_locks(session: Session, worktree: Worktree) -> None:
    """Every git that the run started has ended by now, so these locks were left by a kill."""
    common = session.project.repo.common_dir
    locks = [*worktree.git_dir.glob("*.lock"), *(common / run_refs(session.id)).glob("*.lock")]
    for lock in (*locks, common / f"refs/heads/{worktree.branch}.lock"):
        with suppress(FileNotFoundError, NotADirectoryError):
            lock.unlink()


def _create(session: Session, run: Run) -> Worktree:
    """At the start, or to run failed items again after the others have been merged."""
    repo = session.project.repo
    if run.worktree and run.ending not in ("merged", "empty"):
        raise RametError(
            f"The worktree of run {run.id} has been removed.",
            f"Bring it back first: ramet restore {run.worktree_name}",
        )
    base = None
    if run.status != "running":
        base = run.target if run.target and repo.branch_tip(run.target) else run.base
    return create_worktree(session.project, run.worktree_name, base=base, kind="run", run=run.id)
