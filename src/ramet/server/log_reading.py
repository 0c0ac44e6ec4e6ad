"""Reading a log in parts while it grows."""

import codecs
import os
from pathlib import Path

from ramet.server.responses import LogPart

LARGEST_PART = 1 << 20
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


def read_part(path: Path, offset: int) -> LogPart:
    """From a byte offset, which counts from the end if negative. No character is cut in two."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        start = max(0, size + offset) if offset < 0 else min(offset, size)
        file.seek(start)
        data = file.read(min(LARGEST_PART, size - start))
    if offset < 0:
        whole = data.lstrip(_CONTINUATION_BYTES)
        start, data = start + len(data) - len(whole), whole
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    text = decoder.decode(data)
    unfinished, _ = decoder.getstate()
    end = start + len(data) - len(unfinished)
    return LogPart(text=text, offset=start, next_offset=end, size=size)
