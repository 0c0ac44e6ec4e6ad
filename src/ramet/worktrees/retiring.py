"""Taking a tree out of service once its work is saved. The rename is the point of no return:
recovery undoes a removal that was killed before it, and finishes one that was killed after it."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from ramet import files
from ramet.errors import GitError, WorktreeConflict
from ramet.git.runner import Git
from ramet.project import Project
from ramet.setup.ports import release_ports
from ramet.worktrees import admin, baseline, naming, registry, spares
from ramet.worktrees.inventory import Inventory
from ramet.worktrees.model import Worktree
from ramet.worktrees.spares import Spare, Watch


def retire(
    project: Project,
    worktree: Worktree,
    found: Inventory | None,
    inspected_at: int,
    doomed_tip: str | None,
    creation: dict[str, Any] | None = None,
) -> bool:
    """Remove the tree, and its own branch if that is still at `doomed_tip`; say whether it was.

    Without an inventory, nothing in the tree is kept or watched. `creation` is the intent of an
    unfinished creation that this takes back.
    """
    slot = _slot(project, worktree)
    fresh = baseline.load(worktree.git_dir) if found and project.settings.spares else None
    reusable = fresh is not None and slot.name == worktree.uid
    intent = {
        "slot": str(slot),
        "head": (found and found.head) or worktree.base_sha,
        "becomes": "used" if reusable else "unwanted" if found else "trash",
        "doomed_tip": doomed_tip,
        "creation": creation,
    }
    registry.begin(project, worktree, "removing", **intent)
    if worktree.path.is_dir():
        slot.mkdir(exist_ok=True)
        for name in (baseline.RECORD, baseline.INDEX) if reusable else ("index",):
            if (worktree.git_dir / name).exists():
                files.share(worktree.git_dir / name, slot / name)
        caches = found.caches if found else []
        Watch(str(project.repo.common_dir), inspected_at, caches, [], []).save(slot)
        worktree.path.rename(slot / "tree")
        if found and _has_moved_on(project, worktree, found):
            (slot / "tree").rename(worktree.path)
            resume(project, worktree, intent)
            raise WorktreeConflict(
                f"Something committed in '{worktree.name}' while it was being removed.",
                "It stays as it is. Try again when that has ended.",
            )
    return _finish(project, worktree, intent)


def resume(project: Project, worktree: Worktree, intent: dict[str, Any]) -> None:
    slot = Path(intent["slot"])
    if (slot / "tree").exists() or not worktree.git_dir.exists():
        _finish(project, worktree, intent)
        return
    files.delete(slot)
    if intent["creation"]:
        registry.begin(project, worktree, "creating", **intent["creation"])
    else:
        registry.mark_ready(project, worktree)


def drop_branch(project: Project, branch: str | None, tip: str | None) -> bool:
    """Delete a branch that is still at `tip`, unless it is checked out or protected."""
    from ramet.worktrees.policy import is_protected

    if not branch or not tip or is_protected(project, branch):
        return False
    with admin.registry_lock(project), suppress(GitError):
        if all(checkout.branch != branch for checkout in admin.checkouts(project)):
            project.repo.delete_ref(f"refs/heads/{branch}", expected=tip)
            return True
    return False


def _finish(project: Project, worktree: Worktree, intent: dict[str, Any]) -> bool:
    # An adopted tree's folder in git may since have gone to another tree of the same name.
    if registry.is_registered(worktree) or worktree.git_dir.name.endswith(worktree.uid):
        admin.unregister(project, worktree.git_dir)
    dropped = drop_branch(project, worktree.own_branch, intent["doomed_tip"])
    release_ports(project, worktree.uid)
    slot = Path(intent["slot"])
    with project.store.transaction():
        if slot.exists():
            spare = Spare(
                worktree.uid, slot, worktree.name, intent["head"], intent["becomes"], time.time()
            )
            spares.add(project, spare)
        registry.forget(project, worktree)
    return dropped


def _has_moved_on(project: Project, worktree: Worktree, found: Inventory) -> bool:
    if not worktree.git_dir.is_dir():
        return False
    git = Git(worktree.git_dir, {"GIT_DIR": str(worktree.git_dir)})
    return project.repo.resolve("HEAD", git) != found.head


def _slot(project: Project, worktree: Worktree) -> Path:
    """Beside the other spares, if a rename can get there."""
    place = files.lstat(worktree.path)
    for root in (worktree.path.parent, naming.configured_root(project)):
        folder = files.lstat(naming.own_folder(root))
        if folder and place and folder.st_dev == place.st_dev:
            return naming.own_folder(root) / worktree.uid
    return worktree.path.with_name(f".ramet-{worktree.uid}")
