"""What works in the main checkout and breaks in a worktree, only because of where that lies."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from ramet.files import contents, entries
from ramet.project import Project
from ramet.text import some

_MANIFESTS = (
    *("package.json", "pnpm-workspace.yaml", "deno.json", "pyproject.toml", "Pipfile", "go.mod"),
    *("requirements.txt", "requirements-dev.txt", "go.work", "Cargo.toml", "Gemfile", "mix.exs"),
    *("composer.json", "pubspec.yaml", "Package.swift", "settings.gradle", "settings.gradle.kts"),
    *("pom.xml", "CMakeLists.txt"),
)
_UPWARD_PATH = re.compile(r"(?<![\w./])(?:\.\./)+[\w@][\w@.+/-]*")
# These refuse, or do not match, a path in which any folder's name starts with a dot.
_DOT_SHY = re.compile(r'"(express|send|koa-send|fast-glob|globby|micromatch|picomatch)"\s*:')


def warn_about_place(project: Project, tree: Path) -> None:
    if tree == project.home:
        return
    manifests = _manifests(tree)
    if lost := sorted(set(_lost_neighbours(project.home, tree, manifests))):
        project.notify(
            f"The project needs {some(lost)}, which is beside your checkout but not beside this"
            ' worktree. To put worktrees beside it, set root = ".." in .ramet.toml.'
        )
    # This one may never matter, so it is said once.
    said = project.state_dir / "dot-warning"
    if not said.exists() and (warning := _dot_warning(project.home, tree, manifests)):
        said.touch()
        project.notify(warning)


def _manifests(tree: Path) -> dict[Path, str]:
    """The text of each manifest at the top or one folder down, by its path in the tree."""
    folders = [Path(), *(Path(it.name) for it in entries(tree) if it.is_dir(follow_symlinks=False))]
    found = (
        folder / name
        for folder in folders
        for name in _MANIFESTS
        if os.access(f"{tree}/{folder}/{name}", os.F_OK)  # Several times quicker than `Path`.
    )
    return {path: contents(tree / path).decode(errors="replace") for path in found}


def _lost_neighbours(home: Path, tree: Path, manifests: dict[Path, str]) -> Iterator[str]:
    for manifest, text in manifests.items():
        for path in _UPWARD_PATH.findall(text):
            meant = (home / manifest.parent / path).resolve()
            outside = not meant.is_relative_to(home) and meant.exists()
            if outside and not (tree / manifest.parent / path).exists():
                yield f"{path} (in {manifest})"
    for link in (it for it in entries(tree) if it.is_symlink()):
        path = os.readlink(link)
        if path.startswith("../") and (home / path).exists() and not os.path.exists(link):
            yield f"{path} (the link {link.name})"


def _dot_warning(home: Path, tree: Path, manifests: dict[Path, str]) -> str | None:
    dotted = [part for part in tree.parts if part.startswith(".") and part not in home.parts]
    texts = (text for path, text in manifests.items() if path.name == "package.json")
    packages = sorted({name for text in texts for name in _DOT_SHY.findall(text)})
    if not (dotted and packages):
        return None
    return (
        f"Because of the dot in {some(dotted)}, {some(packages)} may treat this worktree's files as"
        " hidden: sendFile gives 404, or a glob matches nothing. If so, set"
        ' root = "../worktrees/{repo}" in .ramet.toml.'
    )
