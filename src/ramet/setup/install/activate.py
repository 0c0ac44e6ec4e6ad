"""Making commands in a worktree use that worktree's tools and code."""

import os
from collections.abc import Mapping
from pathlib import Path

from ramet.files import entries
from ramet.setup.install.checkouts import Redirection, other_checkouts
from ramet.setup.install.venv import import_roots, is_virtualenv


def activated(tree: Path, env: Mapping[str, str]) -> dict[str, str]:
    """The variables with the tree's own environment first on PATH. Applying it twice is safe."""
    result = dict(env)
    own = _own_virtualenv(tree)
    # Also before they exist, so that a command can install something and then use it.
    first = [f"{own or tree / '.venv'}/bin", f"{tree}/node_modules/.bin"]
    result["PATH"] = _joined([*first, *env.get("PATH", os.defpath).split(os.pathsep)])
    if own:
        result["VIRTUAL_ENV"] = str(own)
        result.pop("PYTHONHOME", None)
    if env.keys() & {"VIRTUAL_ENV", "PYTHONPATH", "NODE_PATH"}:
        redirection = Redirection(tree, other_checkouts(tree))
        for name in env.keys() & {"PYTHONPATH", "NODE_PATH"}:
            result[name] = _joined([redirection.path(it) for it in env[name].split(os.pathsep)])
        if not own and (borrowed := env.get("VIRTUAL_ENV")):
            # The user's active environment has the tools, but imports their checkout's source.
            roots = import_roots(Path(borrowed))
            if ours := [it for it in map(redirection.path, roots) if it not in roots]:
                result["PYTHONPATH"] = _joined([*ours, *filter(None, [result.get("PYTHONPATH")])])
    return result


def _own_virtualenv(tree: Path) -> Path | None:
    """The one at the top, or else the only one in a directory such as `backend`."""
    for name in (".venv", "venv"):
        if is_virtualenv(tree / name):
            return tree / name
    folders = filter(os.DirEntry.is_dir, entries(tree))
    nested = [it for it in folders if os.path.isfile(f"{it.path}/.venv/pyvenv.cfg")]
    return Path(nested[0].path, ".venv") if len(nested) == 1 else None


def _joined(directories: list[str]) -> str:
    return os.pathsep.join(dict.fromkeys(os.pathsep.join(directories).split(os.pathsep)))
