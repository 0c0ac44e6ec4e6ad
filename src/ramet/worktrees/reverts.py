"""Finding the commits that a target has taken back.

`git revert` names them in its message. A revert by hand, with `--no-commit` or squashed with others
does not, and shows only in its hunks: they are the exact opposite of those that it takes back.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ramet.git.runner import Git, line_joined

MOST_COMMITS = 300
_MOST_PATHS = 50
_LONGEST_TAIL = 20
_REVERTS = re.compile(r"This reverts commit ([0-9a-f]{7,})")
_PATCH = ("diff-tree", "-p", "-U0", "--full-index", "--no-renames")

Graph = dict[str, list[str]]
"""Each commit's parents. Children come before their parents."""


class _Span(NamedTuple):
    """Consecutive commits, which lead from `old` to `new`."""

    commits: Sequence[str]
    old: str
    new: str


def reverted_by_name(git: Git, graph: Graph, tip: str, head: str, own: Collection[str]) -> set[str]:
    """What `git revert` has taken back since the head last met the tip, and stays so.

    A revert among the `own` commits is a part of the work.
    """
    fields = git.run(
        "rev-list", "--topo-order", "--no-commit-header", "--format=%H%x00%B%x00",
        "--fixed-strings", "--grep=This reverts commit ", tip, f"^{head}", "--",
    ).fields  # fmt: skip
    undone: set[str] = set()
    for revert, message in zip(fields[::2], fields[1::2], strict=True):
        counts = revert.strip() not in undone and revert.strip() not in own
        for name in _REVERTS.findall(message) if counts else ():
            for commit in [it for it in graph if it.startswith(name)]:
                undone.add(commit)
                if len(graph[commit]) > 1:
                    undone.update(git.commits(commit, f"^{graph[commit][0]}"))
    return undone


def reverted_by_hunks(
    git: Git, graph: Graph, tip: str, head: str, holders: Mapping[str, set[str]],
    landings: Sequence[Sequence[str]], own: Collection[str],
) -> set[str]:  # fmt: skip
    """The commits of the landings that one later commit took back, and none brought in again.

    `holders` has the target's commits through which each has landed. `own` ones are no reverts.
    """
    spans = [span for landing in landings for span in _spans(graph, landing)][-MOST_COMMITS:]
    if not spans:
        return set()
    paths = paths_of(git, (it.new for it in reversed(spans) if len(it.commits) == 1))
    later = [it for it in commits_touching(git, tip, head, paths) if it not in own]
    if not later:
        return set()
    ways = [way for it in spans for way in (f"{it.new} {it.old}", f"{it.old} {it.new}")]
    hunks = [set(_hunks(patch)) for patch in _patches(git, [*ways, *later])]
    undone: set[str] = set()
    for commit, theirs in zip(later, hunks[len(ways) :], strict=True):
        for span, forward, backward in zip(spans, hunks[::2], hunks[1::2], strict=False):
            if forward and forward <= theirs:
                undone.difference_update(span.commits)
            elif backward and backward <= theirs and not _was_moved(forward, theirs):
                not_below = graph.keys() - reachable(graph, [commit])  # It may have landed since.
                undone.update(it for it in span.commits if holders[it].isdisjoint(not_below))
    return undone


def was_moved(git: Git, old: str, new: str, tip: str) -> bool:
    """Whether what was added from `old` to `new` is elsewhere in the tip, as after a refactor."""
    added, since = (set(_hunks(it)) for it in _patches(git, [f"{new} {old}", f"{tip} {new}"]))
    return _was_moved(added, since)


def commits_touching(git: Git, tip: str, head: str, paths: Sequence[str]) -> list[str]:
    """The tip's latest commits that the head lacks and that change these paths, oldest first."""
    return git.run(
        "rev-list", "--no-merges", "--full-history", "--topo-order", "--reverse",
        f"-n{MOST_COMMITS}", tip, f"^{head}", "--", *paths[:_MOST_PATHS],
    ).lines  # fmt: skip


def reachable(graph: Graph, starts: Collection[str]) -> set[str]:
    seen, unseen = set(), list(starts)
    while unseen:
        if (commit := unseen.pop()) not in seen and commit in graph:
            seen.add(commit)
            unseen += graph[commit]
    return seen


def _spans(graph: Graph, landing: Sequence[str]) -> Iterator[_Span]:
    """Each commit alone, and with all that follow it up to the next merge."""
    rows: list[list[str]] = []
    for commit in (it for it in landing if len(graph[it]) == 1):
        if not rows or graph[commit] != rows[-1][-1:]:
            rows.append([])
        rows[-1].append(commit)
    for row in rows:
        for at, commit in enumerate(row):
            [parent] = graph[commit]
            yield _Span([commit], parent, commit)
            if at < len(row) - 1 and (at == 0 or at >= len(row) - _LONGEST_TAIL):
                yield _Span(row[at:], parent, row[-1])


def paths_of(git: Git, commits: Iterable[str]) -> list[str]:
    """One by one, since they may lie on different sides of a merge."""
    listing = ("diff-tree", "-r", "-z", "--name-only", "--no-renames", "--no-commit-id", "--stdin")
    return list(dict.fromkeys(git.without_index().run(*listing, stdin=line_joined(commits)).fields))


def _patches(git: Git, changes: Sequence[str]) -> list[bytes]:
    """One for each change, which is a commit and perhaps another to compare it with."""
    done = git.without_index().run(*_PATCH, "--always", "--stdin", stdin=line_joined(changes))
    return re.split(rb"(?m)^[0-9a-f]{40,}\n", done.stdout)[1:]


def _hunks(patch: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each hunk's file and lines. For a binary or empty file, its header stands in."""
    for file in re.split(rb"(?m)^diff --git ", patch)[1:]:
        header, *hunks = re.split(rb"(?m)^@@ .*\n", file)
        name, _, rest = header.partition(b"\n")
        yield from ((name, hunk) for hunk in hunks or [rest])


def _was_moved(work: set[tuple[bytes, bytes]], later: set[tuple[bytes, bytes]]) -> bool:
    """Whether the later hunks add most of the work's new lines again, in another place."""

    def lines(hunks: set[tuple[bytes, bytes]], sign: bytes) -> set[bytes]:
        signed = (it for _, hunk in hunks for it in hunk.split(b"\n") if it.startswith(sign))
        return {it[1:].strip() for it in signed if re.search(rb"\w", it)}

    new = lines(work, b"+") - lines(work, b"-")
    return 2 * len(new & lines(later, b"+")) > len(new)
