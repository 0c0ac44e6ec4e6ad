"""Landing worktrees.

1. Lease and check every worktree, so that a refusal comes before anything has changed.
2. Commit if asked, run the `pre_merge` hook, and pin the commit that is to land.
3. Hand the commits to the queue of their target, or open pull requests.
4. Remove the worktrees that landed, unless something still needs them.

Nothing here needs a record of its own. After a kill, the queue finds the work already landed, and
the same command goes on to the removal.
"""

import shlex
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache
from typing import NamedTuple

from ramet.config.settings import OnConflict, SetupMode
from ramet.errors import (
    InvalidInput,
    RametError,
    WorktreeConflict,
    WorktreeDirty,
    WorktreeForbidden,
)
from ramet.events import WorktreeChanged
from ramet.git.commit import commit_all
from ramet.git.status import unfinished_operation
from ramet.landing.gate import Gate, configured_gate
from ramet.landing.model import Candidate, Outcome, RunTerms, Strategy
from ramet.landing.pull_requests import propose
from ramet.landing.queue import land
from ramet.landing.recovery import recover_landings
from ramet.landing.resolve import Resolver
from ramet.landing.target import Target
from ramet.project import Project
from ramet.setup.hooks import run_hook, warn_if_git_hooks_missing
from ramet.text import some
from ramet.worktrees.changes.inventory import take_inventory, uncommitted
from ramet.worktrees.environment import worktree_environment
from ramet.worktrees.in_use import lease, who_is_working
from ramet.worktrees.model import Worktree
from ramet.worktrees.registry import recorded, refreshed, require_present, verify_identity
from ramet.worktrees.remove import remove_despite_leftovers, remove_worktree
from ramet.worktrees.submodules import keep_submodule_commits


class _Entry(NamedTuple):
    worktree: Worktree
    target: Target
    candidate: Candidate


class MergeRequest(NamedTuple):
    """The flags of `ramet merge`."""

    worktrees: Sequence[Worktree]
    strategy: Strategy = "merge"
    into: str | None = None
    gate: str | Gate | None = None
    """Defaults to the gate of the worktree's run, and then to the configured one."""
    extra_gate: str | None = None
    """Must pass besides the configured gate, for callers that may not replace that."""
    setup: SetupMode | None = None
    ecosystems: Sequence[str] | None = None
    commit: bool = False
    keep: bool = False
    pull_request: bool = False
    message: str | None = None
    skip_unready: bool = False
    """Leave out unfinished runs, and report an unready worktree as blocked instead of raising."""
    on_conflict: OnConflict | None = None
    resolver: Resolver | None = None


def merge_worktrees(
    project: Project,
    request: MergeRequest,
    *,
    cancel: threading.Event | None = None,
    terms_of: Callable[[Project, Worktree], RunTerms] = lambda *_: RunTerms(),
) -> list[Outcome]:
    """Land each worktree on its target. A conflict or a failed gate is an outcome, not an error.

    Landing knows nothing of runs, so a caller that may be given a run's worktree passes `terms_of`.
    """
    gate, commit = request.gate, request.commit
    if request.pull_request and request.strategy != "merge":
        raise InvalidInput(
            f"A pull request cannot be combined with --{request.strategy}.",
            "Choose how it lands when you accept it.",
        )
    project.settings.require_trust("pre_merge")
    message = (request.message or "").strip() or None
    recover_landings(project)
    unique = {worktree.uid: worktree for worktree in request.worktrees}
    if request.extra_gate:
        commands = filter(None, (configured_gate(project), request.extra_gate))
        gate = " && ".join(f"sh -c {shlex.quote(command)}" for command in commands)
    default_gate = gate if isinstance(gate, Gate) else configured_gate(project, gate)
    outcomes: dict[str, Outcome] = {}
    with ExitStack() as stack:

        @cache
        def open_gate(wanted: str | Gate | None, sandbox: bool) -> Gate | None:
            if not isinstance(wanted, str):
                return wanted
            made = Gate(
                project, wanted, setup=request.setup, ecosystems=request.ecosystems,
                cancel=cancel, sandbox=sandbox,
            )  # fmt: skip
            return stack.enter_context(made)

        open_gate(default_gate, False)  # This refuses an empty command, even with nothing to land.
        ready = []
        for worktree in unique.values():
            terms = terms_of(project, worktree)
            if request.skip_unready and terms.unfinished:
                project.notify(f"Leaving out {worktree.name}, whose run has not finished.")
                continue
            its_gate = open_gate(
                terms.gate if terms.gate and gate is None else default_gate, terms.sandbox
            )
            try:
                stack.enter_context(lease(project, worktree))
                current = refreshed(project, worktree)
                ready.append((current, _check(project, current, request.into, commit), its_gate))
            except RametError as error:
                if not request.skip_unready:
                    raise
                outcomes[worktree.uid] = Outcome.of_error(worktree.name, error)

        queues: dict[tuple[str, Gate | None], list[_Entry]] = {}
        for worktree, target, its_gate in ready:
            prepared = _prepare(project, worktree, target, commit, message)
            if isinstance(prepared, Outcome):
                outcomes[worktree.uid] = prepared._replace(target=target.branch)
            else:
                queues.setdefault((target.ref, its_gate), []).append(
                    _Entry(worktree, target, prepared)
                )

        for (target_ref, its_gate), entries in queues.items():
            if request.pull_request:
                results = [propose(project, it.candidate, it.target, its_gate) for it in entries]
            else:
                results = land(
                    project,
                    [entry.candidate for entry in entries],
                    target_ref,
                    strategy=request.strategy,
                    gate=its_gate,
                    on_conflict=request.on_conflict or project.settings.on_conflict,
                    resolver=request.resolver,
                    cancel=cancel,
                )
            for entry, outcome in zip(entries, results, strict=True):
                outcomes[entry.worktree.uid] = _conclude(project, entry, outcome, request.keep)
    return [outcomes[uid] for uid in unique if uid in outcomes]


def _check(project: Project, worktree: Worktree, into: str | None, commit: bool) -> Target:
    target = _target_of(project, worktree, into)
    head = _head_to_land(project, worktree, target)
    if not commit:
        _require_committed(worktree, head)
    return target


def _prepare(
    project: Project, worktree: Worktree, target: Target, commit: bool, message: str | None
) -> Candidate | Outcome:
    """Commit, run the hook, and pin the commit that is to land."""

    def commit_work() -> None:
        if commit and _has_work_to_commit(project, worktree):
            text = message or f"Commit the work of {worktree.name}"
            env = {**project.repo.identity_fallback, **worktree_environment(project, worktree)}
            commit_all(worktree.git, text, env=env)

    try:
        if commit:
            warn_if_git_hooks_missing(project, worktree.path)
        commit_work()
        if project.settings.pre_merge:
            env = {**worktree_environment(project, worktree), "RAMET_TARGET": target.label}
            try:
                run_hook(project, "pre_merge", worktree.path, env)
            except RametError as error:
                return Outcome(
                    worktree.name, "rejected", f"{worktree.name}: {error.message}", error.hint
                )
            commit_work()
        head = _head_to_land(project, worktree, target)
        if project.settings.pre_merge and not commit:
            _require_committed(worktree, head)
        keep_submodule_commits(project, worktree)
    except RametError as error:
        return Outcome.of_error(worktree.name, error)
    branch = project.repo.current_branch(worktree.git)
    if worktree.own_branch and branch != worktree.own_branch:
        project.notify(
            f"{worktree.name} has left {worktree.own_branch}; landing {branch or head[:10]}."
        )
    return Candidate(worktree.name, head, branch, worktree.base_sha, message)


def _conclude(project: Project, entry: _Entry, outcome: Outcome, keep: bool) -> Outcome:
    worktree = entry.worktree
    if outcome.status != "landed":
        return outcome
    details = {"target": outcome.target, "commit": outcome.commit}
    project.emit(WorktreeChanged("merge", {**worktree.to_dict(), **details}))
    if keep:
        return outcome
    try:
        if not (reason := _reason_to_keep(project, entry)):
            if worktree.kind == "run":
                removal, leftovers = remove_despite_leftovers(project, worktree)
            else:
                removal, leftovers = remove_worktree(project, worktree), []
            if leftovers:
                project.notify(
                    f"{worktree.name} left {some(leftovers)} uncommitted. "
                    f"`ramet restore {worktree.name}` brings that back."
                )
            return outcome._replace(removed=True, branch_deleted=removal.branch_deleted)
    except RametError as error:
        reason = error.message
    return outcome._replace(message=f"{outcome.message} Its worktree stays. {reason}")


def _reason_to_keep(project: Project, entry: _Entry) -> str | None:
    worktree = entry.worktree
    if project.repo.resolve("HEAD", worktree.git) != entry.candidate.commit:
        return "It has gained commits meanwhile, which have not landed."
    if (worktree.git_dir / "locked").exists():
        return "It is locked."
    stacked = [it.name for it in recorded(project) if it.target == worktree.branch]
    if worktree.branch and stacked:
        return f"Its branch is the target of {some(stacked)}."
    if who_is_working(project, worktree, ignore_owner=True):
        return "A program, such as your shell, is still in it."
    return None


def _target_of(project: Project, worktree: Worktree, into: str | None) -> Target:
    if worktree.kind == "foreign":
        raise WorktreeForbidden(f"Ramet did not make {worktree.path}.", "Use `ramet adopt` first.")
    branch = (into or worktree.target or "").removeprefix("refs/heads/")
    if not branch:
        raise InvalidInput(
            f"{worktree.name} did not start from a branch, so it has no target.",
            "Name one with --into.",
        )
    if branch == worktree.branch:
        raise InvalidInput(
            f"{worktree.name} is on {branch} itself.", "Name another branch with --into."
        )
    target = Target(project, f"refs/heads/{branch}")
    target.tip()
    return target


def _head_to_land(project: Project, worktree: Worktree, target: Target) -> str:
    """The worktree's HEAD, even on another branch, unless that lacks its own branch's work."""
    repo, name = project.repo, worktree.name
    require_present(worktree)
    verify_identity(worktree)
    if operation := unfinished_operation(worktree.git_dir):
        raise WorktreeDirty(f"A {operation} is under way in {name}.", "Finish or abort it first.")
    head = repo.resolve("HEAD", worktree.git)
    if not head:
        raise RametError(f"{name} is on a branch without commits.", "Switch it back first.")
    branch = worktree.own_branch
    tip = repo.branch_tip(branch) if branch else None
    if tip and not repo.is_ancestor(tip, head) and not repo.is_ancestor(tip, target.ref):
        place = repo.current_branch(worktree.git) or f"the detached commit {head[:10]}"
        raise WorktreeConflict(
            f"{name} is on {place}, which lacks commits of its own branch {branch}.",
            f"In {worktree.path}, switch back to {branch}, or merge it.",
        )
    return head


def _require_committed(worktree: Worktree, head: str) -> None:
    # What a run lands is its commits. The files that its steps left behind are snapshotted.
    if worktree.kind == "run" and head != worktree.base_sha:
        return
    if paths := uncommitted(worktree):
        raise WorktreeDirty(
            f"{worktree.name} has uncommitted changes: {some(paths)}.",
            "Commit them, or pass --commit.",
            files=paths[:100],
        )


def _has_work_to_commit(project: Project, worktree: Worktree) -> bool:
    found = take_inventory(worktree, project.settings.caches)
    if found.unpopulated and found.uncommitted:
        raise WorktreeDirty(
            f"{worktree.name} was never checked out, so a commit would delete every other file.",
            f"In {worktree.path}, run `git checkout HEAD -- .` first.",
        )
    return bool(found.uncommitted)
