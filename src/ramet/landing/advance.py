"""Moving the target: the only step of a landing that anybody can see.

A private ref moves in one atomic step. A branch may be checked out, and git then writes the files,
the index and the branch in turn. It can be killed in between, or fail on a full disk. So:

1. Record the move, with a stamp of each file that it will change.
2. Check that the checkout is still at the old commit, because a fast-forward does not.
3. Fast-forward, and delete the record.

`recovery.py` settles a record that is left over.
"""

import time

from ramet.errors import GitError
from ramet.git.runner import ANY_EXIT, GitResult
from ramet.landing.recovery import Advance
from ramet.landing.target import Target, TargetMoved
from ramet.project import Project

_PATIENCE_SECONDS = 3.0


def advance(project: Project, target: Target, old: str, new: str, why: str) -> None:
    """Move the target from `old` to its descendant `new`. The caller holds the queue's lock."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        done = _try_to_move(project, target, old, new, f"ramet: {why}")
        if done.ok and not target.branch:
            return
        tip = target.tip().commit
        # A post-merge hook may already have committed on top.
        if project.repo.is_ancestor(new, tip):
            return
        if tip != old:
            raise TargetMoved(f"{target.label} moved.")
        # Editors and shell prompts take the index's lock for a moment.
        if ".lock': File exists" not in done.stderr or time.monotonic() > deadline:
            raise GitError(
                f"Git would not move {target.label}: {done.stderr}",
                "Fix what git reports, then land again.",
            )
        time.sleep(0.1)


def _try_to_move(project: Project, target: Target, old: str, new: str, why: str) -> GitResult:
    def swap() -> GitResult:
        git = project.repo.git
        return git.run("update-ref", "-m", why, target.ref, new, old, ok=ANY_EXIT, finish=True)

    if not target.branch:
        return swap()
    checkout = target.checkout()
    record = Advance.begin(project, target.ref, old, new, checkout)
    # Unchecked, a fast-forward would undo a reset, or move a branch that the user switched to.
    if checkout and not record.is_at_start():
        record.forget()
        raise TargetMoved(f"{target.label} moved.")
    try:
        done = record.fast_forward(why) if checkout else swap()
    except BaseException:
        record.settle()
        raise
    if done.exit_code < 0 and not record.drop_dead_locks():
        raise GitError(f"Git was killed as it moved {target.label}.", "Run the same command again.")
    # After a refusal git has written nothing, so a changed file is one that the user is saving.
    if done.ok or "would be overwritten" in done.stderr or "index.lock" in done.stderr:
        record.forget()
    else:
        record.settle()
    return done
