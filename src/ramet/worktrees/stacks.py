"""Stacks: a worktree whose target is the branch of another worktree, its parent."""

from collections.abc import Sequence
from contextlib import suppress

from ramet.project import Project
from ramet.worktrees import registry
from ramet.worktrees.merged import is_merged
from ramet.worktrees.model import Worktree
from ramet.worktrees.own_work import Unrelated, Work, origin_of


def parent_of(worktree: Worktree, others: Sequence[Worktree]) -> Worktree | None:
    def is_parent(other: Worktree) -> bool:
        stackable = other.kind != "foreign" and other.uid != worktree.uid
        return stackable and worktree.target in (other.branch, other.own_branch)

    return next(filter(is_parent, others), None) if worktree.target else None


def ancestors_of(worktree: Worktree, others: Sequence[Worktree]) -> list[Worktree]:
    """Its parent first."""
    line = [worktree]
    while (parent := parent_of(line[-1], others)) and parent not in line:
        line.append(parent)
    return line[1:]


def generations(
    worktrees: Sequence[Worktree], everyone: Sequence[Worktree]
) -> list[list[Worktree]]:
    """The worktrees in groups, each after the groups that hold its ancestors."""
    chosen = {worktree.uid for worktree in worktrees}
    groups: dict[int, list[Worktree]] = {}
    for worktree in worktrees:
        depth = sum(it.uid in chosen for it in ancestors_of(worktree, everyone))
        groups.setdefault(depth, []).append(worktree)
    return [groups[depth] for depth in sorted(groups)]


def in_tree_order(worktrees: Sequence[Worktree]) -> list[tuple[Worktree, int]]:
    """Each worktree, followed by those that are stacked on it, and how deep each is."""
    places = {worktree.path: place for place, worktree in enumerate(worktrees)}
    lines = [[*reversed(ancestors_of(it, worktrees)), it] for it in worktrees]
    lines.sort(key=lambda line: [places[it.path] for it in line])
    return [(line[-1], len(line) - 1) for line in lines]


def landed_parent(project: Project, child: Worktree, *, upstream_too: bool) -> Worktree | None:
    """Its parent, which may have been removed, if the parent's target holds the parent's work.

    That is how a landing shows that Ramet did not make: one by hand, or through a pull request.
    """
    parent, last_tip = _maker_of(project, child.target)
    if not parent or not parent.target or parent.uid == child.uid:
        return None
    repo, origin = project.repo, origin_of(project, parent)
    head, tip = repo.branch_tip(str(child.target)) or last_tip, repo.branch_tip(parent.target)
    if not (head and tip and origin.own) or head == parent.base_sha:
        return None
    if upstream_too:
        return parent if is_merged(project, head, parent.target, origin) else None
    with suppress(Unrelated):
        return parent if Work(project, origin, head, tip).is_held() else None
    return None


def _maker_of(project: Project, branch: str | None) -> tuple[Worktree | None, str | None]:
    """The worktree for which Ramet made the branch and, if that is gone, the branch's last tip."""
    if not branch:
        return None, None
    for worktree in registry.recorded(project):
        if worktree.own_branch == branch:
            return worktree, None
    from ramet.worktrees.snapshots.catalogue import headers_with_branch

    for header in headers_with_branch(project, branch):
        return registry.from_record(project, header["worktree"]), header["tip"]
    return None, None


def final_target(project: Project, worktree: Worktree) -> str | None:
    """The branch on which it would land now. Nothing is changed."""
    seen = {worktree.uid}
    while (
        parent := landed_parent(project, worktree, upstream_too=False)
    ) and parent.uid not in seen:
        seen.add(parent.uid)
        worktree = worktree._replace(target=parent.target)
    return worktree.target


def follow_landed_parents(
    project: Project, worktrees: Sequence[Worktree], *, upstream_too: bool
) -> list[Worktree]:
    """Give each worktree whose parent has landed the parent's target. Returns all worktrees."""
    for worktree in worktrees:
        seen: set[str] = set()
        while child := next(
            (it for it in registry.recorded(project) if it.uid == worktree.uid), None
        ):
            parent = landed_parent(project, child, upstream_too=upstream_too)
            if not parent or parent.uid in seen:
                break
            seen.add(parent.uid)
            hand_over_children(project, parent, str(parent.target))
    return registry.list_worktrees(project)


def hand_over_children(project: Project, parent: Worktree, target: str) -> None:
    """The parent's work has reached `target`, so the work stacked on it now goes there too."""
    repo, branches = project.repo, {parent.branch, parent.own_branch} - {None, target}
    for child in registry.recorded(project):
        if child.target not in branches or child.uid == parent.uid or child.own_branch == target:
            continue
        head = repo.resolve(f"worktrees/{child.git_dir.name}/HEAD")
        tip = repo.branch_tip(str(child.target))
        # What it took from the parent shows in that branch's reflog, which is about to go.
        origin = origin_of(project, child)
        origin = origin._replace(branches=(*origin.branches, *origin.beyond))
        with suppress(Unrelated):
            if head and tip:
                Work(project, origin, head, tip).remember()
        registry.set_target(project, child, target)
        project.notify(f"{child.name} was stacked on {parent.name}, and now lands on {target}.")
