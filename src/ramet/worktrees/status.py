"""What a worktree holds, compared with its target. Looking never writes its index."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ramet import files
from ramet.errors import RametError
from ramet.git.merging import FIXED_DATES
from ramet.git.patches import patch_between
from ramet.git.runner import nul_joined
from ramet.process.threads import map_in_parallel
from ramet.project import Project
from ramet.worktrees import registry
from ramet.worktrees.changes.glance import Glance
from ramet.worktrees.changes.index import PLAIN_INDEX
from ramet.worktrees.changes.inventory import Inventory, take_inventory
from ramet.worktrees.changes.touched import Changes, noted_in
from ramet.worktrees.collected import with_collected
from ramet.worktrees.install_state import failed_installs
from ramet.worktrees.merged import Upstream, is_merged_elsewhere, upstream_ahead, was_landed
from ramet.worktrees.model import Worktree, anchored_git, timestamp
from ramet.worktrees.own_work import Unrelated, Work, origin_of
from ramet.worktrees.stacks import final_target

# As for git, a file is binary if it is larger than this, or if it has a NUL near its start.
_LARGEST_TEXT, _SNIFFED = 512 << 20, 8000


class Status(NamedTuple):
    staged: Sequence[str] = ()
    modified: Sequence[str] = ()
    untracked: Sequence[str] = ()
    ahead: int = 0
    behind: int = 0
    insertions: int = 0
    deletions: int = 0
    merged: bool = False
    """False for a worktree that has made no commit yet."""
    conflicts: Sequence[str] = ()
    """The files in which it would conflict with its target."""
    operation: str | None = None
    error: str | None = None
    """Why the worktree could not be read."""
    failed_installs: Sequence[str] = ()
    active_at: float = 0.0
    """When it was last committed to or edited. Its age counts from then."""
    upstream: str | None = None
    """The target's fetched upstream, if the target is behind it."""
    target_behind: int = 0
    files: int = 0
    """How many differ, binary ones included."""

    @property
    def dirty(self) -> bool:
        return bool(self.staged or self.modified or self.untracked)

    def to_dict(self) -> dict[str, Any]:
        active_at = timestamp(self.active_at) if self.active_at else None
        return {"dirty": self.dirty, **self._asdict(), "active_at": active_at}


class _Targets:
    """Asks git about each target once, however many worktrees share it."""

    def __init__(self, project: Project) -> None:
        self._project, self._lock = project, threading.Lock()
        self._known: dict[str | None, tuple[str | None, Upstream | None]] = {None: (None, None)}

    def state_of(self, target: str | None) -> tuple[str | None, Upstream | None]:
        """Its tip, and its fetched upstream if that is ahead."""
        with self._lock:
            if target is not None and target not in self._known:
                tip = self._project.repo.branch_tip(target)
                upstream = upstream_ahead(self._project, target, tip) if tip else None
                self._known[target] = tip, upstream
            return self._known[target]


def statuses(project: Project, worktrees: Sequence[Worktree]) -> list[Status]:
    """For display, since it goes by the journal. One unreadable worktree does not fail the rest."""
    answers = noted_in(project, [Changes.of(project, it) for it in worktrees])
    noted, targets = dict(zip(worktrees, answers, strict=True)), _Targets(project)

    def look(worktree: Worktree) -> Status:
        try:
            return _status(project, worktree, noted[worktree], targets)
        except (RametError, OSError) as error:
            return Status(error=worktree.prunable_reason or str(error))

    return map_in_parallel(look, worktrees)


def worktree_status(project: Project, worktree: Worktree) -> Status:
    """By a full scan."""
    return _status(project, worktree, None, _Targets(project))


def _status(
    project: Project, worktree: Worktree, noted: list[str] | None, targets: _Targets
) -> Status:
    registry.require_present(worktree)
    glance = Glance(project, worktree, noted)
    found = glance.found
    status = Status(
        sorted({entry.path for entry in found.staged}),
        sorted([*found.modified, *found.deleted]),
        sorted(found.untracked),
        operation=found.operation,
        failed_installs=failed_installs(project, worktree),
        active_at=_last_activity(worktree, found),
    )
    if found.head is None:
        return status
    tip, upstream = targets.state_of(worktree.target)
    try:
        origin = origin_of(project, worktree)
        work = Work(project, origin, found.head, tip or worktree.base_sha or found.head)
    except Unrelated:
        counts = _count_changes(worktree, found, found.head)
        ahead = project.repo.git.count_commits(found.head)
        return status._replace(ahead=ahead, **counts)
    if worktree.target and not tip:  # The branch is gone, but its upstream may hold the work.
        upstream = upstream_ahead(project, worktree.target, work.tip)
    return _compared(project, worktree, glance, work, upstream, status)


def _compared(
    project: Project,
    worktree: Worktree,
    glance: Glance,
    work: Work,
    upstream: Upstream | None,
    status: Status,
) -> Status:
    target, head, found = worktree.target, work.head, glance.found
    merged = False
    at_rest = not found.operation and worktree.own_branch in (None, found.branch)
    if target and at_rest and (work.ahead or _made_commits(project, worktree, work)):
        merged = work.is_held() or is_merged_elsewhere(project, head, target, work.origin, upstream)
    conflicts: set[str] = set()
    if (status.dirty or (work.commits and not merged)) and (
        work.behind or work.foreign or upstream
    ):
        content = _glanced_commit(project, worktree, glance)
        conflicts.update(work.merge(content).conflicts)
        if upstream and project.repo.merge_base(upstream.tip, head):
            conflicts.update(
                Work(project, work.origin, head, upstream.tip).merge(content).conflicts
            )
    return status._replace(
        ahead=work.ahead,
        behind=work.behind,
        merged=merged,
        conflicts=sorted(conflicts),
        upstream=upstream.name if upstream else None,
        target_behind=upstream.ahead if upstream else 0,
        **glance.derive(f"counts {work.base}", lambda: _count_changes(worktree, found, work.base)),
    )


def own_work(project: Project, worktree: Worktree, head: str, into: str | None = None) -> Work:
    """As against its target, or without one, the commit where it began."""
    target = into or worktree.target
    tip = project.repo.branch_tip(target) if target else None
    return Work(project, origin_of(project, worktree, into), head, tip or worktree.base_sha or head)


def worktree_diff(
    project: Project, worktree: Worktree, stat: bool = False, *, colour: bool = False
) -> bytes:
    return patch_between(project.repo.git, *change_of(project, worktree), stat=stat, colour=colour)


def change_of(project: Project, worktree: Worktree) -> tuple[str, str]:
    """What the target would gain, with uncommitted work and what a map has collected so far."""
    work = with_collected(project, worktree, *working_state(project, worktree))
    return change_to_land(project, worktree, *work)


def change_to_land(
    project: Project, worktree: Worktree, head: str, content: str
) -> tuple[str, str]:
    """The target before and after the landing. Work that conflicts is shown against its base."""
    try:
        work = own_work(project, worktree, head, final_target(project, worktree))
        merged = work.merge(content)
        return (work.tip, merged.tree) if merged.clean else (work.base, content)
    except Unrelated:
        return worktree.base_sha or head, content


def working_state(project: Project, worktree: Worktree) -> tuple[str, str]:
    """HEAD and `working_commit`, as of one moment."""
    registry.require_present(worktree)
    found = take_inventory(worktree, project.settings.caches)
    content = _commit_of(project, worktree, found)
    return found.head or content, content


def working_commit(project: Project, worktree: Worktree) -> str:
    """HEAD if the worktree is clean, or else a commit of its files that no ref points to."""
    return working_state(project, worktree)[1]


def commit_to_show(project: Project, worktree: Worktree) -> str:
    """`working_commit` by the journal, which is enough for display."""
    registry.require_present(worktree)
    glance = Glance(project, worktree, Changes.of(project, worktree).noted())
    return _glanced_commit(project, worktree, glance)


def _glanced_commit(project: Project, worktree: Worktree, glance: Glance) -> str:
    if glance.found.head and not glance.found.uncommitted:
        return glance.found.head
    # No ref points to it, so git may have collected it.
    return glance.derive(
        "commit", lambda: _commit_of(project, worktree, glance.found), still=project.repo.resolve
    )


def _last_activity(worktree: Worktree, found: Inventory) -> float:
    # Not the index, which an editor's `git status` rewrites. A deletion shows in its folder.
    traces = [worktree.git_dir / name for name in ("HEAD", "logs/HEAD", "reftable")]
    folders = {path.rpartition("/")[0] for path in found.deleted}
    traces += (worktree.path / it for it in (*found.uncommitted, *found.precious, *folders))
    return max([worktree.created_at, *(it.st_mtime for it in map(files.lstat, traces) if it)])


def _made_commits(project: Project, worktree: Worktree, work: Work) -> bool:
    """Tells a merged worktree from a new one that has only been fast-forwarded to its target."""
    if work.head == worktree.base_sha:
        return False
    return bool(work.origin.own) or was_landed(project, work.head, worktree.target)


def _addable(worktree: Worktree, found: Inventory) -> list[str]:
    """Untracked files, apart from those of nested repositories and links to dependencies."""
    nested = {path.partition("/.git")[0] for path in found.untracked if "/.git/" in f"{path}/"}
    paths = [path for path in found.untracked if nested.isdisjoint(files.parents(path))]
    if links := [path for path in paths if (worktree.path / path).is_symlink()]:
        from ramet.git.commit import replacing_ignored_directories

        left_out = replacing_ignored_directories(worktree.git, links)
        return [path for path in paths if path not in left_out]
    return paths


def _commit_of(project: Project, worktree: Worktree, found: Inventory) -> str:
    if found.head and not found.uncommitted:
        return found.head
    changed = [*found.deleted, *found.modified]
    with anchored_git(worktree.path, worktree.git_dir).temporary_index() as (git, index):

        def update(paths: list[str], *options: str) -> None:
            if paths:
                stdin = nul_joined(paths)
                git.run("update-index", *options, "-z", "--stdin", stdin=stdin, config=PLAIN_INDEX)

        if found.unpopulated:
            git.run("read-tree", "HEAD", config=PLAIN_INDEX)
        elif (worktree.git_dir / "index").exists():
            files.share(worktree.git_dir / "index", index)
        update(found.assume_unchanged, "--no-assume-unchanged")
        update(sorted(set(found.skip_worktree) & set(changed)), "--no-skip-worktree")
        update(found.deleted, "--force-remove")
        update([*found.modified, *_addable(worktree, found)], "--add", "--remove", "--replace")
        tree = git.run("write-tree", config=PLAIN_INDEX).text
    parents = [found.head] if found.head else []
    return project.repo.commit_tree(
        tree, parents, "Uncommitted work", private=True, author=FIXED_DATES
    )


def _count_changes(worktree: Worktree, found: Inventory, fork: str) -> dict[str, Any]:
    git = anchored_git(worktree.path, worktree.git_dir)
    lines = []
    if found.staged or found.modified or found.deleted:
        lines = git.run("diff-index", "--numstat", "-M", fork, "--", config=PLAIN_INDEX).lines
    elif fork != found.head:
        lines = git.run("diff-tree", "-r", "--numstat", "-M", fork, "HEAD", "--").lines
    counts = [line.split("\t")[:2] for line in lines if not line.startswith("-")]
    new = _addable(worktree, found)
    added = [*(int(it) for it, _ in counts), *(_lines_in(worktree.path / path) for path in new)]
    return {
        "insertions": sum(added),
        "deletions": sum(int(removed) for _, removed in counts),
        "files": len(lines) + len(new),
    }


def _lines_in(path: Path) -> int:
    if path.is_symlink() or not path.is_file() or path.stat().st_size > _LARGEST_TEXT:
        return 0
    with path.open("rb") as file:
        if b"\0" in (chunk := file.read(_SNIFFED)):
            return 0
        lines, last = 0, b"\n"
        while chunk:
            lines, last = lines + chunk.count(b"\n"), chunk[-1:]
            chunk = file.read(1 << 20)
    return lines + (last != b"\n")
