"""The two files by which git ties a linked worktree to its folder in the common git directory.

Reading them starts no process.
"""

import os
from pathlib import Path

from ramet import files

MARKER = "ramet-id"
"""A file in the git directory of each worktree that Ramet manages, with its record."""


def tree_of(git_dir: Path) -> Path | None:
    """Where git believes the tree to be."""
    recorded = files.read(git_dir / "gitdir")
    return Path(os.path.normpath(git_dir / recorded)).parent if recorded else None


def admin_of(tree: Path) -> Path | None:
    """Where the tree's `.git` file points."""
    pointer = (files.read(tree / ".git") or "").removesuffix("\r")
    return (tree / pointer[8:]).resolve() if pointer.startswith("gitdir: ") else None
