"""A real `dask scheduler` and `dask worker` processes on loopback.

Each worker has its own HOME, and a mount namespace that hides every test's repository.
"""

import gc
import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import distributed
import psutil

from support.repos import require, wait_until

_DASK = str(Path(sys.executable).with_name("dask"))
_LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


class DaskCluster:
    """Workers see only `folder` of all that is in `hidden`. Their `$MARKS` and `bin` are in it."""

    def __init__(self, folder, hidden):
        require("bwrap")
        self.folder, self._hidden, self.env = folder, hidden, {}
        self.marks, self.bin = folder / "marks", folder / "bin"
        self.marks.mkdir(parents=True)
        self.bin.mkdir()
        self._processes = {}

    def start_scheduler(self, *options):
        file = self.folder / "scheduler.json"
        file.unlink(missing_ok=True)
        self._start("scheduler", "scheduler", "--port", "0", "--scheduler-file", file, *options)

        def address():
            with suppress(FileNotFoundError, ValueError):
                return json.loads(file.read_text())["address"]

        self.address = wait_until(address)

    def start_workers(self, *names, threads=1, home=None):
        """Those that do not run yet. Returns once they have joined."""
        new = [name for name in names if name not in self._processes]
        for name in new:
            options = ("--name", name, "--nthreads", threads, "--no-nanny", "--memory-limit", "0")
            self._start(name, "worker", self.address, *options, home=home)
        for name in new:
            wait_until(lambda name=name: "Registered to" in self.log(name), 120)

    def home(self, name):
        return self.folder / f"home-{name}"

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def process(self, name):
        """Dask's own, inside bubblewrap."""
        return psutil.Process(self._processes[name].pid).children()[0]

    def kill(self, name):
        with suppress(psutil.Error, IndexError):
            self.process(name).kill()
        self._processes.pop(name).wait()

    def close(self):
        for name in list(self._processes):
            self.kill(name)

    @contextmanager
    def client(self):
        gc.collect()  # As the product does, and for the same reason.
        with distributed.Client(self.address, set_as_default=False) as client:
            yield client

    def _start(self, name, *arguments, home=None):
        home = home or self.home(name)
        home.mkdir(exist_ok=True)
        env = {
            "HOME": str(home),
            "TMPDIR": str(home),
            "PATH": os.pathsep.join([str(self.bin), _git_folder(), "/usr/bin", "/bin"]),
            "MARKS": str(self.marks),
            "WORKER": name,
            "GIT_CONFIG_NOSYSTEM": "1",
            **self.env,
        }
        mounts = ("--dev-bind", "/", "/", "--tmpfs", self._hidden, "--bind", *[self.folder] * 2)
        argv = ["bwrap", *mounts, "--chdir", home, _DASK, *arguments, *_LOOPBACK]
        with (self.folder / f"{name}.log").open("wb") as log:
            self._processes[name] = subprocess.Popen(
                list(map(str, argv)), env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )


def _git_folder():
    return os.path.dirname(shutil.which("git"))
