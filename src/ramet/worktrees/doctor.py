"""`ramet doctor`: what is wrong or likely to go wrong, and what to do about it."""

import shutil
from collections.abc import Iterator
from typing import Literal, NamedTuple

from ramet.errors import RametError
from ramet.git.links import admin_of
from ramet.project import Project
from ramet.text import count, format_size, some
from ramet.worktrees import registry
from ramet.worktrees.in_use import lease_lock
from ramet.worktrees.model import Worktree
from ramet.worktrees.names import configured_root
from ramet.worktrees.pool import spares
from ramet.worktrees.registry import verify_identity
from ramet.worktrees.repair import half_made
from ramet.worktrees.snapshots.catalogue import REF_PREFIX, list_snapshots

_LOW_DISK = 1 << 30


class Finding(NamedTuple):
    level: Literal["ok", "warning", "problem"]
    message: str
    hint: str | None = None


def examine(project: Project) -> Iterator[Finding]:
    for check in (_git, _settings, _database, _worktrees):
        try:
            yield from check(project)
        except RametError as error:
            yield Finding("problem", error.message, error.hint)


def _git(project: Project) -> Iterator[Finding]:
    repo = project.repo
    yield Finding("ok", f"{repo.git.text('version')}, repository {repo.root}")
    if not repo.resolve("HEAD", repo.here):
        yield Finding("problem", "The current branch has no commits.", "Make a first commit.")
    if repo.identity_fallback:
        hint = "Set user.name and user.email with `git config`."
        yield Finding("warning", "Git does not know you, so commits are made as Ramet.", hint)
    for folder in half_made(project):
        yield Finding("problem", f"{folder} is half made and breaks git.", "Run: ramet repair")


def _settings(project: Project) -> Iterator[Finding]:
    if untrusted := sorted(project.settings.untrusted):
        yield Finding(
            "warning", f"Not trusted in .ramet.toml: {some(untrusted)}.", "Run: ramet trust"
        )
    root = configured_root(project)
    free = shutil.disk_usage(next(it for it in (root, *root.parents) if it.exists())).free
    place = f"Worktrees go to {root}, with {format_size(free)} free."
    yield Finding("ok", place) if free > _LOW_DISK else Finding("warning", place, "Run: ramet gc")


def _database(project: Project) -> Iterator[Finding]:
    if (verdict := project.store.query("PRAGMA quick_check")[0][0]) != "ok":
        hint = f"Move ramet.db out of {project.state_dir}, then run: ramet repair"
        yield Finding("problem", f"The database is damaged: {verdict}", hint)
    listed = {snapshot.ref for snapshot in list_snapshots(project, restored=True)}
    pinned = set(project.repo.refs(REF_PREFIX))
    if pinned - listed:
        yield Finding(
            "warning", f"{count(len(pinned - listed), 'snapshot')} unlisted.", "Run: ramet repair"
        )
    if listed - pinned:
        message = f"{count(len(listed - pinned), 'snapshot')} lost the ref that protects it."
        yield Finding("problem", message, "Restore what you need before git collects it.")
    waiting = sum(spare.reusable for spare in spares.all_spares(project))
    yield Finding("ok", f"{count(waiting, 'spare')}, {count(len(listed), 'snapshot')}.")


def _worktrees(project: Project) -> Iterator[Finding]:
    worktrees = registry.list_worktrees(project)
    yield Finding(
        "ok", f"{count(len(worktrees), 'worktree')}; the limit is {project.settings.limit}."
    )
    for worktree in registry.unfinished(project):
        if not lease_lock(project, worktree).is_held():
            message = f"An interrupted operation on {worktree.path} could not be finished."
            yield Finding(
                "problem", message, "Fix the cause named above; every command retries it."
            )
    for worktree in worktrees:
        try:
            yield from _worktree(project, worktree)
        except RametError as error:
            yield Finding("problem", error.message, error.hint)


def _worktree(project: Project, worktree: Worktree) -> Iterator[Finding]:
    registry.require_present(worktree)
    verify_identity(worktree)
    if admin_of(worktree.path) != worktree.git_dir:
        yield Finding(
            "problem", f"'{worktree.name}' has lost its link to git.", "Run: ramet repair"
        )
    if worktree.target and not project.repo.branch_tip(worktree.target):
        message = f"The target of '{worktree.name}', {worktree.target}, is gone."
        yield Finding("warning", message, "Merge it with --into.")
