"""Joining the lines that both sides added at one spot.

1. Split each addition into entries: a line with all that belongs to it, such as a function with
   its body or a heading with its text.
2. Keep one copy of an entry that both added. If both added the same heading or table, join what
   is under it. If both gave one name different meanings, give up.
3. Put the entries in order. Those that continue the block above come before those that start a new
   one, and sorted imports stay sorted.
"""

import re
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from ramet.landing.auto.text import (
    CLOSERS,
    Kind,
    Unsettled,
    body_of,
    depth_change,
    leads_on,
    level_of,
    split_ending,
)

IMPORT = re.compile(
    r"\s*(import\b|from \S+ import\b|(pub )?(use|mod) |export (type )?[{*]|#include|using )"
)
BULLET = re.compile(r"\s*[-*+] ")
REQUIREMENT = re.compile(r"""["']([\w.-]+)(\[[\w,]*\])? ?([=~!]=|[<>]=?) ?\d[^;]*$""")
_CONTINUES = re.compile(r"\s*([)\]}]|</|\.\w|(else|elif|except|finally|catch|end|fi|done|esac)\b)")
_CONTAINER = re.compile(r"import \(|require \(|(pub )?mod \w+ \{|[A-Z][a-z]+:")
_NAMED_IMPORT = re.compile(
    r"(\s*import (?:type )?\{ ?|\s*from \S+ import )(\w(?:[\w, ]*\w)?)( ?\} from .*|)"
)
_GO_ENTRY = re.compile(r'\t((_ )?"[^"]+"|\S+ v\d\S*( // indirect)?)')
_FENCE = re.compile(r"```|\"\"\"|'''")
_NAMES = [
    re.compile(pattern)
    for pattern in (
        r"(?:(?:export|default|pub(?:\(\w+\))?|async|static|abstract|unsafe) )*"
        r"(?:def|class|function\*?|fn|const|let(?: mut)?|var|type|struct|enum|interface|trait"
        r"|func(?: \([^)]*\))?) +\w+",
        r"(?:case .+?(?=:)|.+?(?= =>))",
        r"(?:public|private|protected|internal) [^=;{]+?(?= =|;| \{|$)(?<!,)",
        r"(?!(?:if|for|while|switch|catch|try|else|finally|do|with|return)\b)"
        r"(?:(?:async |static )*\w+(?=\([^()\"']*\)(?:: .+)? \{$)"
        r"|(?:export |ENV |ARG )?(?:[\w.$/@-]+|\"[^\"]*\"|'[^']*')"
        r"(?=\??\s*(?::(?![:/])|=|[<>~]=)| v\d))",
    )
]


class Order(NamedTuple):
    theirs_first: bool = False
    keep_sorted: bool = True


class Addition(NamedTuple):
    lines: list[str]
    wraps: bool = False
    """Whether it opens a block around the lines below."""
    relinks: tuple[str, str] | None = None
    """If it extends the statement above: how the line above ended before, and how it ends now."""


@dataclass
class _Entry:
    level: int
    lines: list[str]
    blanks_above: list[str]
    blanks_below: list[str] = field(default_factory=list)
    stays_last: bool = False
    used_later: bool = False
    """Whether the rest of its addition mentions its first word."""

    @property
    def text(self) -> list[str]:
        return [body_of(line) for line in self.lines]


def join(
    ours: Addition, theirs: Addition, kind: Kind, order: Order, above: str = "", below: str = ""
) -> list[str]:
    """`above` and `below` are the lines around the spot."""
    if [body_of(line) for line in ours.lines] == [body_of(line) for line in theirs.lines]:
        return ours.lines
    first, second = _entries(ours, kind), _entries(theirs, kind)
    if not first or not second:
        return (theirs if second else ours).lines
    if ours.wraps and theirs.wraps and first[-1].text != second[-1].text:
        raise Unsettled("both sides put the same lines into different blocks")
    if order.theirs_first:
        first, second = second, first
    last_blanks = max(first[-1].blanks_below, second[-1].blanks_below, key=len)
    entries = _united(first, second, kind, order)
    if order.keep_sorted and all(_is_sorted(it, kind, above, below) for it in (first, second)):
        entries.sort(key=lambda entry: entry.lines[0].lower())
    entries.sort(key=lambda it: (-it.level, not _CONTINUES.match(it.lines[0]), it.stays_last))
    lines = entries[0].blanks_above + entries[0].lines
    for previous, entry in pairwise(entries):
        blanks = max(previous.blanks_below, entry.blanks_above, key=len)
        were_neighbours = previous.blanks_below is entry.blanks_above
        if previous.level == entry.level and not were_neighbours:
            if all(BULLET.match(it.lines[0]) for it in (previous, entry)):
                blanks = []
            if ours.relinks and ours.relinks == theirs.relinks:
                old, new = ours.relinks
                if split_ending(lines[-1])[1] == old:
                    lines[-1] = lines[-1].removesuffix(old) + new
            elif kind != "prose" and above.rstrip().endswith(","):
                lines[-1] = with_comma(lines[-1])
        lines += blanks + entry.lines
    return lines + ([] if entries[-1].stays_last else last_blanks)


def with_comma(line: str) -> str:
    """The line as an entry that another follows."""
    complete = re.search(r"[,;:(\[{]\s*$|(^|\s)(#|//|/\*)", line) or not line.strip()
    return line if complete else line.rstrip() + ","


def only_defines(lines: list[str], kind: Kind) -> bool:
    entries = _entries(Addition(lines), kind)
    return all(_name(it, kind) or IMPORT.match(it.lines[0]) for it in entries)


def _entries(addition: Addition, kind: Kind) -> list[_Entry]:
    entries: list[_Entry] = []
    blanks: list[str] = []
    depth, fenced = 0, False
    for index, line in enumerate(addition.lines):
        if not line.strip():
            blanks.append(line)
            continue
        level, last = level_of(addition.lines, index, kind), entries[-1] if entries else None
        if last and (
            fenced
            or depth > 0
            or level > last.level
            or (level == last.level and _belongs_to(last, line, bool(blanks), kind))
        ):
            last.lines += [*blanks, line]
        else:
            if last and level == last.level:
                last.blanks_below = blanks
            entries.append(_Entry(level, [line], blanks))
        blanks = []
        fenced ^= len(_FENCE.findall(line)) % 2 == 1
        if kind != "prose" and not fenced:
            depth = max(0, depth + depth_change(line))
    later: set[str] = set()
    for entry in reversed(entries):
        words = re.findall(r"\w+", " ".join(entry.lines))
        entry.used_later = not later.isdisjoint(words[:1]) and "." not in entry.lines[0].split()[0]
        later.update(words)
    if entries:
        last = entries[-1]
        last.blanks_below = blanks
        last.stays_last = addition.wraps or (not blanks and leads_on(last.lines[-1], kind))
    return entries


def _belongs_to(entry: _Entry, line: str, after_blank: bool, kind: Kind) -> bool:
    previous = entry.lines[-1]
    if kind == "prose":  # A paragraph or a table goes on, but each item of a list is its own.
        return entry.level >= 0 and not after_blank and not BULLET.match(line)
    if kind == "yaml" and BULLET.match(line) and entry.lines[0].rstrip().endswith(":"):
        return not BULLET.match(entry.lines[0])
    decorated = entry.lines[0].lstrip().startswith("@") and previous.strip() == ")"
    return (
        bool(_CONTINUES.match(line)) or decorated or (leads_on(previous, kind) and not after_blank)
    )


def _united(first: list[_Entry], second: list[_Entry], kind: Kind, order: Order) -> list[_Entry]:
    for one, other in ((first, second), (second, first)):
        if [it.text for it in other] == [it.text for it in one[: len(other)]]:
            return list(one)  # One side added all that the other did, and went on.
    entries = list(first)
    places = {_identity(entry, kind): index for index, entry in enumerate(first)}
    place = len(first)  # What the second has before a shared entry stays before it.
    for entry in reversed(second):
        identity = _identity(entry, kind)
        if identity is None or identity not in places:
            entries.insert(place, entry)
            continue
        found = places.pop(identity)
        if (twin := first[found]).text != entry.text:
            twin.lines = _joined_contents(twin, entry, kind, order)
        place = min(place, found)
    return entries


def _identity(entry: _Entry, kind: Kind) -> tuple[object, ...] | None:
    """Equal for two entries that are the same thing. None for a step, which may be needed twice."""
    if name := _name(entry, kind):
        return entry.level, name
    head = entry.lines[0]
    is_listed = head.rstrip().endswith(",") or re.fullmatch(r"(?!#)[^\s();]+", head)
    if kind in ("code", "shell") and not (
        IMPORT.match(head) or _GO_ENTRY.fullmatch(head) or is_listed
    ):
        return None
    return None if head.lstrip().startswith(CLOSERS) else (entry.level, *entry.text)


def _head(entry: _Entry, kind: Kind) -> int:
    """Which line says what the entry is, after its comments and decorators."""
    return next((at for at, line in enumerate(entry.lines) if not leads_on(line, kind)), 0)


def _name(entry: _Entry, kind: Kind) -> str | None:
    """What the entry defines, if there can be only one of that."""
    head = entry.lines[_head(entry, kind)].strip()
    if entry.level < 0:
        return None if head.startswith("[[") else head
    if kind == "prose":
        is_row = len(entry.lines) == 1 and head.startswith("|")
        return (head.split("|")[1].strip() or None) if is_row else None
    if _CONTAINER.fullmatch(head):
        return head
    if imported := _NAMED_IMPORT.fullmatch(head):
        return f"{imported[1]}...{imported[3]}"
    if requirement := REQUIREMENT.match(head):
        return requirement[1]
    found = next(filter(None, (pattern.match(head) for pattern in _NAMES)), None)
    if not found or "overload" in entry.lines[0] or depth_change(found[0]):
        return None
    name, rest = found[0], head[found.end() :]
    if kind in ("code", "shell"):
        builds_on_itself = re.match(rf"\s*=.*\b{re.escape(name)}\b", rest)
        is_scratch = entry.level > 0 and entry.used_later and re.match(r"\s*=[^>]", rest)
        if builds_on_itself or is_scratch or name in (".PHONY", "func init"):
            return None
    return name.strip("\"'")


def _joined_contents(one: _Entry, other: _Entry, kind: Kind, order: Order) -> list[str]:
    imports = [_NAMED_IMPORT.fullmatch("\n".join(it.lines)) for it in (one, other)]
    if imports[0] and imports[1]:
        names = {name.strip() for it in imports if it for name in it[2].split(",")}
        return [imports[0][1] + ", ".join(sorted(names, key=str.lower)) + imports[0][3]]
    head = _head(one, kind)
    start = head + (2 if kind == "prose" and not one.lines[0].startswith("#") else 1)
    if (
        (kind in ("code", "shell") and not _CONTAINER.fullmatch(one.lines[head].strip()))
        or one.lines[: head + 1] != other.lines[: head + 1]
        or (one.level >= 0 and min(len(one.lines), len(other.lines)) <= start)
    ):
        raise Unsettled(f"both sides added {_name(one, kind)}, in different ways")
    end = -1 if one.level >= 0 and one.lines[-1].lstrip().startswith(CLOSERS) else None
    first, second = (Addition(it.lines[start:end]) for it in (one, other))
    joined = join(first, second, kind, order._replace(theirs_first=False))
    return one.lines[:start] + joined + (one.lines[end:] if end else [])


def _is_sorted(entries: list[_Entry], kind: Kind, above: str, below: str) -> bool:
    """Whether these are imports or keys that were put in their place in a sorted list."""
    lines = [line for entry in entries for line in entry.lines]
    if len(lines) != len(entries) or any(it.blanks_above or it.blanks_below for it in entries):
        return False
    if all(IMPORT.match(line) or _GO_ENTRY.fullmatch(line) for line in lines):
        return lines == sorted(lines, key=str.lower)
    if kind not in ("json", "toml") or not all(_name(entry, kind) for entry in entries):
        return False
    peers = [it for it in (above, *lines, below) if _name(_Entry(0, [it], []), kind)]
    peers = [it for it in peers if level_of([it], 0, kind) == entries[0].level]
    return len(peers) > len(lines) and peers == sorted(peers, key=str.lower)
