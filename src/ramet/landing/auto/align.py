"""Finding what one side did to the lines of a file, in edits as small as they can be.

Git's diff is too coarse for the rules. To it, a block that was indented is rewritten, and a changed
line with new lines above it is one change.

1. Match equal lines, ignoring indentation and a last comma. Lines that occur once anchor the rest.
2. Between matches, pair each changed statement with the one that it most resembles.
3. Where added or removed lines could be placed in several ways, choose the one that keeps
   functions and blocks whole. Two additions at one spot can then follow each other.
4. Split an addition that runs past the end of a block: one part extends the block, and the rest
   comes after it.
"""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

from ramet.landing.auto.text import Kind, body_of, depth_change, indent_of, leads_on, level_of

_MOST_PAIRS = 40_000
_LONGEST_STATEMENT = 200
_FARTHEST_SLIDE = 30
_WORD = re.compile(r"\w+")
_ENDS_BLOCK = re.compile(r"\s*([)\]}]+[;,]?|end|</[\w.:-]+>)")


class Edit(NamedTuple):
    """The base's items from `start` to `end` became the side's from `new_start` to `new_end`."""

    start: int
    end: int
    new_start: int
    new_end: int

    @property
    def only_adds(self) -> bool:
        return self.start == self.end

    @property
    def only_removes(self) -> bool:
        return self.new_start == self.new_end


def line_edits(base: list[str], side: list[str], kind: Kind) -> list[Edit]:
    old, new = [body_of(line) for line in base], [body_of(line) for line in side]
    edits, todo = [], [Edit(0, len(old), 0, len(new))]
    while todo:
        span = _trimmed(old, new, todo.pop())
        if anchors := _anchors(old, new, span):
            todo += _between(span, anchors)
        else:
            pairs = _similar_statements(old, new, span)
            edits += [_trimmed(old, new, it) for it in (*pairs, *_between(span, pairs))]
    edits = sorted(it for it in edits if not (it.only_adds and it.only_removes))
    for index, edit in enumerate(edits):
        above = edit.start - (edits[index - 1].end if index else 0)
        below = (edits[index + 1].start if index + 1 < len(edits) else len(base)) - edit.end
        if edit.only_adds:
            by = _best_slide(
                side, edit.new_start, edit.new_end, base, edit.start, above, below, kind
            )
        elif edit.only_removes:
            by = _best_slide(base, edit.start, edit.end, side, edit.new_start, above, below, kind)
        else:
            continue
        edits[index] = Edit(*(position + by for position in edit))
    limits = [*(it.start for it in edits), len(base)][1:]
    return [
        part
        for edit, limit in zip(edits, limits, strict=True)
        for part in _split_at_block_ends(base, side, edit, limit)
    ]


def _split_at_block_ends(base: list[str], side: list[str], edit: Edit, limit: int) -> list[Edit]:
    """A new line in one function and a new function after it look like one addition.

    That is because the old function's last lines were matched with those of the new one. Match
    them with their first copies instead. `limit` is where the next edit starts.
    """
    at, _, start, end = edit
    parts = []
    while at < limit and (block_end := _end_of_outer_block(side, start, end)) is not None:
        copies = [it.removesuffix(",") for it in side[start : block_end + 1]]
        if (wanted := base[at].removesuffix(",")) not in copies:
            break
        if size := copies.index(wanted):
            parts.append(Edit(at, at, start, start + size))
        at, start, end = at + 1, start + size + 1, end + (at >= edit.end)
    if at < edit.end:
        return [edit]
    return [*parts, Edit(at, at, start, end)] if start < end else parts


def _end_of_outer_block(lines: list[str], start: int, end: int) -> int | None:
    """The first of these lines that closes a block which began above them."""
    lowest = None
    for at in (at for at in range(start, end) if lines[at].strip()):
        depth = len(indent_of(lines[at]))
        if (lowest is None or depth < lowest) and _ENDS_BLOCK.fullmatch(lines[at]):
            return at
        lowest = depth if lowest is None else min(lowest, depth)
    return None


def _trimmed(old: list[str], new: list[str], span: Edit) -> Edit:
    start, end, new_start, new_end = span
    while start < end and new_start < new_end and old[start] == new[new_start]:
        start, new_start = start + 1, new_start + 1
    while start < end and new_start < new_end and old[end - 1] == new[new_end - 1]:
        end, new_end = end - 1, new_end - 1
    return Edit(start, end, new_start, new_end)


def _between(span: Edit, matches: list[Edit]) -> Iterator[Edit]:
    start, new_start = span.start, span.new_start
    for match in matches:
        yield Edit(start, match.start, new_start, match.new_start)
        start, new_start = match.end, match.new_end
    yield Edit(start, span.end, new_start, span.new_end)


def _anchors(old: list[str], new: list[str], span: Edit) -> list[Edit]:
    """The longest series of lines that occur once in each version, and in the same order."""
    if span.only_adds or span.only_removes:
        return []
    in_old = Counter(old[span.start : span.end])
    in_new = Counter(new[span.new_start : span.new_end])
    places = {new[index]: index for index in range(span.new_start, span.new_end)}
    ends: list[int] = []
    previous: dict[int, int | None] = {}
    origin = {}
    for index in range(span.start, span.end):
        line = old[index]
        if in_old[line] == in_new[line] == 1 and _WORD.search(line):
            place = places[line]
            length = bisect_left(ends, place)
            previous[place], origin[place] = ends[length - 1] if length else None, index
            ends[length : length + 1] = [place]
    series, last = [], ends[-1] if ends else None
    while last is not None:
        series.append(Edit(origin[last], origin[last] + 1, last, last + 1))
        last = previous[last]
    return series[::-1]


def _similar_statements(old: list[str], new: list[str], span: Edit) -> list[Edit]:
    if not 0 < (span.end - span.start) * (span.new_end - span.new_start) <= _MOST_PAIRS:
        return []
    scored, others = [], list(_statements(new, span.new_start, span.new_end))
    for start, end, words in _statements(old, span.start, span.end):
        for new_start, new_end, new_words in others:
            shared = len(words & new_words)
            if shared and 2 * shared >= min(len(words), len(new_words)):
                # A statement usually grows, so what is left of the old one counts most.
                score = shared / len(words) + shared / len(new_words) / 2
                scored.append((-score, Edit(start, end, new_start, new_end)))
    pairs: list[Edit] = []
    for _, pair in sorted(scored):
        at = bisect_left(pairs, pair)
        neighbours = [*pairs[max(at - 1, 0) : at], pair, *pairs[at : at + 1]]
        if all(
            one.end <= other.start and one.new_end <= other.new_start
            for one, other in pairwise(neighbours)
        ):
            pairs.insert(at, pair)
    return pairs


def _statements(lines: list[str], start: int, end: int) -> Iterator[tuple[int, int, set[str]]]:
    """Each line, joined with the following ones if they close a bracket that it opens."""
    changes = [depth_change(line) for line in lines[start:end]]
    at = 0
    while at < len(changes):
        depths = enumerate(accumulate(changes[at : at + _LONGEST_STATEMENT]), 1)
        size = next((size for size, depth in depths if depth <= 0), 1)
        first = start + at
        yield first, first + size, set(_WORD.findall(" ".join(lines[first : first + size])))
        at += size


def _best_slide(
    longer: list[str],
    start: int,
    end: int,
    shorter: list[str],
    spot: int,
    above: int,
    below: int,
    kind: Kind,
) -> int:
    """How far to move the block `longer[start:end]`, which `shorter` lacks at `spot`."""
    up = down = 0
    while up < min(above, _FARTHEST_SLIDE) and (
        body_of(longer[start - up - 1]) == body_of(longer[end - up - 1])
    ):
        up += 1
    while down < min(below, _FARTHEST_SLIDE) and (
        body_of(longer[start + down]) == body_of(longer[end + down])
    ):
        down += 1

    def flaws(by: int) -> tuple[int, ...]:
        filled = [at for at in range(start + by, end + by) if longer[at].strip()]
        if not filled:
            return (-by,)
        around = longer[start - up : start + by] + longer[end + by : end + down]
        matched = zip(around, shorter[spot - up : spot + down], strict=True)
        return (
            sum(indent_of(one) != indent_of(other) for one, other in matched if one.strip()),
            min(accumulate(depth_change(longer[at]) for at in filled)) < 0,
            leads_on(longer[filled[-1]], kind),
            level_of(longer, filled[0], kind),
            -by,
        )

    return min(range(-up, down + 1), key=flaws) if up or down else 0
