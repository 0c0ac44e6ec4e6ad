"""What Ramet refuses: too many worktrees, protected branches, force, and locked trees."""

from fnmatch import fnmatchcase
from pathlib import Path

from ramet import files
from ramet.errors import WorktreeConflict, WorktreeForbidden, WorktreeLimit
from ramet.git.links import tree_of
from ramet.project import Project
from ramet.worktrees import registry
from ramet.worktrees.in_use import lease_lock
from ramet.worktrees.model import Worktree


def is_protected(project: Project, branch: str) -> bool:
    return any(fnmatchcase(branch, pattern) for pattern in project.settings.protected)


def require_unprotected(project: Project, branch: str, action: str, hint: str) -> None:
    if is_protected(project, branch):
        raise WorktreeForbidden(f"The branch '{branch}' is protected and cannot be {action}.", hint)


def require_force_allowed(project: Project) -> None:
    if not project.settings.allow_force:
        raise WorktreeForbidden(
            "Forcing is switched off.",
            "Use `ramet discard`, which can be undone, or set RAMET_WT_ALLOW_FORCE=1.",
        )


def require_unlocked(worktree: Worktree) -> None:
    if worktree.locked:
        reason = f" ({worktree.lock_reason})" if worktree.lock_reason else ""
        raise WorktreeConflict(
            f"The worktree '{worktree.name}' is locked{reason}.",
            f"Run: ramet unlock {registry.shell_word(worktree.name)}",
        )


def require_room(project: Project) -> None:
    """Call under the registry lock, so that the limit holds under parallel creation."""

    def counts(worktree: Worktree) -> bool:
        if worktree.kind == "user" and worktree.path.exists():
            return True
        return worktree.kind in ("user", "run") and lease_lock(project, worktree).is_held()

    limit = project.settings.limit
    if sum(map(counts, registry.recorded(project, ready_only=False))) >= limit:
        raise WorktreeLimit(
            f"The limit of {limit} worktrees is reached.",
            "Merge or remove one (see `ramet ls`), or raise RAMET_WT_MAX_CONCURRENCY.",
        )


def require_outside_checkouts(project: Project, path: Path) -> None:
    """Inside another checkout, `git add -A` stages a worktree and `git clean` deletes it."""
    if project.repo.common_dir in path.parents and project.repo.main_checkout:
        raise WorktreeForbidden(f"{path} is inside the git directory.", "Name a place outside it.")
    for other in registry.checkouts(project):
        if other.bare or other.path not in path.parents:
            continue
        is_main = other.path == project.repo.main_checkout
        if not (is_main and project.repo.git.ignores(f"{path}/")):
            raise WorktreeForbidden(
                f"{path} is inside the checkout {other.path}.",
                "Name a place outside it" + (", or one that git ignores." if is_main else "."),
            )


def require_no_checkout_inside(project: Project, worktree: Worktree) -> None:
    linked = (tree_of(Path(it)) for it in files.entries(registry.admin_root(project)))
    for other in (project.repo.root, *linked):
        if other and worktree.path in other.parents and other.exists():
            raise WorktreeConflict(
                f"The checkout {other} lies inside '{worktree.name}'.",
                "Move or remove that one first.",
            )
