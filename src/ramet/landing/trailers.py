"""The lines at the end of a commit message that name the files which `auto` has settled."""

import re
from collections.abc import Iterable, Mapping, Sequence

from ramet.text import printable

SETTLED, REGENERATED = "Settled-by-rule", "Regenerated"

_OWN = re.compile(rf"^({SETTLED}|{REGENERATED}): (.+)$", re.MULTILINE)
_ENDS_WITH_TRAILERS = re.compile(r"\n(\n[\w-]+: .+)+\Z")


def with_trailers(message: str, files: Mapping[str, Sequence[str]]) -> str:
    lines = [f"{key}: {printable(path)}" for key, paths in files.items() for path in paths]
    if not (lines := [line for line in lines if line not in message.splitlines()]):
        return message
    message = message.strip()
    gap = "\n" if _ENDS_WITH_TRAILERS.search(message) else "\n\n"
    return message + gap + "\n".join(lines) + "\n"


def settled_files(messages: Iterable[str]) -> dict[str, list[str]]:
    """What the trailers of these messages name, by trailer."""
    found: dict[str, list[str]] = {}
    for key, path in sorted({pair for message in messages for pair in _OWN.findall(message)}):
        found.setdefault(key, []).append(path)
    return found


def describe(files: Mapping[str, Sequence[str]]) -> str:
    titles = {SETTLED: "Settled by rule", REGENERATED: "Made again"}
    named = ((title, files.get(key)) for key, title in titles.items())
    return " ".join(f"{title}: {', '.join(map(printable, it))}." for title, it in named if it)
