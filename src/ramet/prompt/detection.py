"""What git offers where a prompt is rendered. Reads only, and works on any git with worktrees."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from ramet.git.links import admin_of

if TYPE_CHECKING:
    from ramet.git.runner import Git

_RAMET_MARK = "ramet-id"


class Unavailable(NamedTuple):
    kind: Literal["browser", "no-git", "no-repository", "no-commits", "no-worktree-support"]
    reason: str


class ListedTree(NamedTuple):
    path: Path
    head: str
    branch: str | None
    locked: bool


class Capable(NamedTuple):
    root: Path
    """The top of the checkout where the prompt is rendered."""
    main_root: Path
    linked: bool
    """Whether `root` is a linked worktree rather than the main checkout."""
    head: str
    branch: str | None
    trees: list[ListedTree]
    """The linked worktrees."""
    recent_git: bool
    """2.36 or newer. An older git may lack `worktree remove`."""

    @property
    def git(self) -> "Git":
        return git_in(self.root)


Environment = Capable | Unavailable


def in_browser() -> bool:
    return sys.platform in ("emscripten", "wasi")


def git_in(tree: Path) -> "Git":
    from ramet.git.runner import Git

    return Git.at_root(tree)


def detect(directory: Path) -> Environment:
    """Two git calls, or three on an old git."""
    if in_browser():
        return Unavailable("browser", "git cannot run in a browser")
    # Imported late, because a browser has no subprocesses.
    from ramet.git.runner import ANY_EXIT, Git, GitMissing

    git = Git(directory)
    try:
        # Git prints each answer as it goes, so a failure shows how far it got.
        found = git.run(
            "rev-parse", "--show-toplevel", "HEAD", "--symbolic-full-name", "HEAD", ok=ANY_EXIT
        )
    except GitMissing:
        return Unavailable("no-git", "git is not installed")
    if not found.text.startswith("/"):
        refused = "dubious ownership" in found.stderr
        reason = "git does not trust this repository's owner" if refused else None
        return Unavailable("no-repository", reason or "this is not a git checkout")
    answers = re.fullmatch(r"(.+)\n([0-9a-f]{40,64})(?:\n(\S+))?", found.text, re.DOTALL)
    if not answers:
        return Unavailable("no-commits", "the repository has no commits yet")

    listing = git.run("worktree", "list", "--porcelain", "-z", ok=ANY_EXIT)
    recent_git = listing.ok
    if not recent_git:
        listing = git.run("worktree", "list", "--porcelain", ok=ANY_EXIT)
    if not listing.ok:
        return Unavailable("no-worktree-support", "this git does not support worktrees")
    main, *trees = _parse_listing(listing.fields if recent_git else listing.lines)

    root, ref = Path(answers[1]), answers[3] or ""
    linked = (git_dir_of(root) / "commondir").is_file()
    branch = ref.removeprefix("refs/heads/") if ref.startswith("refs/heads/") else None
    return Capable(
        root, main.path if linked else root, linked, answers[2], branch, trees, recent_git
    )


def _parse_listing(lines: list[str]) -> list[ListedTree]:
    records: list[dict[str, str]] = []
    for line in lines:
        key, _, value = line.partition(" ")
        if key == "worktree":
            records.append({})
        records[-1][key] = value
    return [
        ListedTree(
            Path(record["worktree"]),
            record.get("HEAD", ""),
            record.get("branch", "").removeprefix("refs/heads/") or None,
            "locked" in record,
        )
        for record in records
    ]


def git_dir_of(tree: Path) -> Path:
    """A checkout's own git directory, found without starting git."""
    with suppress(OSError):
        return admin_of(tree) or tree / ".git"
    return tree / ".git"


def is_ramet_tree(tree: Path) -> bool:
    """True in a submodule of one as well: its git directory lies within the worktree's."""
    git_dir = Path(os.path.realpath(git_dir_of(tree)))
    return any(
        place.parent.name == "worktrees" and (place / _RAMET_MARK).is_file()
        for place in (git_dir, *git_dir.parents)
    )
