"""The difference between two trees: as one patch, or file by file with counts and lines."""

import os
import re
from typing import Literal, NamedTuple

from ramet.git.changes import SUBMODULE
from ramet.git.runner import Git, line_joined

_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")
_STATUSES = {"A": "added", "D": "deleted", "R": "renamed"}


class ChangedFile(NamedTuple):
    path: str
    old_path: str
    status: str
    """`added`, `deleted`, `renamed` or `modified`."""
    insertions: int
    deletions: int
    binary: bool
    old_mode: str
    mode: str
    old_blob: str | None
    blob: str | None
    size: int = 0
    """In bytes, of the larger version."""


class Line(NamedTuple):
    kind: Literal["hunk", "same", "added", "removed", "note"]
    old: int | None
    new: int | None
    text: str


def patch_between(
    git: Git, old: str, new: str, *, stat: bool = False, colour: bool = False
) -> bytes:
    form = ("--stat" if stat else "--patch", "--color" if colour else "--no-color")
    return git.run("diff-tree", "-r", "-M", *form, old, new).stdout


def changed_files(git: Git, old: str, new: str) -> list[ChangedFile]:
    options = ("-r", "-M", "-z", "--raw", "--numstat")
    fields = iter(git.without_index().run("diff-tree", *options, old, new, "--").fields)
    heads = []
    files: list[ChangedFile] = []
    # Git gives a raw record for every file, and then their counts in the same order.
    for field in fields:
        if field.startswith(":"):
            old_path = next(fields)
            *rest, letter = field[1:].split(" ")
            heads.append((next(fields) if letter[0] == "R" else old_path, old_path, letter, rest))
            continue
        added, removed, named = field.split("\t", 2)
        if not named:  # A rename's two paths follow.
            next(fields), next(fields)
        path, old_path, letter, (old_mode, mode, old_blob, blob) = heads[len(files)]
        binary = added == "-"
        files.append(
            ChangedFile(
                path, old_path, _STATUSES.get(letter[0], "modified"),
                0 if binary else int(added), 0 if binary else int(removed), binary,
                old_mode, mode, _blob(old_mode, old_blob), _blob(mode, blob),
            )
        )  # fmt: skip
    sizes = _sizes(git, [blob for it in files for blob in (it.old_blob, it.blob) if blob])
    return [it._replace(size=max(sizes[it.old_blob], sizes[it.blob])) for it in files]


def _blob(mode: str, name: str) -> str | None:
    return None if mode in (SUBMODULE, "000000") else name


def _sizes(git: Git, blobs: list[str]) -> dict[str | None, int]:
    sizes: dict[str | None, int] = {None: 0}
    if blobs:
        found = git.run("cat-file", "--batch-check=%(objectsize)", stdin=line_joined(blobs)).lines
        sizes |= {it: int(n) if n.isdigit() else 0 for it, n in zip(blobs, found, strict=True)}
    return sizes


def changed_lines(git: Git, old: str, new: str, file: ChangedFile, most: int) -> list[Line]:
    """The first `most` lines of one file's patch."""
    git = git.without_index().with_env(GIT_LITERAL_PATHSPECS="1")
    patch = git.run("diff-tree", "-r", "-M", "-p", old, new, "--", file.old_path, file.path).stdout
    lines: list[Line] = []
    before = after = 0
    in_header, sections = True, 0
    for raw in patch.split(b"\n", most + 50)[:-1]:
        text = raw.decode(errors="replace").removesuffix("\r")
        if raw.startswith(b"diff --git "):
            # A change of type has two sections. A folder that took the file's place has more.
            in_header, sections = True, sections + 1
            if sections > 1 and not raw.rstrip(b'"').endswith(os.fsencode(file.path)):
                break
        elif hunk := _HUNK.match(text):
            before, after, in_header = int(hunk[1]), int(hunk[2]), False
            lines.append(Line("hunk", None, None, text))
        elif in_header:
            continue
        elif text.startswith("+"):
            lines.append(Line("added", None, after, text[1:]))
            after += 1
        elif text.startswith("-"):
            lines.append(Line("removed", before, None, text[1:]))
            before += 1
        elif text.startswith("\\"):
            lines.append(Line("note", None, None, text[2:]))
        else:
            lines.append(Line("same", before, after, text[1:]))
            before, after = before + 1, after + 1
    return lines[:most]
