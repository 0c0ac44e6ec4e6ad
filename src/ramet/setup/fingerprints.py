"""A digest of everything that decides what an install produces."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from ramet.files import parents
from ramet.git.runner import Git
from ramet.setup.detection import Ecosystem
from ramet.setup.marks import checksum
from ramet.setup.paths import contents, entries
from ramet.setup.recipe import Folder

_LARGEST_INPUT = 1 << 30
_VERSION_FILES = (
    *(".nvmrc", ".node-version", ".python-version", ".tool-versions", "mise.toml", ".mise.toml"),
)
# By dependency directory: files in the project's folder and in each member's.
_INPUTS = {
    "node_modules": re.compile(
        r"package(-lock)?\.json|npm-shrinkwrap\.json|pnpm-(lock|workspace)\.yaml|yarn\.lock"
        r"|bun\.lockb?|bunfig\.toml|\.npmrc|\.yarnrc(\.yml)?|\.pnpmfile\.[cm]js|binding\.gyp"
    ),
    ".venv": re.compile(
        r"(pyproject|uv|poetry|pdm|hatch)\.(toml|lock)|Pipfile(\.lock)?|setup\.(py|cfg)"
        r"|environment\.ya?ml|.*(requirements|constraints).*\.(txt|in)"
    ),
    "vendor": re.compile(r"composer\.(json|lock)"),
}
# Directories whose content package managers and install scripts put into `node_modules`.
_PATCHES = ("patches", ".yarn/patches", ".yarn/releases", "prisma")
_SETTINGS = re.compile(
    r"NODE_ENV|COMPOSER_NO_DEV|UV_(PYTHON|NO_DEV|NO_EDITABLE)"
    r"|(?i:npm_config_(omit|include|production|ignore_scripts|legacy_peer_deps))"
)
_INCLUDE = re.compile(r"(?m)^\s*(?:-[rc]|--requirement|--constraint)[ =]*(\S+)")
_VERSION_MANAGERS = ("/shims/", "/.volta/")


def fingerprint(tree: Path, ecosystem: Ecosystem, env: Mapping[str, str]) -> str:
    """Covers manifests, lockfiles and tools, and is the same wherever the tree lies."""
    recipe = ecosystem.recipe
    folder = tree / ecosystem.directory
    programs = filter(None, (recipe.steps[0][0], recipe.runtime))
    facts = (
        recipe.steps,
        ecosystem.members,
        [_tool_version(program, folder, env) for program in programs],
        sorted(item for item in env.items() if _SETTINGS.fullmatch(item[0])),
    )
    return _digest(tree, _input_files(tree, ecosystem), ascii(facts))


def source_digest(tree: Path, sources: Sequence[str]) -> str:
    """Covers local directories and archives that were installed as copies."""
    if not sources:
        return ""
    options = ("-z", "--cached", "--others", "--exclude-standard")
    files = Git.at_root(tree).run("ls-files", *options, "--", *sources).fields
    return _digest(tree, [*sources, *files])  # An archive may well be ignored.


def _digest(tree: Path, files: Iterable[str], facts: str = "") -> str:
    digest = hashlib.blake2b(facts.encode(), digest_size=20)
    for file in sorted(set(files)):
        if data := contents(tree / file, _LARGEST_INPUT):
            digest.update(b"%b\0%d\0%b" % (os.fsencode(file), len(data), data))
    return digest.hexdigest()


def find_program(name: str, folder: Path, env: Mapping[str, str]) -> str | None:
    for directory in os.get_exec_path(env):
        path = os.path.join(folder, directory, name)
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return path
    return None


def _tool_version(name: str, folder: Path, env: Mapping[str, str]) -> object:
    """The program's file stands for its version, since starting npm costs more than the rest."""
    path = find_program(name, folder, env)
    if path is None:
        return None
    if any(part in path for part in _VERSION_MANAGERS):
        # A version manager's stand-in stays the same whichever version it starts.
        from ramet.process.command import run_command

        return run_command([path, "--version"], cwd=folder, env=env, timeout=60).stdout
    return os.path.realpath(path), checksum([os.stat(path)])


def _input_files(tree: Path, ecosystem: Ecosystem) -> Iterator[str]:
    is_input = _INPUTS[str(ecosystem.recipe.home)].fullmatch
    for parent in (".", *parents(f"{ecosystem.directory}/")):
        yield from map(Folder(tree, parent).resolve, _VERSION_FILES)
    for directory in (ecosystem.directory, *ecosystem.members):
        folder = Folder(tree, directory)
        files = [folder.resolve(name) for name in folder.names if is_input(name)]
        yield from _with_included(tree, files)
        if ecosystem.recipe.home == "node_modules":
            for patches in map(folder.resolve, _PATCHES):
                yield from (f"{patches}/{entry.name}" for entry in entries(tree / patches))


def _with_included(tree: Path, files: list[str]) -> list[str]:
    """Add the files that requirements files pull in with `-r` or `-c`."""
    for file in files:
        if file.endswith((".txt", ".in", ".pip")):
            directory, name = os.path.split(file)
            folder = Folder(tree, directory or ".")
            files += set(map(folder.resolve, _INCLUDE.findall(folder.text(name)))) - set(files)
    return files
