"""Merging two changes of one statement, token by token.

Spaces and commas are not tokens but the gaps between them. So one side may spread a call over
several lines while the other adds an argument, and a new entry of a list brings its own comma.

Changes that overlap or touch are changes of the same thing, and the rules give up. The exception
is a new entry of a list, which may stand next to anything.
"""

from difflib import SequenceMatcher
from typing import NamedTuple

from ramet.landing.auto.additions import IMPORT, REQUIREMENT, Order
from ramet.landing.auto.text import CLOSERS, OPENERS, Kind, Unsettled, changed_one, tokens_of

_MOST_TOKENS = 3000
_CONNECTIVES = ("|", "||", "&&", "and", "or")
_SAME_THING = "both sides changed the same thing"


class _Piece(NamedTuple):
    gap: str
    """What stands before the token."""
    token: str


class _Change(NamedTuple):
    """The base's tokens from `start` to `end` became `pieces`, which `gap_after` follows."""

    start: int
    end: int
    pieces: list[_Piece]
    gap_after: str

    @property
    def tokens(self) -> list[str]:
        return [piece.token for piece in self.pieces]

    @property
    def gap_before(self) -> str:
        return self.pieces[0].gap if self.pieces else self.gap_after


def merge_statement(base: str, ours: str, theirs: str, kind: Kind, order: Order) -> str:
    return _Merge(base, kind, order).run(ours, theirs)


def _pieces(text: str) -> list[_Piece]:
    """The last piece has an empty token, and holds the gap at the end."""
    pieces, end = [], 0
    for match in tokens_of(text):
        pieces.append(_Piece(text[end : match.start()], match[0]))
        end = match.end()
    if len(pieces) > _MOST_TOKENS:
        raise Unsettled("both sides changed a passage that is too long to compare")
    return [*pieces, _Piece(text[end:], "")]


class _Merge:
    def __init__(self, base: str, kind: Kind, order: Order) -> None:
        self._base, self._kind, self._order = _pieces(base), kind, order
        self._is_import = bool(IMPORT.match(base))

    def run(self, ours: str, theirs: str) -> str:
        (our_changes, our_gaps), (their_changes, their_gaps) = map(self._compare, (ours, theirs))
        changes = self._combined(
            [self._regapped(it, their_gaps) for it in our_changes]
            + [self._regapped(it, our_gaps) for it in their_changes]
        )
        starts = {change.start: change for change in changes}
        merged: list[_Piece] = []
        at = 0
        while at < len(self._base):
            if change := starts.get(at):
                merged += self._laid_out(change, merged)
                at, gap = change.end, change.gap_after
            else:
                gap = _merged_gap(self._base[at].gap, our_gaps[at], their_gaps[at])
            merged.append(_Piece(gap, self._base[at].token))
            at += 1
        return "".join(gap + token for gap, token in merged)

    def _compare(self, text: str) -> tuple[list[_Change], dict[int, str]]:
        """A side's changes, and its gap before each token that follows what it did in the base."""
        side = _pieces(text)
        old, new = ([it.token for it in pieces[:-1]] for pieces in (self._base, side))
        steps = SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
        kept = [token for step, a, b, _, _ in steps if step == "equal" for token in old[a:b]]
        if any(map(_is_word, old)) and not any(map(_is_word, kept)):
            steps = [("replace", 0, len(old), 0, len(new))]
        changes, gaps = [], {len(old): side[-1].gap}
        for index, (step, start, end, new_start, new_end) in enumerate(steps):
            if step == "equal":
                gaps |= {start + n: side[new_start + n].gap for n in range(end - start)}
                continue
            if step == "insert":
                above = start - steps[index - 1][1] if index else 0
                below = steps[index + 1][2] - end if index + 1 < len(steps) else 0
                by = _slide(side, new_start, new_end, above, below)
                # The tokens that it slid over are now matched with other copies of themselves.
                gaps |= {start + n: side[new_end + n].gap for n in range(by, 0)}
                if by > 0:
                    gaps |= {start + n: side[new_start + n].gap for n in range(by)}
                    _, a, b, c, d = steps[index + 1]
                    steps[index + 1] = ("equal", a + by, b, c + by, d)
                start, end, new_start, new_end = (
                    it + by for it in (start, end, new_start, new_end)
                )
            changes.append(_Change(start, end, side[new_start:new_end], side[new_end].gap))
        for change in changes:
            gaps.pop(change.end, None)
        return changes, gaps

    def _regapped(self, change: _Change, other_gaps: dict[int, str]) -> _Change:
        """The change, with the gaps around it as the other side has laid them out."""
        before, after = self._base[change.start].gap, self._base[change.end].gap
        other_after = other_gaps.get(change.end, after)
        pieces = change.pieces
        if pieces and pieces[0].gap == before and (change.start < change.end or "," in before):
            pieces = [pieces[0]._replace(gap=other_gaps.get(change.start, before)), *pieces[1:]]
        return change._replace(
            pieces=pieces, gap_after=_merged_gap(after, change.gap_after, other_after)
        )

    def _combined(self, changes: list[_Change]) -> list[_Change]:
        """Join the changes that meet, so that a kept token stands between any two."""
        combined: list[_Change] = []
        for change in sorted(changes, key=lambda it: (it.start, it.end)):
            if not combined or combined[-1].end < change.start:
                combined.append(change)
                continue
            last = combined[-1]
            if (last.start, last.end, last.tokens) == (change.start, change.end, change.tokens):
                continue
            if last.end > change.start:
                raise Unsettled(_SAME_THING)
            if last.start == change.end:
                combined[-1] = self._at_one_spot(last, change)
            else:
                combined[-1] = self._side_by_side(last, change)
        return combined

    def _side_by_side(self, left: _Change, right: _Change) -> _Change:
        gaps = [left.gap_after, right.gap_before]
        apart = any(mark in self._base[left.end].gap for mark in ",\n")
        if not (apart or self._is_entry(left) or self._is_entry(right) or _is_comment(right)):
            raise Unsettled(_SAME_THING)
        if left.pieces and right.pieces:
            return _chained(left, right, max(gaps, key=lambda gap: ("," in gap, "\n" in gap)))
        # One of them removes an entry, and what the other brings takes its place.
        pieces = left.pieces or right.pieces
        gap = self._base[left.start].gap
        after = right.gap_after if right.pieces else self._base[right.end].gap
        if not pieces:
            at_end = self._base[right.end].token in (*CLOSERS, "")
            return _Change(left.start, right.end, [], after if at_end else gap)
        return _Change(left.start, right.end, [pieces[0]._replace(gap=gap), *pieces[1:]], after)

    def _at_one_spot(self, ours: _Change, theirs: _Change) -> _Change:
        first, second = (theirs, ours) if self._order.theirs_first else (ours, theirs)
        if inside := self._in_new_brackets(first, second):
            return inside
        if self._is_entry(first) and self._is_entry(second):
            return self._both_entries(first, second)
        for entry, other in ((first, second), (second, first)):
            if self._is_entry(entry):
                if _is_comment(other):
                    return _chained(entry, other, other.gap_before)
                if "," in entry.gap_before and "," not in other.gap_before:
                    return _chained(other, entry, entry.gap_before)  # It extends the entry before.
                return _chained(entry, other, entry.gap_after)
        one, two = first.tokens, second.tokens
        if any(one[at] == two[at] and one[at] in _CONNECTIVES for at in (0, -1)):
            return _chained(first, second, " ")
        if self._are_members(one, two):
            if (name := _first_word(one)) == _first_word(two):
                raise Unsettled(f"both sides added {name}, in different ways")
            return _chained(first, second, second.gap_before)
        after_sentence = self._base[first.start - 1].token == "."
        if after_sentence and all(
            it.gap_before.isspace() and it.tokens[0][0].isupper() for it in (first, second)
        ):
            return _chained(first, second, second.gap_before)
        spaced = all(
            it.gap_before.isspace() and it.gap_after[:1] in ("", " ") for it in (first, second)
        )
        if self._kind == "shell" and spaced and _is_word(one[0]) and _is_word(two[0]):
            return _chained(first, second, " ")  # A list of words, such as files or targets.
        raise Unsettled(_SAME_THING)

    def _are_members(self, one: list[str], two: list[str]) -> bool:
        """Whether both are fields that semicolons separate, or attributes as in HTML."""
        fields = any(one[at] == two[at] == ";" for at in (0, -1))
        attributes = one[1:2] == two[1:2] == ["="] and _is_word(one[0]) and _is_word(two[0])
        return self._kind == "code" and (fields or attributes)

    def _in_new_brackets(self, first: _Change, second: _Change) -> _Change | None:
        """Both turned one import into a list of them, so both added the same bracket here."""
        one, two = first.tokens, second.tokens
        opens = one[0] == two[0] and one[0] in OPENERS
        closes = one[-1] == two[-1] and one[-1] in CLOSERS
        if not self._is_import or not (opens or closes):
            return None
        if min(len(one), len(two)) == opens + closes:
            return first if len(one) > len(two) else second
        inside = slice(int(opens), -1 if closes else None)
        inner = self._both_entries(
            *(it._replace(pieces=it.pieces[inside]) for it in (first, second))
        )
        before, after = first.pieces[:1] * opens, first.pieces[-1:] * closes
        return inner._replace(pieces=[*before, *inner.pieces, *after])

    def _is_entry(self, change: _Change) -> bool:
        """Whether the change only adds whole entries to a list with commas."""
        if change.start != change.end:
            return False
        old_gap, following = self._base[change.start]
        at_end = following in (*CLOSERS, "")
        if "," in change.gap_before:
            return "," in change.gap_after or "," not in old_gap or at_end
        preceding = self._base[change.start - 1].token
        if preceding in OPENERS and at_end:  # But f(1) and f(2) are two values for one argument.
            return preceding != "(" or change.tokens[0].isidentifier()
        return "," in change.gap_after and "," not in old_gap and not at_end

    def _both_entries(self, first: _Change, second: _Change) -> _Change:
        entries = _split(first.pieces)
        known = [[piece.token for piece in entry] for entry in entries]
        for entry in _split(second.pieces):
            tokens = [piece.token for piece in entry]
            if tokens in known:
                continue
            if any(_key(tokens) and _key(tokens) == _key(other) for other in known):
                raise Unsettled(f"both sides added {tokens[0]}, in different ways")
            entries.append(entry)
        if self._is_import and self._order.keep_sorted:
            entries.sort(key=lambda entry: entry[0].token.lower())
        before = max(first.gap_before, second.gap_before, key=len)
        after = max(first.gap_after, second.gap_after, key=len)
        between = next((gap for gap in (before, after) if "," in gap), ", ")
        if "\n" in before:
            between = "," + before.lstrip(", ")
        pieces = [
            piece._replace(gap=between if index else before) if piece is entry[0] else piece
            for index, entry in enumerate(entries)
            for piece in entry
        ]
        return _Change(first.start, first.end, pieces, after)

    def _laid_out(self, change: _Change, merged: list[_Piece]) -> list[_Piece]:
        """A new entry gets its own line if the other side gave each entry one."""
        if change.gap_before == ", " and "\n" in change.gap_after and self._is_entry(change):
            above = next((gap for gap, _ in reversed(merged) if "," in gap), "")
            if "\n" in above:
                return [change.pieces[0]._replace(gap=above), *change.pieces[1:]]
        return change.pieces


def _slide(side: list[_Piece], start: int, end: int, above: int, below: int) -> int:
    """How far to move added tokens so that they are whole entries, where there is a choice."""
    choices = [0]
    for by in range(1, above):
        if side[start - by].token != side[end - by].token:
            break
        choices.append(-by)
    for by in range(1, below + 1):
        if side[start + by - 1].token != side[end + by - 1].token:
            break
        choices.append(by)

    def merit(by: int) -> tuple[bool, int]:
        depth = lowest = 0
        for _, token in side[start + by : end + by]:
            depth += (token in OPENERS) - (token in CLOSERS)
            lowest = min(lowest, depth)
        return lowest == 0, ("," in side[start + by].gap) + ("," in side[end + by].gap)

    return max(choices, key=merit)


def _merged_gap(base: str, ours: str, theirs: str) -> str:
    gap = changed_one(base, ours, theirs)
    return theirs if "," in theirs and "," not in base + gap else gap


def _chained(left: _Change, right: _Change, gap: str) -> _Change:
    pieces = [*left.pieces, right.pieces[0]._replace(gap=gap), *right.pieces[1:]]
    return _Change(left.start, right.end, pieces, right.gap_after)


def _split(pieces: list[_Piece]) -> list[list[_Piece]]:
    entries: list[list[_Piece]] = []
    depth = 0
    for piece in pieces:
        if not entries or (depth == 0 and "," in piece.gap):
            entries.append([])
        entries[-1].append(piece)
        depth += (piece.token in OPENERS) - (piece.token in CLOSERS)
    return entries


def _key(tokens: list[str]) -> str | None:
    if requirement := REQUIREMENT.match(tokens[0]):
        return requirement[1]
    return tokens[0] if tokens[1:2] in (["="], [":"], ["=-"], ["?:"]) else None


def _is_word(token: str) -> bool:
    return any(character.isalnum() for character in token)


def _first_word(tokens: list[str]) -> str | None:
    return next(filter(_is_word, tokens), None)


def _is_comment(change: _Change) -> bool:
    return change.tokens[:1] in (["#"], ["//"])
