"""Which paths differ between two commits."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ramet.git.runner import ANY_EXIT, Git

LINK, DIRECTORY, SUBMODULE = "120000", "040000", "160000"

# A rename then shows as both of its paths.
RAW = ("-r", "-z", "--raw", "--no-renames", "--ignore-submodules=none")


class Change(NamedTuple):
    path: str
    status: str
    """A, D, M or T."""
    old_mode: str
    mode: str
    blob: str
    old_blob: str

    @classmethod
    def parse(cls, header: str, path: str) -> "Change":
        old_mode, mode, old_blob, blob, status = header.removeprefix(":").split(" ")
        return cls(path, status, old_mode, mode, blob, old_blob)


def parse_changes(fields: Sequence[str]) -> list[Change]:
    return list(map(Change.parse, fields[::2], fields[1::2]))


def changes_between(git: Git, old: str, new: str) -> list[Change]:
    return parse_changes(git.without_index().run("diff-tree", *RAW, old, new, "--").fields)


def is_uncommitted(directory: Path, name: str) -> bool:
    """Whether git shows the file as edited, untracked or ignored. False outside a repository."""
    shown = ("--porcelain", "--ignored", "--untracked-files=all")
    status = Git(directory).run("status", *shown, "--", name, ok=ANY_EXIT)
    return bool(status.text)
