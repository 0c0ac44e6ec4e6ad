"""Linux's inotify, through ctypes.

`watchfiles` and `watchdog` watch whole trees from a thread of their own, caches included. The
journal must choose each watch, empty the queue before it answers, and hear of every overflow.
"""

import ctypes
import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ramet.platform import linux

MODIFY, ATTRIB, CLOSE_WRITE, MOVED_FROM, MOVED_TO = 0x2, 0x4, 0x8, 0x40, 0x80
CREATE, DELETE, MOVE_SELF = 0x100, 0x200, 0x800
OVERFLOW, IGNORED = 0x4000, 0x8000
ONLY_DIRECTORY, _DONT_FOLLOW = 0x1000000, 0x2000000

# By `statfs` type. On others, such as NFS and FUSE, a file can change without this kernel's help.
_LOCAL_FILE_SYSTEMS = {
    0xEF53: "ext4",
    0x58465342: "xfs",
    0x9123683E: "btrfs",
    0xF2F52010: "f2fs",
    0x2FC12FC1: "zfs",
    0x01021994: "tmpfs",
    0x794C7630: "overlay",
}
_EVENT = struct.Struct("iIII")
# `PyDLL` keeps the GIL. Handing that over takes longer than adding a watch.
_libc = ctypes.PyDLL(None, use_errno=True)


class Inotify:
    """One queue of events. Reading it never waits."""

    def __init__(self) -> None:
        self._descriptor = _checked(_libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))

    def fileno(self) -> int:
        return self._descriptor

    def close(self) -> None:
        os.close(self._descriptor)

    def add(self, path: str, mask: int) -> int:
        """The watch's number, which belongs to the inode and so survives a rename."""
        place = os.fsencode(path)
        return _checked(_libc.inotify_add_watch(self._descriptor, place, mask | _DONT_FOLLOW))

    def remove(self, watch: int) -> None:
        _libc.inotify_rm_watch(self._descriptor, watch)

    def read(self) -> Iterator[tuple[int, int, str]]:
        """The watch, the mask and the entry's name of every queued event."""
        with suppress(BlockingIOError):
            while data := os.read(self._descriptor, 1 << 16):
                end = 0
                while end < len(data):
                    watch, mask, _, length = _EVENT.unpack_from(data, end)
                    end += _EVENT.size + length
                    yield watch, mask, os.fsdecode(data[end - length : end].rstrip(b"\0"))


def watch_limit() -> int:
    """For all of the user's programs together."""
    return int(Path("/proc/sys/fs/inotify/max_user_watches").read_text())


def is_local(path: Path) -> bool:
    """Whether every change there passes through this kernel."""
    status = (ctypes.c_ulong * 32)()  # More than a `struct statfs`, which starts with the type.
    _checked(_libc.statfs(os.fsencode(path), status))
    return status[0] in _LOCAL_FILE_SYSTEMS


class SharedMappings:
    """The files that visible processes have mapped so that writes to memory could reach them.

    Listing a browser's maps takes long. The first write through a new map is a page fault, so a
    process is asked again only if it has had one.
    """

    def __init__(self) -> None:
        self._known: dict[tuple[int, ...], set[str]] = {}

    def files(self) -> set[str]:
        former, self._known = self._known, {}
        for pid in linux.pids():
            faults = linux.page_faults(pid)
            key = pid, *faults
            self._known[key] = former[key] if faults and key in former else _mapped_by(pid)
        return set().union(*self._known.values())


def _mapped_by(pid: int) -> set[str]:
    found: set[bytes] = set()
    with suppress(OSError), open(f"/proc/{pid}/maps", "rb") as file:
        listing, end = file.read(), 0
        # The permissions end in "s" for a shared mapping, and a read-only one can be opened up.
        while (start := listing.find(b"s ", end)) >= 0:
            end = listing.index(b"\n", start)
            found.add(listing[start:end].partition(b" /")[2])
    return {"/" + os.fsdecode(it).replace("\\012", "\n") for it in found}


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return result
