"""The parts of the shared git directory that a commit in one worktree writes."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ramet.git.runner import ANY_EXIT, Git
from ramet.project import Project
from ramet.store.locks import FileLock


def branch_directories(project: Project, branch: str) -> tuple[Path, Path]:
    """The directories of its ref and reflog. Git needs them writable: it renames files there."""
    common = project.repo.common_dir
    return (common / "refs/heads" / branch).parent, (common / "logs/refs/heads" / branch).parent


def uses_reftable(project: Project) -> bool:
    return project.repo.config.get("extensions.refstorage") == "reftable"


@contextmanager
def commit_paths(project: Project, git_dir: Path, branch: str | None) -> Iterator[list[Path]]:
    """The directories to open to a sandbox. They exist, and keep existing during the block."""
    common = project.repo.common_dir
    paths = [git_dir, common / "objects"]
    if "filter.lfs.clean" in project.repo.config or "filter.lfs.process" in project.repo.config:
        (common / "lfs").mkdir(exist_ok=True)
        paths.append(common / "lfs")
    with ExitStack() as stack:
        stack.callback(_clear_finished_pick, git_dir)
        if branch and uses_reftable(project):
            paths.append(common / "reftable")
        elif branch:
            refs, logs = branch_directories(project, branch)
            logs.mkdir(parents=True, exist_ok=True)
            stack.enter_context(_kept_in_place(refs))
            paths += [refs, logs]
        yield paths


def _clear_finished_pick(git_dir: Path) -> None:
    """A confined git cannot lock packed-refs, so it leaves CHERRY_PICK_HEAD and its kin behind.

    Left there, they would give the next commit the author of the picked one.
    """
    marks = [git_dir / name for name in ("CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD")]
    unfinished = (git_dir / name for name in ("rebase-merge", "rebase-apply", "sequencer"))
    if not any(mark.is_file() for mark in marks) or any(path.exists() for path in unfinished):
        return
    git = Git.in_git_dir(git_dir)
    if git.run("diff-index", "--cached", "--quiet", "HEAD", "--", ok=ANY_EXIT).ok:
        for mark in filter(Path.is_file, marks):
            mark.unlink()


@contextmanager
def _kept_in_place(directory: Path) -> Iterator[None]:
    """Hold a placeholder file in it: `git pack-refs` removes empty directories, even mounted."""
    _remove_stale_placeholders(directory.parent)
    placeholder = FileLock(directory / f"ramet-{os.urandom(6).hex()}.lock")  # Not read as a ref.
    held = False
    while not held:
        with suppress(FileNotFoundError):
            directory.mkdir(parents=True, exist_ok=True)
            held = placeholder.acquire()
    try:
        yield
    finally:
        placeholder.release()


def _remove_stale_placeholders(parent: Path) -> None:
    """A killed Ramet leaves its placeholders behind, unlocked."""
    with suppress(OSError):
        for path in list(parent.glob(f"*/ramet-{'[0-9a-f]' * 12}.lock")):
            if path.is_file() and not path.is_symlink() and (lock := FileLock(path)).acquire(0):
                lock.release()
                with suppress(OSError):
                    path.parent.rmdir()
