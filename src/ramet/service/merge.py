"""`merge` and `conflicts`."""

from ramet.landing.forecast import Collision, Forecast, forecast
from ramet.landing.gate import configured_gate, gate_excerpt
from ramet.landing.merge import MergeRequest, merge_worktrees
from ramet.landing.model import Outcome, Strategy

__all__ = [
    "Collision",
    "Forecast",
    "MergeRequest",
    "Outcome",
    "Strategy",
    "configured_gate",
    "forecast",
    "gate_excerpt",
    "merge_worktrees",
]
