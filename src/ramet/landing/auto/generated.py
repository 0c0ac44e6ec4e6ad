"""Files that a program writes are made again, because a merge of them would be no output of it.

Each starts as the target's version, so that a package manager keeps every version that the target
has locked and resolves only what the merged manifest adds. The commands run where the gate runs,
with its variables and in its sandbox. Of what they write, only the files in question are kept.
"""

import posixpath
import shlex
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple


class Generator(NamedTuple):
    command: str
    """For `sh`, at the top of the tree."""
    patterns: tuple[str, ...]
    """The files that it writes, as in `.gitignore`."""
    manifests: tuple[str, ...] = ()
    """The names of a known lockfile's sources. Other generators have none."""

    @property
    def locks(self) -> bool:
        """Whether it makes a lockfile, without which the dependencies cannot be installed."""
        names = map(posixpath.basename, self.patterns)
        return any(name in _LOCKFILES or is_unknown_lockfile(name) for name in names)

    def writes(self, path: str) -> bool:
        if self.manifests:
            return path in self.patterns
        from pathspec import GitIgnoreSpec

        return GitIgnoreSpec.from_lines(self.patterns).match_file(path)


_NODE = ("package.json", "pnpm-workspace.yaml")
_NPM = "npm install --package-lock-only --ignore-scripts --no-audit --no-fund"
_YARN = """\
if grep -q '^__metadata:' yarn.lock; then yarn install --mode=update-lockfile --no-immutable
else yarn install --ignore-scripts --non-interactive; fi"""
# Before version 2, Poetry upgrades everything unless it is told not to.
_POETRY = """\
case $(poetry --version) in *'version 1.'*) poetry lock --no-interaction --no-update;;
*) poetry lock --no-interaction;; esac"""
# Tidying gives the usual go.sum, but it must not take out a requirement that a side has added.
_GO = """\
before=$(cat go.mod) && go mod tidy && if [ "$before" != "$(cat go.mod)" ]; then
printf '%s\\n' "$before" >go.mod && go mod download all; fi"""

_LOCKFILES = {
    "package-lock.json": (_NPM, _NODE),
    "npm-shrinkwrap.json": (_NPM, _NODE),
    "pnpm-lock.yaml": ("pnpm install --lockfile-only --no-frozen-lockfile --ignore-scripts", _NODE),
    "yarn.lock": (_YARN, _NODE),
    "bun.lock": ("bun install --lockfile-only --ignore-scripts", _NODE),
    "uv.lock": ("uv lock", ("pyproject.toml", "uv.toml")),
    "poetry.lock": (_POETRY, ("pyproject.toml",)),
    "Cargo.lock": ("cargo update --workspace", ("Cargo.toml",)),
    "go.sum": (_GO, ("go.mod",)),
}
_OTHER_LOCKFILES = ("*.lock", "*.lockb", "*.lock.json", "*.lockfile", "*.resolved", "go.work.sum")


def generator_of(path: str, configured: Mapping[str, str]) -> Generator | None:
    """`configured` is the `generated` setting, which comes before what Ramet knows."""
    for pattern, command in configured.items():
        if Generator(command, (pattern,)).writes(path):
            return Generator(command, tuple(it for it in configured if configured[it] == command))
    directory, name = posixpath.split(path)
    if name not in _LOCKFILES:
        return None
    command, manifests = _LOCKFILES[name]
    written = (path, posixpath.join(directory, "go.mod")) if name == "go.sum" else (path,)
    return Generator(f"cd {shlex.quote(f'./{directory}')} || exit\n{command}", written, manifests)


def is_unknown_lockfile(path: str) -> bool:
    return any(fnmatchcase(posixpath.basename(path), it) for it in _OTHER_LOCKFILES)
