"""A leased tree at a fixed path that serves one job after another: map items, gates, conflicts."""

import os
import re
import shutil
import stat
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from ramet import files
from ramet.errors import RametError
from ramet.git.links import admin_of
from ramet.git.runner import ANY_EXIT
from ramet.process.environment import with_git_config
from ramet.process.tracking import tagged
from ramet.project import Project
from ramet.setup.local_files import find_local_files
from ramet.worktrees import registry
from ramet.worktrees.changes import baseline
from ramet.worktrees.changes.committed import all_committed
from ramet.worktrees.changes.index import PLAIN_INDEX, Index
from ramet.worktrees.changes.inventory import Inventory, take_inventory
from ramet.worktrees.changes.touched import WorkerChanges
from ramet.worktrees.create import (
    Stage,
    Start,
    add_worktree,
    plan_worktree,
    provision,
    run_post_checkout,
)
from ramet.worktrees.environment import worktree_environment
from ramet.worktrees.in_use import lease_lock, process_in
from ramet.worktrees.leftovers import DISPOSABLE, JOB, job_name, remove_worker, save_leftovers
from ramet.worktrees.model import Worktree
from ramet.worktrees.pool.spares import tidy_soon
from ramet.worktrees.pool.switch import Files, Survey, UnfitTree
from ramet.worktrees.snapshots.apply import apply_manifest, read_manifest
from ramet.worktrees.snapshots.catalogue import Snapshot
from ramet.worktrees.snapshots.save import is_routine

_EXCLUDES = "ramet-excludes"
_TRACES = (
    *("ORIG_HEAD", "FETCH_HEAD", "AUTO_MERGE", "COMMIT_EDITMSG", "MERGE_RR"),
    *("logs/HEAD", "ramet-sandbox"),
)
# What rerere, fsmonitor and reftable keep in a git directory even when nothing is under way.
_FROM_SETTINGS = ("MERGE_RR", "fsmonitor", "reftable")
_SURVEY_SECONDS = 0.5


class Worker:
    """For one thread at a time. If its owner is killed, the next command saves and removes it."""

    def __init__(
        self,
        project: Project,
        name: str,
        commit: str,
        *,
        run: str | None = None,
        detach: bool = False,
        disposable: bool = False,
        local_files: tuple[Path, Sequence[str]] | None = None,
        install: Stage | None = None,
    ) -> None:
        """What jobs leave in a `disposable` worker, such as a gate's output, is never saved.

        `local_files` (a folder and paths in it) are provided, and then `install` runs, before the
        `post_create` hook.
        """
        self._install = install
        self._project = project
        self._task = DISPOSABLE if disposable else "work"
        self._sources = dict.fromkeys(local_files[1], local_files[0]) if local_files else {}
        self._provided: dict[str, tuple[int, int]] = {}
        """The inode and ctime of each file that came with the tree, and is no leftover."""
        self._reset_undoes_hook = False
        self._saved: tuple[Inventory, int] | None = None
        self._surveyed: tuple[Survey, set[str], float] | None = None
        self._tracked: dict[int, Index] = {}
        """The index at the baseline, under that baseline's stamp."""
        self._open = False
        self._add_worktree(name, commit, run, detach, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def head(self) -> str:
        seen = self._saved[0].head if self._saved else None
        return seen or self.worktree.git.head()

    def environment(self) -> dict[str, str]:
        self._saved = None
        if self._sources:
            excludes = str(self.worktree.git_dir / _EXCLUDES)
            return with_git_config(self._environment, {"core.excludesFile": excludes})
        return dict(self._environment)

    def provide(self, source: Path, paths: Sequence[str]) -> None:
        """Copy in files that jobs may read, and that `git add -A` skips under `environment()`."""
        self._sources |= dict.fromkeys(paths, source)
        self._copy_sources()

    def changed_paths(self) -> list[str] | None:
        """All that a commit in the middle of a job may have to add. None unless that is certain.

        An empty list means that there is nothing to commit. A journal can miss a write in a large
        tree, or one by a process that is still running.
        """
        worktree, fresh = self.worktree, baseline.load(self.worktree.git_dir)
        if not fresh or not self._changes.is_exact() or tagged(worktree.process_tag):
            return None
        if not (survey := self._survey()):
            return None
        tracked, touched = survey.tracked, survey.touched
        if done := all_committed(self._project.repo, worktree, fresh.commit, tracked, touched):
            new = (
                it for it in touched if not (it in done.tracked or done.tracked.has_directory(it))
            )
            return [it for it in new if os.path.lexists(worktree.path / it)]
        folders = tracked.directories.intersection(touched)
        folders = {it for it in folders if files.is_real_directory(worktree.path / it)}
        staged = worktree.git.staged_paths(fresh.commit, PLAIN_INDEX)
        return sorted({*touched, *staged} - folders) or None

    def save(self, name: str, *, keep_commits: bool) -> Snapshot | None:
        """Stop the job's processes and save what it left, if anything.

        Without `keep_commits`, the caller looks after the commits up to HEAD.
        """
        self._surveyed = None
        found, inspected_at, snapshot = save_leftovers(
            self._project, self.worktree, name, self._unchanged(), keep_commits, self._survey
        )
        if self._surveyed and self._changes.unscanned_since:
            found.looked_only_at = self._surveyed[0].touched
        self._saved = found, inspected_at
        return snapshot

    def start_job(self, name: str) -> None:
        """Name the snapshot that recovery makes if this process is killed during the job."""
        files.write_atomically(self.worktree.git_dir / JOB, name)

    def restore(self, snapshot: Snapshot) -> None:
        """Go on where an earlier job stopped: its HEAD, staged changes and files."""
        self.switch(snapshot.head or self.head())
        if snapshot.header["manifest"]:
            apply_manifest(self.worktree, read_manifest(self._project, snapshot.commit))

    def switch(self, commit: str) -> None:
        """Become equal to a fresh checkout of the commit; caches and provided files stay."""
        if not self._saved:
            self.save(job_name(self.worktree), keep_commits=True)
        (self.worktree.git_dir / JOB).unlink(missing_ok=True)
        if not self._reset(commit):
            former = self.worktree
            self.close()
            self._add_worktree(former.name, commit, former.run, former.detached, former.path)
        self._saved = None

    def close(self, *, tidy: bool = True) -> None:
        """Without `tidy`, the caller sees to it that the spare gets cleaned."""
        if self._open:
            self._open = False
            try:
                self._changes.forget()
                remove_worker(self._project, self.worktree, self._unchanged(), self._saved)
                if tidy:
                    tidy_soon(self._project)
            finally:
                self._lease.release()

    def _add_worktree(
        self, name: str, commit: str, run: str | None, detach: bool, path: Path | None
    ) -> None:
        project = self._project
        planned = plan_worktree(
            project, name, self._task, Start(commit, None, None), path=path, detach=detach
        )
        others = registry.recorded(project, ready_only=False)
        if (
            planned.path.exists()
            or any(other.name == name for other in others)
            or (planned.branch and project.repo.branch_tip(planned.branch))
        ):
            name = f"{name}-{planned.uid[:4]}"
            planned = plan_worktree(
                project, name, self._task, Start(commit, None, None), detach=detach
            )
        self._lease = lease_lock(project, planned)
        self._lease.acquire()
        try:
            self.worktree = add_worktree(project, planned._replace(kind="worker", run=run))
            self._changes = WorkerChanges.of(project, self.worktree)
            self._environment = worktree_environment(project, self.worktree)
            self._provision()
        except BaseException:
            self._lease.release()
            raise
        self._open = True

    def _provision(self) -> None:
        project, worktree = self._project, self.worktree
        local_files = find_local_files(project)
        self._provided = {}

        def before_hook(tree: Worktree) -> None:
            self._copy_sources()
            if self._install:
                self._install(tree)

        provision(project, worktree, local_files, install=before_hook)
        if project.settings.post_create:
            found = take_inventory(worktree, project.settings.caches)
            local_files = [*found.untracked, *found.precious]
            if self._task != DISPOSABLE:
                self._reset_undoes_hook = self._has_more_than({*found.caches, *local_files})
        self._note_provided(local_files)

    def _has_more_than(self, keep: set[str]) -> bool:
        """Whether a reset would also take away edits, build output or empty folders."""
        worktree, git_dir = self.worktree, self.worktree.git_dir
        if not (fresh := baseline.load(git_dir)):
            return False  # It is then never reset, but made anew.
        tree = Files(self._project, worktree.path, git_dir, git_dir, self._changes)
        tracked, touched, _ = tree.survey(fresh, keep)
        stays = {"", ".git", *keep, *tracked.directories, *tracked.gitlinks}
        stays.update(parent for path in keep for parent in files.parents(path))
        return any("__pycache__" not in path for path in set(touched) - stays)

    def _copy_sources(self) -> None:
        root = self.worktree.path
        copied: list[str] = []
        for path, source in self._sources.items():
            if os.path.lexists(source / path) and not os.path.lexists(root / path):
                (root / path).parent.mkdir(parents=True, exist_ok=True)
                if files.is_real_directory(source / path):
                    shutil.copytree(source / path, root / path, symlinks=True)
                else:
                    shutil.copy2(source / path, root / path, follow_symlinks=False)
                copied += files.walk(root, path.rstrip("/"))
        self._note_provided(copied)
        if self._sources:
            home = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
            own = self._project.repo.config.get("core.excludesfile", f"{home}/git/ignore")
            patterns = (
                "/" + re.sub(r"([][*?\\ ])", r"\\\1", it).replace("\n", "?") for it in self._sources
            )
            lines = [files.read(Path(os.path.expanduser(own))) or "", *patterns, ""]
            files.write_atomically(self.worktree.git_dir / _EXCLUDES, "\n".join(lines))

    def _note_provided(self, paths: list[str]) -> None:
        root = self.worktree.path
        if paths:
            baseline.stamp(root)  # Any later change then gets another ctime.
            for path in paths:
                if (found := files.lstat(root / path)) and not stat.S_ISDIR(found.st_mode):
                    self._provided[path] = found.st_ino, found.st_ctime_ns

    def _unchanged(self) -> set[str]:
        found = ((path, files.lstat(self.worktree.path / path)) for path in self._provided)
        return {
            path for path, it in found if it and (it.st_ino, it.st_ctime_ns) == self._provided[path]
        }

    def _survey(self) -> Survey | None:
        """What the job touched. One survey serves both the saving and the switch that follows."""
        git_dir, fresh = self.worktree.git_dir, baseline.load(self.worktree.git_dir)
        with suppress(RametError, OSError):
            if fresh:
                keep = {*fresh.caches, *self._unchanged()}
                tree = Files(self._project, self.worktree.path, git_dir, git_dir, self._changes)
                survey = tree.survey(fresh, keep, self._tracked.get(fresh.stamp))
                self._tracked = {fresh.stamp: survey.tracked}
                self._surveyed = survey, keep, time.monotonic()
                return survey
        return None

    def _reset(self, commit: str) -> bool:
        """Reuse the git directory too, if the job left nothing unusual in it."""
        assert self._saved
        project, worktree, (found, inspected_at) = self._project, self.worktree, self._saved
        git_dir, fresh = worktree.git_dir, baseline.load(worktree.git_dir)
        if (
            fresh is None
            or found.branch != worktree.branch
            or not _holds_only_traces(worktree)
            or admin_of(worktree.path) != git_dir
            or process_in(worktree.path)
        ):
            return False
        tree = Files(project, worktree.path, git_dir, git_dir, self._changes)
        kept = self._unchanged()
        # A gate must not pass on what an install script generated from another commit.
        installed = set() if self._task == DISPOSABLE else found.installed
        with suppress(UnfitTree, RametError, OSError):
            keep = {*found.caches, *kept, *installed}
            survey, spared, surveyed_at = self._surveyed or (None, None, 0)
            if not survey or spared != keep or time.monotonic() - surveyed_at > _SURVEY_SECONDS:
                survey = tree.survey(fresh, keep, self._tracked.get(fresh.stamp))
            if baseline.edits(worktree.path, set(survey.touched) - {"", *keep}, inspected_at):
                raise UnfitTree("it was edited after it was saved")
            # After a kill from here on, the tree is saved once more for nothing, which is safe.
            tree.reset(fresh, survey, commit, keep)
            if worktree.branch:
                ref = f"refs/heads/{worktree.branch}"
                project.repo.set_ref(ref, commit, expected=found.head or "")
            else:
                worktree.git.run("update-ref", "HEAD", commit, found.head or "")
            _delete_traces(worktree)
            caches = tree.surviving_caches(found.caches, commit)
            fresh = tree.mark_fresh(commit, caches, kept | installed)
            self._tracked = {fresh.stamp: survey.tracked}
            self.worktree = worktree._replace(head=commit, base_sha=commit)
            run_post_checkout(project, self.worktree)
            if self._reset_undoes_hook or self._unchanged() != self._provided.keys():
                self._provision_again(kept)
            return True
        self._saved = None
        return False

    def _provision_again(self, kept: Collection[str]) -> None:
        self._provision()
        self._note_provided(list(kept))


def _holds_only_traces(worktree: Worktree) -> bool:
    git_dir, names = worktree.git_dir, os.listdir(worktree.git_dir)
    usual = all(is_routine(git_dir, it) or it.startswith(_FROM_SETTINGS) for it in names)
    if not usual or "locked" in names or any(git_dir.glob("refs/*/*")):
        return False
    if "reftable" not in names:
        return True
    own = ("refs/bisect", "refs/worktree", "refs/rewritten", "*_HEAD", "*_REV", "*_AUTOSTASH")
    return worktree.git.refs("--include-root-refs", *own).keys() <= {*_TRACES}


def _delete_traces(worktree: Worktree) -> None:
    for trace in _TRACES:
        files.delete(worktree.git_dir / trace)
    if (worktree.git_dir / "reftable").exists():
        worktree.git.update_refs(["delete ORIG_HEAD", "delete AUTO_MERGE"])
        # Once HEAD's log is empty, git shows the branch's in its place.
        branch = [f"refs/heads/{worktree.branch}"] if worktree.branch else []
        worktree.git.run("reflog", "expire", "--expire=all", "HEAD", *branch, ok=ANY_EXIT)
