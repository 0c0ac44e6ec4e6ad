"""Making spares ahead of time, with their dependencies, and the pool's background process.

Package managers need a real worktree. So a spare is installed by taking it as a worker and removing
that again, which keeps its caches. After a kill, recovery removes it like any other worker.
"""

import sys
from contextlib import ExitStack, suppress

from ramet.config.settings import SetupMode
from ramet.errors import RametError
from ramet.project import Project
from ramet.setup.detect.choose import Ask, choose, chosen_again, mode_in_force
from ramet.setup.detect.scan import detect, markers_at
from ramet.text import some
from ramet.worktrees.pool import spares


def fill(
    project: Project, wanted: int, setup: SetupMode | None = None, *,
    ask: Ask | None = None, new_only: bool = False,
) -> None:  # fmt: skip
    """`setup` defaults to the setting. With `new_only`, the spares that exist are left free."""
    if wanted > project.settings.spares:
        raise RametError(
            f"At most {project.settings.spares} spares are kept.", "Raise the `spares` setting."
        )
    commit = project.repo.resolve("HEAD", project.repo.here)
    if not commit:
        raise RametError("The repository has no commits yet.", "Make a first commit.")
    mode = mode_in_force(project, setup)
    with project.store.lock("fill").held():
        missing = max(0, wanted - sum(spare.reusable for spare in spares.all_spares(project)))
        for _ in range(missing):
            spares.create(project, commit)
        ready = [it for it in spares.all_spares(project) if it.reusable and it.tree.is_dir()]
        number = missing if new_only else wanted
        if number and ready and mode != "none":
            found = detect(ready[0].tree, markers_at(project, ready[0].head))
            if labels := [it.label for it in choose(found, mode, ask)]:
                _install(project, commit, number, labels)


def _install(project: Project, commit: str, number: int, labels: list[str]) -> None:
    from ramet.worktrees.install import set_up
    from ramet.worktrees.workers import Worker

    # Those hooks are for worktrees that somebody works in.
    project = project.variant(post_create=None, pre_remove=None)
    with ExitStack() as held:  # All are held to the end, or the first would be taken again.
        held.callback(spares.tidy, project, patience=60)
        for _ in range(number):
            worker = Worker(project, "spare", commit, detach=True, disposable=True)
            held.callback(worker.close, tidy=False)
            chosen = chosen_again(worker.worktree.path, labels)
            if not (result := set_up(project, worker.worktree, chosen)).ok:
                raise RametError(
                    f"The dependencies of {some(result.failed)} did not install in the spares.",
                    "Fix that and fill the pool again, or pass --setup none.",
                )


def _work_in_background(path: str) -> None:
    with suppress(RametError, OSError):
        project = Project(path)
        spares.tidy(project, measure=False)
        if wanted := min(project.settings.prefill, project.settings.spares):
            fill(project, wanted, new_only=True)


if __name__ == "__main__":
    _work_in_background(sys.argv[1])
