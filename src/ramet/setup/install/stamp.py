"""The stamp of a finished install, by which the next install can be skipped.

1. Before installing, take a fingerprint of all that decides the result: manifests, lockfiles,
   tools and settings.
2. Remove the old stamp before anything changes, and write the new one last. An install that was
   killed therefore has none.
3. Beside the stamp, list all installed files. Checking later that nobody changed them then takes
   one `lstat` per file, and reads none.

The stamp lies inside the dependency directory, so it moves with a recycled tree and is deleted
with the directory.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ramet.files import contents, entries, lstat, parents, replace_file, walk
from ramet.git.runner import Git
from ramet.setup.detect.recipe import Folder
from ramet.setup.detect.scan import Ecosystem

STAMP_FILE = ".ramet-installed"
_LIST_FILE = ".ramet-contents"
_LIST_LIMIT = 1 << 30
# Tools write to these, at the top of the directory, in ordinary use.
_SCRATCH = frozenset(
    {STAMP_FILE, _LIST_FILE, ".lock", ".cache", ".vite", ".vite-temp", ".vitest", ".tmp", ".astro"}
)
_SCRATCH_ANYWHERE = frozenset({"__pycache__", ".DS_Store"})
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


class Stamp(NamedTuple):
    root: str
    """The checkout that paths inside the directory refer to."""
    inputs: str
    """A digest of manifests, lockfiles and tools."""
    checksum: int
    """Of the listed files. It is a sum, so relocating a file can update just that file's share."""
    directories: list[str]
    """All that the install filled: members of a workspace may have their own, each with a stamp."""
    sources: list[str]
    """Paths in the checkout that were installed as copies."""
    outputs: list[str]
    """Ignored paths that the install made outside its directories."""


def read_stamp(directory: Path) -> Stamp | None:
    try:
        stamp = Stamp(**json.loads(contents(directory / STAMP_FILE)))
    except (ValueError, TypeError):
        return None
    return stamp if list(map(type, stamp)) == [str, str, int, list, list, list] else None


def install_outputs(tree: Path, directories: Iterable[str]) -> set[str]:
    """What the installs in these directories made elsewhere, as far as it is unchanged since."""
    found: set[str] = set()
    for directory in directories:
        stamp, written = read_stamp(tree / directory), lstat(tree / directory / STAMP_FILE)
        if stamp and written:
            for path in (it for output in stamp.outputs for it in walk(tree, output)):
                status = lstat(tree / path)
                if status and status.st_ctime_ns <= written.st_ctime_ns:
                    found.add(path)
    return found


def write_stamp(directory: Path, stamp: Stamp) -> None:
    replace_file(directory / STAMP_FILE, json.dumps(stamp._asdict()).encode())


def remove_stamp(directory: Path) -> None:
    if directory.is_dir() and not directory.is_symlink():
        (directory / STAMP_FILE).unlink(missing_ok=True)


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


def _input_files(tree: Path, ecosystem: Ecosystem) -> Iterator[str]:
    is_input = _INPUTS[str(ecosystem.recipe.home)].fullmatch
    for parent in (".", *parents(f"{ecosystem.directory}/")):
        yield from map(Folder(tree, parent).resolve, _VERSION_FILES)
    for directory in (ecosystem.directory, *ecosystem.members):
        folder = Folder(tree, directory)
        files = [folder.resolve(name) for name in folder.names if is_input(name)]
        if ecosystem.recipe.home == ".venv":
            more = folder.resolve("requirements")
            files += (
                f"{more}/{it.name}" for it in entries(tree / more) if it.name.endswith(".txt")
            )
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


def _tool_version(name: str, folder: Path, env: Mapping[str, str]) -> object:
    """The program's file stands for its version, since starting npm costs more than the rest."""
    path = find_program(name, folder, env)
    if path is None:
        return None
    if any(part in path for part in _VERSION_MANAGERS):
        # A version manager's shim stays the same whichever version it starts.
        from ramet.process.command import run_command

        return run_command([path, "--version"], cwd=folder, env=env, timeout=60).stdout
    return os.path.realpath(path), checksum([os.stat(path)])


def find_program(name: str, folder: Path, env: Mapping[str, str]) -> str | None:
    for directory in os.get_exec_path(env):
        path = os.path.join(folder, directory, name)
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return path
    return None


def checksum(statuses: Iterable[os.stat_result]) -> int:
    """Changes whenever one of the files is written.

    It uses the change time, which no program can set back. Hard-linked files use the modification
    time, because each new link to them alters their change time.
    """
    return sum(
        (status.st_ctime_ns if status.st_nlink == 1 else status.st_mtime_ns) + status.st_size
        for status in statuses
    )


def list_contents(directory: Path) -> int:
    """Record what the directory holds now, and return the checksum for its stamp."""
    files, folders, total, pending = [], {}, 0, [""]
    for folder in pending:
        folders[folder] = os.lstat(f"{directory}/{folder}").st_ctime_ns
        for path, entry in _children(directory, folder):
            if entry.is_dir(follow_symlinks=False):
                pending.append(path)
            else:
                files.append(path)
                total += checksum([entry.stat(follow_symlinks=False)])
    replace_file(directory / _LIST_FILE, json.dumps([files, folders]).encode())
    return total


def is_intact(directory: Path) -> bool:
    """Whether the directory has a stamp, and no file was added, removed or written since."""
    if (stamp := read_stamp(directory)) is None:
        return False
    top = os.open(directory, os.O_RDONLY)
    try:
        files, folders = json.loads(contents(directory / _LIST_FILE, _LIST_LIMIT))
        if checksum(os.lstat(file, dir_fd=top) for file in files) != stamp.checksum:
            return False
        known = {*files, *folders}
        return all(
            path in known
            for folder, changed_at in folders.items()
            if os.lstat(folder or ".", dir_fd=top).st_ctime_ns != changed_at
            for path, _ in _children(directory, folder)
        )
    except (OSError, ValueError, TypeError, AttributeError):
        return False
    finally:
        os.close(top)


def is_empty(directory: Path) -> bool:
    """Whether it is missing, or holds only tools' caches."""
    return not directory.is_dir() or not any(_children(directory, ""))


def _children(directory: Path, folder: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
    for entry in list(os.scandir(f"{directory}/{folder}")):
        if entry.name not in _SCRATCH_ANYWHERE and (folder or entry.name not in _SCRATCH):
            yield f"{folder}/{entry.name}" if folder else entry.name, entry
