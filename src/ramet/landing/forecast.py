"""Predicting which worktrees will conflict. It writes objects only, never an index, ref or file.

1. Make a commit of each worktree's present state, uncommitted work included.
2. Find each one's own work and its footprint: the paths that it changes. Work that a plain merge
   would get wrong, as after its target was rewritten, is first moved onto the target's tip.
3. Simulate a merge with the target, and then with each other worktree, but only where the
   footprints overlap. Most pairs cannot conflict, and merges are the slow part. A fetched upstream
   that is ahead of the target counts as a second target.
4. Suggest an order in which many land without a conflict.
"""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations, compress
from typing import Any, NamedTuple

from ramet.errors import RametError
from ramet.git.changes import DIRECTORY, RAW, Change
from ramet.git.merging import TreeMerge, merge_commits, merge_many, settled_as, stand_in
from ramet.git.runner import Git, line_joined
from ramet.process.threads import map_in_parallel
from ramet.project import Project
from ramet.text import count
from ramet.worktrees.merged import upstream_ahead
from ramet.worktrees.model import Worktree
from ramet.worktrees.own_work import Unrelated, Work, origin_of
from ramet.worktrees.registry import list_worktrees
from ramet.worktrees.status import working_state

Pair = tuple[str, str]

MOST_ANSWERS = 100


class Collision(NamedTuple):
    a: str
    b: str
    """Another worktree, or the target branch of `a` or its upstream."""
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
    answered: frozenset[Pair] = frozenset()
    """The `a` and `b` of each collision for which `on_conflict = "auto"` has an answer."""

    def to_list(self) -> list[dict[str, Any]]:
        return [{**it.to_dict(), "auto": (it.a, it.b) in self.answered} for it in self.collisions]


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
    own: Work
    content: str
    """Its head, or a commit of its uncommitted work."""
    target: str | None
    commit: str
    """The same work, in a commit for which a plain merge is right."""
    base: str | None
    """None if there are several merge bases; footprints then prove nothing."""
    footprint: Footprint = Footprint()

    @property
    def tip(self) -> str:
        """The target's tip; without a target, the commit where the worktree began."""
        return self.own.tip

    @property
    def commits(self) -> set[str]:
        return set(self.own.commits)

    @property
    def is_moved(self) -> bool:
        return self.commit != self.content


def forecast(project: Project) -> Forecast:
    worktrees = [it for it in list_worktrees(project) if not it.prunable]
    current = _current_work(project, worktrees)
    works = [it for it in current if it.own.commits or it.content != it.own.head]
    changed = footprints(project.repo.git, [(it.base or it.tip, it.commit) for it in works])
    works = [work._replace(footprint=it) for work, it in zip(works, changed, strict=True)]
    conflicted: dict[Pair, TreeMerge] = {}
    works, with_target = _target_collisions(project, works, conflicted)
    works, with_upstream = _upstream_collisions(project, works, with_target)
    between = _pair_collisions(project, works, with_target, conflicted)
    with_target += with_upstream
    clean, rest = _landing_order([work.name for work in works], with_target, between)
    names, answered = [it.name for it in current], _answered(project, conflicted)
    return Forecast(with_target + between, clean + rest, names, clean, answered)


def _answered(project: Project, conflicted: dict[Pair, TreeMerge]) -> frozenset[Pair]:
    if not conflicted:
        return frozenset()
    from ramet.landing.auto.settle import can_settle

    # Pairs grow as the square of the worktrees, and each costs a merge by rule.
    pairs = list(conflicted)[:MOST_ANSWERS]
    found = map_in_parallel(lambda pair: can_settle(project, conflicted[pair]), pairs)
    return frozenset(compress(pairs, found))


def _current_work(project: Project, worktrees: list[Worktree]) -> list[_Work]:
    repo, tips = project.repo, project.repo.refs("refs/heads")
    namesakes = Counter(worktree.name for worktree in worktrees)

    def look(worktree: Worktree) -> _Work | None:
        name = worktree.name if namesakes[worktree.name] == 1 else worktree.id
        tip = tips.get(f"refs/heads/{worktree.target}") if worktree.target else None
        try:
            head, content = working_state(project, worktree)
            own = Work(project, origin_of(project, worktree), head, tip or worktree.base_sha)
            work = _Work(name, own, content, worktree.target if tip else None, content, None)
            if own.is_plain:
                return work._replace(base=own.base if own.base in own.edge else None)
            moved = stand_in(repo, settled_as(repo, own.merge(content), content), own.tip)
            return work._replace(commit=moved, base=own.tip)
        except Unrelated:
            project.notify(f"Leaving out {name}: it has no commit in common with its target.")
        except (RametError, OSError) as error:
            project.notify(f"Leaving out {name}: {error}")
        return None

    return [work for work in map_in_parallel(look, worktrees) if work]


def _target_collisions(
    project: Project, works: list[_Work], conflicted: dict[Pair, TreeMerge]
) -> tuple[list[_Work], list[Collision]]:
    git = project.repo.git
    spans = list({(work.base or work.tip, work.tip) for work in works})
    moved = dict(zip(spans, footprints(git, spans), strict=True))
    suspects = [
        work
        for work in works
        if work.target and (not work.base or work.footprint.overlaps(moved[work.base, work.tip]))
    ]
    results = simulate(project, [(work.tip, work.commit) for work in suspects])
    merges = [
        (work, work.own.merge(work.content) if _is_partly_copied(work, merged) else merged)
        for work, merged in zip(suspects, results, strict=True)
    ]
    merges += [(it, it.own.merge(it.content)) for it in works if it.target and it.is_moved]
    collisions = [
        Collision(work.name, str(work.target), merged.conflicts, with_target=True)
        for work, merged in merges
        if merged and not merged.clean
    ]
    conflicted |= {(it.name, str(it.target)): got for it, got in merges if got and not got.clean}
    # Where the target has renamed a file, the work lands under a path that it never touched.
    landed = [(work, merged.tree) for work, merged in merges if merged]
    changed = footprints(git, [(work.tip, tree) for work, tree in landed])
    extra = {work.name: it for (work, _), it in zip(landed, changed, strict=True)}
    widened = [
        work._replace(footprint=work.footprint.joined(extra.get(work.name, Footprint())))
        for work in works
        if work.own.commits or work.content != work.own.head
    ]
    return widened, collisions


def _is_partly_copied(work: _Work, merged: TreeMerge | None) -> bool:
    return bool(merged and not merged.clean and work.own.find_unrecorded_copies())


def _upstream_collisions(
    project: Project, works: list[_Work], with_target: list[Collision]
) -> tuple[list[_Work], list[Collision]]:
    """The work that the targets' upstreams do not hold yet, and its further conflicts there."""
    upstreams = {}
    for target, tip in sorted({(work.target, work.tip) for work in works if work.target}):
        if ahead := upstream_ahead(project, target, tip):
            project.notify(f"{target} is {count(ahead.ahead, 'commit')} behind {ahead.name}.")
            upstreams[target] = ahead
    known = {collision.a: collision.files for collision in with_target}

    def look(work: _Work) -> list[Collision] | None:
        if not (upstream := upstreams.get(work.target or "")):
            return []
        try:
            there = Work(project, work.own.origin, work.own.head, upstream.tip)
        except Unrelated:
            return []
        if work.content == there.head and work.name not in known and there.is_held():
            return None
        merged = there.merge(work.content)
        files = [path for path in merged.conflicts if path not in known.get(work.name, ())]
        return [Collision(work.name, upstream.name, files, with_target=True)] if files else []

    found = map_in_parallel(look, works) if upstreams else [[] for _ in works]
    waiting = [
        work for work, collisions in zip(works, found, strict=True) if collisions is not None
    ]
    return waiting, [collision for collisions in found for collision in collisions or ()]


def _pair_collisions(
    project: Project,
    works: list[_Work],
    with_target: list[Collision],
    conflicted: dict[Pair, TreeMerge],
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
            conflicted[one.name, other.name] = merged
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
    return [*(merge_many(project.repo, pairs) or (_simulate_one(project, it) for it in pairs))]


def _simulate_one(project: Project, pair: Pair) -> TreeMerge | None:
    try:
        return merge_commits(project.repo, *pair)
    except RametError as error:
        project.notify(f"Cannot simulate a merge: {error.message}")
        return None
