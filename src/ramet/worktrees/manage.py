"""Changing a worktree that exists: lock, unlock, move, adopt, and rename or delete a branch.

Each change takes the lease or the registry lock, looks the worktree up again because the caller's
copy may be stale, checks the policy, and only then acts. A move records its intent first, so that
recovery can finish it. A branch is saved as a snapshot before it is deleted.
"""

import errno
import json
import os
import time
from contextlib import suppress
from pathlib import Path

from ramet import files, telemetry
from ramet.errors import NotFound, RametError, WorktreeConflict, WorktreeForbidden
from ramet.events import WorktreeChanged
from ramet.project import Project
from ramet.text import printable
from ramet.worktrees import policy, registry
from ramet.worktrees.changes.inventory import Inventory
from ramet.worktrees.create import (
    check_branch_name,
    check_lock_reason,
    new_identity,
    require_free_branch,
)
from ramet.worktrees.in_use import lease, require_no_agent
from ramet.worktrees.merged import is_merged
from ramet.worktrees.model import Moving, Worktree
from ramet.worktrees.names import check_name
from ramet.worktrees.recovery import finish_move
from ramet.worktrees.registry import (
    admin_root,
    checkouts,
    registry_lock,
    verify_identity,
)
from ramet.worktrees.snapshots.catalogue import Snapshot
from ramet.worktrees.snapshots.save import save_snapshot

_MAGSAG_METADATA = ".magsag-worktree.json"
_PROTECTED_HINT = "Change the `protected` setting if you really mean to."


def lock_worktree(project: Project, worktree: Worktree, reason: str | None = None) -> Worktree:
    """A locked worktree cannot be removed or moved, by Ramet or by git."""
    check_lock_reason(reason)
    attributes = {**worktree.span_attributes(), "worktree.reason": reason, "worktree.locked": True}
    with telemetry.span("git.worktree.lock", attributes), registry_lock(project):
        worktree = registry.refreshed(project, worktree)
        if worktree.locked:
            raise WorktreeConflict(
                f"The worktree '{worktree.name}' is already locked.",
                "Unlock it first to give another reason.",
            )
        project.repo.git.run("worktree", "lock", f"--reason={reason or ''}", "--", worktree.path)
        return _report(project, worktree, "lock")


def unlock_worktree(project: Project, worktree: Worktree) -> Worktree:
    attributes = {
        **worktree.span_attributes(),
        "worktree.locked_before": worktree.locked,
        "worktree.locked": False,
    }
    with telemetry.span("git.worktree.unlock", attributes), registry_lock(project):
        worktree = registry.refreshed(project, worktree)
        if not worktree.locked:
            raise WorktreeConflict(
                f"The worktree '{worktree.name}' is not locked.", "Nothing to do."
            )
        project.repo.git.run("worktree", "unlock", "--", worktree.path)
        return _report(project, worktree, "unlock")


def move_worktree(project: Project, worktree: Worktree, path: Path | str) -> Worktree:
    """Like `mv`: an existing directory receives the worktree under its present folder name."""
    destination = Path(os.path.expanduser(path)).resolve()
    if destination.is_dir():
        destination /= worktree.id
    with lease(project, worktree):
        require_no_agent(project, worktree)
        worktree = registry.refreshed(project, worktree)
        policy.require_unlocked(worktree)
        registry.require_present(worktree)
        verify_identity(worktree)
        policy.require_no_checkout_inside(project, worktree)
        if os.path.lexists(destination):
            raise WorktreeConflict(f"{destination} already exists.", "Name another place.")
        policy.require_outside_checkouts(project, destination)
        destination.parent.mkdir(parents=True, exist_ok=True)
        registry.begin(project, worktree, Moving(destination))
        try:
            worktree.path.rename(destination)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            raise RametError(
                f"{destination} is on another file system.",
                "Move the folder with `mv`, then run `ramet repair` with its new path.",
            ) from None
        finally:
            finish_move(project, worktree, destination)
    return _report(project, worktree, "move")


def adopt_worktree(
    project: Project, path: Path | str, *, name: str | None = None, target: str | None = None
) -> Worktree:
    """Manage a worktree that something else made. Its branch is never deleted."""
    with registry_lock(project):
        found = registry.find_worktree(project, Path(path).resolve(), foreign=True)
        if found.kind != "foreign":
            raise WorktreeConflict(f"Ramet already manages it as '{found.name}'.", "Nothing to do.")
        if found.git_dir.parent != admin_root(project) or not found.head:
            raise WorktreeForbidden(
                f"{found.path} is not a linked worktree with a commit.", "See `git worktree list`."
            )
        if found.branch:
            hint = "Switch that worktree to another branch first."
            policy.require_unprotected(project, found.branch, "in a managed worktree", hint)
        policy.require_room(project)
        known_name, task = _original_names(found)
        name = name or known_name
        check_name(name, "name")
        if any((it.name, it.task) == (name, task) for it in registry.list_worktrees(project)):
            raise WorktreeConflict(f"A worktree is named '{name}' already.", "Pass --name.")
        target = target or project.repo.current_branch(project.repo.git)
        tip = project.repo.branch_tip(target) if target else None
        base = (tip and project.repo.merge_base(found.head, tip)) or found.head
        worktree = found._replace(
            uid=os.urandom(6).hex(),
            name=name,
            task=task,
            kind="user",
            base=target or base,
            base_sha=base,
            target=target,
            created_at=time.time(),
        )
        registry.write_marker(worktree)
        registry.insert(project, worktree)
    _hide_magsag_metadata(worktree)
    return _report(project, worktree, "adopt")


def _original_names(found: Worktree) -> tuple[str, str]:
    with suppress(ValueError, KeyError, TypeError):
        metadata = json.loads(files.read(found.path / _MAGSAG_METADATA) or "")
        return str(metadata["run_id"]), str(metadata["task"])
    prefix, *parts = (found.branch or "").split("/")
    return (parts[0], parts[1]) if prefix == "wt" and len(parts) == 2 else (found.id, "work")


def _hide_magsag_metadata(worktree: Worktree) -> None:
    """Move MAGSAG's untracked file to the git directory, or the tree would always look dirty."""
    content = files.read(worktree.path / _MAGSAG_METADATA)
    if content is not None and not worktree.git.tracked_files(_MAGSAG_METADATA):
        files.write_atomically(worktree.git_dir / _MAGSAG_METADATA, content)
        (worktree.path / _MAGSAG_METADATA).unlink()


def _report(project: Project, worktree: Worktree, what: str) -> Worktree:
    worktree = registry.refreshed(project, worktree)
    project.emit(WorktreeChanged(what, worktree.to_dict()))
    return worktree


def rename_branch(project: Project, worktree: Worktree, old: str, new: str) -> Worktree:
    with lease(project, worktree), registry_lock(project):
        worktree = registry.refreshed(project, worktree)
        if worktree.branch != old:
            raise WorktreeConflict(
                f"'{worktree.name}' is not on the branch '{printable(old)}'.",
                "Name the branch that it has checked out.",
            )
        check_branch_name(project, new)
        for branch in (old, new):
            policy.require_unprotected(project, branch, "renamed from or to", _PROTECTED_HINT)
        require_free_branch(new, project.repo.refs("refs/heads"))
        worktree.git.run("branch", "--move", "--", old, new)
        if worktree.owns_branch:
            registry.mark_ready(project, worktree._replace(own_branch=new))
        registry.retarget(project, old, new)
        return registry.refreshed(project, worktree)


def delete_branch(
    project: Project, branch: str, *, force: bool = False, remote: str | None = None
) -> Snapshot:
    """Delete a branch, and with `remote` also there. The snapshot brings it back."""
    repo = project.repo
    check_branch_name(project, branch)
    policy.require_unprotected(project, branch, "deleted", _PROTECTED_HINT)
    if force:
        policy.require_force_allowed(project)
    tip = repo.branch_tip(branch)
    if not tip:
        raise NotFound(f"There is no branch '{branch}'.", "See `git branch`.")
    if remote is not None and f"remote.{remote}.url" not in repo.config:
        raise NotFound(f"There is no remote '{printable(remote)}'.", "See `git remote`.")
    target = repo.current_branch(repo.git)
    with registry_lock(project):
        for checkout in checkouts(project):
            if checkout.branch == branch:
                raise WorktreeConflict(
                    f"The branch '{branch}' is checked out at {checkout.path}.",
                    "Remove that worktree first.",
                )
        if not force and not (target and is_merged(project, tip, target)):
            raise WorktreeConflict(
                f"The branch '{branch}' is not merged into {target or 'the current branch'}.",
                "Merge it first, or force the deletion.",
            )
        uid, nowhere = new_identity(project)
        former = Worktree(uid, branch, "work", "worker", nowhere, nowhere, branch, tip, tip, target)
        snapshot = save_snapshot(project, former, Inventory(tip, branch), "branch deleted")
        repo.delete_ref(f"refs/heads/{branch}", expected=tip)
    if remote is not None:
        # Delete it only if it is at a commit that the snapshot holds, so no other push is lost.
        seen = repo.resolve(f"refs/remotes/{remote}/{branch}")
        expected = seen if seen and repo.is_ancestor(seen, tip) else tip
        ref = f"refs/heads/{branch}"
        repo.git.run(
            "push", f"--force-with-lease={ref}:{expected}", "--", remote, f":{ref}", timeout=300
        )
    return snapshot
