"""What the benchmarks share: the repositories, a sealed environment, and timing."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from ramet.project import Project
from ramet.worktrees.pool.spares import all_spares

KERNEL_SOURCE = Path("/usr/src/linux-source-6.1.tar.xz")
_GIT_CONFIG = "[user]\nname = Benchmark\nemail = bench@example.invalid\n[gc]\nauto = 0\n"
_LEAST_FREE_BYTES = 20 << 30

Argv = Sequence[str | Path]


class Result(NamedTuple):
    work: str
    ramet: float
    baseline: float | None
    baseline_name: str
    target: str
    met: bool
    unit: str = "s"


def faster(work: str, ramet: float, baseline: float, name: str, times: float) -> Result:
    """A result that should beat the baseline `times` over."""
    target = f"{times:g}× faster" if times > 1 else "no slower"
    return Result(work, ramet, baseline, name, target, baseline / ramet >= times)


def wait_for_spares(repo: Path) -> int:
    """Their cleaning in the background must not slow the next measurement. Returns how many."""
    project, deadline = Project(repo), time.monotonic() + 300
    with closing(project.store):
        while any(spare.state != "ready" for spare in all_spares(project)):
            if time.monotonic() > deadline:
                raise RuntimeError(f"The spares of {repo} do not become ready.")
            time.sleep(0.02)
        return len(all_spares(project))


def empty_trash(folder: Path) -> None:
    shutil.rmtree(folder / "trash", ignore_errors=True)


class Bench:
    def __init__(self, folder: Path, *, repeats: int, quick: bool) -> None:
        self.folder = folder
        self.repeats = repeats
        self.rounds = min(3, repeats)
        """The repeats of what takes seconds."""
        self.quick = quick
        self.ramet = [str(Path(sys.executable).with_name("ramet"))]
        home = self.scratch("home")
        (home / ".gitconfig").write_text(_GIT_CONFIG)
        foreign = ("GIT_", "RAMET_", "MAGSAG_", "XDG_", "OTEL_", "LANGFUSE_", "PYTHON")
        self.env = {key: it for key, it in os.environ.items() if not key.startswith(foreign)}
        self.env |= {"HOME": str(home), "GIT_CONFIG_NOSYSTEM": "1"}

    def scratch(self, name: str) -> Path:
        """An empty folder."""
        path = self.folder / "scratch" / name
        self.discard(path)
        path.mkdir(parents=True)
        return path

    def discard(self, path: Path) -> None:
        """Deleting is slow and disturbs what is timed next, so it waits while the disk has room."""
        if path.exists():
            (trash := self.folder / "trash").mkdir(exist_ok=True)
            path.rename(Path(tempfile.mkdtemp(dir=trash), path.name))
            if shutil.disk_usage(trash).free < _LEAST_FREE_BYTES:
                empty_trash(self.folder)

    def run(self, argv: Argv, cwd: Path) -> subprocess.CompletedProcess[str]:
        done = subprocess.run(
            argv, cwd=cwd, env=self.env, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        if done.returncode:
            raise RuntimeError(f"{argv} failed: {done.stderr[-2000:]}{done.stdout[-2000:]}")
        return done

    def time(self, argv: Argv, cwd: Path) -> float:
        started = time.perf_counter()
        self.run(argv, cwd)
        return time.perf_counter() - started

    def repository(self, size: str) -> Path:
        """`medium` or `large`, built on first use. A quick run takes the medium one for both."""
        size = "medium" if self.quick else size
        path = self.folder / "repositories" / size
        if not path.exists():
            draft = self.scratch(f"building-{size}")
            (self._unpack_django if size == "medium" else self._unpack_linux)(draft)
            for command in ("init -qb main", "add -Af", "commit -qm Import", "repack -adq"):
                self.run(["git", *command.split()], draft)
            path.parent.mkdir(exist_ok=True)
            draft.rename(path)
        return path

    def clone(self, size: str, name: str) -> Path:
        """A checkout to do anything with."""
        folder = self.scratch(name)
        self.run(["git", "clone", "-q", self.repository(size), "repo"], folder)
        self.settle(folder / "repo")
        return folder / "repo"

    def settle(self, *checkouts: Path) -> None:
        """Flush the disk, and let git stop rereading files written in the index's last second."""
        time.sleep(1.1)
        for checkout in checkouts:
            self.run(["git", "status"], checkout)
        os.sync()

    def _unpack_django(self, into: Path) -> None:
        wheels = self.scratch("wheel")
        download = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "django==5.2"]
        subprocess.run(download, cwd=wheels, check=True)
        with zipfile.ZipFile(next(wheels.glob("*.whl"))) as wheel:
            wheel.extractall(into)

    def _unpack_linux(self, into: Path) -> None:
        if not KERNEL_SOURCE.exists():
            raise RuntimeError(
                f"{KERNEL_SOURCE} is missing. Install Debian's linux-source-6.1, or use --quick."
            )
        self.run(["tar", "xf", KERNEL_SOURCE, "--strip-components=1"], into)
