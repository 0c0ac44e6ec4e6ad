"""Listing, finding and deleting snapshots. Only this module touches the `snapshots` table.

A snapshot is one commit under `refs/ramet/snapshots`, which holds all that is needed to restore
it. The table only makes listing fast.
"""

import json
import time
from typing import Any, NamedTuple, TypedDict

from ramet.errors import NotFound, RametError
from ramet.project import Project
from ramet.text import nearest, printable
from ramet.worktrees.merged import was_landed
from ramet.worktrees.model import WorktreeRecord, timestamp

FORMAT = 1
REF_PREFIX = "refs/ramet/snapshots/"
DURABLE = {"core.fsync": "loose-object,reference", "core.fsyncMethod": "batch"}


class Header(TypedDict):
    """The JSON on the last line of a snapshot's commit message."""

    format: int
    worktree: WorktreeRecord
    reason: str
    created_at: float
    head: str | None
    branch: str | None
    tip: str | None
    """Of the worktree's own branch, which HEAD may have left."""
    unpopulated: bool
    """It was made with --no-checkout, and never filled."""
    submodules: bool
    """The submodules' files and git directories are saved too."""
    manifest: bool
    """False if there was nothing to save but commits."""
    files: list[str]
    file_count: int
    bytes: int
    changed_at: float


class Snapshot(NamedTuple):
    """What a worktree held when it was removed or reused."""

    id: str
    name: str
    commit: str
    created_at: float
    restored: bool
    header: Header

    @property
    def ref(self) -> str:
        return REF_PREFIX + self.id

    @property
    def head(self) -> str | None:
        return self.header["head"] or None

    @property
    def reason(self) -> str:
        return self.header["reason"]

    @property
    def files(self) -> list[str]:
        """The first hundred of the files that no commit holds."""
        return list(self.header["files"])

    def to_dict(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "name": self.name,
            "ref": self.ref,
            "commit": self.commit,
            "head": self.head,
            "branch": self.header["branch"],
            "reason": self.reason,
            "files": self.files,
            "file_count": self.header["file_count"],
            "bytes": self.header["bytes"],
            "created_at": timestamp(self.created_at),
        }


def list_snapshots(project: Project, *, restored: bool = False) -> list[Snapshot]:
    """Newest first. Those already restored come only on request."""
    return [
        Snapshot(
            row["id"],
            row["name"],
            row["commit_id"],
            row["created_at"],
            row["restored_at"] is not None,
            json.loads(row["header"]),
        )
        for row in project.store.query("SELECT * FROM snapshots ORDER BY created_at DESC")
        if restored or row["restored_at"] is None
    ]


def find_snapshot(project: Project, handle: str) -> Snapshot:
    """By id, or the newest of the worktree with that name, id, branch or path."""
    everything = list_snapshots(project, restored=True)
    for snapshot in everything:
        record = snapshot.header["worktree"]
        names = (record["path"], record["path"].rpartition("/")[2], record["own_branch"])
        if handle == snapshot.id or (handle in (snapshot.name, *names) and not snapshot.restored):
            return snapshot
    if done := next((it for it in everything if it.name == handle), None):
        raise NotFound(
            f"'{handle}' has already been restored.", f"For another copy: ramet restore {done.id}"
        )
    guess = nearest(handle, (snapshot.name for snapshot in everything))
    raise NotFound(
        f"No snapshot is named '{printable(handle)}'.",
        f"Did you mean '{guess}'?" if guess else "See `ramet restore` for what there is.",
    )


def import_snapshot(
    project: Project, commit: str, name: str | None = None, header: Header | None = None
) -> Snapshot:
    """Pin a snapshot's commit under a ref, and list it."""
    header = header or read_header(project, commit)
    snapshot = Snapshot(
        commit[:10], name or header["worktree"]["name"], commit, header["created_at"], False, header
    )
    durable = DURABLE if header["file_count"] else None
    project.repo.git.run("update-ref", snapshot.ref, commit, config=durable)
    project.store.execute(
        "INSERT OR IGNORE INTO snapshots VALUES (?, ?, ?, ?, ?, NULL)",
        (snapshot.id, snapshot.name, commit, json.dumps(header), snapshot.created_at),
    )
    return snapshot


def read_header(project: Project, commit: str) -> Header:
    last_line = project.repo.git.run("cat-file", "commit", commit).lines[-1]
    try:
        header: Header = json.loads(last_line)
        if header["format"] == FORMAT:
            return header
    except (ValueError, KeyError, TypeError):
        pass
    raise RametError(f"{commit} is no snapshot that this Ramet can read.", "Upgrade Ramet.")


def mark_restored(project: Project, snapshot: Snapshot) -> None:
    project.store.execute(
        "UPDATE snapshots SET restored_at = ? WHERE id = ?", (time.time(), snapshot.id)
    )


def delete_snapshot(project: Project, snapshot: Snapshot) -> None:
    project.repo.delete_ref(snapshot.ref)
    project.store.execute("DELETE FROM snapshots WHERE id = ?", (snapshot.id,))


def holds_unique_work(project: Project, snapshot: Snapshot) -> bool:
    """Whether it has files, or commits that no branch, tag or remote has and that never landed."""
    if snapshot.header["file_count"] or snapshot.header["submodules"]:
        return True
    target = snapshot.header["worktree"]["target"]
    tips = [snapshot.head] if snapshot.head and was_landed(project, snapshot.head, target) else []
    unique = project.repo.git.commits(
        "-n1", f"{snapshot.commit}^@",
        "--not", "--branches", "--tags", "--remotes", *tips,
    )  # fmt: skip
    return bool(unique)
