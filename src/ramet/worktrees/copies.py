"""Recognising the copies of commits that git made, by a squash, a cherry-pick or a rebase."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from ramet.git.merging import apply_change
from ramet.git.repository import Repository
from ramet.git.runner import Git, line_joined

Change = tuple[str, str]
"""A commit, and the one that it is compared with."""


def find_copies(
    repo: Repository, changes: Sequence[Change], candidates: Sequence[str]
) -> Iterator[tuple[Change, str]]:
    """Each change that one of the candidates makes too, with the last such candidate."""
    git = repo.git.without_index()
    paths = _path_sets(git, [*map(" ".join, changes), *candidates])
    ours, theirs = paths[: len(changes)], paths[len(changes) :]
    # Patches can be huge, so only those that touch the same files are made.
    shared = set(ours) & set(theirs) - {frozenset()}
    changes = [it for it, touched in zip(changes, ours, strict=True) if touched in shared]
    candidates = [it for it, touched in zip(candidates, theirs, strict=True) if touched in shared]
    if not changes:
        return
    ids = _patch_ids(git, [*map(" ".join, changes), *candidates])
    latest_first = list(zip(candidates, ids[len(changes) :], strict=True))[::-1]
    for change, patch in zip(changes, ids, strict=False):
        alike = (it for it, their_patch in latest_first if their_patch == patch)
        if copy := next((it for it in alike if _holds(repo, it, change)), None):
            yield change, copy


def sharing_paths(git: Git, commits: Sequence[str], others: Sequence[str]) -> list[str]:
    """The commits that change a file which one of the others changes too."""
    paths = _path_sets(git.without_index(), [*commits, *others])
    wanted = frozenset().union(*paths[len(commits) :])
    return [it for it, touched in zip(commits, paths, strict=False) if touched & wanted]


def picked_from(
    git: Git, picks: Collection[str], originals: Collection[str], *, but_not: Collection[str]
) -> set[str]:
    """The picks of a rebase that stem from one of the originals, and from none of `but_not`."""
    names = _authorships(git, {*picks, *originals, *but_not})
    excluded = set(map(names.get, but_not))
    named = {names[it]: it for it in originals if names[it] not in excluded}
    if not (suspects := [it for it in picks if names[it] in named]):
        return set()
    # Agents side by side may commit in the same second, and under the same subject.
    paths = _path_sets(git, [commit for it in suspects for commit in (it, named[names[it]])])
    return {it for at, it in enumerate(suspects) if paths[2 * at] <= paths[2 * at + 1]}


def _authorships(git: Git, commits: Iterable[str]) -> dict[str, str]:
    """The author, date and subject of each, which a rebase keeps."""
    listing = ("--no-walk", "--no-commit-header", "--format=%H %ae %at %s", "--ignore-missing")
    lines = git.run("rev-list", *listing, "--stdin", "--", stdin=line_joined(commits)).lines
    return {commit: rest for commit, _, rest in (line.partition(" ") for line in lines)}


def _holds(repo: Repository, copy: str, change: Change) -> bool:
    """A patch id ignores line numbers, so the same edit at another place has the same one."""
    again = apply_change(repo, copy, change[1], change[0])
    return not again.clean or again.tree == repo.git.tree_of(copy)


def _path_sets(git: Git, changes: Sequence[str]) -> list[frozenset[bytes]]:
    listing = ("diff-tree", "-r", "--raw", "--no-renames", "--always", "--stdin")
    output = git.run(*listing, stdin=line_joined(changes)).stdout
    parts = re.split(rb"(?m)^[0-9a-f]{40,}\n", output)[1:]
    return [frozenset(re.findall(rb"\t(.*)", part)) for part in parts]


def _patch_ids(git: Git, changes: Sequence[str]) -> list[str]:
    """One for each change, which must not be empty."""
    patches = git.run("diff-tree", "-p", "--full-index", "--stdin", stdin=line_joined(changes))
    lines = git.run("patch-id", "--stable", stdin=patches.stdout).lines
    return [line.partition(" ")[0] for line in lines]
