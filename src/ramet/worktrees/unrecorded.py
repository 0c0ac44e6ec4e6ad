"""A closer look before a removal, at what git's idea of a changed file misses or overstates."""

import stat

from ramet import files
from ramet.git.runner import nul_joined
from ramet.project import Project
from ramet.worktrees import baseline
from ramet.worktrees.index import Index
from ramet.worktrees.inventory import Inventory
from ramet.worktrees.model import Worktree, anchored_git


def stripped_by_filters(project: Project, worktree: Worktree, found: Inventory) -> list[str]:
    """Files written here that pass a clean filter, such as one that drops a notebook's outputs."""
    drivers = {
        key.removeprefix("filter.").rpartition(".")[0]
        for key in project.repo.config
        if key.startswith("filter.") and key.endswith((".clean", ".process"))
    } - {"lfs"}
    if not drivers:
        return []
    git, fresh = anchored_git(worktree.path, worktree.git_dir), baseline.load(worktree.git_dir)
    paths = nul_joined(set(Index(git)) - set(found.leftovers))
    answer = git.run("check-attr", "-z", "--stdin", "filter", stdin=paths).fields
    filtered = [path for path, it in zip(answer[::3], answer[2::3], strict=True) if it in drivers]
    return baseline.edits(worktree.path, filtered, fresh.stamp if fresh else 0)


def with_odd_modes(worktree: Worktree, found: Inventory) -> list[str]:
    """Files whose permissions differ in a way that git does not record, such as `chmod 600`."""
    fresh = baseline.load(worktree.git_dir)
    if not fresh:
        return []
    usual = {"100755": fresh.directory_mode & 0o777, "100644": fresh.directory_mode & 0o666}
    index = Index(anchored_git(worktree.path, worktree.git_dir))
    known = set(found.leftovers)
    return [
        path
        for path in baseline.touched(worktree.path, set(index) - known, fresh.stamp)
        if (status := files.lstat(worktree.path / path))
        and stat.S_ISREG(status.st_mode)
        and stat.S_IMODE(status.st_mode) != usual.get(index.entry(path).mode)
    ]


def copies_of_local_files(project: Project, worktree: Worktree, found: Inventory) -> set[str]:
    """Ignored files that equal the main checkout's. They are saved, but are nobody's work."""
    if not found.precious:
        return set()
    import filecmp

    return set(filecmp.cmpfiles(worktree.path, project.home, found.precious, shallow=False)[0])
