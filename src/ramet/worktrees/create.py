"""Creating a worktree, from a name and options to a tree that is ready for work.

1. Plan: find the commit to start from, and choose the name, folder and branch. Nothing is made.
2. Under the registry lock, check the limit, the folder and the branch, record the intent, and
   register the worktree with git. The lock makes those checks hold against parallel creations.
3. Fill it, by switching a spare or else by a checkout.
4. Mark it ready. Until then, a failure or a kill undoes what this attempt made, and nothing else.
5. Provision it: submodules, local files, dependencies and the `post_create` hook. A failure here
   keeps the worktree, since it is already usable.
"""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ramet import files, telemetry
from ramet.errors import InvalidInput, RametError, WorktreeConflict
from ramet.events import WorktreeChanged
from ramet.git.links import admin_of
from ramet.git.litter import is_litter
from ramet.git.remotes import RemoteBranch, fetch_pull_request, find_remote_branch, track
from ramet.git.runner import ANY_EXIT
from ramet.git.status import read_status
from ramet.process.threads import Pending
from ramet.project import Project
from ramet.setup.hooks import run_hook, warn_if_git_hooks_missing
from ramet.setup.local_files import copy_local_files, drop_stale_copies, find_local_files
from ramet.setup.placement import warn_about_place
from ramet.setup.submodules import init_submodules
from ramet.text import count, nearest, printable, some
from ramet.worktrees import names, policy, registry
from ramet.worktrees.changes import baseline
from ramet.worktrees.changes.index import LARGE_INDEX_BYTES
from ramet.worktrees.changes.touched import Changes
from ramet.worktrees.environment import worktree_environment
from ramet.worktrees.in_use import lease
from ramet.worktrees.model import Creating, Kind, Worktree
from ramet.worktrees.names import own_folder, prepare_root
from ramet.worktrees.pool import spares
from ramet.worktrees.pool.switch import Files
from ramet.worktrees.recovery import recover_worktree
from ramet.worktrees.registry import (
    admin_root,
    checkouts,
    point_at_admin,
    point_at_tree,
    register,
    registry_lock,
)

Stage = Callable[[Worktree], None]


class NewRequest(NamedTuple):
    """The flags of `ramet new`, and what only Ramet itself asks for."""

    name: str
    task: str = "work"
    base: str | None = None
    branch: str | None = None
    """If it exists, here or on a remote, it is checked out, and `base` only names the target."""
    path: Path | str | None = None
    detach: bool = False
    no_checkout: bool = False
    sparse: Sequence[str] = ()
    lock: bool = False
    lock_reason: str | None = None
    carry: bool = False
    kind: Kind = "user"
    run: str | None = None
    owner_pid: int | None = None
    pr: int | None = None
    """The number of a pull request, whose branch is fetched and checked out."""


class Start(NamedTuple):
    commit: str
    branch: str | None
    """The local or remote branch that the base names, without the remote's name."""
    target: str | None


def create_worktree(
    project: Project, request: NewRequest, *, install: Stage | None = None,
    look_ahead: Stage | None = None,
) -> Worktree:  # fmt: skip
    """`install` runs once the local files are there, before the `post_create` hook.

    `look_ahead` may prepare for it from the planned worktree, while git writes the files.
    """
    started = time.monotonic()
    _check_request(request)
    with telemetry.span("git.worktree.add") as span:
        start = find_start(project, request.base)
        if request.detach and start.branch:
            hint = f"Leave out --detach, or name the commit: --base {start.commit[:12]}"
            policy.require_unprotected(project, start.branch, "the base of --detach", hint)
        existing = _existing_tip(project, request.branch)
        if remote := None if existing else _remote_branch(project, request, start):
            request = request._replace(branch=remote.local)
            existing = _tracking_tip(project, remote)
            if request.pr is not None and request.base is None:
                start = _start_of_request(project, request.pr, remote) or start
        planned = plan_worktree(
            project, request.name, request.task, start,
            branch=request.branch, path=request.path, detach=request.detach,
        )  # fmt: skip
        if request.path is not None:
            policy.require_outside_checkouts(project, planned.path)
        if existing:
            fork = project.repo.merge_base(existing, start.commit) or existing
            planned = planned._replace(head=existing, base_sha=fork, own_branch=None)
        elif remote:
            fork = project.repo.merge_base(remote.tip, start.commit) or remote.tip
            planned = planned._replace(head=remote.tip, base_sha=fork)
        planned = planned._replace(
            kind=request.kind,
            base=request.base or start.branch or "HEAD",
            run=request.run,
            owner_pid=request.owner_pid,
            no_checkout=request.no_checkout,
            locked=request.lock or request.lock_reason is not None,
            lock_reason=(request.lock_reason or "").strip() or None,
        )
        span |= planned.span_attributes()
        search = Pending(lambda: _search(project, planned, look_ahead), held=True)
        worktree = add_worktree(
            project,
            planned,
            meanwhile=search.start,
            existing_branch=existing is not None,
            before_checkout=_sparse_stage(project, request.sparse),
            after_checkout=_carry_stage(project, planned) if request.carry else None,
        )
    if existing:
        from ramet.worktrees.own_work import claim_moved_commits

        claim_moved_commits(project, worktree)
    elif remote:
        track(project.repo, remote)
        project.notify(f"The branch {remote.local} tracks {remote.label}.")
    Changes.of(project, worktree).follow()
    report_creation(project, worktree, started)
    if not request.no_checkout:
        provision(project, worktree, search.result(), install=install)
    if request.base is None and not request.carry and not existing and not remote:
        _mention_changes_left_behind(project, request.kind)
    return worktree


def _search(project: Project, planned: Worktree, look_ahead: Stage | None) -> list[str]:
    """What provisioning needs to know, and can find out before the files are there."""
    if planned.no_checkout:
        return []
    if look_ahead:
        look_ahead(planned)
    return find_local_files(project)


def _check_request(request: NewRequest) -> None:
    if request.detach and request.branch:
        raise InvalidInput("--detach and --branch contradict each other.", "Leave one out.")
    if request.pr is not None and (request.detach or request.branch):
        raise InvalidInput("--pr chooses the branch.", "Leave out --branch and --detach.")
    if request.carry and request.no_checkout:
        raise InvalidInput("--carry needs a checkout to copy into.", "Leave out --no-checkout.")
    check_lock_reason(request.lock_reason)


def check_lock_reason(reason: str | None) -> None:
    if reason and (len(reason) > 4096 or "\0" in reason or not _is_unicode(reason)):
        raise InvalidInput(
            "The lock reason is not text of at most 4,096 characters.", "Shorten it."
        )


def _is_unicode(text: str) -> bool:
    return text.encode(errors="replace").decode() == text


def find_start(project: Project, base: str | None) -> Start:
    repo = project.repo
    if base is None or base in ("HEAD", "@"):
        if not (found := repo.here.head_and_ref()):
            raise RametError("The current branch has no commits yet.", "Make a first commit.")
        commit, ref = found
        branch = None if ref == "HEAD" else ref.removeprefix("refs/heads/")
        return Start(commit, branch, branch)
    usable = base.isprintable() and not base.startswith("-")
    # A branch wins over a tag of the same name.
    local = base.removeprefix("refs/heads/")
    if usable and (tip := repo.branch_tip(local)):
        return Start(tip, local, local)
    resolved = repo.resolve(base, repo.here) if usable else None
    if not resolved:
        parents = [it for it in registry.list_worktrees(project) if base in (it.name, it.id)]
        if parents:
            return _on_top_of(registry.find_worktree(project, base))
        branches = [ref.removeprefix("refs/heads/") for ref in repo.refs("refs/heads")]
        guess = nearest(local, [*branches, *(it.name for it in registry.recorded(project))])
        raise RametError(
            f"The base '{printable(base)}' is no branch, tag or commit, and no worktree.",
            f"Did you mean '{guess}'?" if guess else "See `git branch --all`, or fetch it first.",
        )
    ref = repo.here.run("rev-parse", "--symbolic-full-name", base, ok=ANY_EXIT).text
    if ref.startswith(("refs/remotes/", "refs/heads/")):
        branch = ref.split("/", 3 if ref.startswith("refs/remotes/") else 2)[-1]
        return Start(resolved, branch, branch if repo.branch_tip(branch) else repo.current_branch())
    return Start(resolved, None, repo.current_branch())


def _on_top_of(parent: Worktree) -> Start:
    if not (parent.branch and parent.head):
        raise InvalidInput(
            f"Nothing can be stacked on '{parent.name}', which is not on a branch.",
            "Give it one with `git switch -c`.",
        )
    return Start(parent.head, parent.branch, parent.branch)


def _existing_tip(project: Project, branch: str | None) -> str | None:
    if branch is None:
        return None
    check_branch_name(project, branch)
    return project.repo.branch_tip(branch)


def _remote_branch(project: Project, request: NewRequest, start: Start) -> RemoteBranch | None:
    if request.pr is not None:
        return fetch_pull_request(project.repo, request.pr, start.target)
    return find_remote_branch(project.repo, request.branch) if request.branch else None


def _start_of_request(project: Project, number: int, remote: RemoteBranch) -> Start | None:
    from ramet.worktrees.pull_request_base import local_base

    if base := local_base(project, number, remote.remote):
        return find_start(project, base)
    project.notify(
        f"The base of request {number} is unknown without gh or glab, so the current branch is "
        "its target. --base names another."
    )
    return None


def _tracking_tip(project: Project, remote: RemoteBranch) -> str | None:
    """The tip of the local branch for it, if there is one already. That branch is never moved."""
    repo, tip = project.repo, _existing_tip(project, remote.local)
    if tip is None or repo.is_ancestor(remote.tip, tip):
        return tip
    tracked = [repo.config.get(f"branch.{remote.local}.{key}") for key in ("remote", "merge")]
    if tracked != [remote.remote, remote.ref]:
        raise WorktreeConflict(
            f"You have a branch '{remote.local}' that does not track {remote.label}.",
            f"Rename it, or start a branch of another name with: --base {remote.tip[:12]}",
        )
    project.notify(f"{remote.local} lacks commits of {remote.label}. Get them with: git pull")
    return tip


def plan_worktree(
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
    names.check_name(name, "name")
    names.check_name(task, "task")
    # `feat/x` and `feat-x` are different worktrees, so the later one needs another folder.
    alike = any(
        (other.name, other.task) != (name, task)
        and (names.slug(other.name), names.slug(other.task)) == (names.slug(name), names.slug(task))
        for other in registry.recorded(project, ready_only=False)
    )
    slug = names.slug(name, distinct=alike)
    settings = project.settings
    if not detach:
        branch = branch or names.fill(project, settings.branch_template, slug, task, start.commit)
        check_branch_name(project, branch)
    if path is None:
        folder = names.fill(project, settings.path_template, slug, task, start.commit)
        path = names.prepare_root(project.relayed(lambda event: None)) / folder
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


def new_identity(project: Project) -> tuple[str, Path]:
    """A uid, and the git directory that goes with it."""
    uid = os.urandom(6).hex()
    return uid, admin_root(project) / f"ramet-{uid}"


def check_branch_name(project: Project, branch: str) -> None:
    plausible = branch.isprintable() and not branch.startswith("-") and branch not in ("HEAD", "@")
    if not (
        plausible and project.repo.git.run("check-ref-format", f"refs/heads/{branch}", ok=(0, 1)).ok
    ):
        raise InvalidInput(
            f"'{printable(branch)}' is not a valid branch name.",
            "Leave out spaces, '..' and the characters ~ ^ : ? * [ \\.",
        )


def add_worktree(
    project: Project,
    worktree: Worktree,
    *,
    existing_branch: bool = False,
    meanwhile: Callable[[], None] = lambda: None,
    before_checkout: Stage | None = None,
    after_checkout: Stage | None = None,
) -> Worktree:
    """Steps 2 to 4: create a planned worktree at its `head`.

    With `existing_branch`, its branch may exist. `meanwhile` may start a thread: from then on this
    one mostly waits for git, so the two do not compete for the GIL.
    """
    assert worktree.head
    staging = own_folder(prepare_root(project)) / f"new-{worktree.uid}"
    with lease(project, worktree):
        try:
            whole = not before_checkout and not worktree.no_checkout
            with spares.reserve(project, worktree.head, wanted=whole) as checks:
                _register(project, worktree, staging, existing_branch)
                meanwhile()
                worktree.path.parent.mkdir(parents=True, exist_ok=True)
                # Git copies the patterns of a sparse main checkout, and a spare has all files.
                whole = whole and not (worktree.git_dir / "info/sparse-checkout").exists()
                caches = _take_spare(project, worktree, checks) if whole else None
            _fill(project, worktree, staging, before_checkout, caches, whole)
            if after_checkout:
                after_checkout(worktree)
            registry.mark_ready(project, worktree)
        except BaseException:
            # If this fails too, as on a full disk, the next command does it.
            with suppress(RametError, OSError):
                recover_worktree(project, worktree.uid, own_failure=True)
            raise
    return worktree


def _register(project: Project, worktree: Worktree, staging: Path, existing_branch: bool) -> None:
    assert worktree.head
    with registry_lock(project):
        if worktree.kind in ("user", "run"):
            policy.require_room(project)
        _require_free_place(project, worktree)
        is_new = _check_branch(project, worktree, existing_branch)
        intent = Creating(staging, worktree.head, worktree.head if is_new else None)
        registry.insert(project, worktree, intent)
        if worktree.branch and is_new:
            project.repo.git.run("branch", "--no-track", "--", worktree.branch, worktree.head)
        register(project, worktree, staging, worktree.branch)
        if worktree.locked:
            files.write_atomically(worktree.git_dir / "locked", worktree.lock_reason or "")


def _require_free_place(project: Project, worktree: Worktree) -> None:
    for other in registry.recorded(project, ready_only=False):
        same_name = (other.name, other.task) == (worktree.name, worktree.task)
        if not same_name and other.path != worktree.path:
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
        for checkout in checkouts(project):
            if checkout.branch == branch:
                raise WorktreeConflict(
                    f"The branch '{branch}' is checked out at {checkout.path}.",
                    f"Work there, or branch from it: --base {registry.shell_word(branch)}",
                )
        return False
    require_free_branch(branch, tips)
    return True


def require_free_branch(branch: str, refs: dict[str, str]) -> None:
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


def _take_spare(project: Project, worktree: Worktree, checks: spares.Checks) -> list[str] | None:
    """Move a spare into place and return its caches; None if there is no spare."""
    assert worktree.head
    with spares.take(project, worktree.head, worktree.path, checks) as taken:
        if taken is None:
            return None
        spare, caches = taken
        files.share(spare.slot / "index", worktree.git_dir / "index")
        point_at_admin(spare.tree, worktree.git_dir)
        spare.tree.rename(worktree.path)
        return caches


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
        point_at_admin(worktree.path, worktree.git_dir)
    point_at_tree(worktree.git_dir, worktree.path)
    files.delete(staging)
    if before_checkout:
        before_checkout(worktree)
    if worktree.no_checkout:
        return
    if caches is None:
        tree.check_out(worktree.head)
    elif caches:
        from ramet.setup.install.relocate import relocate

        relocate(project, worktree.path, caches)
    if whole:
        tree.mark_fresh(worktree.head, caches or ())
    run_post_checkout(project, worktree)


def run_post_checkout(project: Project, worktree: Worktree) -> None:
    """Run the hook as `git worktree add` would. Like git, keep the worktree if it fails."""
    if not worktree.head or not project.repo.may_have_hook("post-checkout"):
        return
    hook = worktree.git.run(
        "hook", "run", "--ignore-missing", "post-checkout",
        "--", "0" * len(worktree.head), worktree.head, "1", ok=ANY_EXIT,
    )  # fmt: skip
    if not hook.ok:
        project.notify(f"The post-checkout hook failed in {worktree.path}. {hook.stderr}".strip())


def _sparse_stage(project: Project, directories: Sequence[str]) -> Stage | None:
    def narrow(worktree: Worktree) -> None:
        # The first sparse worktree makes git write the shared config.
        with registry_lock(project):
            worktree.git.run("sparse-checkout", "set", "--cone", "--", *directories)

    return narrow if directories else None


def _carry_stage(project: Project, planned: Worktree) -> Stage:
    """Copy the uncommitted changes of the checkout that the user stands in."""
    from ramet.worktrees.changes.inventory import take_inventory
    from ramet.worktrees.snapshots.apply import apply_manifest, read_manifest
    from ramet.worktrees.snapshots.save import write_snapshot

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
        differing = source.git.changed_paths(found.head, planned.head)
        if clashes := set(differing) & set(found.uncommitted):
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


def report_creation(project: Project, worktree: Worktree, started: float) -> None:
    record = worktree.to_dict()
    project.emit(WorktreeChanged("create", record))
    if worktree.locked:
        project.emit(WorktreeChanged("lock", record))
    labels = {
        "worktree.branch": worktree.branch or "<detached>",
        "worktree.detached": worktree.detached,
        "worktree.locked": worktree.locked,
    }
    telemetry.record("worktree_create_duration_ms", (time.monotonic() - started) * 1000, labels)
    telemetry.add("worktrees_active", 1)
    spares.tidy_soon(project)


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
    if local_files and (fresh := baseline.load(worktree.git_dir)):
        drop_stale_copies(project, worktree.path, local_files, fresh.caches, fresh.stamp)
    copy_local_files(project, worktree.path, local_files)
    if worktree.kind != "worker" or worktree.detached:
        warn_about_place(project, worktree.path)
    if install:
        install(worktree)
    if project.settings.post_create or "post_create" in project.settings.untrusted:
        try:
            run_hook(project, "post_create", worktree.path, worktree_environment(project, worktree))
        except RametError as error:
            project.notify(f"Going on without the post_create hook: {error.message} {error.hint}")
    if worktree.kind != "worker":
        warn_if_git_hooks_missing(project, worktree.path)


def _mention_changes_left_behind(project: Project, kind: Kind) -> None:
    checkout = project.repo.checkout
    if checkout is None:
        return
    advice = " Pass --carry to copy such changes." if kind == "user" else ""
    index = files.lstat((admin_of(checkout) or checkout / ".git") / "index")
    if index and index.st_size > LARGE_INDEX_BYTES:
        # Looking would take as long as all the rest of `new`.
        project.notify(f"Any uncommitted changes stay behind in {checkout}.{advice}")
        return
    changed = read_status(project.repo.here).files
    if changes := [it for it in changed if not is_litter(checkout, it.path)]:
        project.notify(
            f"{count(len(changes), 'uncommitted change')} will stay behind in {checkout}.{advice}"
        )
