"""Where a Python virtual environment records absolute paths."""

import json
import os
import re
import shlex
from pathlib import Path
from urllib.parse import unquote

from ramet.files import contents, entries

_ACTIVATION = re.compile(r"""(?m)^[ \t]*(?:export )?VIRTUAL_ENV=(['"]?/.*)""")
# A `#!` line, or the shell prelude that stands in for one that is long or has spaces.
_INTERPRETER = re.compile(r"""\A#!(?:/bin/sh\n'''exec' )?(.*)/bin/python[\d.]*(['"]?)""")
_LONGEST_SHEBANG = 127


def is_virtualenv(directory: Path) -> bool:
    return (directory / "pyvenv.cfg").is_file()


def scripts(venv: Path) -> list[Path]:
    return [Path(it) for it in entries(venv / "bin") if it.is_file(follow_symlinks=False)]


def former_locations(venv: Path) -> set[str]:
    """Where the environment's scripts believe that it is, apart from where it really is."""
    locations = set(
        map(_unquoted, _ACTIVATION.findall(os.fsdecode(contents(venv / "bin/activate"))))
    )
    for script in scripts(venv):
        found = _INTERPRETER.match(os.fsdecode(contents(script)[:4096]))
        # Some scripts name another interpreter on purpose.
        if found and found[1].endswith(f"/{venv.name}"):
            locations.add(_unquoted(found[1] + found[2]) if found[2] else found[1])
    return {location for location in locations if Path(location).resolve() != venv}


def import_hooks(venv: Path) -> list[Path]:
    """The files through which editable installs reach their source."""
    return [
        Path(entry)
        for entry in _site_entries(venv)
        if entry.name.endswith((".pth", ".egg-link"))
        or (entry.name.startswith(("__editable__", "_editable_")) and entry.name.endswith(".py"))
    ]


def origin_records(venv: Path) -> list[Path]:
    """The files that say from which directory or address a package was installed."""
    records = (f"{it.path}/direct_url.json" for it in _site_entries(venv) if "-info" in it.name)
    return [Path(record) for record in records if os.path.isfile(record)]


def copied_sources(venv: Path) -> dict[str, Path]:
    """By package: local directories and archives whose installed copies do not follow edits."""
    sources = {}
    for record in origin_records(venv):
        try:
            origin = json.loads(contents(record))
            path = origin["url"].partition("file://")[2]
            if origin["url"].startswith("file:") and not origin.get("dir_info", {}).get("editable"):
                sources[record.parent.name.partition("-")[0]] = Path(unquote(path))
        except (ValueError, LookupError, TypeError, AttributeError):
            continue
    return sources


def import_roots(venv: Path) -> list[str]:
    """The directories from which editable installs are imported."""
    roots = []
    for hook in import_hooks(venv):
        text = os.fsdecode(contents(hook))
        if hook.suffix == ".pth":
            roots += [line.rstrip() for line in text.split("\n") if line.startswith("/")]
        for mapping in re.findall(r"^MAPPING\b.*", text, re.MULTILINE):
            roots += map(os.path.dirname, re.findall(r": '(/[^']*)'", mapping))
    return roots


def with_usable_shebang(script: bytes) -> bytes:
    """Kernels cut a long `#!` line short, so let the shell start the interpreter."""
    line, _, rest = script.partition(b"\n")
    if len(line) <= _LONGEST_SHEBANG or not line.startswith(b"#!/") or b"/bin/python" not in line:
        return script
    return b"#!/bin/sh\n'''exec' %b \"$0\" \"$@\"\n' '''\n%b" % (line[2:], rest)


def _unquoted(word: str) -> str:
    try:
        return " ".join(shlex.split(word))
    except ValueError:
        return word


def _site_entries(venv: Path) -> list[os.DirEntry[str]]:
    return [it for lib in entries(venv / "lib") for it in entries(f"{lib.path}/site-packages")]
