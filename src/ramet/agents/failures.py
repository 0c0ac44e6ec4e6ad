"""What an agent's failure means for the other steps, judged by its words.

The wording is that of the agents' own programs. Where an agent reports a typed event instead, its
module in `clis/` reads that, and the words are only the fallback.
"""

import re
from datetime import datetime, timedelta, tzinfo
from typing import Literal
from zoneinfo import ZoneInfo

Failure = Literal["used_up", "unavailable", "rate_limited", "unknown_conversation", "other"]

# A bare number could be a line number or a count, so it must be introduced as a status.
_STATUS = r"""(?:error|status|code|http)["':= (]{1,4}"""
_USED_UP = re.compile(
    r"usage.limit.reached|(?:hit|reached) your (?!rate )(?:[\w'-]+ ){0,3}limit"
    r"|out of (?:extra usage|usage|credits)|monthly spend limit|spend(?:ing)? cap"
    r"|(?:\d-hour|session|weekly) limit reached"
    r"|exhausted your daily quota",
    re.IGNORECASE,
)
_UNAVAILABLE = re.compile(
    rf"{_STATUS}40[12]\b|\b401 unauthori[sz]ed|authentication.?(?:error|failed)"
    r"|\b(?:invalid|incorrect|missing|no)[ _](?:x-)?api[ _-]?key"
    r"|api[ _]?key (?:is )?(?:not valid|missing)"
    r"|not logged in|please run /login|token has expired|set an auth method|ProviderAuthError"
    r"|token could not be refreshed|usage allocation has been disabled|with your ChatGPT plan"
    r"|missing environment variable: `\w*key|must specify the \w+_API_KEY"
    r"|credit balance is too low|insufficient.quota|quota exceeded\. check your plan",
    re.IGNORECASE,
)
_RATE_LIMITED = re.compile(
    rf"{_STATUS}(?:429|503|529)\b|rate.?limit|too many requests|overloaded|resource.exhausted"
    r"|at capacity|capacity is unavailable|experiencing high demand",
    re.IGNORECASE,
)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
# "resets 11:36am (UTC)", "resets Oct 9, 10am" and "try again at Jan 2nd, 2027 3:05 PM".
_RESET = re.compile(
    r"(?:resets(?: at)?|try again at) "
    rf"(?:(?P<month>{'|'.join(_MONTHS)}) (?P<day>\d\d?)[a-z]*,? (?:(?P<year>\d{{4}}),? )?(?:at )?)?"
    r"(?P<hour>\d\d?)(?::(?P<minute>\d\d))?\s?(?P<half>[ap])m(?: \((?P<zone>[\w/+-]+)\))?",
    re.IGNORECASE,
)


def classify(error: str) -> Failure:
    """Rate limits are tested last: a used-up plan and an empty account get the status 429 too."""
    if _USED_UP.search(error):
        return "used_up"
    if _UNAVAILABLE.search(error):
        return "unavailable"
    return "rate_limited" if _RATE_LIMITED.search(error) else "other"


def reset_time(error: str, now: float) -> float | None:
    """The end of the minute in which the message says that the plan resets."""
    if not (found := _RESET.search(error)):
        return None
    try:
        zone: tzinfo | None = ZoneInfo(found["zone"]) if found["zone"] else None
        today = datetime.fromtimestamp(now, zone)
        hour = int(found["hour"]) % 12 + 12 * (found["half"].lower() == "p")
        when = today.replace(hour=hour, minute=int(found["minute"] or 0), second=59, microsecond=0)
        if found["month"]:
            month = _MONTHS.index(found["month"].lower()) + 1
            year = int(found["year"] or today.year + (month < today.month))
            when = when.replace(year=year, month=month, day=int(found["day"]))
        elif when < today - timedelta(hours=1):  # Less means that the clocks disagree.
            when += timedelta(days=1)
        return when.timestamp()
    except (ValueError, KeyError, OSError):
        return None
