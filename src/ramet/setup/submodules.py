"""Checking out a new worktree's submodules."""

from pathlib import Path

from ramet.errors import GitError
from ramet.git.runner import Git
from ramet.project import Project
from ramet.text import printable

_DEEPEST = 20


def init_submodules(project: Project, tree: Path) -> None:
    """Check out the submodules that are still empty, at any depth. Failures are warnings."""
    if project.settings.submodules:
        _init_within(project, tree, project.repo.common_dir, depth=0)


def _init_within(project: Project, checkout: Path, main_git_dir: Path, depth: int) -> None:
    """`main_git_dir` belongs to the same repository or submodule in the main checkout."""
    if not (checkout / ".gitmodules").is_file() or depth > _DEEPEST:
        return
    git = Git.at_root(checkout).with_env(GIT_TERMINAL_PROMPT="0")
    try:
        empty = _empty_submodules(git)
    except GitError as error:
        project.notify(f"Cannot read .gitmodules: {error.message}")
        return
    for name, path in empty.items():
        main_clone = main_git_dir / "modules" / name
        try:
            with project.store.lock("registry").held():
                git.run("submodule", "init", "--", path)
            _check_out(git, name, path, main_clone, project.settings.setup_timeout or None)
        except GitError as error:
            project.notify(
                f"The submodule {printable(path)} is not checked out: {error.message}\n"
                "Once that is fixed, run in the worktree: git submodule update --init --recursive"
            )
        else:
            _init_within(project, checkout / path, main_clone, depth + 1)


def _empty_submodules(git: Git) -> dict[str, str]:
    """Paths by name. One outside a sparse checkout has no directory, and is left out."""
    listing = git.run(
        "config", "-z", "--file", ".gitmodules", "--get-regexp", r"^submodule\..*\.path$", ok=(0, 1)
    )
    paths = {}
    for entry in listing.fields:
        key, _, path = entry.partition("\n")
        name = key.removeprefix("submodule.").removesuffix(".path")
        inside = all(part not in ("", "..") for part in f"{name}/{path.rstrip('/')}".split("/"))
        if inside and (git.cwd / path).is_dir() and not (git.cwd / path / ".git").exists():
            paths[name] = path
    return paths


def _check_out(git: Git, name: str, path: str, main_clone: Path, timeout: float | None) -> None:
    """Prefer the main checkout's clone: it needs no network, and has unpushed commits too."""
    update: tuple[str, ...] = ("submodule", "update", "--", path)
    url_key = f"submodule.{name}.url"
    if (main_clone / "HEAD").is_file() and "=" not in name:
        url = git.text("config", "--get", url_key)
        local = {url_key: str(main_clone), "protocol.file.allow": "always"}
        cloned = git.run(*update, config=local, ok=(0, 1, 128), timeout=timeout)
        if (git.cwd / path / ".git").exists():
            submodule = Git.at_root(git.cwd / path)
            submodule.run("config", "--", "remote.origin.url", url)
            remote_branches = "+refs/remotes/origin/*:refs/remotes/origin/*"
            submodule.run(
                "fetch", "--quiet", "--prune", "--no-recurse-submodules", main_clone,
                remote_branches, config={"protocol.file.allow": "always"}, ok=(0, 1, 128),
            )  # fmt: skip
            if cloned.ok:
                return
            # The commit is newer than that clone, whose files were never checked out here.
            update = ("submodule", "update", "--force", "--", path)
    git.run(*update, timeout=timeout)
