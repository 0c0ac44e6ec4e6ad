"""Scratch repositories, driven with real git and the real `ramet` command."""

import json
import os
import shutil
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

import pytest

RAMET = [sys.executable, "-m", "ramet"]
SOURCE_ROOT = Path(__file__).parents[2]
SHARED = SOURCE_ROOT.parent / "shared"
# These are often a stand-in with nothing behind it: a proxy of rustup, the shim of a version
# manager, or a stub of macOS.
_VERSION_ARGUMENTS = {"go": "version", "java": "-version"} | dict.fromkeys(
    ("cargo", "cmake", "make", "node", "npm", "poetry", "ruby", "rustc", "swift"), "--version"
)


class Checkout:
    """A repository or one of its worktrees."""

    warm = None  # The session's `support.warm.Server`.

    def __init__(self, path):
        self.path = Path(path)

    @classmethod
    def init(cls, path, *options, files=None):
        Path(path).mkdir(parents=True, exist_ok=True)
        checkout = cls(path)
        checkout.git("init", "-q", "-b", "main", *options)
        checkout._commit(files or {"README.md": "hello\n"}, "Start")
        return checkout

    def git(self, *args, check=True, stdin=None):
        done = subprocess.run(
            ["git", *map(str, args)],
            cwd=self.path,
            input=stdin,
            capture_output=True,
            text=True,
            errors="surrogateescape",
        )
        assert not check or done.returncode == 0, f"git {args}: {done.stderr}{done.stdout}"
        return done.stdout.rstrip("\n")

    def write(self, files):
        for name, content in files.items():
            file = self.path / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content if isinstance(content, bytes) else content.encode())

    def read(self, name):
        return (self.path / name).read_text()

    def commit(self, files, message="Change"):
        self._commit(files, message)
        return self.head

    def _commit(self, files, message):
        self.write(files)
        self.git("--literal-pathspecs", "add", "-f", "--", *files)
        # Otherwise each commit starts a second git, which finds nothing to do.
        self.git("-c", "maintenance.auto=false", "commit", "-q", "-m", message)

    @property
    def head(self):
        return self.git("rev-parse", "HEAD")

    @property
    def branches(self):
        return self.git("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads").split()

    def ramet(self, *args, code=0, env=None, stdin=None, timeout=300, cold=False):
        """Run the command here, and check its exit code unless `code` is None.

        With `cold` it starts a new Python, for a test of what a command imports or inherits.
        """
        args = [str(arg) for arg in args]
        env = {name: str(value) for name, value in {**os.environ, **(env or {})}.items()}
        if not cold and self.warm and self.warm.can_run(env):
            done = self.warm.run(args, self.path.absolute(), env, stdin or "", timeout)
        else:
            done = subprocess.run(
                [*RAMET, *args],
                cwd=self.path,
                env=env,
                input=stdin or "",
                capture_output=True,
                text=True,
                errors="surrogateescape",
                timeout=timeout,
            )
        assert "Traceback (most recent" not in done.stderr, done.stderr
        assert code is None or done.returncode == code, f"{done.stderr}\n{done.stdout}"
        return done

    def ramet_json(self, *args, **options):
        return json.loads(self.ramet(*args, "--json", **options).stdout)


def require(*programs):
    """Skip the test unless these programs are installed. CI turns this skip into a failure."""
    for program in programs:
        path = shutil.which(program)
        if not path or (program in _VERSION_ARGUMENTS and not _runs(path)):
            pytest.skip(f"missing program: {program}")


@cache
def _runs(path):
    argument = _VERSION_ARGUMENTS[Path(path).name]
    return subprocess.run([path, argument], input=b"", capture_output=True).returncode == 0


def wait_until(condition, seconds=60):
    """The condition's first true value. The bound is a guard against hangs, not a measurement."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value
