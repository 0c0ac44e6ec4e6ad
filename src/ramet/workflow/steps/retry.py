"""A step's `retry`: which failures it covers, and the delays between attempts."""

import re
import time
from collections.abc import Callable

from ramet.agents import backoff
from ramet.workflow.format.options import Backoff, Retry
from ramet.workflow.steps.frame import Frame, Outcome

_CAUSES = {
    "network": r"network|connection|unreachable|refused|could not resolve|\bECONN|\bENOTFOUND",
    "rate_limit": r"rate.?limit|too many requests|\b429\b",
    "server_error": r"server error|bad gateway|service unavailable|\b50[0-4]\b",
    "timeout": r"time[d ]*out",
}


def _policy(retry: Retry, attempts: int) -> backoff.Backoff:
    growth = retry.backoff or Backoff()
    return backoff.Backoff(
        attempts, growth.type, retry.initial_delay, retry.max_delay, growth.base,
        growth.increment, jitter=0.25 if retry.jitter else 0,
    )  # fmt: skip


def retry_delay(retry: Retry, failures: int) -> float:
    """The seconds to wait after this many failures."""
    return [0.0, *_policy(retry, failures + 1).delays()][-1]


def with_retries(attempt: Callable[[], Outcome], retry: Retry | None, frame: Frame) -> Outcome:
    started, outcome = time.monotonic(), attempt()
    if retry is None:
        return outcome
    for number, delay in enumerate(_policy(retry, retry.attempts).delays(), 2):
        if outcome.ok or frame.halts(outcome) or not _is_covered(outcome, retry.retry_on):
            break
        if retry.retry_budget and time.monotonic() + delay - started > retry.retry_budget:
            break
        frame.log.activity(
            f"Failed ({outcome.error}); attempt {number} of {retry.attempts} in {delay:.3g} s"
        )
        backoff.wait(frame.context.seconds_left(delay) or 0, frame.context.cancel)
        if frame.context.stopped:
            return frame.interruption()
        outcome = attempt()
    return outcome


def _is_covered(outcome: Outcome, causes: list[str]) -> bool:
    text = f"{outcome.error}\n{outcome.output}"
    return not causes or any(
        int(cause) == outcome.exit_code
        if re.fullmatch("[0-9]{1,3}", cause) and int(cause) < 256
        else re.search(_CAUSES.get(cause, re.escape(cause)), text, re.IGNORECASE)
        for cause in causes
    )
