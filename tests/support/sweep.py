"""Interrupt a command at one point after another, and check that the next one recovers.

A point lies before and after every git call, store write and rename. This runs as a script, with
one thread, so that it can fork for each command and need not pay for Python's start.

    sweep.py SCENARIO kill|disk FOLDER MOST

Points between which nothing on disk changed are tried once, unless MOST is 0, which tries all.
"""

import functools
import json
import os
import re
import shutil
import signal
import sys
import traceback
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from ramet.cli.main import main
from ramet.git.batch import Batch
from ramet.git.runner import Git
from ramet.store.database import Store
from support.repos import Checkout
from support.scenarios import SCENARIOS
from support.trees import assert_healthy
from support.warm import import_ramet, take_new_process_tag
from support.watchers import stop_watchers, wait_for_journal


def _call_at_every_point(point):
    def around(function):
        @functools.wraps(function)
        def wrapped(*args, **options):
            point()
            result = function(*args, **options)
            point()
            return result

        return wrapped

    transaction = Store.transaction

    @contextmanager
    def watched_transaction(store):
        point()
        with transaction(store) as db:
            yield db
        point()

    Git.run, Batch.ask = around(Git.run), around(Batch.ask)
    # Path.rename, Path.replace and shutil.move call these.
    os.rename, os.replace = around(os.rename), around(os.replace)
    Store.transaction = watched_transaction


class ForkedRepo(Checkout):
    """Runs `ramet` in a fork of this process, or a function that stands for a process of it."""

    logs = None

    def ramet(self, *args, code=0, point=None):
        out, err = self.logs / "out", self.logs / "err"
        if (child := os.fork()) == 0:
            self._become_ramet(args, out, err, point)
        self.exit_code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert "Traceback" not in err.read_text(), f"{args}: {err.read_text()}"
        assert code in (None, self.exit_code), f"{args}: {err.read_text()}{out.read_text()}"
        return out.read_text().strip()

    def ramet_json(self, *args, **options):
        return json.loads(self.ramet(*args, "--json", **options))

    def _become_ramet(self, args, out, err, point):
        code = 70
        try:
            for descriptor, path in ((1, out), (2, err)):
                os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)
            take_new_process_tag()
            os.chdir(self.path)
            sys.argv = ["ramet", *map(str, args)]
            if point:
                _call_at_every_point(point)
            code = args[0]() if callable(args[0]) else main()
        except BaseException:
            traceback.print_exc()
        finally:
            sys.stdout.flush()
            os._exit(code)


def _disk_state(folder, fault):
    """A file that came and went leaves a kill nothing to find, but a full disk would refuse it."""
    found = []
    for place, inner, names in os.walk(folder):
        inner[:] = [name for name in inner if name != "locks"]
        for name in (*inner, *names):
            with suppress(OSError):
                status = os.lstat(f"{place}/{name}")
                written = status.st_ino, status.st_size, status.st_ctime_ns
                found.append((place, name, (name in names or fault == "disk") and written))
    return hash(tuple(sorted(found)))


def _fill_disk(filler):
    with suppress(OSError), filler.open("wb", buffering=0) as file:
        for size in (1 << 20, 4096):
            with suppress(OSError):
                while file.write(b"x" * size):
                    pass


def sweep(name, fault, folder, most):
    scratch, filler = folder / "disk/scratch", folder / "disk/filler"
    ForkedRepo.logs = folder

    def attempt(point):
        shutil.rmtree(scratch, ignore_errors=True)
        try:
            return interrupt(ForkedRepo.init(scratch / "repo"), point)
        finally:
            stop_watchers(scratch)

    def interrupt(repo, point):
        scenario = SCENARIOS[name](repo)
        command = next(scenario)
        wait_for_journal(repo)
        repo.ramet(*command, code=None, point=point)
        repo.interrupted_exit_code = repo.exit_code
        filler.unlink(missing_ok=True)
        # `gc` goes on after a failure, and gives it as its reason to keep that worktree.
        said = (folder / "out").read_text() + (folder / "err").read_text()
        struck = repo.exit_code != 0 or bool(re.search("No space left|disk is full", said))
        repo.ramet("ls")
        assert_healthy(repo)
        next(scenario, None)
        repo.ramet("doctor")
        assert_healthy(repo)
        return struck

    with (folder / "points").open("w", buffering=1) as notes:
        failed = attempt(lambda: notes.write(f"{_disk_state(scratch, fault)}\n"))
        assert not failed, "it fails by itself"
    states = (folder / "points").read_text().split()
    chosen = range(len(states))
    if most:
        distinct = [at for at in chosen if at == 0 or states[at] != states[at - 1]]
        chosen = distinct[:: -(-len(distinct) // most)]
    struck = 0
    for at in chosen:

        def point(at=at, passed=count()):  # noqa: B008
            if next(passed) == at:
                os.kill(os.getpid(), signal.SIGKILL) if fault == "kill" else _fill_disk(filler)

        try:
            struck += attempt(point)
        except BaseException as error:
            error.add_note(f"{name}: {fault} at point {at} of {len(states)}")
            raise
    return {"points": len(states), "tried": len(chosen), "struck": struck}


if __name__ == "__main__":
    import_ramet()
    print(json.dumps(sweep(sys.argv[1], sys.argv[2], Path(sys.argv[3]), int(sys.argv[4]))))
