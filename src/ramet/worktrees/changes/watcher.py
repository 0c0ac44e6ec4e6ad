"""The process that keeps a repository's journal between commands. Nothing depends on it.

`touched.py` starts it, with a listening socket as its standard input. Each connection carries one
request, and they are served in order. Scans run in a second thread, so that no answer waits for
one. It ends when it is idle, when its repository is gone, or on request.
"""

import json
import os
import queue
import select
import socket
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ramet import files, platform
from ramet.errors import RametError
from ramet.platform import inotify
from ramet.worktrees.changes import baseline
from ramet.worktrees.changes.baseline import Tree
from ramet.worktrees.changes.journal import Journal
from ramet.worktrees.changes.touched import Request, caller, receive

IDLE_SECONDS = 3600.0
_IDLE_SECONDS_WITHOUT_TREES = 60.0
_RESCAN_SECONDS = 600.0
# A program that writes all the time wakes the watcher no more often than this.
_PAUSE_SECONDS = 0.05
_LOOK_AROUND_SECONDS = 5.0


class Watcher:
    def __init__(self, listener: socket.socket, folder: Path) -> None:
        self._listener = listener
        self._journal, self._mappings = Journal(folder), inotify.SharedMappings()
        self._folder, self._folder_status = folder, folder.stat()
        self._asked_at = time.monotonic()
        self._scans: queue.SimpleQueue[Tree] = queue.SimpleQueue()
        self._refused: dict[tuple[tuple[int, int], int], float] = {}
        """Until when to leave a tree that could not be watched, by its identity and stamp."""

    def serve(self, trees: Iterable[Tree] = ()) -> None:
        for tree in trees:
            self._scans.put(tree)
        threading.Thread(target=self._scan_for_ever, daemon=True).start()
        while self._is_needed():
            sources = [self._listener.fileno(), self._journal.events.fileno()]
            ready = select.select(sources, [], [], self._patience())
            self._journal.catch_up()
            if ready[0] and select.select([self._listener], [], [], _PAUSE_SECONDS)[0]:
                with suppress(OSError, ValueError), self._listener.accept()[0] as connection:
                    if _is_trusted(caller(connection)):
                        connection.settimeout(1)
                        self._serve_one(connection, **receive(connection))

    def _serve_one(self, connection: socket.socket, request: Request, **details: Any) -> None:
        self._asked_at, journal = time.monotonic(), self._journal
        if request == "stop":
            self._listener.close()
            sys.exit()
        if request == "pid":
            connection.sendall(b"%d" % os.getpid())
            return
        if request == "answer":
            mapped = self._mappings.files()
            asked = [(Tree.from_json(tree), stamp) for tree, stamp in details["trees"]]
            answers = [journal.answer(tree, stamp, mapped) for tree, stamp in asked]
            connection.sendall(json.dumps(answers).encode())
            for tree, _ in asked if details["follow"] else ():
                self._scans.put(tree)
            return
        tree = Tree.from_json(details.pop("tree"))
        if request == "follow":
            self._scans.put(tree)
        elif request == "rewrote":
            journal.rewrote(tree, **details)
        elif request == "advance":
            journal.advance(tree, **details)
        elif request == "forget":
            journal.forget(tree)
            journal.catch_up()

    def _scan_for_ever(self) -> None:
        while tree := self._scans.get():
            with suppress(OSError, RametError):
                self._scan_if_due(tree)

    def _scan_if_due(self, tree: Tree) -> None:
        if not (fresh := baseline.load(tree.folder)):
            return
        key, now = (tree.identity, fresh.stamp), time.monotonic()
        age = self._journal.age(tree, fresh.stamp)
        if age is not None:
            if age > _RESCAN_SECONDS:
                self._journal.scan_again(tree, fresh, tree.tracked())
            return
        if now >= self._refused.get(key, 0) and not self._journal.follow(
            tree, fresh, tree.tracked()
        ):
            # Trying again and again then takes no more than a fiftieth of a core.
            self._refused[key] = now + 50 * (time.monotonic() - now)

    def _patience(self) -> float:
        """How long it may sleep; 0 once it has been idle for too long."""
        idle = IDLE_SECONDS if len(self._journal) else _IDLE_SECONDS_WITHOUT_TREES
        return max(0, min(_LOOK_AROUND_SECONDS, self._asked_at + idle - time.monotonic()))

    def _is_needed(self) -> bool:
        found = files.lstat(self._folder)
        return bool(self._patience() and found and os.path.samestat(found, self._folder_status))


def _is_trusted(pid: int | None) -> bool:
    """A request makes the watcher run git, so a sandboxed agent must not be able to send one."""
    theirs = platform.mount_namespace(pid) if pid else None
    return theirs is not None and theirs == platform.mount_namespace(os.getpid())


if __name__ == "__main__":
    platform.drop_mark()  # Or it would be stopped with the agent whose command started it.
    os.close(1)  # The same socket, which must close when the listener does.
    os.open(os.devnull, os.O_WRONLY)
    with suppress(OSError):
        watcher = Watcher(socket.socket(fileno=0), Path(sys.argv[1]))
        watcher.serve(Tree.from_json(json.loads(it)) for it in sys.argv[2:])
