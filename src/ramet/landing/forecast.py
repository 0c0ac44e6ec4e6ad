"""Predicting which worktrees will conflict. It writes objects only, never an index, ref or file.

1. Make a commit of each worktree's present state, uncommitted work included.
2. Find each one's own commits and its footprint: the paths that it changes. Git is asked about all
   worktrees at once, so the cost stays close to that of step 1.
3. Simulate a merge with the target, and then with each other worktree, but only where the
   footprints overlap. Most pairs cannot conflict, and merges are the slow part.
4. Suggest an order in which many land without a conflict.
"""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations, takewhile
from typing import Any, NamedTuple

from ramet.errors import RametError
from ramet.git.changes import DIRECTORY, RAW, Change
from ramet.git.repository import TreeMerge
from ramet.git.runner import ANY_EXIT, Git, line_joined
from ramet.landing.strategies import rewritten_part
from ramet.process.threads import map_in_parallel
from ramet.project import Project
from ramet.worktrees.model import Worktree
from ramet.worktrees.registry import list_worktrees
from ramet.worktrees.status import working_commit

Pair = tuple[str, str]


class Collision(NamedTuple):
    a: str
    b: str
    """Another worktree, or the target branch of `a`."""
    files: list[str]
    with_target: bool = False

    def to_dict(self) -> dict[str, Any]:
        return self._asdict()


class Forecast(NamedTuple):
    collisions: list[Collision]
    order: list[str]
    """The worktrees that have work to land, in the suggested order."""
    names: list[str]
    """All the worktrees that were looked at."""
    clean: list[str]
    """The start of `order`: those that land one after the other without a conflict."""

    def to_list(self) -> list[dict[str, Any]]:
        return [collision.to_dict() for collision in self.collisions]


class Footprint(NamedTuple):
    """The paths that a piece of work changes. A rename counts with both of its paths."""

    files: frozenset[str] = frozenset()
    directories: frozenset[str] = frozenset()
    removed_directories: frozenset[str] = frozenset()
    """These may have been renamed."""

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
        return (
            not self.files.isdisjoint(other.files)
            or self._replaces_directory_of(other)
            or other._replaces_directory_of(self)
        )

    def _replaces_directory_of(self, other: "Footprint") -> bool:
        return not other.directories.isdisjoint(self.files | self.removed_directories)


class _Work(NamedTuple):
    name: str
    commit: str
    target: str | None
    tip: str
    """The target's tip; without a target, the commit where the worktree began."""
    commits: frozenset[str] = frozenset()
    """Its commits that the tip lacks."""
    base: str | None = None
    """None if there are several merge bases; footprints then prove nothing."""
    footprint: Footprint = Footprint()


def forecast(project: Project) -> Forecast:
    worktrees = [it for it in list_worktrees(project) if not it.prunable]
    current = _current_work(project, worktrees)
    works, with_target = _target_collisions(project, _with_history(project, current))
    between = _pair_collisions(project, works, with_target)
    clean, rest = _landing_order([work.name for work in works], with_target, between)
    return Forecast(with_target + between, clean + rest, [it.name for it in current], clean)


def _current_work(project: Project, worktrees: list[Worktree]) -> list[_Work]:
    tips = project.repo.refs("refs/heads")
    namesakes = Counter(worktree.name for worktree in worktrees)

    def look(worktree: Worktree) -> _Work | None:
        name = worktree.name if namesakes[worktree.name] == 1 else worktree.id
        try:
            commit = working_commit(project, worktree)
        except (RametError, OSError) as error:
            project.notify(f"Leaving out {name}: {error}")
            return None
        tip = tips.get(f"refs/heads/{worktree.target}") if worktree.target else None
        return _Work(name, commit, worktree.target if tip else None, tip or worktree.base_sha)

    return [work for work in map_in_parallel(look, worktrees) if work]


def _with_history(project: Project, works: list[_Work]) -> list[_Work]:
    """Those with something to land, each with its commits, its base and its footprint."""
    repo, found = project.repo, []
    histories = {
        tip: History(repo.git, tip, [work.commit for work in works if work.tip == tip])
        for tip in {work.tip for work in works}
    }
    for work in works:
        commits, bases = histories[work.tip].of(work.commit)
        if not commits:
            continue
        if not bases:
            project.notify(f"Leaving out {work.name}: it has no commit in common with its target.")
            continue
        ref = f"refs/heads/{work.target}"
        if rewritten_part(project, ref, work.tip, work.commit) != work.commit:
            found.append(work._replace(commits=commits, base=bases[0] if len(bases) == 1 else None))
    changed = footprints(repo.git, [(work.base or work.tip, work.commit) for work in found])
    return [work._replace(footprint=it) for work, it in zip(found, changed, strict=True)]


def _target_collisions(project: Project, works: list[_Work]) -> tuple[list[_Work], list[Collision]]:
    git = project.repo.git
    spans = list({(work.base or work.tip, work.tip) for work in works})
    moved = dict(zip(spans, footprints(git, spans), strict=True))
    suspects = [
        work
        for work in works
        if work.target and (not work.base or work.footprint.overlaps(moved[work.base, work.tip]))
    ]
    results = simulate(project, [(work.tip, work.commit) for work in suspects])
    merges = list(zip(suspects, results, strict=True))
    collisions = [
        Collision(work.name, str(work.target), merged.conflicts, with_target=True)
        for work, merged in merges
        if merged and not merged.clean
    ]
    # Where the target has renamed a file, the work lands under a path that it never touched.
    landed = [(work, merged.tree) for work, merged in merges if merged]
    changed = footprints(git, [(work.tip, tree) for work, tree in landed])
    extra = {work.name: it for (work, _), it in zip(landed, changed, strict=True)}
    widened = [
        work._replace(footprint=work.footprint.joined(extra.get(work.name, Footprint())))
        for work in works
    ]
    return widened, collisions


def _pair_collisions(
    project: Project, works: list[_Work], with_target: list[Collision]
) -> list[Collision]:
    pairs = list(_pairs_that_may_conflict(works))
    merges = simulate(project, [(one.commit, other.commit) for one, other in pairs])
    known = {collision.a: set(collision.files) for collision in with_target}
    collisions = []
    for (one, other), merged in zip(pairs, merges, strict=True):
        if not merged or merged.clean:
            continue
        # The one that started later holds newer commits of the target. A conflict with those is
        # already reported as a conflict with the target.
        inherited = {
            path
            for older, younger in ((one, other), (other, one))
            for path in known.get(older.name, set()) - younger.footprint.files
            if older.base != younger.base and older.commits.isdisjoint(younger.commits)
        }
        files = [path for path in merged.conflicts if path not in inherited]
        if files or not merged.conflicts:
            collisions.append(Collision(one.name, other.name, files))
    return collisions


def _pairs_that_may_conflict(works: list[_Work]) -> Iterator[tuple[_Work, _Work]]:
    for one, other in combinations(works, 2):
        if one.target and other.target and one.target != other.target:
            continue
        # With commits in common, one side may undo a change that the other builds on.
        unsure = not one.base or not other.base or not one.commits.isdisjoint(other.commits)
        if unsure or one.footprint.overlaps(other.footprint):
            yield one, other


def _landing_order(
    names: list[str], with_target: Sequence[Collision], between: Sequence[Collision]
) -> tuple[list[str], list[str]]:
    """Those that land cleanly together, picking the fewest conflicts first; and the others."""
    rivals: dict[str, set[str]] = {name: set() for name in names}
    for collision in between:
        rivals[collision.a].add(collision.b)
        rivals[collision.b].add(collision.a)
    stuck = {collision.a for collision in with_target}
    remaining, clean = [name for name in names if name not in stuck], []
    while remaining:
        best = min(remaining, key=lambda name: len(rivals[name].intersection(remaining)))
        clean.append(best)
        remaining = [name for name in remaining if name != best and name not in rivals[best]]
    rest = [name for name in names if name not in clean]
    return clean, sorted(rest, key=lambda name: len(rivals[name]) + (name in stuck))


class History:
    """The commits that some heads have and `tip` lacks."""

    def __init__(self, git: Git, tip: str, heads: Sequence[str]) -> None:
        self._git, self._tip = git, tip
        self._parents = git.commit_parents(*heads, f"^{tip}")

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
    trees = git.object_ids(f"{name}^{{tree}}" for span in spans for name in span)
    pairs = line_joined(map(" ".join, zip(trees[::2], trees[1::2], strict=True)))
    output = git.without_index().run("diff-tree", "--stdin", "-t", *RAW, stdin=pairs).stdout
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
        stdin=line_joined(map(" ".join, pairs)),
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
