"""Expected failures. Each has a stable code, a cause and the next step."""

import os
import re
import shlex
from typing import Any


class RametError(Exception):
    """Base of every error that Ramet reports without a traceback."""

    code = "worktree_error"
    exit_code = 1

    def __init__(self, message: str, hint: str | None = None, **details: Any) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.details = details

    def to_dict(self) -> dict[str, Any]:
        return {"code": self.code, "message": self.message, "hint": self.hint, **self.details}


class InvalidInput(RametError):
    """Bad usage, or a file that cannot be read as what it should be."""

    code = "invalid_payload"
    exit_code = 2


class NotFound(RametError):
    """No such run, snapshot or token."""

    code = "not_found"


class WorktreeNotFound(NotFound):
    code = "worktree_not_found"


class WorktreeConflict(RametError):
    """The name, path or branch is taken, or the worktree is locked or in use."""

    code = "worktree_conflict"


class WorktreeDirty(RametError):
    code = "worktree_dirty"


class WorktreeLimit(RametError):
    code = "worktree_limit"


class WorktreeForbidden(RametError):
    """Policy refuses: a protected branch, the force guard, or an untrusted command."""

    code = "worktree_forbidden"


class GitError(RametError):
    code = "worktree_git_error"


def missing_extra(extra: str, feature: str) -> RametError:
    return RametError(
        f"{feature} needs Ramet's '{extra}' extra, which is not installed.",
        f'In a clone of Ramet, run: pip install ".[{extra}]"',
    )


def from_os_error(error: OSError) -> RametError:
    """Describe a full disk or a permission problem as an expected failure."""
    where = f": {error.filename}" if error.filename else ""
    hint = "Fix that, then run the same command again."
    state = re.match(r"(.*\.(?:git|bare))/ramet(?:/|$)", str(error.filename))
    if state and isinstance(error, PermissionError):
        command = shlex.join(["sudo", "chown", "-hR", str(os.geteuid()), state[1]])
        hint = f"If Ramet was once run with sudo, take its files back: {command}"
    return RametError(f"{error.strerror or error}{where}", hint)
