"""A worktree's submodules live in its own git directory, and would vanish with it."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from ramet import files
from ramet.git.runner import ANY_EXIT, Git
from ramet.project import Project
from ramet.worktrees.changes.index import Index
from ramet.worktrees.changes.inventory import Inventory
from ramet.worktrees.model import Worktree
from ramet.worktrees.registry import point_at_admin, registry_lock

# Naming a work tree overrides the module's `core.worktree`, whose folder may be gone.
_UPLOAD = "--upload-pack=GIT_WORK_TREE=. git upload-pack"


def hold_work(worktree: Worktree, found: Inventory) -> bool:
    """Whether any submodule has unsaved files, or commits that its remote lacks."""
    # A submodule that has left the index is an untracked folder with a `.git` file.
    unlisted = any(path.endswith("/.git") for path in (*found.untracked, *found.precious))
    return (
        found.submodules_hold_files or unlisted or any(map(_unpushed, _modules(worktree.git_dir)))
    )


def keep_submodule_commits(project: Project, worktree: Worktree) -> None:
    """Copy unpushed commits to where the main checkout's `git submodule update` finds them."""
    for module in _modules(worktree.git_dir):
        if not (commits := _unpushed(module)):
            continue
        shared = project.repo.common_dir / module.relative_to(worktree.git_dir)
        with registry_lock(project):
            if not (shared / "HEAD").exists():
                _clone_module(module, shared)
        tips = commits.keys() - {parent for parents in commits.values() for parent in parents}
        _git(shared).run(
            "fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--update-shallow", _UPLOAD,
            "--", module, *(f"{tip}:refs/ramet/kept/{tip}" for tip in tips),
            config={"protocol.file.allow": "always", "protocol.version": "2"},
        )  # fmt: skip


def relink(tree: Path, git_dir: Path, untracked: Iterable[str] = ()) -> None:
    """Reconnect submodules and their git directories after either has moved."""
    if not (git_dir / "modules").is_dir():
        return
    unlisted = (path.removesuffix("/.git") for path in untracked if path.endswith("/.git"))
    for path in sorted({*Index(Git.at_root(tree)).gitlinks, *unlisted}):
        pointer = files.read(tree / path / ".git") or ""
        if found := re.search(r"/worktrees/[^/]+/(modules/.+)", pointer):
            module = git_dir / found[1]
            point_at_admin(tree / path, module)
            _git(module).run("config", "--file", module / "config", "core.worktree", tree / path)
            if (module / "modules").is_dir():
                relink(tree / path, git_dir)


def is_ignored(root: Path, directory: str) -> bool:
    """By the ignore rules of the submodule that holds the directory."""
    place = root / directory
    return Git(place.parent).run("check-ignore", "-q", f"./{place.name}", ok=ANY_EXIT).ok


def _modules(git_dir: Path) -> Iterator[Path]:
    for folder, inner, names in os.walk(git_dir / "modules"):
        if "HEAD" in names and "objects" in inner:
            inner[:] = [name for name in inner if name == "modules"]
            yield Path(folder)


def _git(module: Path) -> Git:
    return Git(module, {"GIT_DIR": str(module), "GIT_WORK_TREE": str(module)})


def _unpushed(module: Path) -> dict[str, list[str]]:
    return _git(module).commit_parents("--all", "--reflog", "--not", "--remotes")


def _clone_module(module: Path, shared: Path) -> None:
    draft = shared.with_name(f"{shared.name}.draft")
    files.delete(draft)
    draft.parent.mkdir(parents=True, exist_ok=True)
    Git(draft.parent).run(
        "clone", "--quiet", "--bare", "--dissociate", _UPLOAD, "--", module, draft,
        config={"protocol.file.allow": "always"},
    )  # fmt: skip
    settings = {
        "core.bare": "false",
        "remote.origin.url": _git(module).run("config", "remote.origin.url", ok=(0, 1)).text,
        "remote.origin.fetch": "+refs/heads/*:refs/remotes/origin/*",
    }
    for key, value in settings.items():
        Git(draft.parent).run("config", "--file", draft / "config", key, value)
    if (shared / "modules").is_dir():
        (shared / "modules").rename(draft / "modules")
    draft.rename(shared)
