"""`diff A B`: how two worktrees differ."""

from ramet.project import Project
from ramet.worktrees.model import Worktree
from ramet.worktrees.status import working_commit


def diff_between(
    project: Project, one: Worktree, other: Worktree, stat: bool = False, *, colour: bool = False
) -> bytes:
    """What turns the files of `one` into those of `other`, uncommitted work included."""
    form = ["--stat" if stat else "--patch", "--color" if colour else "--no-color"]
    commits = [working_commit(project, it) for it in (one, other)]
    return project.repo.git.run("diff-tree", "-r", "-M", *form, *commits).stdout
