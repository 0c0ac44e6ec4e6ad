"""File operations for trees in which anything may be missing, unreadable or a symbolic link."""

import os
import stat
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path


def lstat(path: Path | str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def is_real_directory(path: Path | str) -> bool:
    found = lstat(path)
    return found is not None and stat.S_ISDIR(found.st_mode)


def parents(path: str) -> Iterator[str]:
    """The directories above a relative path, nearest first."""
    while path := path.rpartition("/")[0]:
        yield path


def has_real_parents(root: Path, path: str) -> bool:
    """False where a link or a file stands in place of a directory above the path."""
    return all(is_real_directory(f"{root}/{parent}") for parent in parents(path))


def walk(root: Path, path: str, stop: Callable[[str], bool] | None = None) -> Iterator[str]:
    """The path and all below it, without entering the directories that `stop` picks."""
    waiting = [path]
    while waiting:
        yield (path := waiting.pop())
        if is_real_directory(f"{root}/{path}") and not (stop and stop(path)):
            waiting += (f"{path}/{name}" for name in os.listdir(f"{root}/{path}"))


def delete(path: Path) -> None:
    """Delete a file or a whole directory, read-only ones too. A missing path is fine."""
    if not is_real_directory(path):
        with suppress(FileNotFoundError, NotADirectoryError):
            path.unlink()
        return
    import shutil

    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        for inner in walk(path.parent, path.name):
            if is_real_directory(path.parent / inner):
                (path.parent / inner).chmod(0o700)
        shutil.rmtree(path)


def write_atomically(path: Path, text: str) -> None:
    """For a file with one writer at a time. A draft left by a kill is reused by the next write."""
    draft = path.with_name(f"{path.name}.draft")
    draft.write_bytes(os.fsencode(text))
    draft.replace(path)


def read(path: Path) -> str | None:
    try:
        return os.fsdecode(path.read_bytes()).removesuffix("\n")
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None


def share(source: Path, destination: Path) -> None:
    """Duplicate a file that is only ever replaced, never edited, with its modification time.

    Git compares an index's time with its entries' to spot edits within the same second.
    """
    draft = destination.with_name(f"{destination.name}.draft")
    draft.unlink(missing_ok=True)
    try:
        os.link(source, draft)
    except OSError:
        import shutil

        shutil.copy2(source, draft)
    draft.replace(destination)
    draft.unlink(missing_ok=True)  # Renaming a link onto its twin leaves both.


def new_log_file(directory: Path, stem: str, kept_seconds: float) -> Path:
    """An unused path for a log. Logs in the directory that are too old are deleted."""
    directory.mkdir(exist_ok=True)
    for old in entries(directory):
        with suppress(FileNotFoundError):
            if old.stat().st_mtime < time.time() - kept_seconds:
                os.unlink(old)
    return directory / f"{stem}-{os.urandom(3).hex()}.log"


def disk_usage(path: Path) -> int:
    found = (lstat(path.parent / inner) for inner in walk(path.parent, path.name))
    with suppress(OSError):
        return sum(entry.st_blocks * 512 for entry in found if entry)
    return 0


def remove_empty_parents(root: Path, path: str) -> None:
    with suppress(OSError):
        for parent in parents(path):
            (root / parent).rmdir()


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
    """Write all or nothing, even among concurrent writers, and never through a hard link."""
    draft = file.with_name(f".ramet-draft-{os.getpid()}-{threading.get_ident()}")
    try:
        draft.write_bytes(data)
        draft.chmod(mode)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
