"""The steps that `worktree_start` and the WorktreeCreate hook share. It needs no MCP SDK."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32

from ramet.config.settings import SetupMode
from ramet.mcp.manager_settings import with_manager_settings
from ramet.project import Project
from ramet.setup.detect.choose import choose, mode_in_force
from ramet.setup.detect.scan import Ecosystem
from ramet.worktrees.create import NewRequest, create_worktree
from ramet.worktrees.install import ecosystems_of, set_up
from ramet.worktrees.model import Worktree
from ramet.worktrees.names import check_name, configured_root, slug

_LEARNINGS = "LEARNINGS.md"


class Prepared(NamedTuple):
    worktree: Worktree
    mode: SetupMode
    complete: bool
    """The mode's installs ran and succeeded, or there is nothing to install."""
    messages: list[str]
    waiting: list[Ecosystem]
    """The ecosystems that the mode left out."""


def start_worktree(
    project: Project,
    name: str,
    report: Callable[[str], object],
    *,
    path: Path | None = None,
    mode: SetupMode | None = None,
    cancel: threading.Event | None = None,
    **options: Any,
) -> Prepared:
    """Create a worktree under worktree-manager's settings, and install what the mode says."""
    project, base_path, learnings_file = with_manager_settings(project)
    if base_path and not path:
        path = _place_in(project, base_path, name)
    mode = mode_in_force(project, mode)
    prepared = []

    def furnish(worktree: Worktree) -> None:
        if learnings_file:
            _write_learnings_file(project, worktree)
        found = [] if mode == "none" else ecosystems_of(worktree)
        chosen = choose(found, mode)
        result = set_up(project, worktree, chosen, cancel, lambda it: report(it.message))
        complete = mode != "none" and result.ok and bool(chosen or not found)
        waiting = [ecosystem for ecosystem in found if ecosystem not in chosen]
        prepared.append(Prepared(worktree, mode, complete, result.messages, waiting))

    create_worktree(project, NewRequest(name, path=path, **options), install=furnish)
    return prepared[0]


def _place_in(project: Project, base_path: str, name: str) -> Path:
    """Repositories may share the base, so a folder that is taken gets a longer name."""
    check_name(name, "name")
    base = configured_root(project.variant(root=base_path))
    plain = base / slug(name)
    if not plain.exists():
        return plain
    return base / f"{plain.name}-{crc32(bytes(project.repo.common_dir)):08x}"


def _write_learnings_file(project: Project, worktree: Worktree) -> None:
    """Ignored, so that it is not committed and does not block removal, which snapshots it."""
    file = worktree.path / _LEARNINGS
    if file.exists() or file.is_symlink():
        return
    with project.store.lock("exclude").held():
        if not worktree.git.run("check-ignore", "-q", _LEARNINGS, ok=(0, 1)).ok:
            exclude = project.repo.common_dir / "info/exclude"
            exclude.parent.mkdir(exist_ok=True)
            with exclude.open("a", encoding="utf-8") as rules:
                rules.write(f"\n/{_LEARNINGS}\n")
    sections = ("What worked", "What did not", "Open questions")
    text = f"# Learnings: {worktree.name}\n" + "".join(f"\n## {title}\n" for title in sections)
    file.write_text(text, encoding="utf-8")
