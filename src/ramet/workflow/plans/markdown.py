"""Finding the tasks in a Markdown file.

1. A Markdown parser finds the list items that begin with a box, so that examples in code fences
   and comments are left out. Boxes inside a task are its subtasks.
2. Many plans give their tasks no such item. So a heading, a table row or another line is a task
   too if it begins with an id like T001 that no other task has.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ramet.workflow.plans.model import Task
from ramet.workflow.plans.prose import canonical, plain

# Ticking reads the file's own bytes, where a no-break space is \xa0 or, in Windows-1252, \udca0.
BOX = re.compile(r"\[[ ~/\xa0\udca0]{0,2}\]")
_ITEM = re.compile(
    r"[\s>]*(?:[-*+•]|\d{1,9}[.)])\s*(?:\*\*)?"
    r"(?P<box>\[(?P<mark>[ ~/]{0,2}| ?[-xX✓✔✅] ?)\])(?!\()"
)
_TASK_ID = r"(?:(?i:task)[-_ \xa0\udca0]?|T-?)\d{1,6}(?:\.\d{1,4}){0,4}[a-z]?"
_NAMED = re.compile(
    rf"(?:\s*\d{{1,9}}[.)] )?(?:[^\w\[(]|\[[^\]]{{0,30}}\]){{0,20}}\[?(?P<id>{_TASK_ID})(?!\w|\.\d)"
    r"(?!\W{0,8}(?:and |to |through )?T\d)"  # "T001-T004" and "T001 and T002" only speak of tasks.
)
_MARK = re.compile(
    rf"(?i)(?<![\w`])\[(?:[-x ~/✓✔✅]|done|completed?)\](?![(`])|✅|~~(?=\W*{_TASK_ID})"
)
# Outside headings, "Task 1", "T5" and "T015 was dropped" only begin sentences.
_TITLED = re.compile(r"^[^T]*T-?\d{2,6}[\w.]{0,20}+(?![* ]+[a-z])")
_NOTES = re.compile(r"(?i)(?!\W*(?:phase|tasks:)).*\b(?:notes|dependencies|summary|parallel)\b")
_STATUS_DONE = re.compile(r"(?i)\W*status\W+(?:done|completed?)\b")


class Heading(NamedTuple):
    line: int
    level: int
    title: str


@dataclass
class Entry:
    """A task as the file has it. Lines count from 0."""

    start: int
    end: int
    mark: str
    """What its box holds."""
    words: str
    """Its first paragraph, without the box."""
    headings: tuple[Heading, ...]
    boxes: list[int]
    """The lines with an open box: its own, and those of its subtasks."""
    subtasks: list[str] = field(default_factory=list)
    id: str = ""


class Document:
    def __init__(self, text: str) -> None:
        self.lines = text.split("\n")
        self.entries: list[Entry] = []
        self.prose: dict[int, str] = {}
        """The lines of text outside tasks, by number."""
        self._outline: list[tuple[Heading, ...]] = []
        """Each heading, after those above it."""
        self._item_ends: dict[int, int] = {}
        self._find_boxes(text)
        self._find_named()

    def _find_boxes(self, text: str) -> None:
        from markdown_it import MarkdownIt  # Slow to import, and every run imports this module.

        if text.rstrip().endswith("```"):  # Agents sometimes save a whole file inside a fence.
            text = re.sub(r"\A(\s*)`{3,}(?:markdown|md)\n", "\\1\n", text)
        # Without indented code, a list counts however far it is indented.
        tokens = MarkdownIt("commonmark").disable(["code", "lheading", "inline"]).parse(text)
        for index, token in enumerate(tokens):
            start, end = token.map or (0, 0)
            is_html = token.type == "html_block" and "<!--" not in token.content
            if token.type == "list_item_open":
                self._item_ends[start] = end
            elif token.type == "heading_open":
                heading = Heading(start, int(token.tag[1]), plain(tokens[index + 1].content))
                above = (it for it in self._headings_above(start) if it.level < heading.level)
                self._outline.append((*above, heading))
            elif token.type == "inline" or is_html:
                for number in range(start, end):
                    self._read_line(number, end)

    def _read_line(self, number: int, paragraph_end: int) -> None:
        lines, entries = self.lines, self.entries
        inside = bool(entries) and number < entries[-1].end
        if not (item := _ITEM.match(lines[number])):
            if not inside:
                self.prose[number] = lines[number]
            return
        own = [number] if BOX.fullmatch(item["box"]) else []
        later = range(number + 1, paragraph_end)
        last = next((it for it in later if _ITEM.match(lines[it])), paragraph_end)
        words = " ".join([lines[number][item.end() :], *lines[number + 1 : last]])
        if inside and _indent(lines[number]) > _indent(lines[entries[-1].start]):
            entries[-1].boxes += own
            entries[-1].subtasks.append(words)
        elif words.strip():
            if inside:
                entries[-1].end = number
            end, headings = self._item_ends.get(number, last), self._headings_above(number)
            entries.append(Entry(number, end, item["mark"].strip(), words, headings, own))

    def _headings_above(self, line: int) -> tuple[Heading, ...]:
        at = bisect_left(self._outline, line, key=lambda it: it[-1].line)
        return self._outline[at - 1] if at else ()

    def _find_named(self) -> None:
        """Add the tasks that are not list items with a box. The boxes in them become subtasks."""
        boxed = {it.start: name for it in self.entries if (name := _id_of(it.words))}
        titled = {it[-1].line: name for it in self._outline if (name := _id_of(it[-1].title))}
        ids, spans = boxed | titled, dict[str, range]()
        starts = sorted(ids)
        for line, name in titled.items():
            span = range(line, self._section_end(line))
            # A heading above other ids is only their group.
            if all(ids[it] == name for it in _within(starts, span)):
                spans.setdefault(name, span)
        for line, name in boxed.items():
            if name in spans and line not in spans[name]:
                del spans[name]  # The heading gives details of a task that has a box elsewhere.
        spans |= self._other_spans(ids, spans)
        if len({*spans, *boxed.values()}) < 2:
            return  # A single "T5" is more likely a word than an id.
        starts, items = [it.start for it in self.entries], {it.start: it for it in self.entries}
        for span in spans.values():
            inner = [items.pop(it) for it in _within(starts, span) if it in items]
            items[span.start] = self._named_entry(span, inner)
        self.entries = [items[it] for it in sorted(items)]

    def _other_spans(self, ids: dict[int, str], sections: dict[str, range]) -> dict[str, range]:
        """Of the lines that begin with a new id. `ids` are those of boxes and headings, by line."""
        taken = {line for span in sections.values() for line in span}
        known, found = set(ids.values()), dict[int, str]()
        for line, text in self.prose.items():
            name = _id_of(text) if line not in taken and _TITLED.search(text) else None
            section = self._headings_above(line)[-1:] if name else ()
            if name and name not in known and not any(_NOTES.match(it.title) for it in section):
                known.add(name)
                found[line] = name
                taken.update(range(line, self._item_ends.get(line, line)))
        starts, spans = [*sorted({*ids, *found}), len(self.lines)], {}
        for line, name in found.items():
            is_row = self.lines[line].lstrip().startswith("|")
            end = line + 1 if is_row else self._item_ends.get(line) or self._next_heading(line)
            spans[name] = range(line, min(end, starts[bisect_right(starts, line)]))
        return spans

    def _next_heading(self, line: int, level: int = 6) -> int:
        at = bisect_right(self._outline, line, key=lambda it: it[-1].line)
        later = (self._outline[it][-1] for it in range(at, len(self._outline)))
        return next((it.line for it in later if it.level <= level), len(self.lines))

    def _section_end(self, line: int) -> int:
        return self._next_heading(line, self._headings_above(line + 1)[-1].level)

    def _named_entry(self, span: range, inner: list[Entry]) -> Entry:
        line = self.lines[span.start]
        body = [self.prose.pop(it, "") for it in span]
        marks = {it.strip("[]") for it in _MARK.findall(line)}
        boxes = [box for it in inner for box in it.boxes]
        if marks - {" ", "~", "/"}:
            mark = "-" if "-" in marks else "x"
        elif marks:
            mark, boxes = "", [span.start, *boxes]
        else:
            mark = "x" if (inner and not boxes) or any(map(_STATUS_DONE.match, body)) else ""
        words = re.sub(r"^\s*(?:#+|[-*+•] |\d+[.)])|\|", " ", _MARK.sub("", line)).strip()
        above = self._headings_above(span.start + 1)
        headings = tuple(it for it in above if it.line != span.start)
        subtasks = [it.words for it in inner]
        return Entry(span.start, span.stop, mark, words, headings, boxes, subtasks)


def tick(text: str, tasks: Iterable[Task]) -> str:
    """A task without any box gets one before its id, or the next run would do it again."""
    lines = re.findall(r"[^\r\n]*(?:\r\n?|\n|\Z)", text)
    for task in tasks:
        for number in task.boxes:
            # Not the brackets of `string[]`, which may come before the box in a table's row.
            lines[number] = re.sub(rf"(?<!\w){BOX.pattern}", "[x]", lines[number], count=1)
        if not task.boxes:
            line = lines[task.line - 1]
            lines[task.line - 1] = re.sub(rf"(?=\[?{_TASK_ID})", "[x] ", line, count=1)
    return "".join(lines)


def _id_of(text: str) -> str | None:
    return canonical(named["id"]) if (named := _NAMED.match(text)) else None


def _within(lines: list[int], span: range) -> list[int]:
    return lines[bisect_left(lines, span.start) : bisect_left(lines, span.stop)]


def _indent(line: str) -> int:
    return len(line.expandtabs(4)) - len(line.expandtabs(4).lstrip())
