"""A worktree's own work: what `diff` shows, `ls` counts, `merge` lands and `sync` carries over.

Git's merge base is the wrong place to measure from once either side has been rewritten. So:

1. List the commits that the head has and the target lacks.
2. Leave out the foreign ones: those below the recorded base, those that the target once had and
   dropped, those of the branch that the work began on, and those on the target's upstream. A
   commit that was made in this worktree is foreign only if a rebase copied it from a foreign one.
3. Leave out those that the target holds as a squashed or rebased copy.
4. Put back the worktree's landed commits that the target has reverted since (`reverts.py`).
5. What is left is the work. Its base is the state just below it, and landing means making the
   change from that base to the head in the target.

Usually steps 2 to 4 find nothing, and the base is git's merge base.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from itertools import pairwise
from typing import Literal, NamedTuple

from ramet.errors import RametError
from ramet.files import read
from ramet.git.merging import TreeMerge, apply_change, merge_commits, settled_as, stand_in
from ramet.git.repository import Repository
from ramet.git.runner import ANY_EXIT, Git
from ramet.project import Project
from ramet.worktrees import reverts
from ramet.worktrees.copies import find_copies, picked_from, sharing_paths
from ramet.worktrees.model import Worktree
from ramet.worktrees.registry import recorded
from ramet.worktrees.reverts import MOST_COMMITS, Graph, commits_touching, reachable

Mark = Literal["base", "own", "picked", "landed"]

_FEW_COMMITS = 20
# The reflog's words for a commit that was made here, as opposed to one that was moved to.
_MADE_HERE = re.compile(
    r"(commit|revert|am)\b|cherry-pick: (?!fast-forward)|[^:]*: Merge made by"
    r"|(rebase|pull)[^:]*\((pick|reword|edit|squash|fixup|continue|merge)\): (?!fast-forward)"
)
_PICKED = re.compile(r"(rebase|pull)[^:]*\((pick|continue)\): (?!fast-forward)")


class Origin(NamedTuple):
    """What is known about where a worktree's commits came from."""

    bases: tuple[str, ...] = ()
    """Commits that it was built on: the recorded base, and later ones."""
    own: frozenset[str] = frozenset()
    """Commits that are known to be its own, including ones that were rewritten since."""
    landed: frozenset[str] = frozenset()
    """Its heads at its earlier landings."""
    branches: tuple[str, ...] = ()
    """Whatever is or was on these branches, or on their upstreams, is theirs."""
    uid: str = ""
    picked: frozenset[str] = frozenset()
    """Those of `own` that a rebase has copied from other commits."""
    beyond: tuple[str, ...] = ()
    """In a stack, the targets of its parent and of the worktrees below that."""


class Unrelated(RametError):
    def __init__(self, name: str = "It", target: str = "its target") -> None:
        super().__init__(
            f"{name} and {target} have no commit in common.",
            "If this is a shallow clone, run: git fetch --unshallow",
        )


def origin_of(project: Project, worktree: Worktree, into: str | None = None) -> Origin:
    if worktree.kind == "foreign":
        return Origin()
    marks: dict[str, set[str]] = defaultdict(set)
    for row in project.store.query("SELECT * FROM work_marks WHERE uid = ?", (worktree.uid,)):
        marks[row["kind"]].add(row["commit_id"])
    logs = reflog(project.repo, Git.in_git_dir(worktree.git_dir), "HEAD")
    if worktree.branch and worktree.branch != worktree.own_branch:
        logs += reflog(project.repo, None, f"refs/heads/{worktree.branch}")
    made = {commit for commit, why in logs if _MADE_HERE.match(why)} - {worktree.base_sha}
    return Origin(
        (worktree.base_sha, *sorted(marks["base"] - {worktree.base_sha})),
        frozenset(made | marks["own"]),
        frozenset(marks["landed"]),
        tuple(dict.fromkeys(filter(None, (into, worktree.target)))),
        worktree.uid,
        frozenset(commit for commit, why in logs if _PICKED.match(why)) | marks["picked"],
        _targets_beyond(project, worktree),
    )


def _targets_beyond(project: Project, worktree: Worktree) -> tuple[str, ...]:
    targets, line = {it.own_branch: it.target for it in recorded(project)}, [worktree.target]
    while line[-1] and (target := targets.get(line[-1])) and target not in line:
        line.append(target)
    return tuple(filter(None, line[1:]))


def mark(project: Project, uid: str, kind: Mark, commits: Iterable[str]) -> None:
    """Remember what the reflogs will not: they expire, and go with a worktree or its branch."""
    if rows := [(uid, commit, kind) for commit in commits]:
        with project.store.transaction() as db:
            db.executemany("INSERT OR IGNORE INTO work_marks VALUES (?, ?, ?)", rows)


def claim_moved_commits(project: Project, worktree: Worktree) -> None:
    """For a worktree on an existing branch, if `git reset` moved its target away from that tip.

    That is how commits which were made on the target by mistake get a branch of their own.
    """
    repo, head, target = project.repo, worktree.head, worktree.target
    if not (head and target) or head == worktree.base_sha:
        return
    log = reflog(repo, None, f"refs/heads/{target}")
    if any(old == head and why.startswith("reset:") for (old, _), (_, why) in pairwise(log)):
        theirs = [f"^{worktree.base_sha}", f"^{upstream_ref(repo, target)}"]
        mark(project, worktree.uid, "own", repo.git.commit_parents(head, heads=theirs))


def inherit_marks(project: Project, former_uid: str, uid: str) -> None:
    project.store.execute(
        "INSERT OR IGNORE INTO work_marks SELECT ?, commit_id, kind FROM work_marks WHERE uid = ?",
        (uid, former_uid),
    )


def record_copies(project: Project, target_ref: str, copies: Mapping[str, str]) -> None:
    """Note which commit holds the work of each. That counts once the target contains it."""
    target = target_ref.removeprefix("refs/heads/")
    if rows := [(commit, target, result) for commit, result in copies.items()]:
        with project.store.transaction() as db:
            db.executemany("INSERT OR IGNORE INTO landed_tips VALUES (?, ?, ?)", rows)
            # A copy of a copy holds the original too.
            db.executemany(
                "INSERT OR IGNORE INTO landed_tips SELECT tip, ?, ? FROM landed_tips"
                " WHERE result = ?",
                [(target, result, commit) for commit, result in copies.items()],
            )


def upstream_ref(repo: Repository, branch: str) -> str:
    """Where the branch's upstream is after a fetch. That ref need not exist."""
    remote = repo.config.get(f"branch.{branch}.remote", ".")
    name = repo.config.get(f"branch.{branch}.merge", branch).removeprefix("refs/heads/")
    return f"refs/remotes/origin/{branch}" if remote == "." else f"refs/remotes/{remote}/{name}"


class Work:
    """The own work of `head`, as against the commit `tip` of its target."""

    def __init__(self, project: Project, origin: Origin, head: str, tip: str) -> None:
        self._project, self._repo, self._git = project, project.repo, project.repo.git
        self.origin, self.head, self.tip = origin, head, tip
        self._graph: Graph = {}
        self._theirs: Graph = {}
        self._rivals: list[str] | None = None
        self._merges: dict[str, TreeMerge] = {}
        if head != tip:
            listing = ("--left-right", "--topo-order", "--parents", f"{tip}...{head}")
            for commit, *parents in map(str.split, self._git.commits(*listing)):
                (self._theirs if commit[0] == "<" else self._graph)[commit[1:]] = parents
        self._ahead = list(self._graph)
        self.behind = len(self._theirs)
        if self._ahead and not _edge(self._graph, head, self._graph):
            raise Unrelated
        self.foreign = self._find_foreign()
        """Commits in its history that are neither its own nor in the target."""
        self._mine = [it for it in self._ahead if it not in self.foreign]
        self._copies = self._recorded_copies(self._mine)
        self._merged_in = self._find_merged_in()
        self._copies |= self._recorded_copies(self._merged_in)
        self._settle()

    @property
    def ahead(self) -> int:
        return len({*self._mine, *self.commits})

    @property
    def has_merges(self) -> bool:
        return any(len(self._graph[commit]) > 1 for commit in self.commits)

    def left_out(self) -> set[str]:
        """The foreign commits of which the target has no copy either."""
        foreign = [commit for commit in self._ahead if commit in self.foreign]
        lacking = self.foreign - self._recorded_copies(foreign).keys()
        if not lacking:
            return lacking
        # `git pull --rebase` copies the target's commits, and Ramet has no record of that.
        uncopied = self._git.commits("--cherry-pick", "--right-only", f"{self.tip}...{self.head}")
        return lacking.intersection(uncopied)

    def is_held(self) -> bool:
        """Whether the target holds all of its work now."""
        if not self.commits:
            return self.head not in self.foreign
        if not self._theirs and not self._copies:
            return False
        merged = self.merge()
        return not self.commits or (merged.clean and merged.tree == self._git.tree_of(self.tip))

    def has_arrived(self) -> bool:
        """`is_held`, but not merely since it takes back something that this tip never had."""
        return self.is_held() and bool(self._rivals or not self.commits)

    @property
    def was_reverted(self) -> bool:
        """Whether a plain merge of the target would take some of its work out of the head."""
        return bool(self._reverted)

    @property
    def keeps_history(self) -> bool:
        """Whether the head can join the target's history. If not, `commits` are replayed."""
        return not self.foreign and not self._reverted

    @property
    def is_plain(self) -> bool:
        """Whether `git merge` does the right thing with it."""
        return self.keeps_history and self._pending == set(self._ahead)

    def merge(self, content: str | None = None) -> TreeMerge:
        """The target with the work in it. `content` is a commit of uncommitted work on the head."""
        content = content or self.head
        self.find_unrecorded_copies()
        if content not in self._merges:
            self._merges[content] = self._merge(content)
        return self._merges[content]

    def _merge(self, content: str) -> TreeMerge:
        if self.is_plain:
            return merge_commits(self._repo, self.tip, content)
        return apply_change(self._repo, self.tip, self.base, content)

    @property
    def edge(self) -> list[str]:
        """The commits that its own were built on."""
        return _edge(self._graph, self.head, self._pending)

    @cached_property
    def base(self) -> str:
        """A commit with all that the head holds apart from the work. It may be made for this."""
        return self._base_below(self._pending)

    def remember(self) -> None:
        """Store which commits are its own, and what they were built on."""
        project, uid = self._project, self.origin.uid
        own = self.origin.own - self.foreign
        merged_in = set(self._mine) - own
        if merged_in and self.origin.beyond:  # Seen from the parent, these look like its work too.
            theirs = (f"^{it}" for it in self._refs_of(self.origin.beyond))
            merged_in &= self._git.commit_parents(self.head, f"^{self.tip}", heads=theirs).keys()
        mark(project, uid, "own", own | merged_in)
        mark(project, uid, "base", _edge(self._graph, self.head, {*self._mine, *self._merged_in}))

    def find_unrecorded_copies(self) -> bool:
        """Look for squashes and cherry-picks that Ramet did not make. Says if there were any.

        Without this, a merge that is clean would drop later work that takes a part of them back.
        """
        if self._rivals is not None or not self.commits or not self._theirs:
            return False
        git, singles = self._git, [it for it in self.commits if len(self._graph[it]) == 1]
        if len(self._theirs) <= _FEW_COMMITS:  # This takes one git process in place of two.
            theirs = [it for it in reversed(self._theirs) if len(self._theirs[it]) == 1]
            self._rivals = sharing_paths(git, theirs, singles[-MOST_COMMITS:])
        else:
            paths = reverts.paths_of(git, singles[-MOST_COMMITS:])
            self._rivals = commits_touching(git, self.tip, self.head, paths)
        if not self._rivals:
            return False
        # Each commit alone, and all the work up to each commit.
        changes = [(it, self._graph[it][0]) for it in singles]
        changes += [(it, self.base) for it in self.commits[-MOST_COMMITS:]]
        found: dict[str, str] = {}
        for (commit, old), copy in find_copies(self._repo, changes, self._rivals):
            held = reachable(self._graph, [commit]) if old == self.base else [commit]
            found |= dict.fromkeys(held, copy)
        before = self.commits
        for commit in found.keys() & set(before):
            self._copies.setdefault(commit, set()).add(found[commit])
        self._settle()
        return self.commits != before

    def _refs_of(self, branches: Iterable[str]) -> list[str]:
        return [
            ref for it in branches for ref in (f"refs/heads/{it}", upstream_ref(self._repo, it))
        ]

    def _find_foreign(self) -> set[str]:
        origin, git = self.origin, self._git
        doubtful, picked = set(self._ahead) - origin.own, origin.picked.intersection(self._ahead)
        if not (doubtful or picked) or not origin.bases:
            return set()
        refs = self._refs_of(origin.branches)
        former = {commit for ref in refs for commit, _ in reflog(self._repo, None, ref)}
        others = [*origin.bases, *refs, *former]
        if doubtful:
            not_theirs = (f"^{it}" for it in others)
            doubtful -= git.commit_parents(self.head, f"^{self.tip}", heads=not_theirs).keys()
        return doubtful | self._copies_of_foreign(picked, others)

    def _copies_of_foreign(self, picked: Collection[str], others: list[str]) -> set[str]:
        """`git rebase` copies all commits that the new base lacks, whoever made them."""
        git, origin = self._git, self.origin
        if not picked:
            return set()
        originals = git.commit_parents(f"-n{MOST_COMMITS}", heads=others).keys() - origin.own
        return picked_from(git, picked, originals, but_not=origin.own - origin.picked)

    def _find_merged_in(self) -> list[str]:
        """Its own commits that are part of the target's history."""
        own = self.origin.own.difference(self._ahead)
        if not own or not (self._theirs or self.foreign):
            return []  # With nothing after them in the target, none was reverted.
        floor = [f"^{self.origin.bases[0]}"]
        below = self._git.commit_parents("--topo-order", self.head, heads=floor)
        self._graph |= below
        return [commit for commit in below if commit in own]

    def _recorded_copies(self, commits: list[str]) -> dict[str, set[str]]:
        """For each commit, those of the target into which Ramet squashed or rebased it."""
        found: dict[str, set[str]] = {}
        for start in range(0, len(commits), 500):
            some = commits[start : start + 500]
            marks = ",".join("?" * len(some))
            for row in self._project.store.query(
                f"SELECT tip, result FROM landed_tips WHERE tip IN ({marks})", some
            ):
                found.setdefault(row["tip"], set()).add(row["result"])
        unsure = {it for results in found.values() for it in results} - self._theirs.keys()
        # Git may have collected a result that never landed; it then exits with 128.
        absent = {
            it
            for it in unsure
            if not self._git.run("merge-base", "--is-ancestor", it, self.tip, ok=(0, 1, 128)).ok
        }
        # A replay after a revert can make the very commit again that the work has come after.
        for result in unsure - absent:
            for later in self._git.commits("--ancestry-path", self.head, f"^{result}"):
                found.get(later, set()).discard(result)
        recorded = set(found)
        for commit in commits:  # Format 1 recorded only the head of each landing.
            for parent in set(self._graph[commit]).intersection(commits) - recorded:
                found.setdefault(parent, set()).update(found.get(commit, ()))
        return {commit: results - absent for commit, results in found.items() if results - absent}

    def _settle(self) -> None:
        """Decide which of its commits the target holds now."""
        vars(self).pop("base", None)
        self._merges.clear()
        holders = {it: {it} for it in self._merged_in}
        for commit, results in self._copies.items():
            holders[commit] = holders.get(commit, set()) | results
        self._reverted = self._find_reverted(holders)
        # Where the head has merged the copy, git's merge base is already past the original.
        absorbed = {
            it for it in self._mine if it in holders and not holders[it] & self._theirs.keys()
        }
        self._pending = (set(self._mine) - holders.keys()) | self._reverted | absorbed
        oldest_first = list(reversed(self._graph))
        held = [it for it in oldest_first if it in holders and it not in self._pending]
        for landing in reversed(self._landings(held)):
            if not self._was_undone_by_hand(landing):
                break
            self._reverted.update(landing)
            self._pending.update(landing)
        own = {*self._mine, *self._merged_in}
        for commit in oldest_first:  # A merge on top of reverted work has to land again with it.
            parents = self._graph[commit]
            if commit in own and len(parents) > 1 and parents[0] in self._reverted:
                self._reverted.add(commit)
                self._pending.add(commit)
        self.commits = [it for it in oldest_first if it in self._pending and it not in absorbed]
        """Its own commits that the target does not hold, parents first."""

    def _find_reverted(self, holders: dict[str, set[str]]) -> set[str]:
        """`holders` has, for each commit that landed, those of the target that brought it in."""
        if not holders or not self._theirs:
            return set()
        history = (self._git, self._graph | self._theirs, self.tip, self.head)
        own = self.origin.own.union(*holders.values())
        named = reverts.reverted_by_name(*history, own)
        reverted = {commit for commit, held_by in holders.items() if held_by <= named}
        rest = [it for it in reversed(self._graph) if it in holders and it not in reverted]
        return reverted | reverts.reverted_by_hunks(*history, holders, self._landings(rest), own)

    def _landings(self, held: list[str]) -> list[list[str]]:
        """The commits, oldest first, grouped by the landing that they were part of."""
        groups: list[list[str]] = [[]]
        for commit in held:
            groups[-1].append(commit)
            if commit in self.origin.landed:
                groups.append([])
        return [group for group in groups if group]

    def _was_undone_by_hand(self, landing: list[str]) -> bool:
        """Whether the target has no trace of these commits left, however many steps that took."""
        if not self._theirs:
            return False
        after, before = (
            self._base_below(self._pending),
            self._base_below({*self._pending, *landing}),
        )
        changed = self._git.changed_paths(before, after)
        if not changed or not set(changed) <= set(self._git.changed_paths(after, self.tip)):
            return False
        without = apply_change(self._repo, self.tip, after, before)
        is_gone = without.clean and without.tree == self._git.tree_of(self.tip)
        return is_gone and not reverts.was_moved(self._git, before, after, self.tip)

    def _base_below(self, work: set[str]) -> str:
        repo, edge = self._repo, _edge(self._graph, self.head, work)
        if not edge:
            raise Unrelated
        if len(edge) > 1:
            edge = self._git.run("merge-base", "--independent", *edge).lines
        base = edge[0]
        for other in edge[1:]:
            # Where the two conflict, the head has the resolution. Take the target's version as the
            # base, so that the resolution counts as work.
            both = settled_as(repo, merge_commits(repo, base, other), self.tip)
            base = stand_in(repo, both, base, other)
        # Work can lie below its base, as when a later commit of the target was merged on top.
        buried = reachable(self._graph, edge) & work
        for commit in (it for it in self._graph if it in buried and len(self._graph[it]) == 1):
            [parent] = self._graph[commit]
            without = settled_as(repo, apply_change(repo, base, commit, parent), parent)
            base = stand_in(repo, without, base)
        return base


def _edge(graph: Graph, head: str, inside: Collection[str]) -> list[str]:
    """The commits just below those inside; the head itself if it is not inside."""
    if head not in inside:
        return [head]
    return sorted({parent for commit in inside for parent in graph[commit] if parent not in inside})


def reflog(repo: Repository, git: Git | None, ref: str) -> list[tuple[str, str]]:
    """Each commit that the ref has pointed to, oldest first, and why. Reftable needs git."""
    git = git or Git.in_git_dir(repo.common_dir)
    if (repo.common_dir / "reftable").is_dir() and git.cwd.is_dir():
        listing = ("--walk-reflogs", "--no-show-signature", "--format=%H %gs", ref, "--")
        lines = reversed(git.run("log", *listing, ok=ANY_EXIT).lines)
        return [(commit, why) for commit, _, why in (it.partition(" ") for it in lines)]
    found = []
    for line in (read(git.cwd / "logs" / ref) or "").split("\n"):
        if match := re.match(r"(\w+) (\w+) [^\t]*\t?(.*)", line):
            found += [(match[1], ""), (match[2], match[3])]
    return [(commit, why) for commit, why in found if commit.strip("0")]
