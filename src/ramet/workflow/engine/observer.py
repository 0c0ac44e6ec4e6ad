"""How a front end follows a run and answers its questions."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from ramet.agents.results import Usage
from ramet.workflow.runs import ItemCounts

if TYPE_CHECKING:
    from ramet.setup.detect.scan import Ecosystem

Choice = Literal["merge", "squash", "keep", "discard"]


class Proposal(NamedTuple):
    """What a finished run would land."""

    branch: str
    target: str | None
    commit_count: int
    commits: list[str]
    """The newest few, one line each."""
    diffstat: str
    custom_merge: bool
    """Merging means running the workflow's own `merge:` steps."""
    squash: bool
    """The run was asked to land as one commit."""


class Observer:
    """Shows nothing and asks nobody. Calls come from any thread; questions from the caller's.

    The run's messages go to `project.notify`. `item` is None for the run's own worktree.
    """

    def activity(self, item: str | None, doing: str | None) -> None:
        """What an item or the run does now; None once it does nothing."""

    def output(self, item: str | None, text: str) -> None:
        """Some of a step's output, with secrets masked."""

    def counted(self, items: ItemCounts) -> None:
        """The map's items changed state."""

    def spent(self, total: Usage) -> None:
        """An agent reported what it used."""

    def choose_ecosystems(self, tree: Path) -> "list[Ecosystem] | None":
        """Whose dependencies to install, when no set-up mode decides. None if nobody answers."""
        return None

    def decide(self, proposal: Proposal) -> Choice:
        return "keep"
