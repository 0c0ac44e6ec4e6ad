"""Ignored files, such as `.env`, that a worktree needs and git does not bring."""

import os
from collections.abc import Collection
from pathlib import Path

from ramet.files import parents
from ramet.project import Project
from ramet.setup.git_view import matching_ignore_rules
from ramet.setup.inclusion import read_patterns
from ramet.setup.local_search import LocalSearch
from ramet.setup.paths import is_beyond_link
from ramet.text import printable, some


def find_local_files(project: Project) -> list[str]:
    """The main checkout's ignored files that the user's patterns name; by default `.env` files."""
    patterns = read_patterns(project)
    if patterns == [] or project.home == project.repo.common_dir:
        return []
    return LocalSearch(project.home, patterns, project.store.directory / "local-files.json").run()


def copy_local_files(project: Project, tree: Path, paths: Collection[str]) -> list[str]:
    """Copy files from the main checkout, and return those that were copied.

    Nothing is overwritten, and a file that this tree would let somebody commit stays behind.
    """
    absent = [it for it in paths if not os.path.lexists(tree / it) and not is_beyond_link(tree, it)]
    # A copied directory may bring the `.gitignore` that covers it, as `.husky/_` does.
    own_rules = [path for path in absent if path.endswith("/.gitignore")]
    copied = [path for path in own_rules if _copy(project, tree, path, set())]
    ignored = matching_ignore_rules(tree, absent)
    for path in set(copied) - ignored:
        (tree / path).unlink()
        copied.remove(path)
    arriving = ignored | {parent for path in ignored for parent in parents(path)}
    copied += [it for it in ignored.difference(own_rules) if _copy(project, tree, it, arriving)]
    if exposed := [path for path in absent if path not in ignored]:
        project.notify(f"Not copied, since this worktree does not ignore it: {some(exposed)}")
    _rehome_copies(project, tree, copied)
    return sorted(copied)


def _copy(project: Project, tree: Path, path: str, arriving: set[str]) -> bool:
    import shutil

    source, destination = project.home / path, tree / path
    try:
        target = _link_target(project.home, tree, path, arriving) if source.is_symlink() else None
        if target is None and not source.is_file():
            return False
        destination.parent.mkdir(parents=True, exist_ok=True)
        if target is not None:
            destination.symlink_to(target)
            return True
        # Private until it has the source's own mode.
        os.close(os.open(destination, os.O_CREAT | os.O_EXCL, 0o600))
        try:
            shutil.copy2(source, destination)
        except OSError:
            destination.unlink()
            raise
    except OSError as error:
        project.notify(f"Cannot copy {printable(path)}: {error.strerror}.")
        return False
    return True


def _link_target(home: Path, tree: Path, path: str, arriving: set[str]) -> str | None:
    """Where a link's copy points. None if it could only point back into the main checkout."""
    link = home / path
    target = Path(os.path.normpath(link.parent / os.readlink(link)))
    if not target.is_relative_to(home):
        return str(target)
    inner = target.relative_to(home)
    if str(inner) in arriving or os.path.lexists(tree / inner):
        return os.path.relpath(target, link.parent)
    return None


def _rehome_copies(project: Project, tree: Path, copied: list[str]) -> None:
    """A copied environment still runs the main checkout's code."""
    directories = set()
    for path in copied:
        parent, _, name = path.rpartition("/")
        before, modules, _ = f"/{path}".partition("/node_modules/")
        if modules:
            directories.add(f"{before}/node_modules"[1:])
        elif parent and name in ("pyvenv.cfg", "CMakeCache.txt"):
            directories.add(parent)
    if directories:
        from ramet.setup.relocation import rehome

        rehome(project, tree, sorted(directories))
