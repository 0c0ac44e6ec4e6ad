"""The parts of a checkout from which Composer makes files in `vendor`."""

import posixpath
from typing import Any

from ramet.setup.detect.recipe import Folder

_MANIFEST = "composer.json"


def composer_sources(folder: Folder) -> list[str]:
    """Local packages that it copied, and the folders whose classes it listed."""
    # An authoritative class map has no fallback for a class that it does not list.
    everything = folder.value(_MANIFEST, "config", "classmap-authoritative") is True
    paths = [
        path
        for key in ("autoload", "autoload-dev")
        for path in _scanned(folder.value(_MANIFEST, key), everything)
    ]
    for package in folder.value("vendor/composer/installed.json", "packages") or ():
        if (dist := package.get("dist") or {}).get("type") != "path":
            continue
        place = folder.path / "vendor/composer" / (package.get("install-path") or ".")
        inside = [_MANIFEST, *_scanned(package.get("autoload"), everything)]
        paths += (
            posixpath.join(dist["url"], it) for it in (inside if place.is_symlink() else [""])
        )
    # A pattern stands for the folder that it starts in.
    return [
        folder.resolve(posixpath.dirname(it.split("*")[0]) if "*" in it else it) for it in paths
    ]


def _scanned(autoload: Any, everything: bool) -> list[str]:
    if not isinstance(autoload, dict):
        return []
    groups = [autoload.get("classmap")]
    for standard in ("psr-4", "psr-0") if everything else ():
        groups += (autoload.get(standard) or {}).values()
    paths = (path for group in groups for path in (group if isinstance(group, list) else [group]))
    return [path for path in paths if isinstance(path, str)]
