"""Keeping an install from making the worktree dirty."""

from pathlib import Path

from ramet.files import parents
from ramet.git.paths import tracked
from ramet.git.runner import Git
from ramet.setup.detect.recipe import Folder
from ramet.setup.detect.scan import Ecosystem

_GENERATED = (
    *("node_modules", ".venv", "vendor", "deps", "_build", "build", "target", "obj", ".build"),
    *(".dart_tool", ".gradle", ".pdm-build", ".yarn", "__pycache__"),
)


def changed_paths(tree: Path) -> set[str]:
    """Edited and untracked files."""
    options = ("--modified", "--others", "--exclude-standard")
    return set(Git.at_root(tree).run("ls-files", "-z", *options).fields)


def ignored_paths(tree: Path, directory: str) -> set[str]:
    """Ignored files and directories, apart from those that package managers and Python make."""
    options = ("--others", "--ignored", "--exclude-standard", "--directory")
    listed = Git.at_root(tree).run("ls-files", "-z", *options, "--", directory).fields
    paths = (path.rstrip("/") for path in listed)
    # A `prepare` script may well write to `build`, which the gate's tree does not keep.
    return {it for it in paths if _generated_directory(f"{it.removesuffix('build')}/") is None}


def tidy_up(tree: Path, ecosystems: list[Ecosystem], before: set[str]) -> list[str]:
    """Delete lockfiles that installs added, and make new dependency directories ignore themselves.

    `before` is what `changed_paths` gave before the installs. Returns what they still changed.
    """
    new = changed_paths(tree) - before
    byproducts = new & {
        Folder(tree, ecosystem.directory).resolve(name)
        for ecosystem in ecosystems
        for name in ecosystem.recipe.byproducts
    }
    byproducts -= tracked(tree, byproducts)
    for path in byproducts:
        (tree / path).unlink(missing_ok=True)
    directories = {it for it in map(_generated_directory, new) if it}
    # A directory that holds anything of the user's must stay visible to git.
    directories -= {parent for path in before for parent in parents(path)}
    directories -= tracked(tree, directories)
    for directory in directories:
        hide_from_git(tree / directory)
    return sorted(it for it in new - byproducts if _generated_directory(it) not in directories)


def hide_from_git(directory: Path) -> None:
    if not (directory / ".gitignore").exists():
        (directory / ".gitignore").write_text("*\n")


def _generated_directory(path: str) -> str | None:
    for parent in reversed([*parents(path)]):
        if parent.rpartition("/")[2] in _GENERATED or parent.endswith(".egg-info"):
            return parent
    return None
