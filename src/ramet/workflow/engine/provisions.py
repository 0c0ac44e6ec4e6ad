"""The untracked files that setup made, which items can read but never commit."""

import shutil
from pathlib import Path

from ramet.setup.local_files import find_local_files
from ramet.workflow.engine.session import Session
from ramet.worktrees.changes.inventory import take_inventory
from ramet.worktrees.model import Worktree


def find_provisions(session: Session, worktree: Worktree) -> list[str]:
    """Ignored files count too, unless they are dependencies, build output or local files."""
    project = session.project
    found = take_inventory(worktree, project.settings.caches)
    return sorted({*found.untracked, *found.precious} - {*find_local_files(project)})


def keep_provisions(session: Session, worktree: Worktree) -> None:
    """Copy them aside, so that failed items can run again once the worktree is gone."""
    _copy(session.notes.provided or [], worktree.path, _kept(session))


def bring_back_provisions(session: Session, worktree: Worktree) -> None:
    missing = [path for path in session.notes.provided or [] if not (worktree.path / path).exists()]
    _copy(missing, _kept(session), worktree.path)


def drop_provisions(session: Session) -> None:
    shutil.rmtree(_kept(session), ignore_errors=True)


def _kept(session: Session) -> Path:
    return session.directory / "provided"


def _copy(paths: list[str], source: Path, target: Path) -> None:
    for path in paths:
        if (source / path).is_symlink() or (source / path).is_file():
            (target / path).parent.mkdir(parents=True, exist_ok=True)
            (target / path).unlink(missing_ok=True)
            shutil.copy2(source / path, target / path, follow_symlinks=False)
