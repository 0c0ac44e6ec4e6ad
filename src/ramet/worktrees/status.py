"""What a worktree holds, compared with its target. Looking never writes its index."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ramet import files
from ramet.errors import RametError
from ramet.git.runner import ANY_EXIT, Git, nul_joined
from ramet.process.threads import map_in_parallel
from ramet.project import Project
from ramet.worktrees import registry
from ramet.worktrees.changes.index import PLAIN_INDEX, Index, RememberedIndex
from ramet.worktrees.changes.inventory import Inventory, take_inventory
from ramet.worktrees.install_state import failed_installs
from ramet.worktrees.merged import is_merged, was_landed
from ramet.worktrees.model import Worktree, anchored_git, timestamp

_LARGEST_COUNTED_FILE = 1 << 20
# The same work then gives the same commit, however often a dashboard looks at it.
_FIXED_DATES = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "@4000000000 +0000")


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

    @property
    def dirty(self) -> bool:
        return bool(self.staged or self.modified or self.untracked)

    def to_dict(self) -> dict[str, Any]:
        active_at = timestamp(self.active_at) if self.active_at else None
        return {"dirty": self.dirty, **self._asdict(), "active_at": active_at}


def statuses(project: Project, worktrees: Sequence[Worktree]) -> list[Status]:
    """One unreadable worktree does not fail the rest."""

    def look(worktree: Worktree) -> Status:
        try:
            return worktree_status(project, worktree)
        except (RametError, OSError) as error:
            return Status(error=worktree.prunable_reason or str(error))

    return map_in_parallel(look, worktrees)


def worktree_status(project: Project, worktree: Worktree) -> Status:
    registry.require_present(worktree)
    repo = project.repo

    def read_index(git: Git) -> Index:
        return Index(git) if worktree.kind == "foreign" else RememberedIndex(git, worktree.git_dir)

    found = take_inventory(worktree, project.settings.caches, read_index=read_index)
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
    head, other = found.head, _reference(project, worktree, found.head)
    behind = ahead = 0
    if other != head:
        counts = repo.git.text("rev-list", "--left-right", "--count", f"{other}...{head}")
        behind, ahead = map(int, counts.split())
    fork = other if not behind else head if not ahead else repo.merge_base(head, other)
    merged = False
    at_rest = not found.operation and worktree.own_branch in (None, found.branch)
    if worktree.target and at_rest and (ahead or _made_commits(project, worktree, head)):
        merged = is_merged(project, head, worktree.target)
    conflicts: list[str] = []
    if fork and behind and (status.dirty or (ahead and not merged)):
        conflicts = repo.merge_trees(other, _commit_of(project, worktree, found)).conflicts
    insertions, deletions = _count_lines(worktree, found, fork or worktree.base_sha or head)
    return status._replace(
        ahead=ahead,
        behind=behind,
        insertions=insertions,
        deletions=deletions,
        merged=merged,
        conflicts=conflicts,
    )


def worktree_diff(
    project: Project, worktree: Worktree, stat: bool = False, *, colour: bool = False
) -> bytes:
    """All that merging would bring, uncommitted and untracked work included."""
    commit = working_commit(project, worktree)
    other = _reference(project, worktree, worktree.head or commit)
    fork = project.repo.merge_base(commit, other) or worktree.base_sha or other
    form = ["--stat" if stat else "--patch", "--color" if colour else "--no-color"]
    return project.repo.git.run("diff-tree", "-r", "-M", *form, fork, commit).stdout


def working_commit(project: Project, worktree: Worktree) -> str:
    """HEAD if the worktree is clean, or else a commit of its files that no ref points to."""
    registry.require_present(worktree)
    return _commit_of(project, worktree, take_inventory(worktree, project.settings.caches))


def _last_activity(worktree: Worktree, found: Inventory) -> float:
    # Not the index, which an editor's `git status` rewrites. A deletion shows in its folder.
    traces = [worktree.git_dir / name for name in ("HEAD", "logs/HEAD", "reftable")]
    folders = {path.rpartition("/")[0] for path in found.deleted}
    traces += (worktree.path / it for it in (*found.uncommitted, *found.precious, *folders))
    return max([worktree.created_at, *(it.st_mtime for it in map(files.lstat, traces) if it)])


def _made_commits(project: Project, worktree: Worktree, head: str) -> bool:
    """Tells a merged worktree from a new one that has only been fast-forwarded to its target."""
    if head == worktree.base_sha:
        return False
    own = "--grep-reflog=^(commit|cherry-pick|revert|am)"
    made = worktree.git.run(
        "rev-list", "--walk-reflogs", "-E", own, "-n1", "HEAD", "--", ok=ANY_EXIT
    )
    return bool(made.stdout) or was_landed(project, head, worktree.target)


def _reference(project: Project, worktree: Worktree, head: str) -> str:
    tip = project.repo.branch_tip(worktree.target) if worktree.target else None
    return tip or worktree.base_sha or head


def _addable(found: Inventory) -> list[str]:
    """Untracked files, apart from those of nested repositories."""
    nested = {path.partition("/.git")[0] for path in found.untracked if "/.git/" in f"{path}/"}
    return [path for path in found.untracked if nested.isdisjoint(files.parents(path))]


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
        update([*found.modified, *_addable(found)], "--add", "--remove", "--replace")
        tree = git.run("write-tree", config=PLAIN_INDEX).text
    parents = [found.head] if found.head else []
    return project.repo.commit_tree(
        tree, parents, "Uncommitted work", private=True, author=_FIXED_DATES
    )


def _count_lines(worktree: Worktree, found: Inventory, fork: str) -> tuple[int, int]:
    git = anchored_git(worktree.path, worktree.git_dir)
    lines = []
    if found.staged or found.modified or found.deleted:
        lines = git.run("diff-index", "--numstat", "-M", fork, "--", config=PLAIN_INDEX).lines
    elif fork != found.head:
        lines = git.run("diff-tree", "-r", "--numstat", "-M", fork, "HEAD", "--").lines
    counts = [line.split("\t")[:2] for line in lines if not line.startswith("-")]
    insertions = sum(int(added) for added, _ in counts)
    for path in _addable(found):
        place = worktree.path / path
        if (
            not place.is_symlink()
            and place.is_file()
            and place.stat().st_size <= _LARGEST_COUNTED_FILE
        ):
            content = place.read_bytes()
            insertions += 0 if b"\0" in content else len(content.splitlines())
    return insertions, sum(int(removed) for _, removed in counts)
