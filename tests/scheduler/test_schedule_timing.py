"""A schedule's times, across clock changes."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shiftboss.scheduler.v1.schedules_pb2 import Schedule
from shiftboss_scheduler.sources.schedules.timing import last_due, next_after

DAY = timedelta(days=1)
# Lord Howe moves by half an hour, and Santiago and Havana at midnight.
CHANGES = [
    (zone, datetime.fromisoformat(f"2026-{day}").replace(tzinfo=UTC))
    for zone, days in {
        "Europe/Berlin": ("03-29", "10-25"),
        "America/New_York": ("03-08", "11-01"),
        "Australia/Lord_Howe": ("04-04", "10-03"),
        "America/Santiago": ("04-05", "09-06"),
        "America/Havana": ("03-08", "11-01"),
    }.items()
    for day in days
]


def times(schedule, after, count):
    return [after := next_after(schedule, after) for _ in range(count)]


@pytest.mark.parametrize(
    ("timing", "start", "expected"),
    [
        ({"cron": "30 2 * * *"}, "03-28 12:00", ["29 03:00 CEST", "30 02:30 CEST"]),
        ({"cron": "30 2 * * *"}, "10-24 12:00", ["25 02:30 CEST", "26 02:30 CET"]),
        ({"cron": "30 2 * * *"}, "10-25 01:10", ["26 02:30 CET"]),
        ({"cron": "@hourly"}, "10-24 23:30", ["25 02:00 CEST", "25 02:00 CET", "25 03:00 CET"]),
        ({"every": DAY}, "03-28 08:00", ["29 09:00 CEST", "30 09:00 CEST"]),
        ({"every": DAY / 2}, "03-28 20:00", ["29 10:00 CEST", "29 22:00 CEST"]),
    ],
)
def test_times_around_a_skipped_and_a_repeated_hour(timing, start, expected):
    start = datetime.fromisoformat(f"2026-{start}Z")
    schedule = Schedule(zone="Europe/Berlin", start_time=start, **timing)

    found = times(schedule, start, len(expected))
    assert [f"{t.astimezone(ZoneInfo(schedule.zone)):%d %H:%M %Z}" for t in found] == expected


@settings(max_examples=300, deadline=None)
@given(
    change=st.sampled_from(CHANGES),
    hour=st.sampled_from([0, 1, 2, 3, 23]),
    minute=st.integers(0, 59),
    by_cron=st.booleans(),
    minutes_later=st.integers(0, 4 * 24 * 60),
)
def test_a_daily_time_comes_once_a_day_from_wherever_it_is_asked(
    change, hour, minute, by_cron, minutes_later
):
    name, day = change
    zone = ZoneInfo(name)
    start = (day - 2 * DAY).replace(hour=hour, minute=minute, tzinfo=zone)
    timing = {"cron": f"{minute} {hour} * * *"} if by_cron else {"every": DAY}
    schedule = Schedule(zone=name, start_time=start.astimezone(UTC), **timing)

    found = times(schedule, start.astimezone(UTC), 6)
    for days, time in enumerate(found, 1):
        wanted = start + days * DAY
        exists = wanted.astimezone(UTC).astimezone(zone).time() == wanted.time()
        early = wanted.astimezone(UTC) - time
        assert timedelta(0) <= early <= timedelta(hours=0 if exists else 1)

    now = found[0] + timedelta(minutes=minutes_later)
    schedule.next_time.FromDatetime(found[0])
    assert next_after(schedule, now) == min(time for time in found if time > now)
    assert last_due(schedule, now) == max(time for time in found if time <= now)
