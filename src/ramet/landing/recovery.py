"""The record of a branch's move, by a landing or a sync, and settling a move that was interrupted.

Whoever finds a record left over settles it: the move is finished if the index was written, and
taken back otherwise. The stamps show which files git reached. The user's later edits are kept.

Every command checks for such records, so this module imports none of the rest of landing.
"""

import json
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ramet import platform
from ramet.errors import GitError, RametError, WorktreeConflict
from ramet.files import is_real_directory, lstat, remove_empty_parents
from ramet.git.changes import LINK, SUBMODULE, Change, changes_between
from ramet.git.runner import ANY_EXIT, Git, GitResult, nul_joined
from ramet.process.environment import PROCESS_TAG, with_git_config
from ramet.project import Project
from ramet.store.locks import FileLock

# File times come from a coarser clock than ours.
_CLOCK_SLACK_SECONDS = 2.0
_DISK_BLOCK = 512
LEFT_THE_BRANCH = "ramet-wants-the-target-checked-out"


def queue_lock(project: Project, target_ref: str) -> FileLock:
    from hashlib import sha256

    return project.store.lock(f"landing-{sha256(os.fsencode(target_ref)).hexdigest()[:24]}")


def recover_landings(project: Project) -> None:
    """Settle the moves whose Ramet was killed."""
    for (target_ref,) in project.store.query("SELECT target FROM advances"):
        with queue_lock(project, target_ref).held(timeout=0) as ours:
            try:
                if ours:
                    recover_target(project, target_ref)
            except WorktreeConflict as error:
                project.notify(f"{error.message} {error.hint}")


def recover_target(project: Project, target_ref: str) -> None:
    """Settle the target's unfinished move, if it has one. The caller holds the queue's lock."""
    for row in project.store.query("SELECT * FROM advances WHERE target = ?", (target_ref,)):
        if row["process"] != PROCESS_TAG:
            from ramet.process.tracking import wait_for_tagged

            wait_for_tagged(row["process"])
        record = Advance(project, target_ref, row["started_at"], Plan.from_json(row["plan"]))
        try:
            if record.drop_dead_locks() or not record.is_halfway():
                record.settle()
                continue
        except (RametError, OSError) as error:
            record.warn(str(error))
            record.carried = None  # Its pin stays, since it may be the only copy.
            record.forget()  # Or it would block this branch for ever.
            continue
        raise WorktreeConflict(
            f"A landing stopped halfway in {record.checkout}, where git is still running.",
            "Close that git, or its pager. The next Ramet command then repairs the checkout.",
        )


class FileStamp(NamedTuple):
    inode: int
    size: int
    changed_ns: int


class Carried(NamedTuple):
    """The trees of a worktree's index and files, before and after a sync that merges into them."""

    staged: str
    new_staged: str
    files: str
    new_files: str
    assumed: Sequence[str] = ()
    """The paths marked assume-unchanged. Git drops that flag from an entry that changes."""

    @staticmethod
    def pin(branch_ref: str) -> str:
        return f"refs/ramet/carried/{branch_ref.removeprefix('refs/heads/')}"


class Plan(NamedTuple):
    """What recovery needs to know about a move. It is stored as JSON in `advances.plan`."""

    old: str
    new: str
    checkout: str | None
    stamps: dict[str, FileStamp | None]
    """How each file that is about to change looked before; None if it did not exist."""
    carried: Carried | None = None

    @classmethod
    def from_json(cls, text: str) -> "Plan":
        stored = json.loads(text)
        stamps = {path: it and FileStamp(*it) for path, it in stored["stamps"].items()}
        carried = Carried(*stored["carried"]) if stored.get("carried") else None
        return cls(stored["old"], stored["new"], stored["checkout"], stamps, carried)


class Advance:
    """A recorded move of a branch."""

    def __init__(self, project: Project, ref: str, started_at: float, plan: Plan) -> None:
        self.project, self.ref, self.started_at = project, ref, started_at
        self.old, self.new, self.checkout, self.stamps, self.carried = plan

    @classmethod
    def begin(
        cls, project: Project, ref: str, old: str, new: str, checkout: Path | None,
        changes: list[Change] | None = None, carried: Carried | None = None,
    ) -> "Advance":  # fmt: skip
        """`changes` are those that the files will get, if they are known."""
        stamps = {}
        if checkout:
            changes = changes_between(project.repo.git, old, new) if changes is None else changes
            stamps = {change.path: _stamp(checkout / change.path) for change in changes}
        place = str(checkout) if checkout else None
        now, plan = time.time(), Plan(old, new, place, stamps, carried)
        project.store.execute(
            "INSERT OR REPLACE INTO advances VALUES (?, ?, ?, ?)",
            (ref, PROCESS_TAG, now, json.dumps(plan._asdict())),
        )
        return cls(project, ref, now, plan)

    def is_at_start(self) -> bool:
        """Whether the checkout is on the branch, and the branch has not moved."""
        return self._is_at(self.old)

    def is_halfway(self) -> bool:
        return self.is_at_start() and any(map(self._touched, self.stamps))

    def fast_forward(self, why: str) -> GitResult:
        """Unless the checkout is on the branch, this fails at once and names `LEFT_THE_BRANCH`."""
        # Git has no such check, so only this branch is given a merge strategy that exists.
        config = self.project.repo.config
        options = {key: "" for key in config if key.endswith(".mergeoptions")}
        options[f"branch.{self.ref.removeprefix('refs/heads/')}.mergeoptions"] = "--strategy=ort"
        options["pull.twohead"] = LEFT_THE_BRANCH
        count = {"GIT_CONFIG_COUNT": os.environ.get("GIT_CONFIG_COUNT", "0")}
        # Each option overrides a setting that would stash, squash or make a commit.
        done = self._git.with_env(**with_git_config(count, options), GIT_REFLOG_ACTION=why).run(
            "merge", "--ff-only", "--no-overwrite-ignore", "--no-autostash", "--no-stat", self.new,
            ok=ANY_EXIT,
            finish=True,
        )  # fmt: skip
        # On a branch that has the commit already, git succeeds before it looks at the strategy.
        if done.stdout.startswith(b"Already up to date"):
            return done._replace(exit_code=1, stderr=LEFT_THE_BRANCH)
        return done

    def settle(self) -> None:
        """Finish the move or take it back, then delete its record."""
        if self.carried and self.is_at_start():
            self._take_back_carried(self.carried)
        elif self.carried and self._is_at(self.new):
            self.apply_sparse_patterns(self.carried.new_staged)
        elif self.is_halfway():
            index_is_new = not self.stamps.keys() & self._git.staged_paths(self.new)
            if not (index_is_new and self.fast_forward("ramet: finish a landing").ok):
                self._take_back_plain(index_is_new)
        self.forget()

    def move_index(self, old: str, new: str) -> None:
        """For a move that carries edits, and back again."""
        assert self.carried
        git = self._git
        git.run("read-tree", "-i", "-m", old, new, finish=True)
        # Without its flag, a hidden edit would be committed.
        if assumed := [path for path in self.carried.assumed if os.path.lexists(git.cwd / path)]:
            flag = ("--assume-unchanged", "-z", "--stdin")
            git.run("update-index", *flag, stdin=nul_joined(assumed), ok=ANY_EXIT)
        git.run("update-index", "-q", "--refresh", ok=ANY_EXIT)

    def apply_sparse_patterns(self, tree: str) -> None:
        """Git ignores them when it moves the index alone."""
        if (self._git.git_dir() / "info/sparse-checkout").exists():
            merge = ("read-tree", "-m", "-u", "--no-recurse-submodules", tree, tree)
            self._git.run(*merge, ok=ANY_EXIT, finish=True)

    def forget(self) -> None:
        self.project.store.execute("DELETE FROM advances WHERE target = ?", (self.ref,))
        if self.carried:
            self.project.repo.delete_ref(Carried.pin(self.ref))

    def warn(self, cause: str) -> None:
        self.project.notify(
            f"A landing stopped halfway in {self.checkout}, and could not be taken back: {cause}\n"
            f"Check `git status` there. The landing's commit is {self.new}."
            + f" Your uncommitted work is in {Carried.pin(self.ref)}^."
            * bool(self.carried)
        )

    def drop_dead_locks(self) -> bool:
        """Remove the lock files of a git that was killed. False if a live git could own one."""
        common_dir = git_dir = self.project.repo.common_dir
        if self._has_checkout():
            git_dir = self._git.git_dir()
        own = ("index", "HEAD", "ORIG_HEAD") if self.checkout else ("HEAD",)
        locks = [common_dir / f"{self.ref}.lock", *(git_dir / f"{name}.lock" for name in own)]
        place = Path(self.checkout or self.project.repo.root)
        since = self.started_at - _CLOCK_SLACK_SECONDS
        recent = [lock for lock in locks if (status := lstat(lock)) and status.st_mtime >= since]
        if recent and _git_runs_in(place):
            return False
        for lock in recent:
            lock.unlink(missing_ok=True)
        return True

    @property
    def _git(self) -> Git:
        assert self.checkout
        return Git.at_root(Path(self.checkout))

    def _has_checkout(self) -> bool:
        return self.checkout is not None and Path(self.checkout, ".git").exists()

    def _is_at(self, commit: str) -> bool:
        return self._has_checkout() and self._git.head_and_ref() == (commit, self.ref)

    def _touched(self, path: str) -> bool:
        return _stamp(self._git.cwd / path) != self.stamps[path]

    def _take_back_plain(self, index_is_new: bool) -> None:
        git = self._git
        if index_is_new:
            # The index goes first, so that a second try does not finish what is half taken back.
            git.run("read-tree", "-i", "-m", self.new, self.old, finish=True)
        self._take_back(git, changes_between(git, self.old, self.new))
        self.apply_sparse_patterns(self.old)

    def _take_back_carried(self, carried: Carried) -> None:
        git = self._git
        with git.temporary_index() as (before, _):
            before.run("read-tree", carried.files, config={"core.splitIndex": "false"})
            self._take_back(before, changes_between(git, carried.files, carried.new_files))
        self.move_index(carried.new_staged, carried.staged)

    def _take_back(self, index: Git, changes: list[Change]) -> None:
        """Put the index's files back. One that git did not write is the user's, and stays."""
        top = self._git.cwd
        written = [it for it in changes if self._touched(it.path) and self._git_wrote(it)]
        for change in written:
            if change.status == "A" and _stamp(top / change.path):
                (top / change.path).unlink()
        for change in changes:
            if change.status == "A":
                remove_empty_parents(top, change.path)
        # A directory with files in it has since been filled by somebody else.
        paths = [
            it.path for it in written if it.status != "A" and not is_real_directory(top / it.path)
        ]
        undone = index.run(
            "checkout-index", "--force", "--index", "-z", "--stdin",
            stdin=nul_joined(paths), ok=ANY_EXIT, finish=True,
        )  # fmt: skip
        if not undone.ok:
            raise GitError(undone.stderr, "Fix what git reports. The next command tries again.")

    def _git_wrote(self, change: Change) -> bool:
        """Whether the file is gone, or holds all or the start of what git was to write."""
        file = self._git.cwd / change.path
        if SUBMODULE in (change.old_mode, change.mode):
            return False
        if _stamp(file) is None:
            return True
        if file.is_symlink():
            target = os.fsencode(os.readlink(file))
            return change.mode == LINK and target == self._blob("blob", change.blob)
        held, as_file = file.read_bytes(), ("--filters", f"--path={change.path}")
        blobs = [change.blob] if change.status != "D" and change.mode != LINK else []
        # A full disk may have cut off an earlier try at putting the old file back.
        if change.status != "A" and len(held) % _DISK_BLOCK == 0:
            blobs.append(change.old_blob)
        return any(self._blob(*as_file, blob).startswith(held) for blob in blobs)

    def _blob(self, *arguments: str) -> bytes:
        return self._git.run("cat-file", *arguments, ok=ANY_EXIT).stdout


def _stamp(path: Path) -> FileStamp | None:
    """None unless a file or a link is there."""
    status = lstat(path)
    if not status or is_real_directory(path):
        return None
    return FileStamp(status.st_ino, status.st_size, status.st_ctime_ns)


def _git_runs_in(place: Path) -> bool:
    from ramet.process.tracking import occupants

    for pid in occupants(place):
        # An editor's file watcher, or the `cat-file --batch` that it keeps, takes no lock.
        idle = {"fsmonitor--daemon", "cat-file"} & set(platform.arguments(pid))
        if platform.program_name(pid) == "git" and not idle:
            return True
    return False
