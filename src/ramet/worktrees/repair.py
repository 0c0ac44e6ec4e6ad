"""`ramet repair`: reconnecting moved folders, and rebuilding what a crash or `git prune` lost."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ramet import files, telemetry
from ramet.errors import RametError, WorktreeNotFound
from ramet.events import WorktreeChanged
from ramet.git.links import MARKER, admin_of, tree_of
from ramet.git.runner import ANY_EXIT, line_joined
from ramet.project import Project
from ramet.worktrees import registry
from ramet.worktrees.in_use import lease_lock
from ramet.worktrees.model import Worktree, anchored_git
from ramet.worktrees.names import configured_root, own_folder, prepare_root
from ramet.worktrees.recovery import reconnect
from ramet.worktrees.registry import (
    admin_root,
    marked_record,
    point_at_tree,
    register,
    registry_lock,
)
from ramet.worktrees.snapshots.catalogue import (
    REF_PREFIX,
    Snapshot,
    delete_snapshot,
    finish_deletions,
    import_snapshot,
    is_whole,
    list_snapshots,
)


def repair(project: Project, paths: Sequence[Path | str] = ()) -> list[str]:
    """Returns what was done. `paths` are the new places of worktrees that were moved by hand."""
    root = configured_root(project)
    with telemetry.span("git.worktree.repair", {"worktree.root": str(root)}):
        done = [*_mend_half_made(project), *_mend_refs(project), *_find_lost_records(project)]
        given = [Path(path).resolve() for path in paths]
        nearby = [it for it in root.iterdir() if it.is_dir()] if root.is_dir() else []
        for path in given:
            _revive_record(project, path)
        worktrees = registry.recorded(project)
        for path in given:
            if not any(_belongs(project, path, worktree) for worktree in worktrees):
                _repair_foreign(project, path)
                done.append(f"Reconnected {path}.")
        for worktree in worktrees:
            known = [tree_of(worktree.git_dir) or worktree.path, worktree.path]
            places = [it for it in (*known, *given, *nearby) if _belongs(project, it, worktree)]
            with lease_lock(project, worktree).held(timeout=0) as idle:
                if places and idle:
                    done += _repair_own(project, worktree, places[0])
    project.emit(WorktreeChanged("repair", {"root": str(root), "status": "ok"}))
    return done


def half_made(project: Project) -> list[Path]:
    """Registrations that a killed `git worktree add` left, which break git for all worktrees."""
    root = admin_root(project)
    own = {worktree.git_dir for worktree in registry.recorded(project, ready_only=False)}
    return [
        folder
        for folder in (sorted(root.iterdir()) if root.is_dir() else [])
        if folder.is_dir()
        and (
            files.read(folder / "commondir") == ""
            or (folder not in own and not (files.read(folder / "HEAD") or "").strip("0"))
        )
    ]


def _mend_half_made(project: Project) -> Iterator[str]:
    with registry_lock(project):
        for folder in half_made(project):
            if (files.read(folder / "HEAD") or "").strip("0"):
                files.write_atomically(folder / "commondir", "../..\n")
                yield f"Completed the half-made entry {folder}."
            else:
                aside = project.state_dir / f"half-made-{folder.name}-{folder.stat().st_mtime_ns}"
                folder.rename(aside)
                yield f"Moved the half-made entry {folder} to {aside}."


def broken_refs(project: Project) -> dict[str, str]:
    """Ramet's refs that lack an object, with their commits. They break `git gc` and `git pull`."""
    refs = project.repo.refs("refs/ramet/")

    def are_whole(commits: Iterable[str]) -> bool:
        # Given a bare id and --missing, newer git passes over a missing commit.
        tips = line_joined(f"{commit}^{{object}}" for commit in commits)
        return project.repo.git.run(
            "rev-list", "--objects", "--quiet", "--missing=allow-promisor", "--stdin",
            "--not", "--branches", "--remotes", stdin=tips, ok=ANY_EXIT,
        ).ok  # fmt: skip

    # If even no commit fails, the damage is in the user's own refs.
    if not refs or are_whole(refs.values()) or not are_whole([]):
        return {}
    return {ref: commit for ref, commit in refs.items() if not are_whole([commit])}


def _mend_refs(project: Project) -> Iterator[str]:
    repo = project.repo
    finish_deletions(project)
    snapshots = {it.ref: it for it in list_snapshots(project, restored=True)}
    broken = broken_refs(project)
    pinned = repo.refs(REF_PREFIX)
    for ref, snapshot in snapshots.items():
        if ref not in pinned and is_whole(project, snapshot):
            repo.set_ref(ref, snapshot.commit)
            yield f"Protected the snapshot of '{snapshot.name}' again."
        elif ref not in pinned or ref in broken:
            yield from _keep_commits(project, snapshot)
            delete_snapshot(project, snapshot)
            yield f"Dropped the snapshot of '{snapshot.name}' ({snapshot.commit}): git has lost it."
    for ref in sorted(broken.keys() - snapshots.keys()):
        repo.delete_ref(ref)
        yield f"Deleted {ref} ({broken[ref]}): git has lost what it pointed to."


def _keep_commits(project: Project, snapshot: Snapshot) -> Iterator[str]:
    """A damaged snapshot's commits may still be there, with no other ref to protect them."""
    git = project.repo.git
    for tip in {snapshot.head, snapshot.header["tip"]}:
        own = tip and git.run("rev-list", "--objects", tip, "--not", "--branches", ok=ANY_EXIT)
        if tip and own and own.ok and own.stdout:
            branch = f"ramet-kept/{snapshot.id}/{tip[:7]}"
            project.repo.set_ref(f"refs/heads/{branch}", tip)
            yield f"Kept the commits of '{snapshot.name}' as the branch {branch}."


def _find_lost_records(project: Project) -> Iterator[str]:
    with registry_lock(project):
        known = {worktree.uid for worktree in registry.recorded(project, ready_only=False)}
        for marker in admin_root(project).glob(f"*/{MARKER}"):
            record = marked_record(marker.parent)
            if record and record["uid"] not in known:
                registry.insert(project, registry.from_record(project, record))
                yield f"Found the worktree '{record['name']}' again."
    listed = {snapshot.commit for snapshot in list_snapshots(project, restored=True)}
    for commit in set(project.repo.refs(REF_PREFIX).values()) - listed:
        with suppress(RametError):
            snapshot = import_snapshot(project, commit)
            yield f"Found the snapshot of '{snapshot.name}' again."


def _revive_record(project: Project, path: Path) -> None:
    """Bring back the record of a worktree that was moved by hand, then removed as missing."""
    pointer = admin_of(path)
    known = {worktree.uid for worktree in registry.recorded(project, ready_only=False)}
    for snapshot in list_snapshots(project):
        worktree = registry.from_record(project, snapshot.header["worktree"])
        if worktree.git_dir == pointer and not pointer.exists() and worktree.uid not in known:
            branch, tip = worktree.own_branch, snapshot.header["tip"]
            if branch and tip and not project.repo.branch_tip(branch):
                project.repo.set_ref(f"refs/heads/{branch}", tip, expected="")
            registry.insert(project, worktree)
            return


def _belongs(project: Project, path: Path, worktree: Worktree) -> bool:
    pointer = admin_of(path)
    if pointer is None:
        return path == worktree.path and path.is_dir() and not (path / ".git").exists()
    # A pointer to nowhere means that the repository itself has moved, or git pruned the entry.
    return pointer == worktree.git_dir or (
        pointer.name == worktree.git_dir.name and not pointer.parent.parent.exists()
    )


def _repair_own(project: Project, worktree: Worktree, path: Path) -> Iterator[str]:
    moved = worktree._replace(path=path)
    if not worktree.git_dir.exists():
        _register_again(project, moved)
        reconnect(project, moved)
        yield (
            f"Registered '{worktree.name}' with git again, on {worktree.own_branch or 'its base'}."
            " What was staged is now unstaged."
        )
    elif not path == worktree.path == tree_of(worktree.git_dir) or (
        admin_of(path) != worktree.git_dir
    ):
        reconnect(project, moved)
        yield f"Reconnected '{worktree.name}' at {path}."


def _register_again(project: Project, worktree: Worktree) -> None:
    staging = own_folder(prepare_root(project)) / f"new-{worktree.uid}"
    branch = worktree.own_branch
    tip = project.repo.branch_tip(branch) if branch else None
    register(
        project, worktree._replace(head=tip or worktree.base_sha), staging, branch if tip else None
    )
    point_at_tree(worktree.git_dir, worktree.path)
    files.delete(staging)
    anchored_git(worktree.path, worktree.git_dir).run("read-tree", "HEAD")


def _repair_foreign(project: Project, path: Path) -> None:
    pointer = admin_of(path)
    if pointer is None or pointer.parent != admin_root(project) or not pointer.exists():
        raise WorktreeNotFound(
            f"{path} is not a worktree of this repository.", "Name the folder that was moved."
        )
    point_at_tree(pointer, path)
