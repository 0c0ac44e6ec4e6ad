"""The run's own worktree: making it or finding it again, and the context of its steps.

1. A new run makes the worktree; a resumed one finds it, or makes it again if it was merged.
2. Take its lease, so that nobody removes it, and clear away what a killed run left: processes and
   git's lock files.
3. Record it in the journal, choose the ecosystems once, and install them.
4. On leaving, stop its processes and record its last commit.

"Provisions" are the untracked files that the setup phase made. Items can read them but never commit
them, so they are copied aside whenever items may have to run after the worktree is gone.
"""

import shutil
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ramet.errors import RametError, WorktreeNotFound
from ramet.events import Event, Install, RunWorktreeReady
from ramet.landing.gate import Gate
from ramet.landing.model import RunTerms
from ramet.landing.resolve import Resolver
from ramet.project import Project
from ramet.setup.detect.choose import choose
from ramet.setup.detect.scan import detect
from ramet.setup.install.stamp import install_outputs
from ramet.setup.local_files import find_local_files
from ramet.workflow.engine.context import RunContext
from ramet.workflow.engine.options import first_agent
from ramet.workflow.language.shell import render_script
from ramet.workflow.language.variables import Scope
from ramet.workflow.runs import Run, find_run
from ramet.workflow.steps.context import StepContext
from ramet.workflow.steps.environment import argument_variables, resolve_environment
from ramet.workflow.terms import run_terms
from ramet.worktrees.changes.inventory import take_inventory
from ramet.worktrees.changes.touched import Changes
from ramet.worktrees.collected import run_refs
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

    def __init__(self, ctx: RunContext, run: Run, stack: ExitStack) -> None:
        self._ctx, self._run, self._stack = ctx, run, stack
        self._gates: dict[str, Gate] = {}
        stack.callback(self._clean_spares)
        if found := find_workspace(ctx.project, run):
            self._enter(found)
            return
        base = None
        if run.status != "running":  # Killed early, or its work was merged and there is more.
            known = run.target and ctx.project.repo.branch_tip(run.target)
            base = run.target if known else run.base
        create_worktree(
            ctx.project,
            NewRequest(run.worktree_name, base=base, kind="run", run=run.id),
            install=self._enter,
        )

    def install(self) -> None:
        """Install the chosen dependencies, as far as they are missing or out of date."""
        ctx = self._ctx

        def announce(event: Event) -> None:
            ctx.project.emit(event)
            if isinstance(event, Install):  # Those of items and gates would crowd the terminal.
                ctx.say(event.text)

        project, labels = ctx.project.relayed(announce), ctx.notes.ecosystems or ()
        self.context.env = ready_environment(project, self.worktree, labels, ctx.cancel, shown=True)

    def use_argument(self, argument: str | None) -> None:
        """Set the input for the steps that follow; the workflow's env may depend on it."""
        ctx, context = self._ctx, self.context
        context.variables.update(argument_variables(argument, list(ctx.options.args)))
        environment = resolve_environment(ctx.workflow, context, ctx.options.profile)
        self.context = replace(context, environment=environment)
        ctx.journal.mask = environment.mask
        if ctx.workflow.gate:
            self.note_gate()

    @cached_property
    def map_gate(self) -> str | None:
        """`map.gate`, with the values that there are when the map begins."""
        return self._rendered(self._ctx.workflow.map.gate if self._ctx.workflow.map else None)

    @cached_property
    def own_gate(self) -> str | None:
        """What the run adds to the configured gate, or puts in its place.

        Without any other gate, `map.gate` runs again: reduce or the target may have added commits.
        """
        ctx = self._ctx
        given = ctx.options.gate or self._rendered(ctx.workflow.gate)
        return given or (None if ctx.project.settings.gate else self.map_gate)

    def note_gate(self) -> None:
        """Store the run's gate, for a `ramet merge` after the run has stopped."""
        ctx = self._ctx
        if self.own_gate:
            ctx.notes.gate = self.context.mask(self.own_gate)
            ctx.journal.save_notes(ctx.notes)

    def run_terms(self) -> RunTerms:
        """As stored, but with any secret in its gate."""
        return run_terms(self._ctx.project, self.worktree)._replace(gate=self.own_gate)

    def gate(self, command: str) -> Gate:
        """The same command gets the same Gate, which remembers what it has judged."""
        if command not in self._gates:
            ctx = self._ctx
            # `--setup none` is about this run's commands. The configured gate is not one of them.
            as_merge = ctx.options.setup == "none" and command not in (self.own_gate, self.map_gate)
            gate = Gate(
                ctx.project, command, ecosystems=None if as_merge else ctx.notes.ecosystems,
                cancel=ctx.cancel, log_dir=ctx.log_dir, **self._as_steps_run(),
            )  # fmt: skip
            self._gates[command] = self._stack.enter_context(gate)
        return self._gates[command]

    def _rendered(self, gate: str | None) -> str | None:
        """Secrets reach a gate through its environment alone, so that it can be stored."""
        if not gate:
            return None
        environment = self.context.environment
        plain = {k: v for k, v in environment.values.items() if k not in environment.secret_names}
        scope = Scope(
            self.context.variables, plain, declared=environment.declared,
            literal=environment.literal_names,
        )  # fmt: skip
        return render_script(gate, scope)

    @property
    def resolver(self) -> Resolver:
        ctx = self._ctx
        return Resolver(ctx.project, first_agent(ctx.options), **self._as_steps_run())

    def _as_steps_run(self) -> dict[str, Any]:
        ctx, context = self._ctx, self.context
        env = {**ctx.project.repo.identity_fallback, **context.environment.values}
        return {"env": env, "run": ctx.id, "sandbox": ctx.sandbox, "mask": context.mask}

    def _enter(self, worktree: Worktree) -> None:
        ctx, run = self._ctx, self._run
        self.worktree = worktree
        self._stack.enter_context(lease(ctx.project, worktree))
        if run.worktree:
            stop_processes(worktree)
        if run.status in ("interrupted", "cancelled"):  # A killed run may be cancelled later.
            _remove_stale_locks(ctx, worktree)
        if run.ending in ("merged", "empty"):
            bring_back_provisions(ctx, worktree)
        base = worktree.base_sha or run.base
        ready = RunWorktreeReady(str(worktree.path), worktree.branch, base, None, None)
        ctx.journal.update(ready, **vars(ready))
        self._stack.callback(self._leave)
        ctx.say(f"Worktree: {worktree.path}")
        self.context = StepContext(
            ctx.project, worktree.path, worktree.git_dir, worktree.branch, {}, ctx.log_dir,
            dict(ctx.options.params), base=base, target=run.target,
            agent=first_agent(ctx.options), sandbox=ctx.sandbox, cancel=ctx.cancel,
        )  # fmt: skip
        if ctx.notes.ecosystems is None:
            self._choose_ecosystems()
        self.install()

    def _leave(self) -> None:
        stop_processes(self.worktree)
        if self.worktree.path.is_dir():
            # The tip shows whether a later `ramet merge` landed the run. That merge removes the
            # worktree, so unfinished items need their provisions kept.
            ctx = self._ctx
            ctx.journal.update(tip=ctx.project.repo.resolve("HEAD", self.worktree.git))
            if (items := find_run(ctx.project, ctx.id).items).done < items.total:
                keep_provisions(ctx, self.worktree)

    def _clean_spares(self) -> None:
        """It runs last, so that it does not slow the reduce or the merge. Errors are ignored."""
        with suppress(RametError, OSError):
            tidy_soon(self._ctx.project)

    def _choose_ecosystems(self) -> None:
        ctx, tree = self._ctx, self.worktree.path
        mode = ctx.options.setup or ctx.project.settings.setup
        if mode in (None, "prompt"):
            chosen = ctx.questions.choose_ecosystems(tree)
        else:
            chosen = [] if mode == "none" else choose(detect(tree), mode)
        if chosen is not None:
            ctx.notes.ecosystems = [ecosystem.label for ecosystem in chosen]
            ctx.journal.save_notes(ctx.notes)


def find_workspace(project: Project, run: Run) -> Worktree | None:
    with suppress(WorktreeNotFound):
        return find_worktree(project, run.worktree_name)
    return None


def _remove_stale_locks(ctx: RunContext, worktree: Worktree) -> None:
    """Every git that the run started has ended by now, so these locks were left by a kill."""
    common = ctx.project.repo.common_dir
    locks = [*worktree.git_dir.glob("*.lock"), *(common / run_refs(ctx.id)).glob("*.lock")]
    for lock in (*locks, common / f"refs/heads/{worktree.branch}.lock"):
        with suppress(FileNotFoundError, NotADirectoryError):
            lock.unlink()


def find_provisions(ctx: RunContext, worktree: Worktree) -> list[str]:
    """Ignored files count too, unless they are dependencies, build output or local files."""
    project = ctx.project
    touched = Changes.of(project, worktree).touched()
    found = take_inventory(worktree, project.settings.caches, touched)
    # A worker's own install must make these, or its stamp would not know that they belong to it.
    installed = install_outputs(worktree.path, found.caches).intersection(found.precious)
    return sorted({*found.untracked, *found.precious} - {*find_local_files(project), *installed})


def keep_provisions(ctx: RunContext, worktree: Worktree) -> None:
    """Copy them aside, so that failed items can run again once the worktree is gone."""
    _copy(ctx.notes.provided or [], worktree.path, _kept(ctx))


def bring_back_provisions(ctx: RunContext, worktree: Worktree) -> None:
    missing = [path for path in ctx.notes.provided or [] if not (worktree.path / path).exists()]
    _copy(missing, _kept(ctx), worktree.path)


def drop_provisions(ctx: RunContext) -> None:
    shutil.rmtree(_kept(ctx), ignore_errors=True)


def _kept(ctx: RunContext) -> Path:
    return ctx.directory / "provided"


def _copy(paths: list[str], source: Path, target: Path) -> None:
    for path in paths:
        if (source / path).is_symlink() or (source / path).is_file():
            (target / path).parent.mkdir(parents=True, exist_ok=True)
            (target / path).unlink(missing_ok=True)
            shutil.copy2(source / path, target / path, follow_symlinks=False)
