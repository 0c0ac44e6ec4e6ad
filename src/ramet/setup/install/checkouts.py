"""Telling a worktree's own paths from those of the repository's other checkouts."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from ramet.files import entries
from ramet.git.links import admin_of, tree_of


def other_checkouts(tree: Path) -> list[str]:
    """Read from git's files: this runs for every recycled tree, where starting git is too slow."""
    git_dir = admin_of(tree)
    common_dir = git_dir.parent.parent if git_dir else tree / ".git"
    roots = [tree_of(Path(entry)) for entry in entries(common_dir / "worktrees")]
    roots.append(common_dir.parent if common_dir.name == ".git" else None)
    return sorted({str(root) for root in roots if root} - {str(tree), "/"})


class Redirection:
    """Turns paths inside any of some former roots into the same paths inside the tree."""

    def __init__(self, tree: Path, roots: Iterable[str]) -> None:
        self.tree = str(tree)
        # Longest first and with the tree itself, as one checkout may lie inside another.
        self._roots = sorted({self.tree, *roots} - {"", "/"}, key=len, reverse=True)

    def path(self, path: str) -> str:
        root = next((it for it in self._roots if f"{path}/".startswith(f"{it}/")), None)
        return path if root is None else self.tree + path[len(root) :]

    def text(self, data: bytes) -> bytes | None:
        """None when the tree's path needs quoting that the text was not written with."""
        spellings = {
            spelling: root
            for root in self._roots
            for spelling in (os.fsencode(root), _as_url(root))
            if spelling in data
        }
        if set(spellings.values()) <= {self.tree}:
            return data
        choices = b"|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
        whole_path = re.compile(rb"(?<![\w.-])(?:%b)(?=[/'\":;)\s]|\Z)" % choices)
        special = _special(self.tree)
        for root in {spellings[found] for found in whole_path.findall(data)} - {self.tree}:
            if special - _special(root) or special & set("'\"\\$`\n"):
                return None
        return whole_path.sub(
            lambda found: os.fsencode(self.tree) if found[0][:1] == b"/" else _as_url(self.tree),
            data,
        )


def _as_url(path: str) -> bytes:
    return os.fsencode(Path(path).as_uri())


def _special(path: str) -> set[str]:
    return set(re.findall(r"[^\w@%+=,./-]", path))
