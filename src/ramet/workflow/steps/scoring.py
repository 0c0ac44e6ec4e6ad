"""Reading a validator's result. What cannot be read scores 0: it never passes by accident."""

import re
from contextlib import suppress
from json import JSONDecoder
from pathlib import Path
from typing import Any, NamedTuple

from ramet.errors import InvalidInput
from ramet.text import read_text
from ramet.workflow.language.values import as_number, as_text, parse_json

MAX_RESULT_BYTES = 4 << 20
_SCORE = "completion_percentage"
_MOST_CANDIDATES = 200


class Score(NamedTuple):
    percentage: float
    result: dict[str, Any]
    problem: str | None = None
    """Why there is no real result."""

    @classmethod
    def zero(cls, problem: str, detail: str = "") -> "Score":
        gap = {"description": f"{problem}\n{detail}".strip(), "severity": "critical"}
        return cls(0, {"status": "failed", "gaps": {"validation": gap}, "missing": []}, problem)

    def variables(self, attempt: int) -> dict[str, Any]:
        """The result's own fields, and those that Prodigy derives."""
        missing = self.result.get("missing") or []
        return {
            "status": "complete" if self.percentage >= 100 else "incomplete",
            "implemented": [],
            "incomplete_specs": missing,
            **self.result,
            "gaps": self.result.get("gaps") or {},
            "missing": missing,
            "missing_count": len(missing) if isinstance(missing, list) else 1,
            "completion": self.percentage,
            "attempt_number": attempt,
        }


def signature(path: Path) -> tuple[int, ...] | None:
    """Changes when the file is written."""
    with suppress(OSError):
        found = path.stat()
        return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
    return None


def score_of_file(path: Path) -> Score:
    if not path.is_file():
        return Score.zero(f"{path.name} was not written")
    try:
        text = read_text(path, MAX_RESULT_BYTES)
    except InvalidInput as error:
        return Score.zero(error.message)
    return score_in(text) or Score.zero(f"{path.name} holds no JSON object")


def score_in(text: str) -> Score | None:
    """The last result in the text, which may hold prose too. None if it has no JSON object."""
    found = None
    starts = [start.start() for start in re.finditer(r'\{\s*["}]', text)]
    # The outermost object comes first; a result among much else is near the end.
    position = 0
    for start in [*starts[:1], *starts[1:][-_MOST_CANDIDATES:]]:
        if start >= position:
            with suppress(ValueError, RecursionError):
                position = JSONDecoder(strict=False).raw_decode(text, start)[1]
                result = parse_json(text[start:position])
                found = result if _SCORE in result or not found or _SCORE not in found else found
    if found is None:
        return None
    percentage = as_number(as_text(found.get(_SCORE)).removesuffix("%"))
    if percentage is None:
        return Score.zero(f"the result has no number in '{_SCORE}'")
    return Score(percentage, found)
