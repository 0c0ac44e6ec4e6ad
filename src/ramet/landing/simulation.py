"""Questions about many commits at once, each answered by a single git call."""

import os
import re
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from ramet.errors import RametError
from ramet.git.repository import TreeMerge
from ramet.git.runner import ANY_EXIT, Git
from ramet.landing.changes import DIRECTORY, RAW, Change
from ramet.project import Project

Pair = tuple[str, str]


class Footprint(NamedTuple):
    """The paths that a piece of work changes. A rename counts with both of its paths."""

    files: frozenset[str] = frozenset()
    directories: frozenset[str] = frozenset()
    vacated: frozenset[str] = frozenset()
    """Directories that it removes, and may have renamed."""

    @classmethod
    def of(cls, changes: Sequence[Change]) -> "Footprint":
        trees = [change for change in changes if DIRECTORY in (change.mode, change.old_mode)]
        return cls(
            frozenset(it.path for it in changes if DIRECTORY not in (it.mode, it.old_mode)),
            frozenset(change.path for change in trees),
            frozenset(change.path for change in trees if change.status == "D"),
        )

    def joined(self, other: "Footprint") -> "Footprint":
        return Footprint(*(ours | theirs for ours, theirs in zip(self, other, strict=True)))

    def overlaps(self, other: "Footprint") -> bool:
        """False only if the two cannot conflict."""
        return not self.files.isdisjoint(other.files) or self._clash(other) or other._clash(self)

    def _clash(self, other: "Footprint") -> bool:
        return not other.directories.isdisjoint(self.files | self.vacated)


class History:
    """The commits that some heads have and `tip` lacks."""

    def __init__(self, git: Git, tip: str, heads: Sequence[str]) -> None:
        self._git, self._tip = git, tip
        lines = git.run("rev-list", "--parents", *heads, f"^{tip}", "--").lines
        self._parents = {commit: parents for commit, *parents in map(str.split, lines)}

    def of(self, head: str) -> tuple[frozenset[str], list[str]]:
        """A head's own commits, and its merge bases with the tip."""
        own, edge, unseen = set(), set(), [head]
        while unseen:
            commit = unseen.pop()
            if commit not in self._parents:
                edge.add(commit)
            elif commit not in own:
                own.add(commit)
                unseen += self._parents[commit]
        if len(edge) > 1:
            return frozenset(own), self._git.run("merge-base", "--all", self._tip, head).lines
        return frozenset(own), list(edge)


def footprints(git: Git, spans: Sequence[Pair]) -> list[Footprint]:
    """The footprint of each (old, new), which name commits or trees."""
    if not spans:
        return []
    names = "".join(f"{name}^{{tree}}\n" for span in spans for name in span)
    trees = git.run("cat-file", "--batch-check=%(objectname)", stdin=names.encode()).lines
    lines = "".join(f"{old} {new}\n" for old, new in zip(trees[::2], trees[1::2], strict=True))
    output = git.run("diff-tree", "--stdin", "-t", *RAW, stdin=lines.encode()).stdout
    # Git repeats each line of input, and then gives that pair's changes.
    token = re.compile(r"\w+ \w+\n|(:[^\0]*)\0([^\0]*)\0")
    changes: list[list[Change]] = []
    for match in token.finditer(os.fsdecode(output)):
        if match[1]:
            changes[-1].append(Change.parse(match[1], match[2]))
        else:
            changes.append([])
    return [Footprint.of(it) for it in changes]


def simulate(project: Project, pairs: Sequence[Pair]) -> list[TreeMerge | None]:
    """Merge each pair of commits in the object store; None where git cannot."""
    if not pairs:
        return []
    batch = project.repo.git.run(
        "merge-tree", "--stdin", "--name-only", "--no-messages",
        stdin="".join(f"{one} {other}\n" for one, other in pairs).encode(),
        ok=ANY_EXIT,
    )  # fmt: skip
    if not batch.ok:  # Git 2.38 has no --stdin, and later ones give up at the first failure.
        return [_simulate_one(project, pair) for pair in pairs]
    fields = iter(batch.fields)
    return [
        TreeMerge(next(fields), status == "1", list(takewhile(bool, fields))) for status in fields
    ]


def _simulate_one(project: Project, pair: Pair) -> TreeMerge | None:
    try:
        return project.repo.merge_trees(*pair)
    except RametError as error:
        project.notify(f"Cannot simulate a merge: {error.message}")
        return None
