"""Everything in a worktree that its HEAD commit does not hold.

No git setting or index flag can hide work from this, and it never writes the tree's index.

1. `git status` gives the changes to tracked files.
2. Files marked assume-unchanged or skip-worktree are compared again without those flags.
3. Untracked paths come from listing directories, since `git status` heeds settings and passes over
   nested repositories. With a baseline, only the directories that changed are listed.
4. Each submodule is inspected in the same way.
5. Ignored paths are either *caches*, which can be rebuilt, or *precious*: all the others.

Before a removal, the last three functions look closer at what git misses or overstates.
"""

import os
import stat
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path

from ramet import files
from ramet.errors import GitError
from ramet.git.links import admin_of
from ramet.git.litter import is_litter
from ramet.git.runner import Git, nul_joined
from ramet.git.status import read_status, unfinished_operation
from ramet.process.threads import Pending
from ramet.project import Project
from ramet.worktrees.changes import baseline
from ramet.worktrees.changes.committed import Committed
from ramet.worktrees.changes.index import PLAIN_INDEX, Entry, Index, quickest_index, write_entries
from ramet.worktrees.model import Worktree, anchored_git

_MOST_NAMED_FILES = 100


# Caches that are not saved, and are kept when a tree is recycled.
_KEPT = frozenset(
    {
        *("node_modules", "bower_components", ".pnpm-store", ".next", ".turbo", ".parcel-cache"),
        *(".venv", "__pypackages__", ".conda", ".tox", ".nox", ".mypy_cache", ".ruff_cache"),
        *("target", "build", "_build", ".build", ".gradle", ".dart_tool", "Pods"),
    }
)
# The same, but only beside (or holding) a file which shows what they are.
_KEPT_WITH = {
    "venv": ("pyvenv.cfg",),
    "env": ("pyvenv.cfg",),
    ".env": ("pyvenv.cfg",),
    "vendor": ("../composer.json", "../go.mod", "../Gemfile"),
    "deps": ("../mix.exs",),
    "obj": ("project.assets.json",),
}
# Not saved, and not kept: stale output would mislead the next task.
_DROPPED = frozenset(
    {"__pycache__", ".pytest_cache", "dist", "htmlcov", ".nuxt", ".svelte-kit", ".nyc_output"}
)
_COMPILED = (".pyc", ".pyo", ".o", ".class")


class Inventory:
    def __init__(self, head: str | None = None, branch: str | None = None) -> None:
        self.head = head
        self.branch = branch
        self.operation: str | None = None
        self.staged: list[Entry] = []
        self.modified: list[str] = []
        self.deleted: list[str] = []
        self.untracked: list[str] = []
        self.precious: list[str] = []
        """Ignored files that cannot be rebuilt."""
        self.copies: set[str] = set()
        """Those of the precious files that the main checkout has too."""
        self.installed: set[str] = set()
        """Ignored files that an install made. Only a worker tells them from the precious ones."""
        self.unreadable: list[str] = []
        self.directories: list[str] = []
        """Untracked ones, which may be empty."""
        self.caches: list[str] = []
        self.intent_to_add: list[str] = []
        self.assume_unchanged: list[str] = []
        self.skip_worktree: list[str] = []
        self.submodules: list[str] = []
        """Those that are checked out."""
        self.submodules_hold_files = False
        self.unpopulated = False
        self.looked_only_at: list[str] | None = None
        """Set where a journal named the touched paths, so that a full scan is still due."""

    @property
    def uncommitted(self) -> list[str]:
        staged = (entry.path for entry in self.staged)
        return sorted({*staged, *self.modified, *self.deleted, *self.untracked})

    @property
    def leftovers(self) -> list[str]:
        return [
            *self.uncommitted,
            *(it for it in self.precious if it not in self.copies),
            *self.unreadable,
        ]

    def drop(self, paths: Iterable[str]) -> None:
        """Forget untracked files that are copies of ones kept elsewhere."""
        copies = set(paths)
        self.untracked = [path for path in self.untracked if path not in copies]
        self.precious = [path for path in self.precious if path not in copies]


def uncommitted(worktree: Worktree) -> list[str]:
    return take_inventory(worktree).uncommitted


def take_inventory(
    worktree: Worktree,
    cache_names: tuple[str, ...] = (),
    touched: list[str] | None = None,
    read_index: Callable[[Git, Path], Index] = quickest_index,
) -> Inventory:
    """With `touched`, every path changed since the baseline, git need not look at the others."""
    if worktree.path.is_dir():
        return _inspect(
            worktree.path, worktree.git_dir, cache_names, worktree.no_checkout, touched, read_index
        )
    import tempfile

    # The folder was deleted by hand; HEAD and the staged files survive in the git directory.
    with tempfile.TemporaryDirectory() as empty:
        found = _inspect(Path(empty), worktree.git_dir, cache_names, worktree.no_checkout)
    found.deleted = []
    return found


def untracked_inventory(
    worktree: Worktree, cache_names: tuple[str, ...], touched: list[str],
    fresh: baseline.Baseline, committed: Committed,
) -> Inventory:  # fmt: skip
    """Steps 3 and 5 alone, for a tree whose tracked files are known to be as in HEAD."""
    root, index = worktree.path, committed.tracked
    found = Inventory(committed.head, committed.branch)
    suspects = _suspect_directories(root, index, fresh, committed.paths, touched)
    unknown = list(index.unknown_paths(root, suspects))
    _classify(anchored_git(root, worktree.git_dir), root, unknown, cache_names, found)
    found.operation = unfinished_operation(worktree.git_dir)
    return found


def _inspect(
    root: Path,
    git_dir: Path,
    cache_names: tuple[str, ...],
    no_checkout: bool = False,
    touched: list[str] | None = None,
    read_index: Callable[[Git, Path], Index] = quickest_index,
) -> Inventory:
    git = anchored_git(root, git_dir)
    status = Pending(lambda: _tracked_changes(git)) if touched is None else None
    staged = None if status else Pending(lambda: git.staged_paths("HEAD", PLAIN_INDEX))
    index = read_index(git, git_dir)
    fresh = baseline.load(git_dir)
    committed = _committed_since(git, fresh)
    suspects = scope = None
    if fresh and committed is not None:
        suspects = _suspect_directories(root, index, fresh, committed, touched)
        if staged:
            scope = _suspect_files(index, [*committed, *(touched or ())], staged.result())
    elif staged:
        staged.wait()  # Or its git process would count as working in the tree.
    unknown = list(index.unknown_paths(root, suspects))
    found = status.result() if status else _tracked_changes(git, scope)
    if no_checkout and not index:
        found.staged, found.unpopulated = [], True
    _find_hidden_edits(git, root, index, found)
    if suspects is not None and (found.deleted or found.staged or found.intent_to_add):
        unknown = list(index.unknown_paths(root))  # Files may have left the index but not the disk.
    # A tracked file that became a directory.
    unknown += (path for path in found.deleted if _is_plain_directory(root, path))
    for path in index.gitlinks:
        unknown += _inspect_submodule(root, path, cache_names, found)
    _classify(git, root, unknown, cache_names, found)
    found.operation = unfinished_operation(git_dir)
    return found


def _tracked_changes(git: Git, scope: list[str] | None = None) -> Inventory:
    if scope == [] and (at := git.head_and_ref()):
        return Inventory(at[0], None if at[1] == "HEAD" else at[1].removeprefix("refs/heads/"))
    status = read_status(
        git, untracked="no", ignore_submodules="dirty", paths=scope or (), config=PLAIN_INDEX
    )
    found = Inventory(status.head, status.branch)
    for path, kind, details in status.files:
        if kind == "unmerged":
            modes, mode_on_disk, oids = details[2:5], details[5], details[6:]
            found.staged.append(Entry.removal(path, like=oids[0]))
            stages = map(Entry, modes, oids, "123", [path] * 3)
            found.staged += (entry for entry in stages if int(entry.mode))
            (found.modified if int(mode_on_disk) else found.deleted).append(path)
            continue
        in_index, on_disk = details[0][0], details[0][1]
        if in_index != ".":
            found.staged.append(Entry(details[3].lstrip("0") or "0", details[6], "0", path))
        if on_disk == "A":
            found.intent_to_add.append(path)
        if on_disk != ".":
            (found.deleted if on_disk == "D" else found.modified).append(path)
    return found


def _committed_since(git: Git, fresh: baseline.Baseline | None) -> list[str] | None:
    """The paths in which HEAD differs from the baseline; None if that is unknown."""
    with suppress(GitError):
        return (
            git.changed_paths(fresh.commit, "HEAD", "--ignore-submodules=none") if fresh else None
        )
    return None


def _suspect_directories(
    root: Path,
    index: Index,
    fresh: baseline.Baseline,
    committed: list[str],
    touched: list[str] | None,
) -> set[str]:
    """The directories that can hold untracked paths: changed, committed to, or with a cache."""
    if touched is None:
        changed = set(baseline.touched(root, index.directories, fresh.stamp))
        touched = [*changed, *fresh.maybe_moved_in(root, changed, index.directories)]
    known = (*committed, *fresh.caches, *fresh.provided)
    return {"", *touched, *(parent for path in known for parent in files.parents(path))}


def _suspect_files(index: Index, paths: list[str], staged: list[str]) -> list[str] | None:
    """The only files that can differ from the baseline. None if they are too many to name."""
    suspects = {*staged, *index.gitlinks, *(path for path in paths if path in index)}
    return list(suspects) if len(suspects) <= _MOST_NAMED_FILES else None


def _find_hidden_edits(git: Git, root: Path, index: Index, found: Inventory) -> None:
    found.assume_unchanged = index.assume_unchanged
    found.skip_worktree = index.skip_worktree
    # A sparse checkout lacks its skipped files by design.
    present = (path for path in found.skip_worktree if os.path.lexists(f"{root}/{path}"))
    hidden = {*present, *(set(found.assume_unchanged) - set(found.skip_worktree))}
    if not hidden:
        return
    with git.temporary_index() as (private, _):
        write_entries(private, map(index.entry, hidden))
        private.run("update-index", "-q", "--refresh", ok=(0, 1), config=PLAIN_INDEX)
        changes = private.run("diff-files", "-z", "--name-status", config=PLAIN_INDEX).fields
    for state, path in zip(changes[::2], changes[1::2], strict=True):
        (found.deleted if state == "D" else found.modified).append(path)


def _is_plain_directory(root: Path, path: str) -> bool:
    return files.is_real_directory(root / path) and files.has_real_parents(root, path)


def _inspect_submodule(
    root: Path, path: str, cache_names: tuple[str, ...], found: Inventory
) -> list[str]:
    """Note the submodule's state. Returns its content where it is no repository."""
    if not _is_plain_directory(root, path):
        return []
    embedded = (root / path / ".git").is_dir()
    git_dir = root / path / ".git" if embedded else admin_of(root / path)
    if git_dir is None or not git_dir.exists():
        return [f"{path}/{name}" for name in os.listdir(root / path)]
    inner = _inspect(root / path, git_dir, cache_names)
    found.submodules.append(path)
    if inner.uncommitted and path not in found.modified:
        found.modified.append(path)
    if embedded or inner.leftovers or inner.submodules_hold_files or path in found.modified:
        found.submodules_hold_files = True
    return []


def _classify(
    git: Git, root: Path, unknown: list[str], cache_names: tuple[str, ...], found: Inventory
) -> None:
    def is_closed(directory: str) -> bool:
        return not os.access(f"{root}/{directory}", os.R_OK | os.X_OK)

    def is_cache(directory: str) -> bool:
        return is_rebuildable(root, directory, cache_names)

    def stops_walk(directory: str) -> bool:
        return is_closed(directory) or is_cache(directory)

    while unknown:
        candidates: list[str] = []
        plain: list[str] = []
        for path in (inner for top in unknown for inner in files.walk(root, top, stops_walk)):
            if not files.is_real_directory(f"{root}/{path}"):
                plain.append(path)
            elif is_closed(path):
                found.unreadable.append(path)
            else:
                (candidates if is_cache(path) else found.directories).append(path)
        ignored = ignored_among(git, plain, candidates)
        for path in plain:
            if not (os.path.islink(f"{root}/{path}") or os.path.isfile(f"{root}/{path}")):
                continue  # A socket or pipe holds no data.
            if is_litter(root, path):
                continue
            if path not in ignored:
                found.untracked.append(path)
            elif not path.endswith(_COMPILED):
                found.precious.append(path)
        # A `build` that git does not ignore is the user's own, and so is one with a repository.
        real = {it for it in candidates if it in ignored and not (root / it / ".git").exists()}
        found.caches += (it for it in sorted(real) if is_kept(root, it, cache_names))
        others = [it for it in candidates if it not in real]
        found.directories += others
        unknown = [f"{it}/{name}" for it in others for name in os.listdir(root / it)]
        # Where `pip install -e git+...` keeps its clones, which people edit.
        clones = (clone.parent for it in real for clone in (root / it).glob("src/*/.git"))
        unknown += (str(clone.relative_to(root)) for clone in clones)


def is_kept(root: Path, directory: str, configured: tuple[str, ...]) -> bool:
    name = directory.rpartition("/")[2]
    if name in _KEPT or name.endswith(".egg-info") or name in configured or directory in configured:
        return True
    return any((root / directory / proof).exists() for proof in _KEPT_WITH.get(name, ()))


def is_rebuildable(root: Path, directory: str, configured: tuple[str, ...]) -> bool:
    return directory.rpartition("/")[2] in _DROPPED or is_kept(root, directory, configured)


def ignored_among(git: Git, paths: list[str], directories: list[str]) -> set[str]:
    """The ignored files, and the directories in which git ignores every file."""
    ignored = git.matching_ignore_rules([*paths, *directories])
    # `build/*` and a virtual environment's own `*` ignore the content only, maybe not all.
    for directory in set(directories) - ignored:
        visible = ("--others", "--exclude-standard", "--directory", "--no-empty-directory")
        if not git.run("ls-files", *visible, "--", directory, config=PLAIN_INDEX).stdout:
            ignored.add(directory)
    return ignored


def stripped_by_filters(
    project: Project, worktree: Worktree, found: Inventory, touched: list[str] | None = None
) -> list[str]:
    """Edited files of which git stores only a part, as when a filter drops notebook outputs.

    `touched` names all that may have been edited, if the caller knows.
    """
    drivers = {
        key.removeprefix("filter.").rpartition(".")[0]
        for key in project.repo.config
        if key.startswith("filter.") and key.endswith((".clean", ".process"))
    } - {"lfs"}
    if not drivers:
        return []
    git, fresh = anchored_git(worktree.path, worktree.git_dir), baseline.load(worktree.git_dir)
    index = Index(git)
    among = set(index) if touched is None else set(filter(index.__contains__, touched))
    paths = nul_joined(among - set(found.leftovers))
    answer = git.run("check-attr", "-z", "--stdin", "filter", stdin=paths).fields
    filtered = [path for path, it in zip(answer[::3], answer[2::3], strict=True) if it in drivers]
    if fresh and touched is None:
        filtered = _not_as_checked_out(worktree.path, index, fresh, filtered)
    return baseline.edits(worktree.path, filtered, 0)


def _not_as_checked_out(
    root: Path, index: Index, fresh: baseline.Baseline, paths: Collection[str]
) -> list[str]:
    """Those that were touched, or that may have come with their folder and kept an old ctime."""
    if not paths:
        return []
    folders = index.directories
    moved = fresh.maybe_moved_in(root, set(baseline.touched(root, folders, fresh.stamp)), folders)
    inside = {path for path in paths if path.rpartition("/")[0] in moved}
    return sorted(inside.union(baseline.touched(root, paths, fresh.stamp)))


def with_odd_modes(worktree: Worktree, found: Inventory) -> list[str]:
    """Files whose permissions differ in a way that git does not record, such as `chmod 600`."""
    fresh = baseline.load(worktree.git_dir)
    if not fresh:
        return []
    usual = {"100755": fresh.directory_mode & 0o777, "100644": fresh.directory_mode & 0o666}
    index = Index(anchored_git(worktree.path, worktree.git_dir))
    known = set(found.leftovers)
    return [
        path
        for path in _not_as_checked_out(worktree.path, index, fresh, set(index) - known)
        if (status := files.lstat(worktree.path / path))
        and stat.S_ISREG(status.st_mode)
        and stat.S_IMODE(status.st_mode) != usual.get(index.entry(path).mode)
    ]


def copies_of_local_files(project: Project, worktree: Worktree, found: Inventory) -> set[str]:
    """Ignored files that equal the main checkout's. They are saved, but are nobody's work."""
    if not found.precious:
        return set()
    import filecmp

    return set(filecmp.cmpfiles(worktree.path, project.home, found.precious, shallow=False)[0])
