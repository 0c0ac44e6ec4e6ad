"""Listing, finding and deleting snapshots. Only this module touches the `snapshots` table.

A snapshot is one commit under `refs/ramet/snapshots`, which holds all that is needed to restore
it. The table only makes listing fast.
"""

import json
import sqlite3
import time
from typing import Any, NamedTuple, NotRequired, TypedDict

from ramet.errors import NotFound, RametError
from ramet.git.runner import ANY_EXIT, line_joined
from ramet.project import Project
from ramet.text import nearest, printable
from ramet.worktrees.model import WorktreeRecord, timestamp

FORMAT = 1
REF_PREFIX = "refs/ramet/snapshots/"
CHECKPOINT = "checkpoint"
"""The reason of a snapshot that follows an agent's turn, and no removal."""
_BEING_DELETED = 0
"""Stands in `restored_at`, in place of a time."""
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
    only_ignored: NotRequired[bool]
    """Git ignores all of its files."""


class SnapshotDamaged(RametError):
    """Git deleted a part of a snapshot before its ref could protect it."""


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
    rows = project.store.query(
        "SELECT * FROM snapshots WHERE restored_at IS NOT ? ORDER BY created_at DESC",
        (_BEING_DELETED,),
    )
    return [_from_row(row) for row in rows if restored or row["restored_at"] is None]


def _from_row(row: sqlite3.Row) -> Snapshot:
    restored, header = row["restored_at"] is not None, json.loads(row["header"])
    return Snapshot(row["id"], row["name"], row["commit_id"], row["created_at"], restored, header)


def find_snapshot(project: Project, handle: str) -> Snapshot:
    """By id, or the newest of the worktree with that name, id, branch or path."""
    everything = list_snapshots(project, restored=True)
    for snapshot in everything:
        record = snapshot.header["worktree"]
        names = (record["path"], record["path"].rpartition("/")[2], record["own_branch"])
        named = handle == snapshot.name or (handle in names and snapshot.reason != CHECKPOINT)
        if handle == snapshot.id or (named and not snapshot.restored):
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
    finish_deletions(project)  # One that was cut off may be of this very snapshot.
    durable = DURABLE if header["file_count"] else None
    project.repo.git.run("update-ref", snapshot.ref, commit, config=durable)
    if not _make_safe(project, snapshot):
        project.repo.delete_ref(snapshot.ref)
        raise SnapshotDamaged(
            f"Git pruned the snapshot of '{snapshot.name}' as it was made, so nothing was deleted.",
            "Wait for `git gc` or `git prune` to end, then try again.",
        )
    project.store.execute(
        "INSERT OR IGNORE INTO snapshots VALUES (?, ?, ?, ?, ?, NULL)",
        (snapshot.id, snapshot.name, commit, json.dumps(header), snapshot.created_at),
    )
    return snapshot


def _make_safe(project: Project, snapshot: Snapshot) -> bool:
    """Whether a snapshot that has just got its ref is whole, and no `git gc` can harm it.

    A gc that started before the ref existed may yet delete its loose objects. It leaves a new pack
    alone, and every later gc sees the ref.
    """
    if not is_collecting_garbage(project):
        return not snapshot.header["manifest"] or is_whole(project, snapshot)
    git = project.repo.git
    packs = git.text("rev-parse", "--path-format=absolute", "--git-path", "objects/pack/pack")
    others = project.repo.refs("refs/heads").values()
    return git.run(
        "pack-objects", "--quiet", "--revs", packs,
        stdin=line_joined([snapshot.commit, "--not", *others]), ok=ANY_EXIT,
    ).ok  # fmt: skip


def is_collecting_garbage(project: Project) -> bool:
    return (project.repo.common_dir / "gc.pid").exists()


def is_whole(project: Project, snapshot: Snapshot) -> bool:
    """Whether git has its commit, and every file that it saved."""
    files = ["--objects", "--missing=allow-promisor"] if snapshot.header["manifest"] else []
    check = ("rev-list", "--quiet", "--no-walk", *files, f"{snapshot.commit}^{{commit}}", "--")
    return project.repo.git.run(*check, ok=ANY_EXIT).ok


def last_snapshot_of(project: Project, uid: str) -> Snapshot | None:
    """The newest of the worktree with this uid."""
    rows = project.store.query(
        "SELECT * FROM snapshots WHERE instr(header, ?) ORDER BY created_at DESC LIMIT 1",
        (f'"uid": "{uid}"',),
    )
    return _from_row(rows[0]) if rows else None


def headers_with_branch(project: Project, branch: str) -> list[Header]:
    """Those of the worktrees for which Ramet made this branch, newest first."""
    rows = project.store.query(
        "SELECT header FROM snapshots WHERE json_extract(header, '$.worktree.own_branch') = ?"
        " ORDER BY created_at DESC",
        (branch,),
    )
    return [json.loads(header) for (header,) in rows]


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
    """It leaves the list first, so that one which has lost its ref is never offered."""
    project.store.execute(
        "UPDATE snapshots SET restored_at = ? WHERE id = ?", (_BEING_DELETED, snapshot.id)
    )
    finish_deletions(project)


def finish_deletions(project: Project) -> None:
    """Also those that a kill or a full disk has cut off."""
    store = project.store
    for row in store.query("SELECT id FROM snapshots WHERE restored_at = ?", (_BEING_DELETED,)):
        project.repo.delete_ref(REF_PREFIX + row["id"])
        store.execute("DELETE FROM snapshots WHERE id = ?", (row["id"],))


def holds_unique_work(project: Project, snapshot: Snapshot) -> bool:
    """Whether it has files, or commits that no branch, tag or remote has and that never landed."""
    header = snapshot.header
    record = header["worktree"]
    # What an item's steps left in ignored files is a by-product, if the item made commits.
    made_commits = record["kind"] in ("worker", "run") and header["head"] != record["base_sha"]
    is_output = made_commits and header.get("only_ignored", False)
    if header["submodules"] or (header["file_count"] and not is_output):
        return True
    from ramet.worktrees.collected import collected_ref
    from ramet.worktrees.merged import was_landed

    if record["kind"] == "run" and project.repo.resolve(collected_ref(str(record["run"]))):
        return True  # A killed map cannot be resumed without it.
    target = snapshot.header["worktree"]["target"]
    tips = [snapshot.head] if snapshot.head and was_landed(project, snapshot.head, target) else []
    unique = project.repo.git.commits(
        "-n1", f"{snapshot.commit}^@",
        "--not", "--branches", "--tags", "--remotes", *tips,
    )  # fmt: skip
    return bool(unique)
