"""The stash, which is one list for all worktrees: `git stash pop` in any of them takes its top."""

import re
import time
from pathlib import Path
from typing import NamedTuple

from ramet import files
from ramet.git.links import tree_of
from ramet.git.runner import ANY_EXIT, Git
from ramet.project import Project

# These tools keep a stash entry while a commit's hooks run, and then drop it.
_HOOK_BACKUPS = ("lint-staged automatic backup", "lefthook auto backup")
_LONGEST_HOOK_SECONDS = 3600
_TICK_NS = 20_000_000  # File times come from a coarser clock, which lags by up to one tick.


class StashEntry(NamedTuple):
    commit: str
    message: str
    seen_at: int
    """When Ramet first saw it, in nanoseconds."""


def read_stash(project: Project) -> dict[str, StashEntry]:
    """By commit, oldest first."""
    common = project.repo.common_dir
    if (common / "reftable").exists():
        walk = ("--walk-reflogs", "--format=%H\t%gs", "refs/stash", "--")
        lines = Git.in_git_dir(common).run("log", *walk, ok=ANY_EXIT).lines[::-1]
    else:  # Reading the file spares a git process after every step.
        log = (files.read(common / "logs/refs/stash") or "").split("\n")
        lines = [re.sub(r"^\w+ (\w+) [^\t]*", r"\1", line) for line in log if line]
    pairs = (line.partition("\t") for line in lines)
    return {commit: StashEntry(commit, message, time.time_ns()) for commit, _, message in pairs}


def store(project: Project, entry: StashEntry) -> None:
    git = project.repo.git.with_env(**project.repo.identity_fallback)
    message = entry.message or "Put back by Ramet"
    git.run("update-ref", "--create-reflog", "-m", message, "refs/stash", entry.commit)


def was_taken(project: Project, entry: StashEntry) -> bool:
    """For an entry that is gone: whether the user would miss it, and it can be put back."""
    if not project.repo.resolve(entry.commit):
        return False
    return not _is_recent_backup(project, entry) and not _went_home(project, entry)


def _is_recent_backup(project: Project, entry: StashEntry) -> bool:
    """An older one was left by a hook that crashed, and may be the only copy of somebody's work."""
    if not any(it in entry.message for it in _HOOK_BACKUPS):
        return False
    made_at = project.repo.git.commits("-n1", "--timestamp", entry.commit)[0].split()[0]
    return entry.seen_at / 1e9 - int(made_at) < _LONGEST_HOOK_SECONDS


def _went_home(project: Project, entry: StashEntry) -> bool:
    """Whether its changes were applied in the user's checkout, or where it was made."""
    repo = project.repo
    places = {project.home} - {repo.common_dir}
    if made_on := re.match(r"(?:WIP on|On) ([^:]+):", entry.message):
        for git_dir in repo.common_dir.glob("worktrees/*"):
            tree = tree_of(git_dir)
            if tree and tree.is_dir() and repo.current_branch(Git.at_root(tree)) == made_on[1]:
                places.add(tree)
    return any(_was_applied_in(repo.git, place, entry) for place in places)


def _was_applied_in(git: Git, place: Path, entry: StashEntry) -> bool:
    commit = entry.commit
    untracked = git.run("ls-tree", "-r", "-z", "--name-only", f"{commit}^3", ok=ANY_EXIT).fields
    for path in (*git.changed_paths(f"{commit}^", commit), *untracked):
        found = files.lstat(place / path)
        if found.st_ctime_ns < entry.seen_at - _TICK_NS if found else path in untracked:
            return False
    patch = git.run("diff-tree", "--patch", "--binary", "-U0", f"{commit}^", commit).stdout
    undoing = ("apply", "--reverse", "--check", "--unidiff-zero", "--whitespace=nowarn")
    return not patch or Git.at_root(place).run(*undoing, stdin=patch, ok=ANY_EXIT).ok
