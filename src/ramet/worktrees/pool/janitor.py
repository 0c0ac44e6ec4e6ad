"""Cleaning, trimming and deleting spares: at once when that is quick, or else in the background."""

import sys
import time
from contextlib import suppress

from ramet import files
from ramet.errors import RametError
from ramet.process.detached import start_module
from ramet.project import Project
from ramet.worktrees.changes import baseline
from ramet.worktrees.changes.index import LARGE_INDEX_BYTES
from ramet.worktrees.pool import spares
from ramet.worktrees.pool.spares import Spare, Watch


def tidy_soon(project: Project) -> None:
    chores = _chores(project)
    reusable = sum(spare.reusable for spare in spares.all_spares(project))
    quick = [spare for spare in chores if not _is_heavy(spare)]
    for spare in quick:
        _attend(project, spare)
    if len(quick) < len(chores) or reusable < min(
        project.settings.prefill, project.settings.spares
    ):
        start_module("ramet.worktrees.pool.janitor", str(project.home))


def tidy(project: Project, *, drain: bool = False, patience: float = 0) -> int:
    """Do every chore now. Returns the bytes freed."""
    return sum(_attend(project, spare, patience, measure=True) for spare in _chores(project, drain))


def fill(project: Project, wanted: int) -> None:
    if wanted > project.settings.spares:
        raise RametError(
            f"At most {project.settings.spares} spares are kept.", "Raise the `spares` setting."
        )
    commit = project.repo.resolve("HEAD", project.repo.here)
    if not commit:
        raise RametError("The repository has no commits yet.", "Make a first commit.")
    with project.store.lock("fill").held():
        for _ in range(wanted - sum(spare.reusable for spare in spares.all_spares(project))):
            spares.create(project, commit)


def surplus(project: Project) -> list[Spare]:
    """The spares that are to go: given up, expired, deleted by hand or beyond the limit."""
    oldest = time.time() - project.settings.spare_ttl
    everything = spares.all_spares(project)
    wanted = [
        it for it in everything if it.reusable and it.created_at > oldest and it.tree.is_dir()
    ]
    return [spare for spare in everything if spare not in wanted[: project.settings.spares]]


def _chores(project: Project, drain: bool = False) -> list[Spare]:
    """Spares to attend to; those that are to go come as `unwanted`."""
    everything = spares.all_spares(project)
    going = everything if drain else surplus(project)
    used = [spare for spare in everything if spare.state == "used" and spare not in going]
    return [*used, *(spare._replace(state="unwanted") for spare in going)]


def _is_heavy(spare: Spare) -> bool:
    watch = Watch.load(spare.slot)
    index = files.lstat(spare.slot / baseline.INDEX) or files.lstat(spare.slot / "index")
    if index and index.st_size > LARGE_INDEX_BYTES:
        return True
    return bool(watch and watch.caches and not spare.reusable)


def _attend(project: Project, chore: Spare, patience: float = 0, measure: bool = False) -> int:
    with spares.claimed(project, chore, patience) as spare:
        if spare and spare.state == "used" and chore.reusable:
            spare = spares.clean(project, spare)
        if not spare or (spare.reusable and chore.reusable):
            return 0
        try:
            if spare.state != "trash":
                spares.set_state(project, spare, "unwanted")
                spares.rescue(project, spare)
                spares.set_state(project, spare, "trash")
            size = files.disk_usage(spare.slot) if measure else 0
            files.delete(spare.slot)
        except (RametError, OSError) as error:
            project.notify(f"Could not delete {spare.slot}, so it stays for now: {error}")
            return 0
        spares.forget(project, spare)
        return size


def _work_in_background(path: str) -> None:
    with suppress(RametError, OSError):
        project = Project(path)
        for chore in _chores(project):
            _attend(project, chore)
        if wanted := min(project.settings.prefill, project.settings.spares):
            fill(project, wanted)


if __name__ == "__main__":
    _work_in_background(sys.argv[1])
