"""Parses times such as "22:30", "tomorrow 7am" and "+2h"."""

import re
import unicodedata
from datetime import UTC, date, datetime, time, timedelta, tzinfo

from shiftboss_common.text.units import parse_duration

_MORNING = time(9)
_LONGEST_TEXT = 100
_LAST_YEAR = 2199
_DAYS_AHEAD = {"today": 0, "tomorrow": 1}
_DAY = r"(?P<day>today|tomorrow|\d{4}[-/]\d\d?[-/]\d\d?)"
_CLOCK = (
    r"(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d))?)? ?(?:(?P<half>[ap])\.?m\.?)?"
    r"|(?P<noon>noon)"
)
_FORMS = (rf"(?:{_DAY},? )?(?:at )?(?:{_CLOCK})", rf"(?:{_CLOCK}) {_DAY}", _DAY)
# Match this before `fromisoformat`, which accepts any character for the T, even an offset's sign.
_ISO = r"(\d{4}-?\d\d-?\d\d[t ]\d\d:?\d\d(?::?\d\d(?:[.,]\d+)?)?) ?(z|utc|[+-]\d\d(?::?\d\d)?)?"


def parse_time(text: str, now: datetime, zone: tzinfo | None = None) -> datetime:
    """Parse a time in `zone`, or in this machine's zone if that is None.

    Raise ValueError, with a hint, if the text is not a time or is before `now`.
    """
    shown = repr(text[:_LONGEST_TEXT])
    normalized = _normalized(text)
    if normalized == "now":
        return now
    if is_offset(text):
        return now + parse_duration(normalized.removeprefix("+").removeprefix("in "))
    if re.match(r"\d\d?[-/.]\d\d?[-/.]\d", normalized):
        raise ValueError(
            f"{shown} could have the day or the month first; write the date as YYYY-MM-DD"
        )
    try:
        wall_times = _wall_clock_times(normalized, now.astimezone(zone).date(), zone)
        instants = [instant for wall_time in wall_times for instant in _instants(wall_time)]
    except (ValueError, OverflowError):
        instants = []
    if not instants or len(text) > _LONGEST_TEXT:
        raise ValueError(
            f"{shown} is not a time; write it like 22:30, 7am, tomorrow 07:00, +2h"
            " or YYYY-MM-DD 07:00"
        )
    if (instant := next((instant for instant in instants if instant > now), None)) is None:
        raise ValueError(f"{shown} is in the past; give a time that is still to come")
    if instant.year > _LAST_YEAR:
        raise ValueError(f"{shown} is after the year {_LAST_YEAR}; check the year")
    return instant


def latest_time(text: str, now: datetime, zone: tzinfo | None = None) -> datetime:
    """Parse a time of day, such as "22:00" or "yesterday 10pm", as the latest one up to `now`."""
    normalized, today = _normalized(text), now.astimezone(zone).date()
    normalized = normalized.replace("yesterday", (today - timedelta(days=1)).isoformat())
    first_day = today if names_a_day(normalized) else today - timedelta(days=1)
    instants = (one for t in _wall_clock_times(normalized, first_day, zone) for one in _instants(t))
    if not (past := [instant for instant in instants if instant <= now]):
        raise ValueError(f"{text[:_LONGEST_TEXT]!r} is not a time that has come")
    return max(past)


def is_offset(text: str) -> bool:
    return _normalized(text).startswith(("+", "in "))


def names_a_day(text: str) -> bool:
    return not is_offset(text) and bool(re.search(r"today|tomorrow|\d{4}", _normalized(text)))


def _normalized(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text[: _LONGEST_TEXT + 1]).lower().split())


def _wall_clock_times(normalized: str, today: date, zone: tzinfo | None) -> list[datetime]:
    """Return the wall-clock times that the text could mean, earliest first."""
    if iso := re.fullmatch(_ISO, normalized, re.ASCII):
        written = datetime.fromisoformat((iso[1] + (iso[2] or "").replace("utc", "z")).upper())
        return [written if written.tzinfo else written.replace(tzinfo=zone)]
    normalized = "0:00" if normalized == "midnight" else normalized
    found = next(filter(None, (re.fullmatch(form, normalized, re.ASCII) for form in _FORMS)), None)
    if not found:
        return []
    day, clock = found["day"], _clock(found.groupdict())
    if not day:
        days = [today, today + timedelta(days=1), today + timedelta(days=2)]
    elif day in _DAYS_AHEAD:
        days = [today + timedelta(days=_DAYS_AHEAD[day])]
    else:
        days = [date(*map(int, re.split("[-/]", day)))]
    default_time = _MORNING if day in _DAYS_AHEAD else time(0)
    return [datetime.combine(day, clock or default_time, zone) for day in days]


def _clock(parts: dict[str, str | None]) -> time | None:
    if parts.get("noon"):
        return time(12)
    if not parts.get("hour"):
        return None
    hour, minute, second = (int(parts[name] or 0) for name in ("hour", "minute", "second"))
    if parts["half"] and 1 <= hour <= 12:
        return time(hour % 12 + 12 * (parts["half"] == "p"), minute, second)
    if parts["half"] or not parts["minute"]:
        raise ValueError("The hour fits neither clock.")
    return time(hour, minute, second)


def _instants(wall_time: datetime) -> list[datetime]:
    """Return the UTC instants of a wall-clock time, allowing for daylight saving.

    A time in a repeated hour has two instants. In a skipped hour, 02:30 is treated as 03:30.
    """
    first, second = (wall_time.replace(fold=fold).timestamp() for fold in (0, 1))
    return [datetime.fromtimestamp(seconds, UTC) for seconds in (first, max(first, second))]
