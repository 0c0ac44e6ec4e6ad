"""Worktrees that an agent asks for, by MCP or by a hook. They obey worktree-manager's settings."""

import threading
from collections.abc import Callable
from pathlib import Path
from zlib import crc32

from ramet.config.settings import SetupMode
from ramet.project import Project
from ramet.service.create import Created, NewRequest, new
from ramet.service.manager_settings import with_manager_settings
from ramet.service.setup import reporting_installs
from ramet.worktrees.model import Worktree
from ramet.worktrees.names import check_name, configured_root, slug
from ramet.worktrees.registry import list_worktrees, set_owner

_LEARNINGS = "LEARNINGS.md"


def new_for_agent(
    project: Project,
    request: NewRequest,
    report: Callable[[str], object],
    setup: SetupMode | None = None,
    cancel: threading.Event | None = None,
) -> Created:
    """Nobody can be asked, so `prompt` only detects. `report` hears of each install."""
    project, base_path, learnings_file = with_manager_settings(reporting_installs(project, report))
    if base_path and not request.path:
        request = request._replace(path=_place_in(project, base_path, request.name))
    write = (lambda made: _write_learnings_file(project, made)) if learnings_file else None
    return new(project, request, setup, ask=lambda found: [], cancel=cancel, before_setup=write)


def take_over(project: Project, name: str, owner_pid: int) -> Worktree | None:
    """The worktree of that name, if there is one. An agent's passes to the new owner."""
    for worktree in list_worktrees(project):
        if worktree.name == name and worktree.kind != "run" and not worktree.prunable:
            if worktree.kind == "agent":
                set_owner(project, worktree, owner_pid)
            return worktree
    return None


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
        if not worktree.git.ignores(_LEARNINGS):
            exclude = project.repo.common_dir / "info/exclude"
            exclude.parent.mkdir(exist_ok=True)
            with exclude.open("a", encoding="utf-8") as rules:
                rules.write(f"\n/{_LEARNINGS}\n")
    sections = ("What worked", "What did not", "Open questions")
    text = f"# Learnings: {worktree.name}\n" + "".join(f"\n## {title}\n" for title in sections)
    file.write_text(text, encoding="utf-8")
