"""Which ignored files can be rebuilt. Everything else that is ignored counts as precious."""

from pathlib import Path

# Not saved, and kept when a tree is recycled.
_KEPT = frozenset(
    {
        *("node_modules", "bower_components", ".pnpm-store", ".next", ".turbo", ".parcel-cache"),
        *(".venv", "__pypackages__", ".conda", ".tox", ".nox", ".mypy_cache", ".ruff_cache"),
        *("target", "build", "_build", ".build", ".gradle", ".dart_tool", "Pods"),
    }
)
# The same, but only beside (or holding) a file which shows what they are.
_KEPT_WITH = {
    "venv": ("pyvenv.cfg",),
    "env": ("pyvenv.cfg",),
    ".env": ("pyvenv.cfg",),
    "vendor": ("../composer.json", "../go.mod", "../Gemfile"),
    "deps": ("../mix.exs",),
    "obj": ("project.assets.json",),
}
# Not saved, and not kept: stale output would mislead the next task.
_DROPPED = frozenset(
    {"__pycache__", ".pytest_cache", "dist", "htmlcov", ".nuxt", ".svelte-kit", ".nyc_output"}
)
_COMPILED = (".pyc", ".pyo", ".o", ".class")


def is_kept(root: Path, directory: str, configured: tuple[str, ...]) -> bool:
    name = directory.rpartition("/")[2]
    if name in _KEPT or name.endswith(".egg-info") or name in configured or directory in configured:
        return True
    return any((root / directory / proof).exists() for proof in _KEPT_WITH.get(name, ()))


def is_rebuildable(root: Path, directory: str, configured: tuple[str, ...]) -> bool:
    return directory.rpartition("/")[2] in _DROPPED or is_kept(root, directory, configured)


def is_compiled(file: str) -> bool:
    return file.endswith(_COMPILED)
