"""When a schedule is due, and when each occurrence's tasks may start."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import count
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from shiftboss.scheduler.v1.schedules_pb2 import Schedule
from shiftboss_common.errors import InvalidArgument
from shiftboss_common.text.plain import one_line
from shiftboss_common.text.when import is_offset, names_a_day, parse_time
from shiftboss_common.times import from_timestamp

_MINUTE, _DAY = timedelta(minutes=1), timedelta(days=1)
_LONGEST_INTERVAL = timedelta(days=366)
_MAX_CRON_CHARACTERS = 500
_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def check(schedule: Schedule, now: datetime) -> None:
    """Refuse a schedule whose times cannot be worked out."""
    if bool(schedule.cron) == schedule.HasField("every"):
        raise InvalidArgument('Give either cron, such as "0 2 * * 1-5", or every, such as 6h.')
    seconds = schedule.every.seconds
    in_range = _MINUTE.total_seconds() <= seconds <= _LONGEST_INTERVAL.total_seconds()
    if not schedule.cron and (schedule.every.nanos or not in_range):
        raise InvalidArgument("every must be whole seconds, from a minute to 366 days.")
    earliest, latest = start_times(schedule, next_after(schedule, now))
    if earliest and latest and latest <= earliest:
        raise InvalidArgument("until is not after at; move one.")


def next_after(schedule: Schedule, after: datetime) -> datetime:
    zone = _zone(schedule.zone)
    if schedule.cron:
        times = _cron_times(schedule.cron, after.astimezone(zone))
    else:
        times = _interval_times(schedule, after, zone)
    # Compare in UTC, since Python compares two times of one zone by their wall clocks. From the
    # second pass of a repeated hour, cronsim can return a time in the first.
    for time in times:
        if (instant := time.astimezone(UTC)) > after:
            return instant
    raise InvalidArgument(f'The cron line "{schedule.cron}" is never due; check its day and month.')


def last_due(schedule: Schedule, now: datetime) -> datetime:
    """Return the newest of the times that have come, of which `next_time` is the oldest."""
    due, span = from_timestamp(schedule.next_time), _MINUTE
    # Search back from now, since a month of missed minutes takes long to walk through.
    while now - span > due and next_after(schedule, now - span) > now:
        span *= 2
    time = max(due, now - span)
    while (time := next_after(schedule, time)) <= now:
        due = time
    return due


def start_times(schedule: Schedule, due: datetime) -> tuple[datetime | None, datetime | None]:
    """Return the earliest and the latest start of an occurrence's tasks."""
    zone = _zone(schedule.zone)
    earliest = latest = None
    if at := schedule.at:
        # A time of day that equals the occurrence's own means that day, and not the next.
        earliest = _instant("at", at, due if is_offset(at) else due - timedelta.resolution, zone)
    if until := schedule.until:
        latest = _instant("until", until, due if is_offset(until) else earliest or due, zone)
        if latest <= due:
            raise InvalidArgument("until leaves no time to start; give a later time or offset.")
    return earliest, latest


def _instant(field: str, text: str, after: datetime, zone: ZoneInfo) -> datetime:
    try:
        if not names_a_day(text):
            return parse_time(text, after, zone)
    except ValueError:
        pass
    raise InvalidArgument(
        f'{field} cannot be "{one_line(text, 70)}", since it applies to each occurrence; give a'
        " time of day, such as 07:00, or an offset, such as +2h."
    )


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        city = re.sub(r"\s+", "_", name.rpartition("/")[2].lower())
        alike = (one for one in available_timezones() if one.lower().rpartition("/")[2] == city)
        raise InvalidArgument(
            f'There is no time zone "{one_line(name, 70)}"; give a name such as'
            f" {min(alike, default='Europe/Berlin')}.",
            reason="ZONE_UNKNOWN",
        ) from None


def _cron_times(line: str, after: datetime) -> Iterator[datetime]:
    from cronsim import CronSim, CronSimError

    fields, shown = _SHORTHANDS.get(line.lower(), line), one_line(line, 70)
    if len(fields.split()) != 5 or len(fields) > _MAX_CRON_CHARACTERS:
        raise InvalidArgument(
            f'The cron line "{shown}" must have five fields, in up to {_MAX_CRON_CHARACTERS}'
            ' characters: minute, hour, day of the month, month and weekday, as in "0 2 * * 1-5".'
        )
    try:
        return CronSim(fields, after)
    except (CronSimError, ValueError, TypeError, AssertionError) as error:
        cause = str(error).lower() if isinstance(error, CronSimError) else "bad field"
        raise InvalidArgument(
            f'The cron line "{shown}" has a {cause}; the fields are minute 0-59, hour 0-23,'
            " day-of-month 1-31, month 1-12 and day-of-week 0-7."
        ) from None


def _interval_times(schedule: Schedule, after: datetime, zone: ZoneInfo) -> Iterator[datetime]:
    start, every = from_timestamp(schedule.start_time), schedule.every.ToTimedelta()
    passed = (after - start) // every
    if not every % _DAY:
        start = start.astimezone(zone)  # Adding to a time in a zone keeps its time of day.
    return (start + number * every for number in count(max(passed - 1, 1)))
