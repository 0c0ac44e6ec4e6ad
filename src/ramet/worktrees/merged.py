"""Whether a target, or its fetched upstream, holds some work now."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from ramet.project import Project
from ramet.worktrees.own_work import Origin, Unrelated, Work, upstream_ref


class Upstream(NamedTuple):
    name: str
    """Such as `origin/main`."""
    tip: str
    ahead: int
    """How many of its commits the local branch lacks."""


def upstream_ahead(project: Project, branch: str, tip: str) -> Upstream | None:
    """The branch's fetched upstream, if that has commits which `tip` lacks."""
    repo, ref = project.repo, upstream_ref(project.repo, branch)
    if not any(key.startswith("remote.") for key in repo.config):
        return None
    lacking = repo.git.commit_parents("--topo-order", f"^{tip}", heads=[ref])
    name = ref.removeprefix("refs/remotes/")
    return Upstream(name, next(iter(lacking)), len(lacking)) if lacking else None


def was_landed(project: Project, tip: str, target: str | None) -> bool:
    """Whether a branch's history has Ramet's copy of the tip, reverted since or not."""
    repo = project.repo
    for row in project.store.query("SELECT * FROM landed_tips WHERE tip = ?", (tip,)):
        branches = (repo.branch_tip(name) for name in {row["target"], target} if name)
        result = repo.resolve(row["result"])
        if result and any(it and repo.is_ancestor(result, it) for it in branches):
            return True
    return False


def is_merged(project: Project, tip: str, target: str, origin: Origin | None = None) -> bool:
    """False when unsure."""
    local = project.repo.branch_tip(target)
    with suppress(Unrelated):
        if local and Work(project, origin or Origin(), tip, local).is_held():
            return True
    upstream = upstream_ahead(project, target, local) if local else None
    return is_merged_elsewhere(project, tip, target, origin or Origin(), upstream)


def is_merged_elsewhere(
    project: Project, tip: str, target: str, origin: Origin, upstream: Upstream | None
) -> bool:
    """Whether the target's upstream holds the work, or a branch that `--into` named."""

    def places() -> Iterator[str | None]:
        yield upstream and upstream.tip
        asked = "SELECT DISTINCT target FROM landed_tips WHERE tip = ? AND target != ?"
        for (branch,) in project.store.query(asked, (tip, target)):
            yield project.repo.branch_tip(branch)

    for place in filter(None, places()):
        with suppress(Unrelated):
            if Work(project, origin, tip, place).has_arrived():
                return True
    return False
