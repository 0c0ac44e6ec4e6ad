"""Which commit a new worktree starts from, and which branch it will be merged into."""

from typing import NamedTuple

from ramet.errors import RametError
from ramet.git.runner import ANY_EXIT
from ramet.project import Project
from ramet.text import nearest, printable


class Start(NamedTuple):
    commit: str
    branch: str | None
    """The local or remote branch that the base names, without the remote's name."""
    target: str | None


def find_start(project: Project, base: str | None) -> Start:
    repo = project.repo
    if base is None or base in ("HEAD", "@"):
        found = repo.here.run(
            "rev-parse", "HEAD", "--symbolic-full-name", "HEAD", "--", ok=ANY_EXIT
        )
        if not found.ok:
            raise RametError("The current branch has no commits yet.", "Make a first commit.")
        commit, ref = found.lines[:2]
        branch = None if ref == "HEAD" else ref.removeprefix("refs/heads/")
        return Start(commit, branch, branch)
    usable = base.isprintable() and not base.startswith("-")
    # A branch wins over a tag of the same name.
    local = base.removeprefix("refs/heads/")
    if usable and (tip := repo.branch_tip(local)):
        return Start(tip, local, local)
    resolved = repo.resolve(base, repo.here) if usable else None
    if not resolved:
        guess = nearest(local, (ref.removeprefix("refs/heads/") for ref in repo.refs("refs/heads")))
        raise RametError(
            f"The base '{printable(base)}' is no branch, tag or commit.",
            f"Did you mean '{guess}'?" if guess else "See `git branch --all`, or fetch it first.",
        )
    ref = repo.here.run("rev-parse", "--symbolic-full-name", base, ok=ANY_EXIT).text
    if ref.startswith(("refs/remotes/", "refs/heads/")):
        branch = ref.split("/", 3 if ref.startswith("refs/remotes/") else 2)[-1]
        return Start(resolved, branch, branch if repo.branch_tip(branch) else repo.current_branch())
    return Start(resolved, None, repo.current_branch())
