"""Making dependency and build directories refer to the tree that they are in.

A moved or copied environment keeps absolute paths, so it would run another checkout's code.
Paths are rewritten where that is safe; otherwise the directory goes, and set-up rebuilds it.
"""

import os
import re
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ramet.files import contents, delete, entries, is_beyond_link, replace_file
from ramet.git.paths import holding_work
from ramet.project import Project
from ramet.setup.install.checkouts import Redirection, other_checkouts
from ramet.setup.install.stamp import checksum, read_stamp, remove_stamp, write_stamp
from ramet.setup.install.venv import (
    former_locations,
    import_hooks,
    is_virtualenv,
    origin_records,
    scripts,
    with_usable_shebang,
)
from ramet.text import some

# Swift's build manifests name the module cache, which it refuses to use at another path.
_SWIFT_BUILD = rb'(/[^"\n=]*/\.build)/[^"\n]*ModuleCache'


def relocate(project: Project, tree: Path, caches: Iterable[str]) -> list[str]:
    """Repair or delete those of the directories that point elsewhere. Returns the deleted ones."""
    deleted = discard(tree, redirect(tree, caches))
    if deleted:
        project.notify(
            f"Removed {some(deleted)}, which belonged to another path. "
            "`ramet setup` or the next build makes it again."
        )
    return deleted


def redirect(tree: Path, caches: Iterable[str]) -> list[str]:
    """Point the directories at this tree. Returns those that are beyond repair."""
    names = sorted(name.rstrip("/") for name in caches)
    if not names:
        return []
    tree = tree.resolve()
    others = other_checkouts(tree)
    broken = []
    for name in names:
        # What cannot be repaired, say for want of permission, cannot be trusted either.
        with suppress(OSError):
            if is_beyond_link(tree, name) or _repair(tree, name, others):
                continue
        broken.append(name)
    return broken


def discard(tree: Path, names: Iterable[str]) -> list[str]:
    """Delete dependency directories, unless they hold the user's work. Follows no link."""
    present = [it for it in names if os.path.lexists(tree / it) and not is_beyond_link(tree, it)]
    deleted = sorted(set(present) - holding_work(tree, present))
    for name in deleted:
        directory = tree / name
        if directory.is_symlink():
            directory.unlink()
        elif directory.is_dir():
            remove_stamp(directory)
            delete(directory)
    return deleted


def _repair(tree: Path, name: str, others: list[str]) -> bool:
    """Rewrite the directory's paths, and say whether it now refers to this tree alone."""
    directory = tree / name
    if directory.is_symlink():
        target = os.path.realpath(directory)
        return Redirection(tree, others).path(target) == target
    stamp = read_stamp(directory)
    former = {stamp.root} - {str(tree)} if stamp else set()
    if is_virtualenv(directory):
        return _relocate_virtualenv(tree, name, [*others, *former])
    if directory.name == "node_modules":
        return _relocate_node_modules(tree, name, others, former)
    if (directory / "conda-meta").is_dir():
        # Conda writes its prefix into binaries too.
        return not former and not former_locations(directory)
    if (directory / ".rustc_info.json").is_file():
        _forget_cargo_units(tree, directory)
    if (directory / "maven-status").is_dir():
        return _maven_compiled_here(directory)
    children = [it.name for it in entries(directory) if it.is_dir(follow_symlinks=False)]
    if directory.name in (".tox", ".nox"):
        return all(_repair(tree, f"{name}/{child}", others) for child in children)
    return all(_was_configured_here(directory / child) for child in (".", *children))


def _relocate_virtualenv(tree: Path, name: str, roots: list[str]) -> bool:
    venv = tree / name
    locations = former_locations(venv)
    if not all(location.endswith(f"/{name}") for location in locations):
        return False
    redirection = Redirection(tree, [*roots, *(it.removesuffix(f"/{name}") for it in locations)])
    files = [*import_hooks(venv), *origin_records(venv), venv / ".project"]
    # The interpreter itself may live in another checkout, and may stay there.
    interpreter = os.path.realpath(venv / "bin/python")
    if redirection.path(interpreter) == interpreter:
        files.append(venv / "pyvenv.cfg")
    # Scripts go last: after a kill, those that are left still tell the former location.
    files += scripts(venv)
    links = [Path(entry) for entry in entries(venv / "bin") if entry.is_symlink()]
    targets = {link: redirection.path(os.readlink(link)) for link in links}
    targets = {link: target for link, target in targets.items() if os.path.lexists(target)}
    if not _rewrite(venv, redirection, files, targets):
        return False
    still_wrong = bool(locations and former_locations(venv))
    return not still_wrong and (venv / "bin/python").exists()


def _relocate_node_modules(tree: Path, name: str, others: list[str], former: set[str]) -> bool:
    modules = tree / name
    top = entries(modules)
    groups = [it for it in top if it.name.startswith(("@", ".bin")) and not it.is_symlink()]
    listed = [*top, *(entry for group in groups for entry in entries(group.path))]
    # npm and Yarn link their commands; pnpm writes scripts that hold absolute paths.
    files = [Path(it) for it in entries(modules / ".bin") if it.is_file(follow_symlinks=False)]
    for shim in files:
        found = re.search(rb'NODE_PATH="(/[^"\n]*?)/node_modules/\.pnpm/', contents(shim))
        for store_owner in [os.fsdecode(found[1])] if found else ():
            former |= {_former_root(tree, f"{store_owner}/node_modules/.pnpm") or str(tree)}
    former -= {str(tree)}
    if former and (modules / ".pnpm").is_dir():
        for pattern in ("node_modules/.bin/*", "*/node_modules/**/.bin/*"):
            files[:0] = (it for it in (modules / ".pnpm").glob(pattern) if not it.is_symlink())
    files[:0] = (Path(it) for it in top if it.name.startswith(".pnpm-workspace-state"))
    redirection = Redirection(tree, [*others, *former])
    targets = {}
    for link in (entry.path for entry in listed if entry.is_symlink()):
        parent = os.path.dirname(link)
        target = os.path.normpath(os.path.join(parent, os.readlink(link)))
        own = redirection.path(target)
        lost = not f"{own}/".startswith(f"{tree}/") and not os.path.exists(link)
        if lost and (root := _former_root(tree, target)):
            own = str(tree) + target[len(root) :]
        if own != target:
            targets[Path(link)] = os.path.relpath(own, parent)
    return _rewrite(modules, redirection, files, targets)


def _former_root(tree: Path, path: str) -> str | None:
    """Guess the checkout that a path was in, by cutting off the longest end that exists here."""
    cuts = (found.start() for found in re.finditer("/", path) if found.start())
    return next((path[:cut] for cut in cuts if os.path.exists(f"{tree}{path[cut:]}")), None)


def _rewrite(
    directory: Path, redirection: Redirection, files: list[Path], targets: dict[Path, str]
) -> bool:
    """Redirect text files and links. The stamp is adjusted, so other changes still show."""
    texts = {}
    for file in files:
        old = contents(file)
        if (new := redirection.text(old)) is None:
            return False
        if new != old and b"\0" not in old:
            texts[file] = with_usable_shebang(new)
    links = {link: target for link, target in targets.items() if target != os.readlink(link)}
    stamp = read_stamp(directory)
    if not texts and not links and (stamp is None or stamp.root == redirection.tree):
        return True
    remove_stamp(directory)
    difference = -checksum(map(os.lstat, (*links, *texts)))
    for link, target in links.items():
        link.unlink()
        link.symlink_to(target)
    for file, text in texts.items():
        if file.suffix == ".py":
            # Python would trust these if the source kept its size and second.
            for compiled in file.parent.glob(f"__pycache__/{file.stem}.*.pyc"):
                compiled.unlink()
        replace_file(file, text, stat.S_IMODE(file.stat().st_mode))
    difference += checksum(map(os.lstat, (*links, *texts)))
    if stamp:
        moved = stamp._replace(root=redirection.tree, checksum=stamp.checksum + difference)
        write_stamp(directory, moved)
    return True


def _was_configured_here(build: Path) -> bool:
    """False for a CMake, Meson or Swift build directory that was made at another path."""
    for file, pattern in (
        ("CMakeCache.txt", rb"(?m)^CMAKE_CACHEFILE_DIR:INTERNAL=(.*)$"),
        ("meson-info/meson-info.json", rb'"build": "([^"\\]*)"'),
        ("debug.yaml", _SWIFT_BUILD),
        ("release.yaml", _SWIFT_BUILD),
    ):
        if found := re.search(pattern, contents(build / file, 1 << 24)):
            return os.path.realpath(os.fsdecode(found[1])) == os.path.realpath(build)
    return True


def _maven_compiled_here(target: Path) -> bool:
    """At a new path Maven compiles everything again, yet packs resources that are long deleted."""
    lists = target.glob("maven-status/maven-compiler-plugin/*/*/inputFiles.lst")
    sources = (os.fsdecode(contents(it, 1 << 24)).partition("\n")[0] for it in lists)
    module = os.path.realpath(target.parent)
    return all(not it or os.path.realpath(it).startswith(f"{module}/") for it in sources)


def _forget_cargo_units(tree: Path, target: Path) -> None:
    """Make Cargo rebuild what has another checkout's path compiled in through `env!`."""
    baked = re.compile(rb"(?m)^# env-dep:CARGO_(?:MANIFEST_\w+|BIN_EXE_\S+|TARGET_TMPDIR)=(.*)$")
    for record in (*target.glob("*/deps/*.d"), *target.glob("*/*/deps/*.d")):
        paths = [f"{os.fsdecode(path)}/" for path in baked.findall(contents(record))]
        if any(not it.startswith(f"{tree}/") and "/registry/src/" not in it for it in paths):
            unit = record.stem.rpartition("-")[2]
            for fingerprint in record.parent.parent.glob(f".fingerprint/*-{unit}/*"):
                fingerprint.unlink()
