"""What the words of a Markdown task say: the ids that it depends on, and the files it names."""

import re
from collections.abc import Iterator, Sequence

LETTERED_ID = r"(?i:task[-_ ]?|t[-_]?|[a-z]{1,6}-?)\d{1,6}(?:\.\d{1,4}){0,4}(?:[a-zA-Z]\d?)?"
_NUMBER = r"\d{1,6}(?:\.\d{1,4}){0,4}[a-z]?"
_THROUGH = r"\s*(?:[-\u2010-\u2015~→…]|\.{2,3}|to|through|thru)\s*"
_DEPENDS = re.compile(
    r"(?<!not )(?<!n't )(?<!no )\b(?:depend(?:s|ent|ing)? (?:up)?on|blocked by"
    r"|(?:depends|deps?|dependenc(?:y|ies)|prerequisites?) ?(?=:)|depends(?= t\d))",
    re.IGNORECASE,
)
_HINTS = re.compile(r"\b(?:after|requires|needs|depende de)\b", re.IGNORECASE)
_CLAUSE_END = re.compile(
    r"[()\[\]\n|]|(?<!\.)\.(?=\s)|;(?!\s*(?:and |also )?[A-Z]+-?\d)"
    r"|\b(?i:(?:un)?blocks|before|parallel|not|independent|none)\b"
)
_LONGEST_CLAUSE = 1000
_FILE = re.compile(
    r"(?<![\w./@\[\]-])(?<!per )(?<!see )"
    r"([\w./@\[\]-]{0,300}(?:\.[A-Za-z]\w{0,11}|Makefile|Dockerfile|README|LICENSE))(?![\w(/-])"
)
_NOT_FILES = frozenset({"e.g", "i.e", "node.js", "next.js", "vue.js", ".net", "asp.net"})


def plain(text: str) -> str:
    """Without Markdown's emphasis and code marks, and with ordinary spaces."""
    return re.sub(r"[^\S\n]+", " ", re.sub(r"[*`\u200b]|\b_+|_+\b", "", text))


class Ids:
    """The ids of one file. `T4`, `t004` and `T-004` all find `T004`."""

    def __init__(self, ids: Sequence[str]) -> None:
        self._ids = list(ids)
        self._positions = {canonical(name): at for at, name in enumerate(ids)}
        prefixes = {re.split(r"\d", canonical(name))[0] for name in ids}
        lettered = sorted(filter(str.isalpha, prefixes), key=len, reverse=True)
        words = "|".join("task ?" if it == "task" else it for it in lettered)
        spellings = [rf"(?:{words})[-_]?{_NUMBER}"] if lettered else []
        if "" in prefixes:  # A bare number is an id only where a list of ids would have one.
            spellings.append(rf"(?:^|(?<=[,#&:])|(?<=and)|(?<=task)|(?<=tasks)) ?{_NUMBER}")
        one = "|".join(spellings) or "(?!)"
        self._mention = re.compile(
            rf"(?:\b|(?= ))({one})(?:{_THROUGH}({one}|{_NUMBER}))?(?!\w|\.\d)", re.IGNORECASE
        )

    def position(self, name: str) -> int | None:
        return self._positions.get(canonical(name))

    def mentioned(self, text: str) -> Iterator[str]:
        """Spelled as the tasks spell them, with ranges filled in. Unknown ones stay as written."""
        for match in self._mention.finditer(text):
            first = match[1].strip()
            last = (match[2] or first).strip()
            if last[0].isdigit():
                last = re.split(r"\d", first)[0] + last
            start, end = self.position(first), self.position(last)
            if start is not None and end is not None and start <= end:
                yield from self._ids[start : end + 1]
            else:
                yield from (first if start is None else self._ids[start],)
                yield from (last if end is None else self._ids[end],)

    def required_by(self, text: str) -> list[str]:
        """What follows "depends on" and its like."""
        return self._following(_DEPENDS, plain(text))

    def hinted_by(self, text: str) -> list[str]:
        """What follows words such as "after", which often mean something else."""
        return self._following(_HINTS, plain(text))

    def stated_apart(self, line: str) -> tuple[list[str], list[str]]:
        """Both sides of a line such as "T010, T011 depend on T004"."""
        line = plain(line)
        if not (verb := _DEPENDS.search(line)):
            return [], []
        subjects = self.mentioned(line[: verb.start()])
        return list(subjects), list(self.mentioned(_clause(line[verb.end() :])))

    def _following(self, verbs: re.Pattern[str], text: str) -> list[str]:
        found: list[str] = []
        for verb in verbs.finditer(text):
            before = text[max(0, verb.start() - 12) : verb.start()]
            # In "T009 depends on T004", the need is another task's.
            if not re.search(r"\w.*\b[A-Z]+\d+ $", before):
                found += self.mentioned(_clause(text[verb.end() : verb.end() + _LONGEST_CLAUSE]))
        return list(dict.fromkeys(found))


def canonical(name: str) -> str:
    return re.sub(r"[-_ ]|(?<!\d)0+(?=\d)", "", name.lower())


def _clause(text: str) -> str:
    """Up to the end of the sentence, or of the brackets that it stands in."""
    text, depth = re.sub(r"(?<=,)\n|\n(?! ?[-+]| ?\n)", " ", text), 0
    for stop in _CLAUSE_END.finditer(text):
        depth += (stop[0] in "([") - (stop[0] in ")]")
        if depth < 0 or stop[0] == "\n" or (depth == 0 and stop[0] not in ")]"):
            return text[: stop.start()]
    return text


def named_files(text: str) -> set[str]:
    """A file that the task only refers to, as in "per plan.md", does not count."""
    names = _FILE.findall(re.sub(r"[*`]", "", text).replace("\\", "/"))
    return {name.lower().removeprefix("./").lstrip("/[") for name in names} - _NOT_FILES


def is_same_file(one: str, other: str) -> bool:
    """`cli.py` may be short for `src/cli.py`."""
    return f"/{one}".endswith(f"/{other}") or f"/{other}".endswith(f"/{one}")
