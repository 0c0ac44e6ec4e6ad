"""The steps that `worktree_start` and the WorktreeCreate hook share. It needs no MCP SDK."""

import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from zlib import crc32

from ramet.config.settings import SetupMode
from ramet.mcp.manager_settings import with_manager_settings
from ramet.project import Project
from ramet.setup.detection import Ecosystem
from ramet.setup.installation import Progress, SetupResult, install
from ramet.worktrees import naming
from ramet.worktrees.creation import create_worktree
from ramet.worktrees.environment import worktree_environment
from ramet.worktrees.model import Worktree
from ramet.worktrees.registry import lease

_LEARNINGS = "LEARNINGS.md"


def start_worktree(
    project: Project, name: str, path: Path | None = None, **options: Any
) -> tuple[Worktree, SetupMode]:
    """Create a worktree, with worktree-manager's settings applied, and say how to set it up."""
    project, base_path, learnings_file = with_manager_settings(project)
    if base_path and not path:
        path = _place_in(project, base_path, name)
    worktree = create_worktree(project, name, path=path, **options)
    if learnings_file:
        _write_learnings_file(project, worktree)
    if "setup" in project.settings.untrusted:
        project.notify("Ignoring 'setup' in .ramet.toml until the user runs: ramet trust")
    return worktree, project.settings.setup or "prompt"


def _place_in(project: Project, base_path: str, name: str) -> Path:
    """Repositories may share the base, so a folder that is taken gets a longer name."""
    naming.check_name(name, "name")
    base = naming.configured_root(project.variant(root=base_path))
    plain = base / naming.slug(name)
    if not plain.exists():
        return plain
    return base / f"{plain.name}-{crc32(bytes(project.repo.common_dir)):08x}"


def set_up(
    project: Project,
    worktree: Worktree,
    chosen: Sequence[Ecosystem],
    report: Callable[[str], object],
    cancel: threading.Event | None = None,
) -> SetupResult:
    def on_progress(progress: Progress) -> None:
        report(progress.message)

    with lease(project, worktree):
        env = worktree_environment(project, worktree)
        return install(project, worktree.path, chosen, env, cancel, on_progress)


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
