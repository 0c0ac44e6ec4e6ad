"""Bringing a planned worktree into being: record it, register it, fill it, mark it ready.

Until it is ready its state is `creating`, and a failure or a kill takes back only what this
attempt made.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ramet import files
from ramet.errors import RametError, WorktreeConflict
from ramet.git.links import admin_of
from ramet.git.runner import ANY_EXIT
from ramet.project import Project
from ramet.worktrees import admin, baseline, naming, policy, registry, spares
from ramet.worktrees.model import Worktree
from ramet.worktrees.switching import Files

Stage = Callable[[Worktree], None]


def new_identity(project: Project) -> tuple[str, Path]:
    """A uid, and the git directory that goes with it."""
    uid = os.urandom(6).hex()
    return uid, admin.admin_root(project) / f"ramet-{uid}"


def plant(
    project: Project,
    worktree: Worktree,
    *,
    existing_branch: bool = False,
    before_checkout: Stage | None = None,
    after_checkout: Stage | None = None,
) -> Worktree:
    """Create the worktree at its `head`. With `existing_branch`, its branch may exist."""
    assert worktree.head
    staging = naming.own_folder(naming.prepare_root(project)) / f"new-{worktree.uid}"
    with registry.lease(project, worktree):
        try:
            whole = not before_checkout and not worktree.no_checkout
            with spares.reserve(project, worktree.head, wanted=whole) as checks:
                _register(project, worktree, staging, existing_branch)
                worktree.path.parent.mkdir(parents=True, exist_ok=True)
                # A sparse main checkout hands its patterns on.
                whole = whole and not (worktree.git_dir / "info/sparse-checkout").exists()
                caches = _take_spare(project, worktree, checks) if whole else None
            _fill(project, worktree, staging, before_checkout, caches, whole)
            if after_checkout:
                after_checkout(worktree)
            registry.mark_ready(project, worktree)
        except BaseException:
            from ramet.worktrees.recovery import recover_worktree

            # If this fails too, as on a full disk, the next command does it.
            with suppress(RametError, OSError):
                recover_worktree(project, worktree.uid, own_failure=True)
            raise
    return worktree


def _register(project: Project, worktree: Worktree, staging: Path, existing_branch: bool) -> None:
    assert worktree.head
    with admin.registry_lock(project):
        if worktree.kind in ("user", "run"):
            policy.require_room(project)
        _require_free_place(project, worktree)
        is_new = _check_branch(project, worktree, existing_branch)
        start: tuple[str, ...] = ("--detach", worktree.head)
        if worktree.branch:
            new = ("--no-track", "-b", worktree.branch, worktree.head)
            start = new if is_new else (worktree.branch,)
        intent = {"head": worktree.head, "new_tip": worktree.head if is_new else None}
        registry.insert(project, worktree, "creating", staging=str(staging), **intent)
        admin.register(project, worktree, staging, *start)
        if worktree.locked:
            files.write_atomically(worktree.git_dir / "locked", worktree.lock_reason or "")


def _require_free_place(project: Project, worktree: Worktree) -> None:
    for other in registry.recorded(project, ready_only=False):
        if (other.name, other.task) != (
            worktree.name,
            worktree.task,
        ) and other.path != worktree.path:
            continue
        if other.path.exists() or other.git_dir.exists():
            name = registry.shell_word(other.name)
            if not other.path.exists():
                raise WorktreeConflict(
                    f"The worktree '{other.name}' still exists, but its folder is missing.",
                    f"Run `ramet rm {name}` first, or `ramet repair NEW_PATH` if it was moved.",
                )
            raise WorktreeConflict(
                f"The worktree '{other.name}' already exists at {other.path}.",
                f"Use it (`ramet path {name}`), remove it, or pick another name.",
            )
        registry.forget(project, other)  # The user removed it with git.
    path = worktree.path
    if os.path.lexists(path) and (not files.is_real_directory(path) or any(path.iterdir())):
        raise WorktreeConflict(f"{path} already exists.", "Move it away, or pick another name.")


def _check_branch(project: Project, worktree: Worktree, existing_branch: bool) -> bool:
    """Refuse a branch that cannot be used, and say whether it has yet to be created."""
    branch = worktree.branch
    if branch is None:
        return False
    policy.require_unprotected(
        project, branch, "checked out in a managed worktree", f"Branch from it: --base {branch}"
    )
    tips = project.repo.refs("refs/heads")
    if tips.get(f"refs/heads/{branch}") == worktree.head and existing_branch:
        for checkout in admin.checkouts(project):
            if checkout.branch == branch:
                raise WorktreeConflict(
                    f"The branch '{branch}' is checked out at {checkout.path}.",
                    f"Work there, or branch from it: --base {registry.shell_word(branch)}",
                )
        return False
    require_free_branch(branch, tips)
    return True


def require_free_branch(branch: str, refs: dict[str, Any]) -> None:
    """Refs are files: `a` cannot stand beside `a/b`, nor `A` beside `a` on macOS."""
    wanted = f"refs/heads/{branch}/".casefold()
    for ref in refs:
        existing = f"{ref}/".casefold()
        if existing.startswith(wanted) or wanted.startswith(existing):
            other = ref.removeprefix("refs/heads/")
            if other == branch:
                raise WorktreeConflict(
                    f"The branch '{branch}' already exists.",
                    f"Use it (--branch {registry.shell_word(branch)}), or pick another name.",
                )
            raise WorktreeConflict(
                f"The branch '{branch}' cannot exist beside '{other}'.", "Pick another name."
            )


def _fill(
    project: Project,
    worktree: Worktree,
    staging: Path,
    before_checkout: Stage | None,
    caches: list[str] | None,
    whole: bool,
) -> None:
    """`caches` are those of the spare that is in place, and None without one."""
    assert worktree.head
    tree = Files(project, worktree.path, worktree.git_dir, worktree.git_dir)
    if caches is None:
        worktree.path.mkdir(exist_ok=True)
        admin.point_at_admin(worktree.path, worktree.git_dir)
    admin.point_at_tree(worktree.git_dir, worktree.path)
    files.delete(staging)
    if before_checkout:
        before_checkout(worktree)
    if worktree.no_checkout:
        return
    if caches is None:
        tree.check_out(worktree.head)
    elif caches:
        from ramet.setup.relocation import rehome

        rehome(project, worktree.path, caches)
    if whole:
        tree.mark_fresh(worktree.head, caches or ())
    run_post_checkout(project, worktree)


def _take_spare(project: Project, worktree: Worktree, checks: spares.Checks) -> list[str] | None:
    """Move a spare into place and return its caches; None if there is no spare."""
    assert worktree.head
    with spares.take(project, worktree.head, worktree.path, checks) as taken:
        if taken is None:
            return None
        spare, caches = taken
        files.share(spare.slot / "index", worktree.git_dir / "index")
        admin.point_at_admin(spare.tree, worktree.git_dir)
        spare.tree.rename(worktree.path)
        return caches


def run_post_checkout(project: Project, worktree: Worktree) -> None:
    """As `git worktree add` would. Like git, keep the worktree if the hook fails."""
    if not worktree.head or not project.repo.may_have_hook("post-checkout"):
        return
    hook = worktree.git.run(
        "hook", "run", "--ignore-missing", "post-checkout",
        "--", "0" * len(worktree.head), worktree.head, "1", ok=ANY_EXIT,
    )  # fmt: skip
    if not hook.ok:
        project.notify(f"The post-checkout hook failed in {worktree.path}. {hook.stderr}".strip())


def uproot(project: Project, worktree: Worktree, intent: dict[str, Any], *, unseen: bool) -> None:
    """Take back an unfinished creation. `unseen` means that nobody can have worked in it."""
    from ramet.worktrees import retiring
    from ramet.worktrees.inventory import Inventory, take_inventory
    from ramet.worktrees.model import anchored_git
    from ramet.worktrees.saving import save_snapshot

    files.delete(Path(intent["staging"]))
    if admin_of(worktree.path) != worktree.git_dir:
        admin.unregister(project, worktree.git_dir)
        retiring.drop_branch(project, worktree.own_branch, intent["new_tip"])
        with suppress(OSError):
            (worktree.path / ".git.draft").unlink(missing_ok=True)
            worktree.path.rmdir()
        registry.forget(project, worktree)
        return
    found: Inventory | None = None
    inspected_at = baseline.stamp(worktree.path)
    if not unseen:
        if not (worktree.git_dir / "index").exists():
            (worktree.git_dir / "index.lock").unlink(missing_ok=True)
            anchored_git(worktree.path, worktree.git_dir).run("read-tree", "HEAD")
        found = take_inventory(worktree, project.settings.caches)
        found.deleted = []
        if found.leftovers or found.head != intent["head"]:
            # Under another name, so that it cannot hide the snapshot that was being restored.
            name = f"{worktree.name}-interrupted"
            save_snapshot(project, worktree, found, "its creation was interrupted", name=name)
    retiring.retire(project, worktree, found, inspected_at, intent["new_tip"], intent)
