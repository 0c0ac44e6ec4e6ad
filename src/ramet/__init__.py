"""Run coding agents in parallel git worktrees and land their work.

The names here are the public API; the submodules are not. Each loads on first use, which keeps the
command line quick and lets the prompt components load in a browser.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ramet.api import resume_run as resume_run
    from ramet.api import run_plan as run_plan
    from ramet.api import run_workflow as run_workflow
    from ramet.errors import GitError as GitError
    from ramet.errors import InvalidInput as InvalidInput
    from ramet.errors import NotFound as NotFound
    from ramet.errors import RametError as RametError
    from ramet.errors import WorktreeConflict as WorktreeConflict
    from ramet.errors import WorktreeDirty as WorktreeDirty
    from ramet.errors import WorktreeForbidden as WorktreeForbidden
    from ramet.errors import WorktreeLimit as WorktreeLimit
    from ramet.errors import WorktreeNotFound as WorktreeNotFound
    from ramet.manager import WorktreeManager as WorktreeManager
    from ramet.prompt.components import GitWorktree as GitWorktree
    from ramet.prompt.components import GitWorktreeCleanup as GitWorktreeCleanup
    from ramet.prompt.components import GitWorktreeDiff as GitWorktreeDiff
    from ramet.service.agents import AgentStatus as AgentStatus
    from ramet.service.events import WorktreeEvent as WorktreeEvent
    from ramet.service.events import get_event_bus as get_event_bus
    from ramet.service.manage import Collection as Collection
    from ramet.service.merge import Checked as Checked
    from ramet.service.merge import Collision as Collision
    from ramet.service.merge import Outcome as Outcome
    from ramet.service.project import Worktree as Worktree
    from ramet.service.remove import Removal as Removal
    from ramet.service.remove import Snapshot as Snapshot
    from ramet.service.runs import Run as Run
    from ramet.service.setup import SetupResult as SetupResult
    from ramet.service.status import Status as Status
    from ramet.service.sync import Synced as Synced
    from ramet.service.undo import Undone as Undone
    from ramet.service.workflows import RunOptions as RunOptions
    from ramet.version import __version__ as __version__

_NAMES_BY_MODULE = {
    "errors": (
        "GitError",
        "InvalidInput",
        "NotFound",
        "RametError",
        "WorktreeConflict",
        "WorktreeDirty",
        "WorktreeForbidden",
        "WorktreeLimit",
        "WorktreeNotFound",
    ),
    "manager": ("WorktreeManager",),
    "prompt.components": ("GitWorktree", "GitWorktreeCleanup", "GitWorktreeDiff"),
    "service.agents": ("AgentStatus",),
    "service.events": ("WorktreeEvent", "get_event_bus"),
    "service.manage": ("Collection",),
    "service.merge": ("Checked", "Collision", "Outcome"),
    "service.project": ("Worktree",),
    "service.remove": ("Removal", "Snapshot"),
    "service.setup": ("SetupResult",),
    "service.status": ("Status",),
    "service.sync": ("Synced",),
    "service.undo": ("Undone",),
    "version": ("__version__",),
    "api": ("resume_run", "run_plan", "run_workflow"),
    "service.workflows": ("RunOptions",),
    "service.runs": ("Run",),
}

if not TYPE_CHECKING:
    __all__ = sorted(name for names in _NAMES_BY_MODULE.values() for name in names)  # noqa: PLE0605

    def __getattr__(name: str) -> object:
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                return getattr(import_module(f"ramet.{module}"), name)
        raise AttributeError(f"module 'ramet' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
