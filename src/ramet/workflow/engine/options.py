"""What a run is asked to do, beyond what its workflow says."""

from dataclasses import dataclass, field, replace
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

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "RunOptions":
        return replace(cls(**saved), args=tuple(saved["args"]), send=tuple(saved["send"]))
