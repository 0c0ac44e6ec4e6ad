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


def landed_parent(
    project: Project, child: Worktree, everyone: Sequence[Worktree]
) -> Worktree | None:
    """Its parent, if that has landed without Ramet: by hand, or through a pull request."""
    parent = parent_of(child, everyone)
    if not (parent and parent.owns_branch and parent.target and parent.head):
        return None
    origin = origin_of(project, parent)
    has_work = origin.own and parent.head != parent.base_sha
    return parent if has_work and is_merged(project, parent.head, parent.target, origin) else None


def follow_landed_parents(
    project: Project, worktrees: Sequence[Worktree], everyone: list[Worktree]
) -> list[Worktree]:
    """Give each worktree whose parent has landed the parent's target. Returns everyone anew."""
    wanted = {
        it.uid for worktree in worktrees for it in (worktree, *ancestors_of(worktree, everyone))
    }
    for uid in [it.uid for it, _ in in_tree_order(everyone) if it.uid in wanted]:
        child = next((it for it in everyone if it.uid == uid), None)
        if child and (parent := landed_parent(project, child, everyone)):
            hand_over_children(project, parent, str(parent.target))
            everyone = registry.list_worktrees(project)
    return everyone


def hand_over_children(project: Project, parent: Worktree, target: str) -> None:
    """The parent's work has reached `target`, so the work stacked on it now goes there too."""
    repo, branches = project.repo, {parent.branch, parent.own_branch} - {None, target}
    for child in registry.recorded(project):
        if child.target not in branches or child.uid == parent.uid or child.own_branch == target:
            continue
        head = repo.resolve(f"worktrees/{child.git_dir.name}/HEAD")
        tip = repo.branch_tip(str(child.target))
        # What it took from the parent shows in that branch's reflog, which is about to go.
        with suppress(Unrelated):
            if head and tip:
                Work(project, origin_of(project, child), head, tip).remember()
        registry.set_target(project, child, target)
        project.notify(f"{child.name} was stacked on {parent.name}, and now lands on {target}.")
