"""Finding every project in a checkout.

1. Pick the marker files, such as `package.json`, out of git's file list. Walking the disk would be
   slower, and would find ignored copies.
2. Set aside the directories that are not the user's projects, such as fixtures and vendored code.
3. Give each remaining folder to its rule, shallowest first. A workspace's install covers its
   members, so they get none of their own.
"""

import json
import os
import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ramet.errors import InvalidInput, RametError
from ramet.files import contents, parents, replace_file
from ramet.git.runner import ANY_EXIT, Git, nul_joined
from ramet.project import Project
from ramet.setup.detect.recipe import Folder, Recipe
from ramet.setup.detect.rules import RULES, Rule, is_flutter

_MEMBERS_OUTSIDE = re.compile(r"""(?:workspaces"|members)\s*[:=]\s*\[[^\]]*["']\.\./""")
_FLUTTER_PLATFORMS = ("android", "ios", "linux", "macos", "web", "windows")
NOT_PROJECTS = re.compile(
    r"(?i)(?:^|/)(?:\.[^/]+|node_modules|bower_components|site-packages|venv|pods|carthage"
    r"|_?vendor(?:ed)?|(?:third|3rd)[-_]?party|extern(?:als?)?|_?deps"
    r"|(?:[^/]*[-_])?(?:fixture|example)s?_*|samples?|demos?|templates?|\{\{[^/]*"
    r"|_*tests?_*|test[-_]?(?:data|cases|projects))(?:/|$)"
)
_MOST_FILES_WITHOUT_GIT = 500_000
_MARKERS = sorted({marker for rule in RULES for marker in rule.markers.split()})


class Ecosystem(NamedTuple):
    """One install: a project, or a whole workspace."""

    name: str
    package_manager: str
    command: str
    description: str
    directory: str
    """Relative to the checkout, whose top is `.`."""
    recipe: Recipe
    members: tuple[str, ...] = ()
    """The other directories that the install covers."""

    @property
    def title(self) -> str:
        return f"{self.name} ({self.recipe.variant})" if self.recipe.variant else self.name

    @property
    def label(self) -> str:
        """Unique in a checkout, such as `Python (uv) in backend`."""
        return self.title if self.directory == "." else f"{self.title} in {self.directory}"

    def to_dict(self) -> dict[str, str]:
        fields = ("name", "package_manager", "command", "description", "directory", "label")
        return {field: getattr(self, field) for field in fields}


def detect(tree: Path, markers: Sequence[str] | None = None) -> list[Ecosystem]:
    """Every install that the directory needs: the shallowest first, then in the rules' order.

    `markers` are its tracked marker files, if those are known.
    """
    if not tree.is_dir():
        raise InvalidInput(f"{tree} is not a directory.", "Check the path.")
    tree = tree.resolve()
    top = Folder(tree, ".")
    folders = {".": top}
    marked: dict[str, set[str]] = {}
    tracked = markers_in(tree) if markers is None else markers
    for file in (*markers_among(nul_joined(top.names)), *tracked):
        directory, name = posixpath.split(file)
        folder = folders.setdefault(directory or ".", Folder(tree, directory or "."))
        if folder.has(name):  # Not if it was deleted, or is outside a sparse checkout.
            for marker in (name, f"*{posixpath.splitext(name)[1]}"):
                marked.setdefault(marker, set()).add(folder.directory)
    excluded = _non_project_directories(tree, folders)
    found: list[Ecosystem] = []
    for rule in RULES:
        directories = {it for marker in rule.markers.split() for it in marked.get(marker, ())}
        candidates = [folders[it] for it in sorted(directories, key=lambda it: (_depth(it), it))]
        found += _installs(rule, candidates, excluded)
    # A front end in `web` ranks with the projects at the top.
    return sorted(found, key=lambda it: 0 if it.label == "Node.js in web" else _depth(it.directory))


def markers_in(tree: Path) -> list[str]:
    return markers_among(_file_list(tree))


def markers_at(project: Project, commit: str) -> list[str]:
    """A commit's marker files. The last answer is cached, so usually only a diff is read."""
    cache_file, git = project.store.directory / "markers.json", project.repo.git
    found = None
    with suppress(ValueError, TypeError, RametError):  # Git may have collected that commit.
        known, earlier, paths = json.loads(contents(cache_file))
        if known == _MARKERS:
            added_or_deleted = git.changed_paths(earlier, commit, "--diff-filter=AD")
            found = set(paths) ^ set(markers_among(nul_joined(added_or_deleted)))
    if found is None:
        found = set(markers_among(git.run("ls-tree", "-r", "-z", "--name-only", commit).stdout))
    with suppress(OSError):
        replace_file(cache_file, json.dumps([_MARKERS, commit, sorted(found)]).encode())
    return sorted(found)


def _file_list(tree: Path) -> bytes:
    listed = Git(tree).run("ls-files", "-z", ok=ANY_EXIT).stdout
    if listed:
        return listed
    files: list[str] = []
    for directory, children, names in os.walk(tree):
        children[:] = (child for child in children if not NOT_PROJECTS.search(child))
        prefix = f"{os.path.relpath(directory, tree)}/".removeprefix("./")
        files += (prefix + name for name in names)
        if len(files) > _MOST_FILES_WITHOUT_GIT:
            raise InvalidInput(
                f"{tree} has more than {_MOST_FILES_WITHOUT_GIT:,} files, and git tracks none.",
                "Name a project's directory.",
            )
    return nul_joined(files)


def markers_among(listing: bytes) -> list[str]:
    """The marker files in a NUL-separated list of paths.

    The list is searched reversed, so that most paths are ruled out by their last byte alone.
    """
    found = _reversed_markers().findall(listing[::-1])
    return [os.fsdecode(path[::-1]) for path in found]


@cache
def _reversed_markers() -> re.Pattern[bytes]:
    markers = [marker.encode() for marker in _MARKERS]
    endings = [
        re.escape(marker[:0:-1]) if marker[:1] == b"*" else re.escape(marker[::-1]) + rb"(?![^/\0])"
        for marker in markers
    ]
    last_bytes = bytes({marker[-1] for marker in markers})
    return re.compile(rb"\0(?=[%b])((?:%b)[^\0]*)" % (last_bytes, b"|".join(endings)))


def _non_project_directories(tree: Path, folders: dict[str, Folder]) -> set[str]:
    """Fixtures, examples, other people's code, and the platform halves of Flutter apps."""
    excluded = {it for it in folders if it != "." and NOT_PROJECTS.search(it)}
    platforms = {
        folder.resolve(platform)
        for folder in folders.values()
        if folder.has("pubspec.yaml") and is_flutter(folder)
        for platform in _FLUTTER_PLATFORMS
    }
    excluded |= {it for it in folders if not platforms.isdisjoint(parents(f"{it}/"))}
    nested = folders.keys() - excluded - {"."}
    if nested and "linguist-vendored" in folders["."].text(".gitattributes"):
        asked = nul_joined(f"{directory}/any" for directory in nested)
        answer = Git(tree).run(
            "check-attr", "-z", "--stdin", "linguist-vendored", stdin=asked, ok=ANY_EXIT
        )
        pairs = zip(answer.fields[::3], answer.fields[2::3], strict=True)
        excluded |= {posixpath.dirname(path) for path, value in pairs if value in ("set", "true")}
    return excluded


def _installs(rule: Rule, candidates: list[Folder], excluded: set[str]) -> Iterator[Ecosystem]:
    """Candidates come shallowest first, so a workspace is usually seen before its members."""
    unclaimed = {folder.directory: folder for folder in candidates}
    below: dict[str, list[str]] = {}
    for directory in unclaimed:
        for parent in (".", *parents(directory)):
            below.setdefault(parent, []).append(directory)
    installs: dict[str, tuple[Recipe, list[str]]] = {}
    for root in candidates:
        if root.directory in excluded or root.directory not in unclaimed:
            continue
        if (recipe := rule.recipe(root)) is None:
            continue
        members: list[str] = []
        reached = [root]
        for folder in reached:
            reachable = (
                unclaimed if _may_have_outside_members(folder) else below.get(folder.directory, ())
            )
            for other in [unclaimed[it] for it in reachable if it in unclaimed]:
                if other is not root and rule.covers(folder, other):
                    reached.append(unclaimed.pop(other.directory))
                    members += [other.directory, *installs.pop(other.directory, (None, []))[1]]
        installs[root.directory] = recipe, members
    for directory, (recipe, members) in installs.items():
        command = " && ".join(map(shlex.join, recipe.steps))
        yield Ecosystem(
            rule.name, recipe.manager, command, rule.description, directory, recipe, (*members,)
        )


def _may_have_outside_members(folder: Folder) -> bool:
    """Whether members may lie outside its folder. Only then is every candidate checked."""
    names = folder.ending("pom.xml", ".sln", ".slnx", "go.work", "pnpm-workspace.yaml")
    if any(re.search(r'(?:<module>|[\s"\'])\.\.[/\\]', folder.text(name)) for name in names):
        return True
    texts = map(folder.text, folder.names & {"package.json", "Cargo.toml", "pyproject.toml"})
    return any(_MEMBERS_OUTSIDE.search(text) for text in texts)


def _depth(directory: str) -> int:
    return 0 if directory == "." else directory.count("/") + 1
