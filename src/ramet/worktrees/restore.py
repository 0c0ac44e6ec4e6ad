"""`ramet restore`: a snapshot becomes a worktree again."""

import itertools
import time
from pathlib import Path

from ramet import files, telemetry
from ramet.git.runner import ANY_EXIT
from ramet.project import Project
from ramet.setup.local_files import find_local_files
from ramet.worktrees import conversations, registry, submodules
from ramet.worktrees.create import Start, add_worktree, plan_worktree, provision, report_creation
from ramet.worktrees.model import Worktree
from ramet.worktrees.own_work import inherit_marks
from ramet.worktrees.policy import is_protected
from ramet.worktrees.registry import checkouts
from ramet.worktrees.snapshots.apply import apply_manifest, read_manifest, write_files
from ramet.worktrees.snapshots.catalogue import (
    CHECKPOINT,
    Header,
    Snapshot,
    find_snapshot,
    mark_restored,
)


def restore_worktree(project: Project, handle: str) -> Worktree:
    """Under its old name, path and branch, as far as those are still free."""
    started = time.monotonic()
    snapshot = find_snapshot(project, handle)
    header = snapshot.header
    manifest = read_manifest(project, snapshot.commit) if header["manifest"] else None

    def restore_git_directory(worktree: Worktree) -> None:
        write_files(project.repo.git, worktree.git_dir, manifest["admin"] if manifest else [])

    def restore_content(worktree: Worktree) -> None:
        # Only now that it is recorded: marks without a worktree expire.
        inherit_marks(project, header["worktree"]["uid"], worktree.uid)
        _restore_head(worktree, header)
        if manifest:
            restore_git_directory(worktree)
            apply_manifest(worktree, manifest)
            saved = (record["path"] for record in manifest["files"])
            submodules.relink(worktree.path, worktree.git_dir, saved)
            _redirect_rebase(worktree, header["worktree"]["own_branch"])

    # Its own git settings and sparse patterns affect the checkout, so they are restored first.
    shapes_checkout = manifest and any(it["path"] == "config.worktree" for it in manifest["admin"])
    planned = _plan(project, snapshot)
    with telemetry.span("git.worktree.add", planned.span_attributes()):
        worktree = add_worktree(
            project,
            planned,
            existing_branch=True,
            before_checkout=restore_git_directory if shapes_checkout else None,
            after_checkout=restore_content,
        )
        if snapshot.reason != CHECKPOINT:  # The conversation has gone on since that turn.
            conversations.hand_over(project, header["worktree"]["uid"], worktree)
            conversations.note_move(project, worktree.uid, Path(header["worktree"]["path"]))
        mark_restored(project, snapshot)
        if not worktree.no_checkout:
            local_files = find_local_files(project)
            provision(project, worktree, local_files, submodules=not header["submodules"])
    worktree = registry.refreshed(project, worktree)
    report_creation(project, worktree, started)
    return worktree


def _plan(project: Project, snapshot: Snapshot) -> Worktree:
    header = snapshot.header
    former = registry.from_record(project, header["worktree"])
    taken = {other.name for other in registry.list_worktrees(project) if other.task == former.task}
    copies = (f"{snapshot.name}-{number}" for number in itertools.count(2))
    name = next(it for it in itertools.chain([snapshot.name], copies) if it not in taken)
    # A worker's folder and branch served many items, and may belong to another machine.
    # A checkpoint leaves them to the worktree itself, which may be restored too.
    as_before = name == snapshot.name and former.kind != "worker" and snapshot.reason != CHECKPOINT
    commit = header["tip"] or header["head"] or former.base_sha
    branch = former.own_branch if header["tip"] else header["branch"]
    detach = branch is None and former.kind != "worker"
    if not (as_before and branch and _is_free(project, branch, commit)):
        branch = None
    start = Start(commit, None, former.target)
    old_place = as_before and _is_vacant(project, former.path)
    planned = plan_worktree(
        project, name, former.task, start,
        branch=branch, path=former.path if old_place else None, detach=detach,
    )  # fmt: skip
    if planned.branch and not branch and not _is_free(project, planned.branch, commit):
        fresh = f"{planned.branch}-{snapshot.id}-{planned.uid[:4]}"
        planned = planned._replace(branch=fresh, own_branch=fresh)
    elif branch and branch != former.own_branch:
        planned = planned._replace(own_branch=None)
    if not _is_vacant(project, planned.path):
        planned = planned._replace(path=planned.path.with_name(f"{planned.id}-{planned.uid[:4]}"))
    if as_before and former.kind == "run":
        planned = planned._replace(kind="run", run=former.run)
    return planned._replace(
        base=former.base,
        base_sha=former.base_sha,
        target=former.target,
        no_checkout=header["unpopulated"],
    )


def _is_vacant(project: Project, path: Path) -> bool:
    others = registry.recorded(project, ready_only=False)
    return not (path.exists() or any(other.path == path for other in others))


def _is_free(project: Project, branch: str, commit: str) -> bool:
    return (
        project.repo.branch_tip(branch) in (None, commit)
        and not is_protected(project, branch)
        and all(checkout.branch != branch for checkout in checkouts(project))
    )


def _redirect_rebase(worktree: Worktree, former_branch: str | None) -> None:
    """Under a new name, a paused rebase must end on the new branch."""
    for note in worktree.git_dir.glob("rebase-*/head-name"):
        if worktree.own_branch and files.read(note) == f"refs/heads/{former_branch}":
            note.write_text(f"refs/heads/{worktree.own_branch}\n")


def _restore_head(worktree: Worktree, header: Header) -> None:
    """If HEAD was not on the worktree's own branch, put it back where it was."""
    head, branch, git = header["head"], header["branch"], worktree.git
    if head is None:
        assert branch  # Only a branch can be without commits.
        git.run("switch", "--quiet", "--orphan", branch)
    elif branch is None and worktree.branch and (header["tip"] or head != worktree.head):
        git.run("checkout", "--quiet", "--detach", head)
    elif (
        branch
        and branch not in (worktree.branch, header["worktree"]["own_branch"])
        and header["tip"]
    ):
        git.run("checkout", "--quiet", "--detach", head)
        if (
            git.run("show-ref", "--verify", "--hash", f"refs/heads/{branch}", ok=ANY_EXIT).text
            == head
        ):
            git.run("switch", "--quiet", "--no-guess", branch, ok=ANY_EXIT)
