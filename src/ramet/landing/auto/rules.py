"""Merging three versions of a text file by rule. This is pure: it runs nothing and reads no file.

1. Find each side's edits (`align.py`).
2. Apply those that do not overlap, even if they touch. If the other side has indented the lines
   around an edit, the edit is indented with them.
3. Join what both added at one spot (`additions.py`), and merge a statement that both changed
   token by token (`statements.py`). Give up on any other overlap.
4. Do that for each sensible order, and keep the results that hold every word that either side
   added and that parse (`syntax.py`).
"""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from ramet.landing.auto.additions import BULLET, Addition, Order, join, only_defines, with_comma
from ramet.landing.auto.align import Edit, line_edits
from ramet.landing.auto.statements import merge_statement
from ramet.landing.auto.syntax import syntax_error
from ramet.landing.auto.text import (
    CLOSERS,
    Kind,
    Unsettled,
    body_of,
    changed_one,
    indent_of,
    kind_of,
    split_ending,
)

MOST_BYTES = 2 << 20
ORDERS = (Order(), Order(theirs_first=True, keep_sorted=False), Order(keep_sorted=False))
_BOM = "\ufeff"


def merge_file(path: str, base: bytes, ours: bytes, theirs: bytes) -> list[bytes]:
    """The sensible results, best first. Raises `Unsettled` if there is none."""
    if any(b"\0" in it for it in (base, ours, theirs)):
        raise Unsettled("it is not text")
    if max(map(len, (base, ours, theirs))) > MOST_BYTES:
        raise Unsettled(f"it is larger than {MOST_BYTES >> 20} MiB")
    kind = kind_of(path)
    texts = [it.decode(errors="surrogateescape") for it in (base, ours, theirs)]
    bom = changed_one(*(_BOM * it.startswith(_BOM) for it in texts))
    line_ends = ["\r\n" if 0 < it.count("\n") == it.count("\r\n") else "\n" for it in texts]
    texts = [
        it.removeprefix(_BOM).replace(end, "\n") for it, end in zip(texts, line_ends, strict=True)
    ]
    last_end = changed_one(*("\n" * it.endswith("\n") for it in texts))
    old, *sides = (it.removesuffix("\n").split("\n") if it else [] for it in texts)
    if path.endswith((".go", "go.mod", "go.work")):
        old, *sides = _with_go_blocks([old, *sides])
    if not old and sides[0][:1] != sides[1][:1] and not all(only_defines(it, kind) for it in sides):
        raise Unsettled("both sides created it, with different contents")
    our_side, their_side = (_Side(old, side, kind) for side in sides)
    results: list[str] = []
    problem = None
    # No gate cares about the order of prose, so another order would only waste a run.
    for order in ORDERS[:1] if kind == "prose" else ORDERS:
        lines = _Merge(old, our_side, their_side, kind, order).run()
        text = "\n".join(_with_json_commas(lines) if kind == "json" else lines) + last_end
        if text not in results:
            if found := _lost_word(text, *texts) or syntax_error(path, text, *texts[1:]):
                problem = problem or found
            else:
                results.append(text)
    if not results:
        raise Unsettled(problem)
    line_end = changed_one(*line_ends)
    return [(bom + it.replace("\n", line_end)).encode(errors="surrogateescape") for it in results]


class _Side:
    def __init__(self, base: list[str], lines: list[str], kind: Kind) -> None:
        self.base, self.lines = base, lines
        edits = line_edits(base, lines, kind)
        self.added: dict[int, Edit] = {}
        self.replaced: list[Edit] = []
        self.removed: dict[int, Edit] = {}
        self.kept: dict[int, int] = {}
        """Where each line of the base is now, unless an edit took it."""
        at = new_at = 0
        for edit in [*edits, Edit(len(base), len(base), len(lines), len(lines))]:
            self.kept.update(zip(range(at, edit.start), range(new_at, edit.new_start), strict=True))
            at, new_at = edit.end, edit.new_end
            if edit.only_removes:
                self.removed.update(dict.fromkeys(range(edit.start, edit.end), edit))
            elif edit.only_adds:
                earlier = self.added.get(edit.start, edit)  # Two may have slid together.
                self.added[edit.start] = edit._replace(new_start=earlier.new_start)
            else:
                self.replaced.append(edit)
        self._now = self.kept | {edit.start: edit.new_start for edit in self.replaced}

    def text_of(self, start: int, end: int) -> list[str]:
        """What has become of these lines of the base, without what was added around them."""
        lines = []
        replaced = {edit.start: edit for edit in self.replaced}
        for at in range(start, end):
            for edit in (self.added.get(at) if at > start else None, replaced.get(at)):
                lines += self.lines[edit.new_start : edit.new_end] if edit else []
            lines += [self.lines[self.kept[at]]] if at in self.kept else []
        return lines

    def new_ending(self, at: int) -> tuple[str, str] | None:
        """The old and new ending of the line above an addition, unless only a comma is new."""
        if not at or not (start := self.added[at].new_start):
            return None
        (was, old), (now, new) = map(split_ending, (self.base[at - 1], self.lines[start - 1]))
        return (old, new) if was == now and new not in (old, f"{old},") else None

    def indent(self, at: int | None) -> tuple[str, str]:
        """The indentation of a line in the base, and on this side."""
        if at is None or at not in self._now or not self.lines[self._now[at]].strip():
            return "", ""
        return indent_of(self.base[at]), indent_of(self.lines[self._now[at]])

    def shift(self, at: int | None) -> int:
        old, new = self.indent(at)
        return len(new) - len(old)


class _Merge:
    def __init__(self, base: list[str], ours: _Side, theirs: _Side, kind: Kind, order: Order):
        self._base, self._ours, self._theirs = base, ours, theirs
        self._kind, self._order = kind, order
        self._lines: list[str] = []

    def run(self) -> list[str]:
        changed = self._changed_spans()
        at = 0
        try:
            while True:
                self._add(at)
                if at == len(self._base):
                    return self._lines
                if at in changed:
                    self._lines += self._change(at, changed[at])
                elif at in self._ours.kept and at in self._theirs.kept:
                    self._lines.append(self._kept_line(at))
                at = changed.get(at, at + 1)
        except Unsettled as error:
            raise Unsettled(f"{error} (near line {len(self._lines) + 1})") from None

    def _changed_spans(self) -> dict[int, int]:
        """Where each group of overlapping replacements starts and ends."""
        spans: dict[int, int] = {}
        start = -1
        for edit in sorted(self._ours.replaced + self._theirs.replaced):
            if edit.start >= spans.get(start, 0):
                start = edit.start
            spans[start] = max(spans.get(start, 0), edit.end)
        return spans

    def _kept_line(self, at: int) -> str:
        base = self._base[at]
        ours, theirs = (side.lines[side.kept[at]] for side in (self._ours, self._theirs))
        if base in (ours, theirs) or ours == theirs or not base.strip():
            return changed_one(base, ours, theirs)
        versions = (base, ours, theirs)
        return _merged_indent(*versions) + changed_one(*(it.lstrip() for it in versions))

    def _change(self, start: int, end: int) -> list[str]:
        base = self._base[start:end]
        ours, theirs = (side.text_of(start, end) for side in (self._ours, self._theirs))
        if base in (ours, theirs) or ours == theirs:
            return changed_one(base, ours, theirs)
        if not any(map(str.strip, base)) or self._fill_placeholder(base, ours, theirs):
            return join(Addition(ours), Addition(theirs), self._kind, self._order)
        if not any(map(str.strip, ours)) or not any(map(str.strip, theirs)):
            raise Unsettled("one side removed lines that the other changed")
        firsts = [next(line for line in lines if line.strip()) for lines in (base, ours, theirs)]
        old, one, other = (
            "\n".join(_shifted(lines, indent_of(first), ""))
            for lines, first in zip((base, ours, theirs), firsts, strict=True)
        )
        if old in (one, other):
            merged = changed_one(old, one, other)
        else:
            merged = merge_statement(old, one, other, self._kind, self._order)
        indent = _merged_indent(*firsts)
        # A line that reaches further left than the first could not be shifted with it.
        for lines, first in zip((ours, theirs), firsts[1:], strict=True):
            if any(it.strip() and not it.startswith(indent_of(first)) for it in lines):
                if len(set(map(indent_of, firsts))) > 1:
                    raise Unsettled("one side indented lines that the other changed")
                old, one, other = ("\n".join(it) for it in (base, ours, theirs))
                return merge_statement(old, one, other, self._kind, self._order).split("\n")
        return _shifted(merged.split("\n"), "", indent)

    def _fill_placeholder(self, base: list[str], ours: list[str], theirs: list[str]) -> bool:
        """Whether both replaced a line such as "Nothing yet" with the first items of a list."""
        is_item = [bool(lines and BULLET.match(lines[0])) for lines in (base, ours, theirs)]
        return self._kind == "prose" and len(base) == 1 and is_item == [False, True, True]

    def _add(self, at: int) -> None:
        """Take what the sides added above this line of the base."""
        if at not in self._ours.added and at not in self._theirs.added:
            return
        above, below = self._filled(range(at - 1, -1, -1)), self._filled(range(at, len(self._base)))
        pairs = ((self._ours, self._theirs), (self._theirs, self._ours))
        ours, theirs = (self._addition(side, other, at, above, below) for side, other in pairs)
        line_above = self._lines[-1] if self._lines else ""
        # The last entry of a list may have got its comma for the sake of what follows it.
        for side, _ in pairs:
            edit = side.added.get(at)
            if edit and edit.new_start and self._lines and self._kind != "prose":
                own_above = side.lines[edit.new_start - 1]
                if own_above.endswith(",") and body_of(own_above) == body_of(line_above):
                    line_above = self._lines[-1] = with_comma(line_above)
        line_below = "" if below is None else self._base[below]
        if ours.lines and theirs.lines:
            self._lines += join(ours, theirs, self._kind, self._order, line_above, line_below)
        else:
            self._lines += ours.lines or theirs.lines

    def _filled(self, places: range) -> int | None:
        return next((at for at in places if self._base[at].strip()), None)

    def _addition(
        self, side: _Side, other: _Side, at: int, above: int | None, below: int | None
    ) -> Addition:
        edit = side.added.get(at)
        lines = side.lines[edit.new_start : edit.new_end] if edit else []
        first = next((line for line in lines if line.strip()), None)
        if first is None:
            return Addition(lines)
        depth = len(indent_of(first))
        if (
            above is not None
            and (removal := other.removed.get(above))
            and above not in side.removed
        ):
            gone = [it for it in self._base[removal.start : at] if it.strip()]
            inside = below is not None and other.removed.get(below) == removal
            if inside or depth > min(len(indent_of(it)) for it in gone):
                raise Unsettled("one side added to lines that the other removed")
        continues_above = below is None or depth > len(side.indent(below)[1])
        anchor = above if continues_above else min(above, below, key=other.shift)
        if other.shift(anchor) and not side.shift(anchor):
            lines = _shifted(lines, *other.indent(anchor))
        wraps = side.shift(below) > side.shift(above)
        return Addition(lines, wraps, side.new_ending(at) if self._kind != "prose" else None)


def _merged_indent(base: str, ours: str, theirs: str) -> str:
    indents = [indent_of(line) for line in (base, ours, theirs)]
    if len(set(indents)) == 3:
        raise Unsettled("both sides indented the same lines, in different ways")
    return changed_one(*indents)


def _shifted(lines: list[str], old: str, new: str) -> list[str]:
    """The lines, moved sideways as far as it is from the indentation `old` to `new`."""
    if new.startswith(old):
        return [new[len(old) :] + line if line.strip() else line for line in lines]
    less = old[len(new) :] if old.startswith(new) else None
    return [
        line.removeprefix(less) if less else new + line.removeprefix(old) if line.strip() else line
        for line in lines
    ]


def _with_go_blocks(versions: list[list[str]]) -> Iterator[list[str]]:
    """Go turns a lone import or requirement into a block when a second comes. Do so everywhere."""
    known = {line for lines in versions for line in lines}
    for lines in versions:
        widened = []
        for line in lines:
            word, _, rest = line.partition(" ")
            in_block = word in ("import", "require", "use") and f"\t{rest}" in known
            widened += [f"{word} (", f"\t{rest}", ")"] if in_block else [line]
        yield widened


def _with_json_commas(lines: list[str]) -> list[str]:
    """In JSON, whether a line ends with a comma follows from the next line."""
    filled = [at for at, line in enumerate(lines) if line.strip()]
    if any(lines[at].lstrip().startswith(("//", "/*", ",")) for at in filled):
        return lines
    for at, following in pairwise(filled):
        line = lines[at]
        if lines[following].lstrip().startswith(CLOSERS):
            lines[at] = line.removesuffix(",")
        elif re.search(r'["\w\]}]$', line):
            lines[at] = line + ","
    return lines


def _lost_word(merged: str, base: str, ours: str, theirs: str) -> str | None:
    """The last defence of the promise that no rule drops what a side added."""
    result, old, *sides = (Counter(re.findall(r"\w+", it)) for it in (merged, base, ours, theirs))
    for side, other in (sides, sides[::-1]):
        for word in side - old:
            if result[word] < side[word] - max(0, old[word] - other[word]):
                return f"the merge would lose {word!r}"
    return None
