"""What detection works with: a project's folder, and the way to install it."""

import json
import os
import posixpath
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from ramet.files import contents, entries
from ramet.text import decode

_MANIFEST_LIMIT = 1 << 22

Step = tuple[str, ...]


class Recipe(NamedTuple):
    """Paths are relative to the project's folder."""

    manager: str
    steps: tuple[Step, ...]
    variant: str = ""
    """Shown after the name, as in `Python (uv)`."""
    home: str | None = None
    """Where the dependencies go. Without one, the manager's own cache decides what to skip."""
    runtime: str | None = None
    """A program besides the manager whose version matters."""
    byproducts: tuple[str, ...] = ()
    """Files that the manager may write although nobody asked, such as a first lockfile."""
    env: Mapping[str, str] = MappingProxyType({})
    """`{home}` stands for the absolute path of `home`."""


def run(command: str, *arguments: str, byproducts: tuple[str, ...] = ()) -> Recipe:
    """A recipe of one command, whose first word is the manager."""
    words = (*command.split(), *arguments)
    return Recipe(words[0], (words,), byproducts=byproducts)


class Folder:
    """A directory that may hold a project. A manifest that cannot be parsed reads as empty,
    so that the package manager gets to explain what is wrong with it."""

    def __init__(self, tree: Path, directory: str) -> None:
        self.tree = tree
        self.directory = directory
        """Relative to the tree, whose top is `.`."""
        self.path = tree / directory
        self._parsed: dict[str, dict[str, Any]] = {}

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(entry.name for entry in entries(self.path))

    def has(self, *names: str) -> bool:
        return not self.names.isdisjoint(names)

    def ending(self, *suffixes: str) -> list[str]:
        return sorted(name for name in self.names if name.endswith(suffixes))

    def text(self, name: str) -> str:
        return decode(contents(self.path / name, _MANIFEST_LIMIT))

    def value(self, name: str, *keys: str) -> Any:
        """What a JSON, TOML or YAML manifest holds under the keys, or None."""
        if name not in self._parsed:
            self._parsed[name] = _parse(name, self.text(name))
        found: Any = self._parsed[name]
        for key in keys:
            found = found.get(key) if isinstance(found, dict) else None
        return found

    def strings(self, name: str, *keys: str) -> list[str]:
        """The texts in a list, or among a table's values."""
        found = self.value(name, *keys)
        items = found.values() if isinstance(found, dict) else found
        return [it for it in items if isinstance(it, str)] if isinstance(found, dict | list) else []

    def resolve(self, path: str) -> str:
        """A path written in this folder's manifests, relative to the tree."""
        return posixpath.normpath(posixpath.join(self.directory, path.replace("\\", "/")))

    def path_to(self, other: "Folder") -> str:
        return os.path.relpath(other.path, self.path)

    def lies_below(self, name: str) -> bool:
        """Whether a directory above this one, within the tree, has such a file."""
        return any((self.tree / it / name).exists() for it in Path(self.directory).parents)

    def holds(self, other: "Folder") -> bool:
        return self.directory == "." or other.directory.startswith(f"{self.directory}/")


def _parse(name: str, text: str) -> dict[str, Any]:
    parsed: object = None
    try:
        if not text:
            return {}
        if name.endswith(".toml"):
            import tomllib

            parsed = tomllib.loads(text)
        elif name.endswith(".yaml"):
            parsed = _parse_yaml(text)
        else:
            parsed = json.loads(text)
    except (ValueError, RecursionError):
        pass
    return parsed if isinstance(parsed, dict) else {}


def _parse_yaml(text: str) -> object:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        return YAML(typ="safe", pure=True).load(text)
    except YAMLError:
        return None
