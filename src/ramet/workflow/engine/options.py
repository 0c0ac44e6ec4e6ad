"""What a run is asked to do, beyond what its workflow says."""

from dataclasses import dataclass, field
from typing import Any

from ramet.config.settings import OnConflict, SetupMode


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The flags of `ramet run`. None leaves a choice to the workflow and the settings."""

    args: tuple[str, ...] = ()
    """A standard workflow runs once for each; a map/reduce sees them as `$1`, `$2`, ..."""
    params: dict[str, Any] = field(default_factory=dict)
    profile: str | None = None
    iterations: int = 1
    parallel: int | None = None
    fail_fast: bool = False
    agent: str | None = None
    """One name, or several with commas between them, over which attempts take turns."""
    sandbox: bool = False
    max_cost: float | None = None
    setup: SetupMode | None = None
    gate: str | None = None
    squash: bool = False
    on_conflict: OnConflict | None = None
    cluster: str | None = None
    """The address of a Dask scheduler, or `local`."""
    send: tuple[str, ...] = ()
    """The secrets and local files that a cluster's workers may receive."""
    wait_for_reset: bool = False
    """At a used-up plan, wait until it resets instead of pausing."""
    attempts: int | None = None
    """How often each job is tried; by default once for each agent. The best attempt lands."""
    score: str | None = None
    """A command that prints a number. The attempt with the highest wins."""
    judge: str | None = None
    """An agent that chooses among the attempts with the best score."""
    repairs: int = 0
    """How often a job's agent may mend a conflict or a failed gate."""
    protect: tuple[str, ...] = ()
    """Patterns of files that the work may not change, besides the configured ones."""
    allow_protected: bool = False
    name: str | None = None
    """What the run is listed as, and can be found by."""
    message: str | None = None
    """For the commit that lands it."""
    commit: bool = False
    """Commit the edits of steps and items that made no commit."""

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "RunOptions":
        lists: dict[str, Any] = {
            name: tuple(value) for name, value in saved.items() if isinstance(value, list)
        }
        return cls(**(saved | lists))


def named_agents(options: RunOptions) -> list[str]:
    return [name.strip() for name in (options.agent or "").split(",") if name.strip()]


def first_agent(options: RunOptions) -> str | None:
    """It does all that is not one of several attempts."""
    return next(iter(named_agents(options)), None)


def attempt_count(options: RunOptions) -> int:
    return options.attempts or len(named_agents(options)) or 1


def tries_again(options: RunOptions) -> bool:
    """Whether work must be judged before it is collected, in order to choose or to repair."""
    return attempt_count(options) > 1 or options.repairs > 0
