"""A `Gemfile.lock` that was written on another platform, say on a Mac and used on Linux.

Frozen, Bundler refuses it. Otherwise every `bundle` command adds this platform to the file. That
changes no version, so Ramet lets it happen and does not count it as an edit.
"""

import re

LOCKFILE = "Gemfile.lock"
_REFUSAL = "Your bundle only supports platforms"


def refused_this_platform(output: str) -> bool:
    return _REFUSAL in " ".join(output.split())


def only_adds_platform(before: bytes, after: bytes) -> bool:
    """Whether the lockfile gained a platform, kept every line, and asks for the same gems."""
    old, new = _sections(before), _sections(after)
    # Bundler records its own version and Ruby's whenever it writes the file.
    locked = old.keys() - {b"BUNDLED WITH", b"RUBY VERSION"}
    return (
        old.get(b"PLATFORMS") != new.get(b"PLATFORMS")
        and old.get(b"DEPENDENCIES") == new.get(b"DEPENDENCIES")
        and all(old[title] <= new.get(title, set()) for title in locked)
    )


def _sections(lockfile: bytes) -> dict[bytes, set[bytes]]:
    sections: dict[bytes, set[bytes]] = {}
    for title, lines in re.findall(rb"(?m)^(\S.*)\n((?: .*\n?)*)", lockfile.replace(b"\r", b"")):
        sections.setdefault(title, set()).update(lines.splitlines())
    return sections
