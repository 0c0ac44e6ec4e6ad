"""Which paths of a checkout hold files that git tracks, or that may be the user's new work."""

import os
from bisect import bisect_left
from collections.abc import Collection
from pathlib import Path

from ramet.git.runner import Git

# Git compares every pathspec with every index entry, so past this a full listing is cheaper.
_MOST_PATHSPECS = 50


def tracked(tree: Path, paths: Collection[str]) -> set[str]:
    """The paths that are tracked files, or directories that hold one."""
    if not paths:
        return set()
    pathspecs = paths if len(paths) <= _MOST_PATHSPECS else ()
    files = sorted(Git.at_root(tree).tracked_files(*pathspecs))

    def following(text: str) -> str:
        position = bisect_left(files, text)
        return files[position] if position < len(files) else ""

    return {it for it in paths if following(it) == it or following(f"{it}/").startswith(f"{it}/")}


def holding_work(tree: Path, directories: Collection[str]) -> set[str]:
    """The dependency directories with tracked files, or with new ones that may be the user's."""
    found = tracked(tree, directories)
    for directory in set(directories) - found:
        # People keep files of their own in `vendor`, but not in `node_modules` or `.venv`.
        if os.path.basename(directory) == "vendor" and Git.at_root(tree).untracked_files(directory):
            found.add(directory)
    return found
