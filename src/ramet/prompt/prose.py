"""Finding tags in Markdown or plain text, where a stray `{`, `<` or quote is only a character."""

import re
from collections.abc import Container, Iterator

from ramet.prompt.jsx import TAG_START, Malformed, Tag, read_tag, skip_expression

# How far a tag or an expression may reach. It keeps the scan linear when they are never closed.
_REACH = 20_000
_MOST_FALSE_STARTS = 2_000

_OPENER = re.compile(
    r"(?P<fence>^[ \t>\ufeff]*+(?:`{3,}+(?=[^`\n]*+$)|~{3,}+))"
    r"|(?P<ticks>`++)|(?P<comment><!--)|(?P<expression>\{\s*+(?:/\*|[`'\"]))|(?P<tag></?[A-Z])"
    r"|\\[`<]",
    re.MULTILINE,
)
_PARAGRAPH_END = re.compile(r"\n[ \t\r]*+\n|\n[ \t>]*+(?:```|~~~)")


def tags(text: str, strict: Container[str]) -> Iterator[Tag]:
    """The tags outside code, comments and JSX strings. One named in `strict` must be complete."""
    position = false_starts = 0
    while opener := _OPENER.search(text, position):
        start, position = opener.start(), opener.end()
        if opener.lastgroup == "fence":
            position = _after_fence(text, opener)
            continue
        if not opener.lastgroup:
            continue
        nearby = text[start : start + _REACH]
        try:
            if opener.lastgroup != "tag":
                position = start + _length_of_inert(nearby, opener)
            elif tag := read_tag(nearby, 0):
                position = start + tag.end
                yield tag._replace(start=start, end=position)
        except Malformed as error:
            if (name := TAG_START.match(nearby)) and name[2] in strict:
                raise Malformed(str(error), start) from None
            false_starts += 1
            if false_starts > _MOST_FALSE_STARTS:
                problem = f"over {_MOST_FALSE_STARTS} tags, quotes or comments are never closed"
                raise Malformed(problem, start) from None


def _after_fence(text: str, opener: re.Match[str]) -> int:
    marks = opener[0].lstrip(" \t>\ufeff")
    closer = re.compile(rf"\n[ \t>]*+{marks[0]}{{{len(marks)},}}+[ \t\r]*+$", re.MULTILINE)
    found = closer.search(text, opener.end())
    return found.end() if found else len(text)


def _length_of_inert(nearby: str, opener: re.Match[str]) -> int:
    """The length of the code span, comment or expression with which `nearby` begins."""
    if opener.lastgroup == "expression":
        return skip_expression(nearby, 0)
    if opener.lastgroup == "comment":
        closer = re.compile("-->").search(nearby, 2)
    else:
        closer = re.compile(rf"(?<!`)`{{{len(opener[0])}}}(?!`)").search(nearby, len(opener[0]))
        if closer and _PARAGRAPH_END.search(nearby, 0, closer.end()):
            closer = None
    if not closer:
        raise Malformed("it is never closed", 0)
    return closer.end()
