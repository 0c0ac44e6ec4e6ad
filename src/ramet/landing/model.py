"""What goes into the landing queue, and what comes out."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from ramet.errors import RametError
from ramet.worktrees.own_work import Origin

if TYPE_CHECKING:
    from ramet.agents.results import Conversation

Strategy = Literal["merge", "squash", "rebase"]
Status = Literal["landed", "empty", "conflict", "rejected", "blocked", "proposed"]


class Candidate(NamedTuple):
    name: str
    commit: str
    """A full commit id."""
    branch: str | None = None
    """For commit messages, which otherwise use the name."""
    base: str | None = None
    """Where the work began. It tells an empty candidate from one that has already landed."""
    message: str | None = None
    """Of its merge or squash commit."""
    protect: tuple[str, ...] = ()
    """Patterns of the files that it may not change or delete."""
    origin: Origin | None = None
    """Tells a worktree's own commits from the others. Without it, all of them land."""
    conversation: "Conversation | None" = None
    """That of the agent who wrote it, who is asked first to resolve its conflicts."""
    sandboxed: bool = False
    """Whether that agent was confined, and so must be again."""

    def syncs_with(self, branch: str | None) -> bool:
        """Whether `ramet sync` catches up with that branch. Unlike git, it keeps reverted work."""
        return self.origin is not None and self.origin.branches == (branch,)


class Outcome(NamedTuple):
    """What became of one candidate.

    `empty`: it adds nothing. `conflict`: it collides with the target in `files`. `rejected`: the
    gate or the pre_merge hook failed on it, or it changes the protected `files`. `blocked`:
    something else stands in the way, such as a target that fails the gate by itself. `proposed`:
    it is in the pull request at `url`.
    """

    name: str
    status: Status
    message: str
    hint: str | None = None
    commit: str | None = None
    """The target's commit that holds the work."""
    files: tuple[str, ...] = ()
    log: Path | None = None
    """The output of the gate or of the resolving agent."""
    target: str | None = None
    url: str | None = None
    removed: bool = False
    """Whether the worktree was removed afterwards, like `branch_deleted` for its branch."""
    branch_deleted: bool = False
    settled: tuple[str, ...] = ()
    """The files whose conflicts `auto` has settled, as the diff in `resolution` shows."""
    resolution: Path | None = None

    @property
    def ok(self) -> bool:
        return self.status in ("landed", "empty", "proposed")

    def to_dict(self) -> dict[str, Any]:
        lists = {"files": list(self.files), "settled": list(self.settled)}
        paths = {"log": self.log, "resolution": self.resolution}
        return {**self._asdict(), **lists, **{key: it and str(it) for key, it in paths.items()}}

    @classmethod
    def of_error(cls, name: str, error: RametError, status: Status = "blocked") -> "Outcome":
        return cls(name, status, error.message, error.hint)


class Cancelled(RametError):
    def __init__(self) -> None:
        super().__init__("The landing was cancelled.", "Run the same command again.")


class RunTerms(NamedTuple):
    """What a run asks of whoever merges its worktree."""

    run: str | None = None
    """Its id, if the worktree holds the run's whole result and not just one item."""
    gate: str | None = None
    """The run's own, from `--gate` or its workflow."""
    gate_replaces: bool = False
    """Whether a person gave that gate, in place of the configured one."""
    sandbox: bool = False
    protect: tuple[str, ...] = ()
    allow_protected: bool = False
    squash: bool = False
    message: str | None = None
    merge_steps: bool = False
    """Whether its workflow has a `merge:` block."""
    holds: tuple[str, ...] = ()
    """What happened during the run that a person must see before it lands."""
    unfinished: bool = False
    """Whether it stopped before its last step."""
    leftovers_until: float = math.inf
    """Uncommitted changes up to this time are what its steps left behind, and need not land."""
