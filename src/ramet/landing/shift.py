"""Moving a worktree to another commit, with its uncommitted work and without the stash.

1. Record the move as a landing does (`recovery.py`), so that a kill is finished or taken back.
2. Let git update the files. It does so only if no uncommitted work is in the way, which is the
   usual case and costs no look at the rest of the tree.
3. Otherwise make commits of the index and of the files, and merge the move into each in the object
   store. A conflict ends it there. If not, write the two results.
4. Move the branch, if it is still where it was.

No hook of the worktree runs, since an agent may have written it.
"""

import os
from pathlib import Path

from ramet import files
from ramet.errors import GitError, WorktreeConflict
from ramet.git.changes import SUBMODULE, Change, changes_between
from ramet.git.merging import apply_change, stand_in
from ramet.git.runner import ANY_EXIT, Git, nul_joined
from ramet.landing.recovery import Advance, Carried, queue_lock, recover_target
from ramet.project import Project
from ramet.worktrees.changes.index import PLAIN_INDEX, Index
from ramet.worktrees.model import Worktree
from ramet.worktrees.status import working_state

_LOCK_PATIENCE_SECONDS = 5.0


class InTheWay(Exception):
    """Uncommitted work conflicts with the move. Nothing has changed."""

    def __init__(self, paths: list[str]) -> None:
        self.paths = paths


def shift(project: Project, worktree: Worktree, old: str, new: str, why: str) -> list[Change]:
    """Move its branch from `old` to `new`, and return what differs. The caller holds the lease."""
    ref = f"refs/heads/{worktree.branch}"
    with queue_lock(project, ref).held(_LOCK_PATIENCE_SECONDS) as ours:
        if not ours:
            raise WorktreeConflict(f"Work is landing on {worktree.name}.", "Wait for that to end.")
        recover_target(project, ref)
        changes = changes_between(project.repo.git, old, new)
        if not in_the_way(worktree.path, changes):
            record = Advance.begin(project, ref, old, new, worktree.path, changes)
            if _write(record, worktree, why):
                return changes
        _carry(project, worktree, ref, old, new, why)
        return changes


def in_the_way(top: Path, changes: list[Change]) -> list[str]:
    """Files where the move adds one. Git would overwrite those that it ignores."""
    leaving = {change.path.casefold() for change in changes if change.status == "D"}
    found: set[str] = set()
    for change in (it for it in changes if it.status == "A" and it.mode != SUBMODULE):
        above = (it for it in files.parents(change.path) if os.path.lexists(top / it))
        there = files.walk(top, change.path) if os.path.lexists(top / change.path) else ()
        found.update(it for it in (*above, *there) if not files.is_real_directory(top / it))
    return sorted(path for path in found if path.casefold() not in leaving)


def _carry(project: Project, worktree: Worktree, ref: str, old: str, new: str, why: str) -> None:
    repo, git = project.repo, worktree.git
    head, content = working_state(project, worktree)
    if head != old:
        raise _moved(worktree)
    with git.temporary_index() as (copy, index):
        files.share(worktree.git_dir / "index", index)
        staged = copy.run("write-tree", config=PLAIN_INDEX).text
    merges = [apply_change(repo, tree, old, new) for tree in (staged, content)]
    if not all(merged.clean for merged in merges):
        raise InTheWay(sorted({path for merged in merges for path in merged.conflicts}))
    carried = Carried(staged, merges[0].tree, content, merges[1].tree, Index(git).assume_unchanged)
    changes = changes_between(repo.git, content, carried.new_files)
    if ignored := in_the_way(worktree.path, changes):
        raise InTheWay(ignored)
    # Until the move has ended, only these objects hold some of the uncommitted work.
    repo.set_ref(Carried.pin(ref), stand_in(repo, staged, content))
    record = Advance.begin(project, ref, old, new, worktree.path, changes, carried)
    if not _write(record, worktree, why):
        raise WorktreeConflict(
            f"The files of {worktree.name} changed while it was being moved, so it stays as it is.",
            "Try again.",
        )


def _write(record: Advance, worktree: Worktree, why: str) -> bool:
    """False if git refused, and wrote nothing."""
    git, carried = worktree.git, record.carried
    try:
        if not record.is_at_start():
            record.forget()
            raise _moved(worktree)
        if carried:
            written = _update_edited_files(worktree, carried)
        else:
            written = _update_files(git, record.old, record.new)
        if not written:
            record.forget()
            return False
        if carried:
            record.move_index(carried.staged, carried.new_staged)
        record.project.repo.git.run(
            "update-ref", "--create-reflog", "-m", f"ramet: {why}", record.ref, record.new,
            record.old, finish=True,
        )  # fmt: skip
    except BaseException:
        record.settle()
        raise
    if carried:
        record.apply_sparse_patterns(carried.new_staged)
    record.forget()
    return True


def _update_edited_files(worktree: Worktree, carried: Carried) -> bool:
    """Git updates only clean files, so it gets an index in which all edits are staged."""
    # A sparse checkout would take that at its word, and delete edits outside its patterns.
    config = {**PLAIN_INDEX, "core.sparseCheckout": "false"}
    edited = worktree.git.changed_paths(carried.staged, carried.files, "--diff-filter=a")
    with worktree.git.temporary_index() as (git, index):
        files.share(worktree.git_dir / "index", index)
        for unhide in ("--no-skip-worktree", "--no-assume-unchanged"):
            git.run(
                "update-index", unhide, "-z", "--stdin", stdin=nul_joined(edited), config=config
            )
        git.run("read-tree", "--reset", carried.files, config=config)
        git.run("update-index", "-q", "--refresh", ok=(0, 1), config=config)
        return _update_files(git, carried.files, carried.new_files, config)


def _update_files(git: Git, old: str, new: str, config: dict[str, str] | None = None) -> bool:
    merge = ("read-tree", "-m", "-u", "--no-recurse-submodules", old, new)
    done = git.run(*merge, config=config, ok=ANY_EXIT, finish=True)
    refusals = ("would be overwritten", "would be removed", "not uptodate", "would lose")
    if done.ok or any(words in done.stderr for words in refusals):
        return done.ok
    raise GitError(f"Git could not update {git.cwd}: {done.stderr}", "Fix that, and try again.")


def _moved(worktree: Worktree) -> WorktreeConflict:
    return WorktreeConflict(
        f"Something committed or switched in {worktree.name} meanwhile, so it stays as it is.",
        "Try again.",
    )
