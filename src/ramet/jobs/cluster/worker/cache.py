"""A machine's copy of one user's repository. Its worker processes and threads all share it.

Only what has passed its checks gets a ref, so the refs say what the copy holds whole.
"""

import os
import socket
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ramet import files
from ramet.errors import RametError
from ramet.git.runner import ANY_EXIT, Git
from ramet.jobs.cluster.bundles import take_bundle
from ramet.jobs.cluster.protocol import RepositoryInfo
from ramet.jobs.cluster.worker.channel import Channel, Disconnected
from ramet.project import Project
from ramet.store.locks import FileLock
from ramet.worktrees.names import slug
from ramet.worktrees.recovery import recover
from ramet.worktrees.snapshots.catalogue import delete_snapshot, list_snapshots

_RECEIVED = "refs/ramet/received/"
_KEPT_REFS = 40
_KEPT_SECONDS = 30 * 86400
_USED = "last-used"


def cache_root() -> Path:
    """Machines may share a home folder, but SQLite and process ids do not work across them."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    root = caches / "ramet/cluster" / slug(socket.gethostname())
    root.mkdir(parents=True, exist_ok=True, mode=0o700)
    return root


class Cache:
    def __init__(self, info: RepositoryInfo, channel: Channel) -> None:
        self.folder = cache_root() / info.name
        self._info = info
        self.folder.mkdir(exist_ok=True)
        (self.folder / _USED).touch()
        git_dir = self.folder / "repository.git"
        with self._locked(channel):
            if not git_dir.exists():
                _create(git_dir, info)
            _configure(git_dir, info)
            self.project = Project(git_dir)
        tidy(self.project)
        _drop_unused_copies()

    def mirror_refs(self, channel: Channel, scratch: Path) -> None:
        """Steps may compare with the target branch, or take a version from the tags."""
        repo = self.project.repo
        with self._locked(channel):
            present = repo.refs()
            changed = {ref: it for ref, it in self._info.refs.items() if present.get(ref) != it}
            if wants := set(changed.values()) - set(present.values()):
                self._fetch(channel, scratch, wants, self._received())
            stale = list(repo.refs("--sort=-committerdate", _RECEIVED))[_KEPT_REFS:]
            stale = [ref for ref in stale if ref not in self._info.refs]
            # `release/1` cannot be made while an earlier run's `release` is there.
            taken = {parent for ref in changed for parent in files.parents(ref)}
            stale += (it for it in present if it in taken or changed.keys() & files.parents(it))
            repo.git.update_refs(f"delete {ref}" for ref in stale)
            repo.git.update_refs(f"update {ref} {oid}" for ref, oid in changed.items())

    def obtain(
        self, channel: Channel, scratch: Path, run: str, commit: str, own: str | None
    ) -> None:
        """Get the commit, if it is missing. `own` is one that the caller's worktree stands at."""
        (self.folder / _USED).touch()
        git = self.project.repo.git
        with self._locked(channel):
            haves = self._received()
            if commit in haves:
                return
            beyond = git.run("rev-list", "-n1", commit, "--not", *haves, "--", ok=ANY_EXIT)
            if beyond.stdout or not beyond.ok:
                self._fetch(channel, scratch, [commit], haves | {own} if own else haves)
                git.update_refs([f"update {_RECEIVED}{run} {commit}"])

    def _received(self) -> set[str]:
        return set(self.project.repo.refs(_RECEIVED).values())

    def _fetch(
        self, channel: Channel, scratch: Path, wants: Collection[str], haves: set[str]
    ) -> None:
        bundle = scratch / "incoming.bundle"
        channel.download(channel.ask("bundle", list(wants), list(haves)), bundle)
        take_bundle(self.project.repo, bundle, wants, haves)
        bundle.unlink()

    @contextmanager
    def _locked(self, channel: Channel) -> Iterator[None]:
        """While one worker fetches, the others wait, and then find that they lack nothing."""
        lock = FileLock(self.folder / "lock")
        while not lock.acquire(0.2):
            if channel.cancel.is_set():
                raise Disconnected
        try:
            yield
        finally:
            lock.release()


def runner_folder(project: Project, name: str) -> Path:
    """For one process's share of a run. It is deleted as soon as `runner_lock` is free."""
    return project.state_dir / "sites" / name


def runner_lock(project: Project, name: str) -> FileLock:
    return project.store.lock(f"site-{name}")


def tidy(project: Project) -> None:
    """Stop the steps of killed workers, and delete the files that were sent to those."""
    recover(project)
    for folder in runner_folder(project, "").glob("*"):
        if not runner_lock(project, folder.name).is_held():
            files.delete(folder)
    for snapshot in list_snapshots(project):
        if snapshot.created_at < time.time() - _KEPT_SECONDS:
            delete_snapshot(project, snapshot)


def _create(git_dir: Path, info: RepositoryInfo) -> None:
    draft = git_dir.with_suffix(".draft")
    files.delete(draft)
    Git(git_dir.parent).run(
        "init", "--quiet", "--bare", "--template=", f"--object-format={info.object_format}", draft
    )
    (draft / "info").mkdir(exist_ok=True)
    Git(draft).run("config", "--file", draft / "config", "include.path", "origin.config")
    draft.rename(git_dir)


def _configure(git_dir: Path, info: RepositoryInfo) -> None:
    lines = []
    for key, value in info.config.items():
        section, _, name = key.partition(".")
        quoted = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
        lines.append(f'[{section}] {name} = "{quoted}"')
    for path, text in {**info.files, "origin.config": "\n".join(lines)}.items():
        if files.read(git_dir / path) != text:
            files.write_atomically(git_dir / path, f"{text}\n")


def _drop_unused_copies() -> None:
    root = cache_root()
    with suppress(OSError):  # Another worker is at it.
        for mark in root.glob(f"*/{_USED}"):
            if mark.stat().st_mtime < time.time() - _KEPT_SECONDS:
                mark.parent.rename(root / f"{os.urandom(8).hex()}.expired")
        for folder in root.glob("*.expired"):
            files.delete(folder)


def _tidy_after(git_dir: str, runner: str) -> None:
    """In a process of its own, since a worker that is killed cannot stop its steps."""
    with suppress(RametError, OSError):
        project = Project(git_dir)
        with runner_lock(project, runner).held():
            pass
        if runner_folder(project, runner).exists():
            time.sleep(0.2)  # A dying process drops its locks one by one.
            tidy(project)
        project.repo.git.run("gc", "--auto", "--quiet")  # Steps never set it off.


if __name__ == "__main__":
    _tidy_after(*sys.argv[1:])
