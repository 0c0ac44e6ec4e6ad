"""Which worktrees will collide. It writes objects only, and touches no index, ref or file.

A merge is simulated only where two sides' changes overlap. The history and the changes of all
worktrees come from one git call each, so the cost is close to that of looking for uncommitted work.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple

from ramet.errors import RametError
from ramet.landing.rewrites import rewritten_part
from ramet.landing.simulation import Footprint, History, footprints, simulate
from ramet.process.threads import map_in_parallel
from ramet.project import Project
from ramet.worktrees.model import Worktree
from ramet.worktrees.registry import list_worktrees
from ramet.worktrees.status import working_commit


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


class _Work(NamedTuple):
    name: str
    commit: str
    target: str | None
    tip: str
    """Of the target; without one, the commit where the worktree began."""
    commits: frozenset[str] = frozenset()
    """Those that the tip lacks."""
    base: str | None = None
    """None if there are several merge bases; footprints then prove nothing."""
    footprint: Footprint = Footprint()


def forecast(project: Project) -> Forecast:
    worktrees = [it for it in list_worktrees(project) if not it.prunable]
    looked_at = _look(project, worktrees)
    works, with_target = _meet_targets(project, _with_history(project, looked_at))
    between = _meet_each_other(project, works, with_target)
    clean, rest = _order([work.name for work in works], with_target, between)
    return Forecast(with_target + between, clean + rest, [it.name for it in looked_at], clean)


def _look(project: Project, worktrees: list[Worktree]) -> list[_Work]:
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
    prints = footprints(repo.git, [(work.base or work.tip, work.commit) for work in found])
    return [work._replace(footprint=it) for work, it in zip(found, prints, strict=True)]


def _meet_targets(project: Project, works: list[_Work]) -> tuple[list[_Work], list[Collision]]:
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
    prints = footprints(git, [(work.tip, tree) for work, tree in landed])
    extra = {work.name: it for (work, _), it in zip(landed, prints, strict=True)}
    widened = [
        work._replace(footprint=work.footprint.joined(extra.get(work.name, Footprint())))
        for work in works
    ]
    return widened, collisions


def _meet_each_other(
    project: Project, works: list[_Work], with_target: list[Collision]
) -> list[Collision]:
    pairs = list(_suspect_pairs(works))
    merges = simulate(project, [(one.commit, other.commit) for one, other in pairs])
    known = {collision.a: set(collision.files) for collision in with_target}
    collisions = []
    for (one, other), merged in zip(pairs, merges, strict=True):
        if not merged or merged.clean:
            continue
        # The younger one carries the target's commits, and a clash with those is not its doing.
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


def _suspect_pairs(works: list[_Work]) -> Iterator[tuple[_Work, _Work]]:
    for one, other in combinations(works, 2):
        if one.target and other.target and one.target != other.target:
            continue
        # With commits in common, one side may undo a change that the other builds on.
        unsure = not one.base or not other.base or not one.commits.isdisjoint(other.commits)
        if unsure or one.footprint.overlaps(other.footprint):
            yield one, other


def _order(
    names: list[str], with_target: Sequence[Collision], between: Sequence[Collision]
) -> tuple[list[str], list[str]]:
    """Many that land cleanly together, by taking the least entangled first; then the others."""
    rivals: dict[str, set[str]] = {name: set() for name in names}
    for collision in between:
        rivals[collision.a].add(collision.b)
        rivals[collision.b].add(collision.a)
    stuck = {collision.a for collision in with_target}
    open_, clean = [name for name in names if name not in stuck], []
    while open_:
        best = min(open_, key=lambda name: len(rivals[name].intersection(open_)))
        clean.append(best)
        open_ = [name for name in open_ if name != best and name not in rivals[best]]
    rest = [name for name in names if name not in clean]
    return clean, sorted(rest, key=lambda name: len(rivals[name]) + (name in stuck))
