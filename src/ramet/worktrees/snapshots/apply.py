"""Putting a snapshot's files and index state back."""

import json
import os
import stat
import tempfile
from pathlib import Path
from typing import IO, Any

from ramet import files
from ramet.errors import RametError
from ramet.git.runner import ANY_EXIT, Git, nul_joined
from ramet.project import Project
from ramet.worktrees.changes.index import Entry, Index, write_entries
from ramet.worktrees.model import Worktree
from ramet.worktrees.snapshots.save import MANIFEST, FileRecord


def read_manifest(project: Project, commit: str) -> dict[str, Any]:
    return dict(json.loads(project.repo.git.text("cat-file", "blob", f"{commit}:{MANIFEST}")))


def apply_manifest(worktree: Worktree, manifest: dict[str, Any]) -> None:
    """The worktree must be a fresh checkout of the snapshot's HEAD."""
    git = worktree.git
    staged = [Entry(*entry) for entry in manifest["staged"]]
    removed = [entry.path for entry in staged if entry.mode == "0"]
    for path in (*removed, *manifest["deleted"]):
        _delete_file(worktree.path, path)
    # Rewriting an entry clears its cached size, so git compares the content through its filters.
    index = Index(git)
    rewritten = (index.entry(it["path"]) for it in manifest["files"] if it["path"] in index)
    write_entries(git, [*rewritten, *staged])
    write_files(git, worktree.path, manifest["files"])
    # Staged files are on disk already, unless the worktree's folder had been deleted by hand.
    accounted = {*manifest["deleted"], *(record["path"] for record in manifest["files"])}
    absent = [
        it.path for it in staged if it.mode != "0" and it.stage == "0" and it.path not in accounted
    ]
    git.run("checkout-index", "--force", "-z", "--stdin", stdin=nul_joined(absent))
    if paths := manifest["intent_to_add"]:
        git.run(
            "add", "--intent-to-add", "--force", "--sparse",
            "--pathspec-file-nul", "--pathspec-from-file=-", stdin=nul_joined(paths),
        )  # fmt: skip
    git.run("update-index", "-q", "--unmerged", "--refresh", ok=ANY_EXIT)
    for flag in ("assume_unchanged", "skip_worktree"):
        if paths := manifest[flag]:
            option = f"--{flag.replace('_', '-')}"
            git.run("update-index", option, "-z", "--stdin", stdin=nul_joined(paths))
    for ref, commit in manifest["refs"].items():
        git.run("update-ref", ref, commit)


def write_files(git: Git, root: Path, records: list[FileRecord]) -> None:
    wanted = "".join(f"{record['oid']}\n" for record in records if "oid" in record)
    with tempfile.TemporaryFile(dir=root) as blobs:
        git.run("cat-file", "--batch", stdin=wanted.encode(), into=blobs)
        blobs.seek(0)
        for record in records:
            place = _make_way(root, record["path"])
            if stat.S_ISDIR(record["mode"]):
                _make_directory(place)
                continue
            files.delete(place)
            if "link" in record:
                place.symlink_to(record["link"])
            else:
                _copy_blob(blobs, place)
    # Last and deepest first, since a mode may forbid writing.
    for record in reversed(records):
        if "link" not in record:
            (root / record["path"]).chmod(stat.S_IMODE(record["mode"]))


def _make_way(root: Path, path: str) -> Path:
    """Make the path's parents real directories, so that no write goes through a link."""
    if path.startswith("/") or ".." in path.split("/"):
        raise RametError(f"The snapshot names {path!r}, outside its worktree.", "Do not trust it.")
    for parent in reversed(list(files.parents(path))):
        _make_directory(root / parent)
    return root / path


def _make_directory(place: Path) -> None:
    if not files.is_real_directory(place):
        files.delete(place)
        place.mkdir()


def _delete_file(root: Path, path: str) -> None:
    files.delete(_make_way(root, path))
    files.remove_empty_parents(root, path)


def _copy_blob(blobs: IO[bytes], place: Path) -> None:
    heading = blobs.readline().split()
    if len(heading) != 3:
        raise RametError(f"The snapshot has lost the content of {place}.", "Run: git fsck")
    remaining = int(heading[2])
    with open(os.open(place, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        while remaining and (chunk := blobs.read(min(remaining, 1 << 20))):
            remaining -= file.write(chunk)
    blobs.readline()
