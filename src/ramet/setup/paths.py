"""File helpers for trees in which anything may be missing, unreadable or a link."""

import os
import threading
from pathlib import Path

from ramet.files import parents


def is_beyond_link(tree: Path, path: str) -> bool:
    """Whether writing there would go through a symbolic link, and so perhaps leave the tree."""
    return any(os.path.islink(f"{tree}/{parent}") for parent in parents(path))


def entries(directory: Path | str) -> list[os.DirEntry[str]]:
    """A directory's entries; none if it is missing or cannot be read."""
    try:
        return list(os.scandir(directory))
    except OSError:
        return []


def contents(file: Path | str, limit: int = 1 << 20) -> bytes:
    """A regular file's bytes; none if it is missing or larger than the limit."""
    try:
        if not os.path.isfile(file) or os.path.getsize(file) > limit:
            return b""
        with open(file, "rb") as opened:
            return opened.read()
    except OSError:
        return b""


def replace_file(file: Path, data: bytes, mode: int = 0o644) -> None:
    """Write all or nothing, and never through a hard link into a package manager's cache."""
    draft = file.with_name(f".ramet-draft-{os.getpid()}-{threading.get_ident()}")
    try:
        draft.write_bytes(data)
        draft.chmod(mode)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
