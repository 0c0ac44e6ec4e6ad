"""The safety gate: every removal inspects the tree and saves it before anything moves."""

import time
from typing import Any, NamedTuple

from ramet import telemetry
from ramet.errors import RametError, WorktreeConflict, WorktreeDirty, WorktreeForbidden
from ramet.process.tracking import tagged
from ramet.project import Project
from ramet.store.events import publish
from ramet.text import some
from ramet.worktrees import admin, baseline, janitor, policy, registry, retiring
from ramet.worktrees.environment import process_tag, stop_processes, worktree_environment
from ramet.worktrees.inventory import Inventory, take_inventory, uncommitted
from ramet.worktrees.merged import is_merged
from ramet.worktrees.model import Worktree
from ramet.worktrees.saving import save_snapshot
from ramet.worktrees.snapshots import Snapshot
from ramet.worktrees.submodules import keep_submodule_commits
from ramet.worktrees.unrecorded import copies_of_local_files, stripped_by_filters, with_odd_modes


class Removal(NamedTuple):
    worktree: Worktree
    snapshot: Snapshot | None
    """None only where a forced removal could not save the tree."""
    branch_deleted: bool

    def to_dict(self) -> dict[str, Any]:
        return {
            **self.worktree.to_dict(),
            "removed": True,
            "branch_deleted": self.branch_deleted,
            "snapshot": self.snapshot and self.snapshot.to_dict(),
        }


def remove_worktree(
    project: Project,
    worktree: Worktree,
    *,
    force: bool = False,
    discard: bool = False,
    keep_branch: bool = False,
) -> Removal:
    """Remove a worktree, and its own branch if that is merged.

    `discard` also accepts uncommitted changes and drops an unmerged branch; both are saved.
    `force` accepts uncommitted changes, and goes on even if they cannot be saved.
    """
    if worktree.kind == "foreign":
        raise WorktreeForbidden(f"Ramet did not make {worktree.path}.", "Use `ramet adopt` first.")
    if force:
        policy.require_force_allowed(project)
    started = time.monotonic()
    attributes = {**worktree.span_attributes(), "worktree.force": force}
    with telemetry.span("git.worktree.remove", attributes), registry.lease(project, worktree):
        worktree = registry.refreshed(project, worktree)
        policy.require_unlocked(worktree)
        _require_own_folder(project, worktree)
        _wind_down(project, worktree, accept_changes=force or discard, force=force)
        inspected_at = baseline.stamp(worktree.path) if worktree.path.is_dir() else 0
        found, snapshot = _save(project, worktree, force, discard)
        tip = snapshot.header["tip"] if snapshot and not keep_branch else None
        if tip and not discard and not _is_spent(project, worktree, tip):
            tip = None
        dropped = retiring.retire(project, worktree, found, inspected_at, tip)
    publish(project.store, "worktree.remove", {**worktree.to_dict(), "force": force})
    labels = {key: attributes[f"worktree.{key}"] for key in ("branch", "locked", "force")}
    milliseconds = (time.monotonic() - started) * 1000
    telemetry.record("worktree_remove_duration_ms", milliseconds, _prefixed(labels))
    telemetry.add("worktrees_active", -1)
    janitor.tidy_soon(project)
    return Removal(worktree, snapshot, dropped)


def remove_despite_leftovers(project: Project, worktree: Worktree) -> tuple[Removal, list[str]]:
    """For a run's worktree, whose uncommitted files are saved and named but do not keep it."""
    try:
        return remove_worktree(project, worktree), []
    except WorktreeDirty:
        leftovers = uncommitted(worktree)
        return remove_worktree(project, worktree, discard=True), leftovers


def snapshot_worktree(
    project: Project, worktree: Worktree, reason: str, name: str | None = None
) -> Snapshot:
    """Save a worktree and leave it as it is."""
    found = take_inventory(worktree, project.settings.caches)
    return save_snapshot(project, worktree._replace(head=found.head), found, reason, name=name)


def _prefixed(labels: dict[str, Any]) -> dict[str, Any]:
    return {f"worktree.{key}": value for key, value in labels.items()}


def _require_own_folder(project: Project, worktree: Worktree) -> None:
    if not worktree.path.exists():
        return
    admin.verify_identity(worktree)
    if not registry.is_registered(worktree):
        raise WorktreeConflict(
            f"Git no longer knows {worktree.path}, so Ramet cannot tell what is unsaved in it.",
            f"Run: ramet repair {registry.shell_word(worktree.path)}",
        )
    policy.require_no_checkout_inside(project, worktree)


def _wind_down(project: Project, worktree: Worktree, *, accept_changes: bool, force: bool) -> None:
    """Run the hook and stop the tree's processes, unless the removal is going to be refused."""
    settings = project.settings
    has_hook = settings.pre_remove or "pre_remove" in settings.untrusted
    if not has_hook and not tagged(process_tag(worktree)):
        return
    if not accept_changes:
        _require_clean(worktree, take_inventory(worktree, settings.caches))
    if has_hook and worktree.path.is_dir():
        run_pre_remove(project, worktree, may_fail=force)
    stop_processes(worktree)


def run_pre_remove(project: Project, worktree: Worktree, *, may_fail: bool) -> None:
    from ramet.setup.hooks import run_hook

    try:
        run_hook(project, "pre_remove", worktree.path, worktree_environment(project, worktree))
    except RametError as error:
        if not may_fail and not isinstance(error, WorktreeForbidden):
            raise
        project.notify(f"Going on without the pre_remove hook: {error.message} {error.hint}")


def _require_clean(worktree: Worktree, found: Inventory) -> None:
    # Where the folder is gone, there is nothing left to commit from.
    if found.uncommitted and worktree.path.is_dir():
        name = registry.shell_word(worktree.name)
        raise WorktreeDirty(
            f"'{worktree.name}' has uncommitted changes: {some(found.uncommitted)}.",
            f"Commit them, or run `ramet discard {name}`, which `ramet restore` can undo.",
            files=found.uncommitted[:100],
        )


def _save(
    project: Project, worktree: Worktree, force: bool, discard: bool
) -> tuple[Inventory | None, Snapshot | None]:
    try:
        found = take_inventory(worktree, project.settings.caches)
        if not (force or discard):
            _require_clean(worktree, found)
        if worktree.path.is_dir():
            found.copies = copies_of_local_files(project, worktree, found)
            found.precious += stripped_by_filters(project, worktree, found)
            found.precious += with_odd_modes(worktree, found) if force or discard else []
        if found.submodules or (worktree.git_dir / "modules").exists():
            keep_submodule_commits(project, worktree)
        worktree = worktree._replace(head=found.head)
        return found, save_snapshot(project, worktree, found, "discarded" if discard else "removed")
    except (RametError, OSError) as error:
        if not force:
            raise
        project.notify(f"Removing '{worktree.name}' without a snapshot: {error}")
        return None, None


def _is_spent(project: Project, worktree: Worktree, tip: str) -> bool:
    """Whether the branch is merged, or has no commit of its own."""
    if worktree.target and is_merged(project, tip, worktree.target):
        return True
    own = project.repo.git.text(
        "rev-list", "-n1", tip, "--not", f"--exclude={worktree.own_branch}", "--branches",
        *(["--remotes", "--tags"] if tip == worktree.base_sha else []),
    )  # fmt: skip
    return not own and (tip == worktree.base_sha or not worktree.target)
