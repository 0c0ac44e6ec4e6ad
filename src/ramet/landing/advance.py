"""Moving the target: the only step of a landing that anybody can see.

A private ref moves in one atomic step. A branch may be checked out, and git then writes the files,
the index and the branch in turn. It can be killed in between, or fail on a full disk. The user may
also switch or reset at any moment, and git has no lock that would make them wait. So:

1. Record the move, with a stamp of each file that it will change.
2. Move the branch with one git process, which gives up if the user has just come or gone: a
   fast-forward where the branch is checked out, and otherwise a compare-and-swap.
3. Look again, because the user's git may have run at the same time, and repair what that left.
4. Delete the record. `recovery.py` settles one that is left over.
"""

import time
from pathlib import Path
from typing import IO

from ramet import platform
from ramet.errors import GitError, WorktreeConflict
from ramet.files import read
from ramet.git.changes import RAW, changes_between, parse_changes
from ramet.git.links import tree_of
from ramet.git.runner import ANY_EXIT, Git, GitResult, line_joined
from ramet.landing.recovery import LEFT_THE_BRANCH, Advance
from ramet.landing.target import Target, TargetMoved
from ramet.project import Project
from ramet.worktrees.registry import checkouts

_PATIENCE_SECONDS = 3.0
_LONGEST_SWITCH_SECONDS = 60.0


def advance(project: Project, target: Target, old: str, new: str, why: str) -> None:
    """Move the target from `old` to its descendant `new`. The caller holds the queue's lock."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        done = _try_to_move(project, target, old, new, why)
        if done and done.ok:
            return
        tip = target.tip().commit
        # Git may have died in a post-merge hook, which may already have committed on top.
        if project.repo.is_ancestor(new, tip):
            return
        if tip != old or (not done and time.monotonic() > deadline):
            raise TargetMoved(f"{target.label} moved.")
        # Editors and shell prompts take the index's lock for a moment.
        if done and (".lock': File exists" not in done.stderr or time.monotonic() > deadline):
            raise GitError(
                f"Git would not move {target.label}: {done.stderr}",
                "Fix what git reports, then land again.",
            )
        time.sleep(0.1 if done else 0)


def _try_to_move(
    project: Project, target: Target, old: str, new: str, why: str
) -> GitResult | None:
    """None if nothing has moved, because the user switched or reset meanwhile."""
    if not target.branch:
        return project.repo.try_to_set_ref(target.ref, new, expected=old, why=why)
    checkout, why = target.checkout(), f"ramet: {why}"
    record = Advance.begin(project, target.ref, old, new, checkout)
    try:
        done = _fast_forward(record, why) if checkout else _swap(project, record, why)
    except BaseException:
        record.settle()
        raise
    if done and done.exit_code < 0 and not record.drop_dead_locks():
        raise GitError(f"Git was killed as it moved {target.label}.", "Run the same command again.")
    # After a refusal git has written nothing, so a changed file is one that the user is saving.
    if not done or done.ok or "would be overwritten" in done.stderr or "index.lock" in done.stderr:
        record.forget()
    else:
        record.settle()
    return done


def _fast_forward(record: Advance, why: str) -> GitResult | None:
    assert record.checkout
    git, repo = Git.at_root(Path(record.checkout)), record.project.repo
    if not record.is_at_start():
        return None
    done = record.fast_forward(why)
    if LEFT_THE_BRANCH in done.stderr:
        return None
    if not done.ok and "update_ref failed for ref 'HEAD'" not in done.stderr:
        return done
    asked = ["HEAD", record.ref, "ORIG_HEAD"]
    head, tip, before = git.object_ids(asked)
    if head != record.old and (tip == record.old or not done.ok):
        # A switch or a commit ended while git was writing the files, which belong to no branch now.
        _take_back(git, record, "HEAD" if done.ok and head == record.new else None, record.old)
        return None
    was_reset = before and before != record.old and repo.is_ancestor(before, record.old)
    if tip == record.new and was_reset and _came_from(git, record.ref, before):
        # A fast-forward does not check where it starts, so it has undone the user's reset.
        _take_back(git, record, record.ref, before)
        return None
    return None if done.ok and tip == record.old else done


def _came_from(git: Git, ref: str, commit: str) -> bool:
    """Asks the reflog, if any, since a later command of the user's may have set ORIG_HEAD."""
    return git.run("rev-parse", "-q", "--verify", f"{ref}@{{1}}", ok=ANY_EXIT).text in ("", commit)


def _take_back(git: Git, record: Advance, ref: str | None, commit: str) -> None:
    if ref != record.ref or git.head_and_ref() == (record.new, ref):
        undone = git.run("read-tree", "-m", "-u", record.new, commit, ok=ANY_EXIT, finish=True)
        if not undone.ok:
            record.warn(undone.stderr)
    if ref:
        git.run("update-ref", "-m", "ramet: take back a landing", ref, commit, record.new)


def _swap(project: Project, record: Advance, why: str) -> GitResult | None:
    ref, old, new, git = record.ref, record.old, record.new, project.repo.git

    def decide(answers: IO[bytes]) -> bytes:
        """Look once more while git already waits, so that almost no time passes before the move."""
        if answers.readline() != b"start: ok\n" or _is_checked_out(project, ref):
            return b"abort\n"
        return line_joined([f"update {ref} {new} {old}", "commit"])

    # The reflog shows what was dropped from the branch later, and a bare repository keeps none.
    done = git.run(
        "update-ref", "--create-reflog", "-m", why, "--stdin",
        stdin=b"start\n", then=decide, ok=ANY_EXIT, finish=True,
    )  # fmt: skip
    if b"abort: ok" in done.stdout:
        return None
    if done.ok:
        _follow(project, record)
    return done


def _is_checked_out(project: Project, ref: str) -> bool:
    repo = project.repo
    if (repo.common_dir / "reftable").is_dir():  # There the HEAD files say nothing.
        return any(f"refs/heads/{it.branch}" == ref for it in checkouts(project))
    git_dirs = [it for it in repo.common_dir.glob("worktrees/*") if tree_of(it)]
    git_dirs += [repo.common_dir] if repo.main_checkout else []
    return any(read(git_dir / "HEAD") == f"ref: {ref}" for git_dir in git_dirs)


def _follow(project: Project, record: Advance) -> None:
    """A switch that began before the branch moved, and ended after, has checked out `old`."""
    _wait_for_switches(project)
    for checkout in checkouts(project):
        if f"refs/heads/{checkout.branch}" != record.ref or checkout.head != record.new:
            continue
        git = Git.at_root(checkout.path)
        if not _is_still_at_old(git, record):
            continue
        git.run("update-index", "-q", "--refresh", ok=ANY_EXIT)
        done = git.run("read-tree", "-m", "-u", record.old, record.new, ok=ANY_EXIT, finish=True)
        if not done.ok:
            project.repo.set_ref(record.ref, record.old, expected=record.new, why="take back")
            raise WorktreeConflict(
                f"{checkout.branch} was checked out in {checkout.path} as the work landed, and git "
                f"could not update the files there: {done.stderr}",
                "Nothing has landed. Land it again.",
            )


def _is_still_at_old(git: Git, record: Advance) -> bool:
    """Whether the index lacks the whole landing, as it does if the switch checked out `old`."""
    staged = parse_changes(git.run("diff-index", "--cached", *RAW, "HEAD", "--").fields)
    return bool(staged) and set(changes_between(git, record.new, record.old)) <= set(staged)


def _wait_for_switches(project: Project) -> None:
    repo = project.repo
    trees = [repo.main_checkout, *map(tree_of, repo.common_dir.glob("worktrees/*"))]
    switching = [
        platform.identify(pid)
        for pid in platform.pids()
        if platform.program_name(pid) == "git"
        and {"switch", "checkout"} & set(platform.arguments(pid))
        and any(Path(place) in trees for place in platform.places(pid))
    ]
    deadline = time.monotonic() + _LONGEST_SWITCH_SECONDS
    while any(map(platform.is_alive, filter(None, switching))) and time.monotonic() < deadline:
        time.sleep(0.02)
