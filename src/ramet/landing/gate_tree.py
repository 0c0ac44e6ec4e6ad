"""The gate's worktree. It holds a commit, the local files and verified dependencies, and no more.

A recycled tree keeps folders such as `build/`, on which a broken commit could pass. So before each
run of the gate:

1. Check the commit out, all of it.
2. Delete every such folder, apart from dependencies, which the installer verifies by their stamp.
3. Install, and run `post_create`. What that hook makes belongs to one commit, so with a hook each
   commit gets a new worktree.
4. Bring back the output that may survive: Cargo's, since it tracks its own inputs, and the folders
   in `gate_caches`. Between gates it waits outside any worktree, so only a gate ever writes to it.
"""

import json
import os
import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from ramet import files
from ramet.git.paths import tracked
from ramet.project import Project
from ramet.setup.detect.recipe import Folder
from ramet.setup.detect.scan import Ecosystem
from ramet.setup.local_files import copy_local_files, find_local_files
from ramet.worktrees.changes.inventory import ignored_among, take_inventory
from ramet.worktrees.model import Worktree
from ramet.worktrees.names import configured_root, own_folder
from ramet.worktrees.workers import Worker

# Compilers and bundlers write to these in `node_modules`, and the stamp does not cover them.
_TOOL_OUTPUT = (".cache", ".vite", ".vite-temp", ".vitest", ".tmp", ".astro")


class GateTree:
    """`choose` says which ecosystems a tree needs, and `install` installs them for the hook."""

    def __init__(
        self,
        project: Project,
        run: str | None,
        choose: Callable[[Path], list[Ecosystem]],
        install: Callable[[Worktree, list[Ecosystem]], object],
    ) -> None:
        self._project, self._run, self._choose, self._install = project, run, choose, install
        self._worker: Worker | None = None
        self._chosen: list[Ecosystem] | None = None

    def enter(self, commit: str) -> tuple[Worker, list[Ecosystem]]:
        """Steps 1 and 2, and the hook. Also returns the ecosystems that the commit needs."""
        self._chosen = None
        if self._project.settings.post_create:
            self.close()
        if self._worker:
            self._worker.switch(commit)
        else:
            self._worker = Worker(
                self._project, "gate", commit, run=self._run, detach=True, disposable=True,
                install=self._before_hook,
            )  # fmt: skip
        if self._chosen is None:
            self._chosen = self._clear(self._worker.worktree)
        return self._worker, self._chosen

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            worker.close()

    def _before_hook(self, worktree: Worktree) -> None:
        self._chosen = self._clear(worktree)
        if self._project.settings.post_create:
            self._install(worktree, self._chosen)

    def _clear(self, worktree: Worktree) -> list[Ecosystem]:
        project, root = self._project, worktree.path
        _check_out_all(worktree)
        chosen = self._choose(root)
        homes = {
            Folder(root, directory).resolve(home)
            for ecosystem in chosen
            if (home := ecosystem.recipe.home)
            for directory in (ecosystem.directory, *ecosystem.members)
            # Only in a Node.js workspace does the install fill and verify the members' folders.
            if directory == ecosystem.directory or home == "node_modules"
        }
        # An editable Python install keeps its metadata beside the source.
        metadata = (".egg-info",) if any(it.recipe.home == ".venv" for it in chosen) else ()
        caches = take_inventory(worktree, project.settings.caches).caches
        stale = [path for path in caches if path not in homes and not path.endswith(metadata)]
        modules = (it for it in caches if it in homes and it.endswith("node_modules"))
        for path in (*stale, *(f"{home}/{name}" for home in modules for name in _TOOL_OUTPUT)):
            files.delete(root / path)
        if inside := tuple(f"{path}/" for path in stale):
            local = [path for path in find_local_files(project) if path.startswith(inside)]
            copy_local_files(project, root, local)
        return chosen


def _check_out_all(worktree: Worktree) -> None:
    """Drop the sparse patterns that a worktree inherits: the gate must see all that lands."""
    if (patterns := worktree.git_dir / "info/sparse-checkout").exists():
        patterns.write_text("/*\n")
        worktree.git.run("read-tree", "-m", "-u", "HEAD")


def bring_output(project: Project, worktree: Worktree) -> None:
    """Move in what an earlier gate has left for this one."""
    shelf, root = output_shelf(project), worktree.path
    if not shelf.exists():
        return
    with project.store.lock("gate-output").held():
        last_user, paths = json.loads(files.read(shelf / "index") or '["", []]')
        if shelf.exists() and shelf.stat().st_mtime < time.time() - project.settings.spare_ttl:
            paths = []
        moved = []
        for number, path in enumerate(paths):
            if _may_survive(project, root, path) and not files.is_beyond_link(root, path):
                with suppress(OSError):  # Its place is taken, or its parent is gone.
                    (shelf / str(number)).rename(root / path)
                    moved.append(path)
        files.delete(shelf)
    if moved and last_user != worktree.uid:
        # Build tools compare times, and a recycled file may be older than another's output.
        for path in worktree.git.tracked_files():
            with suppress(OSError):
                os.utime(root / path, follow_symlinks=False)


def shelve_output(project: Project, worktree: Worktree, ecosystems: Sequence[Ecosystem]) -> None:
    """Move out what may survive, in place of what was kept before."""
    shelf, root = output_shelf(project), worktree.path
    named = (it for pattern in project.settings.gate_caches for it in root.glob(pattern))
    places = {
        *(os.path.relpath(path, root) for path in named),
        *(Folder(root, it.directory).resolve("target") for it in ecosystems),
    }
    present = [
        path
        for path in sorted(places)
        if _may_survive(project, root, path)
        and files.is_real_directory(root / path)
        and files.has_real_parents(root, path)
    ]
    if not present:
        return
    paths = sorted(ignored_among(worktree.git, [], present) - tracked(root, present))
    with project.store.lock("gate-output").held(), suppress(OSError):
        files.delete(shelf)
        shelf.mkdir()
        for number, path in enumerate(paths):
            (root / path).rename(shelf / str(number))
        files.write_atomically(shelf / "index", json.dumps([worktree.uid, paths]))


def drop_output(project: Project) -> int:
    """Returns the bytes freed."""
    with project.store.lock("gate-output").held():
        size = files.disk_usage(shelf := output_shelf(project))
        files.delete(shelf)
    return size


def output_shelf(project: Project) -> Path:
    """Beside the spares, where a rename reaches it. Repositories may share that folder."""
    name = f"gate-output-{zlib.crc32(bytes(project.repo.common_dir)):08x}"
    return own_folder(configured_root(project)) / name


def _may_survive(project: Project, root: Path, path: str) -> bool:
    place = Path(path)
    if not place.parts or ".." in place.parts:
        return False
    is_cargos = place.name == "target" and (root / place.parent / "Cargo.toml").exists()
    return is_cargos or any(
        place.match(it.removeprefix("**/")) for it in project.settings.gate_caches
    )
