"""A plan and its tasks, whatever the format of the file."""

from typing import Any, Literal, NamedTuple

from ramet.errors import InvalidInput
from ramet.text import printable

Grouping = Literal["task", "story", "phase"]


class Task(NamedTuple):
    id: str
    title: str
    text: str
    """All that the file says about it, subtasks included."""
    line: int
    key: str
    """Finds the task again after the file was edited, which may have renumbered it."""
    boxes: tuple[int, ...]
    """Where to tick it, in numbers that the `tick` of its format understands."""
    done: bool = False
    skipped: Literal["cancelled", "deferred"] | None = None
    """Neither runs. A deferred task also holds back those that need it."""
    needs: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    """Tasks that name the same file. It waits for them, but runs even if they fail."""
    phase: str = ""
    story: str = ""
    notes: str = ""
    """The headings above it, and the text below those."""

    @property
    def is_open(self) -> bool:
        return not (self.done or self.skipped)

    def to_dict(self) -> dict[str, Any]:
        return {
            "id": self.id, "title": self.title, "needs": [*self.needs, *self.after],
            "done": self.done, "shares_a_file_with": list(self.after), "skipped": self.skipped,
            "line": self.line, "phase": self.phase or None, "story": self.story or None,
        }  # fmt: skip


class Plan(NamedTuple):
    tasks: list[Task]
    """In the order of the file."""
    context: str = ""
    """What the file says about the whole."""
    tag: str | None = None
    """Which of a Task Master file's lists this is."""
    warnings: tuple[str, ...] = ()


def refusal(file: str, line: int, cause: str, hint: str) -> InvalidInput:
    return InvalidInput(f"{printable(file)}:{line}: {printable(cause)}", hint, file=file, line=line)
