"""Where a worktree's edits meet those of other worktrees, or what has landed since it began.

This runs after each of an agent's tool calls, so unlike the forecast it makes no commits and looks
only at the files that this worktree has changed. It takes no lock of git's and writes nothing.

1. Find where each worktree left its target, and list the files that this one has changed since.
2. Read those files from the other worktrees and from the target's tip.
3. Compare each with its own starting point. Edits collide if they overlap or touch, as in git.
"""

import os
import re
from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import takewhile
from operator import eq
from pathlib import Path
from typing import NamedTuple

from ramet.git.conflicts import read_blobs
from ramet.git.litter import is_litter
from ramet.project import Project
from ramet.worktrees import registry
from ramet.worktrees.collected import collected_ref
from ramet.worktrees.leftovers import DISPOSABLE, job_name
from ramet.worktrees.model import Worktree, anchored_git

MOST_FILES = 200
MOST_BYTES = 1 << 20

Lines = tuple[str, ...]


class Collision(NamedTuple):
    path: str
    first_line: int
    last_line: int
    """In this worktree's version of the file."""
    other: str
    """A worktree or a job; with `landed`, the target."""
    landed: bool
    original: Lines
    theirs: Lines
    """What the other side has in place of `original`."""
    place: Lines
    """The lines above `original`, which tell two spots of a file apart."""


class _Edit(NamedTuple):
    start: int
    end: int
    new_start: int
    lines: Lines


class _Side(NamedTuple):
    name: str
    base: str
    """The commit at which it left its target."""
    read: Callable[[str], Lines | None]
    landed: bool = False


class CollisionFinder:
    """For the worktree with that git directory. It remembers what cannot change."""

    def __init__(self, project: Project, git_dir: Path) -> None:
        self._project, self._git_dir = project, git_dir
        self._merge_base = lru_cache(1000)(project.repo.merge_base)
        self._committed = lru_cache(2000)(self._read_committed)
        self._edits = lru_cache(500)(_edits)

    def find(self) -> list[Collision]:
        worktrees = registry.recorded(self._project)
        own = next((it for it in worktrees if it.git_dir == self._git_dir), None)
        if not own:
            return []
        peers = [it for it in worktrees if _may_collide(own, it)]
        found = self._project.repo.git.object_ids(
            ref
            for it in (own, *peers)
            for ref in (_target_ref(it), f"worktrees/{it.git_dir.name}/HEAD")
        )
        base, *starts = (
            its_tip and head and self._merge_base(head, its_tip)
            for its_tip, head in zip(found[::2], found[1::2], strict=True)
        )
        if not base:
            return []
        tip = found[0]
        sides = [
            _Side(job_name(peer), start, _reader(peer))
            for peer, start in zip(peers, starts, strict=True)
            if start
        ]
        if tip != base:
            target = "the run's branch" if own.kind == "worker" else own.target or "HEAD"
            sides.insert(0, _Side(target, base, lambda path: self._committed(tip, path), True))
        if not sides:
            return []
        git = anchored_git(own.path, own.git_dir)
        # Unlike `git diff`, this never refreshes the index, which the agent may need to lock.
        paths = git.run("diff-index", "-z", "--name-only", "--no-renames", base, "--").fields
        paths += [it for it in git.untracked_files() if not is_litter(own.path, it)]
        read = _reader(own)
        return [
            collision
            for path in list(dict.fromkeys(paths))[:MOST_FILES]
            for collision in self._in_file(path, self._committed(base, path), read(path), sides)
        ]

    def _in_file(
        self, path: str, base: Lines | None, ours: Lines | None, sides: list[_Side]
    ) -> Iterator[Collision]:
        if base is None or ours is None or ours == base:
            return
        for side in sides:
            start, theirs = self._committed(side.base, path), side.read(path)
            if start is None or theirs is None or theirs in (start, base, ours):
                continue
            their_edits = _moved(self._edits(start, theirs), self._edits(start, base))
            for other in their_edits:
                met = [
                    edit
                    for edit in self._edits(base, ours)
                    if edit.start <= other.end and other.start <= edit.end
                ]
                if met and (met[0][:2], met[0].lines) != (other[:2], other.lines):
                    first, last = met[0].new_start + 1, met[-1].new_start + len(met[-1].lines)
                    yield Collision(
                        path, first, max(first, last), side.name, side.landed,
                        base[other.start : other.end], other.lines,
                        base[max(0, other.start - 2) : other.start],
                    )  # fmt: skip

    def _read_committed(self, commit: str, path: str) -> Lines | None:
        git, name = self._project.repo.git, f"{commit}:{path}"
        if contents := read_blobs(git, [name], MOST_BYTES):
            return _lines(contents[0])
        return None if git.run("cat-file", "-e", name, ok=(0, 1, 128)).ok else ()


def _target_ref(worktree: Worktree) -> str:
    if worktree.kind == "worker":
        return collected_ref(str(worktree.run))
    return f"refs/heads/{worktree.target}" if worktree.target else "HEAD"


def _may_collide(own: Worktree, other: Worktree) -> bool:
    if other.uid == own.uid or other.task == DISPOSABLE:
        return False
    if other.no_checkout or not other.path.is_dir():
        return False
    if own.run and own.run == other.run:
        # Attempts at one job are rivals, of which only one lands.
        return own.kind == other.kind == "worker" and _job_of(own) != _job_of(other)
    return not own.target or not other.target or own.target == other.target


def _job_of(worker: Worktree) -> str:
    name = job_name(worker)
    return found[0] if (found := re.match(r".*-item_\d+", name)) else name


def _reader(worktree: Worktree) -> Callable[[str], Lines | None]:
    """A missing file has no lines. None stands for a file that cannot be compared."""

    def read(path: str) -> Lines | None:
        file = worktree.path.resolve() / path
        if not os.path.lexists(file):
            return None if (worktree.git_dir / "info/sparse-checkout").exists() else ()
        # A link must not bring a file from outside the tree into an agent's context.
        if file.resolve() != file or not file.is_file() or file.stat().st_size > MOST_BYTES:
            return None
        return _lines(file.read_bytes())

    return read


def _lines(content: bytes) -> Lines | None:
    if b"\0" in content or content.startswith(b"version https://git-lfs"):
        return None
    return tuple(line.decode(errors="replace") for line in content.splitlines())


def _edits(old: Lines, new: Lines) -> list[_Edit]:
    head = _equal_start(old, new)
    tail = _equal_start(old[head:][::-1], new[head:][::-1])
    matcher = SequenceMatcher(None, old[head : len(old) - tail], new[head : len(new) - tail])
    return [
        _Edit(head + start, head + end, head + new_start, new[head + new_start : head + new_end])
        for step, start, end, new_start, new_end in matcher.get_opcodes()
        if step != "equal"
    ]


def _equal_start(one: Lines, other: Lines) -> int:
    return sum(takewhile(bool, map(eq, one, other)))


def _moved(edits: list[_Edit], history: list[_Edit]) -> Iterator[_Edit]:
    """The edits as they apply after `history`. One that collides with that has no place."""
    for edit in edits:
        if not any(it.start <= edit.end and edit.start <= it.end for it in history):
            by = sum(len(it.lines) - (it.end - it.start) for it in history if it.end < edit.start)
            yield edit._replace(start=edit.start + by, end=edit.end + by)
