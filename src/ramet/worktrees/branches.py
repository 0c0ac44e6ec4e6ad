"""Renaming and deleting branches under the same policy as worktrees."""

from ramet.errors import NotFound, WorktreeConflict
from ramet.project import Project
from ramet.text import printable
from ramet.worktrees import admin, policy, registry
from ramet.worktrees.creation import check_branch_name
from ramet.worktrees.inventory import Inventory
from ramet.worktrees.merged import is_merged
from ramet.worktrees.model import Worktree
from ramet.worktrees.planting import new_identity, require_free_branch
from ramet.worktrees.saving import save_snapshot
from ramet.worktrees.snapshots import Snapshot

_PROTECTED_HINT = "Change the `protected` setting if you really mean to."


def rename_branch(project: Project, worktree: Worktree, old: str, new: str) -> Worktree:
    with registry.lease(project, worktree), admin.registry_lock(project):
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
        project.store.execute("UPDATE worktrees SET target = ? WHERE target = ?", (new, old))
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
    with admin.registry_lock(project):
        for checkout in admin.checkouts(project):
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
        # Only from a commit that the snapshot holds, so nobody else's push is lost.
        seen = repo.resolve(f"refs/remotes/{remote}/{branch}")
        expected = seen if seen and repo.is_ancestor(seen, tip) else tip
        ref = f"refs/heads/{branch}"
        repo.git.run(
            "push", f"--force-with-lease={ref}:{expected}", "--", remote, f":{ref}", timeout=300
        )
    return snapshot
