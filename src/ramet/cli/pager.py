"""Showing long output a screen at a time."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

_NOT_FOUND = 127


def page(output: bytes, directory: Path) -> bool:
    """Show it in the pager that git would use. False if it needs none, or there is none."""
    if output.count(b"\n") < shutil.get_terminal_size().lines or os.environ.get("TERM") == "dumb":
        return False
    asked = subprocess.run(["git", "var", "GIT_PAGER"], cwd=directory, capture_output=True)
    if (pager := os.fsdecode(asked.stdout).strip()) in ("", "cat"):
        return False
    # Ctrl-C belongs to the pager. Ending before it would leave the terminal in its raw mode.
    before = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        env = {"LESS": "FRX", **os.environ}
        return subprocess.run(["sh", "-c", pager], input=output, env=env).returncode != _NOT_FOUND
    finally:
        signal.signal(signal.SIGINT, before)
