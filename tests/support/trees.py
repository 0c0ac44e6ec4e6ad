"""Describing a tree exactly, so that two can be compared."""

import os
import stat
from pathlib import Path

from support.repos import Checkout


def contents(root, skip=(".git",)):
    """Every path with its type, mode and bytes."""
    found = {}
    for folder, inner, names in os.walk(root):
        top = Path(folder) == Path(root)
        inner[:] = [name for name in inner if not (top and name in skip)]
        for name in (*inner, *(name for name in names if not (top and name in skip))):
            path = Path(folder, name)
            status = path.lstat()
            data = None
            if stat.S_ISLNK(status.st_mode):
                data = os.readlink(path)
            elif stat.S_ISREG(status.st_mode):
                data = path.read_bytes()
            found[str(path.relative_to(root))] = (stat.filemode(status.st_mode), data)
    return found


def state(root, skip=(".git",)):
    """The files, and what git says about them."""
    tree = Checkout(root)
    return {
        "files": contents(root, skip),
        "head": tree.git("rev-parse", "HEAD"),
        "index": tree.git("ls-files", "-v", "--stage"),
        "status": tree.git("--no-optional-locks", "status", "--porcelain=v2", "-uall"),
    }


def assert_healthy(repo):
    repo.git("fsck", "--strict", "--no-dangling")
    assert "prunable" not in repo.git("worktree", "list", "--porcelain")


def collect_garbage(repo):
    """Leave only what a ref really protects."""
    repo.git("reflog", "expire", "--expire=now", "--all")
    repo.git("gc", "--quiet", "--prune=now")
