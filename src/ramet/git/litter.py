"""Files that an operating system drops into folders. Unless git tracks one, it is nobody's work."""

from pathlib import Path

from ramet.files import contents

_NAMES = frozenset({".ds_store", ".localized", "icon\r", "thumbs.db", "ehthumbs.db", "desktop.ini"})
# macOS keeps a file's extended attributes in `._name` where the disk has no place for them.
_APPLE_DOUBLE = b"\x00\x05\x16\x07"


def is_litter(tree: Path, path: str) -> bool:
    name = path.rpartition("/")[2]
    if name.startswith("._"):
        return contents(tree / path).startswith(_APPLE_DOUBLE)
    return name.lower() in _NAMES
