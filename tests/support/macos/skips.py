"""The tests that cannot work on a Mac, by the start of their ids. Those that need a program which
a Mac lacks, such as bwrap or unshare, skip through `require`."""

import sys

from ramet import platform

_NAMES = "APFS refuses file names that are not UTF-8"
_DAEMONS = "macOS cannot trace an orphan in a new session whose environment it hides"
_LINUX_ONLY = {
    "tests/agent_clis/test_sandbox.py": "the sandbox needs Linux",
    "tests/worktrees/test_index.py": _NAMES,
    "tests/platforms/test_processes.py::test_a_daemon": _DAEMONS,
    "tests/worktrees/test_nothing_lost.py::test_an_escaped_child": _DAEMONS,
    # Its orphan is born too shortly before the kill to be recorded.
    "tests/runs/test_interruptions.py::test_an_interrupted_item_goes_on_at_its_next_step[9": (
        _DAEMONS
    ),
}


def why_not_here(test_id):
    if sys.platform == "linux" and platform.shows_environments():
        return None
    return next((why for start, why in _LINUX_ONLY.items() if test_id.startswith(start)), None)
