"""Reading a Markdown checklist, of which spec-kit's tasks.md is one kind.

1. `markdown.py` finds the tasks.
2. Each task gets the id that it begins with, or else its number.
3. The needs that the text states are checked. A task that needs a later one is moved behind it.
4. The order adds the other needs: a task waits for the one before it, and neighbours that are
   marked `[P]` wait together. A heading ends such a group.
"""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from itertools import pairwise

from ramet.text import count
from ramet.workflow.graph import earliest_first, link
from ramet.workflow.plans.markdown import Document, Entry, Heading
from ramet.workflow.plans.model import Plan, Task, refusal
from ramet.workflow.plans.prose import LETTERED_ID, Ids, is_same_file, named_files, plain

_TAGS = r"(?:\[[^\]]{1,30}\] ?)*"
_ID = re.compile(
    rf"\W{{0,3}}?(?P<tags>{_TAGS}?)\[?(?:(?P<lettered>{LETTERED_ID})|(?P<placeholder>TX{{3}})"
    r"|(?P<number>\d{1,4}(?:\.\d{1,4})+[a-z]?|\d{1,4}(?=[.):])))\]?[.):]?(?: [-\u2013—])?(?: |$)"
)
_PARALLEL = re.compile(r"\[P\]", re.IGNORECASE)
_STORY = re.compile(r"\[((?:US|Story)[- ]?\d+\w?)[\],/+]", re.IGNORECASE)


def read_checklist(text: str, file: str) -> Plan:
    document = Document(text)
    lines, found, prose = document.lines, document.entries, document.prose
    entries = _with_ids(found)
    if not entries:
        raise refusal(file, 1, "It has no tasks.", "Write each task like: - [ ] Add a login page")
    tasks = _tasks(entries, lines, prose)
    tasks, order = _with_stated_needs(tasks, entries, list(prose.values()), file)
    warnings = [
        f"{file}:{tasks[at].line}: {tasks[at].id} needs a later task, so it runs after that."
        for before, at in pairwise(order)
        if at < before and tasks[at].is_open
    ]
    if others := sorted({it.start + 1 for it in found} - {it.line for it in tasks}):
        number = count(len(others), "checklist item")
        warnings.append(f"{file}:{others[0]}: Left out {number} in sections without task ids.")
    first = entries[0].headings[1:2] or entries[0].headings
    opening = (first[0].line if first else 0) or entries[0].start
    context = _joined(prose, 0, opening)
    return Plan(_in_turn(tasks, entries, order), context, warnings=tuple(warnings))


def _leading_id(words: str) -> re.Match[str] | None:
    return _ID.match(plain(words).strip())


def _with_ids(entries: list[Entry]) -> list[Entry]:
    """Where tasks have ids like T001, a section without any is a list of criteria, not of tasks."""
    matches = [_leading_id(entry.words) for entry in entries]
    # "S3 bucket" and "2.0 release" begin like ids, so those count only as a series in most tasks.
    names = {match["lettered"] or match["number"] or "" for match in matches if match}
    in_series = len({re.split(r"\d", name)[0] for name in names}) < len(names)
    usual = in_series and 2 * sum(map(bool, matches)) > len(entries)
    sections = set()
    for entry, match in zip(entries, matches, strict=True):
        name = match and (match["lettered"] or match["number"] or match["placeholder"])
        if match and name and (usual or re.match(r"(?i)t(ask)?[-_ ]?[\dX]", name)):
            entry.id = "" if match["placeholder"] else name
            entry.words = match["tags"] + _without_id(entry.words, name, match)
            if not match["number"]:
                sections.add(entry.headings)
    return [entry for entry in entries if not sections or entry.id or entry.headings in sections]


def _without_id(words: str, name: str, match: re.Match[str]) -> str:
    """Cuts `words`, not the matched text, which has lost the underscores of `__init__.py`."""
    _, found, rest = words.partition(name)
    return re.sub(r"^[\]*_`.):]*\s*(?:[-\u2013—]\s)?", "", rest) if found else match.string


def _tasks(entries: list[Entry], lines: list[str], prose: dict[int, str]) -> list[Task]:
    numbered = not any(entry.id for entry in entries)
    shared = len(set(entries[0].headings).intersection(entries[-1].headings))
    starts = [entry.start for entry in entries]
    titled = sorted({it.line for entry in entries for it in entry.headings})
    tasks, seen = [], Counter[str]()

    def introduction(heading: Heading) -> str:
        ends = (it[bisect_left(it, heading.line + 1) :][:1] for it in (starts, titled))
        return _joined(prose, heading.line, min(line for end in ends for line in end))

    for number, entry in enumerate(entries, 1):
        words = " ".join(entry.words.replace("**", "").split())
        title = re.sub(r"(?i)^(?:\[(?:P|(?:US|Story)[^\]]*)\]:? ?)+", "", words) or words
        seen[title] += 1
        phases = [it for it in entry.headings[1:] if re.match(r"(?i)\W*phase\b", it.title)]
        phase = next(iter(phases or entry.headings[shared:] or entry.headings[-1:]), None)
        story = _STORY.search(words)
        tasks.append(
            Task(
                entry.id or (str(number) if numbered else f"line-{entry.start + 1}"), title,
                "\n".join(lines[entry.start : entry.end]).strip(), entry.start + 1,
                key=entry.id or f"{seen[title]} {title}", boxes=tuple(entry.boxes),
                done=entry.mark not in ("", "~", "/", "-"),
                skipped="cancelled" if entry.mark == "-" else None,
                phase=phase.title if phase else "", story=story[1] if story else "",
                notes="\n\n".join(introduction(it) for it in entry.headings if it.line),
            )
        )  # fmt: skip
    return tasks


def _joined(prose: dict[int, str], start: int, end: int) -> str:
    return "\n".join(prose[number] for number in range(start, end) if number in prose)


def _with_stated_needs(
    tasks: list[Task], entries: list[Entry], prose: list[str], file: str
) -> tuple[list[Task], list[int]]:
    """The tasks with the needs that the file states, and an order that respects those."""
    owners: dict[str, str] = {}
    for task, entry in zip(tasks, entries, strict=True):
        owners[task.id] = task.id
        for match in filter(None, map(_leading_id, entry.subtasks)):
            owners.setdefault(match["lettered"] or match["number"] or task.id, task.id)
    ids, positions = Ids(list(owners)), {task.id: at for at, task in enumerate(tasks)}
    hinted = defaultdict[str, list[str]](list)
    for subjects, needs in map(ids.stated_apart, prose):
        for subject in subjects:
            hinted[subject] += needs
    stated = []
    for at, task in enumerate(tasks):
        text = f"{entries[at].words}\n{task.text.partition(chr(10))[2]}"
        # A subtask may depend on its siblings and on its parent.
        required = [
            owners.get(name, name)
            for name in ids.required_by(text)
            if owners.get(name) != task.id or not entries[at].subtasks
        ]
        hints = (owners.get(name, name) for name in (*ids.hinted_by(text), *hinted[task.id]))
        sure = required if task.is_open else []
        earlier = [name for name in (*required, *hints) if positions.get(name, at) < at]
        stated.append(task._replace(needs=tuple(dict.fromkeys([*sure, *earlier]))))
    linked = link(
        [task.id for task in stated],
        [task.needs for task in stated],
        lambda at, cause, hint: refusal(file, tasks[at].line, cause, hint),
    )
    return stated, earliest_first(linked)


def _in_turn(tasks: list[Task], entries: list[Entry], order: list[int]) -> list[Task]:
    ordered = list(tasks)
    before: list[int] = []
    group: list[int] = []
    writers = defaultdict[str, dict[str, str]](dict)
    """By base name: each path that the group's tasks name, with the last task to name it."""
    for at in order:
        task, entry = tasks[at], entries[at]
        joins = group and entry.headings == entries[group[0]].headings
        if not (joins and all(_PARALLEL.search(entries[it].words) for it in (at, group[0]))):
            # If the whole group is finished, the next one waits for the open tasks before it.
            passed_on = not any(tasks[it].is_open for it in group)
            before, group = [it for it in before if passed_on and tasks[it].is_open] + group, []
            writers.clear()
        group.append(at)
        needs = dict.fromkeys([*(tasks[it].id for it in before), *task.needs])
        after: dict[str, None] = {}
        for name in sorted(named_files(task.text)) if task.is_open else ():
            spellings = writers[name.rpartition("/")[2]]
            after |= {it: None for other, it in spellings.items() if is_same_file(name, other)}
            spellings[name] = task.id
        waits = tuple(it for it in after if it not in needs and it != task.id)
        ordered[at] = task._replace(needs=tuple(needs), after=waits)
    return ordered
