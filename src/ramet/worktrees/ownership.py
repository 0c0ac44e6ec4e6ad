"""Folders that belong to another user, as a container leaves them. Ramet cannot empty those."""

import os
import shlex
import stat
from collections.abc import Iterable
from pathlib import Path

from ramet import files


def foreign_folder(tree: Path, paths: Iterable[str], *, deep: bool = False) -> str | None:
    """The first folder among the paths, or with `deep` below them, that has another owner."""
    # Some file systems give every file one owner, who need not be the user.
    owners = {os.geteuid(), tree.parent.stat().st_uid}
    waiting = list(paths)
    while waiting:
        path = waiting.pop()
        status = files.lstat(f"{tree}/{path}")
        if status and stat.S_ISDIR(status.st_mode):
            if status.st_uid not in owners:
                return path or "."
            inner = files.entries(f"{tree}/{path}") if deep else []
            waiting += (f"{path}/{it.name}" for it in inner if it.is_dir(follow_symlinks=False))
    return None


def take_back_command(path: Path) -> str:
    """Gives the user all at and below the path. It deletes nothing, and follows no link."""
    place = shlex.quote(str(path))
    return f"sudo chown -hR {os.geteuid()} {place} && chmod -R u+rwX {place}"
