"""The parts of the shared git directory that a commit in one worktree writes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ramet.project import Project


def tree_of(git_dir: Path, default: Path) -> Path:
    """The top of the linked worktree that `git_dir` belongs to."""
    try:
        recorded = os.fsdecode((git_dir / "gitdir").read_bytes()).removesuffix("\n")
    except FileNotFoundError:
        return default
    return (git_dir / recorded).resolve().parent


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
    if branch is None:
        yield paths
    elif uses_reftable(project):
        yield [*paths, common / "reftable"]
    else:
        refs, logs = branch_directories(project, branch)
        logs.mkdir(parents=True, exist_ok=True)
        with _kept(refs):
            yield [*paths, refs, logs]


@contextmanager
def _kept(directory: Path) -> Iterator[None]:
    """`git pack-refs` removes a directory that it empties, which would cut a sandbox off."""
    keeper = directory / f"ramet-{os.urandom(6).hex()}.lock"  # Git takes no *.lock for a ref.
    while not keeper.exists():
        with suppress(FileNotFoundError):
            directory.mkdir(parents=True, exist_ok=True)
            keeper.touch()
    try:
        yield
    finally:
        keeper.unlink(missing_ok=True)
