"""A worktree as callers see it, and the forms in which Ramet stores it."""

import time
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict

from ramet.git.runner import Git

Kind = Literal["user", "run", "worker", "agent", "foreign"]


class Worktree(NamedTuple):
    """A worktree at the moment that it was looked up."""

    uid: str
    name: str
    task: str
    kind: Kind
    path: Path
    git_dir: Path
    own_branch: str | None
    """The branch that Ramet created for it, and may therefore delete."""
    base: str
    base_sha: str
    target: str | None
    run: str | None = None
    owner_pid: int | None = None
    no_checkout: bool = False
    created_at: float = 0.0
    branch: str | None = None
    """The branch that is checked out now."""
    head: str | None = None
    locked: bool = False
    lock_reason: str | None = None
    prunable_reason: str | None = None

    @property
    def id(self) -> str:
        return self.path.name

    @property
    def detached(self) -> bool:
        return self.branch is None

    @property
    def prunable(self) -> bool:
        return self.prunable_reason is not None

    @property
    def owns_branch(self) -> bool:
        return self.branch is not None and self.branch == self.own_branch

    @property
    def process_tag(self) -> str:
        """Marks every process that Ramet starts for it."""
        return f"tree-{self.uid}"

    @property
    def git(self) -> Git:
        return Git.at_root(self.path)

    def to_dict(self) -> dict[str, Any]:
        managed = self.kind != "foreign"
        return {
            "id": self.id,
            "name": self.name,
            "path": str(self.path),
            "head": self.head,
            "branch": self.branch,
            "detached": self.detached,
            "locked": self.locked,
            "lock_reason": self.lock_reason,
            "prunable": self.prunable,
            "prunable_reason": self.prunable_reason,
            "is_ephemeral": (self.branch or "").startswith("wt/"),
            "run_id": self.name if managed else None,
            "task": self.task or None,
            "base": self.base or None,
            "short_sha": short_sha(self.base_sha) or None,
            "created_at": timestamp(self.created_at) if managed else None,
            "detach": self.detached,
            "no_checkout": self.no_checkout,
            "target": self.target,
            "kind": self.kind,
            "run": self.run,
        }

    def span_attributes(self) -> dict[str, Any]:
        record = self.to_dict() | {"branch": self.branch or "<detached>"}
        keys = ("id", "path", "branch", "head", "locked", "detach", "no_checkout")
        return {f"worktree.{key}": record[key] for key in (*keys, "run_id", "task", "short_sha")}


class WorktreeRecord(TypedDict):
    """A worktree as it is stored: in the database, in its git directory and in its snapshots."""

    uid: str
    name: str
    task: str
    kind: Kind
    own_branch: str | None
    base: str
    base_sha: str
    target: str | None
    run: str | None
    owner_pid: int | None
    created_at: float
    no_checkout: bool
    path: str
    admin: str
    """The name of its folder in `<common git directory>/worktrees`."""


class SpareState(StrEnum):
    USED = "used"
    """As its last worktree left it."""
    READY = "ready"
    """Equal to a fresh checkout."""
    UNWANTED = "unwanted"
    """To be deleted, once any edit since its removal is saved."""
    TRASH = "trash"
    """To be deleted without a look."""


class Creating(NamedTuple):
    staging: Path
    """The temporary folder in which git registers the worktree."""
    head: str
    new_tip: str | None
    """The tip of its branch, if this creation makes that branch."""


class Removing(NamedTuple):
    slot: Path
    """The folder into which the tree is renamed."""
    head: str
    becomes: SpareState
    doomed_tip: str | None
    """Its branch is deleted if it is still at this commit."""
    creation: Creating | None
    """The unfinished creation that this removal undoes."""


class Moving(NamedTuple):
    destination: Path


Intent = Creating | Removing | Moving
"""An operation under way, with what recovery needs. The field names are stored."""


def anchored_git(tree: Path, git_dir: Path) -> Git:
    """Git for a tree, whatever has become of its `.git` file."""
    return Git(tree, {"GIT_DIR": str(git_dir), "GIT_WORK_TREE": str(tree)})


def short_sha(commit: str) -> str:
    return commit[:7]


def timestamp(seconds: float) -> str:
    whole = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))
    return f"{whole}.{int(seconds % 1 * 1e6):06d}+00:00"
