"""An agent that runs a rendered prompt's commands exactly as they are printed."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from support.repos import Checkout


def blocks(text):
    """Each heading's shell block."""
    pattern = r"^### ([^\n]+)\n(?:(?!^### ).)*?^(`{3,})sh\n(.*?)\n\2$"
    return {title: script for title, _, script in re.findall(pattern, text, re.M | re.S)}


class Agent:
    """Starts a new shell for every block, and carries only the directory from one to the next."""

    def __init__(self, text, cwd, shell="sh"):
        self.blocks = blocks(text)
        self.cwd = Path(cwd)
        self.shell = shell
        self.tree = None

    def run(self, title, ok=True):
        script = f'{self.blocks[title]}\ncode=$?; printf "\\0%s" "$PWD"; exit $code'
        done = subprocess.run(
            [self.shell, "-c", script],
            cwd=self.cwd,
            env={**os.environ, "TERM": "dumb", "GIT_EDITOR": "false"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        output, _, cwd = done.stdout.rpartition("\0")
        assert (done.returncode == 0) == ok, output + done.stderr
        self.cwd = Path(cwd)
        assert self.cwd.is_dir()
        return output + done.stderr

    def start(self, files=None):
        """Create the worktree, write files in it and commit them."""
        self.run("Create the worktree")
        self.tree = Checkout(self.cwd)
        self.branch = self.tree.git("symbolic-ref", "HEAD").removeprefix("refs/heads/")
        self.work({"agent.txt": "agent\n"} if files is None else files)
        return self

    def work(self, files):
        self.tree.write(files)
        self.run("Commit")


def wrap_program(monkeypatch, directory, name, prelude):
    """Put a script on PATH that runs `prelude` and then the real program, if there is one."""
    real = shutil.which(name)
    directory.mkdir(exist_ok=True)
    ending = f'exec {shlex.quote(real)} "$@"' if real else ""
    (directory / name).write_text(f"#!/bin/sh\n{prelude}\n{ending}\n")
    (directory / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{directory}{os.pathsep}{os.environ['PATH']}")


def files_under(directory):
    """Every path with its size and time, to show that nothing was written."""
    return {path: (path.lstat().st_size, path.lstat().st_mtime_ns) for path in directory.rglob("*")}
