"""Choosing the Python for a new virtual environment. Managers other than pip choose their own."""

import os
import re
from collections.abc import Mapping

from ramet.files import entries
from ramet.setup.detect.recipe import Folder

_PRINT_VERSION = "import sys; print('%d.%d.%d' % sys.version_info[:3])"


def required_python(folder: Folder) -> str:
    wanted = folder.value("pyproject.toml", "project", "requires-python")
    return wanted if isinstance(wanted, str) else ""


def find_python(folder: Folder, env: Mapping[str, str]) -> str | None:
    """`python3` if the project allows it, or else the newest allowed `python3.N` on PATH."""
    if not (wanted := required_python(folder)):
        return "python3"
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    from ramet.process.command import run_command

    try:
        allowed = SpecifierSet(wanted)
    except InvalidSpecifier:
        return "python3"  # pip explains what is wrong with it.
    for program in ("python3", *_versioned_pythons(folder, env)):
        # Ask it, since a version manager has shims for versions that it will not start.
        argv = [program, "-ISc", _PRINT_VERSION]
        done = run_command(argv, cwd=folder.path, env=env, timeout=60)
        version = re.search(rb"\d+\.\d+\.\d+", done.stdout)
        if done.ok and version and version[0].decode() in allowed:
            return program
    return None


def _versioned_pythons(folder: Folder, env: Mapping[str, str]) -> list[str]:
    found = [
        entry
        for directory in os.get_exec_path(env)
        if not directory.startswith(f"{folder.tree}/")
        for entry in entries(folder.path / directory)
        if re.fullmatch(r"python3\.\d+", entry.name) and os.access(entry, os.X_OK)
    ]
    return [it.path for it in sorted(found, key=lambda it: -int(it.name.partition(".")[2]))]
