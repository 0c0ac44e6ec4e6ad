"""Finding the files that mark a project, such as `package.json`, among all of a checkout's."""

import json
import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

from ramet.errors import InvalidInput, RametError
from ramet.git.runner import ANY_EXIT, Git, nul_joined
from ramet.project import Project
from ramet.setup.paths import contents, replace_file
from ramet.setup.rules import RULES

NOT_PROJECTS = re.compile(
    r"(?i)(?:^|/)(?:\.[^/]+|node_modules|bower_components|site-packages|venv|pods|carthage"
    r"|_?vendor(?:ed)?|(?:third|3rd)[-_]?party|extern(?:als?)?|_?deps"
    r"|(?:[^/]*[-_])?(?:fixture|example)s?_*|samples?|demos?|templates?|\{\{[^/]*"
    r"|_*tests?_*|test[-_]?(?:data|cases|projects))(?:/|$)"
)
_MOST_FILES_WITHOUT_GIT = 500_000
_MARKERS = sorted({marker for rule in RULES for marker in rule.markers.split()})


def markers_in(tree: Path) -> list[str]:
    return markers_among(_file_list(tree))


def markers_at(project: Project, commit: str) -> list[str]:
    """Those of a commit, at the cost of how it differs from the last one that was asked about."""
    memory, git = project.store.directory / "markers.json", project.repo.git.without_index()
    found = None
    with suppress(ValueError, TypeError, RametError):  # Git may have collected that commit.
        known, earlier, paths = json.loads(contents(memory))
        if known == _MARKERS:
            come_or_gone = git.run(
                "diff-tree", "-r", "-z", "--name-only", "--no-renames", "--diff-filter=AD",
                "--end-of-options", earlier, commit, "--",
            )  # fmt: skip
            found = set(paths) ^ set(markers_among(come_or_gone.stdout))
    if found is None:
        found = set(markers_among(git.run("ls-tree", "-r", "-z", "--name-only", commit).stdout))
    with suppress(OSError):
        replace_file(memory, json.dumps([_MARKERS, commit, sorted(found)]).encode())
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
    """Searched backwards, where a name starts at a NUL: most files fail on their first byte."""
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
