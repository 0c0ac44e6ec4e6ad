"""Bringing a target up to its fetched upstream, so that a landing does not make the two diverge."""

from collections.abc import Iterable

from ramet.errors import WorktreeConflict
from ramet.landing.advance import advance
from ramet.landing.recovery import queue_lock, recover_target
from ramet.landing.target import Obstacles, Target
from ramet.project import Project
from ramet.text import some
from ramet.worktrees.merged import Upstream, upstream_ahead

_PATIENCE_SECONDS = 5.0


def targets_behind(project: Project, branches: Iterable[str]) -> dict[str, Upstream]:
    """Those that can be fast-forwarded to their fetched upstreams. It warns of diverged ones."""
    behind = {}
    for branch in sorted(set(branches)):
        tip = project.repo.branch_tip(branch)
        upstream = upstream_ahead(project, branch, tip) if tip else None
        if tip and upstream and project.repo.is_ancestor(tip, upstream.tip):
            behind[branch] = upstream
        elif upstream:
            project.notify(
                f"{branch} and {upstream.name} have diverged, so the work lands without what "
                f"{upstream.name} has. To join them, run `git pull --no-rebase` on {branch}."
            )
    return behind


def fast_forward(project: Project, branch: str) -> None:
    """It moves as in a landing, so the user's uncommitted files are safe."""
    target = Target(project, f"refs/heads/{branch}")
    with queue_lock(project, target.ref).held(_PATIENCE_SECONDS) as ours:
        if not ours:
            raise WorktreeConflict(f"Another landing on {branch} is under way.", "Wait for it.")
        recover_target(project, target.ref)
        old = target.tip()
        upstream = upstream_ahead(project, branch, old.commit)
        if not upstream or not project.repo.is_ancestor(old.commit, upstream.tip):
            return
        new = old._replace(commit=upstream.tip, tree=project.repo.git.tree_of(upstream.tip))
        if refusal := Obstacles(project, target.checkout(), old).against(upstream.name, new):
            raise WorktreeConflict(
                f"{upstream.name} would overwrite files of yours: {some(refusal.files)}.",
                "Commit them or move them aside, then try again.",
            )
        advance(project, target, old.commit, new.commit, f"fast-forward to {upstream.name}")
