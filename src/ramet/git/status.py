"""The state of a checkout: its changed files, and the git operation that is under way in it."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

# The prompt components import this in a browser, which cannot start processes.
if TYPE_CHECKING:
    from ramet.git.runner import Git

Kind = Literal["changed", "unmerged", "untracked", "ignored"]

# In `git status --porcelain=v2`, by a line's first character.
_KINDS: dict[str, Kind] = {
    "1": "changed",
    "2": "changed",
    "u": "unmerged",
    "?": "untracked",
    "!": "ignored",
}
_FIELDS_BEFORE_PATH = {"1": 8, "2": 9, "u": 10, "?": 1, "!": 1}

# What an operation keeps in the checkout's git directory until it ends. The first match counts,
# since a rebase may be in the middle of a merge or a cherry-pick.
_OPERATIONS = {
    "rebase-apply/applying": "git am",
    "rebase-apply": "rebase",
    "rebase-merge": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "sequencer": "cherry-pick",
    "BISECT_START": "bisect",
}


class FileStatus(NamedTuple):
    path: str
    kind: Kind
    details: Sequence[str]
    """For a tracked file, git's fields from `XY` on: two state letters, modes and object ids."""


class TreeStatus(NamedTuple):
    head: str | None
    """None before the first commit."""
    branch: str | None
    files: list[FileStatus]


def read_status(
    git: "Git",
    *,
    untracked: Literal["no", "normal", "all"] | None = None,
    ignore_submodules: Literal["dirty", "all"] | None = None,
    ignored: bool = False,
    renames: bool = False,
    paths: Sequence[str] = (),
    config: Mapping[str, str] | None = None,
) -> TreeStatus:
    """None leaves a choice to the user's settings. With `renames`, only the new path is listed."""
    options = {
        f"--untracked-files={untracked}": untracked,
        f"--ignore-submodules={ignore_submodules}": ignore_submodules,
        "--ignored=matching": ignored,
        "--no-renames": not renames,
    }
    listing = git.run(
        "status", "--porcelain=v2", "-z", "--branch", "--no-ahead-behind",
        *(option for option, wanted in options.items() if wanted), "--", *paths, config=config,
    )  # fmt: skip
    head = branch = None
    files = []
    for line in (lines := iter(listing.fields)):
        if line.startswith("# branch.oid ") and not line.endswith(" (initial)"):
            head = line.split(" ")[2]
        elif line.startswith("# branch.head ") and not line.endswith(" (detached)"):
            branch = line.split(" ")[2]
        elif line[0] in _FIELDS_BEFORE_PATH:
            mark, *details, path = line.split(" ", _FIELDS_BEFORE_PATH[line[0]])
            files.append(FileStatus(path, _KINDS[mark], details))
            if mark == "2":
                next(lines)  # The path before the rename.
    return TreeStatus(head, branch, files)


def unfinished_operation(git_dir: Path) -> str | None:
    """Such as "rebase". This starts git only in a reftable repository."""
    refs: Collection[str] = ()
    if (git_dir / "reftable").is_dir():  # There these two are refs, and no files.
        from ramet.git.runner import Git

        refs = Git.in_git_dir(git_dir).refs(
            "--include-root-refs", "CHERRY_PICK_HEAD", "REVERT_HEAD"
        )
    found = (
        name for mark, name in _OPERATIONS.items() if mark in refs or (git_dir / mark).exists()
    )
    return next(found, None)
