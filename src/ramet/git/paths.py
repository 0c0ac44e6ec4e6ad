"""What git says about some paths of a checkout."""

import os
from bisect import bisect_left
from collections.abc import Collection
from pathlib import Path

from ramet.git.runner import Git, nul_joined

# Git compares every pathspec with every index entry, so past this a full listing is cheaper.
_MOST_PATHSPECS = 50


def matching_ignore_rules(tree: Path, paths: Collection[str]) -> set[str]:
    """The paths that an ignore rule covers, tracked or not."""
    if not paths:
        return set()
    # The prefix keeps a leading colon from being read as pathspec magic.
    asked = nul_joined(f"./{path}" for path in paths)
    found = Git.at_root(tree).run(
        "check-ignore", "--no-index", "-z", "--stdin", stdin=asked, ok=(0, 1)
    )
    return {path.removeprefix("./") for path in found.fields}


def tracked(tree: Path, paths: Collection[str]) -> set[str]:
    """The paths that are tracked files, or directories that hold one."""
    if not paths:
        return set()
    pathspecs = paths if len(paths) <= _MOST_PATHSPECS else ()
    files = sorted(Git.at_root(tree).run("ls-files", "-z", "--", *pathspecs).fields)

    def following(text: str) -> str:
        position = bisect_left(files, text)
        return files[position] if position < len(files) else ""

    return {it for it in paths if following(it) == it or following(f"{it}/").startswith(f"{it}/")}


def holding_work(tree: Path, directories: Collection[str]) -> set[str]:
    """The dependency directories with tracked files, or with new ones that may be the user's."""
    found = tracked(tree, directories)
    for directory in set(directories) - found:
        # People keep files of their own in `vendor`, but not in `node_modules` or `.venv`.
        if os.path.basename(directory) == "vendor" and Git.at_root(tree).text(
            "ls-files", "--others", "--exclude-standard", "--", directory
        ):
            found.add(directory)
    return found
