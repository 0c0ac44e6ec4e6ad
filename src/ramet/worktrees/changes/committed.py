"""Proving that a job has committed all its changes to tracked files, without reading the index.

That is how most jobs end, and `git status` with a listing of the index takes three processes that
each read every entry. The proof costs only what the job touched:

1. The baseline's listing and the job's commits give the entries of HEAD.
2. Each of those files that was touched or committed has the mode and the very bytes of its entry.
3. The index holds HEAD's tree, so nothing is staged.

Anything else, such as a filter, a submodule or a large file, is left to the full inventory.
"""

import os
import re
import stat
from pathlib import Path
from typing import NamedTuple

from ramet import files
from ramet.git.changes import LINK
from ramet.git.repository import Repository
from ramet.worktrees.changes.index import PLAIN_INDEX, Entry, Index
from ramet.worktrees.model import Worktree

_MOST_FILES = 200
_LARGEST_FILE = 1 << 20


class Committed(NamedTuple):
    head: str
    branch: str | None
    tracked: Index
    """The entries of HEAD."""
    paths: list[str]
    """Those in which HEAD differs from the baseline."""


def all_committed(
    repo: Repository, worktree: Worktree, start: str, tracked: Index, touched: list[str]
) -> Committed | None:
    """`tracked` lists the commit `start`, and `touched` is all that may have changed since."""
    pointer = files.read(worktree.git_dir / "HEAD") or ""
    branch = worktree.own_branch if pointer == f"ref: refs/heads/{worktree.own_branch}" else None
    if not branch and not pointer.isalnum():
        return None
    name = pointer.removeprefix("ref: ")
    head, tree = repo.object_ids([f"{name}^{{commit}}", f"{name}^{{tree}}"])
    if not head or len(changes := repo.changes(start, head)) > _MOST_FILES:
        return None
    index = tracked.copy()
    index.follow([Entry.of_change(it) for it in changes])
    paths = [it.path for it in changes]
    suspects = {path for path in (*paths, *touched) if path in index}
    if index.gitlinks or len(suspects) > _MOST_FILES:
        return None
    if not all(_is_on_disk(worktree.path, index.entry(path)) for path in suspects):
        return None
    if not _names_tree(worktree.git_dir / "index", tree) and worktree.git.staged_paths(
        head, PLAIN_INDEX
    ):
        return None
    return Committed(head, branch, index, paths)


def _is_on_disk(root: Path, entry: Entry) -> bool:
    import hashlib

    file = root / entry.path
    found = files.lstat(file) if files.has_real_parents(root, entry.path) else None
    if found and stat.S_ISLNK(found.st_mode):
        mode, content = LINK, os.fsencode(os.readlink(file))
    elif found and stat.S_ISREG(found.st_mode) and found.st_size <= _LARGEST_FILE:
        mode = "100755" if found.st_mode & stat.S_IXUSR else "100644"
        content = files.contents(file, _LARGEST_FILE)
    else:
        return False
    digest = hashlib.sha1 if len(entry.oid) == 40 else hashlib.sha256
    blob = b"blob %d\0%b" % (found.st_size, content)
    return (mode, digest(blob, usedforsecurity=False).hexdigest()) == (entry.mode, entry.oid)


def _names_tree(index: Path, tree: str) -> bool:
    """Git notes in the index the tree that it last wrote from it, until an entry changes.

    That is the first record of the `TREE` extension; see gitformat-index(5).
    """
    data = files.contents(index, limit=1 << 28)
    position = max(0, data.rfind(bytes.fromhex(tree)))
    before = data[max(0, position - 40) : position]
    record = re.search(rb"TREE.{4}\x00(\d+) \d+\n\Z", before, re.DOTALL)
    return record is not None and int(record[1]) == int.from_bytes(data[8:12])
