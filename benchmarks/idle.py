"""What `ls --watch` and an open dashboard cost while nothing changes. Both run at the same time."""

import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import psutil

from benchmarks.harness import Bench, Result
from benchmarks.server import KEY, serving
from ramet.project import Project
from ramet.worktrees.changes.touched import watcher_pid

_OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def idle_views(bench: Bench, repo: Path) -> Iterator[Result]:
    """Each view is charged with its git processes and all of the watcher, but not the browser."""
    with ExitStack() as stack:
        views = {}
        if chromium := shutil.which("chromium"):
            views["An open dashboard"] = _open_dashboard(bench, repo, chromium, stack)
        else:
            print("chromium is not on PATH, so the dashboard's row is left out.", file=sys.stderr)
        views["`ls --watch`"] = _start_watching(bench, repo, stack)
        time.sleep(2)  # For what the page loads after its first drawing.
        watcher = watcher_pid(Project(repo))

        def used() -> list[float]:
            return [_cpu_seconds(pid) + _cpu_seconds(watcher) for pid in views.values()]

        before = used()
        time.sleep(seconds := 2 if bench.quick else 30)
        shares = [100 * (end - start) / seconds for start, end in zip(before, used(), strict=True)]
    for name, share in zip(views, shares, strict=True):
        work = f"{name}, 8 idle large trees"
        yield Result(work, share, None, "", "under 2%", share < 2, "% of a core")


def _open_dashboard(bench: Bench, repo: Path, chromium: str, stack: ExitStack) -> int:
    """Returns the server's pid, once the page shows the trees."""
    from playwright.sync_api import sync_playwright

    port, pid = stack.enter_context(serving(bench, repo))
    playwright = stack.enter_context(sync_playwright())
    browser = playwright.chromium.launch(executable_path=chromium, args=_OFFLINE)
    page = stack.enter_context(browser).new_page()
    with page.expect_response("**/comparisons", timeout=120_000):
        page.goto(f"http://127.0.0.1:{port}/#token={KEY}", timeout=120_000)
    page.get_by_text("tree-7").first.wait_for()
    return pid


def _start_watching(bench: Bench, repo: Path, stack: ExitStack) -> int:
    """Returns its pid, after its first listing."""
    argv = [*bench.ramet, "ls", "--watch", "--json"]
    view = subprocess.Popen(argv, cwd=repo, env=bench.env, stdout=subprocess.PIPE)
    stack.enter_context(view)
    stack.callback(view.terminate)
    assert view.stdout and view.stdout.readline()
    return view.pid


def _cpu_seconds(pid: int | None) -> float:
    return sum(psutil.Process(pid).cpu_times()[:4]) if pid else 0
