"""Which paths differ between two commits."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ramet.git.runner import Git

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

    @classmethod
    def parse(cls, header: str, path: str) -> "Change":
        old_mode, mode, _, blob, status = header.removeprefix(":").split(" ")
        return cls(path, status, old_mode, mode, blob)


def parse_changes(fields: Sequence[str]) -> list[Change]:
    return list(map(Change.parse, fields[::2], fields[1::2]))


def changes_between(git: Git, old: str, new: str) -> list[Change]:
    return parse_changes(git.run("diff-tree", *RAW, old, new, "--").fields)


def parents_of(path: str) -> Iterator[str]:
    """The directories above a path, innermost first."""
    while path := path.rpartition("/")[0]:
        yield path


def is_directory(path: Path) -> bool:
    """A real one, and not a link to one."""
    return os.path.isdir(path) and not os.path.islink(path)
