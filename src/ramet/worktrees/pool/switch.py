"""Bringing a tree's files to a commit, at the cost of what differs.

`git checkout` walks every tree object and index entry even for a one-file change, which takes
twice as long on a large repository as rewriting just the changed paths here.
"""

import os
import stat
import time
import zlib
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from ramet import files
from ramet.git.runner import Git, nul_joined
from ramet.project import Project
from ramet.worktrees.changes import baseline
from ramet.worktrees.changes.baseline import Baseline
from ramet.worktrees.changes.index import (
    GITLINK,
    PLAIN_INDEX,
    SMALL_INDEX_BYTES,
    Entry,
    Index,
    write_entries,
)
from ramet.worktrees.changes.inventory import ignored_among
from ramet.worktrees.changes.touched import Changes
from ramet.worktrees.ownership import foreign_folder

# Below this size, starting workers costs more than they save.
_PARALLEL_FROM_FILES = 2000
# Git compares every path that it is given with every entry of the index.
_MOST_RESTORED_FILES = 50
# The times of files come from a coarser clock.
_CLOCK_LAG_SECONDS = 0.05
_SHAPING_SETTINGS = (
    "core.autocrlf",
    "core.eol",
    "core.symlinks",
    "core.attributesfile",
    "filter.",
    "lfs.fetch",
)
_UMASK = os.umask(0o022)
os.umask(_UMASK)


class Survey(NamedTuple):
    tracked: Index
    """As at the baseline; `reset` brings it to the new one."""
    touched: list[str]
    """Every path that may differ from the baseline, parents first."""
    began: float


class Files:
    """Checked-out files with their index, whether or not git knows them as a worktree."""

    def __init__(
        self,
        project: Project,
        root: Path,
        folder: Path,
        git_dir: Path,
        changes: Changes | None = None,
    ) -> None:
        """`folder` holds the index and the baseline."""
        self.project = project
        self.root = root
        self.folder = folder
        self.index_file = folder / "index"
        variables = {"GIT_DIR": git_dir, "GIT_WORK_TREE": root, "GIT_INDEX_FILE": self.index_file}
        self.git = Git(root, {name: str(path) for name, path in variables.items()})
        self.changes = changes or Changes(project, root, folder)

    def check_out(self, commit: str) -> None:
        """Fill an empty directory."""
        self.git.run(
            "read-tree", "--reset", "-u", "--no-recurse-submodules", commit,
            config=self._checkout_config(),
        )  # fmt: skip

    def vouch_for_new_spare(self) -> None:
        """See `_vouch`. Nobody else knows the tree yet, so only the second must be waited out."""
        if (written := self.index_file.stat()).st_size > SMALL_INDEX_BYTES:
            time.sleep(min(1.1, max(0, int(written.st_mtime) + 1.1 - time.time())))
            _vouch(self.index_file, time.time())

    def vouch_for_checkout(self) -> None:
        """See `_vouch`. For a tree that was checked out cold, and perhaps not used since."""
        fresh, index = baseline.load(self.folder), files.lstat(self.folder / baseline.INDEX)
        if fresh and index and index.st_size > SMALL_INDEX_BYTES and index.st_nlink > 1:
            now, is_racy = time.time(), index.st_mtime > fresh.stamp / 1e9 - 1
            if is_racy and not self.changes.find(fresh, self.changes.tree.tracked())[1]:
                _vouch(self.folder / baseline.INDEX, now)  # It is the index's other name.

    def mark_fresh(
        self, commit: str, caches: Iterable[str] = (), provided: Iterable[str] = ()
    ) -> Baseline:
        top = os.listdir(self.root)
        fresh = Baseline(
            commit,
            baseline.stamp(self.root),
            baseline.clock(),
            stat.S_IMODE(self.root.stat().st_mode),
            fingerprint(self.project),
            list(caches),
            list(provided),
            baseline.top_directories(self.root),
        )
        fresh.save(self.folder, self.index_file)
        self.changes.advance(fresh, top)
        return fresh

    def differences(self, old: str, new: str) -> dict[str, Entry]:
        """The entries to write or remove. `old` is the baseline's commit."""
        if old == new:
            return {}
        changes = {it.path: Entry.of_change(it) for it in self.project.repo.changes(old, new)}
        # Other attributes can give an unchanged file other line ends, or another filter.
        scopes = tuple(
            path.removesuffix(".gitattributes")
            for path in changes
            if path.rpartition("/")[2] == ".gitattributes"
        )
        if scopes:
            index = self.changes.tree.tracked()
            return {it: index.entry(it) for it in index if it.startswith(scopes)} | changes
        return changes

    def write(self, fresh: Baseline, changes: dict[str, Entry], commit: str) -> None:
        """Apply the changes, which lead from the baseline to the commit, to disk and index."""
        self._write(changes, commit)
        self.changes.rewrote(fresh, [path for path, it in changes.items() if it.mode != "0"])

    def _write(self, changes: dict[str, Entry], commit: str) -> None:
        written = [entry for entry in changes.values() if entry.mode != "0"]
        removed = [entry for entry in changes.values() if entry.mode == "0"]
        for path in changes:
            if files.has_real_parents(self.root, path):
                files.delete(self.root / path)
        for entry in removed:
            files.remove_empty_parents(self.root, entry.path)
        if self._can_restore(changes):  # One write of the index, where the way below takes two.
            self.git.run(
                "restore", f"--source={commit}", "--staged", "--worktree", "--pathspec-file-nul",
                "--pathspec-from-file=-", "--no-recurse-submodules",
                stdin=nul_joined(changes), config=PLAIN_INDEX | {"core.preloadIndex": "false"},
            )  # fmt: skip
            return
        if changes:
            write_entries(self.git, [*removed, *written])
        if written:
            self.git.run(
                "checkout-index", "--force", "--index", "-z", "--stdin",
                stdin=nul_joined(entry.path for entry in written), config=self._checkout_config(),
            )  # fmt: skip

    def survey(self, fresh: Baseline, keep: Collection[str], known: Index | None = None) -> Survey:
        """`known` is the baseline's index, if the caller still has it."""
        index, began = known or self.changes.tree.tracked(), time.time()
        directories, changed = self.changes.find(fresh, index)
        # With the untracked folders around them, since a change in those shows nowhere else.
        given = {index.topmost_unknown(it) for it in (*fresh.provided, *fresh.caches)} - {""}
        tops = (*changed, *index.gitlinks, *index.unknown_paths(self.root, directories), *given)
        inside = (
            path
            for top in tops
            if files.has_real_parents(self.root, top)
            for path in files.walk(self.root, top, keep.__contains__)
        )
        return Survey(index, sorted({*directories, *changed, *inside}), began)

    def reset(self, fresh: Baseline, survey: Survey, commit: str, keep: Collection[str]) -> None:
        """Undo all that happened since the baseline, apart from `keep`, and go to the commit.

        The caller has saved what is worth saving.
        """
        if foreign := foreign_folder(self.root, [*survey.touched, *keep]):
            raise UnfitTree(f"{foreign} belongs to another user")
        differences = self.differences(fresh.commit, commit)
        if self.changes.overlooked(differences.keys() - survey.touched):
            raise UnfitTree("an edit has yet to be saved")
        baseline.forget(self.folder)
        files.share(self.folder / baseline.INDEX, self.index_file)
        if self.changes.is_exact():
            _vouch(self.index_file, survey.began)  # What the survey found is rewritten below.
        index, rewrite = survey.tracked, {}
        holders = {parent for path in keep for parent in files.parents(path)}
        for path in survey.touched:
            place = self.root / path
            if path in index:
                rewrite[path] = index.entry(path)
            elif path in keep or not files.has_real_parents(self.root, path):
                continue
            elif (path in index.directories or path in holders) and files.is_real_directory(place):
                if stat.S_IMODE(place.stat().st_mode) != fresh.directory_mode:
                    place.chmod(fresh.directory_mode)
            else:
                files.delete(place)
        changes = rewrite | differences
        self.write(fresh, changes, commit)
        index.follow(changes.values())

    def surviving_caches(self, caches: list[str], commit: str) -> list[str]:
        """Delete the caches for which a checkout of the commit has no place or no ignore rule."""
        present = [path for path in caches if files.is_real_directory(self.root / path)]
        if not present:
            return []
        places = [it for path in present for it in (path.rpartition("/")[0], path)]
        kinds = self.project.repo.object_types([f"{commit}:{it}" for it in places])
        ignored = ignored_among(self.git, [], present)
        kept = []
        for path, parent_kind, kind in zip(present, kinds[::2], kinds[1::2], strict=True):
            if kind == "tree":
                raise UnfitTree(f"{path} is tracked now")
            if parent_kind == "tree" and path in ignored:
                kept.append(path)
            else:
                files.delete(self.root / path)
                files.remove_empty_parents(self.root, path)
        return kept

    def _can_restore(self, changes: dict[str, Entry]) -> bool:
        """`git restore` would run the hook, and mistake a rename of case for two files."""
        return (
            0 < len(changes) <= _MOST_RESTORED_FILES
            and not any(entry.mode in ("0", GITLINK) for entry in changes.values())
            and not self.project.repo.may_have_hook("post-checkout")
        )

    def _checkout_config(self) -> dict[str, str]:
        if "checkout.workers" in self.project.repo.config:
            return PLAIN_INDEX
        return PLAIN_INDEX | {
            "checkout.workers": str(min(os.cpu_count() or 1, 8)),
            "checkout.thresholdForParallelism": str(_PARALLEL_FROM_FILES),
        }


class UnfitTree(Exception):
    """The tree cannot be made equal to a fresh checkout."""


def _vouch(index: Path, unchanged_at: float) -> None:
    """Spare git the rereading of the files that were written in the same second as the index.

    Git does that at every look, because an edit within that second need not change the times that
    it compares. If they were still unchanged after that second, the index may have a later time.
    """
    if index.stat().st_mtime < int(unchanged_at - _CLOCK_LAG_SECONDS):
        os.utime(index)


def fingerprint(project: Project) -> str:
    """Changes when the same commit would check out to other bytes."""
    config = project.repo.config
    settings = sorted(item for item in config.items() if item[0].startswith(_SHAPING_SETTINGS))
    home = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    own = os.path.expanduser(config.get("core.attributesfile", f"{home}/git/attributes"))
    attributes = [files.read(it) for it in (project.repo.common_dir / "info/attributes", Path(own))]
    shaping = [settings, attributes, _UMASK, os.environ.get("GIT_LFS_SKIP_SMUDGE")]
    return f"{zlib.crc32(ascii(shaping).encode()):08x}"
