"""What a run may have to ask a person. Unlike an event, a question waits for its answer."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from ramet.jobs.model import Rival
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
    warnings: list[str]
    """What a person accepts by merging, such as changes to protected files."""
    diff: Callable[[bool], bytes]
    """Gives the whole patch, in colour or not."""

    @property
    def choices(self) -> list[Choice]:
        """The first is what "yes" means."""
        merges: list[Choice] = ["merge"] if self.custom_merge else ["merge", "squash"]
        offered = [it for it in merges if self.target and not (self.squash and it == "merge")]
        return [*offered, "keep", "discard"]


class Questions:
    """The answers when nobody is there. A front end overrides those that it can ask.

    They are asked in the thread that started the run.
    """

    while_waiting: Callable[[], None] = staticmethod(lambda: None)
    """`pick` and `decide` call this a few times a second while they wait for a person. It raises
    once the run is cancelled or the question is answered from another process."""

    def choose_ecosystems(self, tree: Path) -> list[Ecosystem] | None:
        """Whose dependencies to install, when no set-up mode decides. None if nobody answers."""
        return None

    def pick(self, label: str, attempts: Sequence[Rival]) -> str | None:
        """The name of the attempt to land, of those that passed. None takes the first, and best.

        They are stored by now, so another process can show them. No job starts meanwhile.
        """
        return None

    def decide(self, proposal: Proposal) -> Choice:
        return "keep"
