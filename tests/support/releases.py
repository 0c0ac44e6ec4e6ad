"""Earlier releases of Ramet, taken from this repository's history."""

import subprocess

import pytest

from support.repos import SOURCE_ROOT

# The last release of each store format. Each has a tests/product/store_vN.py.
RELEASES = {1: "2dc2e579eabf3aecd2e73a60dadef7dc9134446c"}


def from_history(*args):
    """Git's output, or a skip where the releases are not at hand. CI fails on that skip."""
    git = ["git", "-c", "safe.directory=*", "-C", SOURCE_ROOT]
    for commit in RELEASES.values():
        if subprocess.run([*git, "cat-file", "-e", commit], capture_output=True).returncode:
            pytest.skip(f"missing history: commit {commit[:7]} needs a full clone")
    return subprocess.run([*git, *args], stdout=subprocess.PIPE, check=True).stdout


def unpack_release(version, folder):
    """The variables under which `python -m ramet` is that release."""
    archive = from_history("archive", f"{RELEASES[version]}:src")
    subprocess.run(["tar", "xf", "-"], input=archive, cwd=folder, check=True)
    return {"PYTHONPATH": str(folder)}
