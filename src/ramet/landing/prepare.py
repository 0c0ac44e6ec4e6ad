"""Turning a worktree into a candidate for the queue.

`require_ready` refuses what cannot land, before anything has changed. `prepare` then commits if
asked, runs the `pre_merge` hook, and pins the commit that is to land.
"""

import math
import shlex
from pathlib import Path

from ramet.agents.live.programs import LATEST
from ramet.agents.results import Conversation
from ramet.errors import (
    GitError,
    InvalidInput,
    RametError,
    WorktreeConflict,
    WorktreeDirty,
    WorktreeForbidden,
)
from ramet.files import lstat
from ramet.git.commit import commit_all
from ramet.landing.model import Candidate, Outcome
from ramet.landing.target import Target
from ramet.landing.terms import Terms
from ramet.project import Project
from ramet.setup.hooks import run_hook, warn_if_git_hooks_missing
from ramet.setup.shared.watch import watched
from ramet.text import some
from ramet.worktrees import turns
from ramet.worktrees.changes.inventory import take_inventory, uncommitted
from ramet.worktrees.collected import require_caught_up
from ramet.worktrees.conversations import agent_of
from ramet.worktrees.environment import worktree_environment
from ramet.worktrees.in_use import require_no_operation, who_else_is_working
from ramet.worktrees.model import Worktree
from ramet.worktrees.own_work import origin_of
from ramet.worktrees.registry import require_present, verify_identity
from ramet.worktrees.submodules import keep_submodule_commits


def respect_occupant(project: Project, worktree: Worktree, *, commit: bool, sweeping: bool) -> None:
    """When `sweeping` with `--all`, refuse half-written work. For a named worktree, only warn."""
    if not (sweeping or commit):
        return
    if not (occupant := who_else_is_working(project, worktree, idle_agent=False)):
        return
    half_written = commit and bool(uncommitted(worktree))
    if sweeping and (half_written or occupant.kind == "owner"):
        raise WorktreeConflict(
            f"{worktree.name} is in use by {occupant.name}.",
            f"Wait for that to end, or name it: ramet merge {shlex.quote(worktree.name)}"
            + " --commit" * half_written,
        )
    if half_written:
        project.notify(f"Committing {worktree.name} as it is now; {occupant.name} is still in it.")


def require_ready(
    project: Project, worktree: Worktree, into: str | None, commit: bool, terms: Terms
) -> Target:
    """Returns its target. This changes nothing."""
    target = target_of(project, worktree, into)
    head = _head_to_land(project, worktree, target)
    if not commit:
        _require_committed(project, worktree, head, terms.leftovers_until)
    return target


def prepare(
    project: Project, worktree: Worktree, target: Target, commit: bool, terms: Terms
) -> Candidate | Outcome:
    """Commit, run the hook, and pin the commit that is to land."""
    try:
        if commit:
            warn_if_git_hooks_missing(project, worktree.path)
            commit_work(project, worktree, terms.message)
        if project.settings.pre_merge:
            env = {**worktree_environment(project, worktree), "RAMET_TARGET": target.label}
            try:
                run_hook(project, "pre_merge", worktree.path, env)
            except RametError as error:
                return Outcome(
                    worktree.name, "rejected", f"{worktree.name}: {error.message}", error.hint
                )
            if commit:
                commit_work(project, worktree, terms.message)
        head = _head_to_land(project, worktree, target)
        if project.settings.pre_merge and not commit:
            _require_committed(project, worktree, head, math.inf)
        keep_submodule_commits(project, worktree)
    except RametError as error:
        return Outcome.of_error(worktree.name, error)
    candidate = candidate_of(project, worktree, head, terms, target.branch)
    if worktree.own_branch and (branch := candidate.branch) != worktree.own_branch:
        project.notify(
            f"{worktree.name} has left {worktree.own_branch}; landing {branch or head[:10]}."
        )
    return candidate


def candidate_of(
    project: Project, worktree: Worktree, commit: str, terms: Terms, into: str | None = None
) -> Candidate:
    branch = project.repo.current_branch(worktree.git)
    origin = origin_of(project, worktree, into)
    agent = agent_of(project, worktree)
    conversation = None
    if agent and agent.conversation and agent.conversation != LATEST:
        conversation = Conversation(agent.name, agent.conversation)
    return Candidate(
        worktree.name, commit, branch, worktree.base_sha, terms.message, terms.protect, origin,
        conversation, bool(agent and agent.sandbox),
    )  # fmt: skip


def target_of(project: Project, worktree: Worktree, into: str | None) -> Target:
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
    require_no_operation(worktree, WorktreeDirty)
    head = repo.head_of(worktree.git_dir)
    if not head:
        raise RametError(f"{name} is on a branch without commits.", "Switch it back first.")
    require_caught_up(project, worktree, head)
    branch = worktree.own_branch
    tip = repo.branch_tip(branch) if branch else None
    if tip and not repo.is_ancestor(tip, head) and not repo.is_ancestor(tip, target.ref):
        place = repo.current_branch(worktree.git) or f"the detached commit {head[:10]}"
        raise WorktreeConflict(
            f"{name} is on {place}, which lacks commits of its own branch {branch}.",
            f"In {worktree.path}, switch back to {branch}, or merge it.",
        )
    return head


def _require_committed(project: Project, worktree: Worktree, head: str, until: float) -> None:
    """What a run lands is its commits. The files that its steps left behind are snapshotted."""
    if worktree.kind == "run" and head != worktree.base_sha:
        followed_up = turns.paths_changed(project, worktree)
        paths = uncommitted(worktree) if followed_up or until < math.inf else []
        paths = [it for it in paths if it in followed_up or _changed_at(worktree.path / it) > until]
    else:
        paths = uncommitted(worktree)
    if paths:
        raise WorktreeDirty(
            f"{worktree.name} has uncommitted changes: {some(paths)}.",
            "To land them too, add: --commit -m MESSAGE",
            files=paths[:100],
        )


def _changed_at(file: Path) -> float:
    """A deletion shows in the nearest folder that is left."""
    return next(it.st_ctime for it in map(lstat, (file, *file.parents)) if it)


def commit_work(project: Project, worktree: Worktree, message: str | None = None) -> str | None:
    """What `--commit` does. Returns the new commit, or None if there was nothing to commit."""
    if not _has_work_to_commit(project, worktree):
        return None
    env = {**project.repo.identity_fallback, **worktree_environment(project, worktree)}
    message = message or f"Commit the work of {worktree.name}"
    try:
        with watched(project, "the commit", worktree.path):
            return commit_all(worktree.git, message, env=env)
    except GitError as error:
        if not agent_of(project, worktree):
            raise
        prompt = "Commit your work, and fix what the hooks report"
        ask = shlex.join(["ramet", "send", worktree.name, prompt])
        raise GitError(error.message, f"{error.hint} Or ask its agent: {ask}") from None


def _has_work_to_commit(project: Project, worktree: Worktree) -> bool:
    found = take_inventory(worktree, project.settings.caches)
    if found.unpopulated and found.uncommitted:
        raise WorktreeDirty(
            f"{worktree.name} was never checked out, so a commit would delete every other file.",
            f"In {worktree.path}, run `git checkout HEAD -- .` first.",
        )
    return bool(found.uncommitted)
