"""Files that an operating system drops into folders. Unless git tracks one, it is nobody's work."""

import re
from pathlib import Path

from ramet.files import contents

_LITTER = re.compile(
    r"\.ds_store|\.localized|icon\r"  # macOS
    r"|(?:eh)?thumbs\.db|desktop\.ini|.+:zone\.identifier"  # Windows, also through WSL
    r"|\.directory|\.nfs[0-9a-f]{8,}|\.fuse_hidden[0-9a-f]+"  # KDE; deleted files that are open
)
# macOS keeps a file's extended attributes in `._name` where the disk has no place for them.
_APPLE_DOUBLE = b"\x00\x05\x16\x07"


def is_litter(tree: Path, path: str) -> bool:
    name = path.rpartition("/")[2]
    if name.startswith("._"):
        return contents(tree / path).startswith(_APPLE_DOUBLE)
    return bool(_LITTER.fullmatch(name.lower()))
