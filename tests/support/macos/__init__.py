"""Making Linux answer as macOS does, so that `pytest --as-macos` runs Ramet's macOS side.

| Limit | Source |
|---|---|
| The environment of a system program reads as empty | xnu's kern_sysctl.c; psutil issue 2084 |
| `environ` and `cmdline` raise OSError or SystemError | psutil issue 2708 and pull request 2854 |
| Pid 0 is listed and can be described | `pids` in psutil's _psosx.py |
| `time.monotonic` drifts from the wall clock; CLOCK_MONOTONIC does not | Libc's clock_gettime.c |
| 256 open files, and a soft limit above 10,240 is refused | launchd's default; setrlimit(2) |
"""

import os
import resource
import sys
import time
from pathlib import Path

import psutil

from ramet import platform
from ramet.platform import linux, macos

FOLDER = Path(__file__).parent
_RESTRICTED = ("/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/")
_OPEN_MAX = 10_240


class _Process(psutil.Process):
    def __init__(self, pid=None):
        super().__init__(1 if pid == 0 else pid)

    def environ(self):
        variables = super().environ()
        if "RAMET_PROCESS_TAGS" not in variables:
            self._fail_for_some()
        return {} if self.exe().startswith(_RESTRICTED) else variables

    def cmdline(self):
        if linux.name(self.pid) != "git":
            self._fail_for_some()
        return super().cmdline()

    def name(self):
        return linux.name(self.pid)  # psutil's own would call `cmdline`.

    def _fail_for_some(self):
        if self.pid % 3 == 1:
            raise OSError(0, "Undefined error: 0 (originated from sysctl(KERN_PROCARGS2))")
        if self.pid % 3 == 2:
            raise SystemError("proc_environ returned a result with an exception set")


def simulate(replace=setattr):
    """A test passes `monkeypatch.setattr`, which undoes it afterwards."""
    pids, monotonic_ns, setrlimit = psutil.pids, time.monotonic_ns, resource.setrlimit

    def refusing_large(which, limits):
        if which == resource.RLIMIT_NOFILE and not 0 <= limits[0] <= _OPEN_MAX:
            raise ValueError("current limit exceeds maximum limit")
        setrlimit(which, limits)

    replace(platform, "side", macos)
    replace(macos, "boot_id", linux.boot_id)  # Linux has no sysctlbyname.
    replace(psutil, "Process", _Process)
    replace(psutil, "pids", lambda: [0, *pids()])
    replace(resource, "setrlimit", refusing_large)
    # A real Mac takes minutes to drift as far as this does in half a second.
    replace(time, "monotonic_ns", lambda: monotonic_ns() * 101 // 100)
    replace(time, "monotonic", lambda: time.monotonic_ns() / 1e9)


def simulate_from_now_on():
    """In this process and, through `sitecustomize.py`, in each Python that it starts."""
    simulate()
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    os.environ["PYTHONPATH"] = str(FOLDER)
    os.environ["AS_MACOS_PREFIX"] = sys.prefix
