"""The parts of the shared git directory that a commit in one worktree writes."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ramet.git.runner import ANY_EXIT, Git
from ramet.project import Project
from ramet.store.locks import FileLock


def branch_directories(project: Project, branch: str) -> tuple[Path, Path]:
    """Those of its ref and its reflog. Git replaces a ref by renaming, which needs them."""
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
        stack.callback(_forget_finished_pick, git_dir)
        if branch and uses_reftable(project):
            paths.append(common / "reftable")
        elif branch:
            refs, logs = branch_directories(project, branch)
            logs.mkdir(parents=True, exist_ok=True)
            stack.enter_context(_kept(refs))
            paths += [refs, logs]
        yield paths


def _forget_finished_pick(git_dir: Path) -> None:
    """A confined git cannot lock packed-refs, so it fails to delete these after a rebase or pick.

    Left there, they would give the next commit the author of the picked one.
    """
    marks = [git_dir / name for name in ("CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD")]
    unfinished = (git_dir / name for name in ("rebase-merge", "rebase-apply", "sequencer"))
    if not any(mark.is_file() for mark in marks) or any(path.exists() for path in unfinished):
        return
    git = Git(git_dir, {"GIT_DIR": str(git_dir)})
    if git.run("diff-index", "--cached", "--quiet", "HEAD", "--", ok=ANY_EXIT).ok:
        for mark in filter(Path.is_file, marks):
            mark.unlink()


@contextmanager
def _kept(directory: Path) -> Iterator[None]:
    """`git pack-refs` removes a directory that it empties, which would cut a sandbox off."""
    _sweep_keepers(directory.parent)
    keeper = FileLock(directory / f"ramet-{os.urandom(6).hex()}.lock")  # No *.lock is a ref.
    held = False
    while not held:
        with suppress(FileNotFoundError):
            directory.mkdir(parents=True, exist_ok=True)
            held = keeper.acquire()
    try:
        yield
    finally:
        keeper.release()


def _sweep_keepers(parent: Path) -> None:
    """Remove those that a killed Ramet left."""
    with suppress(OSError):
        for path in list(parent.glob(f"*/ramet-{'[0-9a-f]' * 12}.lock")):
            if path.is_file() and not path.is_symlink() and (keeper := FileLock(path)).acquire(0):
                keeper.release()
                with suppress(OSError):
                    path.parent.rmdir()
