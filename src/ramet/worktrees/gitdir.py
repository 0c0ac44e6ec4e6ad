"""Git's own registration of a worktree: its folder in `<common git directory>/worktrees`.

Git reads every such folder whenever it lists, adds or fetches, and dies on a half-written one. So
these calls take the registry lock, and a folder leaves by one rename.
"""

import json
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from ramet import files
from ramet.errors import GitError, WorktreeConflict
from ramet.git.links import admin_of
from ramet.project import Project
from ramet.worktrees.model import Worktree

MARKER = "ramet-id"


class Checkout(NamedTuple):
    """An entry of `git worktree list`."""

    path: Path
    head: str | None
    branch: str | None
    bare: bool
    locked: bool
    lock_reason: str | None
    prunable_reason: str | None


def registry_lock(project: Project) -> AbstractContextManager[bool]:
    return project.store.lock("registry").held()


def admin_root(project: Project) -> Path:
    return project.repo.common_dir / "worktrees"


def checkouts(project: Project) -> list[Checkout]:
    """Every checkout that git knows, the main one first."""
    try:
        with registry_lock(project):
            listing = project.repo.git.text("worktree", "list", "--porcelain", "-z")
    except GitError as error:
        raise GitError(error.message, "Run: ramet repair") from None
    found = []
    for block in filter(None, listing.split("\0\0")):
        fields = dict(line.partition(" ")[::2] for line in block.split("\0"))
        found.append(
            Checkout(
                Path(fields["worktree"]),
                fields["HEAD"] if fields.get("HEAD", "").strip("0") else None,
                fields.get("branch", "").removeprefix("refs/heads/") or None,
                "bare" in fields,
                "locked" in fields,
                fields.get("locked") or None,
                fields.get("prunable"),
            )
        )
    if project.repo.main_checkout:  # With --separate-git-dir, git names the wrong folder.
        found[0] = found[0]._replace(path=project.repo.main_checkout)
    return found


def register(project: Project, worktree: Worktree, staging: Path, *start: str) -> None:
    """Have git make the folder. Its name follows the tree's, so the tree starts under that name."""
    with registry_lock(project):
        project.repo.git.run(
            "worktree", "add", "--quiet", "--no-checkout", *start[:-1],
            "--", staging / worktree.git_dir.name, start[-1],
            config={"worktree.useRelativePaths": "false"},
        )  # fmt: skip


def mark(worktree: Worktree, record: dict[str, Any]) -> None:
    """Keep a copy of Ramet's record, from which `repair` can rebuild a lost database."""
    files.write_atomically(worktree.git_dir / MARKER, json.dumps(record))


def marked_record(git_dir: Path) -> dict[str, Any]:
    with suppress(ValueError):
        return dict(json.loads(files.read(git_dir / MARKER) or ""))
    return {}


def point_at_admin(tree: Path, git_dir: Path) -> None:
    files.write_atomically(tree / ".git", f"gitdir: {git_dir}\n")


def point_at_tree(git_dir: Path, tree: Path) -> None:
    files.write_atomically(git_dir / "gitdir", f"{tree}/.git\n")


def verify_identity(worktree: Worktree) -> None:
    """Refuse a folder that now belongs to another repository, as after `cp -r` of this one."""
    actual = admin_of(worktree.path)
    elsewhere = actual is not None and actual != worktree.git_dir.resolve() and actual.exists()
    if elsewhere or (worktree.path / ".git").is_dir() or worktree.path.is_symlink():
        raise WorktreeConflict(
            f"{worktree.path} is no longer this repository's worktree '{worktree.name}'.",
            "Ramet leaves it alone. Use Ramet from the repository that it belongs to.",
        )


def unregister(project: Project, git_dir: Path) -> None:
    aside = project.state_dir / f"unregistered-{git_dir.name}"
    if git_dir.exists():
        files.delete(aside)
        with registry_lock(project):
            git_dir.rename(aside)
    files.delete(aside)
