"""Bringing submodules and dependencies up to date after a worktree has moved to another commit."""

import re
import threading
from collections.abc import Sequence

from ramet.git.changes import SUBMODULE, Change
from ramet.git.runner import ANY_EXIT, Git
from ramet.project import Project
from ramet.worktrees.model import Worktree

_DECIDES_DEPENDENCIES = re.compile(
    r"(?i)[.-]lock(b|file|\.\w+)?$|shrinkwrap\.json$|(requirements|constraints).*\.(txt|in)$"
    r"|(^|/)(package\.json|pyproject\.toml|setup\.(py|cfg)|Pipfile|environment\.ya?ml|go\.(mod|sum)"
    r"|Cargo\.toml|Gemfile|composer\.json|pom\.xml|Package\.resolved|pubspec\.yaml|mix\.exs)$"
)


def refresh(
    project: Project, worktree: Worktree, changes: Sequence[Change], cancel: threading.Event
) -> list[str]:
    """Returns the labels of the installs that failed. The caller holds the lease."""
    if moved := [change for change in changes if change.mode == SUBMODULE]:
        _update_submodules(project, worktree, moved)
    paths = [change.path for change in changes if _DECIDES_DEPENDENCIES.search(change.path)]
    return _install_again(project, worktree, paths, cancel) if paths else []


def _update_submodules(project: Project, worktree: Worktree, moved: list[Change]) -> None:
    """Only those that were at the commit that the worktree recorded; the others hold work."""
    from ramet.setup.submodules import init_submodules

    for change in moved if project.settings.submodules else ():
        inner = Git.at_root(worktree.path / change.path)
        if not (inner.cwd / ".git").exists():
            continue
        if inner.head() == change.old_blob:
            # The main checkout's clone needs no network, and has unpushed commits too.
            nearby = project.repo.root / change.path
            local = {"protocol.file.allow": "always"}
            inner.run("fetch", "--quiet", nearby, change.blob, config=local, ok=ANY_EXIT)
            if inner.run("switch", "--quiet", "--detach", change.blob, ok=ANY_EXIT).ok:
                continue
        project.notify(
            f"The submodule {change.path} of {worktree.name} stays where it was. "
            "To move it, run there: git submodule update"
        )
    init_submodules(project, worktree.path)


def _install_again(
    project: Project, worktree: Worktree, paths: list[str], cancel: threading.Event
) -> list[str]:
    """Nothing is installed for the first time, unless the `setup` setting asks for it."""
    from ramet.setup.detect.choose import choose
    from ramet.setup.detect.scan import Ecosystem, detect
    from ramet.worktrees.install import set_up

    def is_installed(ecosystem: Ecosystem) -> bool:
        home = ecosystem.recipe.home
        return bool(home and (worktree.path / ecosystem.directory / home).is_dir())

    folders = {path.rpartition("/")[0].removesuffix("/requirements") or "." for path in paths}
    folders |= {"."} if "requirements" in folders else set()
    found = detect(worktree.path)
    wanted = choose(found, project.settings.setup)
    chosen = [
        it
        for it in found
        if not folders.isdisjoint((it.directory, *it.members))
        and (it in wanted or is_installed(it))
    ]
    return set_up(project, worktree, chosen, cancel).failed if chosen else []
