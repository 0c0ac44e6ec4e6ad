"""Telling from an agent's error whether to wait, to give up altogether, or neither."""

import re
from typing import Literal

Failure = Literal["unavailable", "rate_limited", "other"]

# A bare number could be a line number or a count, so it must be introduced as a status.
_STATUS = r"""(?:error|status|code|http)["':= (]{1,4}"""

_UNAVAILABLE = re.compile(
    rf"{_STATUS}40[12]\b|\b401 unauthori[sz]ed|authentication.?(?:error|failed)"
    r"|\b(?:invalid|incorrect|missing|no)[ _](?:x-)?api[ _-]?key"
    r"|api[ _]?key (?:is )?(?:not valid|missing)"
    r"|not logged in|please run /login|token has expired|set an auth method|ProviderAuthError"
    r"|missing environment variable: `\w*key|must specify the \w+_API_KEY"
    r"|credit balance is too low|insufficient.quota|quota exceeded\. check your plan"
    r"|usage limit reached|hit your (?:\w+ )?limit|exhausted your daily quota",
    re.IGNORECASE,
)
_RATE_LIMITED = re.compile(
    rf"{_STATUS}(?:429|503|529)\b|rate.?limit|too many requests|overloaded|resource.exhausted",
    re.IGNORECASE,
)


def classify(error: str) -> Failure:
    """Unavailability is tested first: an account without credit also gets the status 429."""
    if _UNAVAILABLE.search(error):
        return "unavailable"
    return "rate_limited" if _RATE_LIMITED.search(error) else "other"
