"""Parses the time at which a usage limit resets from an agent's error message."""

import contextlib
import re
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_SECONDS = {"d": 86_400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_LEAD = r"\b(?:resets?|try\ again|retry)"
_CLOCK_TIME = re.compile(
    rf"""{_LEAD} (?:\ (?:at|on))? \s+
    (?: (?P<month>{"|".join(_MONTHS)})[a-z]* \s (?P<day>\d\d?)(?:st|nd|rd|th)? ,? \s
        (?:(?P<year>\d{{4}}) ,? \s)? (?:at\s)? )?
    (?P<hour>\d\d?) (?=:\d\d|\s?[ap]m) (?::(?P<minute>\d\d))? \s? (?P<half>[ap]m)?
    (?: \s? \( (?P<zone>[\w/+-]+) \) | \s? (?P<utc>UTC|GMT) (?![\w+-]) )?""",
    re.VERBOSE | re.IGNORECASE,
)
_PART = (
    r"(\d+(?:\.\d+)?) ?(ms|d(?:ays?)?|h(?:ours?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)(?![a-z])"
)
_DELAY = re.compile(rf"{_LEAD} (?:in|after) ((?:{_PART}(?:,? and |,? )?)+)", re.IGNORECASE)
_ISO_TIME = re.compile(
    rf"{_LEAD}(?: at| on| after)? (\d{{4}}-\d\d-\d\d[T ][\d:]{{5,8}}(?:\.\d+)?(?:Z|[+-]\d\d:\d\d))",
    re.IGNORECASE,
)
_EPOCH = re.compile(r"limit reached\|(\d{10})\b")
# Times are given to the minute, so a time that has just passed does not mean tomorrow.
_JUST_NOW = timedelta(minutes=10)
_FURTHEST = timedelta(days=40)  # No subscription has a limit period of more than a month.


def reset_time(text: str, now: datetime, zone: tzinfo | None) -> datetime | None:
    """Return the future reset time in a message, if any. A `zone` of None means local time."""
    with contextlib.suppress(ValueError, OverflowError):
        if found := _EPOCH.search(text):
            return from_epoch(int(found[1]), now)
        if found := _ISO_TIME.search(text):
            return from_epoch(datetime.fromisoformat(found[1]).timestamp(), now)
        if found := _DELAY.search(text):
            parts = re.findall(_PART, found[1].lower())
            seconds = sum(float(n) * _SECONDS.get(unit, _SECONDS[unit[0]]) for n, unit in parts)
            return from_epoch(now.timestamp() + seconds, now)
        if found := _CLOCK_TIME.search(text):
            if found["zone"] and not (zone := zone_named(found["zone"])):
                return None
            return from_epoch(_next(found, now, UTC if found["utc"] else zone), now)
    return None


def from_epoch(seconds: float, now: datetime) -> datetime | None:
    is_likely = now.timestamp() < seconds <= (now + _FURTHEST).timestamp()
    return datetime.fromtimestamp(seconds, UTC) if is_likely else None


def zone_named(name: str) -> tzinfo | None:
    try:
        return UTC if name == "UTC" else ZoneInfo(name.removeprefix(":"))
    except (KeyError, ValueError, OSError):
        return None


def _next(found: re.Match[str], now: datetime, zone: tzinfo | None) -> float:
    hour = int(found["hour"])
    if half := found["half"]:
        hour = hour % 12 + (12 if half.lower() == "pm" else 0)
    # With no zone the datetime is naive, so the local UTC offset of the target day applies.
    today = now.astimezone(zone).replace(
        hour=hour, minute=int(found["minute"] or 0), second=0, microsecond=0, tzinfo=zone
    )
    if found["month"]:
        month = _MONTHS.index(found["month"].lower()) + 1
        year = int(found["year"] or today.year + (month < today.month))
        return today.replace(year=year, month=month, day=int(found["day"])).timestamp()
    is_over = today.timestamp() < (now - _JUST_NOW).timestamp()
    return (today + timedelta(days=is_over)).timestamp()
