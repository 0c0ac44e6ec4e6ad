"""`ramet new`: from a name and options to a worktree that is ready for work."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

from ramet import files, telemetry
from ramet.errors import InvalidInput, RametError, WorktreeConflict
from ramet.git.links import admin_of
from ramet.process.threads import Pending
from ramet.project import Project
from ramet.setup.hooks import run_hook, warn_if_git_hooks_missing
from ramet.setup.local_files import copy_local_files, find_local_files
from ramet.setup.submodules import init_submodules
from ramet.store.events import publish
from ramet.text import count, printable, some
from ramet.worktrees import admin, janitor, naming, policy, registry
from ramet.worktrees.environment import worktree_environment
from ramet.worktrees.index import LARGE_INDEX_BYTES
from ramet.worktrees.model import Kind, Worktree
from ramet.worktrees.planting import Stage, new_identity, plant
from ramet.worktrees.starting_point import Start, find_start


def create_worktree(
    project: Project,
    name: str,
    *,
    task: str = "work",
    base: str | None = None,
    branch: str | None = None,
    path: Path | str | None = None,
    detach: bool = False,
    no_checkout: bool = False,
    sparse: Sequence[str] = (),
    lock: bool = False,
    lock_reason: str | None = None,
    carry: bool = False,
    kind: Kind = "user",
    run: str | None = None,
    owner_pid: int | None = None,
    install: Stage | None = None,
) -> Worktree:
    """An existing `branch` is checked out as it is; `base` then only names the target.

    `install` runs once the local files are there, before the `post_create` hook.
    """
    started = time.monotonic()
    _check_options(branch=branch, detach=detach, no_checkout=no_checkout, carry=carry)
    check_lock_reason(lock_reason)
    with telemetry.span("git.worktree.add") as span:
        start = find_start(project, base)
        if detach and start.branch:
            hint = f"Leave out --detach, or name the commit: --base {start.commit[:12]}"
            policy.require_unprotected(project, start.branch, "the base of --detach", hint)
        existing = _existing_tip(project, branch)
        planned = plan(project, name, task, start, branch=branch, path=path, detach=detach)
        if path is not None:
            policy.require_outside_checkouts(project, planned.path)
        if existing:
            fork = project.repo.merge_base(existing, start.commit) or existing
            planned = planned._replace(head=existing, base_sha=fork, own_branch=None)
        planned = planned._replace(
            kind=kind,
            base=base or start.branch or "HEAD",
            run=run,
            owner_pid=owner_pid,
            no_checkout=no_checkout,
            locked=lock or lock_reason is not None,
            lock_reason=(lock_reason or "").strip() or None,
        )
        span |= planned.span_attributes()
        local_files = Pending(lambda: [] if no_checkout else find_local_files(project))
        worktree = plant(
            project,
            planned,
            existing_branch=existing is not None,
            before_checkout=_narrowing(project, sparse),
            after_checkout=_carrying(project, planned) if carry else None,
        )
    announce(project, worktree, started)
    if not no_checkout:
        provision(project, worktree, local_files.result(), install=install)
    if base is None and not carry and not existing:
        _mention_changes_left_behind(project, kind)
    return worktree


def plan(
    project: Project,
    name: str,
    task: str,
    start: Start,
    *,
    branch: str | None = None,
    path: Path | str | None = None,
    detach: bool = False,
) -> Worktree:
    """The worktree that these names lead to. Nothing is created."""
    naming.check_name(name, "name")
    naming.check_name(task, "task")
    # `feat/x` and `feat-x` are different worktrees, so the later one needs another folder.
    alike = any(
        (other.name, other.task) != (name, task)
        and (naming.slug(other.name), naming.slug(other.task))
        == (naming.slug(name), naming.slug(task))
        for other in registry.recorded(project, ready_only=False)
    )
    slug = naming.slug(name, distinct=alike)
    settings = project.settings
    if not detach:
        branch = branch or naming.fill(project, settings.branch_template, slug, task, start.commit)
        check_branch_name(project, branch)
    if path is None:
        folder = naming.fill(project, settings.path_template, slug, task, start.commit)
        path = naming.prepare_root(project.variant(lambda message: None)) / folder
    uid, git_dir = new_identity(project)
    return Worktree(
        uid=uid,
        name=name,
        task=task,
        kind="user",
        path=Path(os.path.expanduser(path)).resolve(),
        git_dir=git_dir,
        own_branch=branch,
        base=start.commit,
        base_sha=start.commit,
        target=None if detach or start.target == branch else start.target,
        created_at=time.time(),
        branch=branch,
        head=start.commit,
    )


def check_branch_name(project: Project, branch: str) -> None:
    plausible = branch.isprintable() and not branch.startswith("-") and branch not in ("HEAD", "@")
    if not (
        plausible and project.repo.git.run("check-ref-format", f"refs/heads/{branch}", ok=(0, 1)).ok
    ):
        raise InvalidInput(
            f"'{printable(branch)}' is not a valid branch name.",
            "Leave out spaces, '..' and the characters ~ ^ : ? * [ \\.",
        )


def check_lock_reason(reason: str | None) -> None:
    if reason and (len(reason) > 4096 or "\0" in reason or not _is_unicode(reason)):
        raise InvalidInput(
            "The lock reason is not text of at most 4,096 characters.", "Shorten it."
        )


def _is_unicode(text: str) -> bool:
    return text.encode(errors="replace").decode() == text


def provision(
    project: Project,
    worktree: Worktree,
    local_files: list[str],
    *,
    submodules: bool = True,
    install: Stage | None = None,
) -> None:
    """Submodules, local files and the `post_create` hook. A failure here keeps the worktree."""
    if submodules:
        init_submodules(project, worktree.path)
    copy_local_files(project, worktree.path, local_files)
    if install:
        install(worktree)
    if project.settings.post_create or "post_create" in project.settings.untrusted:
        try:
            run_hook(project, "post_create", worktree.path, worktree_environment(project, worktree))
        except RametError as error:
            project.notify(f"Going on without the post_create hook: {error.message} {error.hint}")
    if worktree.kind != "worker":
        warn_if_git_hooks_missing(project, worktree.path)


def announce(project: Project, worktree: Worktree, started: float) -> None:
    record = worktree.to_dict()
    publish(project.store, "worktree.create", record)
    if worktree.locked:
        publish(project.store, "worktree.lock", record)
    labels = {
        "worktree.branch": worktree.branch or "<detached>",
        "worktree.detached": worktree.detached,
        "worktree.locked": worktree.locked,
    }
    telemetry.record("worktree_create_duration_ms", (time.monotonic() - started) * 1000, labels)
    telemetry.add("worktrees_active", 1)
    janitor.tidy_soon(project)


def _check_options(*, branch: str | None, detach: bool, no_checkout: bool, carry: bool) -> None:
    if detach and branch:
        raise InvalidInput("--detach and --branch contradict each other.", "Leave one out.")
    if carry and no_checkout:
        raise InvalidInput("--carry needs a checkout to copy into.", "Leave out --no-checkout.")


def _existing_tip(project: Project, branch: str | None) -> str | None:
    if branch is None:
        return None
    check_branch_name(project, branch)
    return project.repo.branch_tip(branch)


def _narrowing(project: Project, directories: Sequence[str]) -> Stage | None:
    def narrow(worktree: Worktree) -> None:
        # The first sparse worktree makes git write the shared config.
        with admin.registry_lock(project):
            worktree.git.run("sparse-checkout", "set", "--cone", "--", *directories)

    return narrow if directories else None


def _carrying(project: Project, planned: Worktree) -> Stage:
    """Copy the uncommitted changes of the checkout that the user stands in."""
    from ramet.worktrees.applying import apply_manifest, read_manifest
    from ramet.worktrees.inventory import take_inventory
    from ramet.worktrees.saving import write_snapshot

    if project.repo.checkout is None:
        raise InvalidInput("--carry needs a checkout to copy from.", "Run it inside one.")
    source = registry.find_worktree(project, project.repo.checkout, foreign=True)
    found = take_inventory(source, project.settings.caches)
    found.precious, found.directories, found.skip_worktree, found.unreadable = [], [], [], []
    if inside := [path for path in found.submodules if path in found.modified]:
        project.notify(
            f"The changes inside {some(inside)} stay behind: submodules are not carried."
        )
    if found.head and planned.head and found.head != planned.head:
        differing = source.git.run("diff-tree", "-r", "-z", "--name-only", found.head, planned.head)
        if clashes := set(differing.fields) & set(found.uncommitted):
            raise WorktreeConflict(
                f"Cannot carry the changes to {min(clashes)}: the base has another version of it.",
                "Leave out --base, or commit the changes first.",
            )
        found.assume_unchanged = []
    commit, header = write_snapshot(project, source, found, "carried", files_only=True)

    def carry(worktree: Worktree) -> None:
        if header["manifest"]:
            apply_manifest(worktree, read_manifest(project, commit))

    return carry


def _mention_changes_left_behind(project: Project, kind: Kind) -> None:
    checkout = project.repo.checkout
    if checkout is None:
        return
    advice = " Pass --carry to copy them." if kind == "user" else ""
    index = files.lstat((admin_of(checkout) or checkout / ".git") / "index")
    if index and index.st_size > LARGE_INDEX_BYTES:
        # Looking would take as long as all the rest of `new`.
        project.notify(f"Any uncommitted changes stay behind in {checkout}.{advice}")
    elif changes := project.repo.here.run("status", "--porcelain", "-z", "--no-renames").fields:
        project.notify(
            f"{count(len(changes), 'uncommitted change')} will stay behind in {checkout}.{advice}"
        )
