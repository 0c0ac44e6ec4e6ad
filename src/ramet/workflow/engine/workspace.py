"""The run's own worktree: making it or finding it again, and the context of its steps.

The untracked files that setup made, which items can read but never commit.
"""

import shutil
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ramet.errors import RametError, WorktreeNotFound
from ramet.landing.gate import Gate
from ramet.landing.resolve import Resolver
from ramet.project import Project
from ramet.setup.detect.choose import choose
from ramet.setup.detect.scan import detect
from ramet.setup.local_files import find_local_files
from ramet.workflow.engine.context import Session
from ramet.workflow.language.shell import render_script
from ramet.workflow.language.variables import Scope
from ramet.workflow.runs import Run, find_run, run_refs
from ramet.workflow.steps.context import StepContext
from ramet.workflow.steps.environment import argument_variables, resolve_environment
from ramet.worktrees.changes.inventory import take_inventory
from ramet.worktrees.create import NewRequest, create_worktree
from ramet.worktrees.environment import stop_processes
from ramet.worktrees.in_use import lease
from ramet.worktrees.install import ready_environment
from ramet.worktrees.model import Worktree
from ramet.worktrees.pool.spares import tidy_soon
from ramet.worktrees.registry import find_worktree


class Workspace:
    """Holds the worktree's lease, and stops what its steps left running, until `stack` closes."""

    worktree: Worktree
    context: StepContext

    def __init__(self, session: Session, run: Run, stack: ExitStack) -> None:
        self._session, self._run, self._stack = session, run, stack
        self._gates: dict[str, Gate] = {}
        stack.callback(self._clean_spares)
        if found := find_workspace(session.project, run):
            self._enter(found)
            return
        base = None
        if run.status != "running":  # Killed early, or its work was merged and there is more.
            known = run.target and session.project.repo.branch_tip(run.target)
            base = run.target if known else run.base
        create_worktree(
            session.project,
            NewRequest(run.worktree_name, base=base, kind="run", run=run.id),
            install=self._enter,
        )

    def install(self) -> None:
        """Install the chosen dependencies, as far as they are missing or out of date."""
        session, project = self._session, self._session.project
        self.context.env = ready_environment(
            project,
            self.worktree,
            session.notes.ecosystems or (),
            session.cancel,
            lambda progress: session.say(progress.message),
        )

    def use_argument(self, argument: str | None) -> None:
        """Set the input for the steps that follow; the workflow's env may depend on it."""
        session, context = self._session, self.context
        context.variables.update(argument_variables(argument, list(session.options.args)))
        environment = resolve_environment(session.workflow, context, session.options.profile)
        self.context = replace(context, environment=environment)
        session.journal.mask = environment.mask

    @cached_property
    def map_gate(self) -> str | None:
        """`map.gate`, with the values that there are when the map begins.

        Secrets reach it through its environment alone, so that it can be stored.
        """
        spec, environment = self._session.workflow.map, self.context.environment
        if not spec or not spec.gate:
            return None
        plain = {k: v for k, v in environment.values.items() if k not in environment.secret_names}
        scope = Scope(
            self.context.variables, plain, declared=environment.declared,
            literal=environment.literal_names,
        )  # fmt: skip
        return render_script(spec.gate, scope)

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

    def _enter(self, worktree: Worktree) -> None:
        session, run = self._session, self._run
        self.worktree = worktree
        self._stack.enter_context(lease(session.project, worktree))
        if run.worktree:
            stop_processes(worktree)
        if run.status == "interrupted":
            _remove_stale_locks(session, worktree)
        if run.ending in ("merged", "empty"):
            bring_back_provisions(session, worktree)
        base = worktree.base_sha or run.base
        session.journal.update(
            "run.worktree", worktree=str(worktree.path), branch=worktree.branch, base=base,
            tip=None, ending=None,
        )  # fmt: skip
        self._stack.callback(self._leave)
        session.say(f"Worktree: {worktree.path}")
        self.context = StepContext(
            session.project, worktree.path, worktree.git_dir, worktree.branch, {}, session.log_dir,
            dict(session.options.params), base=base, target=run.target,
            agent=session.options.agent, sandbox=session.sandbox, cancel=session.cancel,
        )  # fmt: skip
        if session.notes.ecosystems is None:
            self._choose_ecosystems()
        self.install()

    def _leave(self) -> None:
        stop_processes(self.worktree)
        if self.worktree.path.is_dir():
            # A later `ramet merge` must be recognised, and must not keep items from running.
            session = self._session
            session.journal.update(tip=session.project.repo.resolve("HEAD", self.worktree.git))
            if (items := find_run(session.project, session.id).items).done < items.total:
                keep_provisions(session, self.worktree)

    def _clean_spares(self) -> None:
        """Last, so as not to compete with the reduce and the merge. It cannot fail the run."""
        with suppress(RametError, OSError):
            tidy_soon(self._session.project)

    def _choose_ecosystems(self) -> None:
        session, tree = self._session, self.worktree.path
        mode = session.options.setup or session.project.settings.setup
        if mode in (None, "prompt"):
            chosen = session.observer.choose_ecosystems(tree)
        else:
            chosen = [] if mode == "none" else choose(detect(tree), mode)
        if chosen is not None:
            session.notes.ecosystems = [ecosystem.label for ecosystem in chosen]
            session.journal.save_notes(session.notes)


def find_workspace(project: Project, run: Run) -> Worktree | None:
    with suppress(WorktreeNotFound):
        return find_worktree(project, run.worktree_name)
    return None


def _remove_stale_locks(session: Session, worktree: Worktree) -> None:
    """Every git that the run started has ended by now, so these locks were left by a kill."""
    common = session.project.repo.common_dir
    locks = [*worktree.git_dir.glob("*.lock"), *(common / run_refs(session.id)).glob("*.lock")]
    for lock in (*locks, common / f"refs/heads/{worktree.branch}.lock"):
        with suppress(FileNotFoundError, NotADirectoryError):
            lock.unlink()


def find_provisions(session: Session, worktree: Worktree) -> list[str]:
    """Ignored files count too, unless they are dependencies, build output or local files."""
    project = session.project
    found = take_inventory(worktree, project.settings.caches)
    return sorted({*found.untracked, *found.precious} - {*find_local_files(project)})


def keep_provisions(session: Session, worktree: Worktree) -> None:
    """Copy them aside, so that failed items can run again once the worktree is gone."""
    _copy(session.notes.provided or [], worktree.path, _kept(session))


def bring_back_provisions(session: Session, worktree: Worktree) -> None:
    missing = [path for path in session.notes.provided or [] if not (worktree.path / path).exists()]
    _copy(missing, _kept(session), worktree.path)


def drop_provisions(session: Session) -> None:
    shutil.rmtree(_kept(session), ignore_errors=True)


def _kept(session: Session) -> Path:
    return session.directory / "provided"


def _copy(paths: list[str], source: Path, target: Path) -> None:
    for path in paths:
        if (source / path).is_symlink() or (source / path).is_file():
            (target / path).parent.mkdir(parents=True, exist_ok=True)
            (target / path).unlink(missing_ok=True)
            shutil.copy2(source / path, target / path, follow_symlinks=False)
