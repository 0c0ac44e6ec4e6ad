"""Writing a snapshot, and proving that it is whole.

1. List what no commit holds, in the tree and in its git directory. Refuse if that is too much.
2. Store those files as raw bytes, past any filter, and compare git's ids with our own hashes.
3. Write a tree of `manifest.json` and the blobs (`files/`, `admin/` for the git directory, and
   `staged/`), and read it back, because git skips some paths with only a warning.
4. Commit it. The parents keep alive every commit that only this worktree knew, and the last line
   of the message is the header.
5. Give it a ref, and check it once more. Until then `git gc --prune=now` may delete any part of it,
   in which case it is written again.
"""

import json
import os
import re
import stat
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ramet import files
from ramet.errors import RametError
from ramet.git.repository import PRIVATE_IDENTITY
from ramet.git.runner import ANY_EXIT, Git
from ramet.project import Project
from ramet.text import format_size, some
from ramet.worktrees import registry, submodules
from ramet.worktrees.changes.index import GITLINK, PLAIN_INDEX, Entry, write_entries
from ramet.worktrees.changes.inventory import Inventory, is_rebuildable
from ramet.worktrees.model import Worktree
from ramet.worktrees.ownership import take_back_command
from ramet.worktrees.snapshots.catalogue import (
    DURABLE,
    FORMAT,
    Header,
    Snapshot,
    SnapshotDamaged,
    import_snapshot,
    is_collecting_garbage,
)

MANIFEST = "manifest.json"
_MOST_TRIES = 10

# What a git directory holds when nothing is under way in it.
_ROUTINE_ADMIN_FILES = frozenset(
    {
        *("HEAD", "ORIG_HEAD", "FETCH_HEAD", "AUTO_MERGE", "COMMIT_EDITMSG"),
        *("commondir", "gitdir", "index", "logs", "refs", "locked"),
    }
)
_UNSAVED_ADMIN_FILES = re.compile(r"reftable|modules|sharedindex\..*|fsmonitor.*|.*\.lock")
_OPERATION_REFS = ("CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD")

FileRecord = dict[str, Any]


def save_snapshot(
    project: Project, worktree: Worktree, found: Inventory, reason: str, *, name: str | None = None
) -> Snapshot:
    """Raises unless all is stored and verified."""
    tries_left = _MOST_TRIES
    while True:
        tries_left -= 1
        beside_gc = is_collecting_garbage(project)
        try:
            commit, header = write_snapshot(project, worktree, found, reason, name=name)
            return import_snapshot(project, commit, header=header)
        except RametError as error:
            pruned = isinstance(error, SnapshotDamaged) or is_collecting_garbage(project)
            if not (tries_left and (pruned or beside_gc)):
                raise


def write_snapshot(
    project: Project,
    worktree: Worktree,
    found: Inventory,
    reason: str,
    *,
    name: str | None = None,
    files_only: bool = False,
) -> tuple[str, Header]:
    """The snapshot's commit, still without a ref, and its header."""
    if found.unreadable:
        raise RametError(
            f"Cannot read {some(found.unreadable)} in '{worktree.name}', so it cannot be saved.",
            f"Delete that, or run: {take_back_command(worktree.path / found.unreadable[0])}",
        )
    git = project.repo.git
    has_admin = not files_only and worktree.git_dir.is_dir()
    with_submodules = has_admin and submodules.hold_work(worktree, found)
    saved = _describe(worktree.path, _tree_paths(project, worktree, found, with_submodules))
    saved_admin = _describe(worktree.git_dir, _admin_paths(worktree, with_submodules) * has_admin)
    size = _check_size(project, worktree, [*saved, *saved_admin])
    refs = _worktree_refs(worktree) if has_admin else {}
    tip = None
    if worktree.own_branch and not files_only:
        on_it = found.branch == worktree.own_branch
        tip = found.head if on_it else project.repo.branch_tip(worktree.own_branch)
    manifest = {
        "files": saved,
        "admin": saved_admin,
        "deleted": found.deleted,
        "staged": found.staged,
        "intent_to_add": found.intent_to_add,
        "assume_unchanged": found.assume_unchanged,
        "skip_worktree": found.skip_worktree,
        "refs": refs,
    }
    pins = [found.head, tip, *refs.values(), *(hidden_commits(project, worktree) * has_admin)]
    parents = list(dict.fromkeys(filter(None, pins))) or [worktree.base_sha]
    has_content = any(manifest.values())
    tree = _write_tree(git, worktree, manifest) if has_content else f"{parents[0]}^{{tree}}"
    header: Header = {
        "format": FORMAT,
        "worktree": registry.record_of(worktree._replace(name=name or worktree.name)),
        "reason": reason,
        "created_at": time.time(),
        "head": found.head,
        "branch": found.branch,
        "tip": tip,
        "unpopulated": found.unpopulated,
        "submodules": with_submodules,
        "manifest": has_content,
        "files": found.leftovers[:100],
        "file_count": len(found.leftovers),
        "bytes": size,
        "changed_at": _last_change(worktree, saved),
        "only_ignored": not (found.uncommitted or found.operation),
    }
    message = f"Ramet snapshot of {name or worktree.name}\n\n{json.dumps(header)}\n"
    commit = git.with_env(**PRIVATE_IDENTITY).run(
        "commit-tree", "--no-gpg-sign", *(part for it in parents for part in ("-p", it)), tree,
        stdin=os.fsencode(message), config=DURABLE if has_content else None,
    )  # fmt: skip
    return commit.text, header


def is_routine(git_dir: Path, name: str) -> bool:
    """Whether this entry of a worktree's git directory is there even when nothing is under way."""
    if name == "config.worktree":
        return not files.read(git_dir / name)
    if name == "git-crypt":
        return (git_dir / name).is_symlink()
    return name in _ROUTINE_ADMIN_FILES or name.startswith("ramet-")


def hidden_commits(project: Project, worktree: Worktree) -> list[str]:
    """Tips that only the worktree's reflog or an unfinished operation reaches."""
    git_dir = worktree.git_dir
    git = Git.in_git_dir(git_dir)
    if (git_dir / "reftable").exists():
        named = git.run("rev-list", "--walk-reflogs", "HEAD", ok=ANY_EXIT).lines
    else:
        named = [
            it.split(" ")[1]
            for it in (files.read(git_dir / "logs/HEAD") or "").split("\n")
            if " " in it
        ]
    notes = [
        *git_dir.glob("MERGE_[HA]*"),
        *git_dir.glob("rebase-*/*"),
        *git_dir.glob("sequencer/*"),
    ]
    for note in notes:
        named += re.findall(r"\b[0-9a-f]{40}(?:[0-9a-f]{24})?\b", files.read(note) or "")
    candidates = set(named) - {worktree.head, worktree.base_sha}
    if not candidates:
        return []
    # Rebase notes also name blobs and missing objects, which rev-list passes over.
    graph = git.commit_parents("--not", "HEAD", heads=candidates)
    reached = {parent for parents in graph.values() for parent in parents}
    return [commit for commit in graph if commit not in reached]


def _last_change(worktree: Worktree, saved: list[FileRecord]) -> float:
    """Tells a resumed run whether a step went on working after its Ramet was killed."""
    traces = (worktree.git_dir / name for name in ("index", "HEAD", "COMMIT_EDITMSG"))
    found = map(files.lstat, (*traces, *(worktree.path / record["path"] for record in saved)))
    return max((status.st_mtime for status in found if status), default=0)


def _worktree_refs(worktree: Worktree) -> dict[str, str]:
    git, reftable = Git.in_git_dir(worktree.git_dir), (worktree.git_dir / "reftable").exists()
    if not reftable and not any(worktree.git_dir.glob("refs/*/*")):
        names = [name for name in _OPERATION_REFS if (worktree.git_dir / name).exists()]
    else:
        names = [*_OPERATION_REFS, *git.refs("refs/worktree", "refs/bisect", "refs/rewritten")]
    commits = git.object_ids(f"{name}^{{commit}}" for name in names) if names else []
    return {name: commit for name, commit in zip(names, commits, strict=True) if commit}


def _tree_paths(
    project: Project, worktree: Worktree, found: Inventory, with_submodules: bool
) -> list[str]:
    root = worktree.path
    deleted = set(found.deleted)
    staged = (it.path for it in found.staged if it.mode != "0" and it.path not in deleted)
    paths = [*found.directories, *staged, *found.modified, *found.untracked, *found.precious]
    if with_submodules:

        def is_cache(directory: str) -> bool:
            return is_rebuildable(root, directory, project.settings.caches) and (
                submodules.is_ignored(root, directory)
            )

        paths += (path for top in found.submodules for path in files.walk(root, top, is_cache))
    return paths


def _admin_paths(worktree: Worktree, with_submodules: bool) -> list[str]:
    if not worktree.git_dir.is_dir():
        return []
    tops = [
        name
        for name in os.listdir(worktree.git_dir)
        if (name == "modules" and with_submodules)
        or not (is_routine(worktree.git_dir, name) or _UNSAVED_ADMIN_FILES.fullmatch(name))
    ]
    return [path for top in tops for path in files.walk(worktree.git_dir, top)]


def _describe(root: Path, paths: Iterable[str]) -> list[FileRecord]:
    records = []
    for path in sorted(set(paths)):
        if found := files.lstat(root / path):
            record = {"path": path, "mode": found.st_mode}
            if stat.S_ISLNK(found.st_mode):
                records.append({**record, "link": os.readlink(root / path)})
            elif stat.S_ISREG(found.st_mode):
                records.append({**record, "size": found.st_size})
            elif stat.S_ISDIR(found.st_mode):
                records.append(record)
    return records


def _check_size(project: Project, worktree: Worktree, records: list[FileRecord]) -> int:
    size = sum(record.get("size", 0) for record in records)
    if size > project.settings.snapshot_limit_mb << 20:
        largest = sorted(records, key=lambda record: -record.get("size", 0))
        raise RametError(
            f"'{worktree.name}' holds {format_size(size)} outside its commits, too much to save."
            f" The largest: {some([record['path'] for record in largest], 3)}.",
            "Move or delete those, list their folder under `caches`, or raise `snapshot_limit_mb`.",
        )
    return int(size)


def _write_tree(git: Git, worktree: Worktree, manifest: dict[str, Any]) -> str:
    blobs: dict[str, str] = {}
    for part, root in (("files", worktree.path), ("admin", worktree.git_dir)):
        regular = [record for record in manifest[part] if "size" in record]
        _store_files(git, root, regular)
        blobs |= {f"{part}/{_storable(record['path'])}": record["oid"] for record in regular}
    staged = (it.oid for it in manifest["staged"] if it.mode not in ("0", GITLINK))
    blobs |= {f"staged/{oid}": oid for oid in staged}
    content = json.dumps(manifest).encode()
    blobs[MANIFEST] = git.run("hash-object", "-w", "--stdin", stdin=content, config=DURABLE).text
    with git.temporary_index() as (private, _):
        write_entries(private, (Entry("100644", oid, "0", path) for path, oid in blobs.items()))
        tree = private.run("write-tree", config=PLAIN_INDEX | DURABLE).text
    stored = {line.split()[2]: line.split()[3] for line in git.run("ls-tree", "-rlz", tree).fields}
    sizes = {
        it["oid"]: str(it["size"]) for it in (*manifest["files"], *manifest["admin"]) if "oid" in it
    }
    if not set(blobs.values()) <= stored.keys() or not sizes.items() <= stored.items():
        raise _unverified(worktree.path)
    return tree


def _store_files(git: Git, root: Path, records: list[FileRecord]) -> None:
    """Store each file, and check git's id against our own reading of the bytes."""
    if not records:
        return
    import hashlib

    quoted = b"".join(_c_quoted(bytes(root / record["path"])) + b"\n" for record in records)
    stored = git.run(
        "hash-object", "-w", "--no-filters", "--stdin-paths", stdin=quoted, config=DURABLE
    )
    for record, oid in zip(records, stored.lines, strict=True):
        digest = hashlib.new("sha1" if len(oid) == 40 else "sha256", b"blob %d\0" % record["size"])
        with (root / record["path"]).open("rb") as file:
            while chunk := file.read(1 << 20):
                digest.update(chunk)
        if digest.hexdigest() != oid:
            raise _unverified(root / record["path"])
        record["oid"] = oid


def _unverified(path: Path) -> RametError:
    return RametError(
        f"The snapshot of {path} does not match the disk, so nothing was deleted.",
        "Stop whatever is writing there, then try again.",
    )


def _c_quoted(path: bytes) -> bytes:
    return b'"' + re.sub(rb'[\x00-\x1f"\\]', lambda it: b"\\%03o" % it[0][0], path) + b'"'


def _storable(path: str) -> str:
    """Escape `.git` and its look-alikes, which git refuses, and `.gitmodules`, which it parses."""
    return re.sub(r"(?i)(^|/)(\.g|git|gi[0-9a-z]*~|%|\.?[^\x00-\x7f])", r"\1%\2", path).replace(
        "\\", "%5C"
    )
