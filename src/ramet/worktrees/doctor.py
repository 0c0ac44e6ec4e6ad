"""The checks of `ramet doctor` on git, the settings, the store and the worktrees.

A check takes the project and yields findings. `CHECKS` in service/repository.py lists them all.
"""

import os
import re
import shlex
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from ramet import files, platform
from ramet.errors import RametError
from ramet.git.links import admin_of
from ramet.git.runner import ANY_EXIT, Git
from ramet.process.tracking import occupants
from ramet.project import Project
from ramet.setup.shared.watch import find_damage
from ramet.text import count, format_size, printable, some
from ramet.worktrees import registry
from ramet.worktrees.in_use import lease_lock
from ramet.worktrees.install import ecosystems_of
from ramet.worktrees.install_state import failed_installs
from ramet.worktrees.model import Worktree
from ramet.worktrees.names import configured_root
from ramet.worktrees.ownership import foreign_folder, take_back_command
from ramet.worktrees.pool import spares
from ramet.worktrees.registry import shell_word, verify_identity
from ramet.worktrees.repair import broken_refs, half_made
from ramet.worktrees.snapshots.catalogue import REF_PREFIX, list_snapshots

_LOW_DISK = 1 << 30
_STALE_LOCK_SECONDS = 60
_ASK_IDENTITY = (
    """sh -c 'for key in name email; do printf "Your $key: " && read -r value && """
    """git config --global "user.$key" "$value"; done'"""
)

Level = Literal["ok", "warning", "problem"]


class Finding(NamedTuple):
    """A problem makes `doctor` exit with 1."""

    level: Level
    message: str
    hint: str | None = None
    command: str | None = None
    """A shell command that mends it."""


def fault(level: Level, message: str, command: str) -> Finding:
    return Finding(level, message, f"Run: {command}", command)


def check_git(project: Project) -> Iterator[Finding]:
    repo = project.repo
    yield Finding("ok", f"{repo.git.text('version')}, repository {repo.root}")
    if not repo.resolve("HEAD", repo.here):
        command = "git commit --allow-empty -m Start"
        yield fault("problem", "The current branch has no commits.", command)
    if repo.identity_fallback:
        yield fault(
            "warning", "Git does not know you, so commits are made as Ramet.", _ASK_IDENTITY
        )
    for folder in half_made(project):
        yield fault("problem", f"{folder} is half made and breaks git.", "ramet repair")


def check_not_turned_bare(project: Project) -> Iterator[Finding]:
    """A `git init` in a hook does this. A truly bare repository has no files beside it."""
    repo = project.repo
    top = repo.common_dir.parent
    if repo.is_true("core.bare") and repo.common_dir.name == ".git":
        tracked = repo.git.run("ls-files", "-z", ok=ANY_EXIT).fields
        if any(os.path.isfile(top / path) for path in tracked):
            own = repo.common_dir / "config.worktree"
            file = own if "bare" in (files.read(own) or "") else repo.common_dir / "config"
            yield fault(
                "problem",
                f"{top} is a checkout, but core.bare is set, so git does not work there.",
                f"git config --file {shell_word(file)} core.bare false",
            )


def check_shared_state(project: Project) -> Iterator[Finding]:
    for message, hint in find_damage(project, configured_root(project)):
        command = re.search("[Rr]un: (.*)", hint)
        yield Finding("problem", message, hint, command[1] if command else None)


def check_settings(project: Project) -> Iterator[Finding]:
    if untrusted := sorted(project.settings.untrusted):
        yield fault("warning", f"Not trusted in .ramet.toml: {some(untrusted)}.", "ramet trust")
    root = configured_root(project)
    free = shutil.disk_usage(next(it for it in (root, *root.parents) if it.exists())).free
    place = f"Worktrees go to {root}, with {format_size(free)} free."
    freeing = "ramet gc --merged && ramet pool drain"
    yield Finding("ok", place) if free > _LOW_DISK else fault("warning", place, freeing)


def check_file_system(project: Project) -> Iterator[Finding]:
    if kind := platform.unfit_file_system(project.repo.common_dir):
        message = f"The repository is on {kind}, where SQLite and file locks are not reliable."
        root = project.repo.root
        command = f"git clone {shell_word(root)} ~/{shell_word(f'{root.stem}-local')}"
        hint = f"Commit your work, and use Ramet in a clone on a local disk. Run: {command}"
        yield Finding("problem", message, hint, command)


def check_ownership(project: Project) -> Iterator[Finding]:
    """`sudo git` and `sudo ramet` leave folders that the user cannot write to."""
    common = project.repo.common_dir
    places = [common / it for it in ("objects", "refs", "logs", "worktrees", "ramet")]
    inner = (Path(folder) for place in places for folder, _, _ in os.walk(place))
    for folder in (*places, *inner, *(spare.slot for spare in spares.all_spares(project))):
        found = files.lstat(folder)
        if found and found.st_uid != os.geteuid() and not os.access(folder, os.W_OK):
            command = take_back_command(common if folder.is_relative_to(common) else folder.parent)
            yield fault("problem", f"{folder} belongs to another user.", command)
            return


def check_database(project: Project) -> Iterator[Finding]:
    if (verdict := project.store.query("PRAGMA quick_check")[0][0]) != "ok":
        yield fault("problem", f"The database is damaged: {verdict}", project.store.rebuild_command)


def check_git_locks(project: Project) -> Iterator[Finding]:
    """A power cut leaves them. Git holds most only for a moment."""
    common = project.repo.common_dir
    refs = (it for kind in ("heads", "ramet") for it in (common / "refs" / kind).rglob("*.lock"))
    locks = [common / "packed-refs.lock", common / "config.lock", *refs]
    for tree, git_dir in _checkouts(project):
        locks.append(git_dir / "HEAD.lock")
        # `git commit` holds the index's lock for as long as its editor is open.
        if (git_dir / "index.lock").exists() and not _has_running_git(tree):
            locks.append(git_dir / "index.lock")
    for lock in locks:
        found = files.lstat(lock)
        if found and time.time() - found.st_mtime > _STALE_LOCK_SECONDS:
            message = f"A git that was killed seems to have left {lock}, which blocks other gits."
            yield fault("problem", message, f"rm {shlex.quote(str(lock))}")


def _checkouts(project: Project) -> list[tuple[Path, Path]]:
    """The main checkout and each worktree, with its git directory."""
    repo, worktrees = project.repo, registry.list_worktrees(project)
    main = [(repo.main_checkout, repo.common_dir)] if repo.main_checkout else []
    return main + [(it.path, it.git_dir) for it in worktrees if admin_of(it.path) == it.git_dir]


def _has_running_git(tree: Path) -> bool:
    return any(platform.program_name(pid) == "git" for pid in occupants(tree))


def check_indexes(project: Project) -> Iterator[Finding]:
    for tree, git_dir in _checkouts(project):
        if "index file" in Git.at_root(tree).run("ls-files", "--unmerged", ok=ANY_EXIT).stderr:
            message = f"Git's index of {tree} is damaged. A new one keeps all files, unstaged."
            command = f"rm {shell_word(git_dir / 'index')} && git -C {shell_word(tree)} reset -q"
            yield fault("problem", message, command)


def check_branches(project: Project) -> Iterator[Finding]:
    """Refs outside Ramet's own that lead nowhere, as a power cut or a full disk leaves them."""
    repo = project.repo
    layout = "--format=%(refname) %(objectname)"
    listed = repo.git.run("for-each-ref", layout, "refs/heads", "refs/remotes", "refs/tags")
    refs = dict(line.split(" ") for line in listed.lines)
    found = repo.git.object_ids(f"{it}^{{object}}" for it in refs.values())
    dangling = [ref for ref, oid in zip(refs, found, strict=True) if not oid]
    unreadable = re.findall(r"ignoring broken ref (\S+)", listed.stderr)
    for ref in (*dangling, *unreadable):
        last = _last_logged(project, repo.common_dir / "logs" / ref)
        command = shlex.join(["git", "update-ref", *([ref, last] if last else ["-d", ref])])
        if ref in unreadable:
            command = f"rm {shell_word(repo.common_dir / ref)} && {command}"
        message = f"{printable(ref)} leads to no commit, which breaks git gc and git pull."
        yield fault("problem", message, command)


def _last_logged(project: Project, reflog: Path) -> str | None:
    """The newest commit in it that still exists. Git itself reads no log of a broken ref."""
    logged = re.findall(r"(?m)^\w+ (\w+) ", files.contents(reflog, 1 << 24).decode("latin-1"))
    found = project.repo.git.object_ids(f"{it}^{{commit}}" for it in reversed(logged))
    return next(filter(None, found), None)


def check_refs(project: Project) -> Iterator[Finding]:
    if broken := broken_refs(project):
        message = (
            f"Git has lost objects of {some(sorted(broken))}, which breaks git gc and git pull."
        )
        yield fault("problem", message, "ramet repair")
    listed = {snapshot.ref for snapshot in list_snapshots(project, restored=True)}
    pinned = set(project.repo.refs(REF_PREFIX))
    if pinned - listed:
        yield fault(
            "warning", f"{count(len(pinned - listed), 'snapshot')} unlisted.", "ramet repair"
        )
    if listed - pinned:
        message = f"{count(len(listed - pinned), 'snapshot')} lost the ref that protects it."
        yield fault("problem", message, "ramet repair")
    yield Finding("ok", f"{count(len(listed), 'snapshot')}.")


def check_spares(project: Project) -> Iterator[Finding]:
    everything = spares.all_spares(project)
    yield Finding("ok", f"{count(sum(spare.reusable for spare in everything), 'spare')}.")
    yield from (fault("problem", *spare.describe_stuck()) for spare in everything if spare.stuck)


def check_worktrees(project: Project) -> Iterator[Finding]:
    worktrees = registry.list_worktrees(project)
    yield Finding(
        "ok", f"{count(len(worktrees), 'worktree')}; the limit is {project.settings.limit}."
    )
    for worktree in registry.unfinished(project, workers_too=True):
        if not lease_lock(project, worktree).is_held():
            message = f"An interrupted operation on {worktree.path} could not be finished."
            if worktree.path.is_dir() and foreign_folder(worktree.path, ["."], deep=True):
                yield fault("problem", message, take_back_command(worktree.path))
            else:
                hint = "Fix the cause named above; every command retries it."
                yield Finding("problem", message, hint)
    for worktree in worktrees:
        try:
            yield from _check_worktree(project, worktree)
        except RametError as error:
            yield Finding("problem", error.message, error.hint)


def _check_worktree(project: Project, worktree: Worktree) -> Iterator[Finding]:
    name = worktree.name
    if worktree.prunable and worktree.path.exists():
        yield fault(
            "problem", f"'{name}' cannot be used: {worktree.prunable_reason}.", "ramet repair"
        )
        return
    if worktree.prunable:
        command = f"ramet rm {shell_word(worktree.id)}"
        hint = f"If it was moved, run `ramet repair NEW_PATH`. Otherwise run: {command}"
        yield Finding(
            "problem", f"'{name}' cannot be used: {worktree.prunable_reason}.", hint, command
        )
        return
    verify_identity(worktree)
    if admin_of(worktree.path) != worktree.git_dir:
        yield fault("problem", f"'{name}' has lost its link to git.", "ramet repair")
    if worktree.owns_branch and not project.repo.branch_tip(str(worktree.branch)):
        last = _last_logged(project, worktree.git_dir / "logs/HEAD") or worktree.base_sha
        command = shlex.join(["git", "update-ref", f"refs/heads/{worktree.branch}", last])
        yield fault("problem", f"The branch of '{name}', {worktree.branch}, is gone.", command)
    if worktree.target and not project.repo.branch_tip(worktree.target):
        message = f"The target of '{name}', {worktree.target}, is gone."
        command = shlex.join(["git", "branch", worktree.target, worktree.base_sha])
        hint = (
            f"Land it elsewhere with `ramet merge {shell_word(name)} --into BRANCH`. "
            f"To make the branch again where the worktree began, run: {command}"
        )
        yield Finding("warning", message, hint, command)
    if failed := failed_installs(project, worktree):
        known = [it.label for it in ecosystems_of(worktree) if it.label in failed]
        only = [word for label in known for word in ("--only", label)]
        command = shlex.join(["ramet", "setup", worktree.id, *only])
        yield fault("problem", f"The install of {some(failed)} failed in '{name}'.", command)
